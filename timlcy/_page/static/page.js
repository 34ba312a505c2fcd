// Keeps the page up to date. Each request waits for the last, so a slow link only shows less.

import { showAnswer, showEvents, isUntaught } from "./answer.js";
import { byId, call, sleep } from "./common.js";
import { showShapes } from "./shapes.js";
import { showTeaching } from "./teaching.js";

const STATES = {
  connecting: "Connecting to",
  live: "Live from",
  recording: "Playing",
  reconnecting: "Lost, and trying again:",
  ended: "Reached the end of",
};
let state = null;

function showStatus(text, isRunning) {
  byId("status").textContent = text;
  byId("status").classList.toggle("running", isRunning);
}

async function refreshState() {
  state = await call("GET", "api/state");
  const { source } = state;
  if (source) {
    showStatus(`${STATES[source.state]} ${source.name}`, ["live", "recording"].includes(source.state));
  } else {
    showStatus("No camera: photos only", true);
  }
  byId("view").hidden = !source;
  showAnswer(state);
  showEvents(state);
  showShapes(state);
  await showTeaching(state);
}

async function refreshPicture() {
  if (!state?.size) return;
  const response = await fetch(isUntaught(state) ? "frame.jpg" : "frame.jpg?answer");
  if (!response.ok) return;
  const picture = byId("picture");
  const old = picture.src;
  picture.src = URL.createObjectURL(await response.blob());
  await picture.decode();
  URL.revokeObjectURL(old);
  picture.hidden = false;
  byId("no-picture").hidden = true;
}

async function repeat(refresh, milliseconds) {
  for (;;) {
    const pause = sleep(milliseconds);
    try {
      if (!document.hidden) await refresh();
    } catch (error) {
      showStatus(error instanceof TypeError ? "The board does not answer" : error.message, false);
      await sleep(1000);
    }
    await pause;
  }
}

repeat(refreshState, 300);
repeat(refreshPicture, 125);
