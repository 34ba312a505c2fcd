"""A multi-label classifier's new head."""

from __future__ import annotations

import numpy as np

from timlcy._data.labelling import Framing
from timlcy._model.model import Model
from timlcy._support.types import Array
from timlcy._tasks.fitting import mean_over_boards
from timlcy._tasks.linear_head import PRIOR, LinearHead
from timlcy._tasks.objective import objective_for
from timlcy.layers import Layer, Sigmoid


class LabelsHead(LinearHead):
    outputs_are = "labels"

    def last_layer(self) -> Layer:
        return Sigmoid()

    def name_outputs(self, model: Model) -> None:
        names = self.names
        model.classes = names if len(names) > 1 else [f"no {names[0]}", *names]
        model.set_task("labels")

    def weight_decay(self, images: int) -> float:
        """The loss is a mean over the outputs, each of which has its own prior."""
        return PRIOR / images / len(self.names)

    def first_bias(self) -> Array:
        """The logit of how common each label is."""
        labelling = objective_for(self.model, self.samples).labelling(self.samples)
        multi_hot = labelling.read(self.samples.picks.tolist(), Framing())
        count = len(multi_hot)
        share = mean_over_boards(self.total, (multi_hot.sum(0) + 0.5) / (count + 1), count)
        return np.log(share / (1 - share))


HEAD = LabelsHead
