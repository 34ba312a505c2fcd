"""Pooling layers."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from timlcy._primitives import int8, pooling, reduction, resampling
from timlcy._primitives.window import Window
from timlcy._support import checks
from timlcy.layers._base import Effect, Layer, channels_of, require_map

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.quantization import Quantization
    from timlcy._primitives.views import View
    from timlcy._support.types import Array, Shape
    from timlcy.layers._base import Node
    from timlcy.layers._conv import Sides, Size

_MOST_INT8_PIXELS = 2**23  # A mean's int32 sum holds this many bytes.


class _Pooling(Layer):
    _effect = Effect.RESAMPLE

    def _axes(self, x: Shape) -> set[int]:
        return set(range(2, len(x)))


class _Pool(_Pooling):
    def __init__(
        self,
        window: Size,
        stride: Size | None = None,
        pad: Sides = 0,
        ceil: bool = False,
        *,
        dilation: Size = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.window = checks.pair("window", window)
        self.stride = self.window if stride is None else checks.pair("stride", stride)
        self.pad = checks.sides("pad", pad)
        self.ceil = bool(ceil)
        self.dilation = checks.pair("dilation", dilation)

    @property
    def _window(self) -> Window:
        return Window(self.window, self.stride, self.pad, self.dilation)

    def _shape(self, *inputs: Shape) -> Shape:
        x = require_map(inputs[0])
        return (*x[:2], *self._window.positions(x[2:], self.ceil))


class MaxPool(_Pool):
    """The largest value in each window. Padding takes no part, and the first maximum wins.

    `ceil` rounds the output size up, but never starts a window in the bottom or right padding.
    """

    @property
    def _only_selects(self) -> bool:
        return True

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return pooling.max_pool(builder, inputs[0], node.shape, self._window)

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        return int8.pooling.max_pool(builder, inputs[0], node.shape, self._window)


class AveragePool(_Pool):
    """The mean of each window. With `count_pad` the divisor counts padding, as Caffe's does."""

    def __init__(
        self,
        window: Size,
        stride: Size | None = None,
        pad: Sides = 0,
        ceil: bool = False,
        count_pad: bool = True,
        *,
        dilation: Size = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(window, stride, pad, ceil, dilation=dilation, name=name)
        self.count_pad = bool(count_pad)

    def _taps_along(self, axis: int, x: Shape, y: Shape) -> tuple[Array, Array, Array]:
        """For each output row (axis 0) or column: its taps, which are inside, and its divisor."""
        size, count = x[2 + axis], y[2 + axis]
        resampling.check_table_size(count, self.window[axis])
        starts = np.arange(count, dtype=np.int64) * self.stride[axis] - self.pad[axis]
        taps = starts[:, None] + np.arange(self.window[axis]) * self.dilation[axis]
        inside = (taps >= 0) & (taps < size)
        counted = taps < size + self.pad[2 + axis] if self.count_pad else inside
        return taps, inside, np.maximum(counted.sum(1), 1)

    def _has_int8_arithmetic(self, y: Shape, *inputs: Shape) -> bool:
        return len(y) == 4 and math.prod(inputs[0][2:]) < _MOST_INT8_PIXELS

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        for axis in (0, 1):
            taps, inside, divisors = self._taps_along(axis, inputs[0].shape, node.shape)
            x = resampling.resample(builder, x, 2 + axis, taps, inside / divisors[:, None])
        return x

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        (x,) = inputs
        if not (target and self._has_int8_arithmetic(node.shape, x.shape)):
            return None
        rows, columns = (self._taps_along(axis, x.shape, node.shape)[2] for axis in (0, 1))
        divisors = rows, columns
        return int8.pooling.average_pool(builder, x, node.shape, self._window, divisors, target)


class GlobalAveragePool(_Pooling):
    """The mean of each channel, as a map of one pixel."""

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        return (*x[:1], channels_of(x)) + (1,) * (len(x) - 2)

    def _has_int8_arithmetic(self, y: Shape, *inputs: Shape) -> bool:
        return len(y) == 4 and math.prod(inputs[0][2:]) < _MOST_INT8_PIXELS

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        axes = range(2, len(x.shape))
        return reduction.reduce(builder, "sum", x, axes, 1 / math.prod(x.shape[2:]))

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        (x,) = inputs
        if not self._has_int8_arithmetic(node.shape, x.shape):
            return None
        return AveragePool((x.shape[2], x.shape[3]))._lower_int8(builder, node, target, x)


class GlobalMaxPool(_Pooling):
    """The largest value of each channel, as a map of one pixel."""

    def _shape(self, *inputs: Shape) -> Shape:
        return (*require_map(inputs[0])[:2], 1, 1)

    @property
    def _only_selects(self) -> bool:
        return True

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        return pooling.max_pool(builder, x, node.shape, Window((x.shape[2], x.shape[3])))

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        (x,) = inputs
        return int8.pooling.max_pool(builder, x, node.shape, Window((x.shape[2], x.shape[3])))
