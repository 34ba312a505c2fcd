"""Parameters that are held in fewer bytes than float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from timlcy._storage.sources import PIECE, Source
from timlcy._support.errors import ArgumentError, FormatError
from timlcy._support.types import Array, Floats, Shape


class Quantized(Source):
    """real = (integer - zero point) * scale, with one pair of those for each entry of `axis`.

    There may instead be one pair for all.
    """

    dtype = "int8"

    def __init__(self, integers: Source, scales: Array, zero_points: Array, axis: int = 0) -> None:
        self.shape, self.integers, self.axis = integers.shape, integers, axis
        self.scales = np.array(scales, np.float32).ravel()
        self.zero_points = np.array(zero_points, np.int8).ravel()
        counts = {len(self.scales), len(self.zero_points)} - {1}
        if integers.dtype != "int8" or not counts <= set(self.shape[axis : axis + 1]):
            raise FormatError(
                f"weights of shape {self.shape} cannot have {len(self.scales)} scales and "
                f"{len(self.zero_points)} zero points along axis {axis}"
            )
        # A scale of 0 is what some tools give a channel whose weights are all 0.
        if not ((self.scales >= 0) & (self.scales < np.inf)).all():
            raise FormatError(
                "a scale of its weights is negative or not finite. Quantise the float model again."
            )

    @property
    def resident(self) -> int:
        return self.integers.resident

    @property
    def is_by_row(self) -> bool:
        return self.axis == 0 or len(self.scales) == len(self.zero_points) == 1

    def stored_span(self, start: int, stop: int) -> Array:
        return self.integers.stored_span(start, stop)

    def stored_pieces(self) -> Iterator[Array]:
        return self.integers.stored_pieces()

    def span(self, start: int, stop: int) -> Floats:
        values = self.stored_span(start, stop).astype(np.float32)
        values -= _spread(self.zero_points, self.shape[self.axis :], start, stop)
        values *= _spread(self.scales, self.shape[self.axis :], start, stop)
        return values

    def pieces(self) -> Iterator[Floats]:
        return (self.span(*span) for span in self._spans())

    def moved(self, move: Callable[[Source], Source]) -> Source:
        return Quantized(move(self.integers), self.scales, self.zero_points, self.axis)


def _spread(values: Array, shape: Shape, start: int, stop: int) -> Array:
    """For each of these places in the flattened tensor, the value of its channel.

    `shape` is the tensor's, from the axis of the channels on.
    """
    if len(values) == 1:
        return values
    run = math.prod(shape[1:])
    channels = np.arange(start // run, -(-stop // run))
    lengths = np.minimum((channels + 1) * run, stop) - np.maximum(channels * run, start)
    return np.repeat(values[channels % len(values)], lengths)


class _Rounded(Source):
    dtype = "int8"

    def __init__(self, source: Source, scales: Floats) -> None:
        self.shape, self._source, self._scales = source.shape, source, scales

    @property
    def resident(self) -> int:
        return self._source.resident

    def stored_span(self, start: int, stop: int) -> Array:
        steps = self._source.span(start, stop) / _spread(self._scales, self.shape, start, stop)
        return np.rint(steps).clip(-127, 127).astype(np.int8)


def row_blocks(source: Source) -> Iterator[tuple[range, Floats]]:
    """Some rows at a time: their numbers, and their values as (rows, depth)."""
    count, depth = source.shape[0], source.size // source.shape[0]
    step = max(PIECE // depth, 1)
    for first in range(0, count, step):
        rows = range(first, min(first + step, count))
        yield rows, source.span(rows.start * depth, rows.stop * depth).reshape(-1, depth)


def for_each_weight(by_channel: Array, weights: Source, rows: range, groups: int) -> Array:
    """The value of the input channel that each weight of these rows reads, as (rows, depth)."""
    depth = weights.size // weights.shape[0]
    by_group = np.repeat(by_channel, groups * depth // len(by_channel)).reshape(groups, depth)
    return by_group[np.asarray(rows) * groups // weights.shape[0]] if groups > 1 else by_group


def as_int8(source: Source, name: str) -> Quantized:
    """Quantises weights to -127..127, with a scale for each entry of the first axis.

    The values are rounded as they are read.
    """
    largest = np.concatenate([np.abs(block).max(1) for _, block in row_blocks(source)])
    if not np.isfinite(largest).all():
        raise ArgumentError(f"{name!r} holds values that are not finite, which int8 cannot hold")
    scales = np.where(largest > 1e-30, largest / 127, 1e-30).astype(np.float32)
    return Quantized(_Rounded(source, scales), scales, np.zeros(1))


def by_rows(source: Source, name: str, symmetric: bool) -> Quantized:
    """The weights as int8 with a scale for each row, as a convolution's kernels need them."""
    if isinstance(source, Quantized):
        has_wrong_zeros = symmetric and source.zero_points.any()
        if source.is_by_row and not has_wrong_zeros:
            return source
    return as_int8(source, name)


class AsFloat16(Source):
    dtype = "float16"

    def __init__(self, source: Source, name: str) -> None:
        self.shape, self._source, self._name = source.shape, source, name

    def stored_span(self, start: int, stop: int) -> Array:
        values = self._source.span(start, stop)
        with np.errstate(over="ignore"):
            halves = values.astype(np.float16)
        if (np.isinf(halves) & np.isfinite(values)).any():
            raise ArgumentError(
                f"{self._name!r} holds values above 65504, which float16 cannot hold. "
                "Save it with another dtype."
            )
        return halves


class AsFloat32(Source):
    def __init__(self, source: Source) -> None:
        self.shape, self._source = source.shape, source

    def span(self, start: int, stop: int) -> Floats:
        return self._source.span(start, stop)
