"""Keeps a picture of each event, within a bound on the disk that they take."""

from __future__ import annotations

import io
import os
import re
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING

from timlcy._support import limits
from timlcy._support.errors import FileError
from timlcy._support.files import PathLike, as_path, check_writable, make_folder, replacing
from timlcy._support.log import log

if TYPE_CHECKING:
    from PIL.Image import Image

# They are numbered, since a board often has no clock. No other file in the folder is touched.
_NAME = re.compile(r"snapshot-(\d{9})-[a-z]+\.jpg")
_BLOCK = 4096  # A file takes whole blocks of the disk.


class Snapshots:
    """A folder of pictures. The oldest are removed to make room, those of earlier runs too."""

    def __init__(self, folder: PathLike) -> None:
        self._folder = as_path(folder)
        make_folder(self._folder)
        check_writable(self._path("snapshot.jpg"))
        names = sorted(filter(_NAME.fullmatch, os.listdir(self._folder)))
        self._kept = deque((name, _on_disk(os.path.getsize(self._path(name)))) for name in names)
        self._bytes = sum(size for _, size in self._kept)
        self._number = max((int(name.split("-")[1]) for name in names), default=0)
        self._is_failing = False

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def save(self, image: Image, event: str) -> str | None:
        """Returns the picture's path. If the disk refuses it, the events go on without it."""
        image.save(encoded := io.BytesIO(), "JPEG", quality=85)
        size, self._number = _on_disk(encoded.tell()), self._number + 1
        while self._kept and self._bytes + size > limits.SNAPSHOT_BYTES:
            oldest, its_size = self._kept.popleft()
            self._bytes -= its_size
            with suppress(OSError):
                os.unlink(self._path(oldest))
        name = f"snapshot-{self._number:09}-{event}.jpg"
        try:
            with replacing(self._path(name)) as file:
                file.write(encoded.getvalue())
        except FileError as error:
            if not self._is_failing:
                log.warning("Events go on without snapshots: %s", error)
            self._is_failing = True
            return None
        self._kept.append((name, size))
        self._bytes, self._is_failing = self._bytes + size, False
        return self._path(name)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
