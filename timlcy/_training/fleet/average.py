"""Each rank trains on its own data, and after each epoch their weights are averaged.

Each keeps its own checkpoint. All save after an average, and none goes on until all have saved.
So if a run is cut off there, a rank that has saved still holds the average for one that has not.
"""

from __future__ import annotations

import os
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from timlcy._data.classes import Classes
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.files import PathLike
from timlcy._support.log import log
from timlcy._support.types import Array
from timlcy._training.checkpoint import Position
from timlcy._training.fleet import agreement, classes, exchange
from timlcy._training.fleet.member import Member

if TYPE_CHECKING:
    from timlcy._data.data import Data
    from timlcy._training.epochs import TrainingRun
    from timlcy._training.learner import Learner


class Average(Member):
    mode, is_federated = "average", True
    own_traits = ("data", "batch size", "learning rate", "class weights")

    def checkpoint_path(self, path: PathLike | None) -> PathLike | None:
        own = None if path is None else self.own_path(path)
        paths = self.gather("the checkpoint", own and os.path.abspath(own))
        if any(paths) and (None in paths or len(set(paths)) < self.size):
            raise ArgumentError(
                "to average, each rank needs a checkpoint of its own. Put {rank} in its name, as "
                "in run-{rank}.ckpt."
            )
        return own

    def share_classes(self, data: Data) -> None:
        main = data.main
        mine = {
            "names": list(main.classes.names.items()),
            "numbered": main.classes.numbered,
            "used": sorted(main.used),
            "samples": len(main),
            "shape": data.shape,
            "alike": {"kind of labels": main.task, "ignored label": main.ignore_label},
        }
        found = self.gather("the classes", mine)
        agreement.check_same([rank["alike"] for rank in found])
        each = [Classes(dict(rank["names"]), rank["numbered"]) for rank in found]
        united = classes.united(each, self.rank, main.ignore_label)
        if main.task == "values":
            classes.check_all_measured(each, united)
        for part in data.all_splits():
            classes.relabel(part, united)
        places = {label: place for place, label in enumerate(main.classes.names)}
        used = self.gather("the classes in use", [places[k] for k in main.used if k in places])
        labels = list(places)
        data.used_elsewhere = {labels[place] for rank in used for place in rank}
        shapes = Counter[tuple[int, ...]]()
        for rank in found:
            shapes[tuple(rank["shape"])] += rank["samples"]
        data.shape = shapes.most_common(1)[0][0]
        if len(data.shape) == 3 and any(shape[:1] == (3,) for shape in shapes):
            data.shape = (3, *data.shape[1:])  # One grey camera must not take the others' colour.

    def mean_over_data(self, mean: Array, count: int) -> Array:
        values = np.array(mean, np.float64, ndmin=1) * count
        total = np.empty_like(values)
        counts, shapes = zip(*self.gather("a mean", [count, values.shape]))
        if any(shape != shapes[0] for shape in shapes):
            raise DataError("the ranks' models differ in their shapes. Give all the same model.")
        with self.ranks.exchanging():
            self.ranks.add_up(values, total)
        return (total / sum(counts)).reshape(np.shape(mean))

    def start(self, run: TrainingRun) -> None:
        mine = [run.position.record(), run.session.settings.seed, run.has_resumed]
        records, seeds, resumed = zip(*self.gather("the start", mine))
        if any(resumed) and not run.has_resumed:
            agreement.adopt_seed(run.session, seeds[resumed.index(True)])
        positions = list(map(Position.of, records))
        done = [len(position.history) for position in positions]
        if min(done) < max(done):
            # The rank that has moved least since the last average stands for it.
            leader = min(range(self.size), key=lambda k: (-done[k], positions[k].reached))
            self._catch_up(run, leader, positions[leader])

    def _catch_up(self, run: TrainingRun, leader: int, ahead: Position) -> None:
        learner, behind = run.learner, len(ahead.history) - len(run.position.history)
        if behind == 1 and not ahead.reached:
            run.repeat_epoch()  # For the optimiser's state, which is this rank's own.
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
        run.save_with_all()

    def merge(self, learner: Learner, position: Position) -> float:
        with learner.session.lock:
            weights = learner.engine.updated()
            counts, losses = zip(*self.gather("an average", [position.samples, position.loss_sum]))
            exchange.add_up(self.ranks, weights, position.samples / sum(counts))
        return float(sum(losses) / sum(counts))
