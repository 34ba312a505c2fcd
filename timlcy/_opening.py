"""The one way to open a model: its file, and what the user says of its pixels and its outputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from timlcy import _formats
from timlcy._model.model import Model
from timlcy._model.task_table import TASKS
from timlcy._support import checks
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike
from timlcy._tasks.decoder import decoder_class

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The options that say how pictures become the input.
PREPROCESSING = ("preprocess", "mean", "std", "bgr", "resize", "crop")


def open_model(
    source: PathLike | Model,
    weights: PathLike | None = None,
    *,
    input_shape: Sequence[int] | None = None,
    task: str | None = None,
    detector: str | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    classes: PathLike | Iterable[str] | None = None,
    **preprocessing: Any,
) -> Model:
    """A model with the options of `timlcy.load` applied. One that is given as `source` may change.

    `preprocessing` is the options of `recipes.with_preprocessing`.
    """
    shape = None if input_shape is None else checks.integers("input_shape", input_shape)
    if isinstance(source, Model):
        model = source.resized(shape) if shape else source
    else:
        model = _formats.read(source, weights, shape, constants=constants)
    if detector is not None:
        from timlcy._model.detectors import set_family

        set_family(model, detector)
    if task is not None:
        decoder_class(checks.choice("task", task, TASKS)).attach(model)
    if any(value is not None and value is not False for value in preprocessing.values()):
        from timlcy._data.images.recipes import with_preprocessing

        model = with_preprocessing(model, **preprocessing)
    if isinstance(classes, str | os.PathLike):
        from timlcy._data.readers.class_list import read_classes

        name_classes(model, read_classes(classes), classes)
    elif classes is not None:
        if not isinstance(classes, Iterable) or not (names := list(map(str, classes))):
            raise ArgumentError(f"classes must be a file or a list of names, got {classes!r}")
        name_classes(model, names, "classes")
    return model


def name_classes(model: Model, names: list[str], source: object) -> None:
    """Give the model these names, or refuse a list for other classes. `source` holds the list."""
    from timlcy._model import class_names
    from timlcy._model.detectors import Detector

    count, detector = model.class_count(model.scored_output()), Detector.of(model)
    fitted = class_names.fitted(names, count, detector.format.first_class if detector else 0)
    if not fitted:
        raise ArgumentError(
            f"{source} lists {len(names)} classes, from {names[0]!r} to {names[-1]!r}, but the "
            f"model has {count}. List each once, one a line, with no heading."
        )
    model.classes = fitted


def declared_task(model: Model) -> str | None:
    """The task by which a model's data is read, where the labels allow two readings.

    A sigmoid or a raw output may yet be scored on classes, unless it was made for its task.
    """
    is_declared = model.outputs[0].basis == "user" or model.main_output() is None
    is_open = TASKS[model.task].may_score_classes
    return model.task if not is_open or (is_declared and model.classes) else None
