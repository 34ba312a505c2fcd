"""A run's whole state in one file."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Protocol

from timlcy._formats import container
from timlcy._storage.sources import Source
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, FormatError
from timlcy._support.files import PathLike, as_path, check_writable
from timlcy._support.log import log
from timlcy._training.history import Epoch, History
from timlcy._training.job import Document, Job, traits
from timlcy._training.room import Files, check_room

if TYPE_CHECKING:
    from timlcy._training.learner import Learner

# Fine-tuning writes version 2, which may hold features. Other jobs need only version 1.
VERSION = 2
_MOST_FEATURES_EACH_EPOCH = 2**23  # Bytes. More take longer to write than to train on.
_HISTORY_BYTES = 2**16  # Room for the epochs that are yet to come.


@dataclass
class Position:
    """How far a run has come. Every random choice follows from this and the seed."""

    first_step: int
    history: History = field(default_factory=History)
    stopped: bool = False  # By a callback.
    # Within the epoch after those in the history:
    reached: int = 0
    samples: int = 0
    loss_sum: float = 0
    rate: float = 0
    seconds: float = 0

    def record(self) -> Document:
        return vars(self) | {"history": [asdict(epoch) for epoch in self.history]}

    @classmethod
    def of(cls, record: Document) -> Position:
        history = History(Epoch(**epoch) for epoch in record["history"])
        return replace(cls(**record), history=history)


class KeptFeatures(Protocol):
    def record(self) -> Document: ...

    def tensors(self) -> dict[str, Source]: ...


class Checkpoint:
    """`saved` and `tensors` are what the file held at the start, until a run is restored from it.

    `beside` are the other files that the job will write, which need room too.
    """

    def __init__(self, path: PathLike, every: float, beside: Files = ()) -> None:
        self.path, self._every = as_path(path), checks.number("checkpoint_every", every, 0)
        check_writable(path)
        self._beside, self._written = beside, time.monotonic()
        self.features: KeptFeatures | None = None
        self.saved: Document = {}
        self.tensors: dict[str, Source] = {}
        self.version = VERSION
        self._position: Position | None = None
        if os.path.exists(self.path):
            self._read()

    def _read(self) -> None:
        try:
            self.version, self.saved, self.tensors = container.read(
                self.path, "checkpoint", VERSION
            )
        except FormatError as error:
            raise FormatError(
                f"{error} Or give the checkpoint another name, to start afresh."
            ) from None
        try:
            traits(self.saved)
            if place := self.saved.get("place"):
                self._position = Position.of(place)
                itemgetter("origin", "length", "steps", "rates", "fixed_rate")(self.saved)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise FormatError(
                f"{self.path} is no valid checkpoint ({error!r}); delete it"
            ) from None

    @property
    def has_steps(self) -> bool:
        return self._position is not None

    def check_job(self, job: Job) -> None:
        if self.saved and (found := job.differences(self.saved, self.tensors, self.version)):
            raise ArgumentError(
                f"{self.path} is the checkpoint of another job: it differs in {', '.join(found)}. "
                "Run that job to resume it or, to start afresh, delete it or name another file."
            )

    def keep(self, job: Job, tensors: Mapping[str, Source]) -> None:
        """From now on it is this job's. `tensors` have the shapes of the most that it will hold."""
        self._job, self._record = job, dict(job.record)
        if not self.has_steps:
            self._record["rates"] = job.rates(job.steps_before, job.steps)[::8]
        self._version = VERSION if job.new_parameters else 1
        size = container.file_size(self.path, "checkpoint", VERSION, self._record, tensors)
        size += min(_HISTORY_BYTES, 256 * (job.steps + 16))
        # The last one stays until the next is whole.
        copies = 2 if not self.saved or os.path.getsize(self.path) < size // 2 else 1
        check_room([(self.path, size)] * copies + list(self._beside))

    def restore(self, learner: Learner) -> Position | None:
        """Bring the learner to where the file's run stopped, if that had begun."""
        job, saved, position = self._job, self.saved, self._position
        tensors, self.saved, self.tensors = self.tensors, {}, {}  # They hold the old file open.
        if position is None:
            return None
        if job.steps > saved["length"]:
            position.stopped = False
            self._record["rates"] = job.rates(position.first_step, job.steps)[::8]
        else:
            self._record["rates"] = saved["rates"]
        if job.takes_saved_rate(saved):
            learner.optimizer.rate = saved["fixed_rate"]
        elif not job.has_last_rate(saved):
            log.info("This run goes on at its own learning rate, in place of the checkpoint's")
        if self.version == self._version:
            self._record["origin"] = saved["origin"]
        self._record["seed"] = saved["seed"]
        learner.session.settings = learner.session.settings._replace(seed=saved["seed"])
        learner.restore(tensors, saved["steps"], self.path)
        log.info("Resuming from %s, after step %d", self.path, learner.steps)
        return position

    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self._every

    @property
    def is_quick_to_write(self) -> bool:
        features = self.features.tensors().values() if self.features else ()
        return sum(source.nbytes for source in features) <= _MOST_FEATURES_EACH_EPOCH

    def save(self, learner: Learner, position: Position) -> None:
        rate = learner.optimizer.rate  # A callback may have changed it.
        progress = {
            "steps": learner.steps,
            "fixed_rate": None if callable(rate) else learner.rate,
            "last_rates": self._job.rates(position.first_step, self._job.steps),
            "place": position.record(),
        }
        self._write(progress, learner.state())

    def save_features(self) -> None:
        self._write({}, {})

    def _write(self, progress: Document, tensors: dict[str, Source]) -> None:
        if self.features:
            progress["features"] = self.features.record()
            tensors |= self.features.tensors()
        container.write(self.path, "checkpoint", self._version, self._record | progress, tensors)
        self._written = time.monotonic()
