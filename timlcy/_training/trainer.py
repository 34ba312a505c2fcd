"""The public Trainer: one update at a time, or whole epochs of them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from timlcy._data import provenance
from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._data.feed import DatasetFeed, Feed
from timlcy._data.images import augmentation
from timlcy._data.public import unwrapped
from timlcy._model.model import Model
from timlcy._network import Network, session_of
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike
from timlcy._support.progress import ProgressOption
from timlcy._support.types import Floats
from timlcy._tasks.evaluation import feed_for
from timlcy._tasks.objective import objective_class
from timlcy._training.checkpoint import open_checkpoint
from timlcy._training.epochs import Callback, TrainingRun
from timlcy._training.fleet import exchange, joined
from timlcy._training.fleet.alone import Fleet
from timlcy._training.history import History
from timlcy._training.learner import Learner
from timlcy._training.optimizers import Optimizer
from timlcy._training.splitting import split_for_training

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Trainer:
    """Trains a network at level 1, which it plans again for this optimiser and these frozen layers.

    `clip_norm` bounds the norm of all gradients together. `class_weights` has one for each class.
    Under mpiexec, a `fleet` of "sync" or "average" makes `fit` train together with the other ranks.
    """

    @explaining_no_memory("planning to train")
    def __init__(
        self,
        net: Network,
        optimizer: Optimizer,
        *,
        freeze: Iterable[str] = (),
        clip_norm: float | None = None,
        class_weights: ArrayLike | None = None,
        fleet: str | Fleet | None = None,
    ) -> None:
        if not isinstance(net, Network) or not isinstance(optimizer, Optimizer):
            raise ArgumentError("a Trainer expects a Network and an optimiser such as SGD(0.01)")
        if net.level != 1:
            raise ArgumentError(
                f"training needs level 1, and this network is at level {net.level}; "
                "build or load it with level=1, or use net.clone(level=1)"
            )
        self.net, self._fleet = net, fleet if isinstance(fleet, Fleet) else joined(fleet)
        with self._fleet.together():
            self._learner = Learner(
                session_of(net),
                optimizer,
                freeze=freeze,
                clip_norm=clip_norm,
                class_weights=class_weights,
                shares=self._fleet.shares,
                buffer_bytes=exchange.buffer_bytes if self._fleet.size > 1 else None,
            )

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser, whose `rate` can be set. For another optimiser, make another Trainer."""
        return self._learner.optimizer

    @property
    def steps(self) -> int:
        """The updates so far."""
        return self._learner.steps

    @property
    def rate(self) -> float:
        """The learning rate of the next step."""
        return self._learner.rate

    @property
    @explaining_no_memory("reading the gradients")
    def gradients(self) -> Mapping[str, Floats]:
        """The last step's gradient of each parameter that learns, before clipping and decay."""
        return self._learner.gradients()

    @explaining_no_memory("training")
    def step(self, x: ArrayLike, labels: ArrayLike | tuple[ArrayLike, ...]) -> float:
        """One update on up to `batch_size` samples. Returns the mean loss before the update.

        With several outputs, `labels` is a tuple with an entry for each, or one array for all.
        """
        return self._learner.step(x, labels)

    @explaining_no_memory("training")
    def fit(
        self,
        x: Any,
        labels: Any = None,
        *,
        epochs: int = 1,
        validation: Any = None,
        shuffle: bool = True,
        augment: bool | str | Iterable[str] = (),
        callbacks: Iterable[Callback] = (),
        checkpoint: PathLike | None = None,
        checkpoint_every: float = 60,
        progress: ProgressOption = False,
        stop: threading.Event | None = None,
    ) -> History:
        """Train on arrays, on what `open_data` returned, or on one of its parts.

        `validation` is `(x, labels)` or such a part. Whole data brings its own, and False turns
        that off. `augment` names some of "crop", "flip" and "brightness". Each callback is given
        every finished epoch, and ends the run by returning True. With `checkpoint`, the run is
        saved there after each epoch, every so many seconds, and when it is stopped; the same call
        then resumes it, and ends with the same bits. The network's seed fixes the whole run.
        """
        fleet, model = self._fleet, self._learner.session.model
        with fleet.together():
            monitor, learnt = fleet.monitor(progress, stop), provenance.learnt_images(model)
            saved, conventions = open_checkpoint(fleet, checkpoint, checkpoint_every)
            x, validation = (
                unwrapped(k, not conventions.split_by_content) for k in (x, validation)
            )
            if isinstance(x, Data):
                fleet.share_classes(x)
                x.check_trainable()
                x.record_levels(model)
                data = split_for_training(x, learnt, conventions)
                x, validation = data.train, data.val if validation is None else validation
            feed, scored = feeds_for(model, x, labels, validation, augmentation.checked(augment))
            run = planned_run(
                self,
                feed,
                validation=scored,
                epochs=epochs,
                shuffle=shuffle,
                callbacks=callbacks,
                monitor=monitor,
            )
            if saved:
                saved.begin(run.job(), self._learner.state_shapes())
            history = run.finish(saved)
        if isinstance(x, Dataset):
            provenance.record_training(model, x, learnt)
        return history


def planned_run(trainer: Trainer, feed: Feed, **settings: Any) -> TrainingRun:
    """A run of this trainer, which has not begun. `settings` are those of TrainingRun."""
    return TrainingRun(trainer._learner, trainer._fleet, feed, step=trainer.step, **settings)


def learner_of(trainer: Trainer) -> Learner:
    return trainer._learner


def feeds_for(
    model: Model, x: Any, labels: Any, validation: Any, augment: Sequence[str]
) -> tuple[Feed, Feed | None]:
    """The feeds for these arguments of `fit`. A model without names takes a data set's."""
    if isinstance(x, Dataset):
        objective_class(x.task).take_names(model, x)
    feed = feed_for(model, x, labels, augment)
    if isinstance(feed, DatasetFeed):  # A graph with a batch of its own takes several at a time.
        feed.normalises_late = model.graph.input.shape[0] == 1
    if validation is None or validation is False:
        return feed, None
    if isinstance(validation, Data | Dataset):
        part = validation.to_evaluate if isinstance(validation, Data) else validation
        return feed, feed_for(model, part)
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ArgumentError(
            "validation must be (images, labels) or a part of what open_data returned, "
            f"got {type(validation).__name__}"
        )
    return feed, feed_for(model, *validation)
