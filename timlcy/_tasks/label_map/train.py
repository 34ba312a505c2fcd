"""Trains and scores a segmentation network."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from timlcy._data.images.decoding import DamagedImageError
from timlcy._data.labelling import Labelling, MapLabelling
from timlcy._support.log import log
from timlcy._tasks.confusion import Confusion, Tally
from timlcy._tasks.cross_entropy import CrossEntropy

if TYPE_CHECKING:
    from timlcy._data.dataset import Dataset
    from timlcy._model.model import Model
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.metric import Figures, Metric, Report, Row

_MOST_COUNTED = 200  # Maps.


class LabelMapMetric(Confusion):
    def class_figures(self, tally: Tally) -> Figures:
        return super().class_figures(tally) | {"iou": tally.iou}

    def report(self) -> Report:
        return super().report() | ({"mean_iou": self.mean_iou} if self.pairs else {})

    def mistake_headings(self) -> list[str]:
        return ["pixel accuracy", "most missed"]

    def mistakes(self, outputs: list[Floats], labels: Array) -> Iterator[Row]:
        for said, true in zip(self.decoder.best_classes(outputs).reshape(labels.shape), labels):
            counted = true != (-1 if self.ignored is None else self.ignored)
            missed = true[counted & (said != true)]
            share = 1 - len(missed) / max(counted.sum(), 1)
            yield [share, self.name_of(int(np.bincount(missed).argmax()))] if len(missed) else []


class LabelMapObjective(CrossEntropy):
    name = "label_map"
    measure, largest_batch = "pixel accuracy", 4
    longest_side = 480

    def labelling(self, dataset: Dataset) -> Labelling:
        model, (rows, columns) = self.model, self.output.size
        return MapLabelling(
            dataset, model.classes, self.decoder.classes, model.ignore_label, (rows, columns)
        )

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        return LabelMapMetric(self, labelling, top)

    def class_counts(self, dataset: Dataset) -> Array:
        """Of pixels. Of many maps, some from all over the set stand for all."""
        labelling, counts = self.labelling(dataset), np.zeros(self.decoder.classes)
        for index in dataset.picks[:: -(-len(dataset) // _MOST_COUNTED)].tolist():
            with suppress(DamagedImageError):
                counts += self.count_labels(labelling, [index])
        return counts

    @classmethod
    def take_names(cls, model: Model, dataset: Dataset) -> None:
        super().take_names(model, dataset)
        if model.ignore_label is None and "255" in [*dataset.classes.names.values()][2:]:
            log.warning(
                "255 counts as a class. If it marks unlabelled pixels, pass --ignore-label 255."
            )


OBJECTIVE = LabelMapObjective
