"""The work of `Trainer.fit`: from its arguments to feeds, a run and that run's history."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from timlcy._data import provenance
from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._data.feed import DatasetFeed, Feed
from timlcy._data.images import augmentation
from timlcy._data.public import unwrapped
from timlcy._model.model import Model
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike
from timlcy._support.progress import ProgressOption
from timlcy._tasks.evaluation import feed_for
from timlcy._tasks.objective import objective_class
from timlcy._training.checkpoint import open_checkpoint
from timlcy._training.epochs import TrainingRun
from timlcy._training.fleet.alone import Fleet
from timlcy._training.history import History
from timlcy._training.learner import Learner
from timlcy._training.splitting import split_for_training


def fit(
    learner: Learner,
    fleet: Fleet,
    plan_run: Callable[..., TrainingRun],
    x: Any,
    labels: Any,
    *,
    validation: Any,
    augment: bool | str | Iterable[str],
    checkpoint: PathLike | None,
    checkpoint_every: float,
    progress: ProgressOption,
    stop: threading.Event | None,
) -> History:
    """`plan_run` makes the run from the feed, the validation feed and the monitor."""
    model = learner.session.model
    with fleet.together():
        monitor, learnt = fleet.monitor(progress, stop), provenance.learnt_images(model)
        saved, conventions = open_checkpoint(fleet, checkpoint, checkpoint_every)
        x, validation = (unwrapped(k, not conventions.split_by_content) for k in (x, validation))
        if isinstance(x, Data):
            fleet.share_classes(x)
            x.check_trainable()
            x.record_levels(model)
            data = split_for_training(x, learnt, conventions)
            x, validation = data.train, data.val if validation is None else validation
        feed, scored = feeds_for(model, x, labels, validation, augmentation.checked(augment))
        run = plan_run(feed, validation=scored, monitor=monitor)
        if saved:
            saved.begin(run.job(), learner.state_shapes())
        history = run.finish(saved)
    if isinstance(x, Dataset):
        provenance.record_training(model, x, learnt)
    return history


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
