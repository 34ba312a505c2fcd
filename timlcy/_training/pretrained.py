"""The model from which fine-tuning or teaching starts."""

from __future__ import annotations

from typing import Any

from timlcy._model.model import Model
from timlcy._network import Network
from timlcy._opening import open_model
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike


def opened(model: PathLike | Network, weights: PathLike | None, **options: Any) -> Model:
    """A file's model, or a copy of a network's, with these options of `timlcy.load`."""
    if not isinstance(model, Network):
        return open_model(model, weights, **options)
    with model._session.lock:
        source = model._model.with_graph(model._model.graph)
    return open_model(source, **options)


def check(source: Model, verb: str) -> None:
    """Refuse a model that has no weights to start from."""
    if source.untrained:
        raise ArgumentError(
            f"this model is a definition without weights, so there is nothing to {verb}. "
            "Give its .caffemodel as the weights, or use `timlcy train`."
        )
