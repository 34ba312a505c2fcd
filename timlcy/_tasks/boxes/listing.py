"""Boxes in the four arrays of TensorFlow Lite's post-processing, for `predict`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from timlcy._model.detectors import Detector
from timlcy._model.detectors.listing import ROLES
from timlcy._tasks.boxes.decoding import Found, boxes_of, survivors

if TYPE_CHECKING:
    from timlcy._model.detectors.reading import Reading
    from timlcy._model.model import Model
    from timlcy._support.types import Floats


def listed(model: Model, outputs: list[Floats]) -> list[Floats]:
    """Rows beyond the count are zeros. A box is top, left, bottom and right, as shares."""
    detector = Detector.required(model)
    reading, listing = detector.reading, detector.listing
    assert listing
    images, rows = len(outputs[0]), listing.rows(reading.suppression)
    boxes, count = np.zeros((images, rows, 4), np.float32), np.zeros(images, np.float32)
    classes, scores = np.zeros((2, images, rows), np.float32)
    for image in range(images):
        found, count[image] = _found(reading, listing.classes_of_a_box, outputs, image)
        filled = image, slice(len(found.scores))
        classes[filled], scores[filled] = found.classes, found.scores
        boxes[filled] = found.boxes[:, [1, 0, 3, 2]]
    arrays = dict(zip(ROLES, (boxes, classes, scores, count)))
    return [arrays[entry] if isinstance(entry, str) else outputs[entry] for entry in listing.order]


def _found(reading: Reading, each: int, outputs: list[Floats], image: int) -> tuple[Found, int]:
    """The rows, and how many boxes they are. Scores are taken as they are, even if negative."""
    (level,), rules = reading.levels, reading.suppression
    table, least = level.scores.of(outputs, image), np.float32(rules.score)
    if rules.every_class:
        classes, cells = np.nonzero((table >= least).T)  # Among equals, the lower class is first.
    else:
        cells = np.flatnonzero(table.max(1) >= least)
        classes = table.argmax(1)[cells]
    boxes = boxes_of(reading, level, outputs, image, cells)
    found = Found(classes.astype(np.int32), table[cells, classes], boxes)
    kept = survivors(found, rules._replace(candidates=len(cells)), 1)
    if rules.every_class or each == 1:
        return found.picked(kept), len(kept)
    best = np.argsort(-table[cells[kept]], kind="stable")[:, :each]
    scores = np.take_along_axis(table[cells[kept]], best, 1)
    return Found(best.ravel(), scores.ravel(), boxes[kept].repeat(best.shape[1], 0)), len(kept)
