"""Calls of the direct convolution kernels, with their blocks sized for the cache."""

from __future__ import annotations

from typing import NamedTuple

from timlcy._kernels import Machine
from timlcy._primitives.op import NO_CLAMP, Call, Clamp
from timlcy._primitives.reduction import add_splits
from timlcy._primitives.views import LINE, Buffer, View
from timlcy._primitives.window import Window
from timlcy._support.types import ITEM_BYTES, DType

_SPLITS = 8  # The most parts of a weight gradient's sum.


def ceiling(count: int, unit: int) -> int:
    return -(-count // unit)


def round_up(count: int, unit: int) -> int:
    return ceiling(count, unit) * unit


def odd_lines(values: int, item_bytes: int = 4) -> int:
    """Rounds up to an odd number of cache lines, a stride that uses all of the cache's sets."""
    line = LINE // item_bytes
    return (ceiling(values, line) | 1) * line


def depthwise_spacing(channels: int, dtype: DType) -> int:
    """The values from one pixel, or tap, to the next at which the depthwise kernel misses least."""
    item_bytes = ITEM_BYTES[dtype]
    return channels + LINE // item_bytes if channels * item_bytes % 1024 == 0 else channels


class Problem(NamedTuple):
    """y = clamp(residual + bias + x * weights), for some weights."""

    machine: Machine
    samples: int
    x: View
    y: View
    window: Window
    groups: int
    bias: View | None = None
    residual: View | None = None
    clamp: Clamp = NO_CLAMP

    @property
    def inputs(self) -> int:
        return self.x.shape[1] // self.groups

    @property
    def outputs(self) -> int:
        return self.y.shape[1] // self.groups

    @property
    def depth(self) -> int:
        return self.window.taps * self.inputs

    @property
    def pixels(self) -> int:
        return self.samples * self.y.size // self.y.shape[1]

    @property
    def multiply_adds(self) -> int:
        return self.y.size * self.depth

    def product_cycles(self, rows: float, depth: int, matrices: int = 1) -> float:
        """The cycles of `matrices` products of rows x depth by depth x outputs in each group."""
        machine = self.machine
        weights = matrices * self.groups * depth * round_up(self.outputs, machine.lanes)
        busy = (
            max(rows, 0.7 * machine.tile_rows)
            * weights
            * (1 + machine.core.costs.tile_ends / depth)
            / machine.multiply_adds
        )
        waiting = machine.item_bytes * weights / machine.memory_bytes
        return max(busy, waiting) + 0.4 * min(busy, waiting)

    def direct_cycles(self) -> float:
        gathered = self.pixels * self.depth * self.groups if self.window.taps > 1 else 0
        gathering = self.machine.core.costs.gather * gathered / self.machine.lanes
        return self.product_cycles(self.pixels, self.depth) + gathering

    def call(
        self,
        kernel: str,
        weights: View,
        blocking: dict[str, int],
        scratch: tuple[int, int],
        cycles: float,
        detail: str,
    ) -> Call:
        return Call(
            kernel,
            {"y": self.y},
            {"x": self.x, "weights": weights, "bias": self.bias, "residual": self.residual},
            {"window": self.window, "groups": self.groups, "clamp": self.clamp, **blocking}
            | {"schedule": self.machine.core.costs.schedule},
            in_place=("residual",),
            scratch=scratch,
            cycles=cycles,
            multiply_adds=self.multiply_adds,
            detail=detail,
        )


def is_a_matrix(problem: Problem) -> bool:
    """Whether each output pixel reads one input pixel, and one stride leads through them all."""
    x, window = problem.x, problem.window
    image, row, pixel = x.spacing
    return (
        (window.size, window.stride, window.pad[:2]) == ((1, 1), (1, 1), (0, 0))
        and x.shape[2:] == problem.y.shape[2:]
        and row == x.shape[3] * pixel
        and (problem.samples * x.shape[0] == 1 or image == x.shape[2] * row)
    )


def direct(problem: Problem, weights: View) -> Call:
    machine, depth = problem.machine, problem.depth
    near = machine.core.first_level // (
        2 * machine.item_bytes
    )  # Values in half of the first-level cache.
    deepest = min(3 * near // (2 * machine.panel), 384)
    block_depth = min(round_up(ceiling(depth, ceiling(depth, deepest)), 16), depth)
    # Small weights stay near, so the block can too. Large ones are read once for each block.
    small = depth * problem.outputs <= machine.cache // 4
    rows = (near if small else machine.cache // 2) // block_depth
    rows = round_up(min(max(rows, 24), 96 if small else 256, problem.pixels), machine.tile_rows)
    gathered = odd_lines(block_depth + machine.lanes - 1, machine.item_bytes)
    stride = 0 if is_a_matrix(problem) else gathered
    blocking = {"block_rows": rows, "block_depth": block_depth, "block_stride": stride}
    detail = "gathered" if stride else "pointwise"
    scratch = (0, machine.item_bytes * rows * stride)
    return problem.call(
        "conv.Convolve", weights, blocking, scratch, problem.direct_cycles(), detail
    )


def depthwise(
    problem: Problem, weights: View, width: int, first: int, steps: tuple[int, int]
) -> Call:
    """A depthwise call, whose weights have a row of `width` values for each tap."""
    return Call(
        "depthwise.Convolve",
        {"y": problem.y},
        {"x": problem.x, "weights": weights, "bias": problem.bias},
        {"window": problem.window, "clamp": problem.clamp, "first": first, "steps": steps}
        | {"width": width},
        cycles=2 * problem.samples * problem.multiply_adds / problem.machine.multiply_adds,
        multiply_adds=problem.multiply_adds,
    )


def strip_width(outputs: int) -> int:
    """The width of a row of matvec's weights. Rows are long, so skipped ones are never fetched."""
    return round_up(ceiling(outputs, ceiling(outputs, 1024)), 16)


def matrix_vector(problem: Problem, weights: View) -> Call:
    depth, outputs = problem.depth, problem.outputs
    return Call(
        "matvec.MatrixVector",
        {"y": problem.y},
        {"x": problem.x, "weights": weights, "bias": problem.bias},
        {
            "depth": depth,
            "outputs": outputs,
            "width": strip_width(outputs),
            "clamp": problem.clamp,
        },
        scratch=(4 * (depth + 16), 0),
        cycles=problem.direct_cycles(),
        multiply_adds=problem.multiply_adds,
    )


def weight_gradient(problem: Problem, total: View, is_depthwise: bool) -> list[Call]:
    """total += the gradient of the weights, given that problem.y is the output's gradient."""
    machine, depth = problem.machine, problem.depth
    settings: dict[str, object] = {"window": problem.window}
    # A small gradient has too few outputs to share out, so its sum is split, by shape alone.
    splits = _SPLITS if is_depthwise or (total.size <= 2**16 and problem.pixels >= 1024) else 1
    partial = Buffer(splits * total.size, per_sample=False).view((splits, total.size))
    scratch = 0
    if not is_depthwise:
        # A single split still needs four jobs. Each packs its panels of dy, and gathers its rows of
        # patches. So a matrix, which needs little gathering, is cut by its panels.
        blocks, panels = ceiling(depth, 192), 256 // machine.panel
        if splits == 1 and is_a_matrix(problem):
            panels = min(panels, ceiling(problem.outputs, machine.panel * ceiling(4, blocks)))
        elif splits == 1:
            blocks = round_up(blocks, 4)
        block_depth = round_up(ceiling(depth, blocks), machine.tile_rows)
        rows, stride = min(problem.pixels, 128), odd_lines(block_depth + machine.lanes - 1)
        # Where x is the matrix already, it is read in place, unless its rows would crowd the cache.
        stride = 0 if is_a_matrix(problem) and problem.x.spacing[2] % 128 else stride
        settings |= {"groups": problem.groups, "block_rows": rows, "block_depth": block_depth}
        settings |= {"block_stride": stride, "block_panels": panels}
        scratch = 4 * rows * (stride + machine.panel)
    call = Call(
        "depthwise_gradient.WeightGradient" if is_depthwise else "conv_gradient.WeightGradient",
        {"gradient": partial if splits > 1 else total},
        {"x": problem.x, "dy": problem.y},
        settings | {"splits": splits},
        scratch=(0, scratch),
        multiply_adds=problem.multiply_adds,
    )
    return [call, add_splits(partial, total)] if splits > 1 else [call]
