"""Linear discriminant analysis: from means and their scatter to a head, and a measure of oddness.

The scatter is only ever multiplied by a few vectors. That needs no second matrix, and far less
time than factorising it would where NumPy has no fast LAPACK.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from timlcy._support.types import Array

MOST_DIRECTIONS = 32
_SHRINKAGE = 0.6  # The share of the way from the covariance to its mean variance.
_MARGIN = 1.5  # Some 19 of 20 fresh images of a taught class lie within this many usual distances.
_CHANCE = 1.1  # A class's spread may be so many times the pooled one by chance.
_ALLOWANCE = 0.6  # Of the distance that a mean's own error adds. All of it would cost the others.
_GUESSED_SPREAD, _NO_SPREAD = 0.2, 1e-6  # As squared distances between vectors of length 1.
_ROUNDS = 6  # Of the search for the main directions.


class Discriminant(NamedTuple):
    """Scores are `weight @ x + bias`.

    The squared distance from x to a mean leaves out the squares of `directions @ (x - mean)`,
    along which taught images vary too. Over that class's `reach`, it is the oddness.
    """

    weight: Array
    bias: Array
    means: Array
    directions: Array
    reach: Array


def bytes_needed(width: int, classes: int) -> int:
    """The memory to solve: the matrix in float64, its triangle in float32, and some vectors."""
    return 10 * width**2 + 8 * width * (10 * classes + 8 * MOST_DIRECTIONS)


def solve(counts: Array, means: Array, scatter: Array) -> Discriminant:
    """From each class's count and mean, and the scatter about those means."""
    width = len(scatter)
    centre, degrees_of_freedom = means.mean(0), int(counts.sum()) - len(counts)
    spread = float(scatter.trace()) / max(degrees_of_freedom, 1)
    if spread < _NO_SPREAD:  # As with one image of each class.
        between = float(np.square(means - centre).sum(1).mean())
        degrees_of_freedom, spread = 0, between / 2 if between > _NO_SPREAD else _GUESSED_SPREAD

    def times_covariance(vectors: Array) -> Array:
        return np.einsum("kj,ij->ki", vectors, scatter) / (degrees_of_freedom or np.inf)

    floor = _SHRINKAGE * spread / width
    weight = _conjugate_gradients(
        lambda vectors: (1 - _SHRINKAGE) * times_covariance(vectors) + floor * vectors,
        means - centre,
    )
    # Features are not independent, nor are means exact, so the scores would be far too sure.
    # This divisor is a rule of thumb: it grows as the classes have fewer images for their width.
    temperature = 3 + width / (4 * counts.mean())

    variances, directions = _main_directions(
        times_covariance, min(MOST_DIRECTIONS, degrees_of_freedom // 4), width
    )
    shares = (1 - _SHRINKAGE) * variances / ((1 - _SHRINKAGE) * variances + floor)
    # The directions suit the taught images better than fresh ones, as in generalised
    # cross-validation, and a mean of few images is itself off.
    usual = (spread - (shares * variances).sum()) / (
        1 - shares.sum() / max(degrees_of_freedom, 1)
    ) ** 2
    # That error puts a class of few images further from every fresh one, so it would never win.
    allowance = _ALLOWANCE * usual / floor / counts
    # The features have length 1, so a class's mean shows its own spread. A class that varies more
    # than the others needs that much more reach, or all of its fresh images would be unknown.
    own_spreads = 1 - np.square(means).sum(1) + spread / counts
    excess = (own_spreads - _CHANCE * spread).clip(0)
    return Discriminant(
        weight / temperature,
        (allowance - allowance.min() - (weight * (means + centre)).sum(1)) / 2 / temperature,
        means,
        directions * np.sqrt(shares)[:, None],
        _MARGIN * (usual + excess) * (1 + 1 / counts),
    )


def _conjugate_gradients(multiply: Callable[[Array], Array], targets: Array) -> Array:
    """Solve `multiply(x) = row` for each row of the targets."""

    def dots(a: Array, b: Array) -> Array:
        return (a * b).sum(1, keepdims=True)

    x, residual, direction = np.zeros_like(targets), targets.copy(), targets.copy()
    first = size = dots(residual, residual)
    tiny = np.finfo(np.float64).tiny
    for _ in range(2 * targets.shape[1]):
        if (size <= 1e-14 * first).all():
            break
        product = multiply(direction)
        step = size / (dots(direction, product) + tiny)
        x += step * direction
        residual -= step * product
        before, size = size, dots(residual, residual)
        direction = residual + size / (before + tiny) * direction
    return x


def _main_directions(
    times_covariance: Callable[[Array], Array], count: int, width: int
) -> tuple[Array, Array]:
    """The largest variances and their directions, one a row, by subspace iteration."""
    count = min(count, width // 2)
    if not count:
        return np.zeros(0), np.zeros((0, width))
    products = times_covariance(np.random.default_rng(0).standard_normal((count, width)))
    for _ in range(_ROUNDS):
        basis = np.ascontiguousarray(np.linalg.qr(products.T)[0].T)
        products = times_covariance(basis)
    variances, turn = np.linalg.eigh(np.einsum("ai,bi->ab", basis, products))
    return variances.clip(0), np.einsum("ab,ai->bi", turn, basis)
