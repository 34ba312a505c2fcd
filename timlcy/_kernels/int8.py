"""The instruction sets of the int8 kernels, which all give the same bits."""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple

from timlcy._kernels.loading import _compiled, load_executor
from timlcy._support.errors import ArgumentError

_named: str | None = None


class TileFormat(NamedTuple):
    """How one set's kernels want their operands. int8_tile.h and int8_columns.h define each."""

    lanes: int
    panel: int
    tile_rows: int
    interleave: int
    factor_bytes: int
    factor_offset: int
    word_interleave: int
    column_interleave: int


class Costs(NamedTuple):
    """Rough cycles, which only have to settle whether Winograd's algorithm pays.

    Arm's are from the model of benchmarks/count.py, and the others from counting instructions.
    """

    byte_products: float  # In a cycle.
    word_products: float
    transforms: tuple[float, float]  # For one channel of a tile: going in, coming out.


_IN_ORDER = Costs(2.2, 1.6, (100, 150))
_COSTS = {
    "neon": Costs(7.5, 3.8, (35, 55)),
    "neon_dot": Costs(28, 7, (25, 40)),
    "avx2": Costs(16, 16, (10, 25)),
    "avx512": Costs(32, 32, (10, 15)),
    "avx512_vnni": Costs(100, 50, (10, 15)),
    "generic": Costs(2, 2, (50, 100)),
}


def costs_of(isa: str, in_order: bool) -> Costs:
    return _IN_ORDER if in_order and isa == "neon" else _COSTS[isa]


@cache
def available() -> list[str]:
    """Those that this CPU can run, best first."""
    return [name for name, present in load_executor().integer_features().items() if present]


def _use(name: str | None) -> None:
    """As TIMLCY_INT8_ISA does, for the networks that are made from now on. None undoes it."""
    global _named
    _named = name


def isa_beside(float_isa: str) -> str:
    name = _named or os.environ.get("TIMLCY_INT8_ISA", "").strip().lower()
    if name and name not in available():
        raise ArgumentError(
            f"TIMLCY_INT8_ISA is {name!r}, but this CPU runs only {', '.join(available())}. "
            "Choose one of those, or unset it."
        )
    # The first AVX-512 had no instructions on bytes.
    return name or next((own for own in available() if own.startswith(float_isa)), "avx2")


@cache
def layout_of(isa: str) -> TileFormat:
    return TileFormat(**_compiled(f"{isa}.qconv").LAYOUT)
