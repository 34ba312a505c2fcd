"""The ops that only predict, and the two ways in which they can trade time for memory.

At level 3 the trunk is the whole network. In training it is all that lies below the layers that
learn. Its convolutions may take smaller Winograd tiles, and its chains may run in bands.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from timlcy._planning.arena import Entry
from timlcy._planning.plan import Plan
from timlcy._primitives.builder import Builder
from timlcy._primitives.op import Op, Tiled, calls_of
from timlcy._primitives.views import Buffer, View

if TYPE_CHECKING:
    from timlcy._planning.segments import Segment, Segmenter

# The Winograd tile of each layer that does not take its fastest.
Tiles = Mapping[str, int]
_FEW_STEPS = 1000  # Without a limit, bands are not worth the time to plan more.
_MANY_OPS = 400  # From here on, looking beyond the first layout that fits takes megabytes.


class Trunk:
    """`rest` is the ops in `learning` layers and all that follow from them, in order."""

    def __init__(
        self, builder: Builder, results: Sequence[View], learning: Collection[str] = ()
    ) -> None:
        self.ops: list[Op] = []
        self.rest: list[Op] = []
        needed = builder.needed_for(results)
        later = {op.y.buffer for op in needed if op.layer in learning}
        for op in needed:
            # A frozen convolution may have taken in a sum with a map that learns.
            if later and any(view.buffer in later for view in (op.y, *op.inputs)):
                later.add(op.y.buffer)
                self.rest.append(op)
            else:
                self.ops.append(op)
        read_later = [*results, *(view for op in self.rest for view in op.inputs)]
        made = {builder.input.buffer, *(op.y.buffer for op in self.ops)}
        self.results: list[Buffer] = list({v.buffer: None for v in read_later if v.buffer in made})
        self.convolutions = [op for op in self.ops if isinstance(op, Tiled) and op.tile_size]
        self._input, self._machine = builder.input, builder.machine
        self._rungs: list[tuple[int, Sequence[Segment]]] = []

    @cached_property
    def _segmenter(self) -> Segmenter:
        from timlcy._planning.segments import Segmenter

        return Segmenter(self.ops, self._input, self.results, self._machine)

    @cached_property
    def _ladder(self) -> Iterator[tuple[int, Sequence[Segment]]]:
        return self._segmenter.ever_leaner()

    def ever_leaner(self) -> Iterator[tuple[int, Sequence[Segment]]]:
        """Ever smaller pools, in bytes for each sample, with the cheapest bands for each."""
        yield from self._rungs
        for rung in self._ladder:
            self._rungs.append(rung)
            yield rung

    def bands_towards(self, pool: int) -> Sequence[Segment]:
        """The first of `ever_leaner` that is within this pool, or else the last."""
        for size, segments in self.ever_leaner():
            if size <= pool:
                return segments
        return self._rungs[-1][1]

    def few_bands_within(self, pool: int) -> Sequence[Segment]:
        segments = self._segmenter.cheapest(pool) or []
        return segments if self._segmenter.steps(segments) <= _FEW_STEPS else []

    def timeline(self, tiles: Tiles, segments: Sequence[Segment] = ()) -> list[Entry]:
        ops = [
            op.with_tile(tiles[op.layer]) if op.layer in tiles and isinstance(op, Tiled) else op
            for op in self.ops
        ]
        return self._segmenter.timeline(ops, segments) if segments else list(calls_of(ops))


class Candidate(NamedTuple):
    """All that decides a plan but its trunk's tiles."""

    plan: Callable[[Tiles], Plan]
    segments: Sequence[Segment]


def search(trunk: Trunk, layouts: Iterable[Candidate], room: int, tries: int) -> Iterator[Plan]:
    """The leanest plan of each layout that cannot fit, then the fastest of the next `tries`.

    Layouts go from fast to lean. A leaner one can still win, by leaving room for larger tiles.
    """
    direct = {op.layer: 0 for op in trunk.convolutions}
    # Only one plan exists at a time, since a deep network's may be much of the limit.
    fitting: list[tuple[float, Candidate, Tiles]] = []
    for layout in layouts:
        fits = (lean := layout.plan(direct)).total() <= room
        if not fitting and not (fits and direct):
            yield lean
        del lean
        if fits and not direct:
            return
        if fits:
            cycles, tiles = _fastest_within(trunk, layout, room)
            fitting.append((cycles, layout, tiles))
        if len(fitting) == (tries if len(trunk.ops) < _MANY_OPS else 1):
            break
    if fitting:
        _, layout, tiles = min(fitting, key=itemgetter(0))
        yield layout.plan(tiles)


def _fastest_within(trunk: Trunk, layout: Candidate, room: int) -> tuple[float, Tiles]:
    """Its estimated cycles, and tiles that shrink where that loses least time for each byte."""
    import heapq

    ops = trunk.convolutions
    sizes = [op.tile_sizes for op in ops]  # Each op's present one, then those that are left.

    def next_trade(index: int) -> tuple[float, int, int]:
        """The cycles lost for each byte, the op's index, and the bytes saved."""
        op, pair = ops[index], sizes[index][:2]
        fast, slow = map(op.cycles_with, pair)
        saving = op.weight_bytes_with(pair[0]) - op.weight_bytes_with(pair[1])
        return (slow - fast) / saving, index, saving

    trades = sorted(next_trade(index) for index, left in enumerate(sizes) if left[0])  # A heap.
    while True:
        tiles = {op.layer: left[0] for op, left in zip(ops, sizes)}
        if (excess := layout.plan(tiles).total() - room) <= 0:
            cycles = sum(op.cycles_with(tiles[op.layer]) for op in ops)
            return cycles + sum(segment.cycles for segment in layout.segments), tiles
        while excess > 0 and trades:
            _, index, saving = heapq.heappop(trades)
            excess -= saving
            sizes[index] = sizes[index][1:]
            if sizes[index][0]:
                heapq.heappush(trades, next_trade(index))
