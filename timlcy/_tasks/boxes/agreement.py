"""Measures how well two detectors agree on the same images."""

from __future__ import annotations

import numpy as np

from timlcy._support.types import Array
from timlcy._tasks.decoder import Agreement, Pairs

_SURE = 0.5  # A box with this score counts as an answer.
_SAME_PLACE = 0.5  # Two boxes of one class with this IoU are one.


def box_agreement(pairs: Pairs) -> Agreement | None:
    """The share of either's sure boxes that the other finds too. Rows are (class, score, box)."""
    found, drifts = [], []
    for first, second in pairs:
        for ours, theirs in ((first, second), (second, first)):
            for row in ours[ours[:, 1] >= _SURE]:
                alike = (theirs[:, 0] == row[0]) & (_ious(row[2:], theirs[:, 2:]) > _SAME_PLACE)
                found.append(alike.any())
                drifts.append(np.abs(theirs[alike, 1] - row[1]).min(initial=row[1]))
    return Agreement(float(np.mean(found)), float(np.mean(drifts))) if found else None


def _ious(box: Array, others: Array) -> Array:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1)
    return shared / np.maximum(areas - shared, 1e-30)
