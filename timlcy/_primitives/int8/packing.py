"""An int8 convolution's weights, and its table of channels, as the kernels read them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from timlcy._kernels.int8 import TileFormat
from timlcy._primitives.convolution import Filter
from timlcy._primitives.gemm import round_up
from timlcy._primitives.int8.rounding import fixed_point
from timlcy._primitives.persistent import Persistent, Sources
from timlcy._storage.narrow import by_rows
from timlcy._storage.sources import PIECE
from timlcy._support.errors import ArgumentError
from timlcy._support.types import Array

_HEADER = 16  # As in qcommon.pxd.


class WeightRows(NamedTuple):
    """Some neighbouring outputs of one group."""

    first: int  # Counted with each group's outputs padded to whole panels.
    weights: Array  # int8, as (outputs, depth) with the depth in the order of [tap][input].
    zero_points: Array
    units: Array  # The real value of 1 in each output's sum.
    bias: Array  # In those units.


class IntegerFilter(NamedTuple):
    """A filter with the input that it meets, whose scale and zero point go into its bias."""

    filter: Filter
    symmetric: bool
    input_grid: tuple[float, int]
    panel: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in (self.filter.weight, self.filter.bias) if name)

    @property
    def depth(self) -> int:
        return math.prod(self.filter.shape[1:])

    @property
    def groups(self) -> int:
        """A depthwise filter's outputs share panels, as those of one group do."""
        return 1 if self.filter.is_depthwise else self.filter.groups

    @property
    def width(self) -> int:
        """The outputs of all groups, each padded to whole panels."""
        return self.groups * round_up(self.filter.shape[0] // self.groups, self.panel)

    def rows(self, sources: Sources) -> Iterator[WeightRows]:
        """In pieces that each begin a panel."""
        name, (count, inputs, *_), depth = self.filter.weight, self.filter.shape, self.depth
        source, outputs = by_rows(sources[name], name, self.symmetric), count // self.groups
        units = np.broadcast_to(source.scales.astype(np.float64) * self.input_grid[0], count)
        zero_points = np.broadcast_to(source.zero_points, count).astype(np.int64)
        bias = sources[self.filter.bias].read().ravel() if self.filter.bias else np.zeros(count)
        if not np.isfinite(bias).all():
            raise ArgumentError(f"{self.filter.bias!r} is not finite, as an int8 layer's must be")
        step = round_up(max(2 * PIECE // depth, 1), self.panel)
        for group in range(self.groups):
            for within in range(0, outputs, step):
                start = group * outputs + within
                part = slice(start, start + min(step, outputs - within))
                weights = source.stored_span(part.start * depth, part.stop * depth)
                weights = weights.reshape(-1, inputs, depth // inputs).transpose(0, 2, 1)
                yield _within_32_bits(
                    group * self.width // self.groups + within,
                    *(weights.reshape(-1, depth), zero_points[part], units[part], bias[part]),
                )


def _within_32_bits(
    first: int, weights: Array, zeros: Array, units: Array, bias: Array
) -> WeightRows:
    """Where a sum could overflow, its weights take a coarser scale.

    That happens in dead channels, whose weights are so small that their bias is huge beside them.
    """
    if not units.all():  # Weights with a scale of 0 are 0.
        weights = np.where(units[:, None] > 0, weights, zeros[:, None]).astype(np.int8)
        units = np.where(units > 0, units, 1e-60)
    reach = np.abs(bias) / units
    if reach.max() + 255 * 255 * weights.shape[1] > 2**31 - 2:
        centred = weights - zeros[:, None].astype(np.int16)
        excess = (reach + 255.0 * np.abs(centred).sum(1, np.int64)) / (2**31 - 2)
        if excess.max() > 1:
            # Rounding can double a small weight, and 9 bits must become 8.
            coarser = np.where(excess > 1, np.maximum(2 * excess, 255 / 127), 1)
            zeros = np.where(excess > 1, 0, zeros)
            weights = (np.rint(centred / coarser[:, None]) + zeros[:, None]).astype(np.int8)
            units = units * coarser
    return WeightRows(first, weights, zeros, units, np.rint(bias / units).astype(np.int64))


def _padded(weights: Array, outputs: int, depth: int) -> Array:
    whole = np.zeros((round_up(len(weights), outputs), depth), weights.dtype)
    whole[: len(weights), : weights.shape[1]] = weights
    return whole


class Panels(Persistent):
    """[panel][depth / interleave][output][interleave], as int8_tile.h reads it."""

    def __init__(self, integers: IntegerFilter, layout: TileFormat) -> None:
        self._integers, self._interleave = integers, layout.interleave
        self._depth = round_up(integers.depth, 4)
        super().__init__(integers.width * self._depth, (integers, layout), integers.names, "int8")

    def fill(self, array: Array, sources: Sources) -> None:
        panel = self._integers.panel
        for rows in self._integers.rows(sources):
            # Neighbours along the depth stay together, so they are moved as one number.
            words = _padded(rows.weights, panel, self._depth).view(f"i{self._interleave}")
            place = array[rows.first * self._depth :][: words.nbytes].view(words.dtype)
            place.reshape(-1, words.shape[1], panel)[...] = words.reshape(
                -1, panel, words.shape[1]
            ).transpose(0, 2, 1)


class DepthwiseWeights(Persistent):
    """Less their zero points, in one of two orders. The buffer is typed as bytes in both.

    With no `column_interleave`, they are int16, as [vector of channels][tap][lane]. With one, they
    lie as int8_columns.h says.
    """

    def __init__(self, integers: IntegerFilter, column_interleave: int) -> None:
        self._integers, self._interleave = integers, column_interleave
        self._type = np.dtype(np.int8 if column_interleave == 4 else np.int16)
        self._taps = 3 * round_up(3, column_interleave) if column_interleave else integers.depth
        size = integers.width * self._taps * self._type.itemsize
        super().__init__(size, (integers, column_interleave), integers.names, "int8")

    def fill(self, array: Array, sources: Sources) -> None:
        lanes, taps, together = self._integers.panel, self._taps, self._interleave or 1
        for rows in self._integers.rows(sources):
            centred = rows.weights - rows.zero_points[:, None]
            if self._interleave:
                columns = centred.reshape(-1, 3, 3).transpose(0, 2, 1).reshape(-1, 3)
                centred = _padded(columns, 1, taps // 3).reshape(-1, taps)
            vectors = _padded(centred, lanes, taps).reshape(-1, lanes, taps // together, together)
            place = array.view(self._type)[rows.first * taps :][: vectors.size]
            place.reshape(-1, taps // together, lanes, together)[...] = vectors.swapaxes(1, 2)


class ChannelTable(Persistent):
    """A header, then a row each of bias, multiplier, shift and, if `has_offsets`, weight offset.

    The sum over (x - its zero point) * (w - its zero point) is the sum over x * w, plus a constant
    that goes into the bias, plus the sum over x times the offset. `input_offset` is what the
    kernel adds to each x.
    """

    def __init__(
        self, integers: IntegerFilter, output_scale: float, input_offset: int, has_offsets: bool
    ) -> None:
        self._integers, self._output_scale = integers, output_scale
        self._zero = integers.input_grid[1] + input_offset
        size = _HEADER + (3 + has_offsets) * integers.width
        super().__init__(
            size, (integers, output_scale, input_offset, size), integers.names, "int32"
        )

    def fill(self, array: Array, sources: Sources) -> None:
        table, unpaired = array[_HEADER:].reshape(-1, self._integers.width), False
        weight_zeros: set[int] = set()
        for first, weights, zeros, units, bias in self._integers.rows(sources):
            totals = weights.sum(1, np.int32) - zeros * weights.shape[1]
            factors = fixed_point(units / self._output_scale)
            # The bias may wrap round, and the sum then wraps back.
            columns = np.stack([bias - self._zero * totals, *factors.T, -zeros]).astype(np.int32)
            table[:, first : first + len(weights)] = columns[: len(table)]
            weight_zeros |= {zeros.min(), zeros.max()}
            if weights.min() == -128:
                lowest = _padded(weights == -128, 1, round_up(weights.shape[1], 4)).reshape(
                    -1, 2, 2
                )
                unpaired |= bool(lowest.all(1).any())
        array[:3] = table[2].any(), unpaired, len(weight_zeros) > 1


class SumUnits(Persistent):
    """The real value of 1 in each output's sum, for a convolution that gives floats."""

    def __init__(self, integers: IntegerFilter) -> None:
        self._integers = integers
        super().__init__(integers.width, (integers,), integers.names)

    def fill(self, array: Array, sources: Sources) -> None:
        for rows in self._integers.rows(sources):
            array[rows.first :][: len(rows.units)] = rows.units
