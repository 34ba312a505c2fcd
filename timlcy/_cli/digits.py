"""The demo's data: seven-segment digits, as a camera might see them on a meter."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

SHAPE = (1, 24, 18)
# Each segment's centre and half its length, across and down, where the digit is 2 by 4.
_SEGMENTS = {
    "a": (0, -2, 1, 0),
    "b": (1, -1, 0, 1),
    "c": (1, 1, 0, 1),
    "d": (0, 2, 1, 0),
    "e": (-1, 1, 0, 1),
    "f": (-1, -1, 0, 1),
    "g": (0, 0, 1, 0),
}
_LIT = "abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"


def draw(count: int, random: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    def each(low: float, high: float) -> NDArray[np.float32]:
        return random.uniform(low, high, (count, 1, 1)).astype(np.float32)

    labels = random.integers(10, size=count)
    rows, columns = np.indices(SHAPE[1:], np.float32)
    down = rows - (SHAPE[1] - 1) / 2 + each(-1.5, 1.5)
    across = columns - (SHAPE[2] - 1) / 2 + each(-1.5, 1.5)
    tilt, size = each(-0.2, 0.2), each(3.5, 4.5)
    x = (across * np.cos(tilt) + down * np.sin(tilt)) / size
    y = (down * np.cos(tilt) - across * np.sin(tilt)) / size
    ink, thickness = np.zeros_like(x), each(1, 1.7)
    for name, (centre_x, centre_y, half_width, half_height) in _SEGMENTS.items():
        off = np.hypot(
            (abs(x - centre_x) - half_width).clip(0), (abs(y - centre_y) - half_height).clip(0)
        )
        lit = np.array([name in segments for segments in _LIT])[labels, None, None]
        ink = np.maximum(ink, lit * (thickness - off * size).clip(0, 1))
    images = each(20, 70) + ink * each(110, 190) + 16 * random.standard_normal(x.shape, np.float32)
    return images.clip(0, 255).astype(np.uint8)[:, None], labels
