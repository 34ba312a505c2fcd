"""The outputs that a file has where its importer cut off the picking of boxes.

`detect` reads the graph's outputs. `predict` and the stand-ins for other runtimes give these.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from timlcy._support import checks
from timlcy._support.types import Floats, Shape

if TYPE_CHECKING:
    from timlcy._model.detectors.box_format import BoxFormat
    from timlcy._model.graph import Graph

POST_PROCESSED = ("boxes", "classes", "scores", "count")  # TensorFlow Lite's four arrays.
ROWS = "rows"  # The one array of an end-to-end YOLO.
_MOST_ROWS = 2**20


class FileOutputs(NamedTuple):
    # For each of the file's outputs, one of the names above, or the place of one of the graph's.
    order: Sequence[str | int]
    classes_of_a_box: int = 1  # Each takes a row.
    factors: Sequence[float] = ()  # By which the file multiplies each column of its `ROWS`.

    def row_count(self, form: BoxFormat) -> int:
        return form.suppression.most * self.classes_of_a_box

    def shapes(self, graph: Graph, form: BoxFormat) -> list[Shape]:
        """The shape of each, without the batch axis."""
        rows = self.row_count(form)
        shapes: dict[str | int, Shape] = dict(
            zip(POST_PROCESSED, [(rows, 4), (rows,), (rows,), ()])
        )
        shapes[ROWS] = rows, len(self.factors)
        shapes |= {place: graph[name].shape[1:] for place, name in enumerate(graph.outputs)}
        return [shapes[entry] for entry in self.order]


def file_outputs_from(
    settings: Mapping[str, Any], form: BoxFormat, graph: Graph
) -> FileOutputs | None:
    """What a detector's settings say of them, checked."""
    if "file_outputs" not in settings:
        return None
    found = FileOutputs(**settings["file_outputs"])
    checks.integer("the classes listed for a box", found.classes_of_a_box)
    checks.integer("the rows that list boxes", found.row_count(form), 1, _MOST_ROWS)
    for entry in found.order:
        if entry not in (*POST_PROCESSED, ROWS):
            checks.integer("a listed output", entry, 0, len(graph.outputs) - 1)
    return found


def best_rows(form: BoxFormat, outputs: Sequence[Floats], image: int) -> Floats:
    """An end-to-end YOLO's rows for one image, best first.

    Each has a box's corners, its score, its class, and then its keypoints or its mask's weights.
    """
    (level,), rules = form.levels, form.suppression
    table = level.scores.of(outputs, image)
    cells = np.argsort(-table.max(1), kind="stable")[: rules.most]
    if rules.every_class:
        places = np.argsort(-table[cells].ravel(), kind="stable")[: rules.most]
        cells, classes = cells[places // table.shape[1]], places % table.shape[1]
    else:
        classes = table[cells].argmax(1)
    boxes, rest = level.boxes.of(outputs, image)[cells], level.points or level.mask_weights
    if form.coding == "centres":
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    columns = [boxes, table[cells, classes], classes.astype(np.float32)]
    return np.column_stack(columns + ([rest.of(outputs, image)[cells]] if rest else []))
