"""What a graph's outputs show of a detector: their shapes, and the layers that end them.

Their names say nothing, as exporters often get them wrong.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from timlcy._model.detectors.blank import blank_outputs
from timlcy._model.detectors.box_format import Columns
from timlcy._model.graph import Graph
from timlcy._support.types import Array, Floats, Shape
from timlcy.layers._activation import Function, Sigmoid
from timlcy.layers._arithmetic import _Combination
from timlcy.layers._base import Effect, Node

if TYPE_CHECKING:
    from timlcy._storage.store import Store

_STRIDES = (4, 8, 16, 32, 64, 128)


def input_size(graph: Graph) -> tuple[int, int]:
    """The rows and columns of the input, or (1, 1) if it is no image."""
    sample = list(graph.input.shape[1:])
    is_last = getattr(graph.input.layer, "channels_last", False) or sample[:1] > [4]
    rows, columns = (1, 1) if len(sample) != 3 else sample[:2] if is_last else sample[1:]
    return rows, columns


class Outputs:
    """A graph's outputs as matrices of cells.

    `store` holds the graph's weights. A record whose conventions are settled needs none.
    """

    def __init__(self, graph: Graph, store: Store | None) -> None:
        self.graph, self._store, self.size = graph, store, input_size(graph)
        # The strides that give each count of cells. Where several do, the fewest and coarsest.
        self.strides = {
            sum(math.prod(self.grid(stride)) for stride in strides): strides
            for count in range(len(_STRIDES), 0, -1)
            for strides in combinations(_STRIDES, count)
        }
        shapes, batch = [graph[name].shape for name in graph.outputs], graph.input.shape[0]
        self.shapes = [s[1:] if len(s) > 2 and s[0] == batch else s for s in shapes]

    @property
    def has_weights(self) -> bool:
        return self._store is not None

    def grid(self, stride: int) -> tuple[int, int]:
        return -(-self.size[0] // stride), -(-self.size[1] // stride)

    def matrices(self, is_cells: Callable[[int], bool] | None = None) -> list[Columns]:
        """The outputs that are lists or maps of cells. `is_cells` tests a count of these."""
        found = [m for k, shape in enumerate(self.shapes) if (m := self._matrix(k, shape))]
        is_cells = is_cells or self.strides.__contains__
        lists = [m for m in found if not self.is_map(m)]
        clear = [is_cells(m.width) for m in lists if is_cells(m.width) != is_cells(m.cells)]
        # Where both axes could count cells, a list is like the others. Failing that, rows are
        # cells, unless several lists share a last axis that is longer than any first.
        is_shared = len(lists) > 1 and all(m.cells < m.width == lists[0].width for m in lists)
        cells_last = all(clear) if clear else is_shared
        return [
            m.transposed()
            if m in lists and is_cells(m.width) and (cells_last or not is_cells(m.cells))
            else m
            for m in found
        ]

    def _matrix(self, index: int, shape: Shape) -> Columns | None:
        if len(shape) == 3:
            grids = [self.grid(stride) for stride in _STRIDES]
            if shape[1:] in grids:
                return Columns(index, shape[1] * shape[2], shape[0], cells_last=True)
            if shape[:2] in grids:
                return Columns(index, shape[0] * shape[1], shape[2])
            shape = tuple(size for size in shape if size > 1)
        return Columns(index, shape[0], shape[1]) if len(shape) == 2 else None

    def is_map(self, columns: Columns) -> bool:
        shape = self.shapes[columns.output]
        return len(shape) == 3 and columns.cells not in shape

    def by_cells(self, is_cells: Callable[[int], bool] | None = None) -> dict[int, list[Columns]]:
        """The outputs with each count of cells, finest first. Empty unless all have such counts."""
        is_cells, levels = is_cells or self.strides.__contains__, defaultdict(list)
        for matrix in (matrices := self.matrices(is_cells)):
            levels[matrix.cells].append(matrix)
        if len(matrices) < len(self.shapes) or not all(map(is_cells, levels)):
            return {}
        return dict(sorted(levels.items(), reverse=True))

    def anchors(self, strides: Iterable[int], offset: float = 0, shift: float = 0) -> Array:
        """Row by row for each stride, a square of that side at (cell + offset) * stride + shift."""
        parts = []
        for stride in strides:
            y, x = (np.indices(self.grid(stride)).reshape(2, -1) + offset) * stride + shift
            parts.append(np.stack(np.broadcast_arrays(x, y, stride, stride), 1))
        return np.concatenate(parts).astype(np.float32)

    def blank(self, columns: Columns) -> Floats:
        """(cells, columns): what the head gives where the trunk sees nothing."""
        return columns.of(self._blank, 0)

    @cached_property
    def _blank(self) -> list[Floats]:
        assert self._store is not None
        return blank_outputs(self.graph, self._store)

    def tail(self, columns: Columns) -> list[Node]:
        """The layers between the last weights and this output, the last first."""
        tail, wanted = [], {self.graph.outputs[columns.output]}
        for node in reversed(self.graph.nodes.values()):
            if node.name in wanted and node.layer._effect is not Effect.MULTIPLY:
                tail.append(node)
                wanted.update(node.inputs)
        return tail

    def ends_in(self, function: str, columns: Columns) -> bool:
        layers = (node.layer for node in self.tail(columns))
        return any(isinstance(layer, Function) and layer.function == function for layer in layers)

    def ends_in_arithmetic(self, columns: Columns) -> bool:
        return any(isinstance(node.layer, _Combination) for node in self.tail(columns))

    def is_raw(self, columns: Columns) -> bool:
        """Whether this output is the maps of convolutions as they are, only rearranged."""
        tail = self.tail(columns)
        names = {self.graph.outputs[columns.output], *(name for n in tail for name in n.inputs)}
        maps = [self.graph[name].shape for name in names - {node.name for node in tail}]
        computes = any(
            n.layer._effect in (Effect.COMBINE, Effect.ELEMENTWISE, Effect.NORMALISE) for n in tail
        )
        return not computes and any(math.prod(shape[2:]) > 1 for shape in maps)

    def sigmoids(self, columns: Columns) -> int:
        """How many of this output's columns have been through a sigmoid."""
        nodes = (node for node in self.tail(columns) if isinstance(node.layer, Sigmoid))
        values = sum(math.prod(node.shape) for node in nodes)
        return values // (columns.cells * self.graph.input.shape[0])
