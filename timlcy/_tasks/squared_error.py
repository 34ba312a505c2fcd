"""Trains and scores an output against real numbers of its own shape, by the mean squared error."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._primitives import losses
from timlcy._runtime.training_engine import Targets
from timlcy._storage.sources import PIECE
from timlcy._support import checks
from timlcy._tasks.metric import Metric
from timlcy._tasks.objective import Objective

if TYPE_CHECKING:
    from timlcy._data.labelling import Labelling
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.views import View
    from timlcy._support.types import Array, Floats


class SquaredError(Objective):
    """Any output can be trained so, given arrays as its targets."""

    def loss(self, builder: Builder, x: View, class_weights: Floats | None) -> losses.Loss:
        return losses.squared_error(builder, x)

    def truth(self, labels: Any, samples: int) -> Array:
        return self.in_rows(checks.real_array("labels", labels), self.output.shape, samples)

    def targets(self, labels: Any, samples: int, class_weights: Floats | None) -> Targets:
        count = samples * math.prod(self.output.shape)
        return Targets([self.truth(labels, samples)], self.weight / count)

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        return MeanSquaredError(self, labelling)


class MeanSquaredError(Metric):
    objective: SquaredError

    def add(self, outputs: list[Floats], labels: Array, samples: int) -> None:
        truth = self.objective.truth(labels, samples).ravel()
        found = outputs[self.objective.decoder.position].ravel()
        for start in range(0, len(truth), PIECE):
            errors = found[start : start + PIECE] - truth[start : start + PIECE]
            self.loss_sum += float(np.square(errors, dtype=np.float64).sum())
        self.terms += truth.size
