"""IDX files, as MNIST comes in, gzipped or not."""

from __future__ import annotations

import gzip
import os
import re
import struct
from typing import IO, cast

import numpy as np

from timlcy._data.annotation import Annotation
from timlcy._data.export import Export, one_file_a_split
from timlcy._data.rows import Rows, check_size, read_packed
from timlcy._support.errors import DataError
from timlcy._support.files import open_for_reading

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IMAGES = re.compile(r"(.*)images([-._]idx\d?(-\w+)?|-ubyte)(\.gz)?", re.IGNORECASE)


def is_images(path: str) -> bool:
    return _IMAGES.fullmatch(os.path.basename(path)) is not None


def read(paths: list[str], beside: list[str]) -> Export:
    """Read the splits in these files of images, whose labels are among the files `beside` them."""
    unique = [path for path in paths if not (path.endswith(".gz") and path[:-3] in paths)]
    arrays = {split: _pair(path, beside) for split, path in one_file_a_split(unique).items()}
    return Export(Annotation.CLASS, files=unique, arrays=dict(arrays))


def _pair(path: str, beside: list[str]) -> tuple[Rows, Rows]:
    start = _IMAGES.sub(r"\1labels", os.path.basename(path))
    pattern = re.compile(re.escape(start) + r"([-._]idx\d?(-\w+)?|-ubyte)(\.gz)?", re.IGNORECASE)
    partner = next((other for other in beside if pattern.fullmatch(os.path.basename(other))), None)
    if partner is None:
        raise DataError(f"{path} has no labels; put {start}-idx1-ubyte or its .gz beside it")
    images, labels = read_array(path), read_array(partner)
    if len(images.shape) < 2:
        raise DataError(f"{path} holds one number a sample; expected images. Is it the labels?")
    if len(images) != len(labels):
        raise DataError(
            f"{path} holds {len(images)} images, but {partner} holds {len(labels)} labels. "
            "Use the two files of one set."
        )
    return images, labels


def read_array(path: str) -> Rows:
    with open_for_reading(path) as file:
        # Browsers unpack such files and keep the name, so the suffix says nothing.
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        stream = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
        magic = _header_bytes(stream, 4, path)
        if magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not magic[3]:
            raise DataError(
                f"{path} is no IDX file: expected it to start like 00 00 08 03, "
                f"found {magic.hex(' ')}. Download it again."
            )
        count, *shape = struct.unpack(f">{magic[3]}I", _header_bytes(stream, 4 * magic[3], path))
        rows = Rows(path, tuple(shape), np.dtype(_DTYPES[magic[2]]))
        if zipped:
            rows.add_stream(stream, count)
        else:
            check_size(path, count * rows.row_bytes, os.fstat(file.fileno()).st_size - file.tell())
            rows.add(file, file.tell(), count)
        return rows


def _header_bytes(stream: IO[bytes], size: int, path: str) -> bytes:
    found = read_packed(stream, size, path)
    if len(found) < size:
        raise DataError(f"{path} is cut off: expected an IDX header. Copy it again.")
    return found
