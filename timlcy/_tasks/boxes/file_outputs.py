"""Works out the outputs that a detector's own file has, for `predict` and the stand-ins."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from timlcy._model.detectors.file_outputs import POST_PROCESSED, ROWS, best_rows
from timlcy._tasks.boxes.decoding import reader_for
from timlcy._tasks.decoder import not_finite_error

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
    (level,), rules, each = form.levels, form.suppression, wanted.classes_of_a_box
    # The operator takes the scores as they are, even if negative, and compares all candidates.
    rules = rules._replace(candidates=level.scores.cells * level.scores.length)
    reader = reader_for(form._replace(logits=False, suppression=rules))
    for image in range(images):
        if (found := reader.read(outputs, image, -np.inf, 1)) is None:
            raise not_finite_error()
        labels, values, corners, cells = found.arrays()
        count[image] = len(cells)
        if each > 1 and not rules.every_class:  # Each of a box's best classes takes a row.
            table = level.scores.of(outputs, image)[cells]
            labels = np.argsort(-table, kind="stable")[:, :each]
            values, corners = (
                np.take_along_axis(table, labels, 1),
                corners.repeat(labels.shape[1], 0),
            )
        filled = image, slice(len(corners))
        classes[filled], scores[filled] = labels.ravel(), values.ravel()
        boxes[filled] = corners[:, [1, 0, 3, 2]]
    return dict(zip(POST_PROCESSED, (boxes, classes, scores, count)))
