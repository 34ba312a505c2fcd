"""The post-processing that ends TensorFlow's detectors. It is cut off, to run after the plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from timlcy._formats.importing.values import Value, require_known
from timlcy._formats.tflite.draft import LiteDraft
from timlcy._formats.tflite.flatbuffer import numbers_in
from timlcy._formats.tflite.operators.table import PostProcessOutput, operator
from timlcy._support import checks
from timlcy._support.errors import ShapeError, UnsupportedError
from timlcy._support.types import Array

if TYPE_CHECKING:
    from timlcy._model.model import Model

_USUAL = {"max_classes_per_detection": 1, "detections_per_class": 100, "use_regular_nms": 0}
_NEEDED = (
    *("max_detections", "nms_score_threshold", "nms_iou_threshold", "num_classes"),
    *("x_scale", "y_scale", "w_scale", "h_scale"),
)


class EmbeddedNms(NamedTuple):
    offsets: Value
    scores: Value
    anchors: Array  # For each, the centre's y and x, the height and the width, as shares.
    options: dict[str, Any]

    def attach(self, model: Model, order: Sequence[str | int]) -> None:
        """Make the model, whose first outputs are the offsets and the scores, a detector."""
        from timlcy._model.detectors import attach
        from timlcy._model.detectors.box_format import BoxFormat, Columns, Level, Suppression
        from timlcy._model.detectors.file_outputs import FileOutputs
        from timlcy._model.detectors.layouts.embedded import described
        from timlcy._model.detectors.outputs import input_size

        options, size = self.options, input_size(model.graph)
        (cells, width), by_class = self.scores.shape[1:], bool(options["use_regular_nms"])
        least = max(options["nms_score_threshold"], float(np.finfo(np.float32).min))
        level = Level(
            Columns(1, cells, width).part(width - int(options["num_classes"])),
            Columns(0, cells, self.offsets.shape[2]).part(0, 4),
            anchors=self.anchors[:, [1, 0, 3, 2]] * (size[::-1] * 2),
        )
        rules = Suppression(
            checks.number("nms_score_threshold", least),
            checks.number("nms_iou_threshold", options["nms_iou_threshold"], 0, 1),
            most=_count(options, "max_detections"),
            every_class=by_class,
            across_classes=not by_class,
            most_of_a_class=_count(options, "detections_per_class") if by_class else None,
        )
        x, y, w, h = (1 / checks.number(f"{k}_scale", options[f"{k}_scale"], 1e-9) for k in "xywh")
        form = BoxFormat(
            [level], "offsets", size, y_first=True, variances=(x, y, w, h), suppression=rules
        )
        attach(
            model, described(form, FileOutputs(order, _count(options, "max_classes_per_detection")))
        )


def _count(options: dict[str, Any], name: str) -> int:
    return checks.integer(name, int(options[name]))


@operator("TFLite_Detection_PostProcess")
def post_process(
    draft: LiteDraft, offsets: Value, scores: Value, anchors: Value, /, *, options: bytes
) -> list[PostProcessOutput]:
    from timlcy._model.detectors.file_outputs import POST_PROCESSED

    if draft.nms:
        raise UnsupportedError("there is more than one")
    settings, table = numbers_in(options, _NEEDED, _USUAL), require_known(anchors, "anchors").array
    classes, batch = _count(settings, "num_classes"), draft.graph.input.shape[0]
    if not (
        len(offsets.shape) == len(scores.shape) == 3
        and offsets.shape[:2] == scores.shape[:2] == (batch, len(table))
        and table.shape[1:] == (4,) <= offsets.shape[2:]
        and scores.shape[2] in (classes, classes + 1)
    ):
        raise ShapeError(
            f"offsets {offsets.shape}, scores {scores.shape} and anchors {table.shape} are not "
            f"those of {classes} classes"
        )
    draft.nms = EmbeddedNms(offsets, scores, table, settings)
    return [PostProcessOutput(role) for role in POST_PROCESSED]
