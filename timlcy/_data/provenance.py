"""Records which images a model has learnt from, so that a score on them is not taken for a test."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from timlcy._data.dataset import Dataset
from timlcy._data.fingerprints import BYTES, fingerprints
from timlcy._model.lessons import Lessons
from timlcy._model.model import Model, TrainedOn

# A model lists up to this many images, in 16 letters each. Of more, it lists a sample.
_MOST_LISTED, _SAMPLE = 8192, 256


class Learnt(NamedTuple):
    """The fingerprints of all of the `images` that a model has learnt, or of a sample."""

    fingerprints: frozenset[bytes] = frozenset()
    images: int = 0

    @property
    def is_complete(self) -> bool:
        return self.images <= len(self.fingerprints)


def trained_images(model: Model) -> Learnt:
    """The images on which the model was trained, and which may have shaped its trunk."""
    if not model.trained_on:
        return Learnt()
    count, joined = model.trained_on
    keys = frozenset(joined[start : start + BYTES] for start in range(0, len(joined), BYTES))
    # Copies and unreadable files may count without adding a fingerprint.
    return Learnt(keys, count if count > max(len(joined) // BYTES, _SAMPLE) else len(keys))


def learnt_images(model: Model) -> Learnt:
    """Those, and the images that its head was taught."""
    trained, lessons = trained_images(model), Lessons.of(model)
    if not lessons:
        return trained
    keys = trained.fingerprints | lessons.images(model.classes).keys()
    return Learnt(keys, max(len(keys), trained.images))


def record_training(model: Model, images: Dataset, before: Learnt) -> None:
    """Record that the model has now learnt these images, besides those that it had `before`."""
    count, old = len(images), before.fingerprints
    if count > _MOST_LISTED:
        images = images.subset(images.picks[np.arange(_SAMPLE, dtype=np.int64) * count // _SAMPLE])
    new = set(filter(None, fingerprints(images)))
    keys = sorted(new | old)
    # The earlier images that are not listed are as likely to be among the new as those that are.
    others = before.images * len(old - new) // max(len(old), 1)
    total = (count if count > _MOST_LISTED else len(new)) + others
    listed = keys if total <= _MOST_LISTED else keys[:: -(-len(keys) // _SAMPLE)]
    model.trained_on = TrainedOn(total, b"".join(listed)) if keys else None


def count_learnt(model: Model, images: Dataset) -> tuple[int, bool]:
    """How many of the images the model has learnt, and whether that is exact."""
    learnt = learnt_images(model)
    if not learnt.fingerprints:
        return 0, True
    found = [key for key in fingerprints(images) if key in learnt.fingerprints]
    if learnt.is_complete:
        return len(found), True
    return min(
        round(len(set(found)) * learnt.images / len(learnt.fingerprints)), len(images)
    ), False
