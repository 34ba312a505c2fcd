"""Works out the outputs that a detector's own file has, for `predict` and the stand-ins."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from timlcy._model.detectors.file_outputs import POST_PROCESSED, ROWS, best_rows
from timlcy._tasks.boxes.decoding import Found, boxes_of, nms

if TYPE_CHECKING:
    from timlcy._model.detectors.box_format import BoxFormat
    from timlcy._model.detectors.file_outputs import FileOutputs
    from timlcy._support.types import Floats


def as_in_file(form: BoxFormat, wanted: FileOutputs, outputs: list[Floats]) -> list[Floats]:
    """The file's outputs for a batch, from those of the graph that was left of it."""
    if ROWS in wanted.order:
        rows = [best_rows(form, outputs, image) for image in range(len(outputs[0]))]
        table = np.array(rows, np.float32).reshape(-1, wanted.row_count(form), len(wanted.factors))
        arrays = {ROWS: table * np.array(wanted.factors, np.float32)}
    else:
        arrays = _post_processed(form, wanted, outputs)
    return [arrays[entry] if isinstance(entry, str) else outputs[entry] for entry in wanted.order]


def _post_processed(
    form: BoxFormat, wanted: FileOutputs, outputs: list[Floats]
) -> dict[str, Floats]:
    """TensorFlow Lite's four arrays. A box is top, left, bottom and right, and spare rows are 0."""
    images, rows = len(outputs[0]), wanted.row_count(form)
    boxes, count = np.zeros((images, rows, 4), np.float32), np.zeros(images, np.float32)
    classes, scores = np.zeros((2, images, rows), np.float32)
    for image in range(images):
        found, count[image] = _found(form, wanted.classes_of_a_box, outputs, image)
        filled = image, slice(len(found.scores))
        classes[filled], scores[filled] = found.classes, found.scores
        boxes[filled] = found.boxes[:, [1, 0, 3, 2]]
    return dict(zip(POST_PROCESSED, (boxes, classes, scores, count)))


def _found(form: BoxFormat, each: int, outputs: list[Floats], image: int) -> tuple[Found, int]:
    """The rows, and how many boxes they are. Scores are taken as they are, even if negative."""
    (level,), rules = form.levels, form.suppression
    table, least = level.scores.of(outputs, image), np.float32(rules.score)
    if rules.every_class:
        classes, cells = np.nonzero((table >= least).T)  # Among equals, the lower class is first.
    else:
        cells = np.flatnonzero(table.max(1) >= least)
        classes = table.argmax(1)[cells]
    boxes = boxes_of(form, level, outputs, image, cells)
    found = Found(classes.astype(np.int32), table[cells, classes], boxes)
    kept = nms(found, rules._replace(candidates=len(cells)), 1)
    if rules.every_class or each == 1:
        return found.picked(kept), len(kept)
    best = np.argsort(-table[cells[kept]], kind="stable")[:, :each]
    scores = np.take_along_axis(table[cells[kept]], best, 1)
    return Found(best.ravel(), scores.ravel(), boxes[kept].repeat(best.shape[1], 0)), len(kept)
