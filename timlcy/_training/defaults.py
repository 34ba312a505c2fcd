"""Settings that train well, for when the user names none."""

from __future__ import annotations

import math

from timlcy import _checks
from timlcy._data.dataset import Dataset
from timlcy._errors import MemoryLimitError
from timlcy._model import Model
from timlcy._network import Network
from timlcy._training.optimizers import SGD, Adam
from timlcy.schedules import Cosine

# The peak rate from fresh weights. Trained weights get a tenth of it.
_RATES = {"adam": 2e-3, "sgd": 5e-2}
_WARM_UP = 0.1  # Of all steps.
_SMALL_IMAGE = 3 * 64 * 64


def batch_size(model: Model, samples: Dataset) -> int:
    """Small sets get small batches, and so enough steps to learn in."""
    most = 4 if samples._has_maps else 64 if math.prod(model.input.shape) <= _SMALL_IMAGE else 16
    return min(most, max(len(samples) // 32, 8), len(samples))


def optimizer(
    name: str, rate: float | None, weight_decay: float, steps: int, *, pretrained: bool
) -> SGD | Adam:
    usual = _RATES[_checks.choice("the optimiser", name, _RATES)] / (10 if pretrained else 1)
    schedule = Cosine(usual if rate is None else rate, steps, warmup=int(steps * _WARM_UP))
    if name == "sgd":
        return SGD(schedule, momentum=0.9, weight_decay=weight_decay)
    return Adam(schedule, weight_decay=weight_decay)


def steps(samples: int, batch_size: int, epochs: int) -> int:
    return _checks.integer("epochs", epochs) * math.ceil(samples / batch_size)


def predictor(
    model: Model, threads: int | None, memory_limit: int | str | None, batch_size: int | None = None
) -> Network:
    """A level 3 network for many samples. Only small images gain from batches."""

    def build(size: int) -> Network:
        return Network._of(
            model, level=3, batch_size=size, threads=threads, memory_limit=memory_limit
        )

    if batch_size is not None:
        return build(batch_size)
    try:
        return build(min(max(2**16 // math.prod(model.input.shape), 1), 64))
    except MemoryLimitError:
        return build(1)
