"""Sets the reach of a model that was taught one class, from held-out images."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from timlcy._storage.sources import Source
from timlcy._support.types import Array
from timlcy._tasks import thresholds
from timlcy._tasks.classes import discriminant
from timlcy._tasks.classes.sums import full_matrix
from timlcy._tasks.classes.taught_head import unit_length
from timlcy._tasks.fitting import Examples, Teaching

_AT_ONCE = 32  # Images, or rows of the matrix, that are worked on together.
_FOLDS = 5  # Each takes a search for the main directions, which is slow on a board.
SKETCH = 256  # Features that stand for an image, to tell its near-copies.


def calibrate(
    teaching: Teaching, examples: Examples, sums: Mapping[str, Source]
) -> thresholds.Calibration:
    """`sums` are those of all images, this lesson's included."""
    count, (mean,) = float(sums["counts"].read()[0]), sums["means"].read().astype(np.float64)

    def offsets(images: Array) -> Iterator[Array]:
        for first in range(0, len(images), _AT_ONCE):
            rows = examples.rows[examples.picks[images[first : first + _AT_ONCE]]]
            yield unit_length(rows.astype(np.float64)) - mean

    def scores_without(fold: Array) -> list[float]:
        teaching.options.monitor.check()
        scatter, rest = full_matrix(sums["scatter"], len(mean)), max(count - len(fold), 1)
        shift = np.zeros((1, len(mean)))
        for rows in offsets(fold):
            _subtract_products(scatter, rows)
            shift -= rows.sum(0) / rest
        _subtract_products(scatter, shift * np.sqrt(rest))
        directions = discriminant.solve(np.array([rest]), mean + shift, scatter).directions
        moved = (rows - shift for rows in offsets(fold))
        squares = (np.square(x).sum(1) - np.square(x @ directions.T).sum(1) for x in moved)
        return np.concatenate(list(squares)).tolist()

    step = -(-len(mean) // SKETCH)
    sketches = [np.float32(rows[:, ::step]) for rows in offsets(np.arange(len(examples.picks)))]
    joined = np.concatenate([np.empty((0, len(mean[::step])), np.float32), *sketches])
    return thresholds.calibrate(teaching, examples, joined, _FOLDS, scores_without)


def _subtract_products(scatter: Array, rows: Array) -> None:
    for first in range(0, len(scatter), _AT_ONCE):
        scatter[first : first + _AT_ONCE] -= rows[:, first : first + _AT_ONCE].T @ rows
