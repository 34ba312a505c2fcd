"""What the two modes of a fleet do alike."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from timlcy._support.errors import DataError
from timlcy._support.files import PathLike, as_path
from timlcy._support.types import Array
from timlcy._training.fleet import exchange
from timlcy._training.fleet.alone import Fleet
from timlcy._training.fleet.ranks import world


class Member(Fleet):
    """One of several ranks, connected through MPI."""

    def __init__(self) -> None:
        self.ranks = world()
        self.rank, self.size = self.ranks.rank, self.ranks.size

    def together(self) -> AbstractContextManager[None]:
        return self.ranks.together()

    def gather(self, topic: str, value: Any = None) -> list[Any]:
        # With the mode in the topic, ranks that were given different modes find that out.
        return self.ranks.gather(f"{topic} ({type(self).__name__.lower()})", value)

    def check(self) -> None:
        self.ranks.check()

    def own_path(self, path: PathLike) -> PathLike:
        return os.fspath(as_path(path)).replace("{rank}", str(self.rank))

    def add_up(self, arrays: Iterable[Array]) -> None:
        flat = [array.reshape(-1) for array in arrays]
        sizes = self.gather("some totals", [array.size for array in flat])
        if any(others != sizes[0] for others in sizes):
            raise DataError("the ranks' models differ in their shapes. Give all the same model.")
        exchange.add_up_arrays(self.ranks, flat)
