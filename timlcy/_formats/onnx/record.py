"""What an export notes in `metadata_props`, so that importing it gives the same model again.

The numbers always come from the graph. If another tool has edited that and kept the note, only
the steps that still match are put back into the Input layer, and the rest stay layers.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from timlcy._formats import metadata
from timlcy._formats.importing.quantized import quantization_of
from timlcy._formats.importing.values import Known
from timlcy._formats.upgrade import MODEL_VERSION, upgraded_model
from timlcy._model.model import Model
from timlcy._primitives.quantization import Quantization
from timlcy._support import documents, limits
from timlcy._support.errors import FormatError
from timlcy._support.types import DType, Shape
from timlcy.layers._base import KINDS
from timlcy.layers._cost import Softmax, _Cost
from timlcy.layers._input import Input
from timlcy.layers._norm import BatchNorm

KEY = b"timlcy"


def describe(model: Model, labels: Mapping[str, str]) -> bytes:
    """The note for a model, as JSON. `labels` gives each parameter's name in the file."""
    layer, graph = model.input, model.graph
    costs = {
        node.name: [type(node.layer).__name__, node.layer.weight]
        for node in graph.nodes.values()
        if isinstance(node.layer, _Cost) and node.name in graph.outputs
    }
    note = {
        "version": MODEL_VERSION,
        **metadata.describe(model, with_tensors=False),
        "integers": layer._integers is not None,
        "mean": layer._mean_shape is not None,
        "scale": layer.scale != (1,),
        "crop": layer.crop,
        "mirror": layer.mirror,
        "channels_last": layer.channels_last,
        "costs": costs,
        "constants": [labels[name] for name in labels if not graph.parameters[name].trainable],
        "fixed_statistics": [
            node.name
            for node in graph.nodes.values()
            if isinstance(node.layer, BatchNorm) and not node.layer.batch_statistics
        ],
    }
    return json.dumps(note).encode()


def centre_crop(shape: Shape, crop: Shape) -> list[list[int]]:
    """The starts, ends and axes of a Slice, for a sample of this shape."""
    starts = [(size - kept) // 2 for size, kept in zip(shape[1:], crop)]
    return [starts, [start + kept for start, kept in zip(starts, crop)], [2, 3]]


class Start(NamedTuple):
    layer: Input
    mean: Known | None
    output: bytes  # The file's name for what the layer gives.
    nodes: list[Any]  # Those that remain.
    quantization: Quantization | None = None  # Of an input of bytes.


class Record:
    def __init__(self, message: Any) -> None:
        notes = [entry.value for entry in message.metadata_props if entry.key == KEY]
        self.present = bool(notes)
        self.note = (
            documents.parse_json(notes[0], "its note", most=limits.HEADER_VALUES) if notes else {}
        )
        version = self.note.get("version", MODEL_VERSION)
        if version > MODEL_VERSION:
            raise FormatError("it was exported by a newer timlcy; upgrade this one")
        self.note = upgraded_model(self.note, version)

    def input_layer(
        self, graph: Any, name: bytes, shape: Shape, scope: Mapping[bytes, Any]
    ) -> Start:
        nodes = list(graph.node)
        if not self.present:
            return Start(Input(shape), None, name, nodes)
        for label in self.note["constants"]:
            if isinstance(constant := scope.get(label.encode()), Known):
                constant.learnt = False
        last = bool(self.note["channels_last"])
        plain = Input(shape, channels_last=last)
        vector = plain._broadcast_shape((plain._channels,))

        def absorb(step: str, kind: bytes, fits: Any) -> list[Known]:
            """Take the next node out if it is this step, and return its constants."""
            nonlocal name
            readers = [node for node in nodes if name in node.input]
            is_output = any(entry.name == name for entry in graph.output)
            if not self.note.get(step) or is_output or [n.op_type for n in readers] != [kind]:
                return []
            constants: list[Any] = [scope.get(source) for source in readers[0].input[1:]]
            if not (all(isinstance(value, Known) for value in constants) and fits(*constants)):
                return []
            nodes.remove(readers[0])
            name = readers[0].output[0]
            return constants

        def is_centre(*bounds: Known) -> bool:
            declared = tuple(dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim)
            expected = centre_crop(declared[1:], self.note["crop"])
            return [bound.array.tolist() for bound in bounds] == expected

        def is_one_grid(*grid: Known) -> bool:
            return [part.size for part in grid] == [1, 1] and grid[1].dtype in ("int8", "uint8")

        if grid := absorb("integers", b"DequantizeLinear", is_one_grid):
            plain._integers = cast("DType", grid[1].dtype.name)
            step, zero = (part.array.item() for part in grid)
            return Start(plain, None, name, nodes, quantization_of(step, zero, grid[1].dtype))
        mean = absorb("mean", b"Sub", lambda mean: mean.shape in (vector, (1, *shape)))
        scale = absorb("scale", b"Mul", lambda scale: scale.shape in ((), vector))
        crop = absorb("crop", b"Slice", is_centre)
        layer = Input(
            shape,
            scale=scale[0].array.ravel().tolist() if scale else 1,
            crop=self.note["crop"] if crop else None,
            mirror=self.note["mirror"],
            channels_last=last,
        )
        if mean:
            layer._mean_shape = (plain._channels,) if mean[0].shape == vector else shape
        return Start(layer, mean[0] if mean else None, name, nodes)

    def applied_to(self, model: Model) -> Model:
        if not self.present:
            return model
        graph = model.graph
        for name in graph.nodes.keys() & self.note["fixed_statistics"]:
            if isinstance(layer := graph[name].layer, BatchNorm):
                layer.batch_statistics = False
        for name, (kind, weight) in self.note["costs"].items():
            if name not in graph.outputs:
                continue
            node, cost = graph[name], KINDS[kind]._from_settings({"weight": weight})
            if kind == "SquaredErrorCost":
                graph.outputs[graph.outputs.index(name)] = graph.add(cost, [name]).name
            elif isinstance(node.layer, Softmax) and (node.layer.axis, node.layer.log) == (
                1,
                False,
            ):
                graph.nodes[name] = node._replace(layer=cost)
        metadata.apply(model, self.note)
        return model
