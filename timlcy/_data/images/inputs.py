"""From the caller's files, bytes, Pillow images and camera frames to a network's input."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlcy._data.images.decoding import plain, read_image
from timlcy._data.images.depth import Levels
from timlcy._data.images.frames import Yuv420, as_image, write_frame
from timlcy._data.images.preprocessing import Box, Framing, Preprocessing, Size
from timlcy._model.model import Model
from timlcy._support.errors import ArgumentError
from timlcy._support.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_ENCODED = bytes | bytearray | memoryview


class Picture(NamedTuple):
    """One of the caller's images, and where the network's input lies in it."""

    source: Any  # A path, a file's bytes, a Pillow image or a frame. It is not copied.
    bgr: bool
    region: Box  # The input's edges, as shares of the picture. A letterbox reaches beyond it.
    size: Size  # Of the upright picture.
    levels: Levels | None = None

    def upright(self, side: int | None = None) -> Image:
        """A new RGB image of it. With a `side`, a large JPEG may be decoded at a smaller size."""
        if isinstance(self.source, str | _ENCODED | os.PathLike):
            return read_image(_path_or_bytes(self.source), side, self.levels).convert("RGB")
        if isinstance(self.source, np.ndarray | Yuv420):
            return as_image(self.source, self.bgr)
        return plain(self.source, self.levels).convert("RGB")

    def seen_part(self, size: Size) -> tuple[tuple[int, int, int, int], Box]:
        """What the network saw of the picture, which is taken to have this size.

        Returns its edges in the picture's pixels, and the same as shares of the network's input.
        """
        region, sides = np.array(self.region, float).reshape(2, 2), np.array(size[::-1])
        inside = region.clip(0, 1)
        start, stop = np.rint(inside * sides).astype(int)
        start = np.minimum(start, sides - 1)
        left, top, right, bottom = np.append(start, np.maximum(stop, start + 1)).tolist()
        shares = ((inside - region[0]) / (region[1] - region[0])).ravel().tolist()
        return (left, top, right, bottom), tuple(shares)


class ImageInputs:
    """One image or several, which are decoded only as they are written. `bgr` is of frames."""

    def __init__(self, model: Model, images: Any, bgr: bool) -> None:
        self._preprocessing, self._bgr = Preprocessing(model), bgr
        self._images = [images] if _is_one(images) else list(images)
        self.pictures: list[Picture] = []  # Those that have been written.

    def __len__(self) -> int:
        return len(self._images)

    def write(self, buffer: Array, start: int) -> None:
        """Fill a buffer of inputs with the images from this one on."""
        preprocessing = self._preprocessing
        for offset, image in enumerate(self._images[start : start + len(buffer)]):
            (target,) = preprocessing.layout.frames(buffer[offset : offset + 1])
            framing = _write(image, self._bgr, preprocessing, target)
            assert framing.size
            where = framing.region, framing.size
            self.pictures.append(Picture(image, self._bgr, *where, preprocessing.levels))


def in_batches(images: Any, size: int) -> Iterator[list[Any]]:
    """Lists of up to `size` images, from one image or from any number, which may never end."""
    each = iter([images] if _is_one(images) else images)
    if size > 1 and isinstance(images, Iterator):
        # A camera may write each frame into the memory of the last.
        each = (deepcopy(k) if isinstance(k, np.ndarray | Yuv420) else k for k in each)
    return iter(lambda: list(islice(each, size)), [])


def _path_or_bytes(image: Any) -> Any:
    return bytes(image) if isinstance(image, _ENCODED) else image


def _is_one(images: Any) -> bool:
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        return images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3, 4))
    is_image = isinstance(images, str | _ENCODED | os.PathLike | Yuv420)
    return is_image or not isinstance(images, Iterable)


def _write(image: Any, bgr: bool, preprocessing: Preprocessing, target: Array) -> Framing:
    library = sys.modules.get("PIL.Image")  # Whoever has such an image has imported it.
    if isinstance(image, str | _ENCODED | os.PathLike):
        picture, full_size = preprocessing.read_with_size(_path_or_bytes(image))
    elif library and isinstance(image, library.Image):
        picture = plain(image, preprocessing.levels)
        full_size = picture.height, picture.width
    else:
        frame = checked_frame(image)
        return write_frame(frame, bgr, preprocessing, target)
    region = preprocessing.region((picture.height, picture.width))
    preprocessing.write(preprocessing.pixels(picture, region), target)
    return Framing(region, full_size)


def checked_frame(image: Any) -> NDArray[np.uint8] | Yuv420:
    """A camera's frame as planes, or as (rows, columns, channels)."""
    if isinstance(image, Yuv420):
        return image
    if not isinstance(image, np.ndarray):
        hint = ". OpenCV gives None for a frame that it could not read" if image is None else ""
        raise ArgumentError(
            f"expected a path, an image file's bytes, a Pillow image or a uint8 array, "
            f"got {type(image).__name__}{hint}"
        )
    frame = image[..., None] if image.ndim == 2 else image
    if (
        frame.dtype != np.uint8
        or frame.ndim != 3
        or frame.shape[2] not in (1, 3, 4)
        or not frame.size
    ):
        raise ArgumentError(
            f"a frame must be uint8 of shape (rows, columns) or (rows, columns, 3), got "
            f"{image.dtype} of shape {image.shape}. Network.predict takes prepared arrays."
        )
    return frame
