"""From an image to a network's input: its size, channel order and layout.

A mean and a scale that the user gives are the Input layer's, so `predict` applies them too. Those
that a file's family or metadata brings are applied here, so `predict` takes what the file takes.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlcy._data.images import letterbox
from timlcy._data.images.decoding import BILINEAR, pillow, read_image_and_size
from timlcy._data.images.depth import Levels
from timlcy._model import pixels
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, FormatError, ShapeError

if TYPE_CHECKING:
    from PIL.Image import Image

    from timlcy._model.model import Model
    from timlcy._support.files import PathLike
    from timlcy._support.types import Shape

Size = tuple[int, int]  # Rows, columns.
Box = tuple[float, float, float, float]  # Left, top, right, bottom, as shares of the image.
WHOLE_IMAGE: Box = (0, 0, 1, 1)


class Framing(NamedTuple):
    """How an image was brought to the network."""

    region: Box = WHOLE_IMAGE
    size: Size | None = None  # Of the upright picture; None for one that was stored as an array.


class Layout(NamedTuple):
    """How an array of some shape holds an image."""

    channels: int
    size: Size
    channels_last: bool

    @classmethod
    def of(cls, shape: Shape, channels_last: bool = False) -> Layout | None:
        if len(shape) == 3:
            if channels_last or (shape[0] not in (1, 3) and shape[2] in (1, 3, 4)):
                return cls(shape[2], (shape[0], shape[1]), True)
            return cls(shape[0], (shape[1], shape[2]), False)
        if len(shape) == 2:
            return cls(1, (shape[0], shape[1]), False)
        side = math.isqrt(math.prod(shape))
        return cls(1, (side, side), False) if shape == (side * side,) else None

    def frames(self, batch: NDArray[Any]) -> NDArray[Any]:
        """A view of contiguous samples as (count, rows, columns, channels)."""
        if self.channels_last:
            return batch.reshape(len(batch), *self.size, self.channels)
        return batch.reshape(len(batch), self.channels, *self.size).transpose(0, 2, 3, 1)


def input_layout(model: Model) -> Layout | None:
    return Layout.of(model.input.shape, model.input.channels_last)


class Preprocessing:
    """The steps that a model records, checked: resize and crop, or fit and pad; bgr; mean and std.

    `takes_pixels` is false for arrays of floats, which their owner may have scaled already.
    """

    def __init__(self, model: Model, takes_pixels: bool = True) -> None:
        layout = input_layout(model)
        if layout is None or layout.channels not in (1, 3):
            raise ShapeError(
                f"the model takes samples of shape {model.input.shape}, which are neither grey "
                "nor colour images. Give it arrays, through Network.predict."
            )
        self.layout = layout
        settings = dict(model.preprocessing)
        if takes_pixels:
            pixels.require_known(model)
            settings |= pixels.UNIT.settings() if model.scaling_basis == "unit_arrays" else {}
        elif model.scaling_basis in pixels.INFERRED and not model.input._integers:
            settings = {k: v for k, v in settings.items() if k not in ("mean", "std", "bgr")}
        try:
            resize, crop = settings.pop("resize", None), settings.pop("crop", None)
            self.resize: int | Size | None = None
            if resize is not None:
                sides = checks.pair("resize", resize)
                self.resize = sides[0] if isinstance(resize, int) else sides
            self.crop = None if crop is None else checks.pair("crop", crop)
            self.bgr = settings.pop("bgr", False)
            fit = settings.pop("fit", None)
            self._fit = fit and checks.choice("fit", fit, letterbox.FITS)
            self.pad = checks.integer("pad", settings.pop("pad", 0), 0, 255)
            self.levels: Levels | None = None  # Black and white in images of over 8 bits.
            if "levels" in settings:
                levels = checks.real_array("levels", settings.pop("levels"))
                if levels.shape != (2,) or not -1e38 < levels[0] < levels[1] < 1e38:
                    raise ArgumentError("the levels must be two numbers, with the smaller first")
                self.levels = float(levels[0]), float(levels[1])
            self._normalisation = _Normalisation.taken_from(settings, model, layout.channels)
            if settings or not isinstance(self.bgr, bool):
                raise ArgumentError(f"this timlcy does not know all of {model.preprocessing}")
        except ArgumentError as error:
            raise FormatError(
                f"the model's preprocessing cannot be used: {error}. "
                "Upgrade timlcy, or convert the original model again."
            ) from None
        if self.crop is None and isinstance(self.resize, int):
            self.crop = layout.size

    def region(self, size: Size) -> Box:
        """The part of an image that the network sees: the centre crop of the resized image.

        A letterbox reaches beyond the image.
        """
        if self._fit:
            return letterbox.region(size, self.layout.size, self._fit)
        if self.crop is None:
            return WHOLE_IMAGE
        rows, columns = size
        if isinstance(self.resize, int):
            rows, columns = (round(side * self.resize / min(size)) for side in size)
        elif self.resize:
            rows, columns = self.resize
        growth = max(self.crop[0] / rows, self.crop[1] / columns, 1)
        rows, columns = (
            max(round(rows * growth), self.crop[0]),
            max(round(columns * growth), self.crop[1]),
        )
        top, left = (rows - self.crop[0]) // 2, (columns - self.crop[1]) // 2
        return (
            left / columns,
            top / rows,
            (left + self.crop[1]) / columns,
            (top + self.crop[0]) / rows,
        )

    def read(self, path: PathLike | bytes) -> Image:
        return self.read_with_size(path)[0]

    def read_with_size(self, path: PathLike | bytes) -> tuple[Image, Size]:
        """The image, decoded at no more than a few times the size that is needed, and its own."""
        if self.crop and not self.resize:
            return read_image_and_size(path, None, self.levels)  # The crop is in its own pixels.
        needed = max(*self.layout.size, *np.ravel(self.resize or 0).tolist())
        return read_image_and_size(path, 2 * max(needed, 128), self.levels)

    def fits(self, layout: Layout) -> bool:
        """Whether images of this layout need no resampling and no change of colours."""
        return (
            layout.size == self.layout.size
            and layout.channels in (1, self.layout.channels)
            and self.region(layout.size) == WHOLE_IMAGE
        )

    def pixels(self, image: Image, box: Box | None = None) -> NDArray[np.uint8]:
        """(rows, columns, channels) at the input's size, in RGB or grey."""
        if self.layout.channels == 1 and image.mode != "L":
            image = image.convert("L")
        box = box or self.region((image.height, image.width))
        if min(box) >= 0 and max(box) <= 1:
            return np.atleast_3d(np.asarray(resampled(image, box, self.layout.size)))
        canvas = np.full((*self.layout.size, len(image.mode)), self.pad, np.uint8)
        box, place = letterbox.without_border(box, self.layout.size)
        rows, columns, _ = canvas[place].shape
        canvas[place] = np.atleast_3d(np.asarray(resampled(image, box, (rows, columns))))
        return canvas

    def ordered(self, rgb: NDArray[Any]) -> NDArray[Any]:
        return rgb[..., ::-1] if self.bgr else rgb

    def write(self, rgb: NDArray[Any], frames: NDArray[Any]) -> None:
        if self._normalisation:
            self._normalisation.write(self.ordered(rgb), frames)
        else:
            frames[...] = self.ordered(rgb)

    @property
    def normalises(self) -> bool:
        return self._normalisation is not None

    def normalised(self, x: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
        """A batch that has the input's layout and channel order already, as its numbers."""
        if not self._normalisation:
            return x
        result = np.empty(x.shape, np.float32) if out is None else out
        self._normalisation.write(self.layout.frames(x), self.layout.frames(result))
        return result


class _Normalisation(NamedTuple):
    """(pixel - mean) / std for each channel, in the model's order."""

    mean: list[float]
    std: list[float]
    limits: tuple[int, int] | None  # Of an input of integers, to which the result is rounded.

    @classmethod
    def taken_from(
        cls, settings: dict[str, Any], model: Model, channels: int
    ) -> _Normalisation | None:
        if not settings.keys() & {"mean", "std"}:
            return None
        mean, std = (
            np.resize(checks.real_array(key, settings.pop(key, usual)), channels).astype(float)
            for key, usual in (("mean", 0), ("std", 1))
        )
        if not (np.isfinite([mean, std]).all() and std.all()):
            raise ArgumentError("the mean and the std must be finite, and the std not 0")
        limits, grid = None, model.graph.input.quantization
        if model.input._integers and grid:
            lowest = int(np.iinfo(model.input._integers).min)
            limits, std = (lowest, lowest + 255), std * grid.scale
            mean = mean - (grid.zero_point + 128 + lowest) * std
            # Most files mean to take the pixels, and their numbers come to that within a step.
            ends = (np.array([[0], [255]]) - mean) / std
            if np.allclose(ends, np.array(limits)[:, None], 0, 1.01):
                mean, std = np.full(channels, -lowest), np.ones(channels)
        changes = mean.any() or (std != 1).any()
        return cls(mean.tolist(), std.tolist(), limits) if changes else None

    def write(self, rgb: NDArray[Any], frames: NDArray[Any]) -> None:
        for channel, (mean, std) in enumerate(zip(self.mean, self.std)):
            values = rgb[..., channel % rgb.shape[-1]].astype(np.float32)
            values -= mean
            values /= std
            frames[..., channel] = np.rint(values).clip(*self.limits) if self.limits else values


def resampled(image: Image, box: Box, size: Size) -> Image:
    left, top, right, bottom = (share * side for share, side in zip(box, image.size * 2))
    return image.resize(size[::-1], BILINEAR, (left, top, right, bottom))


def resampled_labels(labels: NDArray[Any], box: Box, size: Size) -> NDArray[Any]:
    """The nearest label for each new pixel."""
    rows, columns = (
        ((low + (np.arange(new) + 0.5) * (high - low) / new) * old).astype(np.intp).clip(0, old - 1)
        for low, high, new, old in zip(box[1::-1], box[:1:-1], size, labels.shape)
    )
    return labels[rows[:, None], columns]


def from_frame(frame: NDArray[np.uint8]) -> Image:
    """A Pillow image of (rows, columns, channels), without any alpha channel."""
    colours = frame[..., :3] if frame.shape[2] > 2 else frame[..., 0]
    return pillow().fromarray(np.ascontiguousarray(colours))
