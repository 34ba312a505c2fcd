"""One update at a time, or whole epochs of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._network import Network
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support import checks
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike
from timlcy._support.types import Floats
from timlcy._training.fleet import joined
from timlcy._training.learner import Learner
from timlcy._training.optimizers import Optimizer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from timlcy._training.history import Epoch, History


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
        fleet: str | None = None,
    ) -> None:
        if not isinstance(net, Network) or not isinstance(optimizer, Optimizer):
            raise ArgumentError("a Trainer expects a Network and an optimiser such as SGD(0.01)")
        if net.level != 1:
            raise ArgumentError(
                f"training needs level 1, and this network is at level {net.level}; "
                "build or load it with level=1, or use net.clone(level=1)"
            )
        if not np.iterable(freeze):
            raise ArgumentError(f"freeze must be a list of layers' names, got {freeze!r}")
        names = [freeze] if isinstance(freeze, str) else freeze
        frozen = sorted({net._model.graph[name].name for name in names})
        clip = None if clip_norm is None else checks.number("clip_norm", clip_norm, 1e-30)
        self.net = net
        ranks = joined(fleet)
        with ranks.together():
            self._learner = Learner(net._session, optimizer, frozen, clip, class_weights, ranks)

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
        if self._learner.fleet.shares > 1:
            raise ArgumentError(
                "ranks in sync train through fit; a step would be this rank's alone"
            )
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
        callbacks: Iterable[Callable[[Epoch], object]] = (),
        checkpoint: PathLike | None = None,
        checkpoint_every: float = 60,
        progress: bool = False,
    ) -> History:
        """Train on arrays, on what `open_data` returned, or on one of its parts.

        `validation` is `(x, labels)` or such a part. Whole data brings its own, and False turns
        that off. `augment` names some of "crop", "flip" and "brightness". Each callback is given
        every finished epoch, and ends the run by returning True. With `checkpoint`, the run is
        saved there after each epoch, every so many seconds, and on Ctrl-C or SIGTERM; the same
        call then resumes it, and ends with the same bits. The network's seed fixes the whole run.
        """
        from timlcy._training.checkpoint import Checkpoint
        from timlcy._training.epochs import TrainingRun

        fleet = self._learner.fleet
        with fleet.together():
            run = TrainingRun(
                self,
                x,
                labels,
                epochs=epochs,
                validation=validation,
                shuffle=shuffle,
                augment=augment,
                callbacks=callbacks,
                progress=progress,
            )
            if (path := fleet.checkpoint_path(checkpoint)) is not None:
                run.keep_in(Checkpoint(path, checkpoint_every))
            return run.finish()
