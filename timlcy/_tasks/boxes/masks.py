"""Instance masks. Each is kept as a small patch, and resized to its picture on demand."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

    from timlcy._data.images.inputs import Picture
    from timlcy._data.images.preprocessing import Box, Size
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.drawing import Colour

_BAND_PIXELS = 2**16  # Are resized at once, which bounds the floats that this takes.
_OPACITY = 110  # Of 255.


class Mask:
    """The pixels of a box where a weighted sum of the prototypes is above 0."""

    def __init__(self, maps: Floats, weights: Floats, box: Box, picture: Picture) -> None:
        """`maps` is (rows, columns, prototypes), and `box` is in the picture's pixels."""
        self._size = rows, columns = picture.size
        left, top, right, bottom = picture.region
        self._rows = _Axis(box[1] / rows, box[3] / rows, top, bottom, maps.shape[0])
        self._columns = _Axis(box[0] / columns, box[2] / columns, left, right, maps.shape[1])
        patch = np.einsum("yxk,k->yx", maps[self._rows.cells, self._columns.cells], weights)
        self._patch = patch.clip(-1e4, 1e4).astype(np.float16)

    def array(self) -> Array:
        """Booleans of the picture's size."""
        mask = np.zeros(self._size, bool)
        for top, left, band in self._bands(self._size):
            mask[top : top + band.shape[0], left : left + band.shape[1]] = band
        return mask

    def area(self) -> int:
        """The count of its pixels."""
        return sum(int(np.count_nonzero(band)) for _, _, band in self._bands(self._size))

    def draw(self, image: Image, colour: Colour) -> None:
        """Tint its pixels in an image of the picture, which may be at another scale."""
        from PIL.Image import fromarray

        for top, left, band in self._bands((image.height, image.width)):
            image.paste(colour, (left, top), fromarray(band * np.uint8(_OPACITY)))

    def _bands(self, size: Size) -> Iterator[tuple[int, int, Array]]:
        """The box in a picture of this size, some rows at a time, each with its top and left."""
        top, above, below, down = self._rows.samples(size[0])
        left, before, after, across = self._columns.samples(size[1])
        step = max(_BAND_PIXELS // max(len(across), 1), 1)
        for start in range(0, len(down) if len(across) else 0, step):
            band = slice(start, start + step)
            upper, lower = (self._patch[rows[band]].astype(np.float32) for rows in (above, below))
            lines = upper + (lower - upper) * down[band, None]
            yield top + start, left, lines[:, before] * (1 - across) + lines[:, after] * across > 0


class _Axis:
    """Where a box's rows, or its columns, lie among the prototypes' cells."""

    def __init__(self, low: float, high: float, start: float, stop: float, count: int) -> None:
        """The box runs from `low` to `high`, and `count` cells from `start` to `stop`."""
        self._low, self._high, self._start, self._scale = low, high, start, count / (stop - start)
        first = min(max(math.floor(self._place(low)), 0), count - 1)
        self.cells = slice(first, min(max(math.ceil(self._place(high)), first) + 1, count))

    def _place(self, share: Array | float) -> Array:
        return np.asarray((share - self._start) * self._scale - 0.5)

    def samples(self, pixels: int) -> tuple[int, Array, Array, Floats]:
        """The box's first pixel; and each pixel's two nearest cells, and its place between them."""
        first, last = round(self._low * pixels), self.cells.stop - self.cells.start - 1
        middles = (np.arange(first, round(self._high * pixels)) + 0.5) / pixels
        places = (self._place(middles) - self.cells.start).clip(0, last)
        before = places.astype(np.intp)
        return first, before, np.minimum(before + 1, last), (places - before).astype(np.float32)
