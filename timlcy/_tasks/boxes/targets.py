"""What the detection head should give for labelled boxes. The assignment follows TTFNet's."""

from __future__ import annotations

import math

import numpy as np

from timlcy._data.boxes.dataset import CLASS, CORNERS, KIND
from timlcy._data.export import CROWD
from timlcy._support.lazy_rows import LazyRows
from timlcy._support.types import Array, Floats, Shape

_SPREAD = 0.09  # The sigma of a box's Gaussian, as a share of its width and of its height.
_LEAST_SIGMA = 0.5  # Cells. A small box is often found by a neighbour, which must know its sides.
_LEAST_HEAT = 0.05  # Of a cell that learns the box's sides.
_WARMEST = 0.999  # Only a box's one middle cell may have a heat of 1.
_BOX_WEIGHT = 5  # Of each box's GIoU loss, beside its focal loss.
_LEAST_SEEN = 0.3  # The share of a box that a crop must leave, for it to be learnt.
_NEAREST = 0.05  # Cells from a side. The middle of a tiny box's cell may lie outside the box.


def dense_targets(labels: Array, shape: Shape) -> tuple[LazyRows, int]:
    """`box_loss`'s targets for maps of (classes + 4, rows, columns), and the count of boxes.

    They are as large as the maps, so each image's are drawn straight into the plan's buffer.
    """
    images = [its[its[:, CLASS] >= 0] for its in np.asarray(labels)]

    def write(image: int, row: Array) -> None:
        row[...] = 0
        _draw_image(row.reshape(*shape[1:], shape[0] + 1), images[image])

    return LazyRows(len(images), write), sum(int(_is_learnt(its).sum()) for its in images)


def _is_learnt(labels: Array) -> Array:
    corners = labels[:, CORNERS]
    is_seen = _areas(corners.clip(0, 1)) > _LEAST_SEEN * _areas(corners)
    return np.asarray((labels[:, KIND] != CROWD) & is_seen)


def _draw_image(target: Floats, labels: Array) -> None:
    corners, learnt = labels[:, CORNERS].clip(0, 1), _is_learnt(labels)
    areas, (rows, columns, _) = _areas(corners), target.shape
    boxes = (corners * np.array([columns, rows] * 2, float)).tolist()
    for k in np.flatnonzero(~learnt & (areas > 0)):
        target[_cells_under(boxes[k])][..., int(labels[k, CLASS])] = -1
    for k in np.argsort(-areas, kind="stable"):  # The smaller box wins a cell.
        if learnt[k]:
            _draw(target, int(labels[k, CLASS]), boxes[k])


def _areas(corners: Array) -> Array:
    return (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])


def _cells_under(box: list[float]) -> tuple[slice, slice]:
    return slice(int(box[1]), math.ceil(box[3])), slice(int(box[0]), math.ceil(box[2]))


def _draw(target: Floats, label: int, box: list[float]) -> None:
    window = target[_cells_under(box)]
    x, across = _profile(box[0], box[2])
    y, down = _profile(box[1], box[3])
    heat, before = down[:, None] * across, window[..., label]
    rows, columns = np.nonzero(heat > _LEAST_HEAT)
    window[..., label] = np.where(before < 0, before, np.maximum(before, heat * _WARMEST))
    window[down.argmax(), across.argmax(), label] = 1
    x, y, weights = x[columns], y[rows], heat[rows, columns]
    sides = np.maximum([x - box[0], y - box[1], box[2] - x, box[3] - y], _NEAREST)
    window[rows, columns, -5:-1] = sides.T
    window[rows, columns, -1] = weights * (_BOX_WEIGHT / weights.sum())


def _profile(low: float, high: float) -> tuple[Array, Array]:
    """The middles of the cells along one side, and a Gaussian about the box's own middle."""
    middles = np.arange(int(low), math.ceil(high)) + 0.5
    steps = (middles - (low + high) / 2) / max(_SPREAD * (high - low), _LEAST_SIGMA)
    return middles, np.exp(-0.5 * steps * steps)
