"""A fine-tuning job. All its stages are planned first, and each is freed before the next runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from timlcy._data import provenance
from timlcy._data.public import OpenedData
from timlcy._formats import native
from timlcy._model.task_table import TASKS
from timlcy._network import Network, network_of, session_of
from timlcy._planning.plan import LimitTooLowError
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.files import PathLike
from timlcy._support.text import format_bytes
from timlcy._tasks.evaluation import feed_for
from timlcy._tasks.fitting import CachedHead, head_class
from timlcy._training import pretrained
from timlcy._training.checkpoint import open_checkpoint
from timlcy._training.epochs import TrainingRun, validate
from timlcy._training.finetune.on_features import FeatureStage
from timlcy._training.finetune.on_images import run_on_images
from timlcy._training.finetune.teachable import SumsForLater
from timlcy._training.options import Options
from timlcy._training.outcome import Outcome, concluded
from timlcy._training.room import Files
from timlcy._training.splitting import split_for_training


class Finetuning:
    """Making one plans the job, and allocates nothing. `run` then trains the new head."""

    @explaining_no_memory("planning to fine-tune")
    def __init__(
        self, model: PathLike | Network, given: PathLike | OpenedData, options: Options
    ) -> None:
        self._options, fleet = options, options.ranks
        data = options.read_data(given, task=options.task)
        self._checkpoint, conventions = open_checkpoint(
            fleet, options.checkpoint, options.checkpoint_every
        )
        source = pretrained.opened(model, options, "fine-tune")
        if conventions.whole_frame:
            pretrained.use_whole_frame(source, options)
        fleet.share_classes(data)
        data.check_trainable()
        data.record_levels(source)
        self._learnt = provenance.trained_images(source)
        self.data = data = split_for_training(data, self._learnt, conventions)
        gives = TASKS[data.train.task].gives
        if not (kind := head_class(data.train.task)):
            raise DataError(f"{data.train.source} has {gives}, which `finetune` cannot learn")
        self._head = head = kind(source, data.train, fleet.total, options.input_shape is not None)
        for name in ("resize", "crop"):
            if options.preprocessing[name] is not None and name not in head.model.preprocessing:
                raise ArgumentError(
                    f"a model that gives {gives} sees each image whole, so --{name} does not "
                    "apply. Set its size with --input-shape."
                )
        splits = {"train": data.train, "val": data.val}
        self._parts = {name: head.to_train_on(part) for name, part in splits.items() if part}
        self._sums = SumsForLater.of(head.model, data.train, options)
        self._on_features: FeatureStage | None = None
        self._on_images: TrainingRun | None = None
        # Features will not do if they change from one epoch to the next.
        needs_images = options.unfreeze or options.augmentation or not isinstance(head, CachedHead)
        planners: list[Callable[[], object]] = [self._plan_images] if needs_images else []
        if isinstance(head, CachedHead):
            self._on_features = FeatureStage(head, self._parts, options, last=not needs_images)
            planners += [self._on_features.plan_trunk, self._on_features.plan_head]
        _plan_all(planners if options.memory_limit is None else [*planners, self._result])

    def _plan_images(self) -> None:
        self._on_images = run_on_images(self._head, self._parts, self._options)

    def _result(self) -> Network:
        return network_of(self._head.model, level=3, batch_size=1, **self._options.resources)

    def file_size(self, path: PathLike) -> int:
        """About how large the result's file will be."""
        return native.file_size(self._head.model, path) + (self._sums.size if self._sums else 0)

    @explaining_no_memory("fine-tuning")
    def run(self, outputs: Files = ()) -> Outcome:
        """`outputs` are the files that the caller will save, for which a checkpoint leaves room."""
        options, head, checkpoint = self._options, self._head, self._checkpoint
        self._begin_checkpoint(outputs)
        if self._on_features and not self._is_past_features():
            trunk = self._on_features.compute_features(checkpoint)
            if self._sums and not options.unfreeze:
                self._sums.use(self._on_features.caches["train"], trunk)
            del trunk
            self._on_features.train_head(checkpoint)
            history, scores = self._on_features.history, self._on_features.scores
        self._on_features = None
        if self._on_images:
            total = format_bytes(self._on_images.learner.session.memory.total)
            options.monitor.say(f"Training on the images, in {total}")
            history, scores = self._on_images.finish(checkpoint), self._on_images.final_evaluation()
            self._on_images = None
            head.model.store.spill()
        head.finish()
        provenance.record_training(head.model, self.data.train, self._learnt)
        if self._sums:
            self._sums.keep()
        net = self._result()
        if head.rescales_labels:
            val, train = self.data.val, feed_for(head.model, self.data.train)
            feed = feed_for(head.model, val) if val else None
            scores = validate(session_of(net), feed, train, options.ranks, options.monitor)
        return concluded(net, history, scores, self.data, options)

    def _is_past_features(self) -> bool:
        """Whether checkpoints hold the last stage. A rank that has lost its own takes all back."""
        checkpoint = self._checkpoint
        stages = self._options.ranks.gather("the stage", checkpoint and checkpoint.has_steps)
        return self._on_images is not None and any(stages) and False not in stages

    def _begin_checkpoint(self, outputs: Files) -> None:
        """Give the checkpoint the job of the last stage, from which the others follow."""
        if not self._checkpoint:
            return
        stage, run = self._on_features, self._on_images
        states = [stage.state_shapes()] if stage else []
        states += [run.learner.state_shapes()] if run else []
        largest = max(states, key=lambda state: sum(source.nbytes for source in state.values()))
        job = run.job(set(self._head.parameters)) if run else stage and stage.job()
        assert job
        self._checkpoint.begin(job, largest, outputs)


def _plan_all(planners: Iterable[Callable[[], object]]) -> None:
    """Plan every stage. A limit that is too low is refused with the least that suits them all."""
    refusals = []
    for plan in planners:
        try:
            plan()
        except LimitTooLowError as error:
            refusals.append(error.with_traceback(None))
    if refusals:
        raise max(refusals, key=lambda error: error.least)
