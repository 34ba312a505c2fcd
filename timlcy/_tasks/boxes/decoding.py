"""From a detector's outputs for one image to its boxes: thresholds, decoding and suppression."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from timlcy import _kernels
from timlcy._model.detectors.box_format import BoxFormat, Coding, Columns, Level, Suppression
from timlcy._support.types import Array, Floats
from timlcy._tasks.decoder import not_finite_error

_LARGEST_LOGARITHM = 20
_PROBED_CELLS = 16  # Are checked for NaN, which spreads to nearly all.
_LEAST_VOTER, _ALIKE = 0.01, 0.45  # A score, and the IoU with the box that it votes on.
SURE_POINT = 0.3  # The score from which a keypoint is drawn, and counts for the box of a pose.
_POINTS_OF_A_FACE = 5  # The least that shows of a person.


class Found(NamedTuple):
    """The boxes of one image, best first."""

    classes: Array
    scores: Floats
    boxes: Floats  # Left, top, right and bottom, as shares of the input.
    cells: Array | None = None  # That gave them, counted through all levels.

    def picked(self, rows: Array) -> Found:
        cells = None if self.cells is None else self.cells[rows]
        return Found(self.classes[rows], self.scores[rows], self.boxes[rows], cells)


def kernels(module: str = "boxes") -> Any:
    return _kernels._compiled(f"{_kernels.isa()}.{module}")


def decode(
    form: BoxFormat, outputs: Sequence[Floats], image: int, score: float, overlap: float
) -> Found:
    """The boxes of one image of a batch. The thresholds of the model's own graph come first."""
    if form.coding == "pose":
        return _one_pose(form, outputs, image, score)
    rules, parts, first = form.suppression, [], 0
    least = min(score, _LEAST_VOTER) if rules.votes else max(score, rules.score)
    for level in form.levels:
        parts.append(_candidates(form, level, outputs, image, least, first))
        first += level.boxes.cells
    found = parts[0] if len(parts) == 1 else Found(*map(np.concatenate, zip(*parts)))
    if not np.isfinite(found.boxes).all():
        raise not_finite_error()
    if rules.votes:
        found = _voted(found, rules, score, overlap)
    return found.picked(nms(found, rules, overlap))


def _one_pose(form: BoxFormat, outputs: Sequence[Floats], image: int, score: float) -> Found:
    """The box around the sure points. Its score is the mean of the best few."""
    (level,) = form.levels
    scores, points = level.scores.of(outputs, image)[:, 0], level.boxes.of(outputs, image)
    if not np.isfinite(scores).all():
        raise not_finite_error()
    sure = points[scores >= min(SURE_POINT, scores.max()), :: -1 if form.y_first else 1]
    # A margin of half a pixel gives even a single point a box.
    margin = 0.5 / np.array(form.size[::-1], np.float32)
    box = np.concatenate([sure.min(0) - margin, sure.max(0) + margin])
    best = np.sort(scores)[None, -_POINTS_OF_A_FACE:].mean(1)
    found = Found(np.zeros(1, np.int32), best, box[None], np.zeros(1, np.intp))
    return found.picked(np.flatnonzero(best >= np.float32(score)))


def _voted(candidates: Found, rules: Suppression, score: float, overlap: float) -> Found:
    """Move each kept box to the mean of those like it. Weak ones vote too, whatever `score` is."""
    sure = candidates.picked(np.flatnonzero(candidates.scores >= np.float32(score)))
    kept = sure.picked(nms(sure, rules, overlap))
    weights = np.where(candidates.scores >= _LEAST_VOTER, candidates.scores**3, np.float32(0))
    kernels().vote(kept.boxes, kept.classes, candidates.boxes, candidates.classes, weights, _ALIKE)
    return kept


def nms(found: Found, rules: Suppression, overlap: float) -> Array:
    """The rows that suppression keeps, best first. The rules' overlap precedes the caller's."""
    classes, rows = found.classes, np.argsort(-found.scores, kind="stable")
    rows = first_of_each_class(rows, classes, rules.candidates_of_a_class)[: rules.candidates]
    overlap = overlap if rules.overlap is None else rules.overlap
    if overlap >= 1:  # No box suppresses another.
        return first_of_each_class(rows, classes, rules.most_of_a_class)[: rules.most]
    groups = np.zeros(len(rows), np.int32) if rules.across_classes else classes[rows]
    # Boxes beyond their class's limit must not take up the room of others.
    limits_classes = (rules.most_of_a_class or rules.most) < rules.most
    kept = np.empty(len(rows) if limits_classes else min(rules.most, len(rows)), np.int32)
    boxes = found.boxes[rows].clip(0, 1) if rules.clips else found.boxes[rows]
    rows = rows[kept[: kernels().suppress(boxes, groups, overlap, kept)]]
    return first_of_each_class(rows, classes, rules.most_of_a_class)[: rules.most]


def first_of_each_class(rows: Array, classes: Array, most: int | None) -> Array:
    if most is None or len(rows) <= most:
        return rows
    order = np.argsort(classes[rows], kind="stable")
    grouped = classes[rows[order]]
    ranks = np.arange(len(rows)) - np.searchsorted(grouped, grouped)
    return rows[np.sort(order[ranks < most])]


def _candidates(
    form: BoxFormat, level: Level, outputs: Sequence[Floats], image: int, least: float, first: int
) -> Found:
    """A level's boxes that reach the least score. `first` is the number of its first cell."""
    scores = level.scores.of(outputs, image)
    if np.isnan(scores[:: max(len(scores) // _PROBED_CELLS, 1)].min()):
        raise not_finite_error()
    objectness = level.objectness.of(outputs, image)[:, 0] if level.objectness else None
    if objectness is not None and (form.logits or form.rooted):
        # A rooted one may be an estimate of the IoU.
        objectness = sigmoid(objectness) if form.logits else np.minimum(objectness, 1)
    least = max(least**2 if form.rooted else least, 1e-30)
    best, classes = np.empty(len(scores), np.float32), np.empty(len(scores), np.int32)
    kernels().best_classes(scores, objectness, least, best, classes)
    # Only the few cells that may reach it go through a sigmoid.
    bound = math.log(least / max(1 - least, 1e-6)) - 0.01 if form.logits else least
    if not len(cells := np.flatnonzero(best >= np.float32(bound))):
        return Found(classes[:0], best[:0], np.empty((0, 4), np.float32), cells)
    table = scores[cells] if form.suppression.every_class else best[cells, None]
    table = sigmoid(table) if form.logits else table
    table = table if objectness is None else table * objectness[cells, None]
    rows, columns = np.nonzero(table >= np.float32(least))
    cells, best = cells[rows], table[rows, columns]
    classes = columns.astype(np.int32) if form.suppression.every_class else classes[cells]
    if len(cells) > (cap := form.suppression.candidates):
        chosen = np.argsort(-best, kind="stable")[:cap]
        cells, best, classes = cells[chosen], best[chosen], classes[chosen]
    if level.classes:
        classes = level.classes.of(outputs, image)[cells, 0].round()
    return Found(
        (classes + form.first_class).astype(np.int32),
        np.sqrt(best) if form.rooted else best,
        boxes_of(form, level, outputs, image, cells),
        cells + first,
    )


def boxes_of(
    form: BoxFormat, level: Level, outputs: Sequence[Floats], image: int, cells: Array
) -> Floats:
    """The corners of these cells' boxes, as shares of the input."""
    values = level.boxes.of(outputs, image)[cells]
    anchors = values[:0] if level.anchors is None else level.anchors[cells]
    boxes = _CODINGS[form.coding](
        values[:, [1, 0, 3, 2]] if form.y_first else values, anchors, form
    )
    if not form.normalised:
        boxes = boxes / np.array(form.size[::-1] * 2, np.float32)
    return np.ascontiguousarray(boxes, np.float32)


def rows_of(
    tables: Sequence[Columns | Array | None], outputs: Sequence[Floats], image: int, cells: Array
) -> Floats:
    """The rows of these cells, from a table for each level."""
    arrays: list[Any] = [t.of(outputs, image) if isinstance(t, Columns) else t for t in tables]
    rows, first = np.empty((len(cells), arrays[0].shape[1]), np.float32), 0
    for array in arrays:
        inside = (first <= cells) & (cells < first + len(array))
        rows[inside] = array[cells[inside] - first]
        first += len(array)
    return rows


def sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-logits, 80)))


def _exp(logarithms: Array) -> Array:
    return np.exp(np.minimum(logarithms, _LARGEST_LOGARITHM))


def _about(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], 1)


def _sides(distances: Array, anchors: Array) -> Array:
    points, sizes = anchors[:, :2], anchors[:, 2:]
    return np.concatenate([points - distances[:, :2] * sizes, points + distances[:, 2:] * sizes], 1)


def _offsets(values: Array, anchors: Array, form: BoxFormat) -> Array:
    values, sizes = values * np.array(form.variances, np.float32), anchors[:, 2:]
    return _about(anchors[:, :2] + values[:, :2] * sizes, _exp(values[:, 2:]) * sizes)


def _shifts(values: Array, anchors: Array, form: BoxFormat) -> Array:
    sizes = anchors[:, 2:]
    return _about(anchors[:, :2] + values[:, :2] * sizes, values[:, 2:] * sizes)


def _bins(values: Array, anchors: Array, form: BoxFormat) -> Array:
    logits = values.reshape(len(values), 4, values.shape[1] // 4)
    powers = np.exp(logits - logits.max(2, keepdims=True))
    steps = np.arange(logits.shape[2], dtype=np.float32)
    return _sides((powers * steps).sum(2) / powers.sum(2), anchors)


_CODINGS: dict[Coding, Callable[[Array, Array, BoxFormat], Array]] = {
    "corners": lambda values, anchors, form: values,
    "centres": lambda values, anchors, form: _about(values[:, :2], values[:, 2:]),
    "offsets": _offsets,
    "shifts": _shifts,
    "sides": lambda values, anchors, form: _sides(values, anchors),
    "bins": _bins,
    "distances": lambda values, anchors, form: _sides(_exp(values), anchors),
}
