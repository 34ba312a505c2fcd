"""The families of detectors: how each takes its images, and where its boxes are.

A `Detector`'s settings are JSON values: the "family", and what else that one's layout needs
to know. To add a family, add a row here, and a layout to `layouts` if none fits.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from timlcy._model.detectors import endings, layouts
from timlcy._model.detectors.listing import Listing
from timlcy._model.detectors.outputs import Outputs
from timlcy._model.detectors.reading import Reading
from timlcy._model.task_record import TaskRecord
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, FormatError
from timlcy._support.types import DETECTORS

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._model.model import Model
    from timlcy._storage.sources import Source

Record = Mapping[str, Any]
OWN = "timlcy"  # The family of the heads that `finetune` makes.


class Family(NamedTuple):
    layout: Callable[[Outputs, Record], Reading | None]  # None, if the outputs are not its own.
    preprocessing: Mapping[str, Any] = {}  # The mean and the std are in the model's channel order.


_YOLO = {"fit": "centre", "pad": 114, "mean": [0], "std": [255]}
_PIXELS = {"bgr": True, "fit": "top_left", "mean": [0], "std": [1]}
_RGB = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
_BGR = {"bgr": True} | {key: values[::-1] for key, values in _RGB.items()}

FAMILIES = {
    "yolov5": Family(layouts.yolov5, _YOLO),
    "yolov8": Family(layouts.yolov8, _YOLO),
    "yolox": Family(layouts.yolox, _PIXELS | {"pad": 114}),
    "nanodet": Family(layouts.nanodet, _BGR | {"fit": "centre", "pad": 0}),
    "picodet": Family(layouts.picodet, _RGB),
    "yunet": Family(layouts.yunet, _PIXELS | {"pad": 0}),
    "ultraface": Family(layouts.ultraface, {"mean": [127], "std": [128]}),
    OWN: Family(layouts.own),
    endings.FAMILY: Family(endings.layout),
}


class Detector(TaskRecord):
    """A detector's task record: its family, and where the boxes lie in this graph's outputs."""

    key, task = "detector", "boxes"

    def __init__(self, graph: Graph, settings: Record) -> None:
        self.settings, self.family = settings, settings["family"]
        if self.family not in FAMILIES:
            raise FormatError(
                f"this timlcy knows no detector of the family {self.family!r}; upgrade it"
            )
        reading = FAMILIES[self.family].layout(Outputs(graph), settings)
        if not reading:
            raise ArgumentError(
                f"{_subject(graph)} are not those of {self.family}. {advice(graph)}"
            )
        self.reading, self.class_count = reading, reading.classes
        # What `predict` gives, for a file that lists its boxes.
        self.listing = Listing(**settings["listing"]) if "listing" in settings else None

    @classmethod
    def required(cls, model: Model) -> Detector:
        """The model's record. For a model that is no detector, the error names what would fit."""
        if detector := cls.of(model):
            return detector
        graph = model.graph
        raise ArgumentError(f"{_subject(graph)} do not say how to read boxes. {advice(graph)}")

    @classmethod
    def from_json(cls, graph: Graph, content: Record, tensors: Mapping[str, Source]) -> Detector:
        return cls(graph, content)

    def to_json(self) -> Record:
        return self.settings

    def carried_over(self, old: Graph, new: Graph) -> Detector | None:
        """A detector stays one when its input is resized or its outputs are renamed."""
        before, after = ([g[name].shape for name in g.outputs] for g in (old, new))
        is_same = new.outputs == old.outputs or before == after
        return Detector(new, self.settings) if is_same else None


def adopt_suppression(model: Model, reading: Reading, listing: Listing | None = None) -> None:
    """Make the model a detector whose graph ended in its own suppression; see `endings`."""
    model.task_record = Detector(model.graph, endings.settings(reading, listing))


def fitting(graph: Graph) -> list[str]:
    """The families whose outputs have these shapes."""
    outputs = Outputs(graph)
    return [
        name
        for name in DETECTORS
        if min(outputs.size) > 1 and FAMILIES[name].layout(outputs, {"family": name})
    ]


def advice(graph: Graph) -> str:
    """Families that share a layout take other colours, so it is never guessed between them."""
    if names := fitting(graph):
        return f"They fit {' and '.join(names)}: name the family with detector= (--detector)."
    return (
        f"They fit no family that timlcy knows: {', '.join(DETECTORS)}. Use Network.predict, and "
        "read them as the model's makers say, or train a detector with `timlcy finetune`."
    )


def _subject(graph: Graph) -> str:
    shapes = ", ".join(str(graph[name].shape) for name in graph.outputs)
    return f"this model's outputs, of shape {shapes},"


def set_family(model: Model, name: str, **settings: Any) -> None:
    """Read the model as one of this family, and give it the family's preprocessing."""
    detector = Detector.of(model)
    if detector and detector.family == name:
        return  # What was saved with it holds.
    usual = dict(FAMILIES[checks.choice("detector", name, DETECTORS)].preprocessing)
    # A graph that says where its boxes are still does not say how it takes its images.
    if not detector or detector.family != endings.FAMILY:
        model.task_record = detector = Detector(model.graph, {"family": name, **settings})
    if detector.reading.stretches:
        del usual["fit"], usual["pad"]
    if model.input.scale != (1,) or model.graph.input.parameters:  # The user chose its colours.
        usual = {key: usual[key] for key in ("fit", "pad") if key in usual}
        usual["bgr"] = model.preprocessing.get("bgr", False)
    else:
        model.scaling_basis = "family"
    model.preprocessing = usual
