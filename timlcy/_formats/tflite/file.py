"""The bytes of a .tflite file, read where they are needed.

The file is not mapped, because reading a mapped file that another process has emptied ends this
one with a bus error.
"""

from __future__ import annotations

import io
import os
import stat
from functools import lru_cache, partial
from typing import Any

import numpy as np

from timlcy._formats.git_lfs import refuse_pointer
from timlcy._storage.sources import InFile, InMemory, OpenFile, Source
from timlcy._support import documents, limits
from timlcy._support.errors import FormatError
from timlcy._support.files import PathLike, open_for_reading, unreadable
from timlcy._support.text import format_bytes

_PAGE = 2**12
_CACHED_PAGES = 16
_ZIP_DIRECTORY_BYTES = 2**20


class ModelFile:
    """A model's bytes as they were when it was opened, whatever happens to its path later.

    If the file itself is overwritten, reading it raises FormatError.
    """

    def __init__(self, model: PathLike | bytes) -> None:
        self.name = "model_content" if isinstance(model, bytes) else str(model)
        self.content = _in_memory(model, self.name) if isinstance(model, bytes) else _open(model)
        self.size = self.content.size
        self._page = lru_cache(_CACHED_PAGES)(partial(_read_page, self.content))

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self.content, InFile)

    def read(self, start: int, size: int) -> bytes:
        """The bytes of a range that lies within the file."""
        page, offset = divmod(start, _PAGE)
        if offset + size <= _PAGE:
            return self._page(page)[offset : offset + size]
        return self.content.stored_span(start, start + size).tobytes()


def _read_page(content: Source, page: int) -> bytes:
    return content.stored_span(page * _PAGE, min((page + 1) * _PAGE, content.size)).tobytes()


def _check_mark(start: bytes, name: object) -> None:
    if start[4:8] != b"TFL3":
        raise FormatError(
            f"{name}: it is not a TensorFlow Lite model, as it lacks the mark TFL3. If it is an "
            "archive, unpack it; otherwise copy or download it again."
        )


def _in_memory(content: bytes, name: object) -> Source:
    _check_mark(content, name)
    return InMemory(np.frombuffer(content, np.uint8), "uint8")


def _open(path: PathLike) -> Source:
    with open_for_reading(path) as file:
        try:
            refuse_pointer(file, path, "a TensorFlow Lite model")
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return _in_memory(file.read(), path)
            kept = OpenFile(file, str(path))
            _check_mark(os.pread(kept.descriptor, 8, 0), path)
        except OSError as error:
            raise unreadable(path, error) from error
    return InFile.as_opened(kept, 0, (kept.size,), "uint8")


class AppendedFiles:
    """The zip archive after a model, which holds its label files and notes."""

    def __init__(self, file: ModelFile) -> None:
        self.names: list[str] = []
        tail = min(file.size, _PAGE)
        # Most models have no archive, and are spared the time that importing zipfile takes.
        if b"PK\5\6" not in file.read(file.size - tail, tail):
            return
        import zipfile
        import zlib

        self._methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
        self._errors = zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError
        try:
            self._zip = zipfile.ZipFile(_ZipSource(file))
            self.names = self._zip.namelist()
        except FormatError:
            raise
        except self._errors:
            pass  # The mark was a part of the weights.

    def text(self, name: str) -> str:
        subject = f"{name}, at its end,"
        # zipfile unpacks the other methods whole, however little is asked for.
        if self._zip.getinfo(name).compress_type not in self._methods:
            raise FormatError(f"{subject} is neither stored nor deflated. Pack it again with zip.")
        try:
            with self._zip.open(name) as file:
                content = documents.read_stream(file, subject, most=limits.DOCUMENT_BYTES)
        except FormatError:
            raise
        except self._errors as error:
            raise FormatError(
                f"{subject} is damaged ({error}). Copy or download the model again."
            ) from None
        return content.decode("utf-8-sig", "replace")


class _ZipSource(io.RawIOBase):
    """A ModelFile for zipfile, whose only large read is that of the archive's directory."""

    def __init__(self, file: ModelFile) -> None:
        self._file, self._position = file, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if not 0 <= position <= self._file.size:
            raise OSError(f"it refers to byte {position}")
        self._position = position
        return position

    def read(self, size: int = -1) -> Any:
        left = self._file.size - self._position
        size = left if size < 0 else min(size, left)
        if size > _ZIP_DIRECTORY_BYTES:
            raise FormatError(
                "the directory of the archive at its end is past the limit of "
                f"{format_bytes(_ZIP_DIRECTORY_BYTES)}. Write the metadata again."
            )
        self._position += size
        return self._file.read(self._position - size, size)
