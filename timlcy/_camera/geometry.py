"""The line that things cross, and the region in which they count."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from timlcy._support import checks
from timlcy._support.errors import ArgumentError
from timlcy._support.types import Array

_SHORTEST = 2  # Pixels. A line or a side that is shorter was probably given in shares.


class Line(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def checked(cls, given: Any) -> Line:
        line = cls(*_four_numbers("line", "X1,Y1,X2,Y2", given))
        if line.length < _SHORTEST:
            raise ArgumentError(f"the line {_text(line)} is too short; give its ends in pixels")
        return line

    @property
    def length(self) -> float:
        return float(np.hypot(self.x2 - self.x1, self.y2 - self.y1))

    @property
    def normal(self) -> Array:
        """The direction across the line, of length 1. Distances on that side are positive."""
        return np.array([self.y1 - self.y2, self.x2 - self.x1]) / self.length

    def distance(self, point: Array) -> float:
        return float((point - (self.x1, self.y1)) @ self.normal)

    def spans(self, point: Array) -> bool:
        """Whether a point lies beside the line, and not beyond one of its ends."""
        along = (point - (self.x1, self.y1)) @ (self.x2 - self.x1, self.y2 - self.y1)
        return bool(0 <= along <= self.length**2)

    def direction(self, side: float) -> str:
        """The name of the way across the line to the side that has this sign."""
        x, y = self.normal * side
        if abs(x) > abs(y):
            return "right" if x > 0 else "left"
        return "down" if y > 0 else "up"


class Region(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def checked(cls, given: Any) -> Region:
        region = cls(*_four_numbers("region", "LEFT,TOP,RIGHT,BOTTOM", given))
        if min(region.right - region.left, region.bottom - region.top) < _SHORTEST:
            raise ArgumentError(
                f"the region {_text(region)} has no room; give its left, top, right and bottom "
                "in pixels"
            )
        return region

    def holds(self, point: Array, margin: Array | float = 0) -> bool:
        return bool((point + margin >= self[:2]).all() and (point - margin <= self[2:]).all())


def check_in_frame(shape: Line | Region | None, size: tuple[int, int]) -> None:
    """Refuse a line or a region that misses the picture, as nothing would ever be counted."""
    if shape is None:
        return
    corners = np.reshape(shape, (2, 2))
    if (corners.max(0) <= 0).any() or (corners.min(0) >= size[::-1]).any():
        raise ArgumentError(
            f"the {type(shape).__name__.lower()} {_text(shape)} lies outside the frames, which are "
            f"{size[1]} wide and {size[0]} high. Give it in their pixels."
        )


def _four_numbers(what: str, form: str, given: Any) -> list[float]:
    numbers = checks.real_array(f"the {what}", given).ravel()
    if numbers.size != 4 or not (np.abs(numbers) < 1e6).all():
        raise ArgumentError(f"the {what} must be four numbers, {form}; got {given!r}")
    return list(map(float, numbers))


def _text(shape: Line | Region) -> str:
    return ",".join(f"{number:g}" for number in shape)
