"""What a file records of a model beside its graph and parameters, as JSON values."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from timlcy._model.model import Model, TrainedOn
from timlcy._model.outputs import Output
from timlcy._model.pixels import BASES
from timlcy._storage.sources import Source
from timlcy._support import checks

# The class of each kind of task record, by its key in a file. It is imported when it is met.
_RECORDS = {
    "detector": ("timlcy._model.detectors", "Detector"),
    "lessons": ("timlcy._model.lessons", "Lessons"),
}


def describe(model: Model, *, with_tensors: bool = True) -> dict[str, Any]:
    """A file that cannot hold a record's tensors leaves that record out."""
    data, record = model.trained_on, model.task_record
    content: dict[str, Any] = {
        "classes": model.classes,
        "preprocessing": model.preprocessing,
        "scaling_basis": model.scaling_basis,
        "ignore_label": model.ignore_label,
        "tasks": [output.record() for output in model.outputs],
    }
    if data:
        content["trained_on"] = {"images": data.images, "fingerprints": data.fingerprints.hex()}
    if record and (with_tensors or not record.describes_weights):
        content[record.key] = record.to_json()
    return content


def record_tensors(model: Model) -> dict[str, Source]:
    """The task record's tensors, under their names in a file."""
    record = model.task_record
    return {f"{record.key}/{k}": v for k, v in record.tensors.items()} if record else {}


def apply(model: Model, content: Mapping[str, Any], tensors: Mapping[str, Source] = {}) -> None:
    """Give the model what `describe` and `record_tensors` made of it."""
    classes, ignored = content["classes"], content["ignore_label"]
    model.classes = None if classes is None else [str(name) for name in classes]
    model.preprocessing = dict(content["preprocessing"])
    model.scaling_basis = checks.choice("the scaling's basis", content["scaling_basis"], BASES)
    if ignored is not None:
        model.ignore_label = checks.integer("the ignored label", ignored, -(2**31))
    if data := content.get("trained_on"):
        images = checks.integer("the count of training images", data["images"])
        model.trained_on = TrainedOn(images, bytes.fromhex(data["fingerprints"]))
    # Another tool may have edited an export's outputs. Their meanings are then inferred again.
    if len(content["tasks"]) != len(model.graph.outputs):
        return
    model.outputs = [
        Output.from_record(model.graph, name, record)
        for name, record in zip(model.graph.outputs, content["tasks"])
    ]
    for key, (module, name) in _RECORDS.items():
        if content.get(key):
            prefix = f"{key}/"
            own = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            kind = getattr(import_module(module), name)
            model.task_record = kind.from_json(model, content[key], own)
