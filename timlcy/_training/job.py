"""Describes a training job by its traits, so that a checkpoint resumes only its own job."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from timlcy._data.feed import Feed
from timlcy._formats import native
from timlcy._model.model import Model
from timlcy._runtime.session import Settings
from timlcy._storage.sources import Filler, Source
from timlcy._support.types import Floats
from timlcy._training.optimizers import Optimizer

Document = dict[str, Any]

# Each trait of a job, with those from which the commands derive its default. A message names only
# the first cause of a difference: the user changed the seed, say, and the seed splits the data.
_STAGE = ("averaging over a fleet", "data", "network", "frozen layers", "augmentation")
_FOLLOWS_FROM: dict[str, tuple[str, ...]] = {
    "seed": (),
    "ignored label": (),
    "averaging over a fleet": (),
    "data": ("seed", "ignored label"),
    "network": ("ignored label", "averaging over a fleet", "data"),
    "task": ("network",),
    "preprocessing": ("network",),
    "mean and scale": ("averaging over a fleet", "data", "network", "preprocessing"),
    "starting weights": ("seed", "network", "mean and scale"),
    "frozen layers": ("network",),
    "augmentation": (),
    "shuffling": (),
    "clipping": (),
    "class weights": ("data",),
    "optimiser": _STAGE,
    "batch size": _STAGE,
    "epochs": (*_STAGE, "batch size"),
    "learning rate": (*_STAGE, "starting weights", "optimiser", "batch size", "epochs"),
}
# Features that were computed, and not yet trained on, depend on these alone.
TRAITS_OF_FEATURES = list(_FOLLOWS_FROM)[: list(_FOLLOWS_FROM).index("frozen layers")]
_RATE_SAMPLES = 64


@dataclass(kw_only=True)
class Job:
    """All that decides a training run's result."""

    model: Model
    settings: Settings
    optimizer: Optimizer
    feed: Feed
    epochs: int
    steps: int  # The length of the run.
    steps_before: int = 0  # Those that its trainer has already taken.
    shuffle: bool = True
    frozen: Sequence[str] = ()
    clip_norm: float | None = None
    class_weights: Floats | None = None
    new_parameters: Collection[str] = ()  # A new head's. Their first values follow from the rest.
    datasets: int = 1  # Of a fleet, over which the weights are averaged.

    @cached_property
    def traits(self) -> Document:
        """The flat record that a checkpoint holds. It must be read before the model is trained."""
        model, described, weights = self.model, native.describe(self.model), self.class_weights
        first, *layers = described["layers"]
        settings = dict(first["settings"])
        scaling = {key: settings.pop(key) for key in ("mean_shape", "scale")}
        scaling["values"] = checksum(model.store.sources, model.graph.input.parameters.values())
        traits = {
            "seed": self.settings.seed,
            "ignored label": model.ignore_label,
            "averaging over a fleet": self.datasets > 1,
            "data": {"samples": self.feed.count, "checksum": self.feed.checksum()},
            "network": [first["name"], settings, layers, described["outputs"]],
            "task": [output.task for output in model.outputs],
            "preprocessing": sorted(model.preprocessing.items()),
            "mean and scale": scaling,
            "starting weights": checksum(model.store.sources, self.starting_parameters),
            "frozen layers": self.frozen,
            "augmentation": self.feed.augment,
            "shuffling": self.shuffle,
            "clipping": self.clip_norm,
            "class weights": None if weights is None else weights.tolist(),
            "optimiser": self.optimizer._settings(),
            "batch size": self.settings.batch_size,
        }
        return dict(json.loads(json.dumps(traits)))

    @property
    def starting_parameters(self) -> set[str]:
        return self.model.graph.parameters.keys() - self.new_parameters

    def rates(self, first: int, length: int) -> list[float]:
        """The learning rate at evenly spaced steps, by which a schedule can be recognised."""
        steps = (first + (length - 1) * part // _RATE_SAMPLES for part in range(_RATE_SAMPLES + 1))
        rate = self.optimizer.rate
        return [
            float(rate(step)) if callable(rate) else self.optimizer._rate_at(0) for step in steps
        ]


def first_causes(differences: Iterable[str]) -> list[str]:
    """Of these traits, those that none of the others explains."""
    found = set(differences)
    ordered = [name for name in _FOLLOWS_FROM if name in found] + sorted(found - {*_FOLLOWS_FROM})
    return [name for name in ordered if found.isdisjoint(_FOLLOWS_FROM.get(name, ()))]


def checksum(sources: Mapping[str, Source], names: Iterable[str]) -> int:
    """The CRC-32 of those parameters that have values of their own. The seed fixes the others."""
    total = 0
    for name in sorted(names):
        if not isinstance(sources[name], Filler):
            for piece in sources[name].pieces():
                total = zlib.crc32(piece.data, total)
    return total


def same(old: Any, new: Any) -> bool:
    """Whether two JSON values are equal, but for rounding and for keys that only one has."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(same(old[key], new[key]) for key in old.keys() & new.keys())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(same, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-6)
    return bool(old == new)
