"""Nameless files on real storage, for what must not stay in memory."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import BinaryIO

from timlcy._support.errors import FileError
from timlcy._support.files import check_room

_MOUNTS = "/proc/self/mountinfo"
_MEMORY_KINDS = ("tmpfs", "ramfs", "rootfs", "devtmpfs")


def temporary_file(what: str, size: int = 0, *, or_memory: bool = False) -> tuple[BinaryIO, str]:
    """An open file that has no name, and its folder, which has room for `size` bytes.

    Folders that are held in memory, as Yocto's /var/tmp is, are passed over; `or_memory` makes
    them the last resort. Where no folder will do, a FileError speaks of `what`, and of each one.
    """
    import tempfile

    causes: dict[str, str | None] = {}
    for in_memory_too in (False, True) if or_memory else (False,):
        for folder in _candidates():
            try:
                if not in_memory_too and is_in_memory(folder):
                    raise OSError(0, "It is held in memory")
                check_room(folder, max(size, 1))
                return tempfile.TemporaryFile(dir=folder), folder
            except OSError as error:
                causes[folder] = error.strerror
    tried = "; ".join(f"{folder}: {cause}" for folder, cause in causes.items())
    raise FileError(
        f"cannot keep {what} in a temporary file ({tried}). "
        "Set TMPDIR to a folder on a disk or card that is writable and has room."
    )


def _candidates() -> list[str]:
    return [*filter(None, [os.environ.get("TMPDIR")]), "/var/tmp"]


def is_in_memory(folder: str) -> bool:
    """Whether files written here take RAM. False where the system does not say."""
    with suppress(OSError, ValueError):
        source, kind, options = _mount_of(folder)
        # A read-only root is often made writable by an overlay whose upper layer is a tmpfs.
        if kind == "overlay" and (upper := re.search(r"\bupperdir=([^,]+)", options)):
            source, kind, _ = _mount_of(upper[1])
        return kind in _MEMORY_KINDS or re.fullmatch(r"/dev/z?ram\d+", source) is not None
    return False


def _mount_of(folder: str) -> tuple[str, str, str]:
    """The source, kind and options of the file system that holds a folder."""
    device = os.stat(folder).st_dev
    with open(_MOUNTS, errors="surrogateescape") as mounts:
        for line in mounts:
            if line.split(" ")[2] == f"{os.major(device)}:{os.minor(device)}":
                kind, source, options = line.rstrip("\n").partition(" - ")[2].split(" ")[:3]
                return source, kind, options
    return "", "", ""
