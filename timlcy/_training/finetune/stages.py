"""A job's stages: all are planned and checked first, and each is freed before the next runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from timlcy._data import provenance
from timlcy._data.data import Data
from timlcy._model.model import Model
from timlcy._network import Network
from timlcy._planning.plan import LimitTooLowError
from timlcy._support.text import format_bytes
from timlcy._tasks.boxes.train import BoxesObjective
from timlcy._tasks.objective import objective_class
from timlcy._training import pretrained
from timlcy._training.checkpoint import Checkpoint
from timlcy._training.epochs import TrainingRun
from timlcy._training.finetune import images
from timlcy._training.finetune.box_head import BoxHeadStage
from timlcy._training.finetune.head import HeadStage, knows_only_features
from timlcy._training.finetune.on_features import FeatureStage, parameters_from
from timlcy._training.finetune.options import Options
from timlcy._training.finetune.scaling import TargetScale
from timlcy._training.history import History
from timlcy._training.room import Files


class Finetuning:
    """Making one plans it, and allocates nothing. `model` has the new head, which `run` trains."""

    def __init__(self, source: Model, data: Data, options: Options) -> None:
        pretrained.check(source, "fine-tune")
        options.ranks.share_classes(data)
        data.check_trainable()
        if options.memory_limit is not None:
            source.store.spill()  # Else each stage would have to count the others' weights.
        self._scale = TargetScale(data, options.ranks) if data.train.task == "values" else None
        data = self._scale.data if self._scale else data
        self._data, self._options, task = data, options, objective_class(data.train.task)
        stage = BoxHeadStage if task is BoxesObjective else HeadStage
        self.model, self._head = stage.new_model(source, data, options)
        data.record_levels(self.model)
        # Features will not do if they change from one epoch to the next, or are too large to keep.
        has_features = task.head_reads_vector or task is BoxesObjective
        needs_images = bool(options.unfreeze or options.augment or not has_features)
        self._on_features: FeatureStage | None = None
        self._on_images: TrainingRun | None = None
        planners: list[Callable[[], object]] = [self._plan_images] if needs_images else []
        if has_features:
            self._on_features = stage(self.model, self._head, data, options, not needs_images)
            planners += [self._on_features.plan_features, self._on_features.plan_head]
        _plan_all(planners if options.memory_limit is None else [*planners, self._result])

    def _plan_images(self) -> None:
        trained = self._on_features is not None
        self._on_images = images.planned_run(
            self.model, self._head, self._data, self._options, trained
        )

    def _result(self) -> Network:
        return Network._of(self.model, level=3, batch_size=1, **self._options.resources)

    def run(self, outputs: Files = ()) -> tuple[Network, History]:
        """`outputs` are the files that the caller will save, for which a checkpoint leaves room."""
        checkpoint = self._checkpoint(outputs)
        if self._on_features and not self._is_past_features(checkpoint):
            history = self._on_features.run(checkpoint)
            provenance.record_training(self.model, self._data.train)
        self._on_features = None
        if self._on_images:
            total = format_bytes(self._on_images.session.memory.total)
            self._options.say(f"Training on the images, in {total}")
            if checkpoint:
                self._on_images.resume(checkpoint)
            history = self._on_images.finish()
            self._on_images = None
            self.model.store.spill()
        if self._scale:
            self._scale.undo_in(self.model, self._head)
        return self._result(), history

    def _is_past_features(self, checkpoint: Checkpoint | None) -> bool:
        """Ranks train the head together, so one that has lost it takes the others back with it."""
        stages = self._options.ranks.gather("the stage", checkpoint and checkpoint.has_steps)
        return self._on_images is not None and any(stages) and False not in stages

    def _checkpoint(self, outputs: Files) -> Checkpoint | None:
        """Its job is that of the last stage, from which the others follow."""
        options, head, run = self._options, self._on_features, self._on_images
        if options.checkpoint is None:
            return None
        checkpoint = Checkpoint(options.checkpoint, options.checkpoint_every, outputs)
        if run:
            job = run.job(set(parameters_from(self.model.graph, self._head)))
        else:
            assert head
            job = head.job()
        if run or not knows_only_features(checkpoint):
            checkpoint.check_job(job)
        states = [stage.state_shapes() for stage in (head, run) if stage]
        checkpoint.keep(job, max(states, key=lambda state: sum(s.nbytes for s in state.values())))
        return checkpoint


def _plan_all(planners: Iterable[Callable[[], object]]) -> None:
    """A limit that is too low is refused with the least that suits every stage."""
    refusals = []
    for plan in planners:
        try:
            plan()
        except LimitTooLowError as error:
            refusals.append(error.with_traceback(None))
    if refusals:
        raise max(refusals, key=lambda error: error.least)
