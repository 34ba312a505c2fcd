"""Lowers a quantised graph: each layer on integer kernels if it has them, or else in float.

A layer's `target` is the bytes to which its output is rounded. It is the layer's own annotation,
or that of a later layer which rounding can pass through, as it can through a ReLU. So a convolution
writes the bytes that its ReLU is annotated with, and the ReLU has nothing left to do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from timlcy._model.graph import Graph
from timlcy._primitives.builder import Builder
from timlcy._primitives.int8 import elementwise
from timlcy._primitives.int8.elementwise import as_float, rounded
from timlcy._primitives.quantization import Quantization
from timlcy._primitives.views import View
from timlcy._support.errors import FormatError
from timlcy.layers._base import Node
from timlcy.layers._input import Input
from timlcy.layers._layout import Concat


def targets_of(graph: Graph, learning: Collection[str]) -> dict[str, Quantization]:
    """The scale and zero point to which each layer's output is rounded, if it is."""
    readers: defaultdict[str, list[Node]] = defaultdict(list)
    targets: dict[str, Quantization] = {}
    for node in reversed(graph.nodes.values()):
        for source in node.inputs:
            readers[source].append(node)
        if node.name in learning:
            continue
        if node.quantization:
            targets[node.name] = node.quantization
        elif len(readers[node.name]) == 1 and node.name not in graph.outputs:
            (reader,) = readers[node.name]
            target, clamp = targets.get(reader.name), reader.layer._clamp
            if target and reader.layer._passes_rounding:
                targets[node.name] = target.after_clamp(*clamp) if clamp else target
    return targets


def lower_layer(
    builder: Builder, node: Node, inputs: Sequence[View], target: Quantization | None
) -> View:
    layer = node.layer
    if isinstance(layer, Input) and layer._integers:
        if not node.quantization or node.parameters or layer.scale != (1,) or layer.crop:
            raise FormatError("an input of integers needs a scale, and takes no mean or crop")
        x = builder.new_input(node.shape, layer._integers)
        builder.integer_layers.add(node.name)
        return elementwise.from_bytes(builder, x, node.quantization)
    integers = [x.quantization for x in inputs if x.quantization]
    y = None
    if integers and not builder.rules.learns:
        keeps_scale = layer._only_selects and (layer._passes_rounding or not builder.training)
        if not target and keeps_scale and len(integers) == len(inputs):
            target = (
                Quantization(*integers[0].grid) if len({q.grid for q in integers}) == 1 else None
            )
        if isinstance(layer, Concat) and target:
            inputs = [rounded(builder, x, target) for x in inputs]
        if all(x.quantization for x in inputs):
            y = layer._lower_int8(builder, node, target, *inputs)
    if y is None:
        y = layer._lower(builder, node, *(as_float(builder, x) for x in inputs))
    else:
        builder.integer_layers.add(node.name)
    return rounded(builder, y, target) if target else y
