"""From the shared options to a model, or to data."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any

from timlcy import _formats, models
from timlcy._cli import overwriting
from timlcy._data.data import Data, read_data
from timlcy._model.from_layers import model_of
from timlcy._model.model import Model
from timlcy._network import Network, network_of
from timlcy._opening import open_model
from timlcy._support.errors import ArgumentError
from timlcy._support.text import without_secrets
from timlcy._support.types import Shape

_USUAL = {
    "lenet": ((1, 28, 28), 10),
    "cifar10_quick": ((3, 32, 32), 10),
    "scene": ((3, 180, 240), 11),
}
_IMAGENET = (3, 224, 224), 1000


def is_built_in(options: Namespace) -> bool:
    if options.model in models.NAMES:
        if options.weights:
            raise ArgumentError(f"{options.model} is built in; --weights goes with a .prototxt")
        if options.task or options.detector or options.constant:
            raise ArgumentError(
                f"{options.model} is built in; --task, --detector and --constant go with a file"
            )
        return True
    is_file = os.path.splitext(options.model)[1] or os.path.isfile(options.model)
    if not is_file and not _formats.is_from_hub(options.model):
        raise ArgumentError(
            f"{options.model} is no model file, nor one of {', '.join(models.NAMES)}"
        )
    return False


def built_in(name: str, shape: Shape, classes: int) -> Model:
    if len(shape) == 3 and shape[2] in (1, 3) and shape[0] > 4:
        raise ArgumentError(
            f"{name} takes its channels first; for this size, pass "
            f"--input-shape {shape[2]},{shape[0]},{shape[1]}"
        )
    return model_of(models.build(name, shape, classes))


def read_model(options: Namespace, input_shape: Shape | None, **more: Any) -> Model:
    """The model that the options name. `more` are further options of `timlcy.load`."""
    return open_model(
        options.model,
        options.weights,
        input_shape=input_shape,
        task=options.task,
        detector=options.detector,
        constants=dict(options.constant),
        **more,
    )


def any_model(options: Namespace) -> Model:
    """A file or a built-in model, for commands that need no trained weights."""
    if not is_built_in(options):
        return read_model(options, options.input_shape)
    shape, classes = _USUAL.get(options.model, _IMAGENET)
    return built_in(options.model, options.input_shape or shape, classes)


def model_file(options: Namespace, classes: str | None = None) -> Model:
    """A trained model, with the options' preprocessing."""
    if "://" in options.model:
        raise ArgumentError(f"{without_secrets(options.model)} is an address; name the model first")
    if options.model in models.NAMES:
        raise ArgumentError(
            f"the built-in {options.model} has no trained weights. Give a model file, "
            f"or make one with `timlcy train {options.model}`."
        )
    return read_model(options, options.input_shape, classes=classes, **preprocessing(options))


def named_model(options: Namespace) -> Model:
    """The same, for a command whose --classes names the model's classes."""
    return model_file(options, options.classes)


def predictor(options: Namespace) -> Network:
    """That model as a network for one image at a time."""
    return network_of(named_model(options), level=3, batch_size=1, **resources(options))


def preprocessing(options: Namespace) -> dict[str, Any]:
    names = "preprocess", "mean", "std", "bgr", "resize", "crop"
    return {name: getattr(options, name) for name in names}


def data(
    options: Namespace, ignore_label: int | None = None, seed: int = 0, task: str | None = None
) -> Data:
    """`ignore_label` and `task` are the model's, which the options override."""
    ignored = ignore_label if options.ignore_label is None else options.ignore_label
    opened = read_data(
        options.data,
        classes=options.classes,
        ignore_label=ignored,
        seed=seed,
        hold_out=getattr(options, "hold_out", 0),
        task=options.task or task,
    )
    overwriting.check_data(options, opened.files())
    return opened


def declared_task(model: Model) -> str | None:
    """The task by which a model's data is read, where the labels allow two readings.

    A sigmoid or a raw output may yet be scored on classes, unless it was made for its task.
    """
    is_declared = model.outputs[0].basis == "user" or model.task == "values"
    is_open = model.task in ("labels", "values")
    return model.task if not is_open or (is_declared and model.classes) else None


def resources(options: Namespace) -> dict[str, Any]:
    return {"threads": options.threads, "memory_limit": options.memory_limit}
