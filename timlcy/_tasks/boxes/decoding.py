"""Reads a detector's outputs for one image. The loops are in `_kernels/box_decoding.pyx`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from timlcy import _kernels
from timlcy._support.errors import FormatError
from timlcy._support.types import Array, Floats
from timlcy._tasks.decoder import not_finite_error

if TYPE_CHECKING:
    from timlcy._model.detectors import Detector
    from timlcy._model.detectors.box_format import BoxFormat

_LEAST_SCORE = 1e-30  # A cell that scores exactly 0 is no box, whatever the caller's least score.
_READERS: WeakKeyDictionary[Detector, Any] = WeakKeyDictionary()


class Found(NamedTuple):
    """The boxes of one image, best first."""

    classes: Array
    scores: Floats
    boxes: Floats  # Left, top, right and bottom, as shares of the input.

    def picked(self, rows: Array) -> Found:
        return Found(self.classes[rows], self.scores[rows], self.boxes[rows])


def kernels(module: str = "boxes") -> Any:
    return _kernels._compiled(f"{_kernels.isa()}.{module}")


def reader_for(form: BoxFormat) -> Any:
    """The kernel's `Reader` of this format."""
    try:
        return kernels("box_decoding").Reader(form)
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(
            f"the model's record of its boxes is damaged: {error}. Import the original file again."
        ) from None


def decode(
    detector: Detector, outputs: Sequence[Floats], image: int, score: float, overlap: float
) -> Any:
    """The kernel's `Boxes` for one image of a batch. They are valid only while the outputs are."""
    if not (reader := _READERS.get(detector)):
        reader = _READERS[detector] = reader_for(detector.format)
    if (boxes := reader.read(outputs, image, max(score, _LEAST_SCORE), overlap)) is None:
        raise not_finite_error()
    return boxes


def first_of_each_class(rows: Array, classes: Array, most: int) -> Array:
    """The rows, in their order, less those that follow the first `most` of their class."""
    if len(rows) <= most:
        return rows
    order = np.argsort(classes[rows], kind="stable")
    grouped = classes[rows[order]]
    ranks = np.arange(len(rows)) - np.searchsorted(grouped, grouped)
    return rows[np.sort(order[ranks < most])]
