"""Scores a network on labelled samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data import provenance, sample_lists
from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._data.feed import ArrayFeed, DatasetFeed, Feed
from timlcy._data.public import unwrapped
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support import checks, plots
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.lazy_rows import LazyRows
from timlcy._support.text_table import table
from timlcy._support.types import Array, Floats
from timlcy._tasks.objective import objective_for, objectives_of

if TYPE_CHECKING:
    from timlcy._model.model import Model
    from timlcy._runtime.session import Session
    from timlcy._support.files import PathLike
    from timlcy._support.progress import Monitor
    from timlcy._tasks.metric import Figures, Metric, Report

# Is given each batch's samples, as the data numbers them, with the outputs and the labels.
Listener = Callable[[list[int], list[Floats], Array], None]


class Evaluation:
    """What `Network.evaluate` returns. For label maps, the shares are of pixels.

    Ignored labels count nowhere. Each key of `to_dict` is a member too, as in `result.rmse`.
    """

    def __init__(self, model: Model, feed: Feed, top: int = 1) -> None:
        """It starts empty. `add` scores samples, and `merge` adds what another rank has scored."""
        self._model, self._feed = model, feed
        if isinstance(feed, DatasetFeed):
            self._metrics = [objective_for(model, feed.dataset).metric(top, feed.labelling)]
        else:
            self._metrics = [objective.metric(top) for objective in objectives_of(model)]
        self.skipped = 0  # Damaged images, which `count` leaves out.

    def add(
        self,
        session: Session,
        samples: range | None = None,
        advance: Callable[[int], object] | None = None,
        listener: Listener | None = None,
    ) -> None:
        """Score these samples, or all. `advance` is told after each batch how many are done."""
        feed, start = self._feed, 0
        order = np.array(range(feed.count) if samples is None else samples, np.intp)
        size, room = session.inputs_at_once, session.room_to_prefetch
        with closing(feed.batches(size, order, room_to_prefetch=room)) as batches:
            while start < len(order):
                reached, (x, labels) = next(batches)
                self.skipped += reached - start - len(x)
                if len(x):
                    fill = x.fill if isinstance(x, LazyRows) else session.filling_from(x)[1]
                    with session.outputs_of(len(x), fill) as outputs:
                        self._add_batch(outputs, labels, len(x), session.samples_in(len(x)))
                        if listener and isinstance(feed, DatasetFeed):
                            picks = feed.dataset.picks[order[start:reached]].tolist()
                            sound = [k for k in picks if k not in feed.dataset.damaged]
                            listener(sound, outputs, labels)
                start = reached
                if advance:
                    advance(reached)

    def _add_batch(self, outputs: list[Floats], labels: Any, images: int, samples: int) -> None:
        for metric, its in zip(self._metrics, labels if type(labels) is tuple else repeat(labels)):
            metric.add(outputs, its, samples)
            metric.count += images

    def totals(self) -> dict[str, Any]:
        """All that has been scored, as JSON values that can travel to another rank."""
        return {"skipped": self.skipped, "metrics": [metric.totals() for metric in self._metrics]}

    def merge(self, totals: Mapping[str, Any]) -> None:
        self.skipped += totals["skipped"]
        for metric, its in zip(self._metrics, totals["metrics"]):
            metric.merge(its)

    def check_not_empty(self) -> None:
        if not any(metric.terms for metric in self._metrics):
            cause = "every label is the ignored one" if self.count else "every image is damaged"
            raise DataError(f"there is nothing to evaluate: {cause}")

    @property
    def metric(self) -> Metric:
        """The metric of the first output that has an accuracy, or else of the first."""
        return next((m for m in self._metrics if m.accuracy is not None), self._metrics[0])

    @property
    def count(self) -> int:
        return self._metrics[0].count

    @property
    def loss(self) -> float:
        return sum(metric.loss for metric in self._metrics)

    @property
    def accuracy(self) -> float | None:
        """The share whose label is among the best `top` classes, or a detector's `map50`."""
        return self.metric.accuracy

    @property
    def baseline(self) -> float | None:
        """The accuracy of always giving the commonest answer; or the error of always the mean."""
        return self.metric.baseline

    @property
    def per_class(self) -> dict[str, Figures]:
        """Figures for each class, or for each number of a regression, by name."""
        return self.metric.per_class()

    @property
    def map50(self) -> float | None:
        """A detector's mean average precision at an IoU of 0.5."""
        return self.metric.report().get("map50")

    @property
    def map(self) -> float | None:
        """The same, averaged over the IoUs from 0.5 to 0.95."""
        return self.metric.report().get("map")

    @property
    def mean_iou(self) -> float | None:
        """Intersection over union, averaged over the classes that are labelled or predicted."""
        return self.metric.mean_iou

    @property
    @explaining_no_memory("making the confusion matrix")
    def confusion(self) -> Array | None:
        """Counts, with a row for each true class and a column for each best guess."""
        return self.metric.confusion()

    @property
    def trained_on(self) -> int:
        """How many of the images the model has learnt from."""
        return self._learnt[0]

    @cached_property
    def _learnt(self) -> tuple[int, bool]:
        if not isinstance(self._feed, DatasetFeed):
            return 0, True
        return provenance.count_learnt(self._model, self._feed.dataset)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in (report := self.metric.report()):
            raise AttributeError(f"this evaluation has no {name!r}")
        return report[name]

    @property
    def warnings(self) -> list[str]:
        """The reasons not to trust these scores, if there are any."""
        learnt, is_exact = self._learnt
        too_kind = learnt and (
            f"The model has learnt from {'' if is_exact else 'about '}{learnt} of these "
            f"{self._feed.count} images, so the score is too kind. Evaluate on others, such as "
            "those that --list-held-out names."
        )
        return [warning for warning in (too_kind, self.metric.baseline_warning()) if warning]

    def report(self) -> Report:
        """As `to_dict`, but a large table is an iterator of its rows."""
        counts = {"count": self.count, "skipped": self.skipped, "trained_on": self.trained_on}
        return counts | self.metric.report()

    @explaining_no_memory("making the report")
    def to_dict(self) -> Report:
        """What `timlcy evaluate --json` prints."""
        return {k: list(v) if isinstance(v, Iterator) else v for k, v in self.report().items()}

    def plot(self, path: PathLike) -> None:
        """Draw the task's chart, such as the confusion matrix."""
        self.metric.check_plot()
        self.metric.plot(path)

    def __str__(self) -> str:
        lines = self.metric.summary()
        lines += [("skipped", f"{self.skipped} damaged image(s)")] if self.skipped else []
        return "\n\n".join([table(lines, "<<"), *self.metric.details()])

    def __repr__(self) -> str:
        accuracy = "" if self.accuracy is None else f"accuracy={self.accuracy:.4f}, "
        return f"Evaluation({accuracy}loss={self.loss:.4g}, count={self.count})"


def feed_for(model: Model, x: Any, labels: Any = None, augment: Sequence[str] = ()) -> Feed:
    """Batches of arrays with their labels, or of a data set with its labels as the model's."""
    if isinstance(x, Feed):
        return x
    if not isinstance(x, Dataset):
        return ArrayFeed(model, x, labels, augment)
    if labels is not None:
        raise ArgumentError("data from open_data brings its own labels; give no others")
    return DatasetFeed(model, x, objective_for(model, x).labelling(x), augment)


def measure(
    session: Session, feed: Feed, top: int = 1, advance: Callable[[int], object] | None = None
) -> Evaluation:
    """Score all of a feed's samples."""
    result = Evaluation(session.model, feed, top)
    result.add(session, advance=advance)
    result.check_not_empty()
    return result


@explaining_no_memory("evaluating")
def evaluate(
    session: Session,
    x: Any,
    labels: Any,
    *,
    top: int,
    mistakes: PathLike | None,
    plot: PathLike | None,
    monitor: Monitor,
) -> Evaluation:
    """Carry out `Network.evaluate`. Whatever cannot be written is refused before the work."""
    x = unwrapped(x)
    feed = feed_for(session.model, x.to_evaluate if isinstance(x, Data) else x, labels)
    result = Evaluation(session.model, feed, checks.integer("top", top))
    if plot is not None:
        plots.check(plot)
        result.metric.check_plot()
    with (
        nullcontext() if mistakes is None else _listing(mistakes, result.metric, feed) as listener,
        monitor.stage("evaluating", feed.count) as advance,
    ):
        result.add(session, advance=advance, listener=listener)
        result.check_not_empty()
    if plot is not None:
        result.plot(plot)
    return result


@contextmanager
def _listing(path: PathLike, metric: Metric, feed: Feed) -> Iterator[Listener]:
    """Yield a listener that writes a row of CSV for each image that the model gets wrong."""
    if not isinstance(feed, DatasetFeed):
        raise ArgumentError("mistakes are listed by file, so give data from open_data, not arrays")
    with sample_lists.writing(path, feed.dataset, metric.mistake_headings()) as write:

        def listen(indices: list[int], outputs: list[Floats], labels: Array) -> None:
            for index, row in zip(indices, metric.mistakes(outputs, labels)):
                if row:
                    write(index, *row)

        yield listen
