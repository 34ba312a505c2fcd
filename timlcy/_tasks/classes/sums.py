"""All that is kept of a classifier's images: each class's count and mean, and one scatter matrix.

The features have length 1. The matrix is symmetric, so only its lower triangle is held, by rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from timlcy._storage.sources import PIECE, InMemory, Source
from timlcy._support.types import Array

_BLOCK = 2**14  # Values of the matrix that are worked on at a time.


class Sums:
    """Plain sums in float64, which add up across lessons and boards by their `arrays`."""

    def __init__(self, width: int, classes: Sequence[str]) -> None:
        self._width, self._places = width, {name: place for place, name in enumerate(classes)}
        self.counts = np.zeros(len(classes))
        self.totals = np.zeros((len(classes), width))
        self.products = np.zeros(triangle_size(width))  # Of every two features, over all classes.

    def arrays(self) -> list[Array]:
        return [self.counts, self.totals, self.products]

    def add_images(
        self, features: Array, names: Sequence[str], old_names: Sequence[str | None]
    ) -> None:
        """An image with an old name moves from that class. Its products are counted already."""
        self._count(names, features, np.ones(len(names)))
        self._count(old_names, features, -np.ones(len(names)))
        fresh = features[np.array([name is None for name in old_names])]
        self._add_products(fresh, fresh)

    def add_saved(self, classes: Sequence[str], tensors: Mapping[str, Source]) -> None:
        """Add what `tensors` gave for these classes."""
        counts, means = (tensors[key].read().astype(np.float64) for key in ("counts", "means"))
        self._count(classes, means, counts)
        self._add_products(means * counts[:, None], means)
        for start in range(0, self.products.size, PIECE):
            stop = min(start + PIECE, self.products.size)
            self.products[start:stop] += tensors["scatter"].span(start, stop)

    def tensors(self) -> dict[str, Source]:
        """Use the sums up. Unlike raw products, means and scatter lose nothing much in float32."""
        means = self.totals / np.maximum(self.counts, 1)[:, None]
        self._add_products(self.totals, -means)
        arrays = {"counts": self.counts, "means": means, "scatter": self.products}
        return {name: InMemory(values) for name, values in arrays.items()}

    def _count(self, names: Sequence[str | None], features: Array, times: Array) -> None:
        """Count each row so many times in its class. A class that is gone takes nothing."""
        for name, row, count in zip(names, features, times):
            if name in self._places:
                self.counts[self._places[name]] += count
                self.totals[self._places[name]] += count * row

    def _add_products(self, left: Array, right: Array) -> None:
        """Add the outer product of each row of `left` with its row of `right`."""
        for rows, span, in_triangle in _blocks(self._width):
            block = np.einsum("ni,nj->ij", left[:, rows], right[:, : rows.stop])
            self.products[span] += block[in_triangle]


def triangle_size(width: int) -> int:
    return width * (width + 1) // 2


def full_matrix(triangle: Source, width: int) -> Array:
    matrix = np.empty((width, width))
    for row in range(width):
        values = triangle.span(triangle_size(row), triangle_size(row + 1))
        matrix[row, : row + 1] = matrix[: row + 1, row] = values
    return matrix


def _blocks(width: int) -> Iterator[tuple[slice, slice, Array]]:
    """Yield some rows, their place in the triangle, and which of their values lie in it."""
    step = max(_BLOCK // width, 1)
    for first in range(0, width, step):
        stop = min(first + step, width)
        span = slice(triangle_size(first), triangle_size(stop))
        yield slice(first, stop), span, np.tri(stop - first, stop, first, bool)
