"""Lifetimes and offsets in the pool.

A buffer lives from the first call that touches it to the last. One that a call can write in the
place of an input that dies there takes that input's block. Blocks are then placed largest first,
each in the lowest gap that no block alive at the same time occupies.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from timlcy._primitives.op import Call
from timlcy._primitives.persistent import Persistent
from timlcy._primitives.views import Buffer, whole_lines

if TYPE_CHECKING:
    from timlcy._planning.bands import Bands

# Up to so many blocks, plain Python places them faster than NumPy. It also leaves 0.4 MiB of
# NumPy's code on the disk, which is a tenth of a small network's memory.
_FEW_BLOCKS = 200


class Forget(NamedTuple):
    """In a timeline: these buffers are about to be computed again, perhaps somewhere else."""

    buffers: Sequence[Buffer]


Entry: TypeAlias = "Call | Bands"


class Block:
    """`size` bytes of the pool, in use from the entry `first` to the entry `last`."""

    __slots__ = ("_host", "first", "last", "layer", "offset", "size")

    def __init__(self, size: int, first: int, layer: str) -> None:
        self.size, self.first, self.last, self.layer = size, first, first, layer
        self._host: Block | None = None  # None for itself, since a cycle would delay freeing.
        self.offset = 0

    @property
    def host(self) -> Block:
        """The block whose place it takes."""
        return self._host or self


class Arena:
    """`inputs` are written before the first call, and `outputs` read after the last."""

    def __init__(
        self,
        timeline: Sequence[Entry | Forget],
        samples: int,
        inputs: Collection[Buffer],
        outputs: Collection[Buffer],
    ) -> None:
        self.entries: list[Entry] = []
        self.bindings: list[dict[Buffer, Block]] = []
        current = {b: Block(whole_lines(b.nbytes(samples)), 0, "input") for b in inputs}
        self.ends = dict(current)  # Where the inputs and outputs lie.
        blocks = list(current.values())
        for entry in timeline:
            if isinstance(entry, Forget):
                for buffer in entry.buffers:
                    current.pop(buffer, None)
                continue
            time, binding = len(self.entries), {}
            for buffer in entry.reads + entry.writes:
                if not isinstance(buffer, Persistent):
                    if buffer not in current:
                        current[buffer] = Block(
                            whole_lines(buffer.nbytes(samples)), time, entry.layer
                        )
                        blocks.append(current[buffer])
                    binding[buffer] = current[buffer]
                    current[buffer].last = time
            self.entries.append(entry)
            self.bindings.append(binding)
        for buffer in outputs:
            self.ends[buffer] = current[buffer]
            current[buffer].last = len(self.entries)
        self._work_in_place()
        self.blocks = [block for block in blocks if block.host is block]

    def _work_in_place(self) -> None:
        for time, (call, binding) in enumerate(zip(self.entries, self.bindings)):
            for buffer in call.overwritable:
                source, result = binding.get(buffer), binding.get(call.writes[0])
                if source and result and source.host.last == time == result.first:
                    result._host = source.host
                    result.host.last = result.last
                    break

    def live(self) -> list[int]:
        """The bytes in use during each entry."""
        changes = [0] * (len(self.entries) + 2)
        for block in self.blocks:
            changes[block.first] += block.size
            changes[block.last + 1] -= block.size
        return list(accumulate(changes[:-1]))

    def place(self) -> int:
        """Give each block its offset, and return the pool's size in bytes."""
        blocks = sorted(self.blocks, key=lambda block: (-block.size, block.first - block.last))
        (place_few if len(blocks) <= _FEW_BLOCKS else place_many)(blocks)
        return max(block.offset + block.size for block in blocks)


def place_few(blocks: Sequence[Block]) -> None:
    """Put each block in turn in the lowest gap among the earlier ones that are alive with it."""
    placed: list[Block] = []
    for block in blocks:
        rivals = [
            (b.offset, b.size) for b in placed if b.first <= block.last and b.last >= block.first
        ]
        block.offset = 0
        for offset, size in sorted(rivals):
            if offset - block.offset >= block.size:
                break
            block.offset = max(block.offset, offset + size)
        placed.append(block)


def place_many(blocks: Sequence[Block]) -> None:
    """Give the same offsets as `place_few`, with NumPy."""
    first, last, size = np.array([(b.first, b.last, b.size) for b in blocks], np.int64).T.copy()
    offsets = np.zeros_like(size)
    for index, block in enumerate(blocks[1:], 1):
        rivals = np.flatnonzero((first[:index] <= block.last) & (last[:index] >= block.first))
        if rivals.size:
            rivals = rivals[np.argsort(offsets[rivals], kind="stable")]
            tops = np.maximum.accumulate(offsets[rivals] + size[rivals])
            floors = np.concatenate([[0], tops])
            gaps = np.flatnonzero(offsets[rivals] - floors[:-1] >= block.size)
            offsets[index] = block.offset = int(floors[gaps[0] if gaps.size else -1])
