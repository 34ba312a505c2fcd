// Lets a line or a region be dragged on the picture. Both are in the frame's own pixels.

import { byId, call, showingErrors } from "./common.js";

const stage = byId("stage");
let size = null;
let shapes = { line: null, region: null };
let tool = null; // "line" or "region", while one is about to be drawn.
let start = null;

function draw() {
  const [x1, y1, x2, y2] = shapes.line ?? [0, 0, 0, 0];
  const [x, y, right, bottom] = shapes.region ?? [0, 0, 0, 0];
  const attributes = { line: { x1, y1, x2, y2 }, region: { x, y, width: right - x, height: bottom - y } };
  for (const [id, own] of Object.entries(attributes)) {
    for (const [name, value] of Object.entries(own)) byId(id).setAttribute(name, value);
  }
  const drawn = Object.entries(shapes).filter(([, numbers]) => numbers);
  byId("shape-options").textContent = drawn.map(([name, at]) => `--${name} ${at}`).join(" ");
  byId("clear-shapes").hidden = !drawn.length;
}

export function showShapes(state) {
  size = state.size;
  byId("draw-line").hidden = !size || !state.finds_boxes;
  byId("draw-region").hidden = !size;
  if (size) {
    byId("shapes").setAttribute("viewBox", `0 0 ${size[0]} ${size[1]}`);
    stage.style.setProperty("--aspect", size[0] / size[1]);
  }
  if (!start) shapes = { line: state.line, region: state.region };
  draw();
}

function choose(name) {
  tool = name;
  stage.classList.toggle("drawing", !!tool);
  for (const own of ["line", "region"]) byId(`draw-${own}`).ariaPressed = own === tool;
}

function pointOf(event) {
  const box = stage.getBoundingClientRect();
  const shares = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  return shares.map((share, axis) => Math.round(Math.min(Math.max(share, 0), 1) * size[axis]));
}

stage.onpointerdown = (event) => {
  if (!tool) return;
  start = pointOf(event);
  stage.setPointerCapture(event.pointerId);
};

stage.onpointermove = (event) => {
  if (!start) return;
  const end = pointOf(event);
  const corner = (pick) => [pick(start[0], end[0]), pick(start[1], end[1])];
  shapes[tool] = tool === "line" ? [...start, ...end] : [...corner(Math.min), ...corner(Math.max)];
  draw();
};

stage.onpointerup = stage.onpointercancel = showingErrors(async () => {
  if (!start) return;
  start = null;
  choose(null);
  await call("POST", "api/geometry", shapes);
});

for (const name of ["line", "region"]) {
  byId(`draw-${name}`).onclick = () => choose(tool === name ? null : name);
}
byId("clear-shapes").onclick = showingErrors(() => call("POST", "api/geometry", {}));
