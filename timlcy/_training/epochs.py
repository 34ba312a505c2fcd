"""Runs the epochs of one training run, which can be left and resumed between any two steps."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from typing import Any

import numpy as np

from timlcy._data.feed import Feed
from timlcy._runtime.session import Session
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, DataError, StoppedError
from timlcy._support.progress import Monitor
from timlcy._tasks.evaluation import Evaluation
from timlcy._training.checkpoint import Checkpoint
from timlcy._training.fleet import agreement
from timlcy._training.fleet.alone import Fleet
from timlcy._training.history import Epoch, History, Position
from timlcy._training.interruption import Interruption
from timlcy._training.job import Job
from timlcy._training.learner import Learner

Callback = Callable[[Epoch], object]


class TrainingRun:
    """One call of `fit`. A Caffe solver's `last_step` may end the last epoch early."""

    def __init__(
        self,
        learner: Learner,
        fleet: Fleet,
        feed: Feed,
        *,
        step: Callable[[Any, Any], float],
        epochs: int,
        validation: Feed | None,
        monitor: Monitor,
        shuffle: bool = True,
        callbacks: Iterable[Callback] = (),
        last_step: int | None = None,
    ) -> None:
        self.learner, self._session, self._fleet, self.step = learner, learner.session, fleet, step
        self._feed, self._validation, self._monitor = feed, validation, monitor
        self._epochs, self._last_step = checks.integer("epochs", epochs), last_step
        self._shuffle, self._callbacks = bool(shuffle), checked_callbacks(callbacks)
        self.steps_an_epoch = math.ceil(feed.count / self._session.settings.batch_size)
        self.position, self.has_resumed = Position(learner.steps), False
        self._checkpoint: Checkpoint | None = None
        self._interruption = Interruption(wanted=False)
        self._evaluation: Evaluation | None = None
        agreement.take_seed(self._session, fleet.gather("the seed", self._session.settings.seed)[0])
        agreement.check_job(fleet, self.job())

    def job(self, new_parameters: Collection[str] = ()) -> Job:
        learner = self.learner
        return Job(
            model=self._session.model,
            settings=self._session.settings,
            optimizer=learner.optimizer,
            feed=self._feed,
            epochs=self._epochs,
            steps=self._last_step or self._epochs * self.steps_an_epoch,
            steps_before=learner.steps,
            shuffle=self._shuffle,
            frozen=learner.frozen,
            clip_norm=learner.clip_norm,
            class_weights=learner.class_weights,
            new_parameters=new_parameters,
            datasets=self._fleet.datasets,
        )

    def finish(self, checkpoint: Checkpoint | None = None) -> History:
        """Train to the end, from where the checkpoint left off. That has been given its job."""
        if checkpoint:
            self._checkpoint, self.has_resumed = checkpoint, checkpoint.has_steps
            self.position = checkpoint.restore(self.learner) or self.position
            for feed in filter(None, (self._feed, self._validation)):
                feed.refuse_new_damage()
        self._fleet.start(self)
        with Interruption(wanted=bool(checkpoint) or self._fleet.size > 1) as self._interruption:
            try:
                while not self._is_over:
                    self.train_epoch()
                    self._fleet.end_epoch(self)
            except StoppedError:
                self.save()
                raise
        return self.position.history

    def final_evaluation(self) -> Evaluation | None:
        """The finished network's scores on the validation data of all ranks."""
        return self._evaluation or self._validate(self._monitor, lambda: None)

    def save(self) -> None:
        if self._checkpoint:
            self._checkpoint.save(self.learner, self.position)

    @property
    def _is_over(self) -> bool:
        return len(self.position.history) >= self._epochs or self.position.stopped

    def _pause(self) -> None:
        """Between two batches, let a pending signal act. The run is saved first."""
        if self._interruption.is_pending:
            self.save()
            self._interruption.deliver()

    def train_epoch(self) -> None:
        """Take the steps that are left of the present epoch."""
        learner, position, settings = self.learner, self.position, self._session.settings
        self._began = time.monotonic() - position.seconds
        feed = self._fleet.share_batches(self._feed)
        title = f"epoch {len(position.history) + 1} of {self._epochs}"
        key = [settings.seed, position.first_step, len(position.history)]
        batches = feed.batches(
            settings.batch_size,
            order=np.random.default_rng(key).permutation(feed.count) if self._shuffle else None,
            start=position.reached,
            key=[*key, 1],
            room_to_prefetch=self._session.room_to_prefetch,
        )
        with closing(batches), self._monitor.stage(title, feed.count, position.reached) as advance:
            for reached, (x, labels) in batches:
                if self._last_step is not None and learner.steps >= self._last_step:
                    break
                self._pause()
                rate, (loss, samples) = learner.rate, self._fleet.step(self, x, labels)
                del x, labels  # Before the next are made.
                if samples:
                    position.rate = rate
                    position.loss_sum += loss * samples
                    position.samples += samples
                position.reached, position.seconds = reached, time.monotonic() - self._began
                advance(reached, f"loss {position.loss_sum / max(position.samples, 1):.4f}")
                self._pause()
                if self._checkpoint and self._checkpoint.is_due():
                    self.save()
        if not position.samples:
            raise DataError("there is nothing to train on: every image is damaged")

    def close_epoch(self, loss: float, *, atomic: bool = False) -> None:
        """Validate, record the epoch and call back. If `atomic`, always get as far as saving."""
        position, checkpoint = self.position, self._checkpoint
        if atomic:
            self._evaluation = scores = self._validate(self._monitor.unstoppable(), lambda: None)
        else:
            self._evaluation = scores = self._validate(self._monitor, self._pause)
        epoch = Epoch(
            epoch=len(position.history) + 1,
            loss=loss,
            val_loss=scores.loss if scores else None,
            val_accuracy=scores.accuracy if scores else None,
            rate=position.rate,
            seconds=time.monotonic() - self._began,
        )
        self.position = Position(position.first_step, History([*position.history, epoch]))
        self._monitor.say(str(epoch))
        answers = [callback(epoch) for callback in self._callbacks]  # Each sees every epoch.
        stops = any(answer is True or answer is np.True_ for answer in answers)
        self.position.stopped = any(self._fleet.gather("the callbacks", stops))
        is_needed = atomic or self._is_over or self._interruption.is_pending
        if checkpoint and (is_needed or checkpoint.is_quick_to_write or checkpoint.is_due()):
            self.save()

    def _validate(self, monitor: Monitor, pause: Callable[[], None]) -> Evaluation | None:
        return validate(self._session, self._validation, self._feed, self._fleet, monitor, pause)


def validate(
    session: Session,
    feed: Feed | None,
    training_feed: Feed,
    fleet: Fleet,
    monitor: Monitor,
    between_batches: Callable[[], None] = lambda: None,
) -> Evaluation | None:
    """Score all ranks' validation feeds as one. Without one, the training feed gives the task."""
    result, totals = Evaluation(session.model, feed or training_feed), None
    if feed:
        share = fleet.share(range(feed.count))
        with monitor.stage("validating", len(share)) as advance:

            def after_batch(done: int) -> None:
                advance(done)
                between_batches()

            result.add(session, share, after_batch)
        totals = result.totals()
    if not any(all_totals := fleet.gather("the scores", totals)):
        return None
    if fleet.size > 1:  # Each rank merges them in one order, and so gets the same figures.
        result = Evaluation(session.model, feed or training_feed)
        for its in filter(None, all_totals):
            result.merge(its)
    result.check_not_empty()
    return result


def checked_callbacks(callbacks: Any) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, listed)):
        raise ArgumentError(f"callbacks must be functions that take an epoch, got {callbacks!r}")
    return listed
