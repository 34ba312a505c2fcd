"""Each rank trains on its own data, and after each epoch their weights are averaged.

Each keeps its own checkpoint. All save after an average, and none goes on until all have saved.
So if a run is cut off there, a rank that has saved still holds the average for one that has not.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from timlcy._data.data import Data
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike
from timlcy._support.log import log
from timlcy._support.types import Array
from timlcy._training.fleet import agreement, classes, exchange
from timlcy._training.fleet.alone import Run
from timlcy._training.fleet.member import Member
from timlcy._training.history import Position


class Average(Member):
    def __init__(self) -> None:
        super().__init__()
        self.dataset, self.datasets = self.rank, self.size

    def checkpoint_path(self, path: PathLike | None) -> PathLike | None:
        own = None if path is None else self.own_path(path)
        paths = self.gather("the checkpoint", own and os.path.abspath(own))
        if any(paths) and (None in paths or len(set(paths)) < self.size):
            raise ArgumentError(
                "to average, each rank needs a checkpoint of its own. Put {rank} in its name, as "
                "in run-{rank}.ckpt."
            )
        return own

    def total(self, values: Array | float) -> Array:
        self.add_up([total := np.array(values, np.float64, order="C")])
        return total

    def gather_datasets(self, topic: str, value: Any) -> list[Any]:
        return self.gather(topic, value)

    def share_classes(self, data: Data) -> None:
        classes.unite(self, data)

    def start(self, run: Run) -> None:
        session = run.learner.session
        mine = [run.position.record(), session.settings.seed, run.has_resumed]
        records, seeds, resumed = zip(*self.gather("the start", mine))
        if any(resumed) and not run.has_resumed:
            agreement.take_seed(session, seeds[resumed.index(True)])
        positions = list(map(Position.of, records))
        done = [len(position.history) for position in positions]
        if min(done) < max(done):
            # The rank that has moved least since the last average stands for it.
            leader = min(range(self.size), key=lambda k: (-done[k], positions[k].reached))
            self._catch_up(run, leader, positions[leader])

    def _catch_up(self, run: Run, leader: int, ahead: Position) -> None:
        """Give the ranks that are behind the leader its weights and its history."""
        learner, behind = run.learner, len(ahead.history) - len(run.position.history)
        if behind == 1 and not ahead.reached:
            run.train_epoch()  # For the optimiser's state, which is this rank's own.
        elif behind:
            log.warning(
                "This rank's checkpoint is missing or old, so it takes the weights of rank %d. "
                "The result will differ a little from an unbroken run's.",
                leader,
            )
            learner.steps = run.position.first_step + len(ahead.history) * run.steps_an_epoch
        with learner.session.lock:
            weights = learner.engine.updated()
            self.gather("the last average")
            exchange.broadcast(self.ranks, weights, leader, take=behind > 0)
            learner.session.model.mark_trained()
        if behind:
            run.position = Position(run.position.first_step, ahead.history, ahead.stopped)
        run.save()
        self.gather("saving")

    def end_epoch(self, run: Run) -> None:
        position = run.position
        with run.learner.session.lock:
            weights = run.learner.engine.updated()
            counts, losses = zip(*self.gather("an average", [position.samples, position.loss_sum]))
            exchange.add_up(self.ranks, weights, position.samples / sum(counts))
        # Weights that have been averaged must not be saved as if they had yet to be.
        run.close_epoch(sum(losses) / sum(counts), atomic=True)
        self.gather("saving")
