"""Rows of cells as aligned lines of text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from timlcy._support.text import printable


def table(rows: Iterable[Sequence[object]], align: str) -> str:
    """Lay the rows out in columns. `align` has "<" or ">" for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths)).rstrip()
        for row in cells
    )


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "1"
