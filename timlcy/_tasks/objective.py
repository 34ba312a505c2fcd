"""The base of a task's training half: its targets, loss and metric."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from timlcy._model.task_table import TASKS
from timlcy._support.errors import ArgumentError, DataError, ShapeError
from timlcy._tasks.decoder import decoder_of
from timlcy.layers._cost import _Cost

if TYPE_CHECKING:
    from timlcy._data.dataset import Dataset
    from timlcy._data.labelling import Labelling
    from timlcy._model.model import Model
    from timlcy._model.outputs import Output
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.losses import Loss
    from timlcy._primitives.views import View
    from timlcy._runtime.training_engine import Targets
    from timlcy._support.types import Array, Floats, Shape
    from timlcy._tasks.metric import Metric


class Objective:
    """How one output of one model is trained and scored."""

    name: ClassVar[str]
    measure: ClassVar[str] = "accuracy"  # What an epoch's `val_accuracy` is.
    largest_batch: ClassVar[int | None] = None  # For training by default, whatever the input.
    takes_class_weights: ClassVar[bool] = False
    needs_every_column: ClassVar[bool] = False  # Else a fleet's board may lack some classes.
    # The longest side of a new network's input, if it keeps the images' proportions.
    longest_side: ClassVar[int | None] = None

    def __init__(self, model: Model, output: Output) -> None:
        self.model, self.output = model, output
        self.decoder = decoder_of(model, output)

    @classmethod
    def for_data(cls, model: Model, dataset: Dataset) -> Objective:
        """The objective for data with this task's labels. Raises if the model cannot give them."""
        is_named_regression = model.is_regression and model.classes
        output = model.outputs[0] if is_named_regression else model.scored_output()
        if not cls.suits(model, output):
            raise DataError(
                f"{dataset.source} has {TASKS[cls.name].gives}, but the model gives "
                f"{TASKS[output.task].gives}. `timlcy finetune` gives a model a head for the data. "
                "`scene` is a built-in model for label maps, and the others are for one class an "
                "image."
            )
        return cls(model, output)

    @classmethod
    def suits(cls, model: Model, output: Output) -> bool:
        """Whether this output can be trained and scored on this task's labels."""
        return output.task == cls.name

    @property
    def weight(self) -> float:
        """The output's share of the loss, which a cost layer may set."""
        layer = self.model.graph[self.output.name].layer
        return layer.weight if isinstance(layer, _Cost) else 1

    # Planning.

    @property
    def skipped_layer(self) -> str | None:
        """A last layer that the loss includes, and that training therefore leaves out."""
        return None

    def loss_input(self, builder: Builder, y: View) -> View:
        """Emit what must be done to the output before the loss can read it."""
        return y

    def loss(self, builder: Builder, x: View, class_weights: Floats | None) -> Loss:
        raise NotImplementedError

    # Training and scoring.

    def check_trainable(self, class_weights: Floats | None) -> None:
        """Raise if the loss could teach the output nothing, or cannot take these weights."""

    def targets(self, labels: Any, samples: int, class_weights: Floats | None) -> Targets:
        """Check a batch's labels, and give them in the form that the loss reads."""
        raise NotImplementedError

    def labelling(self, dataset: Dataset) -> Labelling:
        """How this data's labels become this output's."""
        raise NotImplementedError

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        """Fresh totals. Without a `labelling`, the labels are the caller's own arrays."""
        raise NotImplementedError

    def useful_top(self, top: int) -> int:
        """`top` if the share within the best so many classes tells anything, and else 1."""
        return 1

    def class_counts(self, dataset: Dataset) -> Array:
        """How often each of the output's classes is the label, for weighing them."""
        gives = TASKS[self.name].gives
        raise ArgumentError(
            f"--balance weighs classes, but {dataset.source} has {gives}. Leave it out."
        )

    @classmethod
    def take_names(cls, model: Model, dataset: Dataset) -> None:
        """Give a model that is about to train on this data the data's names, if it has none."""
        if model.ignore_label is None:
            model.ignore_label = dataset.ignore_label
        names = dataset.classes
        if model.classes is None and len(names.names) == model.class_count(model.scored_output()):
            model.classes = names.to_record()

    def in_rows(self, labels: Array, shape: Shape, samples: int, hint: str = "") -> Array:
        """Labels of this whole shape, axes of 1 apart, with a row for each sample."""
        expected = (samples * shape[0], *shape[1:]) if shape else (samples,)
        if not same_but_for_ones(labels.shape, expected):
            raise ShapeError(
                f"layer {self.output.name!r} expected labels of shape {expected}, "
                f"got {labels.shape}.{hint}"
            )
        return labels.reshape(samples, -1)


def same_but_for_ones(a: Shape, b: Shape) -> bool:
    return [size for size in a if size != 1] == [size for size in b if size != 1]


def objective_class(task: str) -> type[Objective]:
    found: type[Objective] = import_module(f"{__package__}.{task}.train").OBJECTIVE
    return found


def objectives_of(model: Model) -> list[Objective]:
    """One for each output. A guessed task is trusted, since the caller has labels for it."""
    return [objective_class(output.task)(model, output) for output in model.outputs]


def objective_for(model: Model, dataset: Dataset) -> Objective:
    """The objective of the output that this data's labels are for."""
    if TASKS[model.task].scored_on == dataset.task:
        return objective_class(model.task)(model, model.scored_output())
    return objective_class(dataset.task).for_data(model, dataset)
