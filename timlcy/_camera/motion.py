"""Tells whether a picture, or a part of it, has changed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from timlcy._data.images.frames import Bytes, Yuv420

_ROWS, _COLUMNS = 36, 48  # Of the grid of cells.
_SAMPLES = 3  # Each cell is the sum of this many pixels squared, which evens out a sensor's noise.
_NOISE = 10 * _SAMPLES**2  # The most by which a cell changes while nothing moves.


class Scene:
    """A coarse copy of one frame."""

    def __init__(self, frame: Bytes | Yuv420) -> None:
        planes = frame[:3] if isinstance(frame, Yuv420) else [np.atleast_3d(frame)[..., :3]]
        self.size = planes[0].shape[0], planes[0].shape[1]
        self._cells = np.concatenate([_cells(plane) for plane in planes], 2)

    def change_from(self, other: Scene, box: Sequence[float] | None = None) -> float:
        """The share of the cells that differ, in the whole picture or under a box in its pixels."""
        if (self.size, self._cells.shape) != (other.size, other._cells.shape):
            return 1
        left, top, right, bottom = (0, 0, *self.size[::-1]) if box is None else box
        part = _span(top, bottom, self.size[0], _ROWS), _span(left, right, self.size[1], _COLUMNS)
        return float((np.abs(self._cells[part] - other._cells[part]) > _NOISE).any(2).mean())


def _cells(plane: Bytes) -> np.ndarray:
    rows, columns = (
        (np.arange(count) * 2 + 1) * side // (2 * count)
        for count, side in zip((_ROWS * _SAMPLES, _COLUMNS * _SAMPLES), plane.shape)
    )
    samples = plane[rows].take(columns, 1).astype(np.int16)
    across = sum(samples[:, k::_SAMPLES] for k in range(_SAMPLES))
    return np.asarray(sum(np.asarray(across)[k::_SAMPLES] for k in range(_SAMPLES)))


def _span(low: float, high: float, pixels: int, cells: int) -> slice:
    first = min(max(int(low / pixels * cells), 0), cells - 1)
    return slice(first, max(math.ceil(high / pixels * cells), first + 1))
