"""From the boxes that a tool wrote to shares of the upright picture, with a report of repairs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from timlcy._data.export import Boxes, Sample
from timlcy._data.images.decoding import QUARTER_TURNS, DamagedImageError, orientation
from timlcy._data.images.opening import opened
from timlcy._support.errors import DataError
from timlcy._support.log import log
from timlcy._support.text import listed
from timlcy._support.types import Array, Floats

Sides = tuple[float, float]  # Width and height.
_SLACK = 1.5  # Pixels by which tools that count from 1, or that round, overstep the edge.


class Picture(NamedTuple):
    """An image's size and EXIF orientation."""

    stored: Sides
    orientation: int

    @classmethod
    def of(cls, path: str) -> Picture | None:
        """Read the image's header. None for a damaged one, which the batch loader reports."""
        try:
            with opened(path) as found:
                image = found.image
                # Pillow would decode all of a PNG to look for EXIF. It turns a TIFF itself.
                has_tag = image.format != "PNG" or "exif" in image.info
                if image.format == "TIFF" and orientation(image) > 1:
                    image.load()
                    has_tag = False
                return cls(image.size, orientation(image) if has_tag else 1)
        except DamagedImageError:
            return None

    @property
    def upright(self) -> Sides:
        return self.stored[::-1] if self.orientation >= QUARTER_TURNS else self.stored

    def declares_stored(self, declared: Sides | None) -> bool | None:
        """Whether a declared size is that of the stored pixels. None if that cannot be told."""
        if not declared or _alike(self.stored, self.upright):
            return None
        return _alike(declared, self.stored) or (False if _alike(declared, self.upright) else None)

    def turned(self, shares: Array) -> Array:
        """Turn boxes from shares of the stored pixels to those of the upright picture."""
        x, y = shares[:, ::2], shares[:, 1::2]
        if self.orientation >= QUARTER_TURNS:
            x, y = y, x
        x = 1 - x if self.orientation in (2, 3, 6, 7) else x
        y = 1 - y if self.orientation in (3, 4, 7, 8) else y
        return np.stack([x, y], 2).reshape(-1, 4)


def _alike(a: Sides, b: Sides) -> bool:
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=0.02)


def _fits(reach: Sides, sides: Sides) -> bool:
    return reach[0] <= sides[0] + _SLACK and reach[1] <= sides[1] + _SLACK


def _rows(boxes: Boxes) -> Array:
    return np.array(boxes.rows).reshape(-1, 6)


class Cleaner:
    """Settles, for all of a split's boxes at once, which picture their numbers are measured on."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.pictures = {sample.image: Picture.of(sample.image) for sample in samples}
        self._repairs: dict[str, list[str]] = defaultdict(list)
        # How far boxes in pixels reach, by the declared size and the kind of picture.
        self._reach: dict[tuple[Sides | None, Picture], Sides] = {}
        for image, boxes, _ in samples:
            if boxes and (picture := self.pictures[image]):
                rows, known = _rows(boxes), self._reach.get((boxes.size, picture), (0, 0))
                right, bottom = rows[rows[:, 1] == 0, 4:].max(0, initial=0).tolist()
                self._reach[boxes.size, picture] = max(right, known[0]), max(bottom, known[1])
        # No box lies within the first pixel, so these are shares in a format that expects pixels.
        self._in_shares = all(max(reach) <= 1.01 for reach in self._reach.values())
        verdicts = {picture.declares_stored(size) for size, picture in self._reach}
        # A tool may declare the stored size and yet draw upright. Its boxes then overstep it.
        self._drew_upright = any(
            size and picture.declares_stored(size) and _fits(far, size[::-1]) > _fits(far, size)
            for (size, picture), far in self._reach.items()
        )
        # One tool labelled them all, so those that show what it did speak for the others.
        self._ignored_exif = True in verdicts and False not in verdicts

    def cleaned(self, image: str, boxes: Boxes, numbers: Mapping[str | int, int]) -> Floats:
        """Rows of class, kind and corners, in shares of the upright picture."""
        if not (picture := self.pictures[image]) or not boxes:
            return np.empty((0, 6), np.float32)
        rows, declared = _rows(boxes), boxes.size
        corners, in_pixels = rows[:, 2:], (rows[:, 1] == 0) & (not self._in_shares)
        if in_pixels.any():
            says_stored = picture.declares_stored(declared)
            as_stored = self._ignored_exif if says_stored is None else says_stored
            as_stored = as_stored and not self._drew_upright
            if declared and says_stored and not as_stored:
                declared = declared[::-1]
            real = picture.stored if as_stored else picture.upright
            frame = _frame(image, real, declared, self._reach[boxes.size, picture])
            corners[in_pixels] /= frame * 2
            if frame != real:
                self._repairs["Scaled the boxes of %d image(s) that were resized"].append(image)
            if as_stored and picture.orientation > 1:
                self._repairs["Turned the boxes of %d image(s) by their EXIF tag"].append(image)
                corners = np.sort(picture.turned(corners).reshape(-1, 2, 2), 1).reshape(-1, 4)
        clipped = corners.clip(0, 1)
        had_size, has_size = ((c[:, 2] > c[:, 0]) & (c[:, 3] > c[:, 1]) for c in (corners, clipped))
        if (had_size & ~has_size).any() and not has_size.any():
            raise DataError(
                f"the boxes of {image} lie outside the picture. Check that its labels are its own, "
                "and that it was not cropped or resized since."
            )
        oversteps = (np.abs(clipped - corners) * (picture.upright * 2) > _SLACK).any(1)
        for repair, which in (
            ("Left out %d box(es) of no size", ~had_size),
            ("Left out %d box(es) that lie outside their picture", had_size & ~has_size),
            ("Clipped %d box(es) that reach over their picture's edge", has_size & oversteps),
        ):
            self._repairs[repair] += [image] * int(which.sum())
        labels = [numbers[label] for label in boxes.labels]
        return np.column_stack([labels, rows[:, 0], clipped]).astype(np.float32)[has_size]

    def report(self) -> None:
        for repair, images in self._repairs.items():
            if images:
                log.warning(f"{repair}: %s", len(images), listed(dict.fromkeys(images), 3))


def _frame(image: str, real: Sides, declared: Sides | None, reach: Sides) -> Sides:
    """The size in whose pixels the boxes are. The image may have been resized since."""
    if not declared or declared == real:
        return real
    fits_real, fits_declared = _fits(reach, real), _fits(reach, declared)
    if _alike(real, declared):
        return real if fits_real and not fits_declared else declared
    is_swapped = declared == real[::-1]  # Converters mix up the two, but nobody resizes so.
    if fits_real and (is_swapped or not fits_declared):
        return real
    if fits_declared and not (fits_real or is_swapped):
        return declared
    raise DataError(
        f"{image} is {real[0]} x {real[1]}, but its labels say {declared[0]:g} x {declared[1]:g}, "
        "and its boxes do not show which they are measured in. Put back the image that was "
        "labelled, or correct the size in its labels."
    )
