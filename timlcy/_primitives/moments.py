"""Adam's two moments packed in 16 bits a weight, as optimizer.PackedAdam keeps them.

The upper 9 bits are the mean square, as a float with 6 bits of exponent and 3 of fraction. The
lower 7 are a signed code c, and the mean is sign(c) * 8 * (c / 63) ** 2 roots of that square. So
small means have the finest steps. Checkpoints and fleets see both moments as float32.
"""

from __future__ import annotations

import numpy as np

from timlcy._primitives.persistent import Persistent, Sources
from timlcy._storage.sources import Source
from timlcy._support.types import Array, Floats

PACKED_MOMENTS = "moments"  # The name of this state in a plan.
LARGEST_RATIO = 8  # Of the mean to the root of the mean square.
_LEAST_SQUARE = (127 - 54) << 3  # The upper bits of 2 ** -54, for which the code is 0.


def _squares(codes: Array) -> Floats:
    return ((codes.astype(np.int32) >> 7) + _LEAST_SQUARE << 20).view(np.float32)


def _means(codes: Array) -> Floats:
    roots = ((codes.astype(np.int32) + 64 & 127) - 64).astype(np.float32) / 63
    return (LARGEST_RATIO * roots * np.abs(roots) * np.sqrt(_squares(codes))).astype(np.float32)


def _with_squares(codes: Array, squares: Floats) -> Array:
    nearest = np.ascontiguousarray(squares).view(np.int32) + (1 << 19) >> 20
    return np.clip(nearest - _LEAST_SQUARE, 0, 511) << 7 | codes.astype(np.int32) & 127


def _with_means(codes: Array, means: Floats) -> Array:
    ratios = np.minimum(np.abs(means) / np.sqrt(_squares(codes)) / LARGEST_RATIO, 1)
    nearest = np.copysign(np.rint(63 * np.sqrt(ratios)), means).astype(np.int32)
    return codes.astype(np.int32) & ~127 | nearest & 127


_SLOTS = {"square": (_squares, _with_squares), "mean": (_means, _with_means)}


class PackedMoment(Persistent):
    """Reads and writes one of the moments of these weights, in codes that lie as the weights do.

    The square must be written before the mean, which is coded relative to it.
    """

    def __init__(self, weights: Persistent, slot: str) -> None:
        super().__init__(weights.size, (weights.key, slot), weights.names, "int16")
        self.weights = weights
        self.decode, self.encode = _SLOTS[slot]

    def codes(self, array: Array, start: int, stop: int) -> Array:
        return self.weights.unpack(array.view(np.uint16), start, stop)

    def unpack(self, array: Array, start: int, stop: int) -> Floats:
        return self.decode(self.codes(array, start, stop))

    def fill(self, array: Array, sources: Sources) -> None:
        (name,) = self.names
        self.weights.fill(array.view(np.uint16), {name: _Encoded(self, array, sources[name])})


class _Encoded(Source):
    """The codes in `array`, with one moment replaced by the values of `source`."""

    def __init__(self, moment: PackedMoment, array: Array, source: Source) -> None:
        self._moment, self._array, self._source, self.shape = moment, array, source, source.shape

    def span(self, start: int, stop: int) -> Floats:
        codes = self._moment.codes(self._array, start, stop)
        return self._moment.encode(codes, self._source.span(start, stop)).astype(np.float32)
