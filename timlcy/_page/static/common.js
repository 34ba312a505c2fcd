// What the page's parts share. Names and messages are only ever set as text, never as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Replaces an element's children, unless they would show the same. A press then keeps its target.
export function fill(parent, key, makeChildren) {
  const text = JSON.stringify(key);
  if (parent.dataset.shows !== text) {
    parent.dataset.shows = text;
    parent.replaceChildren(...makeChildren());
  }
}

// Sends JSON or a file to the board. Throws an error that has the board's own message.
export async function call(method, path, body) {
  const isFile = body instanceof Blob;
  const response = await fetch(path, {
    method,
    body: isFile ? body : JSON.stringify(body),
    headers: isFile ? {} : { "Content-Type": "application/json" },
  });
  const reply = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

let hiding;

export function say(text) {
  const message = byId("message");
  message.textContent = text.charAt(0).toUpperCase() + text.slice(1);
  message.hidden = false;
  clearTimeout(hiding);
  hiding = setTimeout(() => (message.hidden = true), 3000 + 50 * text.length);
}

// Wraps what a press does, so that a failure is shown.
export const showingErrors = (action) => async (...given) => {
  try {
    await action(...given);
  } catch (error) {
    say(error.message);
  }
};

export const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
