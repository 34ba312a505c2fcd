"""The nameless file into which parameters move, so that their packed form is the only copy in RAM.

A process has one such file, however many tensors it spills, and reuses the room of those that die.
"""

from __future__ import annotations

import os
import threading
import zlib
from collections import defaultdict
from weakref import finalize, ref

from timlcy._storage.sources import InFile, OpenFile, Source
from timlcy._support.errors import FileError
from timlcy._support.temporary import temporary_file


class _SpillFile(OpenFile):
    def __init__(self) -> None:
        file, folder = temporary_file("the weights")
        with file:
            super().__init__(file, f"the weights' temporary file in {folder}")
        self._end = 0
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # Offsets, by size.

    def state(self) -> tuple[int, int]:
        """Always the same, since no other process can reach this file."""
        return 0, 0

    def add(self, source: Source) -> InFile:
        free = self._free[source.nbytes]
        start = position = free.pop() if free else self._end
        checksum = 0
        for piece in source.stored_pieces():
            checksum = zlib.crc32(piece.data, checksum)
            try:
                written = os.pwrite(self.descriptor, piece.data, position)
            except OSError as error:
                raise FileError(f"cannot write {self.name}: {error.strerror}") from error
            if written < piece.nbytes:
                raise FileError(f"cannot write {self.name}: its disk is full")
            position += written
        self._end = max(self._end, position)
        moved = InFile(self, start, source.shape, source.dtype, checksum)
        finalize(moved, free.append, start)
        return moved


_current: ref[_SpillFile] | None = None
_lock = threading.Lock()


def to_disk(source: Source) -> InFile:
    """Copies a tensor into the file. Raises FileError where no disk can take them."""
    global _current
    with _lock:
        file = (_current and _current()) or _SpillFile()
        _current = ref(file)
        return file.add(source)


def _start_another() -> None:
    """Makes the next spill open a new file, after a fork.

    Parent and child both still read the old file, so neither may write to it again.
    """
    global _current, _lock
    _current, _lock = None, threading.Lock()


os.register_at_fork(after_in_parent=_start_another, after_in_child=_start_another)
