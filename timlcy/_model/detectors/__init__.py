"""A detector's task record, and giving a model a family. The families are in `family_table`."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from timlcy._model.detectors import conventions
from timlcy._model.detectors.box_format import BoxFormat
from timlcy._model.detectors.file_outputs import FileOutputs, file_outputs_from
from timlcy._model.detectors.outputs import Outputs
from timlcy._model.family_table import ALL_FAMILIES, EMBEDDED, FAMILIES
from timlcy._model.task_record import TaskRecord
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, FormatError

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._model.model import Model
    from timlcy._storage.sources import Source
    from timlcy._storage.store import Store

Settings = Mapping[str, Any]
# With these, the model has been told how it takes its pixels, and its family changes only the fit.
_BEFORE_FAMILY = ("user", "metadata", "type", "graph")
_COLOURS, _FRAMING = ("mean", "std", "bgr"), ("resize", "crop", "fit", "pad")


class Detector(TaskRecord):
    """A detector's task record: its family, and where the boxes lie in this graph's outputs.

    `settings` are JSON values: the "family", and all that was settled from the graph's weights when
    the record was first made. So a later copy, or a saved file, is read in the same way.
    """

    key, task = "detector", "boxes"

    def __init__(self, graph: Graph, settings: Settings, store: Store | None = None) -> None:
        """`store` has the weights, which are needed only while something is left to settle."""
        self.family, outputs = settings["family"], Outputs(graph, store)
        if self.family not in ALL_FAMILIES:
            raise FormatError(
                f"this timlcy knows no detector of the family {self.family!r}; upgrade it"
            )
        if not (form := layout(outputs, settings)):
            raise ArgumentError(
                f"{_subject(graph)} are not those of {self.family}. {_advice(outputs)}"
            )
        if "conventions" not in settings:
            settings = {**settings, **conventions.settled(form, outputs)}
        self.settings = settings
        self.format = conventions.applied(form, settings)
        self.class_count = self.format.classes
        # What `predict` gives, where the end of the file's graph was cut off.
        self.file_outputs: FileOutputs | None = file_outputs_from(settings, self.format, graph)

    @classmethod
    def required(cls, model: Model) -> Detector:
        """The model's record. For a model that is no detector, the error names what would fit."""
        if detector := cls.of(model):
            return detector
        advice = _advice(Outputs(model.graph, model.store))
        raise ArgumentError(f"{_subject(model.graph)} do not say how to read boxes. {advice}")

    @classmethod
    def from_json(cls, model: Model, content: Settings, tensors: Mapping[str, Source]) -> Detector:
        return cls(model.graph, content, model.store)

    def to_json(self) -> Settings:
        return self.settings

    def carried_over(self, old: Graph, new: Graph) -> Detector | None:
        """The record for a graph whose input was resized or whose outputs were renamed."""
        before, after = ([g[name].shape for name in g.outputs] for g in (old, new))
        is_same = new.outputs == old.outputs or before == after
        return Detector(new, self.settings) if is_same else None


def layout(outputs: Outputs, settings: Settings) -> BoxFormat | None:
    """How the outputs are read as those of the settings' family, or None if they are not."""
    module, name = ALL_FAMILIES[settings["family"]].layout.split(".")
    found: BoxFormat | None = getattr(import_module(f"{__name__}.layouts.{module}"), name)(
        outputs, settings
    )
    return found


def fitting(model: Model) -> list[str]:
    """The families whose whole layout this model's outputs have."""
    return _fitting(Outputs(model.graph, model.store))


def _fitting(outputs: Outputs) -> list[str]:
    if min(outputs.size) == 1:
        return []
    forms = {name: layout(outputs, {"family": name}) for name in FAMILIES}
    names = [name for name, form in forms.items() if form and conventions.is_likely(form, outputs)]
    # Of "yolov8" and "yolov8-seg", the second says more.
    return [name for name in names if not any(other.startswith(f"{name}-") for other in names)]


def _advice(outputs: Outputs) -> str:
    """Name the families that fit. None is chosen, as those of one layout differ in colours."""
    if outputs.has_weights and (names := _fitting(outputs)):
        return f"They fit {' and '.join(names)}: name the family with detector= (--detector)."
    return (
        f"They fit no family that timlcy knows: {', '.join(FAMILIES)}. Use Network.predict, and "
        "read them as the model's makers say, or train a detector with `timlcy finetune`."
    )


def _subject(graph: Graph) -> str:
    shapes = ", ".join(str(graph[name].shape) for name in graph.outputs)
    return f"this model's outputs, of shape {shapes},"


def attach(model: Model, settings: Settings) -> Detector:
    """Make the model a detector with these settings."""
    model.task_record = detector = Detector(model.graph, settings, model.store)
    model.graph = model.graph.in_float(conventions.crushing_scores(detector.format, model.graph))
    return detector


def set_family(model: Model, name: str, **settings: Any) -> None:
    """Read the model as one of this family, and give it the family's preprocessing."""
    detector, family = Detector.of(model), FAMILIES[checks.choice("detector", name, FAMILIES)]
    if detector and name in (detector.family, detector.family.partition("-")[0]):
        return  # What was saved with it holds.
    # A graph that says where its boxes are still does not say how it takes its images.
    if not detector or detector.family != EMBEDDED:
        detector = attach(model, {"family": name, **settings})
    has_own_scaling = model.input.scale != (1,) or model.graph.input.parameters
    colours = {k: v for k, v in model.preprocessing.items() if k in _COLOURS}
    if model.scaling_basis not in _BEFORE_FAMILY and not has_own_scaling:
        colours, model.scaling_basis = dict(family.colours), "family"
    elif model.scaling_basis in ("type", "graph") and family.colours.get("bgr"):
        colours["bgr"] = True  # Neither shows the order of the colours.
    others = {k: v for k, v in model.preprocessing.items() if k not in (*_COLOURS, *_FRAMING)}
    model.preprocessing = (
        others | colours | ({} if detector.format.stretches else {**family.framing})
    )
