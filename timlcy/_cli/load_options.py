"""From the shared options to a model, or to data."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from timlcy import _built_in
from timlcy._cli import overwriting
from timlcy._data.data import Data, read_data
from timlcy._model.model import Model
from timlcy._network import Network, network_of
from timlcy._opening import PREPROCESSING, open_model
from timlcy._support.errors import ArgumentError
from timlcy._support.text import without_secrets
from timlcy._support.types import Shape

if TYPE_CHECKING:
    from timlcy._training.options import Options

_USUAL = {
    "lenet": ((1, 28, 28), 10),
    "cifar10_quick": ((3, 32, 32), 10),
    "scene": ((3, 180, 240), 11),
}
_IMAGENET = (3, 224, 224), 1000


def _opening(options: Namespace) -> dict[str, Any]:
    names = {name: getattr(options, name) for name in ("weights", "task", "detector")}
    return names | {"constants": dict(options.constant)}


def read_model(options: Namespace, input_shape: Shape | None, **more: Any) -> Model:
    """The model that the options name. `more` are further options of `timlcy.load`."""
    return open_model(options.model, input_shape=input_shape, **_opening(options), **more)


def any_model(options: Namespace) -> Model:
    """A file or a built-in model, for commands that need no trained weights."""
    if not _built_in.is_built_in(options.model, _opening(options)):
        return read_model(options, options.input_shape)
    shape, classes = _USUAL.get(options.model, _IMAGENET)
    return _built_in.built(options.model, options.input_shape or shape, classes)


def model_file(options: Namespace, classes: str | None = None) -> Model:
    """A trained model, with the options' preprocessing."""
    if "://" in options.model:
        raise ArgumentError(f"{without_secrets(options.model)} is an address; name the model first")
    _built_in.refuse(options.model)
    return read_model(options, options.input_shape, classes=classes, **preprocessing(options))


def named_model(options: Namespace) -> Model:
    """The same, for a command whose --classes names the model's classes."""
    return model_file(options, options.classes)


def predictor(options: Namespace) -> Network:
    """That model as a network for one image at a time."""
    return network_of(named_model(options), level=3, batch_size=1, **to_predict(options))


def preprocessing(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in PREPROCESSING}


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


def resources(options: Namespace) -> dict[str, Any]:
    return {"threads": options.threads, "memory_limit": options.memory_limit}


def to_predict(options: Namespace) -> dict[str, Any]:
    """The settings of a network that only predicts."""
    return resources(options) | {"precision": options.precision}


def job_options(options: Namespace) -> Options:
    """The options of `train`, `finetune` or `teach`, as the job takes them."""
    from timlcy._training.options import Options

    return Options.of(vars(options) | _opening(options) | {"progress": True})
