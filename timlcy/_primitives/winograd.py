"""When Winograd's algorithm pays, its calls, and its weights.

A tile's `size` is its side in input pixels; 0 stands for direct convolution.
"""

from __future__ import annotations

import numpy as np

from timlcy import _kernels
from timlcy._kernels import Machine
from timlcy._primitives.gemm import Problem, ceiling, odd_lines, round_up
from timlcy._primitives.op import Call
from timlcy._primitives.operand import Operand
from timlcy._primitives.packing import Panels
from timlcy._primitives.persistent import Persistent, Sources
from timlcy._primitives.views import LINE, Buffer, View
from timlcy._primitives.window import Window
from timlcy._storage.sources import PIECE
from timlcy._support.types import Floats

# For the side of a window, once a stride has been folded into the channels.
_SIZES = {3: (4, 6, 8), 4: (6, 8), 5: (6, 8)}
_GRADIENT_SIZE = 6


def _taps(window: Window) -> int:
    return ceiling(window.size[0], window.stride[0])


def _depth(problem: Problem) -> int:
    return problem.inputs * problem.window.stride[0] ** 2


def _sizes(problem: Problem) -> tuple[int, ...]:
    (rows, columns), (down, across), _, dilation = problem.window
    is_square = rows == columns and down == across and dilation == (1, 1)
    is_wide = min(_depth(problem), problem.outputs) >= 8
    return _SIZES.get(_taps(problem.window), ()) if is_square and is_wide else ()


def outputs_of(problem: Problem, size: int) -> int:
    return size - _taps(problem.window) + 1


def weights_for_each_pair(window: Window, size: int) -> int:
    """The weights that join one input channel to one output channel."""
    return (size * window.stride[0]) ** 2 or window.taps


def _tiles(problem: Problem, size: int) -> int:
    images, _, rows, columns = problem.y.shape
    side = outputs_of(problem, size)
    return problem.samples * images * ceiling(rows, side) * ceiling(columns, side)


def _rows(problem: Problem, size: int) -> float:
    """The mean rows of a position's product. Tiles that overhang the map spare some positions."""
    side, rows = outputs_of(problem, size), float(problem.samples * problem.y.shape[0])
    for length in problem.y.shape[2:]:
        rows *= ceiling(length, side) - min(-length % side, 2) / size
    return rows


def _transform_cycles(problem: Problem, size: int) -> float:
    costs, lanes = problem.machine.core.costs, problem.machine.lanes
    going, coming = costs.transforms[size]
    inputs = ceiling(_depth(problem), lanes)
    each = inputs * going + ceiling(problem.outputs, lanes) * coming
    if (stride := problem.window.stride[0]) > 1:
        each += costs.gather * size * (size * inputs + 40 * stride)
    return problem.groups * _tiles(problem, size) * each


def cycles(problem: Problem, size: int, learning: bool = False) -> float:
    """Estimates the cycles with this tile. Weights that learn are transformed in every run."""
    if not size:
        return problem.direct_cycles()
    machine, depth = problem.machine, _depth(problem)
    total = problem.product_cycles(_rows(problem, size), depth, size**2)
    if learning:
        vectors = problem.groups * depth * ceiling(problem.outputs, machine.lanes)
        total += 5 * size**2 * vectors / (machine.multiply_adds / (2 * machine.lanes)) ** 0.5
    return total + _transform_cycles(problem, size)


def candidates(problem: Problem, learning: bool) -> list[int]:
    """The tile sizes that pay, from the fastest on, each with smaller weights, down to 0."""
    # The largest tile rounds several times worse, which gradients and float16 cannot afford.
    largest = 6 if learning or problem.machine.dtype == "float16" else 8
    sizes = [size for size in _sizes(problem) if size <= largest]
    chain, best = [0], cycles(problem, 0)
    for size in sizes:
        # Larger weights must earn their memory, and the largest tile adds the most.
        if (cost := cycles(problem, size, learning)) < (0.87 if size == 8 else 0.93) * best:
            chain, best = [size, *chain], cost
    return chain


def _products_plane(problem: Problem, rows: int, sweep: int) -> int:
    """The values between two positions' products. A strided tile is first gathered there too."""
    machine = problem.machine
    values = max(rows * sweep * machine.panel, _depth(problem) + machine.lanes)
    return odd_lines(values, machine.item_bytes)


def convolve(problem: Problem, weights: View, size: int) -> Call:
    machine, tiles, positions = problem.machine, _tiles(problem, size), size**2
    stride = round_up(_depth(problem), machine.lanes)
    item_bytes = machine.item_bytes
    stride += LINE // item_bytes if stride * item_bytes % 512 == 0 else 0
    # Each block reads all the weights, so large ones call for long blocks.
    large = positions * _depth(problem) * problem.outputs > 8 * machine.cache
    block = max(machine.cache // (2 * positions * stride), 60 if large else 24)
    shared = tiles <= (64 if large else 32)
    block = round_up(tiles if shared else min(block, 60), machine.tile_rows)
    sweep = max(32 // machine.panel, 1)
    inputs, products = odd_lines(block * stride, item_bytes), _products_plane(problem, block, sweep)
    blocking = {"size": size, "block": block, "stride": stride, "sweep": sweep, "shared": shared}
    blocking |= {"inputs_plane": inputs, "products_plane": products}
    scratch = (inputs, products) if shared else (0, inputs + products)
    return problem.call(
        "winograd.Convolve",
        weights,
        blocking,
        (item_bytes * positions * scratch[0], item_bytes * positions * scratch[1]),
        cycles(problem, size),
        f"F({outputs_of(problem, size)},{_taps(problem.window)})",
    )


def convolve_learning(problem: Problem, panels: View, size: int) -> list[Call]:
    """The calls of `convolve`, on packed weights that may have changed since the last run."""
    count = problem.groups * ceiling(problem.outputs, problem.machine.panel)
    window = problem.window
    floats = panels.size // window.taps * weights_for_each_pair(window, size)
    result = Buffer(floats, per_sample=False).view()
    settings = {"panels": count, "channels": problem.inputs, "size": size}
    transform = Call(
        "winograd.TransformWeights",
        {"result": result},
        {"weights": panels},
        settings | {"window": window.size[0], "stride": window.stride[0]},
    )
    return [transform, convolve(problem, result, size)]


def _gradient_block(problem: Problem) -> int:
    """How many tiles are summed before the inverse transform. Narrow layers have room for more."""
    tiles = _tiles(problem, _GRADIENT_SIZE)
    return ceiling(tiles, ceiling(tiles, 64 if _depth(problem) + problem.outputs > 64 else 128))


def gradient_pays(problem: Problem) -> bool:
    machine, size = problem.machine, _GRADIENT_SIZE
    if size not in _sizes(problem):
        return False
    vectors = problem.groups * _depth(problem) * ceiling(problem.outputs, machine.lanes)
    products = size**2 * _rows(problem, size) * vectors * machine.lanes / machine.multiply_adds
    blocks = _tiles(problem, size) / _gradient_block(problem)
    finishing = blocks * vectors * machine.core.costs.transforms[size][1]
    direct = problem.samples * problem.multiply_adds / machine.multiply_adds
    return products + finishing + _transform_cycles(problem, size) < 0.85 * direct


def weight_gradient(problem: Problem, total: View) -> Call:
    """total += the gradient of the weights, given that problem.y is the output's gradient."""
    machine, size, depth = problem.machine, _GRADIENT_SIZE, _depth(problem)
    block, outputs = _gradient_block(problem), round_up(problem.outputs, machine.panel)
    stride, sweep = odd_lines(depth), max(min(32, outputs // 2) // machine.panel, 1)
    chunk = round_up(ceiling(depth, ceiling(depth, 32)), machine.tile_rows)
    shared = {"inputs_plane": odd_lines(block * stride), "deltas_plane": odd_lines(block * outputs)}
    own = _products_plane(problem, chunk, sweep)
    settings = {"block": block, "stride": stride, "chunk": chunk, "sweep": sweep, **shared}
    return Call(
        "winograd_gradient.WeightGradient",
        {"gradient": total},
        {"x": problem.x, "dy": problem.y},
        {"window": problem.window, "groups": problem.groups, "products_plane": own, **settings},
        scratch=(4 * size**2 * sum(shared.values()), 4 * size**2 * own),
        multiply_adds=problem.multiply_adds,
    )


class Transformed(Persistent):
    """Weights that are transformed once, in float32, a few panels at a time."""

    def __init__(self, machine: Machine, panels: Panels, window: Window, size: int) -> None:
        self._machine, self._panels = machine, panels
        self._geometry = window.size[0], window.stride[0], size
        floats = panels.size // window.taps * weights_for_each_pair(window, size)
        super().__init__(floats, (panels.key, self._geometry), panels.names, panels.dtype)

    def fill(self, array: Floats, sources: Sources) -> None:
        source = self._panels
        count, each = source.groups * source.panels, source.depth * source.width
        results, most = array.reshape(count, -1), max(PIECE // each, 1)
        kernel = _kernels.step_class(self._machine.isa, "winograd.TransformWeights")
        # The kernel takes a tap as one row of values. A float16 panel is two of its own wide.
        channels = source.inputs * 4 // self._machine.item_bytes
        for first in range(0, count, most):
            panels = range(first, min(first + most, count))
            packed = np.zeros(len(panels) * each, np.float32)
            source.fill_panels(packed, sources, panels)
            place = results[first : panels.stop]
            exact = place if self.dtype == "float32" else np.empty(place.shape, np.float32)
            step = kernel(
                Operand.of(packed), Operand.of(exact), len(panels), channels, *self._geometry
            )
            _kernels.load_executor().Program([step], 0, 0, None).run(1, 1)
            if exact is not place:
                self.write(place, exact)
