"""The layers that turn a pretrained trunk into a map of distances from the good parts.

They are ordinary layers, so they run in the usual kernels, inside the plan and its limit.
"""

from __future__ import annotations

import math

from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._model.outputs import Output
from timlcy._storage.narrow import as_int8
from timlcy._storage.sources import Filler, InMemory, Source
from timlcy._support.types import Floats, Shape
from timlcy._tasks import maps
from timlcy._tasks.anomaly.predict import AnomalyDecoder
from timlcy.layers import AveragePool, Concat, Conv, Layer, Multiply, Resize
from timlcy.layers._activation import Function
from timlcy.layers._arithmetic import Arithmetic, Constant, Reduce
from timlcy.layers._base import Effect, Node
from timlcy.layers._layout import Reshape, Transpose

_PREFIX = "anomaly."  # Of the names of its layers.
_SIDE = 256  # The input has the area of this square, in the proportions of the pictures.
_STRIDE = 16  # Coarser maps know too little of place and texture, and finer ones gained nothing.
_FEATURES = 128  # At each place. Memory and the file grow with its square.
_MOST_PLACES = 1024
CELL = 2  # The side of a cell, in places.


def feature_model(model: Model, aspect: float | None) -> Model:
    """The trunk, up to the features of each cell: (1, cells x features, CELL, CELL).

    `aspect` is the pictures' columns for each row. Without it, the input keeps its size.
    """
    trunk = maps.backbone(model, "inspection looks at each place of an image", _PREFIX)
    taps = _taps(trunk)
    is_deep = maps.stride_of(trunk.graph[taps[-1]], maps.side_of(trunk)) == _STRIDE
    trunk = trunk.with_graph(trunk.graph.rebuilt(outputs=taps))
    if aspect and is_deep:
        trunk = maps.resized(trunk, maps.size_for(_SIDE, aspect))
    graph = trunk.graph.rebuilt()
    size = graph[taps[-1]].shape[2:]
    shrink = min(math.sqrt(_MOST_PLACES / math.prod(size)), 1)
    rows, columns = (max(round(side * shrink / CELL), 1) for side in size)
    levels = [_on_grid(graph, name, (rows * CELL, columns * CELL)) for name in taps]
    x = _add(graph, "joined", Concat(), *levels)
    values = {}
    if graph[x].shape[1] > _FEATURES:
        # A random projection keeps distances. Unlike a learnt one, it suits every later lesson.
        projection = graph[x := _add(graph, "projection", Conv(_FEATURES, 1, bias=False), x)]
        name = projection.parameters["weight"]
        weights = Filler(graph.parameters[name].shape, 0, _FEATURES**-0.5, normal=True)
        weights.seed = (0,)
        values[name] = weights
    width = graph[x].shape[1]
    x = _add(graph, "cut", Reshape((1, width, rows, CELL, columns, CELL)), x)
    x = _add(graph, "by_cell", Transpose((0, 2, 4, 1, 3, 5)), x)
    graph.outputs = [_add(graph, "features", Reshape((1, -1, CELL, CELL)), x)]
    graph.resizable = False
    return trunk.with_graph(graph, values)


def cell_shape(graph: Graph) -> Shape:
    """The (cells, features, places) in which the statistics take a feature model's output."""
    _, rows, columns, width, *_ = graph[f"{_PREFIX}by_cell"].shape
    return rows * columns, width, CELL * CELL


def with_scoring(features: Model, mean: Floats, whitening: Floats | None) -> Model:
    """The features, followed by the length of their whitened difference from the mean.

    Without `whitening` the model is a blank one, which can only be planned.
    """
    graph = features.graph.rebuilt()
    (x,), (_, rows, columns, width, *_) = graph.outputs, graph[f"{_PREFIX}by_cell"].shape
    shape = graph[x].shape
    centre = _add(graph, "mean", Constant(shape))
    x = _add(graph, "difference", Arithmetic("subtract"), x, centre)
    white = _add(graph, "whitening", Conv(shape[1], 1, groups=rows * columns, bias=False), x)
    x = _add(graph, "squares", Multiply(), white, white)
    x = _add(graph, "cells", Reshape((1, rows, columns, width, CELL, CELL)), x)
    x = _add(graph, "sums", Reduce("sum", [3], keep=False), x)
    x = _add(graph, "by_row", Transpose((0, 1, 3, 2, 4)), x)
    x = _add(graph, "places", Reshape((1, 1, rows * CELL, columns * CELL)), x)
    graph.outputs = [_add(graph, "oddness", Function("power", 1, 0, 0.5), x)]
    values: dict[str, Source] = {graph[centre].parameters["value"]: InMemory(mean.reshape(shape))}
    if whitening is not None:
        # In int8 the matrices lose nothing, and take a quarter of the file.
        name = graph[white].parameters["weight"]
        values[name] = as_int8(InMemory(whitening.reshape(graph.parameters[name].shape)), name)
    model = features.with_graph(graph, values)
    record = {"task": AnomalyDecoder.name, "scores": "logits", "axis": None, "basis": "user"}
    model.outputs = [Output.from_record(graph, graph.outputs[0], record)]
    return model


def _add(graph: Graph, name: str, layer: Layer, *inputs: str) -> str:
    return graph.add(layer, inputs, _PREFIX + name).name


def _taps(trunk: Model) -> list[str]:
    """The last block's output at each of the two coarsest strides up to `_STRIDE`."""
    graph, side = trunk.graph, maps.side_of(trunk)
    nodes = maps.maps_of(graph)
    # A convolution's input is a finished map, which has been normalised and activated.
    read = {node.inputs[0] for node in nodes if isinstance(node.layer, Conv)}
    by_stride: dict[int, list[Node]] = {}
    for node in nodes:
        if node.name in read or node is nodes[-1]:
            by_stride.setdefault(maps.stride_of(node, side), []).append(node)
    strides = sorted(stride for stride in by_stride if stride <= _STRIDE) or [min(by_stride)]
    # Within a block the maps are wide and half done. The block ends where its branches join.
    return [
        max(reversed(by_stride[stride]), key=lambda node: _ends_block(graph, node)).name
        for stride in strides[-2:]
    ]


def _ends_block(graph: Graph, node: Node) -> bool:
    while len(node.inputs) == 1 and node.layer._effect in (Effect.ELEMENTWISE, Effect.MOVE):
        node = graph[node.inputs[0]]
    # A gate is a join too, but of a map and a vector.
    return sum(math.prod(graph[name].shape) > max(graph[name].shape) for name in node.inputs) > 1


def _on_grid(graph: Graph, x: str, grid: tuple[int, int]) -> str:
    """A map, averaged over 3 x 3 so that each place sees its surroundings, and at this size."""
    level = f"level{len(graph.nodes)}"
    x = _add(graph, f"{level}.smooth", AveragePool(3, 1, 1, count_pad=False), x)
    if graph[x].shape[2:] == grid:
        return x
    if (step := min(old // new for old, new in zip(graph[x].shape[2:], grid))) > 1:
        x = _add(graph, f"{level}.shrunk", AveragePool(step), x)
    if graph[x].shape[2:] == grid:
        return x
    return _add(graph, f"{level}.resized", Resize(size=grid, mode="bilinear"), x)
