"""From a detector's outputs for one image to its boxes: thresholds, decoding and suppression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from timlcy import _kernels
from timlcy._model.detectors.reading import Coding, Level, Reading, Suppression
from timlcy._support.types import Array, Floats
from timlcy._tasks.decoder import not_finite_error

_LARGEST_LOGARITHM = 20
_PROBED_CELLS = 16  # Nearly all of a detector's logits are negative, so a few show what they are.
_LARGEST_SHARE = 2  # No centre lies further out, whereas in pixels most do.
_LEAST_VOTER, _ALIKE = 0.01, 0.45  # A score, and the IoU with the box that it votes on.
_RUNS, _SHORTEST_RUN = 8, 16


class Found(NamedTuple):
    """Best first."""

    classes: Array
    scores: Floats
    boxes: Floats  # Left, top, right and bottom, as shares of the input.

    def picked(self, rows: Array) -> Found:
        return Found(self.classes[rows], self.scores[rows], self.boxes[rows])


def kernels(module: str = "boxes") -> Any:
    return _kernels._compiled(f"{_kernels.isa()}.{module}")


def decode(
    reading: Reading, outputs: Sequence[Floats], image: int, score: float, overlap: float
) -> Found:
    """The boxes of one image of a batch. The thresholds of the model's own graph come first."""
    rules = reading.suppression
    least = min(score, _LEAST_VOTER) if rules.votes else max(score, rules.score)
    parts = [_candidates(reading, level, outputs, image, least) for level in reading.levels]
    found = parts[0] if len(parts) == 1 else Found(*map(np.concatenate, zip(*parts)))
    if not np.isfinite(found.boxes).all():
        raise not_finite_error()
    if rules.votes:
        found = _voted(found, rules, score, overlap)
    return found.picked(survivors(found, rules, overlap))


def _voted(candidates: Found, rules: Suppression, score: float, overlap: float) -> Found:
    """Weak ones vote too, so that a box lies where it does whatever the least score is."""
    sure = candidates.picked(np.flatnonzero(candidates.scores >= np.float32(score)))
    kept = sure.picked(survivors(sure, rules, overlap))
    weights = np.where(candidates.scores >= _LEAST_VOTER, candidates.scores**3, np.float32(0))
    kernels().vote(kept.boxes, kept.classes, candidates.boxes, candidates.classes, weights, _ALIKE)
    return kept


def survivors(found: Found, rules: Suppression, overlap: float) -> Array:
    """The rows that are kept, best first. The rules' own overlap comes before the caller's."""
    classes, rows = found.classes, np.argsort(-found.scores, kind="stable")
    rows = first_of_each_class(rows, classes, rules.candidates_of_a_class)[: rules.candidates]
    groups = np.zeros(len(rows), np.int32) if rules.across_classes else classes[rows]
    # Boxes beyond their class's limit must not take up the room of others.
    limits_classes = (rules.most_of_a_class or rules.most) < rules.most
    kept = np.empty(len(rows) if limits_classes else min(rules.most, len(rows)), np.int32)
    boxes = found.boxes[rows].clip(0, 1) if rules.clips else found.boxes[rows]
    overlap = overlap if rules.overlap is None else rules.overlap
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
    reading: Reading, level: Level, outputs: Sequence[Floats], image: int, least: float
) -> Found:
    scores = level.scores.of(outputs, image)
    objectness = level.objectness.of(outputs, image)[:, 0] if level.objectness else None
    lowest = scores[:: max(len(scores) // _PROBED_CELLS, 1)].min()
    if np.isnan(lowest):
        raise not_finite_error()
    if reading.logits or lowest < 0:
        scores, objectness = sigmoid(scores), None if objectness is None else sigmoid(objectness)
    elif reading.rooted and objectness is not None:
        objectness = np.minimum(objectness, 1)  # It may be an estimate of the IoU.
    least = max(least**2 if reading.rooted else least, 1e-30)
    if reading.suppression.every_class:
        scores = scores if objectness is None else scores * objectness[:, None]
        cells, classes = np.nonzero(scores >= np.float32(least))
        best = scores[cells, classes]
    else:
        best, classes = np.empty(len(scores), np.float32), np.empty(len(scores), np.int32)
        kernels().best_classes(scores, objectness, least, best, classes)
        cells = np.flatnonzero(best >= np.float32(least))
        best, classes = best[cells], classes[cells]
    if len(cells) > (cap := reading.suppression.candidates):
        chosen = np.argsort(-best, kind="stable")[:cap]
        cells, best, classes = cells[chosen], best[chosen], classes[chosen]

    if level.classes:
        classes = level.classes.of(outputs, image)[cells, 0].round()
    return Found(
        (classes + reading.first_class).astype(np.int32),
        np.sqrt(best) if reading.rooted else best,
        boxes_of(reading, level, outputs, image, cells),
    )


def boxes_of(
    reading: Reading, level: Level, outputs: Sequence[Floats], image: int, cells: Array
) -> Floats:
    values = level.boxes.of(outputs, image)
    anchors = values[:0] if level.anchors is None else level.anchors[cells]
    y_first = _y_is_first(values, reading.y_first) if reading.guesses_order else reading.y_first
    numbers = values[cells][:, [1, 0, 3, 2]] if y_first else values[cells]
    boxes = _CODINGS[reading.coding](numbers, anchors, reading)
    in_shares = reading.in_shares
    if in_shares is None:
        in_shares = bool(len(cells)) and values[:, 0].max() < _LARGEST_SHARE
    if not in_shares:
        boxes = boxes / np.array(reading.size[::-1] * 2, np.float32)
    return np.ascontiguousarray(boxes, np.float32)


def _y_is_first(corners: Floats, presumed: bool) -> bool:
    """Cells come row by row. So from one run of them to the next y moves on, and x stays midway."""
    length = len(corners) // _RUNS
    if length < _SHORTEST_RUN:
        return presumed
    means = corners[: _RUNS * length].reshape(_RUNS, length, 4).mean(1)
    centres = means[:, :2] + means[:, 2:]
    spans = np.ptp(centres, axis=0)
    x, y = np.argsort(spans)
    return bool(y == 0 if 3 * spans[x] < spans[y] < 4 * centres[:, x].min() else presumed)


def sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-logits, 80)))


def _exp(logarithms: Array) -> Array:
    return np.exp(np.minimum(logarithms, _LARGEST_LOGARITHM))


def _about(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], 1)


def _sides(distances: Array, anchors: Array) -> Array:
    points, sizes = anchors[:, :2], anchors[:, 2:]
    return np.concatenate([points - distances[:, :2] * sizes, points + distances[:, 2:] * sizes], 1)


def _offsets(values: Array, anchors: Array, reading: Reading) -> Array:
    values, sizes = values * np.array(reading.variances, np.float32), anchors[:, 2:]
    return _about(anchors[:, :2] + values[:, :2] * sizes, _exp(values[:, 2:]) * sizes)


def _bins(values: Array, anchors: Array, reading: Reading) -> Array:
    logits = values.reshape(len(values), 4, values.shape[1] // 4)
    powers = np.exp(logits - logits.max(2, keepdims=True))
    steps = np.arange(logits.shape[2], dtype=np.float32)
    return _sides((powers * steps).sum(2) / powers.sum(2), anchors)


_CODINGS: dict[Coding, Callable[[Array, Array, Reading], Array]] = {
    "corners": lambda values, anchors, reading: values,
    "centres": lambda values, anchors, reading: _about(values[:, :2], values[:, 2:]),
    "offsets": _offsets,
    "bins": _bins,
    "distances": lambda values, anchors, reading: _sides(_exp(values), anchors),
}
