"""When Winograd's F(4,3) pays for an int8 convolution, its call, and its weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlcy._kernels.int8 import TileFormat, costs_of, layout_of
from timlcy._primitives.gemm import Problem, ceiling, odd_lines, round_up
from timlcy._primitives.int8.packing import IntegerFilter
from timlcy._primitives.op import Call
from timlcy._primitives.persistent import Persistent, Sources
from timlcy._primitives.views import View
from timlcy._support.types import Array

SIZE, OUTPUTS = 6, 4  # The sides of a tile.
# The weights grow eightfold, which only a map of this many tiles repays.
_FEWEST_TILES = 9


def _tiles(problem: Problem) -> int:
    images, _, rows, columns = problem.y.shape
    return images * ceiling(rows, OUTPUTS) * ceiling(columns, OUTPUTS)


def cycles(problem: Problem, size: int) -> float:
    """An estimate. A size of 0 stands for direct convolution."""
    machine = problem.machine
    costs = costs_of(machine.int8_isa, machine.in_order)
    outputs = round_up(problem.outputs, layout_of(machine.int8_isa).lanes)
    if not size:
        return problem.pixels * problem.depth * outputs / costs.byte_products
    weights, tiles = SIZE**2 * problem.inputs * outputs, problem.samples * _tiles(problem)
    going, coming = costs.transforms
    busy = tiles * (weights / costs.word_products + going * problem.inputs + coming * outputs)
    return busy + 0.4 * 2 * weights / machine.memory_bytes


def pays(problem: Problem) -> bool:
    window = problem.window
    return (
        (window.size, window.stride, window.dilation, problem.groups) == ((3, 3), (1, 1), (1, 1), 1)
        and problem.inputs >= 8
        and _tiles(problem) >= _FEWEST_TILES
        and cycles(problem, SIZE) < 0.93 * cycles(problem, 0)
    )


def convolve(problem: Problem, reads: dict[str, View | None], settings: dict[str, Any]) -> Call:
    machine, layout = problem.machine, layout_of(problem.machine.int8_isa)
    stride = round_up(problem.inputs, 16)
    stride += 16 * (stride % 128 == 0)
    # A block's inputs and products should stay in the cache, but each block reads all the weights.
    tile_bytes = SIZE**2 * (2 * stride + 4 * layout.panel)
    small = 2 * SIZE**2 * problem.inputs * problem.outputs <= machine.core.second_level // 4
    block = machine.core.second_level // 2 // tile_bytes
    block = min(max(block, 16), 16 if small else 52, problem.samples * _tiles(problem))
    block = round_up(block, layout.tile_rows)
    inputs, products = 2 * odd_lines(block * stride // 2), odd_lines(block * layout.panel)
    blocking = {"block": block, "stride": stride, "inputs_plane": inputs}
    return Call(
        "qwinograd.Convolve",
        {"y": problem.y},
        reads,
        settings | blocking | {"products_plane": products},
        scratch=(0, SIZE**2 * (2 * inputs + 4 * products) + 4 * OUTPUTS**2 * block * layout.panel),
        multiply_adds=problem.multiply_adds,
        detail="F(4,3)",
    )


def _six_weights(taps: Array) -> Array:
    """Along the first axis, 24 times the usual transform; but the last only 6 times."""
    first, middle, last = taps
    outer, far = first + last, first + 4 * last
    near = [-4 * (outer + middle), 4 * (middle - outer)]
    return np.stack([6 * first, *near, far + 2 * middle, far - 2 * middle, 6 * last])


class Transformed(Persistent):
    """int16, as [panel][column][row][depth / interleave][output][interleave]."""

    def __init__(self, integers: IntegerFilter, layout: TileFormat) -> None:
        self._integers, self._interleave = integers, layout.word_interleave
        self._depth = round_up(integers.filter.shape[1], 4)
        size = integers.width * SIZE**2 * self._depth
        super().__init__(size, (integers, layout), integers.names, "int16")

    def fill(self, array: Array, sources: Sources) -> None:
        panel, inputs = self._integers.panel, self._integers.filter.shape[1]
        panels = array.reshape(-1, SIZE, SIZE, self._depth * panel)
        for rows in self._integers.rows(sources):
            for first in range(0, len(rows.weights), panel):
                weights = rows.weights[first : first + panel].reshape(-1, 9, inputs)
                taps = np.zeros((panel, 9, self._depth), np.int16)
                taps[: len(weights), :, :inputs] = weights
                packed = taps.reshape(panel, 9, -1, self._interleave).transpose(1, 2, 0, 3)
                down = _six_weights(packed.reshape(3, 3, -1))
                panels[(rows.first + first) // panel] = _six_weights(down.swapaxes(0, 1))
