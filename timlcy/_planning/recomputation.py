"""Chooses feature maps to drop after the forward pass, and compute again for the backward pass."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from operator import itemgetter

from timlcy._planning.arena import Arena, Forget
from timlcy._primitives.op import Call, Op, calls_of
from timlcy._primitives.persistent import Persistent
from timlcy._primitives.views import Buffer

_EFFORT = 250_000  # Calls simulated before the search gives up, which bounds its time.
_DEEP = 64  # Maps.
_LARGE = 2**21  # Bytes from which a map that one cheap pass remakes is not worth keeping.
_STREAMED_BYTES = 16  # A cycle, by a call that only reads and writes its operands.


class Recomputation:
    """Statistics are a call of their own, and randomness is a hash, so a repeat changes nothing.

    `inputs` are there before the forward pass, and cannot be made again.
    """

    def __init__(
        self,
        forward: Sequence[Op],
        backward: Sequence[Call],
        inputs: Sequence[Buffer],
        samples: int,
    ) -> None:
        self.forward, self.backward = list(calls_of(forward)), backward
        self.inputs, self.samples = inputs, samples
        self.writers: dict[Buffer, list[Call]] = {}
        for call in self.forward:
            for buffer in call.writes:
                if not isinstance(buffer, Persistent):
                    self.writers.setdefault(buffer, []).append(call)
        read = {buffer for call in backward for buffer in call.reads}
        self.unread = {buffer for buffer in self.writers if buffer not in read}
        # Those, and such as normalised maps, whose input is kept anyway.
        self.cheap = self.unread | {
            op.y.buffer
            for op in forward
            if op.cheap_to_repeat
            and op.y.buffer.nbytes(samples) >= _LARGE
            and not self.unread.intersection(view.buffer for view in op.inputs)
        }

    def timeline(self, dropped: Collection[Buffer]) -> list[Call | Forget]:
        timeline: list[Call | Forget] = list(self.forward)
        missing = set(dropped)
        for call in self.backward:
            pending = [buffer for buffer in call.reads if buffer in missing]
            while pending:
                buffer = pending[-1]
                writers = self.writers[buffer] if buffer in missing else []
                if first := [b for writer in writers for b in writer.reads if b in missing]:
                    pending += first
                    continue
                pending.pop()
                if writers:
                    remade = [b for writer in writers for b in writer.writes]
                    timeline += [Forget(remade), *writers]
                    missing.difference_update(remade)
            timeline.append(call)
        return timeline

    def live(self, dropped: Collection[Buffer]) -> list[int]:
        return Arena(self.timeline(dropped), self.samples, self.inputs, []).live()

    def least_live(self) -> int:
        """The bytes that some call reads at once, below which no choice of maps can go."""
        calls = (*self.forward, *self.backward)
        maps = ({b for b in call.reads if not isinstance(b, Persistent)} for call in calls)
        return max(sum(buffer.nbytes(self.samples) for buffer in read) for read in maps)

    def _cycles(self, buffer: Buffer) -> float:
        return sum(
            call.cycles
            + sum(b.nbytes(self.samples) for b in call.reads + call.writes) / _STREAMED_BYTES
            for call in self.writers[buffer]
        )

    def ever_leaner(self) -> Iterator[tuple[int, set[Buffer]]]:
        """The most bytes in use, and the maps to drop: those that save most in least time first."""
        kept = [b for b in self.writers if b not in self.unread and b.per_sample]
        kept.sort(key=lambda buffer: self._cycles(buffer) / buffer.nbytes())
        dropped, effort, improving = self.cheap, _EFFORT, True
        live = self.live(dropped)
        soft_peak, lowest = _soft_peak(live), max(live)
        while improving:
            improving = False
            for buffer in kept:
                if effort < 0 or buffer in dropped or buffer.nbytes(self.samples) < lowest / 400:
                    continue
                trial = self.live({*dropped, buffer})
                effort -= len(trial)
                if (less := _soft_peak(trial)) < soft_peak:
                    dropped, live, soft_peak, improving = {*dropped, buffer}, trial, less, True
                    if max(live) < 0.97 * lowest:
                        lowest = max(live)
                        yield lowest, dropped
        yield max(live), dropped
        if len(kept) > _DEEP:
            # Too deep to try map by map. The best count of stretches is near the depth's root.
            root = math.sqrt(len(kept))
            trials = (self._all_but_borders(max(round(root * k), 2)) for k in (0.5, 0.75, 1, 1.5))
            peak, dropped = min(((max(self.live(d)), d) for d in trials), key=itemgetter(0))
            if peak < max(live):
                yield peak, dropped

    def _all_but_borders(self, stretches: int) -> set[Buffer]:
        """Cut the forward pass into stretches of equal bytes, and keep what passes between them."""
        maps = {buffer for buffer in self.writers if buffer.per_sample}
        share = sum(buffer.nbytes() for buffer in maps - self.unread) / stretches
        made_in: dict[Buffer, int] = {}
        crossing, so_far = set(), 0
        for call in self.forward:
            stretch = int(so_far / share)
            crossing |= {b for b in call.reads if made_in.get(b, stretch) != stretch}
            for buffer in (b for b in call.writes if b in maps and b not in made_in):
                made_in[buffer] = stretch
                so_far += 0 if buffer in self.unread else buffer.nbytes()
        return (maps | self.unread) - crossing


def _soft_peak(live: Sequence[int]) -> float:
    """A soft maximum, which also falls when only one of two equal peaks does."""
    return sum(float(nbytes) ** 8 for nbytes in live)
