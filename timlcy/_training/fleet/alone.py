"""The points at which a job meets other ranks, as they are for a process that is alone."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from timlcy._support.files import PathLike
from timlcy._support.progress import Monitor, ProgressOption
from timlcy._support.types import Array, Floats, Shape
from timlcy._training.learner import Learner

if TYPE_CHECKING:
    from timlcy._data.data import Data
    from timlcy._data.feed import Feed
    from timlcy._training.history import Position

S = TypeVar("S", bound=Sequence[Any])


class Computed(NamedTuple):
    """A trunk's work on a batch of `length` samples. Damaged samples have no row."""

    length: int
    values: Floats
    indices: Array  # Of each row's sample in the data.


# Takes samples and a batch size, and yields their features a batch at a time.
Compute = Callable[[Array, int], Generator[Computed]]


class Run(Protocol):
    """What the hooks may use of a TrainingRun."""

    learner: Learner
    position: Position
    has_resumed: bool
    steps_an_epoch: int

    def step(self, x: Array, labels: Any) -> float: ...

    def train_epoch(self) -> None: ...

    def close_epoch(self, loss: float, *, atomic: bool = False) -> None: ...

    def save(self) -> None: ...


class Fleet:
    """A fleet of one, and the base of the modes. All ranks must call its methods in one order.

    Ranks hold one data set between them, or one each. No other code needs to know which.
    """

    rank, size = 0, 1
    dataset, datasets = 0, 1  # Which of how many separate data sets this rank holds.

    # Meeting the other ranks.

    def together(self) -> AbstractContextManager[None]:
        """An error within this block is raised on every rank."""
        return nullcontext()

    def gather(self, topic: str, value: Any = None) -> list[Any]:
        """Each rank's value, which JSON must be able to hold."""
        return [value]

    def check(self) -> None:
        """Raise if another rank has failed. It does not wait."""

    def monitor(self, progress: ProgressOption, stop: threading.Event | None) -> Monitor:
        """A job's monitor. Only rank 0 prints."""
        return Monitor(progress if callable(progress) or not self.rank else None, stop)

    def own_path(self, path: PathLike) -> PathLike:
        return path

    def checkpoint_path(self, path: PathLike | None) -> PathLike | None:
        """The checkpoint that this rank keeps, if any."""
        return path

    # Summing totals.

    def add_up(self, arrays: Iterable[Array]) -> None:
        """Replace each contiguous float64 array by its sum over the ranks."""

    def total(self, values: Array | float) -> Array:
        """From a total over this rank's data set, the total over all data sets."""
        return np.array(values, np.float64)

    def gather_datasets(self, topic: str, value: Any) -> list[Any]:
        """From a fact of this rank's data set, that of each data set."""
        return [value]

    def share_classes(self, data: Data) -> None:
        """Give this rank's data the classes and the shape of all data sets together."""

    # Sharing samples between the ranks that hold the same data set.

    @property
    def shares(self) -> int:
        return self.size // self.datasets

    def share(self, samples: S) -> S:
        """Those of the samples that this rank works on."""
        return samples[self.rank % self.shares :: self.shares]  # type: ignore[return-value]

    def share_batches(self, feed: Feed) -> Feed:
        """A feed of this rank's share of each batch."""
        return feed

    def collect(self, compute: Compute, samples: range, size: int) -> Generator[Computed]:
        """Compute features together. The `collectors` are given all of theirs, in order."""
        with closing(compute(np.array(samples, np.intp), size)) as batches:
            for batch in batches:
                yield batch
                self.check()

    @property
    def collectors(self) -> Fleet:
        """The ranks that keep features and train on them: one for each data set."""
        return self

    def from_collectors(
        self, work: Callable[[], dict[str, Floats]], shapes: Mapping[str, Shape]
    ) -> dict[str, Floats]:
        """Let the collectors work out arrays of these shapes, and give those to every rank."""
        return work()

    # Hooks of a training run.

    def start(self, run: Run) -> None:
        """Bring all ranks to one point of the run, wherever their checkpoints left them."""

    def step(self, run: Run, x: Array, labels: Any) -> tuple[float, int]:
        """Train on what is left of a batch. Returns the mean loss, and over how many samples."""
        self.check()
        return run.step(x, labels) if len(x) else 0, len(x)

    def end_epoch(self, run: Run) -> None:
        """After an epoch's last step, give all ranks the same weights and close the epoch."""
        run.close_epoch(run.position.loss_sum / run.position.samples)
