"""A model of two cores' pipelines, which turns the ARMv7 code that ran into cycles.

Each instruction is charged for the decoder, for an execution unit, and for the wait for its
operands. The costs are round figures for classes of instructions, and were not measured on a
board. Every load hits the first cache and every branch is predicted, so a board takes longer.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import cache
from math import ceil
from typing import NamedTuple

import traces
from traces import Code

# A mnemonic is of the first class that matches it.
_CLASSES = [
    ("nothing", r"nop|it[te]*"),
    ("branch", r"t?b[bh]?|cbn?z|bl?x?(eq|ne|c[sc]|h[si]|l[oste]|mi|pl|v[sc]|g[et])?"),
    ("load", r"(v?ld|v?pop|pld).*"),
    ("store", r"v?(st|push).*"),
    ("divide", r"(v?[su]?div|vsqrt).*"),
    ("vector multiply", r"vq?r?d?(n?mul|n?ml[as]|fn?m[as]).*|vr(ecp|sqrt)s"),
    ("vector shift", r"vq?r?(sh[lr]|sra|s[lr]i).*|v(movl|padal|abal?)"),
    ("vector permute", r"v(zip|uzp|trn|swp|tb[lx])"),
    ("vector", r"v.*"),
    ("multiply", r"[su]?m(ul|l[as]).*"),
    ("integer", r".*"),
]
_ACCUMULATING = r"vq?d?(n?ml[as]|fn?m[as]).*|v(padal|abal?|r?sra)"
_MERGING = r"v(bsl|bi[tf]|s[lr]i|zip|uzp|trn|swp|tbx)|movt|bf[ic]"
_WORDS = {"s": 1, "d": 2, "q": 4}


def _registers(operands: str) -> list[str]:
    """Each 32-bit word of the vector registers has one name, whichever register holds it."""
    names = []
    for name in re.findall(r"\b(?:[sdqr]\d+|s[blp]|[fi]p|lr)\b", operands):
        if name[0] in _WORDS and name[1].isdigit():
            words, number = _WORDS[name[0]], int(name[1:])
            names += [f"s{word}" for word in range(number * words, (number + 1) * words)]
        else:
            names.append(name)
    return names


class Instruction:
    floats = 0  # Lanes of floating-point arithmetic.
    doubles = 1  # Units of 64 bits in its widest vector, or moved to or from memory.
    widens = accumulates = False
    advanced: str | None = None  # The base register, if it moves on.

    def __init__(self, text: str) -> None:
        mnemonic, _, operands = text.partition(" ")
        name, *types = mnemonic.split(".")
        self.kind = next(kind for kind, pattern in _CLASSES if re.fullmatch(pattern, name))
        if self.kind in ("load", "store"):
            self._access(name, operands.strip())
        else:
            self._operation(name, types, operands)

    def _access(self, name: str, operands: str) -> None:
        data, _, address = operands.partition(", [")
        if re.match(r"v?p(ush|op)", name):
            address = "sp!"
        elif re.match(r"v?(ld|st)m", name):
            address, data = operands.split(",", 1)
        elif name.startswith("pld"):
            address, data = operands, ""
        moved, self.reads = _registers(data), _registers(address)
        if self.reads and ("!" in address or "]," in address):
            self.advanced = self.reads[0]
        if "[" not in data:  # Or else it moves one lane, or repeats one value.
            self.doubles = max(ceil(len(moved) / 2), 1)
        self.writes = moved if self.kind == "load" else []
        if self.kind == "store" or re.search(r"\[\d", data):
            self.reads += moved

    def _operation(self, name: str, types: list[str], operands: str) -> None:
        target, _, sources = operands.partition(",")
        self.reads, self.writes = _registers(sources), _registers(target)
        self.accumulates = bool(re.fullmatch(_ACCUMULATING, name))
        self.widens = bool(re.fullmatch(r"vq?d?m(ul|l[as])l", name))
        short_form = self.kind == "integer" and "," not in sources
        if self.kind == "branch" or re.match(r"v?cmp|cmn|tst|teq", name):
            self.reads, self.writes = self.reads + self.writes, []
        elif re.fullmatch(_MERGING, name) or (short_form and not re.match(r"mov|mvn|[su]xt", name)):
            self.reads += self.writes
        lanes = max((_WORDS[size] for size in re.findall(r"\b([dq])\d", operands)), default=1)
        self.doubles = ceil(lanes / 2)
        if ("f32" in types or "f64" in types) and not name.startswith("vmov"):
            self.floats = lanes


class Cost(NamedTuple):
    slots: float  # Of the decoder.
    latency: int
    chained: int = 0  # The latency from one accumulation to the next.
    units: tuple[str, ...] = ()
    busy: int = 1  # Cycles in each of those units.


def _out_of_order_cost(op: Instruction) -> Cost:
    """Two 64-bit float pipes and one integer multiplier. A cycle loads 16 bytes and stores 8."""
    if op.kind == "load":
        beats = ceil(op.doubles / 2)
        return Cost(beats + bool(op.advanced), 4 + beats, 0, ("load",), beats)
    if op.kind == "store":
        return Cost(op.doubles + bool(op.advanced), 1, 0, ("store",), op.doubles)
    if op.floats and op.kind != "divide":
        pipes = ceil(op.floats / 2)
        return Cost(pipes, 10 if op.accumulates else 6, 5, ("vector",), pipes)
    beats = 1 if op.widens else op.doubles
    return {
        "divide": Cost(1, 14, 0, ("long",), 10),
        "vector multiply": Cost(1, 4 + beats, beats, ("vector", "multiplier"), beats),
        "vector shift": Cost(1, 4, 1, ("vector", "shifter")),
        "vector permute": Cost(2 * op.doubles, 3 * op.doubles, 0, ("vector",), 2 * op.doubles),
        "vector": Cost(1, 3, 0, ("vector",)),
        "multiply": Cost(1, 3, 0, ("long",)),
        "integer": Cost(1, 1, 0, ("integer",)),
    }.get(op.kind, Cost(1, 1))


def _in_order_cost(op: Instruction) -> Cost:
    """A cycle does one float, or 64 bits of memory or of integers, or 32 bits of products."""
    if op.floats and op.kind != "divide":
        return Cost(op.floats, 8 if op.accumulates else 4, 4)
    return {
        "load": Cost(op.doubles, 2 + op.doubles),
        "store": Cost(op.doubles, 2 + op.doubles),
        "divide": Cost(12, 16),
        "vector multiply": Cost(2 if op.widens else 2 * op.doubles, 4, 2),
        "vector permute": Cost(2 * op.doubles, 4),
        "vector shift": Cost(op.doubles, 4, 2),
        "vector": Cost(op.doubles, 4, 2),
        "multiply": Cost(1, 3),
    }.get(op.kind, Cost(1 if len(op.reads) > 1 else 0.5, 1))


# Decoder slots in a cycle, and how many instructions may pass one that waits.
CORES = {"cortex-a15": (3, 40), "cortex-a7": (1, 0)}
_COPIES = {"vector": 2, "integer": 2}  # Of the other units there is one.


@cache
def _priced(core: str, text: str) -> tuple[Instruction, Cost]:
    op = Instruction(text)
    return op, (_out_of_order_cost if CORES[core][1] else _in_order_cost)(op)


def _clock(core: str, code: Code) -> list[float]:
    """The time before the code, and after each instruction has retired or, in order, issued."""
    width, window = CORES[core]
    results: dict[str, float] = {}  # When each register can be read,
    sums: dict[str, float] = {}  # and when it can be added to.
    booked: Counter[tuple[str, int]] = Counter()
    times, front = [0.0], 0.0
    for text in code:
        op, cost = _priced(core, text)
        if len(times) > window > 0:
            front = max(front, times[-window])
        needs = [results.get(name, 0) for name in op.reads]
        needs += [sums.get(name, 0) for name in op.writes if op.accumulates]
        issue = max([front, *needs])
        for unit in cost.units:
            copies, last = _COPIES.get(unit, 1), int(issue)
            for _ in range(cost.busy):
                while booked[unit, last] >= copies:
                    last += 1
                booked[unit, last] += 1
            issue = max(issue, last - (cost.busy - 1) // copies)
        if op.advanced:
            results[op.advanced] = max(front, results.get(op.advanced, 0)) + 1
        for name in op.writes:
            results[name] = issue + cost.latency
            sums[name] = issue + cost.chained if op.accumulates else results[name]
        front = (front if window else issue) + cost.slots / width
        times.append(max(times[-1], issue + cost.latency) if window else front)
    return times


@cache
def step_cycles(core: str, before: Code, after: Code, loops: bool) -> float:
    """What a block adds to the time of the one before it. A loop is timed once it is steady."""
    turns = max(200 // len(after), 2) if loops else 1
    times = _clock(core, before * turns + after * turns)
    decoding = sum(_priced(core, text)[1].slots for text in after) / CORES[core][0]
    return max((times[-1] - times[len(before) * turns]) / turns, decoding)


def costs(trace: traces.Trace, core: str) -> list[traces.Cost]:
    """One for each basic block that ran."""
    times: Counter[str] = Counter()
    cycles: Counter[str] = Counter()
    for before, after, count in trace.steps:
        each = step_cycles(core, trace.blocks[before], trace.blocks[after], before == after)
        times[after] += count
        cycles[after] += count * each
    return [traces.Cost(trace.blocks[block], times[block], cycles[block]) for block in times]
