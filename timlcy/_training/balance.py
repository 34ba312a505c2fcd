"""How common each class is, and the weights that make all count alike."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from timlcy._data.dataset import Dataset
from timlcy._data.images.decoding import DamagedImageError
from timlcy._data.labelling import ClassLabelling, Framing
from timlcy._model.model import Model
from timlcy._model.task_table import TASKS
from timlcy._support.errors import ArgumentError
from timlcy._support.types import Array, Floats
from timlcy._tasks.objective import objective_for
from timlcy._training.fleet.alone import Fleet

_MOST_MAPS = 200  # Of more, some from all over the set stand for all.


def class_counts(model: Model, samples: Dataset | None, ranks: Fleet) -> Array:
    """Of images, or of pixels, for each of the model's classes, over all of the fleet's data."""
    counts = np.zeros(model.class_count(model.scored_output()))
    for labels in _labels(model, samples) if samples else ():
        counts += np.bincount(labels, minlength=len(counts))
    if ranks.is_federated:
        counts = np.sum(ranks.gather("the classes' counts", counts.tolist()), 0)
    return counts


def _labels(model: Model, samples: Dataset) -> Iterator[Array]:
    labelling = objective_for(model, samples).labelling(samples)
    assert isinstance(labelling, ClassLabelling)
    picks = samples.picks.tolist()
    maps = ([index] for index in picks[:: -(-len(picks) // _MOST_MAPS)])
    for some in maps if samples.task == "label_map" else [picks]:
        with suppress(DamagedImageError):
            labels = labelling.read(some, Framing()).ravel()
            yield labels if labelling.ignored is None else labels[labels != labelling.ignored]


def class_weights(model: Model, samples: Dataset, ranks: Fleet) -> Floats:
    if samples.task not in ("classes", "label_map"):
        raise ArgumentError(
            f"--balance weighs classes, but {samples.source} has {TASKS[samples.task].gives}. "
            "Leave it out."
        )
    counts = class_counts(model, samples, ranks)
    # A class that was not counted may yet be in a map that was passed over.
    return (counts[counts > 0].mean() / np.where(counts, counts, counts.max())).astype(np.float32)
