"""Importing holds a whole file in memory for a moment, which a board may not have room for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from timlcy._storage.store import Store
from timlcy._support.errors import Error, MemoryLimitError
from timlcy._support.files import PathLike

_SPILL_BYTES = 2**20  # Smaller weights are not worth a temporary file.


def spill_if_large(store: Store) -> None:
    if store.resident > _SPILL_BYTES:
        store.spill()


@contextmanager
def importing(path: PathLike) -> Iterator[None]:
    """Turns a MemoryError in the block into an error that names this file."""
    try:
        yield
    except Error:
        raise
    except MemoryError as error:
        raise MemoryLimitError(
            f"{path} does not fit in memory{f' ({error})' if str(error) else ''}. Run `timlcy "
            "convert` on a larger machine: the .timlcy file that it writes is read in pieces."
        ) from None
