"""The metadata that Ultralytics' exporters leave in a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from timlcy._model import detectors, pixels
from timlcy._model.detectors.outputs import Outputs, input_size
from timlcy._support import documents
from timlcy._support.log import log
from timlcy._support.types import Shape

if TYPE_CHECKING:
    from timlcy._model.model import Model

# By task. The boxes of "obb" are turned by an angle, and would be wrong without it.
_FAMILIES = {"detect": "yolov8", "segment": "yolov8-seg", "pose": "yolov8-pose"}


def apply_metadata(model: Model, metadata: Mapping[str, Any]) -> None:
    """Give the model the class names, preprocessing and family that its metadata describes."""
    names = _names(metadata.get("names"))
    if not names or "stride" not in metadata:
        return
    # YOLOv5's own exporter names no task, and its classifiers take ImageNet's mean and std.
    if metadata.get("task", "classify") == "classify" and _is_classifier(model, len(names)):
        _make_classifier(model, names, pixels.UNIT if "task" in metadata else pixels.TORCH)
    elif metadata.get("task", "detect") in tuple(_FAMILIES):
        _make_detector(model, names, metadata)
    if "task" in metadata and model.scaling_basis == "unknown":
        pixels.take_normalisation(model, **pixels.UNIT.settings())


def _is_classifier(model: Model, classes: int) -> bool:
    return [(output.width, output.size) for output in model.outputs] == [(classes, ())]


def _make_classifier(model: Model, names: list[str], recipe: pixels.Recipe) -> None:
    """Name the classes, and have the model take the largest square from a picture's middle."""
    size = input_size(model.graph)
    if model.scaling_basis in ("unknown", "range"):
        model.preprocessing.pop("bgr", None)
        pixels.take_normalisation(model, **recipe.settings())
    model.preprocessing |= {"resize": min(size), "crop": list(size)}
    model.classes = names


def _make_detector(model: Model, names: list[str], metadata: Mapping[str, Any]) -> None:
    task = metadata.get("task", "detect")
    if detector := detectors.Detector.of(model):  # Its graph picks its own boxes.
        if detector.class_count == len(names):
            detectors.set_family(model, "yolov8")
            model.classes = names
        if task != "detect" and not (detector.format.points or detector.format.prototypes):
            log.warning("This export gives only its boxes. For all, export it with nms=False.")
        return
    settings = {"classes": len(names)}
    match _value(metadata.get("kpt_shape")):
        case [int(), int(width)]:
            settings["point_width"] = width
    # Only the newer exporter names a task, and it gives even its YOLOv5 the newer layout.
    families = (_FAMILIES[task], "yolov8", "yolov5") if "task" in metadata else ("yolov5", "yolov8")
    outputs = Outputs(model.graph, model.store)
    for family in families:
        if detectors.layout(outputs, {"family": family, **settings}):
            detectors.set_family(model, family, **settings)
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
