"""The features that a model's head reads, as `Network.embed` returns them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from timlcy._model.model import Model
from timlcy._runtime.session import Session
from timlcy._support.types import Floats
from timlcy._tasks import heads
from timlcy._tasks.stream import read_each


def embed(session: Session, images: Any, bgr: bool) -> Floats:
    with session.lock:
        width = math.prod(session.aside(_trunk).model.outputs[0].shape[1:])
    rows = read_each(
        session, images, bgr, lambda y, _: list(y[0].reshape(-1, width).copy()), _trunk
    )
    return np.array(list(rows), np.float32).reshape(-1, width)


def _trunk(model: Model) -> Model:
    return model.on_graph(heads.trunk_graph(model))
