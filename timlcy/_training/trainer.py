"""The public Trainer: one update at a time, or whole epochs of them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from timlcy._network import Network, session_of
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike
from timlcy._support.types import Floats
from timlcy._training.fleet import exchange, joined
from timlcy._training.fleet.alone import Fleet
from timlcy._training.learner import Learner
from timlcy._training.optimizers import Optimizer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from timlcy._data.feed import Feed
    from timlcy._support.progress import ProgressOption
    from timlcy._training.epochs import Callback, TrainingRun
    from timlcy._training.history import History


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
        # Steps on arrays do without all that reads data, which takes 5 MiB to import.
        from timlcy._training.fit import fit

        return fit(
            self._learner,
            self._fleet,
            partial(planned_run, self, epochs=epochs, shuffle=shuffle, callbacks=callbacks),
            x,
            labels,
            validation=validation,
            augment=augment,
            checkpoint=checkpoint,
            checkpoint_every=checkpoint_every,
            progress=progress,
            stop=stop,
        )


def planned_run(trainer: Trainer, feed: Feed, **settings: Any) -> TrainingRun:
    """A run of this trainer, which has not begun. `settings` are those of TrainingRun."""
    from timlcy._training.epochs import TrainingRun

    return TrainingRun(trainer._learner, trainer._fleet, feed, step=trainer.step, **settings)


def learner_of(trainer: Trainer) -> Learner:
    return trainer._learner
