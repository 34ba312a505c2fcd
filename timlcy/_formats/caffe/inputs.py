"""The Input layer, from any of the ways in which a Caffe net takes its data."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from timlcy._formats.caffe.text import Message
from timlcy._formats.importing.inputs import DeclaredInput
from timlcy._model.pixels import is_imagenet_bgr
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, FormatError, ShapeError
from timlcy._support.types import Floats, Shape
from timlcy.layers._input import Input

TRANSFORM = ("scale", "mirror", "crop_size", "mean_file", "mean_value", "force_color", "force_gray")
_READING = ("source", "batch_size", "rand_skip", "shuffle", *TRANSFORM[:4])

# For each type, the field that holds its settings and what may stand there.
SOURCES = {
    "Input": ("input_param", ("shape",)),
    "Data": ("data_param", (*_READING, "backend", "prefetch", "force_encoded_color")),
    "ImageData": (
        "image_data_param",
        (*_READING, "root_folder", "new_height", "new_width", "is_color"),
    ),
    "HDF5Data": ("hdf5_data_param", ("source", "batch_size", "shuffle")),
    "MemoryData": ("memory_data_param", ("batch_size", "channels", "height", "width")),
    "DummyData": (
        "dummy_data_param",
        ("shape", "num", "channels", "height", "width", "data_filler"),
    ),
}


# The training images' (channels, rows, columns), given the crop_size that is to fit in them, or 0.
ImageShape = Callable[[int], Shape]


class Supplies(NamedTuple):
    """What a data layer needs from outside the net's definition."""

    shape: Shape | None  # The user's, which comes before all else.
    data_shape: ImageShape | None
    mean_from: Callable[[str], Floats | None]  # Reads a mean file.


class InputTop(NamedTuple):
    """One top of a layer in SOURCES."""

    definition: Message
    top: int

    @property
    def kind(self) -> str:
        return self.definition.text("type")

    @property
    def settings(self) -> Message:
        return self.definition.block(SOURCES[self.kind][0])

    @property
    def batch(self) -> int:
        declared = self._declared()
        return max(declared[0] if declared else self.settings.integer("batch_size", 1), 1)

    @property
    def is_bgr(self) -> bool:
        """Whether Caffe itself decodes the images, with OpenCV."""
        return self.kind == "ImageData" and self.settings.flag("is_color", True)

    @property
    def has_bgr_mean(self) -> bool:
        return is_imagenet_bgr(np.array(self._transform.numbers("mean_value")))

    @property
    def prepares_images(self) -> bool:
        """Whether the layer says all that happens to the pixels. A deploy file leaves that out."""
        transforms = any(key in self._transform for key in ("scale", "mean_file", "mean_value"))
        return transforms or self.kind in ("Data", "ImageData")

    @property
    def declared(self) -> DeclaredInput:
        shape = tuple(size if size > 0 else "?" for size in self._declared())
        name = self.definition.texts("top")[self.top]
        return DeclaredInput(name, shape or None, np.dtype(np.float32))

    def _declared(self) -> list[int]:
        """The whole shape, batch first, where the layer gives it."""
        settings = self.settings
        if shapes := settings.blocks("shape"):
            return shapes[min(self.top, len(shapes) - 1)].integers("dim")
        if "channels" in settings:
            fields = ("num" if "num" in settings else "batch_size", "channels", "height", "width")
            sizes = [settings.integers(field) or [0] for field in fields]
            return [size[min(self.top, len(size) - 1)] for size in sizes]
        if settings.integer("new_height", 0):
            size = [settings.integer("new_height"), settings.integer("new_width")]
            return [settings.integer("batch_size", 1), 3 if self.is_bgr else 1, *size]
        return []

    @property
    def _transform(self) -> Message:
        transform = Message()
        if self.kind not in ("Input", "HDF5Data", "DummyData"):
            # The oldest files keep these among the layer's own settings.
            transform.fields = (
                self.settings.fields | self.definition.block("transform_param").fields
            )
        return transform

    def layer(self, supplies: Supplies) -> Input:
        transform = self._transform
        crop, values = transform.integer("crop_size", 0), transform.numbers("mean_value")
        if values and "mean_file" in transform:
            raise FormatError("it must have either mean_file or mean_value")
        image = (
            supplies.mean_from(transform.text("mean_file")) if "mean_file" in transform else None
        )
        shape = supplies.shape or self._sample_shape(image, crop, supplies.data_shape)
        if image is not None and image.shape != shape:
            image = _cropped_mean(image, shape, crop)
        return Input(
            shape,
            values or image,
            transform.number("scale", 1),
            crop=crop if crop and shape[1:] != (crop, crop) else None,
            mirror=transform.flag("mirror"),
        )

    def _channels(self) -> int | None:
        """The count of channels, if the data layer fixes it whatever the images have."""
        transform = self._transform
        if self.kind == "ImageData":
            return 3 if self.is_bgr else 1
        if len(values := transform.numbers("mean_value")) > 1:
            return len(values)
        return 3 if transform.flag("force_color") else 1 if transform.flag("force_gray") else None

    def _sample_shape(self, mean: Floats | None, crop: int, data_shape: ImageShape | None) -> Shape:
        sizes, channels = self._declared()[1:], self._channels()
        if sizes and min(sizes) > 0:
            return checks.integers("the input's shape", sizes)
        if mean is not None and not (data_shape and mean.shape[1:] == (1, 1)):
            return mean.shape
        if data_shape:
            shape = data_shape(crop)
            return (channels, *shape[1:]) if channels and len(shape) == 3 else shape
        if crop and channels:
            return (channels, crop, crop)
        raise ArgumentError(
            "it does not give the size of its input. "
            "Pass input_shape=(channels, rows, columns), or --input-shape."
        )


def _cropped_mean(mean: Floats, shape: Shape, crop: int) -> Floats:
    """The part of a mean image that lies under an input which is already cropped."""
    if mean.shape[1:] == (1, 1):
        return mean.ravel()
    if shape != (mean.shape[0], crop, crop) or mean.ndim != 3 or min(mean.shape[1:]) < crop:
        raise ShapeError(
            f"its mean file has shape {mean.shape}, but the input has {shape}. "
            "Use that input size, or give mean_value in place of mean_file."
        )
    top, left = ((size - crop) // 2 for size in mean.shape[1:])
    return mean[:, top : top + crop, left : left + crop]
