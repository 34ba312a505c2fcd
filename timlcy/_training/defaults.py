"""Settings that train well, for when the user names none."""

from __future__ import annotations

import math
from typing import NamedTuple

from timlcy._data.dataset import Dataset
from timlcy._model.model import Model
from timlcy._tasks.objective import objective_class
from timlcy._training.optimizers import SGD, Adam, Optimizer
from timlcy.layers import BatchNorm
from timlcy.schedules import Cosine

EPOCHS = 10
RATES = {"adam": 3e-3, "sgd": 5e-2}  # At their peak, from fresh weights.
_FROM_TRAINED = 1 / 15
_WIDE, _DEEP = 800, 4  # LeNet's most inputs of one neuron, and its layers.
_WARM_UP = 0.1  # Of all steps.
_SMALL_IMAGE = 3 * 64 * 64


def batch_size(model: Model, samples: Dataset) -> int:
    """The usual batch size. Small sets get small batches, and so enough steps to learn in."""
    by_size = 64 if math.prod(model.input.shape) <= _SMALL_IMAGE else 16
    most = objective_class(samples.task).largest_batch or by_size
    return min(most, max(len(samples) // 32, 8), len(samples))


def rate(name: str, model: Model) -> float:
    """The usual peak rate. Without normalisation it is lower, as updates add up over layers."""
    graph = model.graph
    normalised = any(isinstance(node.layer, BatchNorm) for node in graph.nodes.values())
    widths = [need.fan_in for need in graph.parameters.values() if need.fan_in]
    share = 1 if normalised else min(_WIDE / max([_WIDE, *widths]), _DEEP / max(_DEEP, len(widths)))
    return RATES[name] * min(share, 1 if model.untrained else _FROM_TRAINED)


class Schedule(NamedTuple):
    batch_size: int
    epochs: int
    steps: int
    optimizer: Optimizer


def schedule(
    samples: int,
    *,
    batch_size: int,
    epochs: int,
    rate: float,
    weight_decay: float = 0,
    optimizer: str = "adam",
) -> Schedule:
    """A run whose rate warms up to `rate`, and then falls along half a cosine."""
    steps = epochs * math.ceil(samples / batch_size)
    rates = Cosine(rate, steps, warmup=int(steps * _WARM_UP))
    if optimizer == "sgd":
        return Schedule(batch_size, epochs, steps, SGD(rates, 0.9, weight_decay))
    return Schedule(batch_size, epochs, steps, Adam(rates, weight_decay=weight_decay))
