"""Runs each good image three times: as it is, and shaken one way and the other.

A model of still images flags every good part once the camera moves by a few pixels, or the light
dims by a tenth.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from timlcy._data.images.preprocessing import Preprocessing
from timlcy._model.model import Model
from timlcy._runtime.session import Session
from timlcy._support.types import Array, Floats
from timlcy._tasks.fitting import Storage

VIEWS = 3
_SHIFT = 7 / 256  # At most, as a share of the side of a square with the input's area.
_GAIN = 0.2
_NOISE = 3 / 255  # At most, as a share of the brightest pixel.


class ShakenViews(Storage):
    def __init__(self, trunk: Model) -> None:
        super().__init__(VIEWS * math.prod(trunk.outputs[0].shape))
        self._preprocessing, self._shape = Preprocessing(trunk), (1, *trunk.input.shape)
        self._takes_integers = trunk.input._integers is not None

    @contextmanager
    def computed(self, trunk: Session, x: Array) -> Iterator[Floats]:
        rows = np.empty((len(x), VIEWS, self.width // VIEWS), np.float32)
        for views, image in zip(rows, x):
            for view, pixels in zip(views, self._views(image[None])):
                view[:] = trunk.predict_array(pixels)[0].ravel()
        yield rows.reshape(len(x), -1)

    def _views(self, x: Array) -> Iterator[Array]:
        """The image's own values seed its changes, so it teaches the same in any lesson."""
        random = np.random.default_rng(zlib.crc32(x.tobytes()))
        reach = max(_SHIFT * math.sqrt(math.prod(self._preprocessing.layout.size)), 1)
        shift, gain = random.uniform(-reach, reach, 2), random.uniform(-_GAIN, _GAIN)
        yield x
        for sign in (1, -1):
            yield self._shaken(x, sign * shift, 1 + sign * gain, random)

    def _shaken(self, x: Array, shift: Array, gain: float, random: np.random.Generator) -> Floats:
        layout = self._preprocessing.layout
        black, white = self._black_and_white
        light = layout.frames(x)[0].astype(np.float32) - black
        for axis, side in enumerate(layout.size):
            # The edge is repeated. A shift by part of a pixel also blurs, as a real one does.
            whole, part = divmod(float(shift[axis]), 1)
            rows = np.arange(side) + int(whole)
            following = light.take(rows + 1, axis, mode="clip")
            light = light.take(rows, axis, mode="clip")
            following -= light
            following *= part
            light += following
        brightest = np.maximum(white - black, light.max())
        noise = random.standard_normal((*layout.size, 1), np.float32) * random.uniform(0, _NOISE)
        light *= gain
        light += noise * light.max()
        shaken = np.empty(self._shape, np.float32)
        layout.frames(shaken)[0] = light.clip(0, brightest, out=light) + black
        return np.rint(shaken) if self._takes_integers else shaken

    @cached_property
    def _black_and_white(self) -> tuple[Floats, Floats]:
        return self._input_for(0), self._input_for(255)

    def _input_for(self, grey: int) -> Floats:
        """What a grey level becomes in each channel of the input."""
        x = self._preprocessing.normalised(np.full(self._shape, grey, np.uint8))
        return self._preprocessing.layout.frames(x)[0, 0, 0].astype(np.float32)
