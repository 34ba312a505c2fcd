"""A job of `train`: every layer that is not frozen learns from the images."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from timlcy._data import provenance
from timlcy._data.public import OpenedData
from timlcy._formats import native
from timlcy._network import Network, network_to_train
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support import checks
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike
from timlcy._support.text import format_bytes
from timlcy._training import defaults
from timlcy._training.checkpoint import open_checkpoint
from timlcy._training.fit import feeds_for
from timlcy._training.options import Options
from timlcy._training.outcome import Outcome, concluded
from timlcy._training.room import Files
from timlcy._training.splitting import split_for_training
from timlcy._training.train.setup import Setup
from timlcy._training.trainer import Trainer, planned_run

if TYPE_CHECKING:
    from timlcy._training.caffe_solver import Solver


class Training:
    """Making one plans the job, and allocates nothing. `run` then trains."""

    @explaining_no_memory("planning to train")
    def __init__(
        self, model: PathLike | Network, given: PathLike | OpenedData, options: Options
    ) -> None:
        self._options, fleet, setup = options, options.ranks, Setup(model, given, options)
        self._checkpoint, conventions = open_checkpoint(
            fleet, options.checkpoint, options.checkpoint_every
        )
        self._learnt, solver = provenance.learnt_images(setup.model), setup.solver
        self.data = data = split_for_training(setup.data, self._learnt, conventions)
        self._model = setup.fit_to(data)
        schedule = self._solvers_schedule(solver) if solver else self._usual_schedule()
        seed = (solver and solver.seed) or 0 if options.seed is None else options.seed
        self._net = network_to_train(
            self._model, batch_size=schedule.batch_size, seed=seed, **options.resources
        )
        trainer = Trainer(
            self._net,
            schedule.optimizer,
            fleet=fleet,
            freeze=options.freeze,
            clip_norm=solver.clip_norm
            if solver and options.clip_norm is None
            else options.clip_norm,
            class_weights=options.class_weights(self._model, data.train),
        )
        feed, validation = feeds_for(self._model, data.train, None, data.val, options.augmentation)
        self._run = planned_run(
            trainer,
            feed,
            validation=validation,
            epochs=schedule.epochs,
            callbacks=options.callbacks,
            monitor=options.monitor,
            last_step=schedule.steps,
        )

    def _usual_schedule(self) -> defaults.Schedule:
        options, samples = self._options, self.data.train
        name = checks.choice("optimizer", options.optimizer or "adam", defaults.RATES)
        return defaults.schedule(
            len(samples),
            batch_size=options.batch_size or defaults.batch_size(self._model, samples),
            epochs=options.epochs or defaults.EPOCHS,
            rate=defaults.rate(name, self._model) if options.rate is None else options.rate,
            weight_decay=options.weight_decay or 0,
            optimizer=name,
        )

    def _solvers_schedule(self, solver: Solver) -> defaults.Schedule:
        options = self._options
        if (options.optimizer, options.rate, options.weight_decay) != (None, None, None):
            raise ArgumentError(
                "the solver sets the optimiser, rate and weight decay; change them there"
            )
        size = options.batch_size or solver.batch_size
        steps_an_epoch = math.ceil(len(self.data.train) / size)
        steps = options.epochs * steps_an_epoch if options.epochs else solver.steps
        return defaults.Schedule(size, math.ceil(steps / steps_an_epoch), steps, solver.optimizer)

    def file_size(self, path: PathLike) -> int:
        return native.file_size(self._model, path)

    @explaining_no_memory("training")
    def run(self, outputs: Files = ()) -> Outcome:
        """`outputs` are the files that the caller will save, for which a checkpoint leaves room."""
        options, data, run, net = self._options, self.data, self._run, self._net
        images, ranks = int(options.ranks.total(len(data.train))), options.ranks.size
        options.monitor.say(
            f"Training on {images} images of {len(data.classes)} classes, {net.batch_size} at a "
            f"time, in {format_bytes(net.memory.total)}"
            + f" on each of {ranks} ranks"
            * (ranks > 1)
        )
        if self._checkpoint:
            self._checkpoint.begin(run.job(), run.learner.state_shapes(), outputs)
        history = run.finish(self._checkpoint)
        provenance.record_training(self._model, data.train, self._learnt)
        return concluded(net, history, run.final_evaluation(), data, options)
