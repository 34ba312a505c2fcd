"""Trains and scores a multi-label classifier."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from timlcy._data.targets import TargetLabelling
from timlcy._tasks.confusion import Confusion
from timlcy._tasks.cross_entropy import CrossEntropy
from timlcy._tasks.decoder import decoder_of
from timlcy._tasks.labels.predict import PRESENT
from timlcy._tasks.metric import Metric, Row
from timlcy._tasks.scores import ScoresDecoder

if TYPE_CHECKING:
    from timlcy._data.dataset import Dataset
    from timlcy._data.labelling import Labelling
    from timlcy._model.model import Model
    from timlcy._model.outputs import Output
    from timlcy._support.types import Array, Floats


class LabelsMetric(Confusion):
    check_plot = Metric.check_plot  # Marks have no pairs of classes to draw.

    def mistake_headings(self) -> list[str]:
        return ["labels", "missed", "added"]

    def mistakes(self, outputs: list[Floats], labels: Array) -> Iterator[Row]:
        first = self.decoder.classes - self.decoder.output.width

        def names(marks: Array) -> str:
            return ";".join(map(self.name_of, (np.flatnonzero(marks) + first).tolist()))

        for scores, true in zip(self.decoder.each_place(outputs), labels > PRESENT):
            said = scores[first:] > PRESENT
            is_right = (said == true).all()
            yield [] if is_right else [names(true), names(true & ~said), names(said & ~true)]


class LabelsObjective(CrossEntropy):
    name = "labels"

    @classmethod
    def suits(cls, model: Model, output: Output) -> bool:
        """Any output will do that gives each class of an image a probability of its own."""
        decoder = decoder_of(model, output)
        return isinstance(decoder, ScoresDecoder) and decoder.independent and not output.size

    def labelling(self, dataset: Dataset) -> Labelling:
        width = self.output.width
        return TargetLabelling(dataset, (self.model.classes or [])[-width:] or None, width)

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        return LabelsMetric(self, labelling, top)


OBJECTIVE = LabelsObjective
