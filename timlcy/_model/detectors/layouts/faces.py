"""Face detectors: YuNet, Ultraface, SCRFD and BlazeFace."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from timlcy._model.detectors.box_format import BoxFormat, Level, PointFormat
from timlcy._model.detectors.outputs import Outputs
from timlcy._support.types import Array

Record = Mapping[str, Any]
# The sides of the square priors in each cell, by stride, of Ultraface and of YuNet until 2022.
_PRIORS = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}
_VARIANCES = (0.1, 0.1, 0.2, 0.2)
_LANDMARKS = 10  # The columns of YuNet's five.
# The anchors in each cell, by stride, of MediaPipe's detectors: those of faces for the front
# camera, for the back one and for the full range, and that of bodies.
_BLAZE_ANCHORS = ({8: 2, 16: 6}, {16: 2, 32: 6}, {4: 1}, {8: 2, 16: 2, 32: 6})


def yunet(outputs: Outputs, record: Record) -> BoxFormat | None:
    """For each stride, scores, objectness, 4 offsets and perhaps those of landmarks."""
    levels = []
    for cells, matrices in outputs.by_cells().items():
        boxes = [m for m in matrices if m.width == 4][-1:]
        objectness = [m for m in matrices if m.width == 1][-1:]
        others = [m for m in matrices if m not in boxes + objectness]
        others.sort(key=lambda m: (not outputs.sigmoids(m), m.width == _LANDMARKS, m.width))
        if not (boxes and objectness and len(others) in (1, 2)):
            return None
        scores, *points = others
        are_landmarks = scores.width == _LANDMARKS and not points and not outputs.sigmoids(scores)
        if are_landmarks or outputs.sigmoids(scores) != scores.width * outputs.sigmoids(
            objectness[0]
        ):
            return None  # These are keypoints beside a single score, as SCRFD has.
        anchors = outputs.anchors(outputs.strides[cells])
        levels.append(Level(scores, boxes[0], objectness[0], anchors, None, *points))
    if not _are_alike(levels):
        return _yunet_with_priors(outputs)
    return BoxFormat(levels, "offsets", outputs.size, rooted=True, points=_offset_points(levels))


def _are_alike(levels: list[Level]) -> bool:
    """Whether there are levels, and all have the same classes and the same whole keypoints."""
    kinds = {(level.scores.length, level.points.length if level.points else 0) for level in levels}
    return len(kinds) == 1 and kinds.pop()[1] % 2 == 0


def _offset_points(levels: list[Level], gain: float = 1) -> PointFormat | None:
    return PointFormat(gain=gain) if levels[0].points else None


def _priors(outputs: Outputs) -> Array:
    parts = []
    for stride, sides in _PRIORS.items():
        anchors = np.repeat(outputs.anchors([stride], 0.5), len(sides), 0)
        anchors[:, 2:] = np.resize(sides, len(anchors))[:, None]
        parts.append(anchors)
    return np.concatenate(parts)


def _prior_count(outputs: Outputs) -> int:
    return sum(len(sides) * math.prod(outputs.grid(s)) for s, sides in _PRIORS.items())


def _yunet_with_priors(outputs: Outputs) -> BoxFormat | None:
    """Until 2022: 14 offsets of the box and landmarks, a softmax of 2, and an estimated IoU."""
    count = _prior_count(outputs)
    found = {m.width: m for m in outputs.by_cells(count.__eq__).get(count, [])}
    if found.keys() != {14, 2, 1}:
        return None
    boxes, landmarks = found[14].part(0, 4), found[14].part(4)
    levels = [Level(found[2].part(1), boxes, found[1], _priors(outputs), points=landmarks)]
    form = BoxFormat(levels, "offsets", outputs.size, variances=_VARIANCES, rooted=True)
    return form._replace(points=_offset_points(levels, _VARIANCES[0]))


def ultraface(outputs: Outputs, record: Record) -> BoxFormat | None:
    """A softmax with the background first; and corners as shares, or offsets from priors."""
    count = _prior_count(outputs)
    found = outputs.matrices(count.__eq__)
    if len(found) != 2 or len(outputs.shapes) != 2 or found[0].cells != found[1].cells:
        return None
    scores, boxes = sorted(found, key=lambda m: (m.width == 4, outputs.ends_in("exp", m)))
    if boxes.width != 4 or scores.width < 2:
        return None
    level = Level(scores.part(1), boxes)
    if outputs.ends_in("exp", boxes):
        return BoxFormat([level], "corners", outputs.size, normalised=True, first_class=1)
    if boxes.cells != count:
        return None
    # Its cells share the input evenly, even where the stride does not divide that.
    priors, start = _priors(outputs), 0
    for stride, sides in _PRIORS.items():
        grid = np.array(outputs.grid(stride))
        stop = start + len(sides) * grid.prod()
        priors[start:stop, :2] *= (outputs.size / (grid * stride))[::-1]
        start = stop
    level = level._replace(anchors=priors)
    return BoxFormat([level], "offsets", outputs.size, variances=_VARIANCES, first_class=1)


def scrfd(outputs: Outputs, record: Record) -> BoxFormat | None:
    """Scores, 4 distances and perhaps landmarks, for one or two anchors in each cell."""
    return _scrfd(outputs, 2) or _scrfd(outputs, 1)


def _scrfd(outputs: Outputs, each: int) -> BoxFormat | None:
    levels = []
    are_maps = all(map(outputs.is_map, outputs.matrices()))
    rows = 1 if are_maps else each  # A list has a row for each anchor, and a map has channels.
    groups = outputs.by_cells(lambda count: count % rows == 0 and count // rows in outputs.strides)
    for cells, matrices in groups.items():
        anchors = np.repeat(outputs.anchors(outputs.strides[cells // rows]), rows, 0)
        if any(m.width % (each // rows) for m in matrices) or len(matrices) not in (2, 3):
            return None
        for anchor in range(each // rows):
            widths = [m.width * rows // each for m in matrices]
            parts = [m.part(anchor * n, (anchor + 1) * n) for m, n in zip(matrices, widths)]
            scores = min(parts, key=lambda m: (not outputs.sigmoids(m), m.length == 4, m.length))
            boxes, *points = sorted((m for m in parts if m != scores), key=lambda m: m.length != 4)
            # One anchor and no landmarks is the shape of many others, which need more than a name.
            if boxes.length != 4 or (each == 1 and not points):
                return None
            levels.append(Level(scores, boxes, None, anchors, None, *points))
    if not _are_alike(levels):
        return None
    return BoxFormat(levels, "sides", outputs.size, points=_offset_points(levels))


def blazeface(outputs: Outputs, record: Record) -> BoxFormat | None:
    """A logit; and the box and the keypoints, in pixels from the middle of the cell."""
    for counts in _BLAZE_ANCHORS:
        parts = [_blaze_anchors(outputs, stride, count) for stride, count in counts.items()]
        for tables in ([np.concatenate(parts)], parts):
            anchors = {len(table): table for table in tables}
            groups = outputs.by_cells(anchors.__contains__)
            pairs = [sorted(group, key=lambda m: m.width) for group in groups.values()]
            if len(groups) != len(tables) or any(len(pair) != 2 for pair in pairs):
                continue
            levels = [
                Level(scores, rest.part(0, 4), anchors=anchors[rest.cells], points=rest.part(4))
                for scores, rest in pairs
            ]
            if _are_alike(levels) and all(rest.width > 4 for _, rest in pairs):
                return BoxFormat(levels, "shifts", outputs.size, points=PointFormat(gain=1))
    return None


def _blaze_anchors(outputs: Outputs, stride: int, count: int) -> Array:
    """Each is a pixel wide, and the cells share the input evenly."""
    anchors = np.repeat(outputs.anchors([stride], 0.5), count, 0)
    anchors[:, :2] *= (outputs.size / (np.array(outputs.grid(stride)) * stride))[::-1]
    anchors[:, 2:] = 1
    return anchors
