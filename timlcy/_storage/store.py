"""The store owns a model's parameters, unfused and in the usual layout, wherever they lie."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from weakref import WeakSet

from timlcy._storage.sources import Filler, InMemory, Source
from timlcy._support.errors import FileError
from timlcy._support.types import Array


class Store:
    """A model's parameters, by name.

    `version` counts the changes, so that a packed copy can tell that it is out of date.
    """

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.version = 0
        self._versions: dict[str, int] = {}  # At which each parameter last changed.
        # A definition that came without weights can be inspected and trained, but not run.
        self.untrained = False
        # Networks that share these parameters take turns, so that none sees half an update.
        self.lock = threading.RLock()
        _stores.add(self)

    def __getitem__(self, name: str) -> Source:
        return self.sources[name]

    def __contains__(self, name: str) -> bool:
        return name in self.sources

    def __setitem__(self, name: str, value: Source | Array) -> None:
        self.sources[name] = value if isinstance(value, Source) else InMemory(value)
        self.mark_changed([name])

    def assign(self, values: Mapping[str, Source | Array]) -> None:
        """Takes values from the user. The model counts as trained once none is random."""
        for name, value in values.items():
            self[name] = value
        self.untrained = self.untrained and any(
            isinstance(source, Filler) and source.b for source in self.sources.values()
        )

    def relocate(self, name: str, source: Source) -> None:
        """The parameter keeps its values, and now lies there."""
        self.sources[name] = source

    def mark_changed(self, names: Iterable[str]) -> None:
        self.version += 1
        self._versions.update(dict.fromkeys(names, self.version))

    def version_of(self, names: Iterable[str]) -> int:
        return max((self._versions[name] for name in names), default=0)

    @property
    def resident(self) -> int:
        return sum(source.resident for source in self.sources.values())

    def seed(self, seed: int) -> None:
        """Fix every value that no seed has fixed yet."""
        for index, (name, source) in enumerate(self.sources.items()):
            if isinstance(source, Filler) and not source.seed:
                self.sources[name] = fresh = copy.copy(source)
                fresh.seed = (seed, index)

    def copy(self, names: Container[str]) -> Store:
        """A store with the same values for these names, which changes apart from this one."""
        store = Store()
        store.untrained = self.untrained
        for name, source in self.sources.items():
            if name in names:
                store[name] = source.snapshot()
        return store

    def spill(self) -> None:
        """Move what is held in memory to the disk. With no disk it stays, and is still counted."""
        from timlcy._storage.spill import to_disk

        with suppress(FileError):
            for name, source in self.sources.items():
                if source.resident:
                    self.relocate(name, source.moved(to_disk))


def _renew_locks() -> None:
    """The thread that held a lock at the fork does not exist in the child."""
    for store in _stores:
        store.lock = threading.RLock()


_stores: WeakSet[Store] = WeakSet()
os.register_at_fork(after_in_child=_renew_locks)
