"""Follows the batch axis through a graph, to find whether it keeps its samples apart."""

from __future__ import annotations

import math
from collections.abc import Iterator

from timlcy._model.graph import Graph
from timlcy._support.types import Shape
from timlcy.layers._base import Effect, Node
from timlcy.layers._layout import Concat, Expand


def needed_nodes(graph: Graph) -> Iterator[Node]:
    """The layers between the input and the outputs."""
    needed = graph.ancestors(graph.outputs) - {graph.input.name}
    return (node for node in graph.nodes.values() if node.name in needed)


def crosses(node: Node, x: Shape, axis: int) -> bool:
    """Whether a layer mixes the samples along an axis. Joining them end to end does not."""
    return axis in node.layer._axes(x) and not isinstance(node.layer, Concat)


def single_sample_mixes(graph: Graph) -> bool:
    """Whether a graph of one sample is written as work across a batch.

    An axis of size 1 cannot be followed through every Reshape or Slice. Where it is lost, the
    graph was plainly written for one sample, and repeating it is right.
    """
    axes = {graph.input.name: 0}
    for node in needed_nodes(graph):
        layer = node.layer
        for name in (name for name in node.inputs if name in axes):
            x, axis = graph[name].shape, axes[name]
            if layer._effect is Effect.RESHAPE:
                stays = x[:axis] == node.shape[:axis] and node.shape[axis : axis + 1] == (1,)
                if stays and not _lists_rows(x, node.shape):
                    axes[node.name] = axis
            elif crosses(node, x, axis):
                if layer._effect in (Effect.REDUCE, Effect.NORMALISE):
                    return True
            elif node.shape[after := layer._axis_after(axis, x, node.shape)] == 1:
                axes[node.name] = after
            elif layer._effect is Effect.COMBINE:
                return True
    shapes = {name: graph[name].shape for name in graph.outputs}
    return any(not shape or (axes.get(name, 0) and shape[0] > 1) for name, shape in shapes.items())


def _lists_rows(x: Shape, y: Shape) -> bool:
    """Whether y is (1, rows, width, 1), as in Keras's LayerNormalization. Its 1 is no batch."""
    widths = {math.prod(x[axis:]) for axis in range(1, len(x))} - {1}
    return len(y) == 4 and y[0] == y[3] == 1 and y[2] in widths and x != y


def lengthened_by_batch(graph: Graph) -> set[str]:
    """The layers whose axis 0 grows to run more samples at once; none if that is not enough."""
    growing = {graph.input.name}
    for node in needed_nodes(graph):
        if growing.intersection(node.inputs):
            if not _keeps_batch_first(graph, node, growing):
                return set()
            growing.add(node.name)
    return growing if growing >= set(graph.outputs) and not graph.mixes_samples else set()


def _keeps_batch_first(graph: Graph, node: Node, growing: set[str]) -> bool:
    layer = node.layer
    if not node.shape or layer._effect is Effect.RESHAPE:
        return bool(node.shape)
    for name in node.inputs:
        x = graph[name].shape
        if name not in growing:
            if isinstance(layer, Concat) or (len(x) == len(node.shape) and x[0] > 1):
                return False
        elif crosses(node, x, 0) or layer._axis_after(0, x, node.shape) or x[0] != node.shape[0]:
            return False
    return not isinstance(layer, Expand) or node.shape[0] == 1
