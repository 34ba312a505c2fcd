"""Moves tensors between ranks in pieces, and in the usual layout, as CPUs pack differently."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from timlcy._storage.sources import PIECE, Source
from timlcy._support.types import Array, Floats, Shape

if TYPE_CHECKING:
    from timlcy._runtime.packed_weights import InPlan
    from timlcy._training.fleet.ranks import Ranks

_MOST_TOTALS_AT_ONCE = 2**15  # Values in a message.


def buffer_bytes(values: int) -> int:
    """The most memory that an exchange of so many values holds at once.

    That is a piece each to send, to receive and for MPI, and what packing or unpacking takes.
    """
    return 4 * (3 * min(values, PIECE) + min(values, 4 * PIECE))


def add_up(ranks: Ranks, tensors: Mapping[str, InPlan], weight: float = 1) -> None:
    """Replace each tensor by its sum over the ranks. This rank's is multiplied by `weight`."""
    total = np.empty(min(sum(source.size for source in tensors.values()), PIECE), np.float32)

    def summed(piece: Floats) -> Floats:
        if not weight:
            piece[:] = 0  # Whatever it held, which may not be finite.
        elif weight != 1:
            piece *= np.float32(weight)
        ranks.add_up(piece, total[: piece.size])
        return total[: piece.size]

    with ranks.exchanging():
        _rewrite(tensors, summed)


def add_up_arrays(ranks: Ranks, arrays: Sequence[Array]) -> None:
    """Replace each flat float64 array by its sum over the ranks."""
    total = np.empty(min(max(map(len, arrays)), _MOST_TOTALS_AT_ONCE))
    with ranks.exchanging():
        for values in arrays:
            for start in range(0, len(values), _MOST_TOTALS_AT_ONCE):
                piece = values[start : start + _MOST_TOTALS_AT_ONCE]
                ranks.add_up(piece, total[: len(piece)])
                piece[:] = total[: len(piece)]


def broadcast(ranks: Ranks, tensors: Mapping[str, InPlan], sender: int, take: bool = True) -> None:
    """Replace each tensor by the sender's, on the ranks that `take` it."""

    def received(piece: Floats) -> Floats:
        ranks.broadcast(piece if take or ranks.rank == sender else piece.copy(), sender)
        return piece

    with ranks.exchanging():
        _rewrite(tensors, received)


def _rewrite(tensors: Mapping[str, InPlan], change: Callable[[Floats], Floats]) -> None:
    """Change the tensors in place, piece by piece. Reading always runs ahead of writing."""
    names = sorted(tensors)
    stream = _Stream(map(change, _pieces([tensors[name] for name in names])))
    for name in names:
        stream.shape, packed = tensors[name].shape, tensors[name].packed
        packed.buffer.fill(packed.values, {name: stream})


def _pieces(sources: list[InPlan]) -> Iterator[Floats]:
    """Yield all values end to end, so small tensors share a message. Pieces reuse one buffer."""
    piece, filled = np.empty(min(sum(source.size for source in sources), PIECE), np.float32), 0
    for source in sources:
        start = 0
        while count := min(source.size - start, piece.size - filled):
            piece[filled : filled + count] = source.span(start, start + count)
            start, filled = start + count, (filled + count) % piece.size
            if not filled:
                yield piece
    if filled:
        yield piece[:filled]


class _Stream(Source):
    """Gives one tensor after another. Its spans must be asked for in order."""

    shape: Shape = ()

    def __init__(self, pieces: Iterable[Floats]) -> None:
        self._pieces, self._rest = iter(pieces), np.empty(0, np.float32)

    def span(self, start: int, stop: int) -> Floats:
        if stop - start <= self._rest.size:
            values, self._rest = self._rest[: stop - start], self._rest[stop - start :]
            return values
        values, done = np.empty(stop - start, np.float32), 0
        while done < values.size:
            if not self._rest.size:
                self._rest = next(self._pieces)
            count = min(values.size - done, self._rest.size)
            values[done : done + count], self._rest = self._rest[:count], self._rest[count:]
            done += count
        return values
