// Collects, relabels and deletes examples, and teaches them.

import { isUntaught } from "./answer.js";
import { byId, call, element, fill, plural, say, showingErrors, sleep } from "./common.js";

const COLLECT_MILLISECONDS = 200;
const cards = new Map(); // By class. A class without examples exists only here.
let listedVersion = null;
let exampleCount = 0;
let isBusy = false;

const previewOf = (label, name) => `example.jpg?${new URLSearchParams({ label, name })}`;

function cardOf(label) {
  if (cards.has(label)) return cards.get(label);
  const card = byId("class-template").content.firstElementChild.cloneNode(true);
  card.querySelector("h3").textContent = label;
  card.querySelector(".count").textContent = plural(0, "example");
  collectWhileHeld(card.querySelector(".collect"), label);
  card.querySelector("input").onchange = ({ target }) => {
    addPhotos(label, [...target.files]);
    target.value = "";
  };
  card.ondragover = card.ondragleave = card.ondrop = (event) => {
    event.preventDefault();
    card.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") addPhotos(label, [...event.dataTransfer.files]);
  };
  cards.set(label, card);
  byId("classes").append(card);
  return card;
}

function collectWhileHeld(button, label) {
  let isHeld = false;
  let isRunning = false;
  const press = showingErrors(async () => {
    isHeld = true;
    if (isRunning) return;
    isRunning = button.ariaPressed = true;
    let kept = 0;
    try {
      do {
        const request = call("POST", "api/examples", { label });
        kept += (await Promise.all([request, sleep(COLLECT_MILLISECONDS)]))[0].kept;
      } while (isHeld);
    } finally {
      isRunning = button.ariaPressed = false;
    }
    if (!kept) say("This class has that picture already. Move the thing, or change the light.");
  });
  const release = () => (isHeld = false);
  button.onpointerdown = (event) => {
    button.setPointerCapture(event.pointerId); // The page may shift under the finger.
    press();
  };
  button.onkeydown = (event) => [" ", "Enter"].includes(event.key) && press();
  button.onpointerup = button.onpointercancel = release;
  button.onkeyup = button.onblur = release;
  button.oncontextmenu = (event) => event.preventDefault();
}

async function addPhotos(label, files) {
  const failures = [];
  let kept = 0;
  for (const file of files) {
    try {
      kept += (await call("POST", `api/examples?${new URLSearchParams({ label })}`, file)).kept;
    } catch (error) {
      failures.push(`${file.name}: ${error.message}`);
    }
  }
  const copies = files.length - kept - failures.length;
  const passedOver = copies ? `, and passed over ${plural(copies, "repeat")}` : "";
  const failed = failures.length ? ` ${failures.length} failed, as ${failures[0]}` : "";
  say(`Kept ${plural(kept, "photo")}${passedOver}.${failed}`);
}

function edit(label, name) {
  const editor = byId("editor");
  const change = (method, more) =>
    showingErrors(() => {
      editor.close();
      return call(method, "api/examples", { label, name, ...more });
    });
  const moves = [...cards.keys()]
    .filter((to) => to !== label)
    .map((to) => element("button", { textContent: `Move to ${to}`, onclick: change("PATCH", { to }) }));
  byId("editor-image").src = previewOf(label, name);
  byId("editor-move").replaceChildren(...moves);
  byId("editor-delete").onclick = change("DELETE");
  editor.showModal();
}

// Keeps the previews that are there already, so that the board makes each only once.
function showStrip(strip, label, names) {
  const old = new Map([...strip.children].map((button) => [button.title, button]));
  const make = (name) => {
    const image = element("img", { loading: "lazy", src: previewOf(label, name), alt: name });
    return element("button", { title: name, onclick: () => edit(label, name) }, image);
  };
  strip.replaceChildren(...[...names].reverse().map((name) => old.get(name) ?? make(name)));
}

async function listExamples() {
  const { classes } = await call("GET", "api/examples");
  const listed = new Map(classes.map(({ label, names }) => [label, names]));
  for (const label of new Set([...listed.keys(), ...cards.keys()])) {
    const names = listed.get(label) ?? [];
    cardOf(label).querySelector(".count").textContent = plural(names.length, "example");
    showStrip(cardOf(label).querySelector(".strip"), label, names);
  }
  exampleCount = classes.reduce((count, { names }) => count + names.length, 0);
}

const teach = showingErrors(async (correction) => {
  isBusy = true;
  try {
    if (correction) await call("POST", "api/examples", { label: correction });
    await call("POST", "api/teach", {});
  } finally {
    isBusy = false;
  }
});

function showLesson(state) {
  const lesson = state.teaching;
  const progress = byId("progress");
  progress.hidden = !lesson;
  if (lesson?.total) progress.value = lesson.done / lesson.total;
  else progress.removeAttribute("value");
  let text = exampleCount && !state.is_up_to_date ? "Press Teach to learn the latest examples." : "";
  if (state.is_up_to_date && state.model.is_taught) text = "The model knows all of these examples.";
  if (lesson) text = lesson.total ? `Teaching: ${lesson.done} of ${lesson.total} images` : "Teaching";
  byId("lesson").textContent = text;
}

export async function showTeaching(state) {
  byId("teaching").hidden = !state.can_teach;
  if (!state.can_teach) return;
  if (listedVersion !== state.examples_version) {
    await listExamples();
    listedVersion = state.examples_version;
  }
  if (state.only_class) cardOf(state.only_class);
  byId("new-class").hidden = !!state.only_class;
  byId("hint").textContent = state.only_class
    ? "Show it many good parts, as they really vary. It then marks whatever differs from them."
    : "Give each class twenty varied pictures or more. Add one for the empty scene too.";
  const isLocked = isBusy || !!state.teaching;
  for (const card of cards.values()) {
    Object.assign(card.querySelector(".collect"), { hidden: !state.source, disabled: isLocked });
  }
  byId("teach").disabled = isLocked || !exampleCount;
  byId("download").hidden = !state.has_saved_model;
  showLesson(state);

  const labels = [...cards.keys()];
  byId("correction").hidden = isUntaught(state) || !state.size || !labels.length;
  fill(byId("corrections"), [labels, isLocked], () =>
    labels.map((label) =>
      element("button", { textContent: label, disabled: isLocked, onclick: () => teach(label) }),
    ),
  );
}

byId("new-class").onsubmit = (event) => {
  event.preventDefault();
  const name = byId("new-name").value.trim().normalize();
  const isKnown = [...cards.keys()].some((label) => label.toLowerCase() === name.toLowerCase());
  if (name && !isKnown) cardOf(name);
  byId("new-name").value = "";
};
byId("teach").onclick = () => teach();
byId("editor-close").onclick = () => byId("editor").close();
