"""Chooses the inputs on which a model is calibrated and checked, from whatever the user has."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from timlcy._data.data import Data, read_data
from timlcy._data.dataset import Dataset
from timlcy._data.discovery import UnlabelledError
from timlcy._data.feed import DatasetFeed
from timlcy._data.images.preprocessing import Layout, Preprocessing, input_layout
from timlcy._data.tree import images_under, is_image
from timlcy._model.model import Model
from timlcy._runtime.session import Session
from timlcy._support.errors import DataError
from timlcy._support.files import PathLike, as_path
from timlcy._support.log import log
from timlcy._support.progress import Monitor
from timlcy._support.types import Array

_MOST_SEARCHED, _MOST_CALIBRATED, _MOST_COMPARED = 4096, 256, 64
_LEAST_CALIBRATED = 32  # Near-copies make up this number.
_FEW = 8  # Fewer different samples than this do not show how far a map can reach.
# Two pictures are near-copies if no cell of a grid differs by more than this share of the range.
_GRID, _NEAR = 16, 0.05
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def opened(path: PathLike, model: Model, **options: Any) -> Data | Dataset:
    """What `open_data` finds there, or else the bare images."""
    source = as_path(path)
    if os.path.isfile(source) and is_image(source):
        return Dataset.of_images(source, [source])
    # Only the model shows that a list's numbers are measurements.
    task = model.task if model.is_regression and model.classes else None
    try:
        return read_data(source, task=task, **options)
    except UnlabelledError:
        return Dataset.of_images(source, list(images_under(source)))


class Samples:
    """Inputs from all over the data, in batches of the graph's own size.

    A fixed camera mostly sees one empty scene. Near-copies therefore come last, so that the busy
    frames are found, and decide whether the int8 model is good enough.
    """

    def __init__(self, session: Session, data: Dataset | Any, monitor: Monitor) -> None:
        self._model = model = session.model
        self._source: DatasetFeed | Array
        if isinstance(data, Dataset):
            self._source = DatasetFeed(model, data.unlabelled())
            images = data.images
            has_pixels = isinstance(images, list) or images.dtype == np.uint8
        else:
            data = self._source = session.checked_inputs(data)
            has_pixels = data.dtype == np.uint8
        layout = input_layout(model)
        # Only for pictures is it known how much counts as a difference, and what others may come.
        self._layout = layout if has_pixels and layout and layout.channels in (1, 3) else None
        size = model.graph.input.shape[0]
        self._batches = np.arange(len(data) // size * size).reshape(-1, size)
        different, copies = self._search(monitor)
        self._picks = [*different, *copies][: max(len(different), _LEAST_CALIBRATED)]
        self.compared = min(len(self._picks), max(len(different), _FEW), _MOST_COMPARED)
        self._made_up = max(_FEW - len(different), 0)
        if len(self._picks) < _FEW and not self._layout:
            log.warning(
                "Calibrating on only %d sample(s), so others may go out of range and be misread. "
                "Some dozens are safer.",
                len(self._picks),
            )

    def __len__(self) -> int:
        return len(self._picks)

    def to_calibrate(self) -> Iterator[Array]:
        """Every sample. Made-up pictures follow if the real ones are too few, or too alike."""
        yield from self._read(self._picks)
        if self._layout:
            for seed in range(self._made_up):
                yield self._as_input(_made_up_pixels(self._model, self._layout, seed))

    def to_compare(self) -> Iterator[Array]:
        return self._read(self._picks[: self.compared])

    def _read(self, picks: list[int]) -> Iterator[Array]:
        for pick in picks:
            if (batch := self._batch(pick)) is None:
                raise DataError("an image was damaged or removed while the model was quantised")
            yield batch

    def _batch(self, pick: int) -> Array | None:
        """A batch, or None if it has a damaged image."""
        source, picks = self._source, self._batches[pick]
        x = source.batch(picks, None).x if isinstance(source, DatasetFeed) else source[picks]
        return x if len(x) == len(picks) else None

    def _as_input(self, pixels: Array) -> Array:
        is_fed = isinstance(self._source, DatasetFeed)
        return Preprocessing(self._model).normalised(pixels) if is_fed else pixels

    def _search(self, monitor: Monitor) -> tuple[list[int], list[int]]:
        """The batches that differ from all before them, and those that are near-copies."""
        # In this order, the first so many are always spread evenly over the data.
        order = np.argsort(np.arange(len(self._batches)) * _GOLDEN_RATIO % 1)[:_MOST_SEARCHED]
        different, copies, thumbnails = list[int](), list[int](), list[Array]()
        least, largest, near = np.inf, -np.inf, self._layout and _NEAR * self._range_of_pixels()
        with monitor.stage("choosing images", len(order)) as advance:
            for done, pick in enumerate(order.tolist(), 1):
                if (x := self._batch(pick)) is not None:
                    least, largest = np.minimum(least, x.min()), np.maximum(largest, x.max())
                    if self._layout:
                        small = _thumbnail(self._layout, x[:1])
                        if thumbnails and np.abs(thumbnails - small).max(1).min() <= near:
                            copies.append(pick)
                        else:
                            different.append(pick)
                            thumbnails.append(small)
                    else:
                        different.append(pick)
                if len(different) == _MOST_CALIBRATED:
                    break
                advance(done)
        if not different:
            raise DataError("there is nothing to calibrate on: give some dozens of typical samples")
        if least == largest:
            raise DataError(
                "the input has one value throughout the calibration data, which says nothing of "
                "its range. Give samples like those that the model will see."
            )
        return different, copies

    def _range_of_pixels(self) -> float:
        """How far white lies from black in the input."""
        black = np.zeros((1, *self._model.input.shape), np.uint8)
        return float(np.abs(self._as_input(black + 255) - self._as_input(black)).max())


def _thumbnail(layout: Layout, x: Array) -> Array:
    """The mean of each cell of a coarse grid. Cells of at least 4 x 4 pixels average out noise."""
    cells = layout.frames(x)[0].astype(np.float32)
    for side in layout.size:
        count = min(_GRID, -(-side // 4))
        edges = np.arange(count + 1) * side // count
        cells = np.add.reduceat(cells, edges[:-1], 0) / np.diff(edges)[:, None, None]
        cells = cells.swapaxes(0, 1)
    return cells.astype(np.float32).ravel()


def _made_up_pixels(model: Model, layout: Layout, seed: int) -> Array:
    """A batch of overlapping rectangles of all sizes, as uint8 in the model's input shape.

    This is the dead leaves model. It has a photo's edges and contrast at every scale, so it drives
    a network's maps about as far as photos do.
    """
    random = np.random.default_rng(seed)
    x = np.zeros((model.graph.input.shape[0], *model.input.shape), np.uint8)
    frames, size = layout.frames(x), np.array(layout.size)
    for count in range(1, 1000):
        half = size * random.uniform(0.1, 1, 2) / count**0.7
        centre = size * random.random(2)
        (top, left), (bottom, right) = (
            np.maximum(centre + s * half, 0).astype(int) for s in (-1, 1)
        )
        colour = random.uniform(0, 255) + random.normal(0, 40, layout.channels)
        frames[:, top:bottom, left:right] = colour.clip(0, 255)
    return x
