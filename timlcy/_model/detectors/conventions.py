"""Settles what differs between exports of one family: logits, pixels or shares, and x or y first.

It is done once, from the graph and its blank outputs, and so never depends on a picture.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy.layers._activation import Sigmoid
from timlcy.layers._base import Effect

if TYPE_CHECKING:
    from timlcy._model.detectors.box_format import BoxFormat, Columns
    from timlcy._model.detectors.outputs import Outputs
    from timlcy._model.graph import Graph
    from timlcy._support.types import Array, Floats

_NAMES = ("logits", "normalised", "y_first", "normalised_points", "point_logits")
_LARGEST_SHARE = 2  # No box's middle lies further out, whereas in pixels most do.
_SLACK = 1e-3  # By which rounding may take a probability out of its range.
_RUNS, _SHORTEST_RUN = 8, 16
_FOLLOWS = 0.9  # The correlation with a box's position from which a column is a position too.
_SAMPLED_CELLS = 512
_FEWEST_BINS = 5  # For each side.
_LOWEST_BINS = -2  # Of their logits. Only scores start far below 0.
_COARSEST_SCORE = 1 / 32  # A step of rounding that still leaves scores their use.


def settled(form: BoxFormat, outputs: Outputs) -> dict[str, Any]:
    """The settings that spare a layout, and this function, any later look at the weights."""
    found, level = {name: getattr(form, name) for name in _NAMES}, form.levels[0]
    if form.logits is None:
        found["logits"] = outputs.is_raw(level.scores) or _are_logits(outputs.blank(level.scores))
    if form.normalised is None:
        found["normalised"] = _are_shares(outputs.blank(level.boxes)[:, :2])
    if form.order_is_open:
        found["y_first"] = _y_is_first(outputs.blank(level.boxes), form.y_first)
    if form.points and level.points and None in (form.normalised_points, form.point_logits):
        points = outputs.blank(level.points).reshape(level.points.cells, -1, form.points.width)
        if form.normalised_points is None:
            found["normalised_points"] = _are_shares(points[..., :2])
        if form.point_logits is None:
            found["point_logits"] = outputs.is_raw(level.points) or _are_logits(points[..., 2:])
    return {
        "classes": level.scores.length,
        "coding": form.coding,
        "point_width": form.points and form.points.width,
        "conventions": {name: bool(value) for name, value in found.items()},
    }


def applied(form: BoxFormat, settings: Mapping[str, Any]) -> BoxFormat:
    """The format, with the conventions that `settled` recorded."""
    recorded: dict[str, Any] = {name: bool(settings["conventions"][name]) for name in _NAMES}
    return form._replace(**recorded)


def _are_logits(scores: Floats) -> bool:
    return bool(scores.min(initial=0) < -_SLACK or scores.max(initial=0) > 1 + _SLACK)


def _are_shares(positions: Array) -> bool:
    """Whether they are shares of the input. Where all are 0, they count as pixels."""
    return bool(0 < positions.max() < _LARGEST_SHARE)


def _y_is_first(corners: Floats, presumed: bool) -> bool:
    """Whether y comes first. From one run of cells to the next y moves on, and x stays midway."""
    length = len(corners) // _RUNS
    if length < _SHORTEST_RUN:
        return presumed
    means = corners[: _RUNS * length].reshape(_RUNS, length, 4).mean(1)
    centres = means[:, :2] + means[:, 2:]
    spans = np.ptp(centres, axis=0)
    x, y = np.argsort(spans)
    return bool(y == 0 if 3 * spans[x] < spans[y] < 4 * centres[:, x].min() else presumed)


def follow_boxes(outputs: Outputs, boxes: Columns, others: Columns) -> Array:
    """For each of the other columns, whether it moves with the boxes from cell to cell."""
    # The first half have one stride. The step is odd, since a grid's width is usually even.
    cells = slice(None, boxes.cells // 2 + 1, boxes.cells // _SAMPLED_CELLS | 1)
    a, b = (outputs.blank(c)[cells].astype(float) for c in (boxes.part(0, 2), others))
    if 2 * np.count_nonzero(a[:, 0] == np.median(a[:, 0])) > len(a):
        return np.zeros(others.length, bool)  # The boxes themselves do not move with their cells.
    with np.errstate(all="ignore"):
        a, b = ((values - values.mean(0)) / values.std(0) for values in (a, b))
        return np.asarray((np.einsum("ci,cj->ij", a, b) > _FOLLOWS * len(a)).any(0))


def is_likely(form: BoxFormat, outputs: Outputs) -> bool:
    """Whether the blank boxes are those of a detector's cells, and not just of the right shape."""
    if all(level.boxes.cells in outputs.strides for level in form.levels) and form.coding != "pose":
        strides = {s for level in form.levels for s in outputs.strides[level.boxes.cells]}
        if max(strides) != min(strides) * 2 ** (len(strides) - 1):
            return False  # No pyramid leaves a stride out.
    if form.coding == "bins":
        bins = outputs.blank(form.levels[0].boxes)
        count = bins.shape[1] // 4
        return count >= _FEWEST_BINS and bool(np.median(bins[:, ::count]) > _LOWEST_BINS)
    if form.coding not in ("corners", "centres"):
        return True
    boxes = np.concatenate([outputs.blank(level.boxes) for level in form.levels])
    middles = boxes[:, :2] if form.coding == "centres" else (boxes[:, :2] + boxes[:, 2:]) / 2
    shares = middles if _are_shares(middles) else middles / form.size[::-1]
    return bool((shares.min(0) < 0.4).all() and (shares.max(0) > 0.6).all())


def crushing_scores(form: BoxFormat, graph: Graph) -> set[str]:
    """The layers that round finished scores too coarsely to tell them from 0.

    A quantiser gives an output one scale. Where boxes in pixels share it, a step is 2 or more.
    """
    carriers: set[str] = set()
    for node in graph.nodes.values():
        moves = node.layer._effect in (Effect.MOVE, Effect.RESHAPE)
        if isinstance(node.layer, Sigmoid) or (moves and carriers.intersection(node.inputs)):
            carriers.add(node.name)
    crushing, pending = set(), [graph.outputs[level.scores.output] for level in form.levels]
    while pending:
        if (node := graph[pending.pop()]).name in carriers:
            carriers.remove(node.name)
            if node.quantization and node.quantization.scale > _COARSEST_SCORE:
                crushing.add(node.name)
            pending += [] if isinstance(node.layer, Sigmoid) else node.inputs
    return crushing
