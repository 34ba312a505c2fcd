"""The .timlcy format: a Model's description as JSON, beside its parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from timlcy._formats import container, metadata
from timlcy._formats.upgrade import MODEL_VERSION, upgraded_model
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._primitives.quantization import Quantization
from timlcy._storage.sources import InMemory, Source
from timlcy._storage.store import Store
from timlcy._support import checks
from timlcy._support.errors import FormatError, UnsupportedError
from timlcy._support.files import PathLike
from timlcy._support.text import listed
from timlcy._support.types import ITEM_BYTES
from timlcy.layers._base import KINDS

if TYPE_CHECKING:
    from timlcy._storage.narrow import Quantized

_SCALES, _ZERO_POINTS = "{}/scales", "{}/zero_points"  # Of an int8 parameter.


def describe(model: Model) -> dict[str, Any]:
    graph = model.graph
    layers = [
        {
            "name": node.name,
            "kind": type(node.layer).__name__,
            "settings": node.layer._settings(),
            "inputs": node.inputs,
            "parameters": node.parameters,
        }
        | ({"quantization": node.quantization.grid} if node.quantization else {})
        | ({"int8_weights": node.int8_weights} if node.int8_weights else {})
        for node in graph.nodes.values()
    ]
    axes = {name: source.axis for name, source in _int8_parameters(model).items()}
    return {
        "layers": layers,
        "outputs": graph.outputs,
        "resizable": graph.resizable,
        "mixes_samples": graph.mixes_samples,
        **metadata.describe(model),
        "untrained": model.untrained,
    } | ({"int8_axes": axes} if axes else {})


def rebuild(description: dict[str, Any], tensors: dict[str, Source], version: int) -> Model:
    description = upgraded_model(description, version)
    graph, store = Graph(), Store()
    for entry in description["layers"]:
        if entry["kind"] not in KINDS:
            raise FormatError(f"this timlcy has no layer of kind {entry['kind']!r}; upgrade it")
        layer = KINDS[entry["kind"]]._from_settings(entry["settings"])
        node = graph.add(layer, entry["inputs"], str(entry["name"]), entry["parameters"])
        if "quantization" in entry or "int8_weights" in entry:
            _annotate(graph, node.name, entry)
    graph.outputs = [graph[name].name for name in description["outputs"]]
    if not graph.outputs:
        raise FormatError("it has no outputs")
    graph.resizable = bool(description["resizable"])
    graph.mixes_samples = bool(description["mixes_samples"])
    if "int8_axes" in description:
        tensors = _with_scales(tensors, description["int8_axes"])
    if unmatched := graph.parameters.keys() - tensors.keys():
        raise FormatError(f"its layers and tensors differ in {listed(unmatched)}")
    for name in graph.parameters:
        if tensors[name].dtype == "int8" and name not in description.get("int8_axes", ()):
            raise FormatError(f"its int8 tensor {name!r} has no scale")
        store[name] = tensors[name]

    model = Model(graph, store)
    model.fill_missing()
    metadata.apply(model, description, tensors)
    if (
        unmatched := tensors.keys()
        - graph.parameters.keys()
        - metadata.record_tensors(model).keys()
    ):
        raise FormatError(f"its layers and tensors differ in {listed(unmatched)}")
    model.untrained = bool(description["untrained"])
    return model


def _annotate(graph: Graph, name: str, entry: dict[str, Any]) -> None:
    grid, weights = entry.get("quantization"), entry.get("int8_weights")
    try:
        quantization = grid and Quantization.checked(*grid)
    except FormatError as error:
        raise FormatError(f"layer {name!r}: {error}") from None
    if weights is not None:
        checks.choice("int8_weights", weights, ("symmetric", "asymmetric"))
    graph.annotate(name, quantization, weights)


def _with_scales(tensors: dict[str, Source], axes: dict[str, int]) -> dict[str, Source]:
    from timlcy._storage.narrow import Quantized

    tensors = dict(tensors)
    for name, axis in axes.items():
        zero_points = tensors.pop(_ZERO_POINTS.format(name), None)
        tensors[name] = Quantized(
            tensors[name],
            tensors.pop(_SCALES.format(name)).read(),
            zero_points.read() if zero_points else np.zeros(1),
            checks.integer("an axis", axis, 0, len(tensors[name].shape)),
        )
    return tensors


def _int8_parameters(model: Model) -> dict[str, Quantized]:
    sources = {name: model.store[name] for name in model.graph.parameters}
    return {name: cast("Quantized", s) for name, s in sources.items() if s.dtype == "int8"}


def tensors_of(model: Model) -> dict[str, Source]:
    """The widest types come first, so that each tensor is aligned in a file that has no gaps."""
    tensors = {name: model.store[name] for name in model.graph.parameters}
    for name, source in _int8_parameters(model).items():
        more = {_SCALES.format(name): InMemory(source.scales)}
        if source.zero_points.any():
            more[_ZERO_POINTS.format(name)] = InMemory(source.zero_points, "int8")
        if taken := more.keys() & tensors.keys():
            raise UnsupportedError(f"a parameter is named {listed(taken)}, as int8 scales are")
        tensors |= more
    tensors |= metadata.record_tensors(model)
    return dict(sorted(tensors.items(), key=lambda item: -ITEM_BYTES[item[1].dtype]))


def _file_content(model: Model) -> tuple[str, int, dict[str, Any], dict[str, Source]]:
    return "model", MODEL_VERSION, describe(model), tensors_of(model)


def write(model: Model, path: PathLike) -> None:
    container.write(path, *_file_content(model))


def file_size(model: Model, path: PathLike) -> int:
    return container.file_size(path, *_file_content(model))


def read(path: PathLike) -> Model:
    version, description, tensors = container.read(path, "model", MODEL_VERSION)
    try:
        return rebuild(description, tensors, version)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise FormatError(f"{path} does not describe a valid network: {error}") from None
