"""Draws a box's keypoints."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from timlcy._tasks.boxes.decoding import kernels

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

    from timlcy._support.types import Array
    from timlcy._tasks.drawing import Colour

# COCO's 17 joints are the nose, and then the left and the right eye, ear, shoulder, elbow, wrist,
# hip, knee and ankle. Each of these lines runs through some of them.
_JOINTS = 17
_SKELETON = {
    (255, 255, 255): ((3, 1, 0, 2, 4), (5, 6), (11, 12)),
    (0, 230, 118): ((9, 7, 5, 11, 13, 15),),  # The person's left.
    (255, 145, 0): ((10, 8, 6, 12, 14, 16),),
}


def are_sure(points: Array) -> Array:
    return np.asarray(points[:, 2] >= np.float32(kernels("box_decoding").SURE_POINT))


def draw_keypoints(pen: ImageDraw, points: Array, colour: Colour, zoom: int) -> None:
    """Draw the sure points, and a skeleton if they are the usual 17 joints."""
    places, sure = [(x, y) for x, y, _ in points.tolist()], are_sure(points)
    for side, lines in _SKELETON.items() if len(points) == _JOINTS else ():
        for a, b in (bone for line in lines for bone in pairwise(line)):
            if sure[a] and sure[b]:
                pen.line([places[a], places[b]], side, 2 * zoom)
    # The points of a small face would otherwise hide it.
    radius = min(3 * zoom, max(float(np.ptp(points[:, :2], axis=0).max()) / 10, 1.5))
    for x, y in (place for place, is_sure in zip(places, sure) if is_sure):
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour, "white")
