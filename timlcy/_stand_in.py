"""What the stand-ins for tflite-runtime and ONNX Runtime share.

Those runtimes take several inputs, of sizes that may change at each call. A network has one input
of one size. So the image is its input, the other inputs are its constants, and the file is
imported again whenever the image's size or another input changes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from timlcy._model.model import Model
from timlcy._runtime.session import Session, Settings
from timlcy._support.types import Array, Floats, Shape
from timlcy._tasks.decoder import decoder_of

# Imports the file for one sample's shape, these constants, and a batch size or the file's own.
Read = Callable[[Shape, Mapping[str, Array], int | None], Model]


class Runner:
    """Keeps one plan, that of the last inputs. It runs a file's graph to the file's own outputs.

    With `repeats`, the file's graph is for one sample, and may be run once for each of a batch.
    """

    def __init__(self, read: Read, threads: int | None, repeats: bool) -> None:
        self._read, self._repeats = read, repeats
        self._settings = Settings.checked(3, 1, threads)
        self._session: Session | None = None
        self._shape: Shape = ()
        self._others: dict[str, Array] = {}
        self.takes_any_batch = False

    def plan(self, shape: Shape, others: Mapping[str, Array]) -> Session:
        """The session for an image of this shape, batch included, and these other inputs."""
        same_shape = shape == self._shape or (self.takes_any_batch and shape[1:] == self._shape[1:])
        same_others = all(np.array_equal(others[name], old) for name, old in self._others.items())
        if self._session and same_shape and same_others:
            return self._session
        self._session = None  # Its memory is freed before the next plan takes any.
        samples, others = shape[0] if shape else 1, {k: v.copy() for k, v in others.items()}
        repeats = self._repeats and len(shape) > 1 and not others
        model = self._read(shape[1:], others, None if repeats else samples)
        self.takes_any_batch = repeats and not model.graph.mixes_samples
        if repeats and samples != 1 and not self.takes_any_batch:
            model = self._read(shape[1:], others, samples)
        session = Session(model, self._settings)
        session.plan_for(None)
        self._session, self._shape, self._others = session, shape, others
        return session

    def output_shapes(self, shape: Shape, others: Mapping[str, Array]) -> list[Shape]:
        model = self.plan(shape, others).model
        runs = shape[0] // model.graph.input.shape[0]
        shapes = [y.shape and (runs * y.shape[0], *y.shape[1:]) for y in model.outputs]
        in_file = decoder_of(model).file_output_shapes() if model.task_record else None
        if in_file is None or in_file == [y[1:] for y in shapes]:
            return shapes
        return [(shape[0], *y) for y in in_file]

    def run(self, image: Array, others: Mapping[str, Array]) -> list[Floats]:
        """The file's outputs, as new arrays of real values."""
        session = self.plan(image.shape, others)
        outputs = session.predict_array(image)
        model = session.model
        return decoder_of(model).file_outputs(outputs) if model.task_record else outputs
