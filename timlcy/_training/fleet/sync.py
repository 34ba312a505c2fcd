"""All ranks have the same data. Each takes a share of every batch, and the gradients are summed."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from timlcy._data.feed import Batch, Feed, Indices, Random
from timlcy._support.files import PathLike
from timlcy._support.types import Array, Floats, Shape
from timlcy._training.fleet import exchange
from timlcy._training.fleet.alone import Compute, Computed, Fleet, Run
from timlcy._training.fleet.member import Member
from timlcy._training.history import Position

_NOTHING = Computed(0, np.empty(0, np.float32), np.empty(0, np.int32))


class Sync(Member):
    def checkpoint_path(self, path: PathLike | None) -> PathLike | None:
        """All ranks have the same state, so rank 0 keeps it for all."""
        return None if self.rank or path is None else self.own_path(path)

    def share_batches(self, feed: Feed) -> Feed:
        return _ShareOfBatches(feed, self.rank, self.size)

    def collect(self, compute: Compute, samples: range, size: int) -> Generator[Computed]:
        """In each round every rank computes one batch, and sends it to rank 0."""
        starts, sizes = zip(*self.gather("features", [samples.start, size]))
        wanted, size = np.arange(starts[0], samples.stop), min(sizes)
        is_mine = np.arange(len(wanted)) // size % self.size == self.rank
        with closing(compute(wanted[is_mine], size)) as batches:
            for _ in range(0, len(wanted), size * self.size):
                own = next(batches, _NOTHING)
                mine = [own.length, own.values.shape, own.indices.tolist()]
                reports = self.gather("features that are ready", mine)
                if self.rank:
                    with self.ranks.exchanging():
                        self.ranks.send(np.ascontiguousarray(own.values), 0)
                    continue
                others = (self._received(k, reports[k], own.values) for k in range(1, self.size))
                try:
                    yield own
                    for computed in others:  # noqa: UP028 - `yield from` would close them.
                        yield computed
                finally:
                    for _ in others:  # A rank waits until its features are taken.
                        pass

    def _received(self, rank: int, report: list[Any], room: Floats) -> Computed:
        """Receive into the trunk's own output, which the plan counts, if that is large enough."""
        length, shape, indices = report
        fits = room.flags.c_contiguous and shape[0] <= len(room)
        values = room[: shape[0]] if fits else np.empty(shape, np.float32)
        with self.ranks.exchanging():
            self.ranks.receive(values, rank)
        return Computed(length, values, np.array(indices, np.int32))

    @property
    def collectors(self) -> Fleet:
        return _Collector(self)

    def from_collectors(
        self, work: Callable[[], dict[str, Floats]], shapes: Mapping[str, Shape]
    ) -> dict[str, Floats]:
        arrays = {k: np.empty(s, np.float32) for k, s in shapes.items()} if self.rank else work()
        self.gather("rank 0's values")
        with self.ranks.exchanging():
            for name in shapes:
                self.ranks.broadcast(arrays[name], 0)
        return arrays

    def start(self, run: Run) -> None:
        learner, session = run.learner, run.learner.session
        state = [learner.steps, session.settings.seed, run.position.record(), run.has_resumed]
        learner.steps, seed, position, has_resumed = self.gather("the start", state)[0]
        run.position = Position.of(position)
        session.settings = session.settings._replace(seed=seed)
        if learner.steps or has_resumed:
            with session.lock:
                for tensors in (learner.engine.updated(), *learner.slots().values()):
                    self.gather("rank 0's state")
                    exchange.broadcast(self.ranks, tensors, 0)
                session.model.mark_trained()

    def step(self, run: Run, x: Array, labels: Any) -> tuple[float, int]:
        learner = run.learner
        inputs, targets = learner.checked_batch(x, labels) if len(x) else (x, [])
        mine = [len(x), [0 if t.is_blank else t.factor for t in targets], learner.rate]
        counts, factors, rates = zip(*self.gather("a step", mine))
        if not (samples := sum(counts)):
            return 0, 0
        wholes = map(_whole_batch_factor, zip(*filter(None, factors)))
        targets = [t._replace(factor=whole or t.factor) for t, whole in zip(targets, wholes)]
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

    def end_epoch(self, run: Run) -> None:
        """Take rank 0's weights. CPUs round an update differently, and would drift apart."""
        with run.learner.session.lock:
            weights = run.learner.engine.updated()
            self.gather("the end of an epoch")
            exchange.broadcast(self.ranks, weights, 0)
        super().end_epoch(run)


def _whole_batch_factor(factors: tuple[float, ...]) -> float:
    """Join the shares' factors. Each is one over the number of labels that count, or 0 for none."""
    count = math.fsum(1 / factor for factor in factors if factor)
    return 1 / count if count else 0


class _Collector(Fleet):
    """Rank 0, working alone while the others wait. It still notices when one of them fails."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def check(self) -> None:
        self._fleet.check()


class _ShareOfBatches(Feed):
    """One rank's share of each batch, so that it decodes only the images that it trains on."""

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
