"""A batch whose samples are made one at a time, straight into a plan's buffer."""

from __future__ import annotations

from collections.abc import Callable

from timlcy._support.types import Array


class LazyRows:
    """A batch too large to hold beside a plan. `write(k, row)` puts sample k into its row."""

    def __init__(self, count: int, write: Callable[[int, Array], object]) -> None:
        self._count, self._write = count, write

    def __len__(self) -> int:
        return self._count

    def fill(self, buffer: Array, start: int) -> None:
        """Write a sample into each of the buffer's rows, beginning with the one of this index."""
        for index, row in enumerate(buffer, start):
            self._write(index, row)
