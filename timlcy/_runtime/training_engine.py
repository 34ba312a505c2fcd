"""An engine that also trains. A step is `backward`, which changes no weight, and then `apply`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, cast

from timlcy._kernels import Machine
from timlcy._planning.plan import Plan
from timlcy._primitives.moments import PACKED_MOMENTS, PackedMoment
from timlcy._primitives.persistent import Persistent
from timlcy._runtime.engine import Engine
from timlcy._runtime.packed_weights import InPlan, Packed
from timlcy._storage.sources import Source
from timlcy._storage.store import Store
from timlcy._support.lazy_rows import LazyRows
from timlcy._support.types import Array


class Targets(NamedTuple):
    """What one output should be for a batch."""

    # One for each target of its loss, with a row for each sample.
    arrays: Sequence[Array | LazyRows]
    factor: float  # Turns the sum of the samples' losses into this output's share of the mean.
    is_blank: bool = False  # No label counts, so in a batch that is split, nor does the factor.


class TrainingEngine(Engine):
    def __init__(self, plan: Plan, store: Store, machine: Machine) -> None:
        super().__init__(plan, store, machine)
        assert plan.training
        self.training = plan.training
        self._samples = 0  # In the last backward pass.

    def _persistent(self) -> list[Persistent]:
        return self.plan.persistent

    def _bind(self) -> None:
        super()._bind()
        training, arena = self.training, self.training.arena
        norm = len(arena.entries) - training.updates - 1
        self._clear, self._passes, self._measure, self._update = (
            self.program(arena, slice(*part))
            for part in (
                (0, training.clears),
                (training.clears, norm),
                (norm, norm + 1),
                (norm + 1, None),
            )
        )
        self._input, self._norm = self.array(training.input, arena), self.array(training.norm)
        self._losses = [
            (list(map(self.array, loss.targets)), self.array(loss.factor), self.array(loss.sums))
            for loss in training.losses
        ]
        written = (buffer for entry in arena.entries[norm + 1 :] for buffer in entry.writes)
        self._updated = [b for b in written if isinstance(b, Persistent) and b.parameter]

    def backward(
        self,
        x: Array | LazyRows,
        targets: Sequence[Targets],
        threads: int,
        seed: int,
        step: int,
        first_sample: int = 0,
    ) -> float:
        """Sum a batch's gradients, in as many parts as the plan needs, and return its loss.

        `first_sample` is its place in a larger batch, on which dropout's choices depend.
        """
        x = x if isinstance(x, LazyRows) else x.reshape(-1, *self._input.shape[1:])
        self._samples, loss = max(len(x), 1), 0.0
        self._clear.run(1, threads)
        for start, stop in pairwise([*self._part_starts(len(x)), len(x)]):
            size = stop - start
            _copy_rows(self._input[:size], x, start)
            for (buffers, factor, _), target in zip(self._losses, targets):
                factor[...] = target.factor
                for buffer, values in zip(buffers, target.arrays):
                    _copy_rows(buffer[:size].reshape(size, -1), values, start)
            self._passes.run(size, threads, first_sample + start, seed, step)
            for (_, _, sums), target in zip(self._losses, targets):
                loss += target.factor * math.fsum(sums[:size, 0].tolist())
        return loss

    def _part_starts(self, samples: int) -> Sequence[int]:
        """Where each part of a batch begins. Groups are made even, so that none is left tiny."""
        starts = range(0, samples, self.plan.samples)
        if self.training.savings.group:
            return [index * samples // len(starts) for index in range(len(starts))]
        return starts

    def gradient_norm(self, threads: int) -> float:
        self._measure.run(1, threads)
        return float(self._norm[0, 0])

    def apply(self, threads: int, step: int, rate: float, gradient_scale: float) -> None:
        self._weights.prepare_update(self._updated)
        self._update.run(
            self._samples, threads, step=step, rate=rate, gradient_scale=gradient_scale
        )

    def updated(self) -> dict[str, InPlan]:
        """The parameters that a step changes, for the caller to change in place."""
        return self._to_change(self._updated)

    def running_statistics(self) -> dict[str, InPlan]:
        """The parameters that a step changes without a gradient."""
        return self._to_change([b for b in self._updated if b not in self.training.gradients])

    def _to_change(self, buffers: Sequence[Persistent]) -> dict[str, InPlan]:
        if buffers:
            self._weights.prepare_update(buffers)
        names = (buffer.parameter or "" for buffer in buffers)
        return {name: cast("InPlan", self._store[name]) for name in names}

    def slot(self, name: str) -> dict[str, InPlan]:
        """The "gradient", or a slot of the optimiser, for each parameter that learns."""
        is_packed = name not in self.training.state
        whole = self.array(self.training.state[PACKED_MOMENTS if is_packed else name])[0]
        return {
            weights.parameter: InPlan(
                Packed(
                    PackedMoment(weights, name) if is_packed else weights,
                    whole[view.offset : view.offset + view.size],
                ),
                self._store[weights.parameter].shape,
            )
            for weights, view in self.training.gradients.items()
            if weights.parameter
        }

    def fill_slot(self, name: str, values: Mapping[str, Source]) -> None:
        for source in self.slot(name).values():
            source.packed.buffer.fill(source.packed.values, values)


def _copy_rows(buffer: Array, rows: Array | LazyRows, start: int) -> None:
    if isinstance(rows, LazyRows):
        rows.fill(buffer, start)
    else:
        buffer[...] = rows[start : start + len(buffer)]
