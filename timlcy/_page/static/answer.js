// Shows the model's answer, the counts and the recent events.

import { byId, call, element, fill, showingErrors } from "./common.js";

const PHOTO_SECONDS = 8; // For which a photo's answer stands in place of the camera's.
let photo = null;

const nameOf = (label) => (typeof label === "string" ? label : `class ${label}`);
const note = (text) => element("p", { className: "muted", textContent: text });

function bar(name, share, text, kind = "") {
  const filled = element("i");
  filled.style.width = `${100 * Math.min(share, 1)}%`;
  return element(
    "div",
    { className: `bar ${kind}` },
    element("span", { textContent: name, title: name }),
    element("div", {}, filled),
    element("output", { textContent: text }),
  );
}

function rows(result) {
  const scored = [...result.top, ...(result.boxes ?? [])].slice(0, 6);
  const found = scored.map(({ label, score }) =>
    bar(nameOf(label), score, `${Math.round(100 * score)}%`),
  );
  if ("oddness" in result) {
    const kind = result.unknown ? "odd" : "normal";
    found.push(bar("oddness", result.oddness / 2, result.oddness.toFixed(2), kind));
    if (result.unknown) found.push(note("This is unlike all that was taught."));
  }
  for (const [name, value] of Object.entries(result.values ?? {})) {
    if (typeof value === "number") found.push(note(`${name}: ${value.toPrecision(5)}`));
  }
  return found.length ? found : [note("Nothing is found.")];
}

// A backbone's own classes mean nothing to someone who has come to teach it others.
export const isUntaught = (state) =>
  state.can_teach && !state.model.is_taught && (state.only_class || !state.model.classes);

export function showAnswer(state) {
  if (photo && state.result && Date.now() > photo.until) photo = null;
  const result = photo?.result ?? state.result;
  fill(byId("answer"), [result, isUntaught(state), !!state.teaching], () => {
    if (isUntaught(state)) return [note("Nothing is taught yet. Collect examples, and press Teach.")];
    if (!result) return [note(state.teaching ? "Answers rest during the lesson." : "None yet.")];
    return [...rows(result), ...(photo ? [note(`This is the answer for ${photo.name}.`)] : [])];
  });
  const isRunning = ["live", "recording"].includes(state.source?.state);
  byId("speed").textContent = isRunning
    ? `${state.rate.toFixed(1)} frames a second, ${Math.round(1000 * state.lag)} ms behind`
    : "";
}

function clock(seconds) {
  const minutes = Math.floor(seconds / 60);
  return `${minutes}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

function sentence({ event, label, id, direction }) {
  if (event === "changed") return `Changed to ${nameOf(label)}`;
  return `${nameOf(label)} #${id} ${event} ${direction ?? ""}`;
}

export function showEvents(state) {
  const counts = state.finds_boxes ? { "in sight": state.present, ...state.counts } : {};
  fill(byId("counts"), counts, () =>
    Object.entries(counts).map(([name, count]) =>
      element("div", {}, element("b", { textContent: count }), name),
    ),
  );
  const events = isUntaught(state) ? [] : [...state.events].reverse();
  fill(byId("events"), events, () =>
    events.map((event) =>
      element(
        "li",
        {},
        element("time", { textContent: clock(event.time) }),
        element("span", { textContent: sentence(event) }),
      ),
    ),
  );
}

byId("try-photo").onchange = showingErrors(async ({ target }) => {
  const [file] = target.files;
  target.value = "";
  if (!file) return;
  const result = await call("POST", "api/predict", file);
  photo = { result, name: file.name, until: Date.now() + 1000 * PHOTO_SECONDS };
});
