"""The user's choices for one job of `train`, `finetune` or `teach`."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from timlcy._data.data import HELD_OUT, Data, read_data
from timlcy._data.dataset import Dataset
from timlcy._data.images import augmentation
from timlcy._data.public import OpenedData, unwrapped
from timlcy._model.model import Model
from timlcy._opening import PREPROCESSING
from timlcy._support import checks
from timlcy._support.files import PathLike
from timlcy._support.progress import ProgressOption
from timlcy._support.types import Floats
from timlcy._tasks.objective import objective_for
from timlcy._training.epochs import Callback, checked_callbacks
from timlcy._training.fleet import joined
from timlcy._training.fleet.alone import Fleet


@dataclass(kw_only=True)
class Options:
    """Each field is the keyword of that name of the public functions."""

    # Opening the model.
    weights: PathLike | None = None
    input_shape: Sequence[int] | None = None
    task: str | None = None
    detector: str | None = None
    constants: Mapping[str, Any] | None = None
    preprocessing: dict[str, Any]
    # Opening the data.
    classes: PathLike | Sequence[str] | None = None
    ignore_label: int | None = None
    hold_out: float = HELD_OUT
    # Training.
    epochs: int | None = None
    batch_size: int | None = None
    rate: float | None = None
    optimizer: str | None = None
    weight_decay: float | None = None
    clip_norm: float | None = None
    freeze: Iterable[str] = ()
    unfreeze: int | str = 0
    augment: bool | str | Iterable[str] = ()
    balance: bool = False
    callbacks: Iterable[Callback] = ()
    checkpoint: PathLike | None = None
    checkpoint_every: float = 60
    seed: int | None = None
    # Teaching.
    forget: bool = False
    false_alarms: float | None = None
    # Running.
    threads: int | None = None
    memory_limit: int | str | None = None
    progress: ProgressOption = None
    stop: threading.Event | None = None
    fleet: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        """Pick the options out of a function's arguments, or out of a command's."""
        names = given.keys() & {field.name for field in fields(cls)}
        preprocessing = {name: given[name] for name in PREPROCESSING}
        return cls(preprocessing=preprocessing, **{name: given[name] for name in names})

    def __post_init__(self) -> None:
        self.ranks: Fleet = joined(self.fleet)
        with self.ranks.together():
            self._check()

    def _check(self) -> None:
        self.monitor = self.ranks.monitor(self.progress, self.stop)
        self.augmentation = augmentation.checked(self.augment)
        self.callbacks = checked_callbacks(self.callbacks)
        if self.unfreeze != "all":
            self.unfreeze = checks.integer('unfreeze, unless it is "all",', self.unfreeze, 0)
        if self.epochs is not None:
            self.epochs = checks.integer("epochs", self.epochs)
        if self.batch_size is not None:
            self.batch_size = checks.integer("batch_size", self.batch_size)
        if self.rate is not None:
            self.rate = checks.number("rate", self.rate, 0)
        if self.false_alarms is not None:
            self.false_alarms = checks.number("false_alarms", self.false_alarms, 1e-6, 0.5)

    @property
    def opening(self) -> dict[str, Any]:
        """The options of `open_model`, but for the preprocessing."""
        names = "weights", "input_shape", "task", "detector", "constants"
        return {name: getattr(self, name) for name in names}

    @property
    def resources(self) -> dict[str, Any]:
        return {"threads": self.threads, "memory_limit": self.memory_limit}

    def class_weights(self, model: Model, samples: Dataset) -> Floats | None:
        """With `balance`, the weights that make all classes count alike."""
        if not self.balance:
            return None
        counts = self.ranks.total(objective_for(model, samples).class_counts(samples))
        # A class that was not counted may yet be in a map that was passed over.
        weights = counts[counts > 0].mean() / np.where(counts, counts, counts.max())
        return weights.astype(np.float32)

    def read_data(
        self, data: PathLike | OpenedData, *, task: str | None, ignore_label: int | None = None
    ) -> Data:
        """This rank's data. `ignore_label` is the model's, which the user's overrides."""
        if isinstance(given := unwrapped(data), Data):
            return given
        return read_data(
            self.ranks.own_path(given),
            classes=self.classes,
            ignore_label=ignore_label if self.ignore_label is None else self.ignore_label,
            seed=self.seed or 0,
            hold_out=self.hold_out,
            task=task,
        )
