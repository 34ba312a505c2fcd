"""One call of `fit`: its epochs, which can be left and resumed between any two steps."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data import provenance
from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._data.feed import DatasetFeed, Feed
from timlcy._data.images import augmentation
from timlcy._data.public import unwrapped
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.progress import progress_bar, say
from timlcy._tasks.evaluation import Evaluation, feed_for
from timlcy._training.checkpoint import Checkpoint, Position
from timlcy._training.fleet.ranks import RankStoppedError
from timlcy._training.history import Epoch, History
from timlcy._training.interruption import Interrupted, Interruption
from timlcy._training.job import Job

if TYPE_CHECKING:
    from timlcy._model.model import Model
    from timlcy._storage.sources import Source
    from timlcy._training.trainer import Trainer

Callback = Callable[[Epoch], object]


class TrainingRun:
    def __init__(
        self,
        trainer: Trainer,
        x: Any,
        labels: Any = None,
        *,
        epochs: int,
        validation: Any = None,
        shuffle: bool = True,
        augment: bool | str | Iterable[str] = (),
        callbacks: Iterable[Callback] = (),
        progress: bool = False,
        last_step: int | None = None,
    ) -> None:
        """As `Trainer.fit`. A Caffe solver's `last_step` may end the last epoch early."""
        self._trainer, self.learner, self.session = trainer, trainer._learner, trainer.net._session
        self._fleet = fleet = self.learner.fleet
        self.epochs, self._last_step = checks.integer("epochs", epochs), last_step
        self._shuffle, self._progress = bool(shuffle), progress and not fleet.rank
        self._callbacks = checked_callbacks(callbacks)
        x, validation = unwrapped(x), unwrapped(validation)
        if isinstance(x, Data):
            fleet.share_classes(x)
            x.check_trainable()
            x.record_levels(self.session.model)
            x, validation = x.train, x.val if validation is None else validation
        if isinstance(x, Dataset):
            _adopt_classes(self.session.model, x)
        self._feed = feed_for(self.session.model, x, labels, augmentation.checked(augment))
        self._validation = _validation_feed(self.session.model, validation)
        self.position = Position(trainer.steps)
        self._checkpoint: Checkpoint | None = None
        self.has_resumed = False
        fleet.agree(self)

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(self._feed.count / self.session.settings.batch_size)

    def job(self, new_parameters: Collection[str] = ()) -> Job:
        learner, settings = self.learner, self.session.settings
        steps = self._last_step or self.epochs * self.steps_an_epoch
        return Job(
            *(self.session.model, settings, learner.optimizer, self._feed, steps, learner.steps),
            *(self._shuffle, learner.frozen, learner.clip_norm, learner.class_weights),
            new_parameters,
            self._fleet.is_federated,
        )

    def state_shapes(self) -> dict[str, Source]:
        return self.learner.state_shapes()

    def keep_in(self, checkpoint: Checkpoint) -> None:
        """Save checkpoints there, and go on from the one that is there now."""
        checkpoint.check_job(job := self.job())
        checkpoint.keep(job, self.state_shapes())
        self.resume(checkpoint)

    def resume(self, checkpoint: Checkpoint) -> None:
        """The same, for a checkpoint that has been told its job."""
        self._checkpoint, self.has_resumed = checkpoint, checkpoint.has_steps
        self.position = checkpoint.restore(self.learner) or self.position
        for feed in filter(None, (self._feed, self._validation)):
            feed.refuse_new_damage()

    def finish(self) -> History:
        checkpoint, fleet = self._checkpoint, self._fleet
        fleet.start(self)
        while not self._is_over:
            # The signal takes its course on leaving. A caller's handler may let the run go on.
            with Interruption(wanted=bool(checkpoint or fleet.mode)) as interruption:
                try:
                    self._epoch(interruption)
                except Interrupted:
                    self._save(True)
                    continue
                except RankStoppedError:
                    self._save(True)
                    raise
                if fleet.is_federated:
                    self.save_with_all()
                else:
                    last = self._is_over or interruption.is_pending
                    self._save(last or (checkpoint is not None and checkpoint.is_quick_to_write))
        if isinstance(self._feed, DatasetFeed):
            provenance.record_training(self.session.model, self._feed.dataset)
        return self.position.history

    def save_with_all(self) -> None:
        """And wait until the other ranks have saved too."""
        self._save(True)
        self._fleet.gather("saving")

    def repeat_epoch(self) -> None:
        """The rest of its steps, and no more: the other ranks have ended it already."""
        self._train(Interruption(wanted=False))

    @property
    def _is_over(self) -> bool:
        return len(self.position.history) >= self.epochs or self.position.stopped

    def _save(self, before_it_is_due: bool = False) -> None:
        if self._checkpoint and (before_it_is_due or self._checkpoint.is_due()):
            self._checkpoint.save(self.learner, self.position)

    def _epoch(self, interruption: Interruption) -> None:
        position, number = self.position, len(self.position.history) + 1
        self._train(interruption)
        if not position.samples:
            raise DataError("there is nothing to train on: every image is damaged")
        loss = self._fleet.merge(self.learner, position)
        # Weights that have been averaged must not be saved as if they had yet to be.
        scores = self._validate(Interruption(False) if self._fleet.is_federated else interruption)
        epoch = Epoch(number, loss, *scores, position.rate, time.monotonic() - self._began)
        self.position = Position(position.first_step, History([*position.history, epoch]))
        if self._progress:
            say(str(epoch))
        # Every callback sees every epoch.
        answers = [callback(epoch) for callback in self._callbacks]
        stops = any(answer is True or answer is np.True_ for answer in answers)
        self.position.stopped = any(self._fleet.gather("the callbacks", stops))

    def _train(self, interruption: Interruption) -> None:
        learner, position, fleet = self.learner, self.position, self._fleet
        self._began = time.monotonic() - position.seconds
        feed = fleet.share_of_batches(self._feed)
        title = f"epoch {len(position.history) + 1} of {self.epochs}"
        key = [self.session.settings.seed, position.first_step, len(position.history)]
        order = np.random.default_rng(key).permutation(feed.count) if self._shuffle else None
        size, spare = self.session.settings.batch_size, self.session.room_to_prefetch
        with (
            closing(feed.batches(size, order, position.reached, [*key, 1], spare)) as batches,
            progress_bar(title, feed.count, self._progress, position.reached) as advance,
        ):
            for reached, (x, labels) in batches:
                if self._last_step is not None and learner.steps >= self._last_step:
                    break
                interruption.check()
                fleet.check()
                rate, (loss, samples) = learner.rate, fleet.step(self._trainer, x, labels)
                if samples:
                    position.rate = rate
                    position.loss_sum += loss * samples
                    position.samples += samples
                    advance(reached, f"loss {position.loss_sum / position.samples:.4f}")
                position.reached, position.seconds = reached, time.monotonic() - self._began
                del x, labels  # Before the next are made.
                interruption.check()
                self._save()

    def _validate(self, interruption: Interruption) -> tuple[float | None, float | None]:
        """The loss and the accuracy, from the totals of all ranks."""
        feed = self._validation
        share = feed and self._fleet.share_to_validate(self.learner, feed)
        mine = self._score(feed, share, interruption) if feed and share else None
        totals = list(filter(None, self._fleet.gather("the scores", mine)))
        if not totals:
            return None, None
        result = Evaluation(self.session.model, feed or self._feed)
        for its in totals:
            result.merge(its)
        result.check_not_empty()
        return result.loss, result.accuracy

    def _score(self, feed: Feed, share: range, interruption: Interruption) -> dict[str, Any]:
        result = Evaluation(self.session.model, feed)
        with progress_bar("validating", len(share), self._progress) as advance:

            def watch(done: int) -> None:
                interruption.check()
                advance(done)

            result.add(self.session, share, watch)
        return result.totals()


def checked_callbacks(callbacks: Any) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, listed)):
        raise ArgumentError(f"callbacks must be functions that take an epoch, got {callbacks!r}")
    return listed


def _validation_feed(model: Model, validation: Any) -> Feed | None:
    if validation is None or validation is False:
        return None
    if isinstance(validation, Data | Dataset):
        part = validation.to_evaluate if isinstance(validation, Data) else validation
        return feed_for(model, part, None)
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ArgumentError(
            "validation must be (images, labels) or a part of what open_data returned, "
            f"got {type(validation).__name__}"
        )
    return feed_for(model, *validation)


def _adopt_classes(model: Model, dataset: Dataset) -> None:
    """A network without names of its own learns the data's, and so can say them afterwards."""
    if model.ignore_label is None:
        model.ignore_label = dataset.ignore_label
    if dataset.task == "values":
        if [output.task for output in model.outputs] != ["values"]:  # Its loss is planned already.
            raise DataError(
                f"{dataset.source} has real numbers, but the model is not known to give them. Use "
                "`timlcy finetune`; or end it in SquaredErrorCost, or pass --task values."
            )
        if len(names := dataset.classes.names) == math.prod(model.outputs[0].shape[1:]):
            model.classes = model.classes or list(names.values())
    elif model.classes is None and len(dataset.classes.names) == model.class_count(
        model.scored_output()
    ):
        model.classes = dataset.classes.to_record()
