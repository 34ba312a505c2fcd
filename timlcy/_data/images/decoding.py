"""Decoding images and label maps with Pillow, whatever form they were saved in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from timlcy._data.images import depth
from timlcy._data.images.depth import Encoding, Levels
from timlcy._data.images.opening import DamagedImageError as DamagedImageError
from timlcy._data.images.opening import Encoded as Encoded
from timlcy._data.images.opening import Opened, Source, decoding, opened
from timlcy._data.images.opening import pillow as pillow
from timlcy._data.images.transparency import opaque
from timlcy._support.errors import DataError
from timlcy._support.files import PathLike

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow's constants go by number, since its versions keep their names in different places.
BILINEAR = 2
_MIRROR, _FLIP, _TURN_90, _TURN_180, _TURN_270, _TRANSPOSE, _TRANSVERSE = range(7)
_ORIENTATION = 0x0112
_TURNS = {
    2: _MIRROR,
    3: _TURN_180,
    4: _FLIP,
    5: _TRANSPOSE,
    6: _TURN_270,
    7: _TRANSVERSE,
    8: _TURN_90,
}
QUARTER_TURNS = 5  # Orientations from this one on swap the width and the height.
_GREY = ("1", "L", "LA", "La")
_PROBED = 256


def read_image(source: Source, enough: int | None = None, levels: Levels | None = None) -> Image:
    """From a path or from a file's bytes: upright, in mode L or RGB.

    A JPEG may come smaller, with sides of at least `enough`. `levels` are for deep images.
    """
    return read_image_and_size(source, enough, levels)[0]


def read_image_and_size(
    source: Source, enough: int | None = None, levels: Levels | None = None
) -> tuple[Image, tuple[int, int]]:
    """With the rows and columns of the upright picture, however small it is decoded."""
    with opened(source, enough) as found:
        is_whole = found.image.size == found.full_size
        image = _eight_bits(found, levels)
        width, height = image.size if is_whole else found.full_size or image.size
        is_turned = not is_whole and orientation(found.image) >= QUARTER_TURNS
        return image, (width, height) if is_turned else (height, width)


def plain(image: Image, levels: Levels | None = None) -> Image:
    """The caller's own Pillow image, as `read_image` would give it."""
    name = str(getattr(image, "filename", None) or "the image")
    with decoding(name):
        return _eight_bits(Opened(image, name), levels)


def _eight_bits(source: Opened, levels: Levels | None) -> Image:
    encoding = Encoding.of(source)
    if encoding.loses_colours:
        raise DataError(
            f"{source.name} has colours that do not fill their 16 bits. Save it with 8."
        )
    image = _upright(source.image)
    if encoding.is_deep(image) or encoding.is_unstretched:
        return pillow().fromarray(depth.as_bytes(image, encoding, source.name, levels))
    mode = "L" if image.mode in _GREY else "RGB"
    if image.mode in ("LA", "La", "PA", "RGBA", "RGBa") or "transparency" in image.info:
        return opaque(image if image.mode == mode + "A" else image.convert(mode + "A"), source.name)
    return image if image.mode == mode else image.convert(mode)


def _upright(image: Image) -> Image:
    image.load()
    if image.format == "TIFF":  # Pillow turns a TIFF as it loads it.
        return image
    turn: Any = _TURNS.get(orientation(image))
    return image if turn is None else image.transpose(turn)


def orientation(image: Image) -> int:
    """EXIF's number for how the pixels are stored: 1 for upright, up to 8."""
    try:
        number = image.getexif().get(_ORIENTATION, 1)
        return int(number) if number in _TURNS else 1
    except MemoryError:
        raise
    except Exception:  # The pixels are sound even where the metadata is not.
        return 1


def common_levels(paths: Sequence[str]) -> Levels | None:
    """One range for a data set of deep images, from some of them. None for ordinary images."""

    def deep_samples() -> Iterator[tuple[NDArray[Any], Encoding]]:
        for path in paths[:: max(len(paths) // _PROBED, 1)]:
            with suppress(DamagedImageError), opened(path) as source:  # The loader reports these.
                if not (encoding := Encoding.of(source)).is_deep(source.image):
                    raise _NotDeepError(path)
                yield encoding.samples(_upright(source.image)), encoding

    try:
        return depth.common_levels(deep_samples())
    except _NotDeepError:
        return None


class _NotDeepError(DataError):
    """An image has 8 bits, so its data set has no range of its own."""


def read_label_map_and_palette(path: PathLike) -> tuple[NDArray[Any], list[tuple[int, ...]]]:
    """The number that each pixel stores, and the image's palette."""
    with opened(path) as source:
        encoding, image = Encoding.of(source), source.image
        lossy_webp = image.format == "WEBP" and b"VP8 " in source.header
        if image.format in ("JPEG", "MPO") or image.info.get("compression") == "jpeg" or lossy_webp:
            kind = "a lossy WebP" if lossy_webp else "a JPEG"
            raise DataError(f"{path} is {kind}, which blurs labels. Save label maps as PNG.")
        if len(image.getbands()) > 1 and ";16" in encoding.rawmode:  # Pillow keeps the high bytes.
            raise _not_grey(path, "has several channels of 16 bits")
        values = encoding.samples(_upright(image))
        palette = (image.getpalette() or []) if image.mode == "P" else []
        if values.ndim == 3:
            if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
                raise _not_grey(path, "is in colour")
            if image.mode.endswith("A") and np.ptp(values[..., -1]) and not np.ptp(values[..., 0]):
                raise _not_grey(path, "has its shapes only in its transparency")
            values = values[..., 0]
        values = (values != 0).astype(np.uint8) if values.dtype == bool else values
    return values, list(zip(palette[::3], palette[1::3], palette[2::3]))


def _not_grey(path: PathLike, state: str) -> DataError:
    return DataError(
        f"{path} {state}; expected each pixel's class number. "
        "Save label maps as grey or palette PNG."
    )
