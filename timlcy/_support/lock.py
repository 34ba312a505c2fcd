"""Lets processes take turns at reading a file and then replacing it."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from timlcy._support.files import PathLike, identity
from timlcy._support.log import log


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Wait until no other process holds this path's lock, and hold it.

    The lock is on a hidden file beside the path, since the path's own file is replaced or absent.
    """
    folder, name = os.path.split(os.path.realpath(path))
    lock = os.path.join(folder, f".{name[:48]}.lock")
    while True:
        with open(lock, "ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.warning("Waiting for another command that is changing %s", path)
                fcntl.flock(file, fcntl.LOCK_EX)
            status = os.fstat(file.fileno())
            if identity(lock) != (status.st_dev, status.st_ino):
                continue  # The last holder removed this file, so the lock is now on another.
            try:
                yield
                return
            finally:
                with suppress(OSError):
                    os.unlink(lock)
