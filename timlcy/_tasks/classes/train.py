"""Trains and scores a classifier."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING

from timlcy._data.classes import places_of
from timlcy._data.labelling import ClassLabelling, Labelling
from timlcy._model.lessons import UNKNOWN
from timlcy._model.task_table import TASKS
from timlcy._tasks.confusion import Confusion
from timlcy._tasks.cross_entropy import CrossEntropy

if TYPE_CHECKING:
    from timlcy._data.dataset import Dataset
    from timlcy._model.model import Model
    from timlcy._model.outputs import Output
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.metric import Metric, Row


class ClassesMetric(Confusion):
    def mistake_headings(self) -> list[str]:
        return ["label", "predicted", "score"]

    def mistakes(self, outputs: list[Floats], labels: Array) -> Iterator[Row]:
        for scores, true in zip(self.decoder.each_place(outputs), labels.ravel().tolist()):
            said = int(scores.argmax())
            is_right = true in (said, self.ignored)
            yield [] if is_right else [self.name_of(true), self.name_of(said), float(scores[said])]


class ClassesObjective(CrossEntropy):
    name = "classes"

    @classmethod
    def suits(cls, model: Model, output: Output) -> bool:
        """A multi-label classifier can be scored on one label an image too."""
        return TASKS[output.task].scores_each == "image"

    def labelling(self, dataset: Dataset) -> Labelling:
        known = self.model.classes
        if known and len(known) == 2 and UNKNOWN in known:
            dataset = _as_one_class_or_unknown(dataset, known[known[0] == UNKNOWN])
        return ClassLabelling(dataset, known, self.decoder.classes, self.model.ignore_label)

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        return ClassesMetric(self, labelling, top)

    def useful_top(self, top: int) -> int:
        return top if top < self.decoder.classes else 1

    def class_counts(self, dataset: Dataset) -> Array:
        return self.count_labels(self.labelling(dataset), dataset.picks.tolist())


def _as_one_class_or_unknown(dataset: Dataset, taught: str) -> Dataset:
    """Rename all other classes "unknown", which is all that a model of one class can call them."""
    names = dataset.classes.names
    if not (good := places_of(names.values(), [taught])):
        return dataset
    same = copy.copy(dataset)
    same.classes = dataset.classes._replace(
        names={label: name if name in good else UNKNOWN for label, name in names.items()}
    )
    return same


OBJECTIVE = ClassesObjective
