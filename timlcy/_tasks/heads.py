"""Finding a pretrained model's head, and putting a new one in its place."""

from __future__ import annotations

import math

from timlcy._model.graph import Graph
from timlcy._model.lessons import Lessons
from timlcy._model.model import Model
from timlcy._model.outputs import Output
from timlcy._storage.sources import Filler
from timlcy._support.errors import DataError
from timlcy.layers import Conv, Dropout, GlobalAveragePool, Layer, Linear, Resize, SoftmaxCost
from timlcy.layers._base import Node
from timlcy.layers._layout import _Reshaping


def weighted_layers(graph: Graph) -> list[str]:
    return [node.name for node in graph.nodes.values() if isinstance(node.layer, Conv | Linear)]


def _variable(graph: Graph) -> set[str]:
    """The layers whose output depends on the image."""
    names = {graph.input.name}
    for node in graph.nodes.values():
        if names.intersection(node.inputs):
            names.add(node.name)
    return names


def _old_head(model: Model, output: Output) -> Node | None:
    """The last weighted layer, if only a chain follows it, such as ReLU, pooling and softmax."""
    graph = model.graph
    variable = _variable(graph)
    node = graph[output.name]
    while not isinstance(node.layer, Conv | Linear):
        sources = variable.intersection(node.inputs)
        if len(sources) != 1:
            return None
        node = graph[sources.pop()]
    return node


def _cut(model: Model, last: str) -> Graph:
    """The graph up to this layer. Linear flattens for itself, and dropout is the old head's."""
    graph = model.graph
    while isinstance(graph[last].layer, Dropout | _Reshaping):
        last = graph[last].inputs[0]
    return graph.rebuilt(outputs=[last])


def _append(graph: Graph, layer: Layer, stem: str) -> str:
    """Under a name whose parameters are not the old head's."""
    taken = {name.rpartition(".")[0] for name in graph.parameters}
    graph.outputs = [graph.add(layer, graph.outputs, graph.fresh_name(stem, taken)).name]
    return graph.outputs[0]


def _bare(model: Model, graph: Graph) -> Model:
    trunk = model.with_graph(graph)
    trunk.classes = trunk.ignore_label = trunk.task_record = trunk.trained_on = None
    return trunk


def trunk_graph(model: Model) -> Graph:
    """The graph up to the features that its head was given, as few for an image as will do."""
    if lessons := Lessons.of(model):
        return model.graph.rebuilt(outputs=[lessons.features])
    is_regression = [output.task for output in model.outputs] == ["values"]
    output = model.outputs[0] if is_regression else model.scored_output()
    head = _old_head(model, output)
    if head is None:  # It gives features already.
        return _cut(model, output.name)
    if math.prod(head.shape[2:]) == 1:
        return _cut(model, head.inputs[0])
    # As in SqueezeNet, where the scores are averaged. Averaging first leaves far less to keep.
    graph = model.graph.rebuilt(outputs=head.inputs)
    if isinstance(graph[head.inputs[0]].layer, Dropout):
        graph = model.graph.rebuilt(outputs=graph[head.inputs[0]].inputs)
    _append(graph, GlobalAveragePool(), "features")
    return graph


def trunk(model: Model) -> Model:
    return _bare(model, trunk_graph(model))


def with_linear_head(trunk: Model, width: int, last: Layer) -> tuple[Model, Node]:
    graph = trunk.graph.rebuilt()
    head = _append(graph, Linear(width), "head")
    _append(graph, last, last._stem())
    return trunk.with_graph(graph), graph[head]


def with_pixel_head(model: Model, classes: int) -> tuple[Model, Node]:
    """For label maps: a convolution like the old head, enlarged to the old output's size."""
    output = model.scored_output()
    old = _old_head(model, output)
    if not output.size or old is None or not isinstance(old.layer, Conv):
        raise DataError(
            "the data has a label for each pixel, but this model does not end in a convolution "
            "that gives a map. Fine-tune a segmentation model, or use `timlcy train scene`."
        )
    bare = _bare(model, model.graph.rebuilt(outputs=old.inputs))
    graph = bare.graph.rebuilt()
    settings = old.layer._settings() | {"channels": classes, "groups": 1, "bias": True}
    head = _append(graph, old.layer._from_settings(settings), "head")
    if old.shape[2:] != output.size:
        _append(graph, Resize((output.size[0], output.size[1]), None, "bilinear"), "resize")
    _append(graph, SoftmaxCost(), "softmaxcost")
    joined, weight = bare.with_graph(graph), graph[head].parameters["weight"]
    # Zeros, since random weights would give huge logits on features of unknown magnitude.
    joined.store[weight] = Filler(graph.parameters[weight].shape)
    return joined, graph[head]
