"""What jobs need of a Network."""

from __future__ import annotations

from typing import Any

from timlcy._model.model import Model
from timlcy._network import Network
from timlcy._runtime.session import Session


def network_to_train(model: Model, **settings: Any) -> Network:
    return Network._for_trainer(model, **settings)


def session_of(net: Network) -> Session:
    return net._session


def copied_model(net: Network) -> Model:
    """A copy of the network's model, which a job may change."""
    with net._session.lock:
        return net._model.with_graph(net._model.graph)
