"""Opening an image, and telling a damaged file from a failing disk or a lack of memory."""

from __future__ import annotations

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from timlcy._data.images import signatures
from timlcy._support import limits
from timlcy._support.errors import DataError, Error, FileError, InstallError, MemoryLimitError
from timlcy._support.files import PathLike, as_path, is_disk_failure, unreadable
from timlcy._support.system import available_memory
from timlcy._support.text import printable

if TYPE_CHECKING:
    from PIL.Image import Image

Encoded = bytes | bytearray | memoryview  # The content of an image file.
Source = PathLike | Encoded

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP")
_HEADER_BYTES = 1024
_WEBP_BYTES = 16  # For each pixel: two canvases, a frame and the image, of four bytes each.
_SMALL = 2**23  # Bytes that loading a decoder may take. Less than this is not asked for first.


class DamagedImageError(DataError):
    """One image cannot be read. A run over many goes on without it."""


class Listed(str):
    """The path of an image that existed when the data was opened. If it goes, the job stops."""

    __slots__ = ()


class Opened(NamedTuple):
    image: Image  # Its pixels may not be loaded yet.
    name: str
    header: bytes = b""  # The start of the file.
    full_size: tuple[int, int] | None = None  # Width and height, even if it is decoded smaller.


def pillow() -> ModuleType:
    try:
        from PIL import Image
    except ModuleNotFoundError:
        raise InstallError(
            "reading images needs Pillow. Install it with `pip install pillow` or, on a board, "
            "`sudo apt install python3-pil` (in a venv made with --system-site-packages)."
        ) from None
    except (ImportError, MemoryError) as error:
        raise InstallError(
            f"cannot load Pillow: {str(error) or 'out of memory'}. If the process is short of "
            "memory, as under `ulimit -v`, allow it more. Otherwise install Pillow again."
        ) from error
    return Image


@contextmanager
def opened(source: Source, enough: int | None = None) -> Iterator[Opened]:
    """Opens an image. A JPEG may be decoded smaller, with sides of at least `enough`."""
    name = "the image's bytes" if isinstance(source, Encoded) else as_path(source)
    with (
        decoding(name),
        io.BytesIO(source) if isinstance(source, Encoded) else open(name, "rb") as given,
    ):
        file: BinaryIO = given if given.seekable() else io.BytesIO(given.read())
        header = file.read(_HEADER_BYTES)
        if signatures.is_video(header):
            raise DamagedImageError(
                f"cannot read {printable(name)} as an image: it is a video. Give it to `timlcy "
                "watch`, or pipe its frames in from ffmpeg, as `timlcy predict --help` shows."
            )
        workspace = _WEBP_BYTES * _webp_pixels(header)
        if workspace > _SMALL:  # Linux would promise it, and then end the process.
            _check_memory(workspace)
        try:
            file.seek(0)
            image = pillow().open(file, formats=_FORMATS)
            if image.width * image.height > limits.IMAGE_PIXELS:
                size = f"{image.width} x {image.height}"
                raise ValueError(f"it has {size} pixels, and the limit is {limits.IMAGE_PIXELS}")
            if image.info.get("progressive") or image.format == "TIFF":
                workspace = 2 * len(image.getbands()) * image.width * image.height
            full_size = image.size
            if enough:
                image.draft(None, (enough, enough))
            pixels = image.width * image.height * (1 if image.mode in ("1", "L", "P") else 4)
            if pixels > _SMALL and pixels > available_memory():
                raise MemoryError
            yield Opened(image, name, header, full_size)
        except (OSError, RuntimeError, KeyError) as error:
            # Decoders report a failed read or allocation as damage, so both are tried again.
            if not isinstance(error, Error) and getattr(error, "errno", None) is None:
                file.seek(0)
                for _ in range(0, limits.IMAGE_PIXELS, 2**16):
                    if not file.read(2**16):
                        break
                _check_memory(_SMALL + workspace * ("truncated" not in str(error)))
            raise


def _webp_pixels(header: bytes) -> int:
    """The pixel count in a WebP's header, or 0. Pillow allocates before it tells the size."""
    # By the kind of the first chunk: where the width and the height start, and their bits.
    places = {b"VP8 ": (208, 224, 14), b"VP8L": (168, 182, 14), b"VP8X": (192, 216, 24)}
    if header[8:12] != b"WEBP" or header[12:16] not in places:
        return 0
    *starts, bits = places[header[12:16]]
    width, height = ((int.from_bytes(header[:30], "little") >> at) % 2**bits for at in starts)
    return width * height if width * height <= limits.IMAGE_PIXELS else 0


def _check_memory(size: int) -> None:
    if size > available_memory():
        raise MemoryError
    np.empty(size, np.uint8)


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turns whatever goes wrong with an image in the block into one of timlcy's errors."""
    library = pillow()
    try:
        yield
    except Error:
        raise
    except library.UnidentifiedImageError:
        raise DamagedImageError(
            f"cannot read {printable(name)}: it is damaged, or is no {', '.join(_FORMATS[:-1])} "
            f"or {_FORMATS[-1]} of a kind that Pillow reads"
        ) from None
    except Exception as error:  # Each of Pillow's decoders fails in ways of its own.
        raise _explained(error, name) from None


def _explained(error: Exception, name: str) -> Error:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    number = getattr(error, "errno", None)
    # -9 is how Pillow's decoders say "out of memory".
    no_memory = number == errno.ENOMEM or cause.startswith("out of memory") or cause.endswith("-9")
    if isinstance(error, MemoryError) or no_memory:
        return MemoryLimitError(
            f"out of memory while decoding {printable(name)}. Free some, or make the image "
            "smaller; only a JPEG can be decoded at a part of its size."
        )
    if number in (errno.ENOENT, errno.ENOTDIR) and isinstance(name, Listed):
        return FileError(
            f"cannot read {printable(name)}: it was there when the data was opened, and is gone. "
            "Check its disk, and run again."
        )
    if isinstance(error, OSError) and is_disk_failure(error):
        return unreadable(name, error)
    return DamagedImageError(f"cannot read {printable(name)}: {cause}")
