"""Checks before training that its results will fit their disks."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from timlcy._support import files
from timlcy._support.errors import FileError
from timlcy._support.files import PathLike

Files = Sequence[tuple[PathLike, int]]  # Each with the bytes that it will take.


def check_room(outputs: Files) -> None:
    """Raises FileError unless each file fits its disk, along with the others on that disk."""
    needs: Counter[int] = Counter()
    for path, size in outputs:
        files.check_writable(path, size)
        folder = os.path.dirname(os.path.realpath(path))
        needs[disk := os.stat(folder).st_dev] += size
        try:
            files.check_room(folder, needs[disk])
        except OSError as error:
            raise FileError(
                f"cannot write {path}: with the job's other files, {error.strerror}. A checkpoint "
                "is there twice while it is replaced. Free some room, or use another disk."
            ) from error
