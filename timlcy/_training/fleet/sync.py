"""All ranks have the same data. Each takes a share of every batch, and the gradients are summed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data.feed import Batch, Feed, Indices, Random
from timlcy._runtime.training_engine import Targets
from timlcy._support.files import PathLike
from timlcy._support.types import Array
from timlcy._training.checkpoint import Position
from timlcy._training.fleet import exchange
from timlcy._training.fleet.member import Member

if TYPE_CHECKING:
    from timlcy._training.epochs import TrainingRun
    from timlcy._training.learner import Learner
    from timlcy._training.trainer import Trainer

_LEAST_TO_VALIDATE = 8  # Samples for each rank. Fewer might all be damaged or ignored.


class Sync(Member):
    mode = "sync"

    def __init__(self) -> None:
        super().__init__()
        self.shares = self.size

    def checkpoint_path(self, path: PathLike | None) -> PathLike | None:
        """All ranks have the same state, so rank 0 keeps it for all."""
        return None if self.rank or path is None else self.own_path(path)

    def start(self, run: TrainingRun) -> None:
        learner, session = run.learner, run.session
        state = [learner.steps, session.settings.seed, run.position.record(), run.has_resumed]
        learner.steps, seed, position, has_resumed = self.gather("the start", state)[0]
        run.position = Position.of(position)
        session.settings = session.settings._replace(seed=seed)
        if learner.steps or has_resumed:
            with session.lock:
                slots = [learner.engine.slot(name) for name in learner.optimizer._slots()]
                for tensors in (learner.engine.updated(), *slots):
                    self.gather("rank 0's state")
                    exchange.broadcast(self.ranks, tensors, 0)
                session.model.mark_trained()

    def from_rank_0(self, values: Array) -> None:
        self.gather("rank 0's values")
        with self.ranks.exchanging():
            self.ranks.broadcast(values, 0)

    def share_of_batches(self, feed: Feed) -> Feed:
        return _ShareOfBatches(feed, self.rank, self.size)

    def share_to_validate(self, learner: Learner, feed: Feed) -> range:
        if feed.count >= _LEAST_TO_VALIDATE * self.size:
            return range(self.rank, feed.count, self.size)
        return range(0 if self.rank else feed.count)

    def step(self, trainer: Trainer, x: Array, labels: Any) -> tuple[float, int]:
        learner = trainer._learner
        inputs, targets = learner.checked_batch(x, labels) if len(x) else (x, [])
        mine = [len(x), [0 if t.is_blank else t.factor for t in targets], learner.rate]
        counts, factors, rates = zip(*self.gather("a step", mine))
        if not (samples := sum(counts)):
            return 0, 0
        wholes = map(_of_whole, zip(*filter(None, factors)))
        targets = [Targets(t.arrays, whole or t.factor) for t, whole in zip(targets, wholes)]
        with learner.session.lock:
            loss = learner.run_passes(inputs, targets, first_sample=sum(counts[: self.rank]))
            gradients = learner.engine.slot("gradient")
            loss = math.fsum(self.gather("the gradients", loss))
            exchange.add_up(self.ranks, gradients)
            learner.apply(loss, rates[0])
            if statistics := learner.engine.running_statistics():
                self.gather("the running statistics")
                exchange.add_up(self.ranks, statistics, len(x) / samples)
        return loss, samples

    def merge(self, learner: Learner, position: Position) -> float:
        """Different CPUs round an update differently, and would slowly drift apart."""
        with learner.session.lock:
            weights = learner.engine.updated()
            self.gather("the end of an epoch")
            exchange.broadcast(self.ranks, weights, 0)
        return super().merge(learner, position)


def _of_whole(factors: tuple[float, ...]) -> float:
    """A factor is one over the number of labels that count, or 0 for none. Those numbers add."""
    count = math.fsum(1 / factor for factor in factors if factor)
    return 1 / count if count else 0


class _ShareOfBatches(Feed):
    """Each rank reads and decodes only the images that it trains on."""

    def __init__(self, whole: Feed, rank: int, size: int) -> None:
        super().__init__(whole.augment)
        self._whole, self._rank, self._size = whole, rank, size
        self.count, self._decoded_bytes = whole.count, -(-whole._decoded_bytes // size)

    def batch(self, picks: Indices, random: Random | None) -> Batch:
        picks = np.array_split(picks, self._size)[self._rank]
        if not len(picks):
            return Batch(np.empty(0), None)
        if random:  # Else every share would be augmented alike.
            random = np.random.default_rng([int(random.integers(2**31)), self._rank])
        return self._whole.batch(picks, random)
