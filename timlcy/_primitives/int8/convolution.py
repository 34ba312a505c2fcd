"""Convolution and linear layers on int8 maps."""

from __future__ import annotations

from timlcy._kernels.int8 import TileFormat, layout_of
from timlcy._primitives import movement
from timlcy._primitives.builder import Builder
from timlcy._primitives.convolution import Filter
from timlcy._primitives.gemm import Problem, is_a_matrix, round_up
from timlcy._primitives.int8 import winograd
from timlcy._primitives.int8.elementwise import quantization_of
from timlcy._primitives.int8.packing import (
    ChannelTable,
    DepthwiseWeights,
    IntegerFilter,
    Panels,
    SumUnits,
)
from timlcy._primitives.op import NO_CLAMP, Call, Tiled
from timlcy._primitives.persistent import Persistent
from timlcy._primitives.quantization import Quantization
from timlcy._primitives.views import NHWC, View
from timlcy._primitives.window import Window
from timlcy._support.types import Shape

_SLACK = 32  # Factors after each row of a block, which the gather may write.


class IntegerConvolution(Tiled):
    """It gives the target's bytes or, with no target, floats."""

    window: Window
    movable = True

    def __init__(
        self,
        builder: Builder,
        y: View,
        x: View,
        filter: Filter,
        window: Window,
        symmetric: bool,
    ) -> None:
        super().__init__(y, x)
        self.machine, self.samples, self.window = builder.machine, builder.samples, window
        self.layout, self.target = layout_of(self.machine.int8_isa), y.quantization
        self.clamp = None if self.target else NO_CLAMP
        panel = self.layout.lanes if filter.is_depthwise else self.layout.panel
        self.integers = IntegerFilter(filter, symmetric, quantization_of(x).grid, panel)
        # Settled here, since a band's window no longer records the padding on the right.
        self._column_interleave = _column_interleave(self.layout, window, symmetric)
        may_transform = builder.winograd and symmetric and self.target
        self.tile_sizes = (
            [winograd.SIZE, 0] if may_transform and winograd.pays(self.problem) else [0]
        )
        self.tile_size = self.tile_sizes[0]

    @property
    def problem(self) -> Problem:
        groups = self.integers.filter.groups
        return Problem(self.machine, self.samples, self.inputs[0], self.y, self.window, groups)

    @property
    def rows_at_once(self) -> int:  # type: ignore[override]
        return winograd.OUTPUTS if self.tile_size else 1

    def cycles_with(self, size: int) -> float:
        return winograd.cycles(self.problem, size)

    def weight_bytes_with(self, size: int) -> int:
        return self._weights_with(size).nbytes()

    def _weights_with(self, size: int) -> Persistent:
        if self.integers.filter.is_depthwise:
            return DepthwiseWeights(self.integers, self._column_interleave)
        return (winograd.Transformed if size else Panels)(self.integers, self.layout)

    def parameters(self) -> list[View]:
        return [self._weights_with(self.tile_size).view()]

    def calls(self) -> list[Call]:
        integers, problem, (weights,) = self.integers, self.problem, self.parameters()
        depthwise, output_scale = (
            integers.filter.is_depthwise,
            self.target.scale if self.target else 1,
        )
        has_offsets = not (integers.symmetric or depthwise)
        input_offset = 0 if depthwise or self.tile_size else self.layout.factor_offset
        table = ChannelTable(integers, output_scale, input_offset, has_offsets)
        reads: dict[str, View | None] = {"x": problem.x, "weights": weights, "table": table.view()}
        settings = {
            "window": self.window,
            "zero": integers.input_grid[1],
            "bounds": self.target.bounds if self.target else self.clamp,
        }
        work = problem.multiply_adds
        if depthwise:
            settings["by_columns"] = bool(self._column_interleave)
            return [Call("qdepthwise.Convolve", {"y": self.y}, reads, settings, multiply_adds=work)]
        if self.tile_size:
            return [winograd.convolve(problem, reads, settings)]
        rows, stride = self._blocking(problem)
        settings |= {"groups": problem.groups, "has_offsets": has_offsets}
        settings["in_order"] = self.machine.in_order
        call = Call(
            "qconv.Convolve",
            {"y": self.y},
            reads | {"scales": None if self.target else SumUnits(integers).view()},
            settings | {"block_rows": rows, "block_stride": stride},
            scratch=(0, rows * stride * self.layout.factor_bytes),
            multiply_adds=work,
            detail="gathered" if stride else "pointwise",
        )
        return [call]

    def _blocking(self, problem: Problem) -> tuple[int, int]:
        """The rows of a block of patches, and their stride; 0 where x is the matrix already."""
        layout, core = self.layout, self.machine.core
        # Small weights stay near, so the block can too. Large ones are read once for each block.
        small = problem.depth * problem.outputs <= core.second_level // 4
        room = core.first_level // 2 if small else core.second_level // 4
        rows = room // (problem.depth * layout.factor_bytes + problem.outputs * small)
        rows = round_up(min(max(rows, 32), 256, problem.pixels), layout.tile_rows)
        as_it_lies = (layout.factor_bytes, layout.factor_offset) == (1, 0) and is_a_matrix(problem)
        # An odd number of 16 bytes spreads the rows over the cache's sets.
        return rows, 0 if as_it_lies else round_up(problem.depth + _SLACK, 16) | 16


def _column_interleave(layout: TileFormat, window: Window, symmetric: bool) -> int:
    """That of int8_columns.h, if its kernel can run such a depthwise layer. Otherwise 0."""
    fits = window.size == (3, 3) and window.dilation[1] == 1 and window.stride[1] <= 2
    # A weight less its zero point needs nine bits, and dot products take eight.
    fits &= symmetric or layout.column_interleave != 4
    return layout.column_interleave if fits and max(window.pad[1::2]) <= 1 else 0


def convolve(
    builder: Builder,
    x: View,
    shape: Shape,
    filter: Filter,
    window: Window,
    symmetric: bool,
    target: Quantization | None,
) -> View:
    y, x = builder.new(shape, None, target), movement.as_nhwc(builder, x)
    return builder.emit(IntegerConvolution(builder, y, x, filter, window, symmetric))


def connect_fully(
    builder: Builder,
    x: View,
    width: int,
    names: dict[str, str],
    symmetric: bool,
    target: Quantization | None,
) -> View:
    """A 1x1 convolution on one pixel. A map is read as it lies, and its weights packed to match."""
    images, depth = x.shape[0], x.size // x.shape[0]
    weights = (width, *x.shape[1:]) if x.is_nhwc else (width, depth, 1, 1)
    pixel = movement.reshape(builder, x.transpose(NHWC) if x.is_nhwc else x, (images, depth, 1, 1))
    filter = Filter(names["weight"], weights, 1, names.get("bias"))
    y = convolve(builder, pixel, (images, width, 1, 1), filter, Window(), symmetric, target)
    return y.reshape((images, width))
