"""A regression learns its targets at a mean of 0 and a deviation of 1, whatever their units."""

from __future__ import annotations

import copy

import numpy as np

from timlcy._data.data import Data
from timlcy._data.targets import TargetDataset
from timlcy._model.model import Model
from timlcy._support.errors import DataError
from timlcy._support.text import listed
from timlcy._training.fleet.alone import Fleet
from timlcy.layers._base import Node


class TargetScale:
    """`data` is a copy with the scaled targets."""

    def __init__(self, data: Data, ranks: Fleet) -> None:
        train = data.train
        assert isinstance(train, TargetDataset)
        values = train.targets[train.picks].astype(np.float64)
        self._mean = ranks.mean_over_data(values.mean(0), len(values))
        variance = ranks.mean_over_data(np.square(values - self._mean).mean(0), len(values))
        self._deviation = np.sqrt(variance)
        if not variance.any():
            raise DataError(
                f"every training image of {train.source} has the same "
                f"{listed(train.classes.names.values())}, so there is nothing to learn"
            )
        parts = {"train": train, "val": data.val}
        self.data = Data({k: self._scaled(p) for k, p in parts.items() if p}, 0, hold_out=0)

    def _scaled(self, part: object) -> TargetDataset:
        assert isinstance(part, TargetDataset)
        same, divisor = copy.copy(part), np.where(self._deviation, self._deviation, 1)
        same.targets = ((part.targets - self._mean) / divisor).astype(np.float32)
        return same

    def undo_in(self, model: Model, head: Node) -> None:
        """The trained head then gives the targets' own units."""
        weight, bias = (head.parameters[role] for role in ("weight", "bias"))
        model.store.assign(
            {
                weight: model.store[weight].read() * self._deviation[:, None],
                bias: model.store[bias].read() * self._deviation + self._mean,
            }
        )
