"""Answers that come from layers other than the outputs: features, and a taught model's oddness."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from timlcy._model.lessons import SHARPNESS, UNKNOWN, Lessons
from timlcy._model.model import Model
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._runtime.session import Session
from timlcy._support import checks
from timlcy._support.errors import UnsupportedError
from timlcy._support.types import Floats
from timlcy._tasks import heads
from timlcy._tasks.answers import answers
from timlcy._tasks.classes import Classes, Ranking


@explaining_no_memory("embedding")
def embed(session: Session, images: Any, bgr: bool) -> Floats:
    with session.lock:
        trunk = session.aside(_features)
        width = math.prod(trunk.model.outputs[0].shape[1:])
        rows = answers(trunk, images, bgr, lambda y: list(y[0].reshape(-1, width).copy()))
    return np.array(rows, np.float32).reshape(-1, width)


def _features(model: Model) -> Model:
    return model.on_graph(heads.trunk_graph(model))


def with_oddness(model: Model) -> Model:
    """On the same weights, with the oddness as a last output."""
    if not ((lessons := Lessons.of(model)) and lessons.oddness):
        raise UnsupportedError(
            "only a model that `teach` made knows how odd an image is, until it is trained, "
            "quantised or exported. Teach this one its images with `timlcy teach`."
        )
    return model.on_graph(model.graph.rebuilt(outputs=[*model.graph.outputs, lessons.oddness]))


@explaining_no_memory("measuring oddness")
def oddness(session: Session, images: Any, bgr: bool) -> Floats:
    with session.lock:
        both = session.aside(with_oddness)
        return np.array(answers(both, images, bgr, lambda y: y[-1].ravel().tolist()), np.float32)


@explaining_no_memory("classifying")
def classify_or_unknown(session: Session, images: Any, bgr: bool, top: int) -> list[Ranking]:
    top = checks.integer("top", top)
    with session.lock:
        both = session.aside(with_oddness)
        task = Classes(both.model, both.model.outputs[0])
        return answers(both, images, bgr, lambda outputs: rankings(task, outputs, top))


def rankings(task: Classes, outputs: list[Floats], top: int) -> list[Ranking]:
    """With "unknown" first, for an odd image. The outputs are those of `with_oddness`."""
    found = task.rankings(outputs, top)
    if task.output.width == 1:  # It is one of this model's two answers already.
        return found
    for ranking, odd in zip(found, outputs[-1].ravel().tolist()):
        if odd > 1:
            doubt = 1 / (1 + math.exp(SHARPNESS * (1 - odd)))
            others = [(label, score * (1 - doubt)) for label, score in ranking]
            ranking[:] = [(UNKNOWN, doubt), *others][:top]
    return found
