"""Runs images through a network, a batch at a time, and decodes what it says of each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from timlcy._data.images.inputs import Framed, ImageInputs
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._runtime.session import Session
from timlcy._support import checks
from timlcy._support.errors import UnsupportedError
from timlcy._support.types import Array, Floats
from timlcy._tasks import task_of
from timlcy._tasks.classes import Classes, LabelMap, Ranking

T = TypeVar("T")
Reader = Callable[[list[Floats]], Iterable[T]]


def answers(
    session: Session, images: Any, bgr: bool, read: Reader[T], framed: Framed | None = None
) -> list[T]:
    """What `read` makes of each batch's outputs, which it must not keep."""
    size, found = session.inputs_at_once, list[T]()
    # A stream of frames is never held whole.
    is_stream = isinstance(images, Iterator)
    for part in iter(lambda: list(islice(images, size)), []) if is_stream else [images]:
        inputs = ImageInputs(session.model, part, bgr, framed)
        for first in range(0, len(inputs), size):

            def fill(buffer: Array, start: int) -> None:
                inputs.write(buffer, first + start)  # noqa: B023

            with session.outputs_of(min(size, len(inputs) - first), fill) as outputs:
                found += read(outputs)
    return found


@explaining_no_memory("classifying")
def classify(session: Session, images: Any, bgr: bool, top: int) -> list[Ranking]:
    top, model = checks.integer("top", top), session.model
    output = model.main_output()
    task = task_of(model, output) if output else None
    if isinstance(task, LabelMap):
        raise UnsupportedError(
            "this model labels every pixel, so an image has no one class. Use Network.predict, "
            "or `timlcy predict`, which writes label maps."
        )
    if model.task == "boxes":
        raise UnsupportedError("this model finds boxes, not one class. Use Network.detect.")
    if not isinstance(task, Classes):
        raise model.not_scores_error()
    return answers(session, images, bgr, lambda outputs: task.rankings(outputs, top))
