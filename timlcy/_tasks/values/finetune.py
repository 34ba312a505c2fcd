"""A regression's new head. It learns each value at a mean of 0 and a deviation of 1."""

from __future__ import annotations

import copy

import numpy as np

from timlcy._data.dataset import Dataset
from timlcy._data.targets import TargetDataset
from timlcy._model.model import Model
from timlcy._support.errors import DataError
from timlcy._support.text import listed
from timlcy._tasks.fitting import Total, mean_over_boards
from timlcy._tasks.linear_head import LinearHead
from timlcy.layers import Layer, SquaredErrorCost

_PRIOR = 0.5  # For each feature. A squared error never stops fitting the noise.


class ValuesHead(LinearHead):
    outputs_are, rescales_labels = "values", True

    def __init__(self, source: Model, samples: Dataset, total: Total, keeps_size: bool) -> None:
        super().__init__(source, samples, total, keeps_size)
        assert isinstance(samples, TargetDataset)
        values = samples.targets[samples.picks].astype(np.float64)
        self._mean = mean_over_boards(total, values.mean(0), len(values))
        variance = mean_over_boards(total, np.square(values - self._mean).mean(0), len(values))
        self._deviation = np.sqrt(variance)
        if not variance.any():
            raise DataError(
                f"every training image of {samples.source} has the same {listed(self.names)}, "
                "so there is nothing to learn"
            )

    def last_layer(self) -> Layer:
        return SquaredErrorCost()

    def weight_decay(self, images: int) -> float:
        """The loss is a mean over the outputs, each of which has its own prior."""
        return _PRIOR * self.storage.width / images / len(self.names)

    def to_train_on(self, part: Dataset) -> Dataset:
        assert isinstance(part, TargetDataset)
        scaled, divisor = copy.copy(part), np.where(self._deviation, self._deviation, 1)
        scaled.targets = ((part.targets - self._mean) / divisor).astype(np.float32)
        return scaled

    def finish(self) -> None:
        store = self.model.store
        weight, bias = (self.first.parameters[role] for role in ("weight", "bias"))
        store.assign(
            {
                weight: store[weight].read() * self._deviation[:, None],
                bias: store[bias].read() * self._deviation + self._mean,
            }
        )


HEAD = ValuesHead
