"""The metadata that Ultralytics' exporters leave in a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from timlcy._model import detectors
from timlcy._model.detectors.outputs import Outputs
from timlcy._support import documents
from timlcy._support.types import Shape

if TYPE_CHECKING:
    from timlcy._model.model import Model

# The boxes of "obb" are turned by an angle, and would be wrong without it.
_WITH_UPRIGHT_BOXES = ("detect", "segment", "pose")


def adopt(model: Model, metadata: Mapping[str, Any]) -> None:
    """Make the model a detector with named classes, if that is what its metadata describes."""
    names = _names(metadata.get("names"))
    if not names or "stride" not in metadata:
        return
    if metadata.get("task", "detect") not in _WITH_UPRIGHT_BOXES:
        return
    if detector := detectors.Detector.of(model):  # It ends in its own suppression.
        if detector.class_count == len(names):
            detectors.set_family(model, "yolov8")
            model.classes = names
        return
    # Only the newer exporter names a task, and it gives even its YOLOv5 the newer layout.
    families = ("yolov8", "yolov5") if "task" in metadata else ("yolov5", "yolov8")
    outputs = Outputs(model.graph)
    for family in families:
        if detectors.FAMILIES[family].layout(outputs, {"classes": len(names)}):
            detectors.set_family(model, family, classes=len(names))
            model.classes = names
            return


def input_shape(metadata: Mapping[str, Any], channels: int) -> Shape | None:
    """The size that it was exported at, for a file that leaves the size open."""
    match _value(metadata.get("imgsz")):
        case [int(rows), int(columns)]:
            return channels, rows, columns
    return None


def _value(given: Any) -> Any:
    """Parses one entry, which an ONNX file holds as the text of a Python literal."""
    return documents.parse_literal(given, "its metadata") if isinstance(given, str) else given


def _names(given: Any) -> list[str] | None:
    names = _value(given)
    if isinstance(names, dict):
        numbered = {str(number): name for number, name in names.items()}
        names = [numbered.get(str(number), number) for number in range(len(numbered))]
    return list(map(str, names)) if isinstance(names, list | tuple) else None
