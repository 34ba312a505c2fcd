"""Telling images that are nearly the same, such as the frames of one burst."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from timlcy._data.images.decoding import BILINEAR

if TYPE_CHECKING:
    from PIL.Image import Image

Thumbnail = NDArray[np.uint8]
SIDE = 16
_NOISE = 6  # Grey levels by which a sensor's noise and JPEG move a thumbnail's pixel.
# Distances are root mean squares, in grey levels. Shifting a photo by 2% moves it by about 10, and
# seldom by 20. Unrelated photos of one class are about 40 from their nearest, and seldom under 20.
_NEAR, _NEAR_SHARE = 24, 0.25
_COMPARED = 1024  # Each image is compared with so many before it, which keeps the time linear.
_SAMPLED = 128


def thumbnail(image: Image) -> Thumbnail:
    """A few hundred bytes that stand for an image."""
    return np.asarray(image.resize((SIDE, SIDE), BILINEAR).convert("RGB")).ravel()


def is_near_copy(one: Thumbnail, others: Thumbnail, noise: int = _NOISE) -> bool:
    """Whether one thumbnail differs from another, or from any of several, by no more than noise."""
    differences = np.abs(others.reshape(-1, one.size).astype(np.int16) - one)
    return bool((differences.max(1) <= noise).any())


def group_leaders(thumbnails: Thumbnail) -> NDArray[np.intp]:
    """For each thumbnail, the index of the first in its group of near-copies.

    An image joins its nearest earlier one, so later images never change a group. Near is judged
    against the set's own spread too, since all of a fixed camera's pictures look alike.
    """
    leaders = np.arange(len(thumbnails))
    sample = thumbnails[:: max(len(thumbnails) // _SAMPLED, 1)]
    near = min(_NEAR, _NEAR_SHARE * float(np.quantile(_distances(sample, sample), 0.9)))
    for start in range(0, len(thumbnails), _SAMPLED):
        first, stop = max(start - _COMPARED, 0), start + _SAMPLED
        block = _distances(thumbnails[start:stop], thumbnails[first:stop])
        for index, row in enumerate(block, start):
            if index and row[nearest := int(row[: index - first].argmin())] <= near:
                leader = leaders[first + nearest]
                # A slow drift, as of daylight, must not chain a whole set into one group.
                if _distances(thumbnails[[index]], thumbnails[[leader]]) <= 2 * near:
                    leaders[index] = leader
    return leaders


def _distances(some: Thumbnail, others: Thumbnail) -> NDArray[np.float64]:
    """The sums are of whole numbers, and so are the same on every machine."""
    a, b = some.astype(np.float64), others.astype(np.float64)
    squares = np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * (a @ b.T)
    distances: NDArray[np.float64] = np.sqrt(squares / a.shape[1])
    return distances
