"""Grey images whose samples are not plain bytes: the numbers they store, and which one is white."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlcy._data.images.opening import Opened
from timlcy._support.errors import DataError

if TYPE_CHECKING:
    from PIL.Image import Image

# TIFF's tags.
_BITS, _PHOTOMETRIC, _MAX, _FORMAT, _SIGNED_MIN, _SIGNED_MAX = 258, 262, 281, 339, 340, 341
_WHITE_IS_ZERO, _SIGNED = 0, 2
_OVERSHOOT = 1.5  # Resampling and gain take floats a little beyond white.
_OUTLIERS = 0.001  # The share of an image's pixels, at either end, that may be dead or hot.
_MARGIN = 0.1  # Of a measured range, at either end, for a colder or a warmer day.
_SHADES = 16

Levels = tuple[float, float]  # The stored numbers that are black and white.


class Encoding(NamedTuple):
    """How a file stores its samples. Pillow forgets some of this as it loads them."""

    decoder: str
    rawmode: str  # Pillow's name for the packing: "L;4" is grey of 4 bits.
    tags: dict[int, Any]  # Of a TIFF.
    maxval: int | None  # Of a PGM or PPM.
    sixteen_bits: bool  # Whatever is deeper than 8 bits in this format has 16.

    @classmethod
    def of(cls, source: Opened) -> Encoding:
        image = source.image
        decoder, *_, options = (getattr(image, "tile", None) or [("", "")])[0]
        found = getattr(image, "tag_v2", {})
        wanted = _BITS, _PHOTOMETRIC, _MAX, _FORMAT, _SIGNED_MIN, _SIGNED_MAX
        tags = {tag: np.ravel(found[tag]).tolist()[0] for tag in wanted if tag in found}
        header = re.sub(rb"#[^\r\n]*", b"", source.header) if image.format == "PPM" else b""
        maxval = re.match(rb"P[2356]\s+\d+\s+\d+\s+(\d+)", header)
        rawmode = str(options[0] if isinstance(options, tuple) else options)
        sixteen_bits = image.format in ("PNG", "PPM") and image.mode != "F"
        return cls(decoder, rawmode, tags, int(maxval[1]) if maxval else None, sixteen_bits)

    def is_deep(self, image: Image) -> bool:
        signed_bytes = image.mode == "L" and self.tags.get(_FORMAT) == _SIGNED
        return image.mode.startswith(("I", "F")) or signed_bytes

    @property
    def loses_colours(self) -> bool:
        """Pillow keeps the high byte of deep colours, where a 12-bit camera has next to nothing."""
        return (
            self.rawmode.startswith("RGB")
            and self.tags.get(_BITS) == 16
            and self.tags.get(_MAX) in (2**bits - 1 for bits in range(8, 16))
        )

    @property
    def is_unstretched(self) -> bool:
        """Pillow 9.0 leaves a PGM's 0..maxval as it is, where later versions stretch it."""
        return self.decoder == "raw" and self.maxval not in (None, 255, 65535)

    def samples(self, image: Image) -> NDArray[Any]:
        """The numbers that the file holds, which Pillow may have stretched or inverted."""
        values = np.asarray(image)
        if self.tags.get(_FORMAT) == _SIGNED and self.tags.get(_BITS) in (8, 16):
            values = values.astype(f"i{self.tags[_BITS] // 8}")
        elif self.rawmode == "I;32N":
            values = values.view(np.uint32)
        # libtiff gives the machine's byte order, and Pillow then turns these round once more.
        if self.decoder == "libtiff" and self.rawmode in ("I;16BS", "I;32BS", "F;32BF"):
            return values.byteswap() if sys.byteorder == "little" else values
        if self.decoder in ("ppm", "ppm_plain") and self.maxval:
            full = 65535 if image.mode == "I" else 255
            return np.rint(values * (self.maxval / full)).astype(np.int32)
        if packed := re.fullmatch(r"L;([24]?)(I?)R?", self.rawmode):
            return (255 - values if packed[2] else values) // (
                255 // (2 ** int(packed[1] or 8) - 1)
            )
        return values


def declared_levels(values: NDArray[Any], encoding: Encoding) -> Levels | None:
    """Black and white as a file's format and tags give them. None where they do not."""
    if encoding.maxval:
        return 0, encoding.maxval
    tags, is_float = encoding.tags, values.dtype.kind == "f"
    finite = values[np.isfinite(values)] if is_float else values
    low, peak = finite.min(initial=0).item(), finite.max(initial=0).item()
    black, white = tags.get(_SIGNED_MIN, 0), tags.get(_SIGNED_MAX, tags.get(_MAX))
    # Some programs put each image's own extremes in these tags, which would stretch it.
    if isinstance(white, int | float) and isinstance(black, int | float) and black < white:
        if _is_full_scale(white) and peak <= white * (_OVERSHOOT if is_float else 1):
            return min(black, 0), white
        if black < 0 or (_SIGNED_MAX in tags and not np.isclose(white, peak) and white > peak):
            return black, white
    if low < -max(peak, 1 if is_float else 255) / 4:
        return None
    if encoding.sixteen_bits or values.itemsize <= 2:
        bits = tags.get(_BITS, 16) - (values.dtype.kind == "i" and not encoding.sixteen_bits)
        return 0, 2**bits - 1
    return (0, 1) if is_float and peak <= _OVERSHOOT else None


def _is_full_scale(white: float) -> bool:
    return white in (2**bits - 1 for bits in range(8, 33))


def common_levels(images: Iterable[tuple[NDArray[Any], Encoding]]) -> Levels | None:
    """One range for a data set: the declared one if its images fill that, or else their own.

    None if they declare different ranges, each of which then holds.
    """
    declared, ends = set(), []
    for values, encoding in images:
        declared.add(declared_levels(values, encoding))
        if (finite := values[np.isfinite(values)]).size:
            ends += np.quantile(finite, (_OUTLIERS, 1 - _OUTLIERS)).tolist()
    if not ends or (len(declared) > 1 and None not in declared):
        return None
    low, high = min(ends), max(ends)
    known = None if None in declared else declared.pop()
    if low == high or (known and 4 * (high - low) >= known[1] - known[0]):
        return known
    margin = _MARGIN * (high - low)
    # Short numbers are the same on every machine, where a checkpoint may be resumed.
    return float(f"{low - margin:.7g}"), float(f"{high + margin:.7g}")


def as_bytes(
    image: Image, encoding: Encoding, name: str, levels: Levels | None
) -> NDArray[np.uint8]:
    """The pixels of a deep image, from 0 to 255. Pillow's own conversion would clip them."""
    values = encoding.samples(image)
    black, white = levels or _own_levels(values, encoding, name)
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=black).clip(black, white)
    if black == 0 and _is_full_scale(white) and white > 255 and not encoding.maxval:
        values = values // (int(white + 1) // 256)
    else:
        values = np.rint((values.astype(np.float32) - black) * (255 / (white - black)))
    grey = values.clip(0, 255).astype(np.uint8)
    return 255 - grey if encoding.tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else grey


def _own_levels(values: NDArray[Any], encoding: Encoding, name: str) -> Levels:
    """The declared range, unless it would flatten the image to a few shades of grey."""
    levels = declared_levels(values, encoding)
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    if not levels and 0 <= low <= high <= 255 and not (values % 1).any():
        return 0, 255  # Bytes, in a wider type.
    if not levels or (levels[1] >= 2**15 - 1 and _SHADES <= high - low < levels[1] / _SHADES):
        raise DataError(
            f"{name} has values from {low:g} to {high:g}, and neither it nor the model says which "
            f"are black and white. Train or teach a model on such images, which records their "
            f"range; or save the images with 8 bits, or so that they fill 16."
        )
    return levels
