"""Settings that train well, for when the user names none."""

from __future__ import annotations

import math

from timlcy._data.dataset import Dataset
from timlcy._model.model import Model
from timlcy._support import checks
from timlcy._tasks.objective import objective_class
from timlcy._training.optimizers import SGD, Adam
from timlcy.layers import BatchNorm
from timlcy.schedules import Cosine

_RATES = {"adam": 3e-3, "sgd": 5e-2}  # At their peak, from fresh weights.
_FROM_TRAINED = 1 / 15
_WIDE, _DEEP = 800, 4  # LeNet's most inputs of one neuron, and its layers.
_WARM_UP = 0.1  # Of all steps.
_SMALL_IMAGE = 3 * 64 * 64


def batch_size(model: Model, samples: Dataset) -> int:
    """Small sets get small batches, and so enough steps to learn in."""
    by_size = 64 if math.prod(model.input.shape) <= _SMALL_IMAGE else 16
    most = objective_class(samples.task).largest_batch or by_size
    return min(most, max(len(samples) // 32, 8), len(samples))


def rate(name: str, model: Model) -> float:
    """Without normalisation, an update's effect adds up over a neuron's inputs and over layers."""
    graph = model.graph
    normalised = any(isinstance(node.layer, BatchNorm) for node in graph.nodes.values())
    widths = [need.fan_in for need in graph.parameters.values() if need.fan_in]
    share = 1 if normalised else min(_WIDE / max([_WIDE, *widths]), _DEEP / max(_DEEP, len(widths)))
    return _RATES[name] * min(share, 1 if model.untrained else _FROM_TRAINED)


def optimizer(name: str, peak: float, steps: int, weight_decay: float = 0) -> SGD | Adam:
    schedule = Cosine(peak, steps, warmup=int(steps * _WARM_UP))
    if name == "sgd":
        return SGD(schedule, momentum=0.9, weight_decay=weight_decay)
    return Adam(schedule, weight_decay=weight_decay)


def steps(samples: int, batch_size: int, epochs: int) -> int:
    return checks.integer("epochs", epochs) * math.ceil(samples / batch_size)
