"""Finding a pretrained model's head, and putting a new one in its place."""

from __future__ import annotations

import math

from timlcy._model.graph import Graph
from timlcy._model.lessons import Lessons
from timlcy._model.model import Model
from timlcy._model.outputs import Output
from timlcy.layers import Dropout, GlobalAveragePool, Layer, Linear
from timlcy.layers._base import Effect, Node


def weighted_layers(graph: Graph) -> list[str]:
    return [node.name for node in graph.nodes.values() if node.layer._effect is Effect.MULTIPLY]


def _variable(graph: Graph) -> set[str]:
    """The layers whose output depends on the image."""
    names = {graph.input.name}
    for node in graph.nodes.values():
        if names.intersection(node.inputs):
            names.add(node.name)
    return names


def old_head(model: Model, output: Output) -> Node | None:
    """An output's last weighted layer, if only a chain such as pooling and softmax follows it."""
    graph = model.graph
    variable = _variable(graph)
    node = graph[output.name]
    while node.layer._effect is not Effect.MULTIPLY:
        sources = variable.intersection(node.inputs)
        if len(sources) != 1:
            return None
        node = graph[sources.pop()]
    return node


def _cut(model: Model, last: str) -> Graph:
    """The graph up to this layer, less any dropout or flattening that served the old head."""
    graph = model.graph
    while graph[last].layer._effect is Effect.RESHAPE:
        last = graph[last].inputs[0]
    return graph.rebuilt(outputs=[last])


def append(graph: Graph, layer: Layer, stem: str) -> str:
    """Add a layer as the graph's new output, under a name that no parameter of the old head has."""
    taken = {name.rpartition(".")[0] for name in graph.parameters}
    graph.outputs = [graph.add(layer, graph.outputs, graph.fresh_name(stem, taken)).name]
    return graph.outputs[0]


def without_labels(model: Model, graph: Graph) -> Model:
    """The model on this graph, without all that it knew of its old classes."""
    trunk = model.with_graph(graph)
    trunk.classes = trunk.ignore_label = trunk.task_record = trunk.trained_on = None
    return trunk


def trunk_graph(model: Model) -> Graph:
    """The graph up to the features that the model's head reads. A map of them is averaged."""
    if lessons := Lessons.of(model):
        return model.graph.rebuilt(outputs=[lessons.features])
    output = model.outputs[0] if model.is_regression else model.scored_output()
    head = old_head(model, output)
    if head is None:  # It gives features already.
        return _cut(model, output.name)
    if math.prod(head.shape[2:]) == 1:
        return _cut(model, head.inputs[0])
    # As in SqueezeNet, where the scores are averaged. Averaging first leaves far less to keep.
    graph = model.graph.rebuilt(outputs=head.inputs)
    if isinstance(graph[head.inputs[0]].layer, Dropout):
        graph = model.graph.rebuilt(outputs=graph[head.inputs[0]].inputs)
    append(graph, GlobalAveragePool(), "features")
    return graph


def trunk(model: Model) -> Model:
    return without_labels(model, trunk_graph(model))


def with_linear_head(trunk: Model, width: int, last: Layer) -> tuple[Model, Node]:
    """The trunk followed by a fresh linear layer and then `last`, and that linear layer."""
    graph = trunk.graph.rebuilt()
    head = append(graph, Linear(width), "head")
    append(graph, last, last._stem())
    return trunk.with_graph(graph), graph[head]
