"""Runs images through a network, a batch at a time, and yields a result for each."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from timlcy._data.images.inputs import ImageInputs, Picture, in_batches
from timlcy._model.lessons import Lessons, is_taught
from timlcy._model.model import Model
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._runtime.session import Session
from timlcy._support.errors import UnsupportedError
from timlcy._support.types import Floats
from timlcy._tasks.decoder import Options, decoder_of
from timlcy._tasks.result import Result

T = TypeVar("T")
Reader = Callable[[list[Floats], Sequence[Picture]], Sequence[T]]
Derivation = Callable[[Model], Model]


def stream(session: Session, images: Any, bgr: bool, options: Options) -> Generator[Result]:
    """The options are checked at once, and the images as their results are asked for."""
    options, decoder = options.checked(), decoder_of(session.model)
    needs_oddness = options.unknown or (options.oddness and is_taught(session.model))
    return read_each(
        session,
        images,
        bgr,
        lambda outputs, pictures: decoder.results(outputs, pictures, options),
        with_oddness if needs_oddness and not decoder.gives_oddness else None,
    )


def read_each(
    session: Session, images: Any, bgr: bool, read: Reader[T], derive: Derivation | None = None
) -> Generator[T]:
    """Yield what `read` makes of each batch's outputs, which it must not keep.

    `derive` makes the model to run from the session's own, on the same weights. The lock is never
    held between two results, so other threads can use the network meanwhile.
    """

    @explaining_no_memory("predicting")
    def running() -> Session:
        with session.lock:
            return session.aside(derive) if derive else session

    @explaining_no_memory("predicting")
    def run(batch: Sequence[Any]) -> Sequence[T]:
        inputs = ImageInputs(session.model, batch, bgr)
        with session.lock, running().outputs_of(len(batch), inputs.write) as outputs:
            return read(outputs, inputs.pictures)

    batches = in_batches(images, running().inputs_at_once)
    return (result for batch in batches for result in run(batch))


def with_oddness(model: Model) -> Model:
    """The model on the same weights, with each image's oddness as a last output."""
    lessons = Lessons.of(model)
    if not (lessons and lessons.oddness):
        raise UnsupportedError(
            "only a model that `teach` made knows how odd an image is, until it is trained "
            "or exported. Teach this one its images with `timlcy teach`."
        )
    return model.on_graph(model.graph.rebuilt(outputs=[*model.graph.outputs, lessons.oddness]))
