"""Finds the maps of a pretrained model, for the heads that answer place by place."""

from __future__ import annotations

import math
from contextlib import suppress

from timlcy._data.images.preprocessing import Preprocessing, Size
from timlcy._data.images.recipes import with_scaling
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._model.task_table import TASKS
from timlcy._support.errors import DataError, Error
from timlcy._tasks import heads
from timlcy.layers import Conv, ConvTranspose, Input, Resize
from timlcy.layers._base import Node
from timlcy.layers._layout import Reshape, Transpose, _Padding, _Reshaping
from timlcy.layers._pool import _Pool

_COARSEST_STRIDE = 32  # Of the usual trunks. The sides of an input are multiples of it.


def backbone(model: Model, purpose: str, head_prefix: str) -> Model:
    """The model up to the last of its coarsest maps, and before it enlarges one.

    Layers whose names start with `head_prefix` are an earlier head. `purpose` starts the error.
    """
    is_classifier = TASKS[model.task].scores_each == "image"
    graph = heads.trunk(model).graph if is_classifier else model.graph
    maps: list[Node] = []
    for node in maps_of(graph):
        enlarges = maps and isinstance(node.layer, Resize | ConvTranspose)
        if enlarges or node.name.startswith(head_prefix):
            break
        maps.append(node)
    if not maps:
        raise DataError(
            f"{purpose}, but this model has no convolutions whose maps could show places. "
            "Start from an image classifier, such as MobileNetV2."
        )
    last = min(reversed(maps), key=lambda node: math.prod(node.shape[2:]))
    return _seeing_all(heads.without_labels(model, graph.rebuilt(outputs=[last.name])))


def _seeing_all(trunk: Model) -> Model:
    """Drop the crop and mirror of a Caffe net's input, and any mean that ties it to one size."""
    first = trunk.graph.input
    if len(trunk.input._mean_shape or ()) == 3:
        mean = trunk.store[first.parameters["mean"]].read()
        trunk = with_scaling(
            trunk, mean.mean((0, 1) if trunk.input.channels_last else (1, 2)), None
        )
    layer = Input._from_settings(trunk.input._settings() | {"crop": None, "mirror": False})
    return trunk.with_graph(trunk.graph.rebuilt({first.name: layer}))


def maps_of(graph: Graph) -> list[Node]:
    """The layers that give a map with its channels first, as convolutions take it."""
    windows = [node for node in graph.nodes.values() if isinstance(node.layer, Conv | _Pool)]
    names = {name for node in windows for name in (node.name, *node.inputs)}
    for node in graph.nodes.values():
        keeps_axes = not isinstance(node.layer, Transpose | _Reshaping)
        if keeps_axes and any(
            name in names and graph[name].shape[2:] == node.shape[2:] for name in node.inputs
        ):
            names.add(node.name)
    return [
        node
        for node in graph.nodes.values()
        if node.name in names
        and node.inputs
        and len(node.shape) == 4
        and min(node.shape[2:]) > 1
        and not isinstance(node.layer, _Padding)
    ]


def last_of_each_stride(graph: Graph, side: float) -> dict[int, str]:
    return {stride_of(node, side): node.name for node in maps_of(graph)}


def side_of(model: Model) -> float:
    """The side of a square with the area of the model's input."""
    return math.sqrt(math.prod(Preprocessing(model).layout.size))


def stride_of(node: Node, side: float) -> int:
    """The stride of a map, where the input has the area of a square with this side."""
    return int(2 ** round(math.log2(side / math.sqrt(math.prod(node.shape[2:])))))


def size_for(side: float, aspect: float) -> Size:
    """An input of about a square's area, and of these columns for each row."""
    stretch = math.sqrt(min(max(aspect, 1 / 4), 4))
    rows, columns = (round(side * k / _COARSEST_STRIDE) for k in (1 / stretch, stretch))
    return rows * _COARSEST_STRIDE, columns * _COARSEST_STRIDE


def stretch_pictures(model: Model) -> None:
    """Have the model see each whole picture. A crop would lose places, and a border waste them."""
    kept = model.preprocessing.keys() & {"bgr", "mean", "std", "levels"}
    model.preprocessing = {key: model.preprocessing[key] for key in sorted(kept)}


def resized(trunk: Model, size: Size) -> Model:
    """The trunk for this size, or as it is if its graph is tied to its present one."""
    graph, layout = trunk.graph.rebuilt(), Preprocessing(trunk).layout
    # Often only the old head's flattening had tied the graph to one size.
    graph.resizable |= not any(
        isinstance(node.layer, Reshape) and max(node.shape) < math.prod(node.shape)
        for node in graph.nodes.values()
    )
    shape = (*size, layout.channels) if layout.channels_last else (layout.channels, *size)
    with suppress(Error):
        return trunk.with_graph(graph).resized(shape)
    return trunk
