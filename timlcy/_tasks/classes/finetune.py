"""A classifier's new head."""

from __future__ import annotations

import numpy as np

from timlcy._model.model import Model
from timlcy._support.types import Array
from timlcy._tasks.linear_head import PRIOR, LinearHead
from timlcy._tasks.objective import objective_for
from timlcy.layers import Layer, SoftmaxCost


class ClassesHead(LinearHead):
    outputs_are = "classes"

    def last_layer(self) -> Layer:
        return SoftmaxCost()

    def name_outputs(self, model: Model) -> None:
        model.classes = self.samples.classes.to_record()
        model.ignore_label = self.samples.ignore_label

    def weight_decay(self, images: int) -> float:
        return PRIOR / images

    def first_bias(self) -> Array:
        """The logarithm of how common each class is."""
        counts = self.total(objective_for(self.model, self.samples).class_counts(self.samples))
        logs = np.log((counts + 0.5) / (counts.max() + 0.5))
        return np.asarray(logs - logs.mean())


HEAD = ClassesHead
