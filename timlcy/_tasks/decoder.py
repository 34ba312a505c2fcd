"""The base of a task's prediction half, which turns a network's outputs into results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from timlcy._model.task_table import RAW
from timlcy._support import checks
from timlcy._support.errors import DivergedError

if TYPE_CHECKING:
    from timlcy._data.images.inputs import Picture
    from timlcy._model.model import Model
    from timlcy._model.outputs import Output
    from timlcy._support.types import Array, Floats, Shape
    from timlcy._tasks.result import Result

TOP, SCORE, OVERLAP = 5, 0.25, 0.45  # The defaults of `Options`.


class Options(NamedTuple):
    """The options of `Network.stream`. Each task reads those that concern it."""

    top: int = TOP
    unknown: bool = False
    score: float = SCORE
    overlap: float = OVERLAP
    oddness: bool = True  # Whether a taught model measures it even without `unknown`.

    def checked(self) -> Options:
        return self._replace(
            top=checks.integer("top", self.top),
            score=checks.number("score", self.score, 0, 1),
            overlap=checks.number("overlap", self.overlap, 0, 1),
        )


class Agreement(NamedTuple):
    """How well a changed model, such as an int8 one, agrees with the original."""

    kept: float | None  # The share of the answers that stay, where the task has such answers.
    drift: float  # How far the scores behind them move, from 0 to 1.


# For each input, the original model's `answers` and the changed one's.
Pairs: TypeAlias = "Iterable[tuple[Array, Array]]"


class Decoder:
    """Reads one output of one model, or all of them where they belong together."""

    name: ClassVar[str]
    gives_oddness: ClassVar[bool] = False  # Whether the output itself says how odd an image is.
    # The JSON entry of an image that could not be read.
    empty_entry: ClassVar[dict[str, Any]] = {"top": []}

    def __init__(self, model: Model, output: Output) -> None:
        self.model, self.output = model, output
        self.position = model.graph.outputs.index(output.name)

    @classmethod
    def attach(cls, model: Model) -> None:
        """Make this the model's task, as `task=` asks, or raise if the model does not fit it."""
        model.set_task(cls.name)

    def results(
        self, outputs: list[Floats], pictures: Sequence[Picture], options: Options
    ) -> list[Result]:
        """A result for each picture of a batch. The outputs are only lent, so none may be kept."""
        raise NotImplementedError

    def answers(self, outputs: list[Floats]) -> Array:
        """A small new array that holds what `agreement` compares, for one batch."""
        return np.empty(0, np.float32)

    def agreement(self, pairs: Pairs) -> Agreement | None:
        """The agreement in this task's terms. It is None if the answers do not show any."""
        return None

    def check_classifies(self) -> None:
        """Raise unless an image's result is a ranking of classes, which `classify` returns."""
        raise self.model.not_scores_error()

    def file_outputs(self, outputs: list[Floats]) -> list[Floats]:
        """What the model's original file gives, where an importer cut off the end of its graph."""
        return outputs

    def file_output_shapes(self) -> list[Shape]:
        """The shapes of `file_outputs`, without the batch axis."""
        return [output.shape[1:] for output in self.model.outputs]


def decoder_class(task: str) -> type[Decoder]:
    found: type[Decoder] = import_module(f"{__package__}.{task}.predict").DECODER
    return found


def decoder_of(model: Model, output: Output | None = None) -> Decoder:
    """The decoder of this output, or else that of the model's own task."""
    output = output or model.main_output()
    if output is None:
        return decoder_class(RAW)(model, model.outputs[0])
    return decoder_class(output.task)(model, output)


def not_finite_error() -> DivergedError:
    return DivergedError(
        "the model's output is not a finite number. Check the images for NaN, and the "
        "preprocessing against what the model was trained with; in training, lower the rate."
    )
