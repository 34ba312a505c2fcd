"""A small detection head, and the maps of a pretrained trunk that it reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from timlcy._data.boxes.dataset import CLASS, CORNERS, BoxDataset
from timlcy._data.images.preprocessing import Size
from timlcy._model.detectors import Detector
from timlcy._model.family_table import OWN
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._storage.sources import Filler
from timlcy._support.errors import DataError
from timlcy._support.text import unused_name
from timlcy._tasks import maps
from timlcy.layers import Add, BatchNorm, Conv, Layer, ReLU, Resize
from timlcy.layers._base import Node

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
        return maps.size_for(side, self.aspect)


def with_box_head(model: Model, classes: int, sizes: Sizes, keeps_size: bool) -> tuple[Model, Node]:
    """The model's trunk with a fresh head, and that head's first layer."""
    trunk = maps.backbone(model, "the data has boxes", _PREFIX)
    trunk = trunk if keeps_size else maps.resized(trunk, sizes.input)
    side = maps.side_of(trunk)
    levels = maps.last_of_each_stride(trunk.graph, side)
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
    maps.stretch_pictures(joined)
    joined.task_record = Detector(joined.graph, {"family": OWN})
    return joined, list(graph.nodes.values())[count]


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
