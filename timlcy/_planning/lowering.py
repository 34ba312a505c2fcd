"""Walks a graph, letting each layer emit its ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from timlcy._kernels import Machine
from timlcy._model.graph import Graph
from timlcy._primitives.builder import LEARNING, PREDICTING, Builder
from timlcy._primitives.views import View
from timlcy._support.errors import Error
from timlcy.layers._base import Node


def lower(
    graph: Graph,
    builder: Builder,
    results: Sequence[str],
    learning: Collection[str] = (),
    skipped: Collection[str] = (),
) -> dict[str, View]:
    """Each layer's output. Where the builder fuses, only the results are sure to hold theirs.

    The layers in `learning` are lowered for training, and the others by the builder's own rules.
    Those in `skipped` pass their input on.
    """
    needed, usual = graph.ancestors(results), builder.rules
    nodes = [node for node in graph.nodes.values() if node.name in needed]
    readers = Counter([*results, *(source for node in nodes for source in node.inputs)])
    lowerer = _Int8Lowerer(graph, builder, learning) if graph.is_quantized else _Lowerer(builder)
    views: dict[str, View] = {}
    shown: dict[str, View] = {}
    for node in nodes:
        builder.layer, builder.rules = node.name, LEARNING if node.name in learning else usual
        inputs = [views[source] for source in node.inputs]
        try:
            view = inputs[0] if node.name in skipped else lowerer.lower(node, inputs)
            assert view.shape == node.shape
            views[node.name] = builder.keep(view) if readers[node.name] > 1 else view
            if not builder.rules.fuses or node.name in graph.outputs:
                shown[node.name] = lowerer.shown(node, inputs, view)
        except Error as error:
            raise type(error)(f"layer {node.name!r}: {error}") from None
    return views | shown


def layer_types(graph: Graph, machine: Machine) -> dict[str, str]:
    """The type in which each layer computes when the graph predicts."""
    builder = Builder(machine, 1, PREDICTING)
    types = dict.fromkeys(graph.nodes, "float32")
    if graph.is_quantized or machine.precision == "float16":
        views = lower(graph, builder, graph.outputs)
    if machine.precision == "float16":
        from timlcy._planning.float16 import in_float16

        ops = builder.needed_for([views[name] for name in graph.outputs])
        in_float16(ops, {builder.input.buffer})
        own = {op.layer: "float16" if op.y.dtype == "float16" else "float32" for op in ops}
        for name, node in graph.nodes.items():
            # A layer with no op of its own is a view of its input, or is fused into its maker.
            types[name] = own.get(name) or (types[node.inputs[0]] if node.inputs else "float32")
    return types | dict.fromkeys(builder.integer_layers, "int8")


class _Lowerer:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def lower(self, node: Node, inputs: Sequence[View]) -> View:
        return node.layer._lower(self.builder, node, *inputs)

    def shown(self, node: Node, inputs: Sequence[View], view: View) -> View:
        """What the user reads, of an output or a feature map."""
        return view


class _Int8Lowerer(_Lowerer):
    def __init__(self, graph: Graph, builder: Builder, learning: Collection[str]) -> None:
        from timlcy._planning import int8

        super().__init__(builder)
        self._int8, self._outputs, self._targets = (
            int8,
            graph.outputs,
            int8.targets_of(graph, learning),
        )

    def lower(self, node: Node, inputs: Sequence[View]) -> View:
        return self._int8.lower_layer(self.builder, node, inputs, self._targets.get(node.name))

    def shown(self, node: Node, inputs: Sequence[View], view: View) -> View:
        if node.name in self._outputs:
            return self._int8.as_float(self.builder, view)
        if node.name in self._targets and not node.quantization and node.inputs:
            # It was rounded and clamped on behalf of a later layer, so it is computed again.
            return self._int8.lower_layer(self.builder, node, inputs, None)
        return view
