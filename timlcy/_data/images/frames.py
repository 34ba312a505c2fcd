"""Camera frames, written into a network's input by one kernel and without Pillow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlcy import _kernels
from timlcy._data.images import letterbox
from timlcy._data.images.decoding import BILINEAR, pillow
from timlcy._data.images.preprocessing import Box, Framing, Layout, Preprocessing, Size, from_frame
from timlcy._primitives.operand import address_of
from timlcy._support.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

Bytes = NDArray[np.uint8]
# The shares of red, green and blue in brightness.
_BT601, _BT709 = (0.299, 0.587, 0.114), (0.2126, 0.7152, 0.0722)
_LEVELS = np.arange(256, dtype=np.uint8).reshape(1, 256, 1)


class Yuv420(NamedTuple):
    """A video frame's planes, each (rows, columns, 1). The colours have half the size."""

    y: Bytes
    u: Bytes
    v: Bytes
    full_range: bool  # As in a JPEG. Video's brightness runs only from 16 to 235.
    is_bt709: bool | None = None  # Otherwise BT.601. None where the source does not say.


def write_frame(
    frame: Bytes | Yuv420, bgr: bool, preprocessing: Preprocessing, target: Array
) -> Framing:
    """`frame` and `target` are (rows, columns, channels). A fourth channel is passed over."""
    channels: Sequence[int] | Array
    if isinstance(frame, Yuv420):
        planes, size = [frame.y, frame.u, frame.v], (frame.y.shape[0], frame.y.shape[1])
        channels = _rgb_from_yuv(frame)
    else:
        size, count = (frame.shape[0], frame.shape[1]), frame.shape[2]
        if preprocessing.fits(Layout(min(count, 3), size, True)):
            preprocessing.write(frame[..., 2::-1] if bgr else frame[..., :3], target)
            return Framing(size=size)
        if count == 3 and frame.strides[2] < 0:  # As after frame[..., ::-1].
            frame, bgr = frame[..., ::-1], not bgr
        if frame.strides[1] != count or (count > 1 and frame.strides[2] != 1):
            frame = np.ascontiguousarray(frame)
        planes, channels = [frame], (0, 0, 0) if count == 1 else (2, 1, 0) if bgr else (0, 1, 2)
    region = preprocessing.region(size)
    _resize(planes, size, region, _for_model(channels, preprocessing), preprocessing, target)
    return Framing(region, size)


def as_image(frame: Bytes | Yuv420, bgr: bool) -> Image:
    """A new RGB image of a frame, to draw on or to save."""
    if not isinstance(frame, Yuv420):
        pixels = np.atleast_3d(frame)
        return from_frame(pixels[..., 2::-1] if bgr else pixels).convert("RGB")
    rows, columns, _ = frame.y.shape
    planes = [from_frame(plane).resize((columns, rows), BILINEAR) for plane in frame[:3]]
    matrix = tuple(_rgb_from_yuv(frame).ravel().tolist())
    image: Image = pillow().merge("RGB", planes).convert("RGB", matrix)
    return image


def standard_by_size(rows: int, columns: int, full_range: bool) -> bool:
    """Whether video that names no standard is in BT.709, as high-definition video is by custom."""
    return (rows >= 720 or columns >= 1280) and not full_range


def _rgb_from_yuv(frame: Yuv420) -> Array:
    """For each of red, green and blue: the factors of Y, U and V, and a constant."""
    full_range, is_bt709 = frame.full_range, frame.is_bt709
    if is_bt709 is None:
        is_bt709 = standard_by_size(frame.y.shape[0], frame.y.shape[1], full_range)
    red, green, blue = _BT709 if is_bt709 else _BT601
    black, spans = (0, (255, 255, 255)) if full_range else (16, (219, 224, 224))
    to_red, to_blue = 2 * (1 - red), 2 * (1 - blue)
    to_green = [1, -to_blue * blue / green, -to_red * red / green]
    factors = np.array([[1, 0, to_red], to_green, [1, to_blue, 0]]) * 255 / spans
    return np.column_stack([factors, -(factors * (black, 128, 128)).sum(1)])


def _for_model(rgb: Sequence[int] | Array, preprocessing: Preprocessing) -> list[int | list[int]]:
    """From how to make red, green and blue, how to make the model's channels, for the kernel."""
    if preprocessing.layout.channels == 1:
        if isinstance(rgb, np.ndarray) or any(rgb):
            rows = rgb if isinstance(rgb, np.ndarray) else np.eye(4)[list(rgb)]
            rgb = (rows.T * _BT601).sum(1)[None]
        else:
            rgb = [0]
    rgb = rgb[::-1] if preprocessing.bgr else rgb
    return np.rint(rgb * 2**16).astype(int).tolist() if isinstance(rgb, np.ndarray) else list(rgb)


def _resize(
    planes: Sequence[Bytes],
    size: Size,
    region: Box,
    channels: list[int | list[int]],
    preprocessing: Preprocessing,
    target: Array,
) -> None:
    # What each level of each channel becomes, after the mean, the std and any rounding.
    table = np.empty((len(channels), 256), target.dtype)
    preprocessing.write(_LEVELS, table.T[None])
    if min(region) < 0 or max(region) > 1:
        region, (rows, columns) = letterbox.without_border(region, preprocessing.layout.size)
        above, below = target[: rows.start], target[rows.stop :]
        for border in (above, below, target[:, : columns.start], target[:, columns.stop :]):
            border[...] = table[:, preprocessing.pad]
        target = target[rows, columns]
    plane_of, write = (
        _kernels.step_class(_kernels.isa(), f"frame.{k}") for k in ("Plane", "write")
    )
    resized = []
    for index, plane in enumerate(planes):
        box = [share * side / (2 if index else 1) for share, side in zip(region, size[::-1] * 2)]
        resized.append(
            plane_of(address_of(plane), plane.shape, plane.strides[0], box, target.shape)
        )
    place = address_of(target), target.shape, target.strides
    write(resized, channels, address_of(table), table.itemsize, *place)
