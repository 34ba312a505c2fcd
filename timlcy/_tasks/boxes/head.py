"""A small detection head, and the maps of a pretrained trunk that it reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from timlcy._data.boxes.dataset import CLASS, CORNERS, BoxDataset
from timlcy._data.images.preprocessing import Preprocessing, Size
from timlcy._data.images.recipes import with_scaling
from timlcy._model.detectors import Detector
from timlcy._model.family_table import OWN
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._model.task_table import TASKS
from timlcy._storage.sources import Filler
from timlcy._support.errors import DataError, Error
from timlcy._support.text import unused_name
from timlcy._tasks import heads
from timlcy.layers import Add, BatchNorm, Conv, ConvTranspose, Input, Layer, ReLU, Resize
from timlcy.layers._base import Node
from timlcy.layers._layout import Reshape, Transpose, _Padding, _Reshaping
from timlcy.layers._pool import _Pool

_PREFIX = "boxes."  # Of the names of its layers.
_WIDTH = 48
_RARE = -4.6  # The logit of 1%, at which scores start, since most cells are background.
# The input's side is that at which small boxes have these pixels, within these bounds.
_SMALL_PIXELS, _LEAST_SIDE, _USUAL_SIDE, _MOST_SIDE = 16, 224, 288, 416
_FINEST_STRIDE, _COARSEST_STRIDE = 8, 32
_SMALL_CELLS = 4  # A coarser grid is taken while small boxes still span so many of its cells.


class Sizes(NamedTuple):
    """Of the data. A box's side is the root of its share of the picture's area."""

    aspect: float  # A picture's width over its height.
    small: float
    usual: float

    @classmethod
    def of(cls, dataset: BoxDataset) -> Sizes:
        rows = dataset.counted_boxes()
        if not len(rows):
            raise DataError(f"{dataset.source} has no box to train on")
        left, top, right, bottom = rows[:, CORNERS].T
        sides, labels = np.sqrt((right - left) * (bottom - top), dtype=float), rows[:, CLASS]
        # Each class counts alike in the score, however few its boxes.
        small = min(np.quantile(sides[labels == k], 0.25) for k in np.unique(labels))
        return cls(dataset.aspect, float(small), float(np.median(sides)))

    @property
    def input(self) -> Size:
        side = min(max(_SMALL_PIXELS / self.small, _USUAL_SIDE), _MOST_SIDE)
        if self.small * _LEAST_SIDE >= 2 * _FINEST_STRIDE * _SMALL_CELLS:
            side = _LEAST_SIDE
        stretch = math.sqrt(min(max(self.aspect, 1 / 4), 4))
        rows, columns = (round(side * k / _COARSEST_STRIDE) for k in (1 / stretch, stretch))
        return rows * _COARSEST_STRIDE, columns * _COARSEST_STRIDE


def with_box_head(model: Model, classes: int, sizes: Sizes, keeps_size: bool) -> tuple[Model, Node]:
    """The model's trunk with a fresh head, and that head's first layer."""
    trunk = _seeing_all(_trunk(model))
    trunk = trunk if keeps_size else _resized(trunk, sizes.input)
    side = math.sqrt(math.prod(Preprocessing(trunk).layout.size))
    levels = _levels(trunk.graph, side)
    wanted = max(sizes.small * side / _SMALL_CELLS, _FINEST_STRIDE)
    finest = max((s for s in levels if s <= min(wanted, _COARSEST_STRIDE)), default=min(levels))
    taps = [name for stride, name in sorted(levels.items(), reverse=True) if stride >= finest]

    graph = trunk.graph.rebuilt()
    count, last = len(graph.nodes), _append_head(graph, taps, classes)
    graph.outputs = [last.name]
    reach = math.log(sizes.usual * math.sqrt(math.prod(last.shape[2:])) / 2)
    bias = np.array([_RARE] * classes + [reach] * 4, np.float32)
    weight = Filler(graph.parameters[last.parameters["weight"]].shape, 0, 0.01, normal=True)
    joined = trunk.with_graph(
        graph, {last.parameters["bias"]: bias, last.parameters["weight"]: weight}
    )
    # Pictures are stretched: a crop would lose boxes, and a border would waste cells.
    kept = joined.preprocessing.keys() & {"bgr", "mean", "std", "levels"}
    joined.preprocessing = {key: joined.preprocessing[key] for key in sorted(kept)}
    joined.task_record = Detector(joined.graph, {"family": OWN})
    return joined, list(graph.nodes.values())[count]


def _trunk(model: Model) -> Model:
    """Up to the last of the coarsest maps. Of a detector or a segmenter, before it enlarges one."""
    is_classifier = TASKS[model.task].scores_each == "image"
    graph = heads.trunk(model).graph if is_classifier else model.graph
    maps: list[Node] = []
    for node in _maps(graph):
        enlarges = maps and isinstance(node.layer, Resize | ConvTranspose)
        if enlarges or node.name.startswith(_PREFIX):
            break
        maps.append(node)
    if not maps:
        raise DataError(
            "the data has boxes, but this model has no convolutions whose maps could show them. "
            "Fine-tune an image classifier, such as ResNet-18 or MobileNet."
        )
    last = min(reversed(maps), key=lambda node: math.prod(node.shape[2:]))
    return heads.without_labels(model, graph.rebuilt(outputs=[last.name]))


def _seeing_all(trunk: Model) -> Model:
    """A Caffe net's input may crop and mirror unknown to the boxes, or have a mean of one size."""
    first = trunk.graph.input
    if len(trunk.input._mean_shape or ()) == 3:
        mean = trunk.store[first.parameters["mean"]].read()
        trunk = with_scaling(
            trunk, mean.mean((0, 1) if trunk.input.channels_last else (1, 2)), None
        )
    layer = Input._from_settings(trunk.input._settings() | {"crop": None, "mirror": False})
    return trunk.with_graph(trunk.graph.rebuilt({first.name: layer}))


def _maps(graph: Graph) -> list[Node]:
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


def _levels(graph: Graph, side: float) -> dict[int, str]:
    """The last map of each stride."""
    return {
        2 ** round(math.log2(side / math.sqrt(math.prod(node.shape[2:])))): node.name
        for node in _maps(graph)
    }


def _resized(trunk: Model, size: Size) -> Model:
    """Or as it is, if its graph holds sizes that were worked out for its present input."""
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


def _append_head(graph: Graph, taps: Sequence[str], classes: int) -> Node:
    """A feature pyramid from the coarsest of the `taps` down, and one map of scores and sides."""
    taken = {*graph.nodes, *(name.rpartition(".")[0] for name in graph.parameters)}

    def add(layer: Layer, name: str, *inputs: str) -> str:
        return graph.add(layer, inputs, unused_name(_PREFIX + name, taken)).name

    def block(window: int, name: str, x: str) -> str:
        x = add(Conv(_WIDTH, window, pad=window // 2, bias=False), name, x)
        return add(ReLU(), f"{name}_relu", add(BatchNorm(), f"{name}_norm", x))

    x = None
    for level, tap in enumerate(taps):
        y = block(1, f"lateral{level}", tap)
        if x:
            size, before = graph[y].shape[2:], graph[x].shape[2:]
            doubles = size == (2 * before[0], 2 * before[1])
            x = add(Resize(scale=2) if doubles else Resize(size), f"resize{level}", x)
            y = add(Add(), f"sum{level}", x, y)
        x = block(3, f"mix{level}", y)
    assert x
    return graph[add(Conv(classes + 4, 1), "out", block(3, "last", x))]
