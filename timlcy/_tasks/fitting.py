"""The bases by which a task says how `finetune` fits its new head, and how `teach` learns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple

import numpy as np

from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._data.feed import Feed
from timlcy._data.labelling import Labelling
from timlcy._data.rows import Rows
from timlcy._model.graph import Graph
from timlcy._model.lessons import Lessons
from timlcy._model.model import Model
from timlcy._model.task_table import TASKS
from timlcy._runtime.session import Session
from timlcy._storage.sources import Source
from timlcy._support import checks
from timlcy._support.errors import DataError
from timlcy._support.progress import Monitor
from timlcy._support.types import Array, DType, Floats
from timlcy._tasks import heads
from timlcy.layers._base import Node

USUAL_LESSON = "classes"  # The task that `teach` learns, unless it is told another.
# Turns a total over this board's data into the total over all boards' data.
Total = Callable[["Array | float"], Array]
# Replaces each of some float64 arrays by its sum over the ranks.
AddUp = Callable[[Sequence[Array]], None]


class Storage:
    """How the feature cache keeps an image's features: as a row of `width` numbers."""

    dtype: DType = "float32"

    def __init__(self, width: int) -> None:
        self.width = width

    @contextmanager
    def computed(self, trunk: Session, x: Array) -> Iterator[Floats]:
        """Lend the features of a batch of inputs."""
        with trunk.outputs_of(*trunk.filling_from(x)) as (values,):
            yield values

    def encode(self, values: Floats) -> Array:
        return np.ascontiguousarray(values)


class Features(NamedTuple):
    """What the feature cache holds."""

    rows: Rows
    indices: Array  # Of each row's sample in the data.


def mean_over_boards(total: Total, mean: Array, count: int) -> Array:
    """From the mean over this board's `count` samples, the mean over all boards' samples."""
    everywhere = total(count)
    return total(mean * count) / everywhere if everywhere != count else mean


class NewHead:
    """A pretrained model with a fresh head for one data set. This kind trains on the images."""

    rate_on_images: ClassVar[float] = 1e-2  # While the trunk is frozen.
    rescales_labels: ClassVar[bool] = False  # Scores from training are then in other units.

    model: Model
    first: Node  # The head's first layer. All that follow it are the head's too.

    def __init__(self, source: Model, samples: Dataset, total: Total, keeps_size: bool) -> None:
        """With `keeps_size`, the user has chosen the input's size."""
        raise NotImplementedError

    @property
    def layers(self) -> list[Node]:
        nodes = self.model.graph.nodes
        return list(nodes.values())[list(nodes).index(self.first.name) :]

    @property
    def parameters(self) -> list[str]:
        return [name for node in self.layers for name in node.parameters.values()]

    def to_train_on(self, part: Dataset) -> Dataset:
        """The part with its labels as the head learns them."""
        return part

    def finish(self) -> None:
        """After training, make the head give the labels' own units."""


class CachedHead(NewHead):
    """A head that first trains alone, on features that are computed once."""

    batch_size: ClassVar[int]
    reports_epochs: ClassVar[bool] = True  # False where they are many, and over in a moment.

    storage: Storage

    def trunk_graph(self) -> Graph:
        """A graph whose one output is the features."""
        return self.model.graph.rebuilt(outputs=self.first.inputs)

    def epochs(self, steps_an_epoch: int) -> int:
        raise NotImplementedError

    def rate(self) -> float:
        raise NotImplementedError

    def weight_decay(self, images: int) -> float:
        raise NotImplementedError

    def alone(self, features: Features | None, balanced: bool = False) -> Model:
        """The head as a model of its own, to train on these features, or with None to plan."""
        raise NotImplementedError

    def feed(self, alone: Model, features: Features, labelling: Labelling, trains: bool) -> Feed:
        raise NotImplementedError

    def trained_values(self, alone: Model) -> dict[str, Floats]:
        """From the trained `alone`, the value of each of `parameters`."""
        return {name: alone.store[name].read() for name in self.parameters}

    def describe(self, images: int) -> str:
        """What is being trained, as in "a head for 3 classes on 90 images"."""
        raise NotImplementedError


class Examples(NamedTuple):
    """The images that one rank adds to a lesson."""

    rows: Rows  # Of features.
    picks: Array  # The rows that count.
    names: list[str]  # The class of each pick.
    old_names: list[str | None]  # The class that it leaves, if it is a correction.
    samples: Dataset | None  # Whose own picks are the images of `picks`.


class LessonOptions(NamedTuple):
    """What a `Teaching` may need of its job."""

    data: Data | None = None  # This board's.
    keeps_size: bool = False  # The user chose the input's size.
    keeps_frame: bool = False  # The user chose the part of each picture that the model sees.
    false_alarms: float | None = None
    monitor: Monitor = Monitor()
    gather: Callable[[str, Any], list[Any]] = lambda topic, value: [value]  # Each rank's value.


class Teaching:
    """How `teach` learns a task: from sums that add up across lessons and across boards."""

    labels: ClassVar[str]  # The task by which the lesson's data is read.

    trunk: Model  # Its one output is the features.
    storage: Storage

    def __init__(
        self, source: Model, earlier: Lessons | None = None, options: LessonOptions | None = None
    ) -> None:
        """`earlier` are the source's lessons, if the result is to keep them."""
        self.earlier, self.known = earlier, self.classes_of(source) if earlier else []
        self.options = options or LessonOptions()
        self.report: dict[str, Any] = {}  # What `statistics` adds to the lesson's report.
        self.trunk = heads.trunk(source) if earlier else self.first_trunk(source)
        self.storage = Storage(math.prod(self.trunk.graph[self.trunk.graph.outputs[0]].shape[1:]))

    def first_trunk(self, source: Model) -> Model:
        """The trunk for a model that has had no lesson of this task."""
        return heads.trunk(source)

    @staticmethod
    def classes_of(model: Model) -> list[str]:
        """The classes for which a model has sums."""
        raise NotImplementedError

    @classmethod
    def samples_of(cls, data: Data) -> Dataset:
        """The images of the data that a lesson learns from."""
        if data.main.task != cls.labels:
            raise DataError(
                f"{data.main.source} has {TASKS[data.main.task].gives}, and `teach` takes "
                f"{TASKS[cls.labels].gives}. Use `timlcy finetune`."
            )
        return data.main

    def check(self) -> None:
        """Refuse a trunk or saved sums that this task cannot use."""

    def bytes_to_sum(self, classes: int) -> int:
        """The memory that `statistics` takes."""
        raise NotImplementedError

    def bytes_to_solve(self, classes: int) -> int:
        """The memory that `solve` takes."""
        raise NotImplementedError

    def bytes_kept(self, classes: int) -> int:
        """The size of the tensors of `statistics`."""
        raise NotImplementedError

    def statistics(
        self, examples: Examples, classes: Sequence[str], add_up: AddUp
    ) -> dict[str, Source]:
        """The tensors to keep, from all ranks' examples and from all that the source had learnt."""
        raise NotImplementedError

    def blank(self, classes: Sequence[str]) -> Model:
        """The taught model without its values, by which its memory is planned."""
        raise NotImplementedError

    def solve(self, classes: Sequence[str], tensors: Mapping[str, Source]) -> Model:
        """The taught model. It keeps the tensors, which are those of `statistics` and more."""
        raise NotImplementedError


def head_class(task: str) -> type[NewHead] | None:
    """The `HEAD` in the task's `finetune.py`, if it has that file."""
    return _member(task, "finetune", "HEAD")


def teaching_class(task: str) -> type[Teaching] | None:
    """The `TEACHING` in the task's `teach.py`, if it has that file."""
    return _member(task, "teach", "TEACHING")


def _member(task: str, module: str, name: str) -> Any:
    path = f"{__package__}.{checks.choice('task', task, TASKS)}.{module}"
    return getattr(import_module(path), name) if find_spec(path) else None
