"""A Gaussian for each place of the image. The places of one cell share a covariance.

An image's features are an array of (views, cells, features, places). Its views are the image as it
is and shaken copies, which together count as one image. All statistics are sums about one mean, so
those of lessons and of boards add up, and those of a fold can be taken out again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from timlcy._storage.sources import InMemory, Source
from timlcy._support.types import Array, Floats

# Each cell's covariance is blended with the mean of all cells', which weighs as so many images.
# The results on the inspection sets are flat from 2 to 32.
_PRIOR_IMAGES = 8
_RIDGE = 0.01  # Of the mean variance. It is added to the diagonal of that mean covariance.
_JITTER = 1e-3  # The same, to let a singular covariance be factorised for the file.


class Gaussians:
    """`mean` is (cells, features, places). `scatter` sums each cell's products about it."""

    def __init__(self, count: float, mean: Floats) -> None:
        self.count, self.mean = count, mean
        self.scatter = np.zeros((len(mean), mean.shape[1], mean.shape[1]), np.float32)

    def add(self, images: Floats) -> None:
        """Add the products of these images, as (images, views, ...). The count stays as it is."""
        views, places = images.shape[1], self.mean.shape[2]
        for cell, (mean, scatter) in enumerate(zip(self.mean, self.scatter)):
            rows = (images[:, :, cell] - mean).swapaxes(2, 3).reshape(-1, len(mean))
            scatter += rows.T @ rows / (views * places)

    def add_saved(self, count: float, mean: Floats, factors: Source) -> None:
        """Add the products of earlier lessons, which `factors` made about their own mean."""
        lower, size = np.tril_indices(mean.shape[1]), factors.shape[1]
        factor = np.zeros_like(self.scatter[0])
        for cell, scatter in enumerate(self.scatter):
            factor[lower] = factors.span(cell * size, (cell + 1) * size)
            covariance = factor @ factor.T
            covariance -= _diagonal(covariance, _JITTER / (1 + _JITTER))
            scatter += count * (covariance + _products(mean[cell] - self.mean[cell]))

    def factors(self) -> Source:
        """The covariances for the file, as the lower triangles of their Cholesky factors.

        A factor survives float16 well, and its square can never have a negative variance.
        """
        lower = np.tril_indices(self.mean.shape[1])
        rows = np.empty((len(self.mean), len(lower[0])), np.float16)
        for row, scatter in zip(rows, self.scatter):
            covariance = scatter.astype(np.float64) / self.count
            row[:] = np.linalg.cholesky(covariance + _diagonal(covariance, _JITTER))[lower]
        return InMemory(rows, "float16")

    def without(self, count: int, blocks: Iterable[Floats]) -> Gaussians:
        """The statistics less those of `count` of their images, which come in blocks."""
        rest = Gaussians(self.count - count, self.mean)
        shift = np.zeros_like(self.mean)
        for images in blocks:
            rest.add(images)
            shift -= (images.mean(1).sum(0) - len(images) * self.mean) / rest.count
        np.subtract(self.scatter, rest.scatter, out=rest.scatter)
        for scatter, its_shift in zip(rest.scatter, shift):
            scatter -= rest.count * _products(its_shift)
        rest.mean = self.mean + shift
        return rest

    def into_whitening(self) -> Floats:
        """For each cell, the matrix that makes Mahalanobis distances plain lengths.

        The matrices are written over the scatter, so that no second array of that size is needed.
        """
        freedom = max(self.count - 1, 1)
        prior = self.scatter.mean(0, np.float64) / freedom
        prior += _diagonal(prior, _RIDGE)
        for scatter in self.scatter:
            covariance = (scatter + _PRIOR_IMAGES * prior) / (freedom + _PRIOR_IMAGES)
            scatter[...] = np.linalg.inv(np.linalg.cholesky(covariance))
        return self.scatter

    def into_scores(self, blocks: Iterable[Floats]) -> Iterator[float]:
        """Each image's largest distance, as a mean over its views. It uses the scatter up."""
        whitening = self.into_whitening()
        for images in blocks:
            for image in images:
                squares = np.square(whitening @ (image - self.mean)).sum(2)
                yield float(np.sqrt(squares.max((1, 2))).mean())


def _products(offsets: Floats) -> Floats:
    """The mean product of a cell's (features, places), over its places."""
    return offsets @ offsets.T / offsets.shape[1]


def _diagonal(covariance: Array, share: float) -> Array:
    """This share of the mean variance, on a diagonal. It is above 0 even if nothing varies."""
    variance = max(share * covariance.trace() / len(covariance), 1e-9)
    return np.eye(len(covariance), dtype=covariance.dtype) * variance
