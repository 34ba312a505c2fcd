"""Runs chains of ops a band of rows at a time, so that the maps between them are never whole.

Each such map keeps only a window of rows. Before a band, the rows still needed slide to its top.
Nothing is computed twice, and a band is only the same op on shorter views.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from timlcy._kernels import Machine
from timlcy._primitives.movement import Copy
from timlcy._primitives.op import Op
from timlcy._primitives.views import Buffer, View
from timlcy._primitives.window import Window

_LONGEST = 32  # Ops in one segment.
_HEIGHTS = (28, 14, 8, 4, 2, 1)
_CYCLES_A_CALL = 3000
_FEW_STEPS = 1000


class Segment(NamedTuple):
    start: int
    stop: int
    rows: int  # Of the last op's output, in each band.
    floats: int  # Alive while it runs; an estimate, as is the time that it adds.
    cycles: float


def _height(view: View) -> int:
    return view.shape[2] if len(view.shape) == 4 else 1


def _lies_by_rows(view: View) -> bool:
    """Whether it spans its buffer's rows, each of which is one stretch of memory."""
    if len(view.shape) != 4 or view.shape[2] == 1 or view.strides[2] * view.shape[2] != view.sample:
        return False
    low, high = view.slice(2, range(1)).extent()
    return low >= 0 and high < view.strides[2]


def _windows(op: Op) -> Iterator[tuple[View, Window | None]]:
    """Each input and how its rows are read; None for one that is the same for every row."""
    for index, view in enumerate(op.inputs):
        window = op.window if index == 0 else Window()
        by_row = len(view.shape) == 4 and (window != Window() or _height(view) == _height(op.y))
        yield view, window if by_row else None


def _can_band(op: Op) -> bool:
    if op.window is None or _height(op.y) == 1 or max(op.window.pad) >= op.window.reach(0):
        return False
    return all(window or len(x.shape) < 2 or x.shape[-2] == 1 for x, window in _windows(op))


class Banding:
    def __init__(
        self, ops: Sequence[Op], input: View, results: Sequence[View], machine: Machine
    ) -> None:
        self.ops, self.machine = ops, machine
        self.first: dict[Buffer, int] = {input.buffer: -1}
        self.last: dict[Buffer, int] = {}
        heights: dict[Buffer, set[int]] = {}
        for time, op in enumerate(ops):
            for view in (op.y, *op.inputs):
                if view.buffer.per_sample:
                    self.first.setdefault(view.buffer, time)
                    self.last[view.buffer] = time
                    heights.setdefault(view.buffer, set()).add(
                        _lies_by_rows(view) and _height(view)
                    )
        self.last |= {view.buffer: len(ops) for view in results}
        self.heights = {
            b: max(found) for b, found in heights.items() if len(found) == 1 and all(found)
        }
        born, self.dying = [0] * (len(ops) + 1), [0] * (len(ops) + 1)
        for buffer, last in self.last.items():
            born[max(self.first[buffer], 0)] += buffer.size
            self.dying[last] += buffer.size
        self.live = list(accumulate(b - d for b, d in zip(born, [0, *self.dying])))[:-1]
        self._bandable = [_can_band(op) for op in ops]
        self._ending: dict[int, list[Segment]] = {}

    def within(self, floats: int) -> Sequence[Segment]:
        """Bands that reach this with few steps, which cost time to plan and memory to keep."""
        segments = self._cheapest(floats) or []
        steps = sum(
            (s.stop - s.start) * _height(self.ops[s.stop - 1].y) // s.rows for s in segments
        )
        return segments if steps <= _FEW_STEPS else []

    def ever_leaner(self) -> Iterator[Sequence[Segment]]:
        """No bands, and then the cheapest ones for ever smaller pools."""
        segments: Sequence[Segment] | None = ()
        target = max(self.live, default=0)
        while segments is not None:
            yield segments
            target = int(0.84 * target)
            segments = self._cheapest(target) if target else None

    def _cheapest(self, target: int) -> list[Segment] | None:
        """The segments that keep every moment within the target for the least time, if any do."""
        best: list[tuple[float, Segment | None]] = [(0, None)]
        over = -_LONGEST
        for time, live in enumerate(self.live):
            over = time if live > target else over
            options: list[tuple[float, Segment | None]] = [
                (best[time][0] if live <= target else float("inf"), None)
            ]
            if time - over < _LONGEST:
                options += [
                    (best[segment.start][0] + segment.cycles, segment)
                    for segment in self._segments_ending(time)
                    if segment.floats <= target
                ]
            best.append(min(options, key=lambda option: option[0]))
        if best[-1][0] == float("inf"):
            return None
        segments, stop = [], len(self.ops)
        while stop:
            segment = best[stop][1]
            segments += [segment] if segment else []
            stop = segment.start if segment else stop - 1
        return segments[::-1]

    def _segments_ending(self, end: int) -> list[Segment]:
        if end not in self._ending:
            heights = [rows for rows in _HEIGHTS if rows < _height(self.ops[end].y)]
            self._ending[end] = [s for rows in heights for s in self._grow_backwards(end, rows)]
        return self._ending[end]

    def _grow_backwards(self, end: int, rows: int) -> Iterator[Segment]:
        height = _height(self.ops[end].y)
        bands, floats, cycles = -(-height // rows), self.live[end], 0.0
        held: dict[Buffer, int] = {}  # The rows of each map that a band reads.
        written: Counter[Buffer] = Counter()
        for start in range(end, max(end - _LONGEST, -1), -1):
            op, buffer = self.ops[start], self.ops[start].y.buffer
            written[buffer] += op.y.size
            # Padding fills a map and then writes over it, and a later band would fill it again.
            depended_on = buffer in held or written[buffer] > buffer.size
            if not self._bandable[start] or (depended_on and buffer not in self.heights):
                return
            count = min(held.get(buffer) or -(-rows * _height(op.y) // height), _height(op.y))
            floats += self.dying[start] if start < end else 0
            if self.first[buffer] == start and self.last[buffer] <= end and buffer in self.heights:
                floats -= buffer.size // self.heights[buffer] * (self.heights[buffer] - count)
            for view, window in _windows(op):
                reach = (
                    (count - 1) * window.stride[0] + window.reach(0) if window else _height(view)
                )
                held[view.buffer] = max(held.get(view.buffer, 0), reach)
            # Each band reads the weights again, and cuts the work into smaller pieces.
            weights = sum(view.size for view in op.learnt())
            cycles += bands * (_CYCLES_A_CALL + 2 * weights / self.machine.memory_bytes)
            if start < end:
                yield Segment(start, end + 1, rows, floats, cycles)

    def unroll(self, segments: Sequence[Segment]) -> list[Op]:
        ops: list[Op] = []
        done = 0
        for segment in segments:
            ops += [*self.ops[done : segment.start], *self._unroll(segment)]
            done = segment.stop
        return [*ops, *self.ops[done:]]

    def _unroll(self, segment: Segment) -> Iterator[Op]:
        ops = self.ops[segment.start : segment.stop]
        inner = {
            buffer: Buffer(0)
            for buffer in (op.y.buffer for op in ops)
            if segment.start <= self.first[buffer] and self.last[buffer] < segment.stop
        }
        inner = {buffer: window for buffer, window in inner.items() if buffer in self.heights}
        kept = dict.fromkeys(inner, range(0))
        for band in _bands(ops, segment.rows, inner):
            for buffer, rows in _rows_in_use(ops, band, inner).items():
                row = buffer.size // self.heights[buffer]
                inner[buffer].size = max(inner[buffer].size, len(rows) * row)
                yield from _slide(inner[buffer], row, kept[buffer], rows.start, ops[0].layer)
                kept[buffer] = rows

            def cut(view: View, rows: range) -> View:
                if view.buffer not in inner:
                    return view.slice(2, rows)
                top = kept[view.buffer].start
                return view.slice(2, range(rows.start - top, rows.stop - top)).on(
                    inner[view.buffer]
                )

            for op, rows in zip(ops, band):
                if rows:
                    assert op.window
                    part = copy.copy(op)
                    part.y = cut(op.y, rows)
                    part.inputs = [
                        cut(view, window.rows_read(rows, _height(view))) if window else view
                        for view, window in _windows(op)
                    ]
                    top = op.window.rows_read(rows, _height(op.inputs[0])).start
                    if op.window != Window():
                        part.window = op.window.moved_to(rows.start, top)
                    yield part


def _bands(ops: Sequence[Op], rows: int, inner: dict[Buffer, Buffer]) -> Iterator[list[range]]:
    """For each band, the rows that each op computes: those that later ops are about to read."""
    done, height = [0] * len(ops), _height(ops[-1].y)
    for goal in range(rows, height + rows, rows):
        wanted: dict[Buffer, int] = {}
        band = [range(0)] * len(ops)
        for index, op in reversed(list(enumerate(ops))):
            stop = 0 if op.y.buffer in inner else -(-goal * _height(op.y) // height)
            stop = max(stop, wanted.get(op.y.buffer, 0), done[index])
            stop = min(stop + -stop % op.rows_at_once, _height(op.y))
            band[index], done[index] = range(done[index], stop), stop
            for view, window in _windows(op):
                reach = (
                    window.rows_read(band[index], _height(view)).stop if window else _height(view)
                )
                wanted[view.buffer] = max(wanted.get(view.buffer, 0), reach if band[index] else 0)
        yield band


def _rows_in_use(
    ops: Sequence[Op], band: Sequence[range], inner: dict[Buffer, Buffer]
) -> dict[Buffer, range]:
    """Of each inner map, from the first row that will be touched again to the last one written."""
    starts: dict[Buffer, list[int]] = {buffer: [] for buffer in inner}
    stops = dict.fromkeys(inner, 0)
    for op, rows in zip(ops, band):
        if op.y.buffer in inner:
            starts[op.y.buffer].append(rows.start)
            stops[op.y.buffer] = max(stops[op.y.buffer], rows.stop)
        for view, window in _windows(op):
            if window and view.buffer in inner:
                starts[view.buffer].append(window.rows_read(rows, _height(view)).start)
    return {buffer: range(min(starts[buffer]), stops[buffer]) for buffer in inner}


def _slide(window: Buffer, row: int, held: range, top: int, layer: str) -> Iterator[Op]:
    """Move row `top` and those below it to the window's start, in pieces that do not overlap."""
    shift, floats = (top - held.start) * row, (held.stop - top) * row
    for start in range(0, floats if shift else 0, shift or 1):
        shape = (min(shift, floats - start),)
        op = Copy(View(window, start, shape, (1,)), View(window, start + shift, shape, (1,)))
        op.layer = layer
        yield op
