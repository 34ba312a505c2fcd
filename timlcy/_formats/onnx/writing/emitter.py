"""The graph of a file that is being written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from timlcy._formats.importing.quantized import offset_of
from timlcy._formats.onnx import schema
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._model.passes.batch import lengthened_by_batch
from timlcy._planning.int8 import targets_of
from timlcy._primitives.quantization import Quantization
from timlcy._storage.narrow import Quantized, by_rows
from timlcy._storage.sources import Source
from timlcy._support.text import unused_name
from timlcy._support.types import Array, Shape
from timlcy.layers._base import Node

_ATTRIBUTE_TYPES = {field: code for code, field in schema.ATTRIBUTE_FIELDS.items()}


class Stored(NamedTuple):
    """A parameter as an initializer."""

    label: str
    shape: Shape
    source: Source


class _Unsigned(Source):
    """int8 weights as uint8, whose products ONNX Runtime sums without saturating on any CPU."""

    dtype = "uint8"

    def __init__(self, source: Source) -> None:
        self.shape, self._source = source.shape, source

    def stored_pieces(self) -> Iterator[Array]:
        return (piece.view(np.uint8) ^ 128 for piece in self._source.stored_pieces())


def _rounded_layers(graph: Graph) -> dict[str, Quantization]:
    """The layers after which the file rounds to 8 bits.

    Other runtimes use their integer kernels only where a rounding follows at once, or a ReLU.
    """
    targets = targets_of(graph, ()) if graph.is_quantized else {}
    clamped = {node.inputs[0] for node in graph.nodes.values() if node.layer._clamp}
    return {k: q for k, q in targets.items() if graph[k].quantization or k not in clamped}


class Emitter:
    def __init__(self, model: Model, opset: int) -> None:
        self.graph = graph = model.graph
        self.opset, self._store = opset, model.store
        self.batched = lengthened_by_batch(graph)  # Empty if the batch must be fixed.
        self.message = schema.messages.GraphProto(name=b"timlcy")
        self.weights: dict[str, Stored] = {}  # By their names in the store.
        self._widened: dict[str, str] = {}  # The tensor that holds each as float32.
        self._targets = _rounded_layers(graph)
        self.shapes: dict[str, Shape] = {}
        self.node = graph.input
        self._tensors: dict[str, str] = {}  # By layer.
        self._taken = set(graph.nodes)

    def layer(self, node: Node, export: Callable[..., str]) -> None:
        """Writes one layer.

        `export` takes this, the layer and its inputs, and returns its output.
        """
        self.node, count = node, len(self.message.node)
        output = export(self, node.layer, *(self._tensors[name] for name in node.inputs))
        if node.name in self._targets and not getattr(node.layer, "_integers", None):
            quantization = self._targets[node.name]
            output = self.dequantize(
                self("QuantizeLinear", output, *self._grid(quantization)), quantization
            )
        # The input's name belongs to the raw input.
        if node is not self.graph.input:
            if len(self.message.node) == count:
                self("Identity", output)
            self.message.node[-1].name = self.message.node[-1].output[0] = node.name.encode()
            output = node.name
        self._tensors[node.name] = output

    def _grid(self, quantization: Quantization, dtype: str = "uint8") -> tuple[str, str]:
        zero = quantization.zero_point + offset_of(dtype)
        return self.floats(quantization.scale), self._constant(np.array(zero, dtype))

    def dequantize(self, x: str, quantization: Quantization, dtype: str = "uint8") -> str:
        return self("DequantizeLinear", x, *self._grid(quantization, dtype))

    def outputs(self) -> list[str]:
        for name in self.graph.outputs:
            tensor = self._tensors[name]
            if tensor in (*self.shapes, self.graph.input.name):
                tensor = self("Identity", tensor)
            self.shapes[tensor] = self.graph[name].shape
        return list(self.shapes)

    @property
    def input_shape(self) -> Shape:
        return self.graph[self.node.inputs[0]].shape

    def _fresh(self, name: str) -> str:
        name = unused_name(name, self._taken)
        self._taken.add(name)
        return name

    def __call__(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        name = self._fresh(f"{self.node.name}/{kind}")
        node = self.message.node.add(op_type=kind.encode(), name=name.encode())
        node.input.extend(source.encode() for source in inputs)
        node.output.append(name.encode())
        for key, value in attributes.items():
            if isinstance(value, str):
                field, value = "s", value.encode()
            elif isinstance(value, Sequence):
                field = "ints"
            elif isinstance(value, float):
                field = "f"
            else:
                field, value = "i", int(value)
            node.attribute.add(name=key.encode(), type=_ATTRIBUTE_TYPES[field], **{field: value})
        return name

    def further_output(self) -> str:
        """Give the last node one more output, and return its name."""
        name = self._fresh(f"{self.node.name}/output")
        self.message.node[-1].output.append(name.encode())
        return name

    def _constant(self, values: np.ndarray) -> str:
        data_type = schema.code_of(values.dtype)
        name = self._fresh(f"{self.node.name}/constant")
        self.message.initializer.add(
            name=name.encode(), dims=values.shape, data_type=data_type, raw_data=values.tobytes()
        )
        return name

    def floats(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, "<f4"))

    def ints(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, "<i8"))

    def parameter(self, role: str, shape: Shape | None = None) -> str:
        name = self.node.parameters[role]
        shape = self.graph.parameters[name].shape if shape is None else shape
        if name not in self.weights:
            source = self._store[name]
            if role == "weight" and self.node.int8_weights:
                source = by_rows(source, name, self.node.int8_weights == "symmetric")
            # A scale for each channel names an axis, so such weights keep their own shape.
            stored = source.shape if isinstance(source, Quantized) else shape
            written = _Unsigned(source) if isinstance(source, Quantized) else source
            self.weights[name] = Stored(self._fresh(name), stored, written)
            self._widened[name] = self._as_float(self.weights[name].label, source)
        label, stored = self._widened[name], self.weights[name].shape
        return label if stored == shape else self("Reshape", label, self.ints(shape))

    def _as_float(self, label: str, source: Source) -> str:
        if not isinstance(source, Quantized):
            return label if source.dtype == "float32" else self("Cast", label, to=schema.FLOAT)
        scales, zeros = (
            part.copy().squeeze() for part in np.broadcast_arrays(source.scales, source.zero_points)
        )
        constants = self.floats(scales), self._constant(zeros.view(np.uint8) ^ np.uint8(128))
        return self("DequantizeLinear", label, *constants, axis=source.axis)

    def parameters(self) -> list[str]:
        return [self.parameter(role) for role in self.node.parameters]

    def reduce(self, operation: str, x: str, axes: Sequence[int], keep: bool) -> str:
        kind = f"Reduce{operation.title()}"
        if operation == "sum" or self.opset >= 18:
            return self(kind, x, self.ints(axes), keepdims=keep)
        return self(kind, x, axes=axes, keepdims=keep)

    def slice(self, x: str, *bounds: Sequence[int]) -> str:
        return self("Slice", x, *map(self.ints, bounds))
