"""Keeps a training run's whole state in one file, and resumes the run from it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from timlcy._formats import container
from timlcy._formats.upgrade import CHECKPOINT_VERSION, upgraded_checkpoint
from timlcy._runtime.parameters import same_values
from timlcy._storage.sources import Source
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, FormatError
from timlcy._support.files import PathLike, as_path, check_writable
from timlcy._support.log import log
from timlcy._training.features import FeatureCache
from timlcy._training.fleet.alone import Fleet
from timlcy._training.history import Position
from timlcy._training.job import TRAITS_OF_FEATURES, Document, Job, first_causes, same
from timlcy._training.learner import Learner
from timlcy._training.room import Files, check_room

_MOST_FEATURES_EACH_EPOCH = 2**23  # Bytes. More take longer to write than to train on.
_HISTORY_BYTES = 2**16  # Room for the epochs that are yet to come.
_IN_WORDS = {"epochs": "epochs (it has more)", "mean and scale": "preprocessing (mean or scale)"}


class Conventions(NamedTuple):
    """Defaults that a job keeps for as long as it is resumed. An upgraded file has the others."""

    split_by_content: bool = True
    whole_frame: bool = True


class _SavedRun(NamedTuple):
    """How far a checkpoint's run has come, and at which rates."""

    length: int  # In steps.
    steps: int  # That the trainer has taken.
    position: Position
    first_rates: list[float]  # Every eighth of `Job.rates`, as the run began.
    last_rates: list[float]  # All or every eighth of them, when it was saved.
    fixed_rate: float | None  # The last rate, if it was a number. A callback may have set it.


class Checkpoint:
    """A checkpoint file. Give it its job with `begin`, and then `restore` and `save` a learner."""

    def __init__(self, path: PathLike, every: float) -> None:
        self.path, self._every = as_path(path), checks.number("checkpoint_every", every, 0)
        check_writable(path)
        self.conventions = Conventions()
        self._written = time.monotonic()
        self._caches: Mapping[str, FeatureCache] = {}
        # What the file held at the start:
        self._traits: Document = {}
        self._run: _SavedRun | None = None
        self._features: Document = {}
        self._tensors: dict[str, Source] = {}
        if os.path.exists(self.path):
            self._read()

    def _read(self) -> None:
        try:
            version, content, self._tensors = container.read(
                self.path, "checkpoint", CHECKPOINT_VERSION
            )
        except FormatError as error:
            raise FormatError(
                f"{error} Or give the checkpoint another name, to start afresh."
            ) from None
        try:
            content = upgraded_checkpoint(content, version)
            self._traits, self._features = dict(content["job"]), dict(content["features"])
            checks.seed(self._traits["seed"])
            self.conventions = Conventions(**content["conventions"])
            if run := content["run"]:
                self._run = _SavedRun(**run | {"position": Position.of(run["position"])})
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise FormatError(
                f"{self.path} is no valid checkpoint ({error!r}); delete it"
            ) from None

    @property
    def has_steps(self) -> bool:
        """Whether the file held a run that had begun to train."""
        return self._run is not None

    def begin(self, job: Job, tensors: Mapping[str, Source], other_files: Files = ()) -> None:
        """Refuse the file if it is another job's, and check that the disk has room.

        `tensors` have the shapes of the most that it will hold. The job also saves `other_files`.
        """
        if self._traits and (differences := self._differences(job)):
            self._refuse(differences)
        self._job, self._first_rates = job, job.rates(job.steps_before, job.steps)[::8]
        # A resumed job keeps the start that it had, which its model may no longer show.
        start = self._traits.keys() & {"seed", "starting weights"} if self._run else set()
        self._record = {
            "job": job.traits | {name: self._traits[name] for name in start},
            "conventions": self.conventions._asdict(),
        }
        size = container.file_size(
            self.path, "checkpoint", CHECKPOINT_VERSION, self._record, tensors
        )
        size += min(_HISTORY_BYTES, 256 * (job.steps + 16))
        # The last one stays until the next is whole.
        copies = 2 if not self._traits or os.path.getsize(self.path) < size // 2 else 1
        check_room([(self.path, size)] * copies + list(other_files))

    def _refuse(self, differences: Sequence[str]) -> NoReturn:
        raise ArgumentError(
            f"{self.path} is the checkpoint of another job: it differs in "
            f"{', '.join(differences)}. Run that job to resume it or, to start afresh, delete it "
            "or name another file."
        )

    def _differences(self, job: Job) -> list[str]:
        """In words, how the job differs from the file's. A longer run may have another rate."""
        saved, run = self._traits, self._run
        found = {name for name, value in saved.items() if not same(value, job.traits.get(name))}
        if not job.settings.seed_given:
            found.discard("seed")
        if "starting weights" in found and (self._is_under_way(job) or self._is_result(job)):
            found.discard("starting weights")
        words = _IN_WORDS | {k: f"{k} ({saved.get(k)} there)" for k in ("seed", "batch size")}
        if run is None:
            found.intersection_update(TRAITS_OF_FEATURES)
        elif job.steps < run.length:
            found.add("epochs")
        elif job.steps == run.length and not (
            self._is_under_way(job) or _has_last_rate(job, run) or self._takes_saved_rate(job, run)
        ):
            found.add("learning rate")
            if _has_first_rate(job, run):
                words["learning rate"] = (
                    "learning rate (give the optimiser the schedule that it had when the run "
                    "stopped)"
                )
        return [words.get(name, name) for name in first_causes(found)]

    def _is_under_way(self, job: Job) -> bool:
        """Whether this very trainer was interrupted, and so has moved from the run's start."""
        return self._run is not None and job.steps_before > self._run.position.first_step

    def _is_result(self, job: Job) -> bool:
        """Whether the job starts from this run's result, which was saved over its first model."""
        store, saved = job.model.store, self._tensors
        names = (name for name in job.starting_parameters if store[name].dtype == "float32")
        return all(name in saved and same_values(saved[name], store[name]) for name in names)

    def _takes_saved_rate(self, job: Job, run: _SavedRun) -> bool:
        """Whether the job starts as the saved run did, before a callback fixed another rate."""
        afresh = run.fixed_rate is not None and not self._is_under_way(job)
        return afresh and _has_first_rate(job, run)

    def restore(self, learner: Learner) -> Position | None:
        """Bring the learner to where the file's run stopped, if that had begun."""
        job, run = self._job, self._run
        tensors, self._tensors = self._tensors, {}  # They hold the old file open.
        if run is None:
            return None
        if "starting weights" not in self._traits:
            self._check_fixed_parameters(learner, tensors)
        if job.steps > run.length:
            run.position.stopped = False
            self._first_rates = job.rates(run.position.first_step, job.steps)[::8]
        else:
            self._first_rates = run.first_rates
        if run.fixed_rate is not None and self._takes_saved_rate(job, run):
            learner.optimizer.rate = run.fixed_rate
        elif not _has_last_rate(job, run):
            log.info("This run goes on at its own learning rate, in place of the checkpoint's")
        learner.session.settings = learner.session.settings._replace(seed=self._traits["seed"])
        learner.restore(tensors, run.steps, self.path)
        log.info("Resuming from %s, after step %d", self.path, learner.steps)
        return run.position

    def _check_fixed_parameters(self, learner: Learner, tensors: Mapping[str, Source]) -> None:
        """Recognise a job with no record of its start by the parameters that do not learn.

        Those may be means of features, which other kernels round differently.
        """
        for name in learner.fixed_parameters & tensors.keys():
            ours, theirs = learner.session.model.store[name].read(), tensors[name].read()
            tolerance = 1e-4 * np.abs(theirs).max()
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-4, tolerance):
                self._refuse(["starting weights or data"])

    def hold(self, caches: Mapping[str, FeatureCache]) -> None:
        """Save these caches from now on, and give them the features that the file has."""
        self._caches = caches
        for name, cache in caches.items():
            cache.feed.refuse_new_damage()
            if values := self._tensors.pop(f"features/{name}/values", None):
                cache.restore(self._features[name], values)
        if not self._run and (done := sum(cache.reached for cache in caches.values())):
            log.info("Resuming from %s, after the features of %d images", self.path, done)

    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self._every

    @property
    def is_quick_to_write(self) -> bool:
        size = sum(cache.values().nbytes for cache in self._caches.values() if cache.count)
        return size <= _MOST_FEATURES_EACH_EPOCH

    def save(self, learner: Learner, position: Position) -> None:
        run = _SavedRun(
            length=self._job.steps,
            steps=learner.steps,
            position=position,
            first_rates=self._first_rates,
            last_rates=self._job.rates(position.first_step, self._job.steps),
            fixed_rate=None if callable(learner.optimizer.rate) else learner.rate,
        )
        self._write(run._asdict() | {"position": position.record()}, learner.state())

    def save_features(self) -> None:
        """Save the features so far, unless they would replace steps that were taken on them."""
        if not self._run and any(cache.count for cache in self._caches.values()):
            self._write(None, {})

    def _write(self, run: Document | None, tensors: dict[str, Source]) -> None:
        caches = {name: cache for name, cache in self._caches.items() if cache.count}
        content = self._record | {
            "run": run,
            "features": {k: c.record() for k, c in caches.items()},
        }
        tensors |= {f"features/{name}/values": cache.values() for name, cache in caches.items()}
        container.write(self.path, "checkpoint", CHECKPOINT_VERSION, content, tensors)
        self._written = time.monotonic()


def _has_first_rate(job: Job, run: _SavedRun) -> bool:
    return same(job.rates(run.position.first_step, run.length)[::8], run.first_rates)


def _has_last_rate(job: Job, run: _SavedRun) -> bool:
    """Whether the job's rate is the one with which the saved run was going on."""
    rates = job.rates(run.position.first_step, run.length)
    if run.fixed_rate is not None:
        return same(rates, [float(run.fixed_rate)] * len(rates))
    return same(rates, run.last_rates) or same(rates[::8], run.last_rates)


def open_checkpoint(
    fleet: Fleet, path: PathLike | None, every: float
) -> tuple[Checkpoint | None, Conventions]:
    """This rank's checkpoint, if it keeps one, and the conventions that all ranks must follow."""
    own = fleet.checkpoint_path(path)
    checkpoint = None if own is None else Checkpoint(own, every)
    found = fleet.gather("the conventions", checkpoint.conventions if checkpoint else Conventions())
    conventions = Conventions(*map(all, zip(*found)))
    if checkpoint:
        checkpoint.conventions = conventions
    return checkpoint, conventions
