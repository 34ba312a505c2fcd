"""Reads what icount.c recorded: the basic blocks that ran, and how often one followed another."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

Code = tuple[str, ...]


class Trace(NamedTuple):
    blocks: dict[str, Code]  # By their numbers.
    steps: list[tuple[str, str, int]]  # The block before, the block after, and how often.


class Cost(NamedTuple):
    """A piece of code, with the cycles that a core's model gives to all of its runs."""

    code: Code
    times: int
    cycles: float


def read(path: Path) -> Trace:
    trace = Trace({}, [])
    for line in path.read_text().splitlines():
        kind, *fields = line.split("\t")
        if kind == "block":
            trace.blocks[fields[0]] = tuple(fields[2:])
        elif kind == "step":
            trace.steps.append((fields[0], fields[1], int(fields[2])))
    return trace
