"""Which images a model has learnt from, so that a score on them is not taken for a test."""

from __future__ import annotations

import numpy as np

from timlcy._data.dataset import Dataset
from timlcy._data.fingerprints import BYTES, fingerprints
from timlcy._model.lessons import Lessons
from timlcy._model.model import Model, TrainedOn

_MOST_RECORDED = 256  # Of more images, a sample stands for all.


def record_training(model: Model, images: Dataset) -> None:
    count = len(images)
    size = min(count, _MOST_RECORDED)
    sample = images.subset(images.picks[np.arange(size, dtype=np.int64) * count // size])
    model.trained_on = TrainedOn(count, b"".join(sorted(filter(None, fingerprints(sample)))))


def count_learnt(model: Model, images: Dataset) -> tuple[int, bool]:
    """How many of the images it was trained on or taught, and whether that is exact."""
    if (lessons := Lessons.of(model)) and "fingerprints" in lessons.tensors:
        kept = lessons.tensors["fingerprints"]
        joined, total = kept.stored_span(0, kept.size).tobytes(), kept.size // BYTES
    elif model.trained_on:
        total, joined = model.trained_on
    else:
        return 0, True
    recorded = {joined[start : start + BYTES] for start in range(0, len(joined), BYTES)}
    found = [key for key in fingerprints(images) if key in recorded]
    if total <= max(len(joined) // BYTES, _MOST_RECORDED):
        return len(found), True
    return min(round(len(set(found)) * total / max(len(recorded), 1)), len(images)), False
