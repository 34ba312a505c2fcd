"""What the planner assumes of the CPU, as rows of data. It never measures, so plans repeat."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from timlcy._kernels import int8
from timlcy._kernels.loading import isa, load_executor
from timlcy._support.errors import ArgumentError
from timlcy._support.types import ITEM_BYTES, DType

KIB, MIB = 2**10, 2**20


class Schedule(IntEnum):
    """How a register tile orders its loads. include/timlcy/tile.h has the same numbers."""

    USUAL = 0
    A7 = 1  # A larger tile, for a core on which every load costs time. Only on 32-bit systems.
    A53 = 2  # This and the next load 64 bits at a time. Only on 64-bit systems.
    A55 = 3


class Costs(NamedTuple):
    """A family of cores' cycles for the float kernels' work."""

    multiply_adds: float  # Of float32 in a cycle, at the most.
    memory_bytes: float  # Read from main memory in a cycle.
    tile_ends: float  # Starting and storing a tile, in steps of its depth.
    gather: float  # Copying one vector into a block of patches.
    # For each side of a Winograd tile, transforming one vector of channels: going in, coming out.
    transforms: dict[int, tuple[float, float]]
    schedule: Schedule = Schedule.USUAL

    def __hash__(self) -> int:
        return hash(self[:4])


_AVX512 = Costs(16, 6, 6, 1.5, {4: (57, 49), 6: (184, 156), 8: (410, 339)})
_AVX2 = Costs(16, 6, 6, 1.5, {4: (40, 35), 6: (130, 110), 8: (290, 240)})
_GENERIC = Costs(4, 4, 6, 1.5, {4: (57, 49), 6: (184, 156), 8: (410, 339)})
_OUT_OF_ORDER = Costs(4, 2, 6, 1.5, {4: (57, 49), 6: (184, 156), 8: (410, 339)})
_IN_ORDER = Costs(1, 1, 6, 6, {4: (228, 196), 6: (736, 624), 8: (1640, 1356)}, Schedule.A7)
_A35 = Costs(2, 1, 5, 4, {4: (170, 150), 6: (520, 440), 8: (1150, 950)})
_A53 = Costs(3, 1.5, 4, 3, {4: (130, 110), 6: (380, 330), 8: (800, 680)}, Schedule.A53)
_A55 = Costs(4, 2, 5, 3, {4: (120, 100), 6: (340, 300), 8: (720, 620)}, Schedule.A55)
_A76 = Costs(8, 4, 4, 1, {4: (40, 35), 6: (130, 110), 8: (290, 240)})


class Core(NamedTuple):
    """Caches are bytes. Chip makers choose their sizes, so these are the commonest boards'."""

    name: str
    part: int | None  # Arm's number for it, which /proc/cpuinfo gives.
    in_order: bool
    first_level: int
    second_level: int  # The part of it that one busy core can count on.
    last_level: int  # Maps beyond this size make every step wait for main memory.
    costs: Costs


# From the slowest to the fastest. A chip with two kinds is planned for the faster.
_ARM = [
    Core("cortex-a5", 0xC05, True, 32 * KIB, 128 * KIB, 256 * KIB, _IN_ORDER),
    Core("cortex-a7", 0xC07, True, 32 * KIB, 256 * KIB, 512 * KIB, _IN_ORDER),
    Core("cortex-a8", 0xC08, True, 32 * KIB, 256 * KIB, 256 * KIB, _IN_ORDER),
    # Its integer pipeline is out of order, but its vector unit is not.
    Core("cortex-a9", 0xC09, True, 32 * KIB, 256 * KIB, 1 * MIB, _IN_ORDER),
    Core("cortex-a35", 0xD04, True, 32 * KIB, 256 * KIB, 512 * KIB, _A35),
    Core("cortex-a53", 0xD03, True, 32 * KIB, 256 * KIB, 512 * KIB, _A53),
    Core("cortex-a55", 0xD05, True, 32 * KIB, 256 * KIB, 512 * KIB, _A55),
    Core("cortex-a17", 0xC0E, False, 32 * KIB, 512 * KIB, 1 * MIB, _OUT_OF_ORDER),
    Core("cortex-a15", 0xC0F, False, 32 * KIB, 1 * MIB, 2 * MIB, _OUT_OF_ORDER),
    Core("cortex-a57", 0xD07, False, 32 * KIB, 1 * MIB, 2 * MIB, _OUT_OF_ORDER),
    Core("cortex-a72", 0xD08, False, 32 * KIB, 512 * KIB, 1 * MIB, _OUT_OF_ORDER),
    Core("cortex-a73", 0xD09, False, 32 * KIB, 512 * KIB, 1 * MIB, _OUT_OF_ORDER),
    Core("cortex-a76", 0xD0B, False, 64 * KIB, 512 * KIB, 2 * MIB, _A76),
    Core("cortex-a78", 0xD41, False, 64 * KIB, 512 * KIB, 2 * MIB, _A76),
]
# For a CPU whose part number is not above, or cannot be read, as under an emulator.
_BY_INSTRUCTION_SET = {
    "avx512": Core("x86-avx512", None, False, 32 * KIB, 1 * MIB, 12 * MIB, _AVX512),
    "avx2": Core("x86-avx2", None, False, 32 * KIB, 512 * KIB, 12 * MIB, _AVX2),
    "neon": Core("arm", None, False, 32 * KIB, 1 * MIB, 2 * MIB, _OUT_OF_ORDER),
    "generic": Core("generic", None, False, 32 * KIB, 512 * KIB, 12 * MIB, _GENERIC),
}
CORES = {core.name: core for core in (*_ARM, *_BY_INSTRUCTION_SET.values())}

# Floats in a vector, and rows in the register tile. A test compares them with tile.h's.
_VECTORS = {
    "avx512": (16, 7),
    "avx2": (8, 6),
    "neon": (4, 8 if sys.maxsize > 2**32 else 4),
    "generic": (4, 4),
}
# A step shorter than this runs on one thread. Starting and joining a team takes a few thousand
# cycles, and the maps then have to move between the cores' caches.
_CYCLES_WORTH_SHARING = 30000


class Machine(NamedTuple):
    """An instruction set, which decides how weights are packed, on a core."""

    isa: str
    lanes: int
    tile_rows: int
    core: Core
    int8_isa: str
    float16_isa: str | None = None  # Set if predictions are to use float16, and the CPU has it.
    dtype: DType = "float32"  # The type that `lanes` and the sizes below count.

    @property
    def precision(self) -> str:
        return "float16" if self.float16_isa else "float32"

    def in_float16(self) -> Machine:
        """The same machine, as a float16 convolution sees it."""
        return self._replace(lanes=2 * self.lanes, dtype="float16")

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def panel(self) -> int:
        return 2 * self.lanes

    def isa_of(self, dtype: str) -> str:
        """The set of the kernels for this element type. CMakeLists.txt has their table."""
        sets = {"float32": self.isa, "float16": self.float16_isa, "int8": self.int8_isa}
        return sets[dtype] or self.isa

    @property
    def in_order(self) -> bool:
        return self.core.in_order

    @property
    def multiply_adds(self) -> float:
        return self.core.costs.multiply_adds * 4 / self.item_bytes

    @property
    def memory_bytes(self) -> float:
        return self.core.costs.memory_bytes

    @property
    def cache(self) -> int:
        """The values in the cache that a core can count on."""
        return self.core.second_level // self.item_bytes


_named: str | None = None


def _use_core(name: str | None) -> None:
    """As TIMLCY_CORE does, for the networks that are made from now on. None undoes it."""
    global _named
    _named = name


def machine(precision: str = "float32") -> Machine:
    core = _core()
    # The kernels count a step's work in vectors of four multiply-adds.
    load_executor().share_steps_above(_CYCLES_WORTH_SHARING * core.costs.multiply_adds / 4)
    float16_isa = _float16_isa() if precision == "float16" else None
    return Machine(isa(), *_VECTORS[isa()], core, int8.isa_beside(isa()), float16_isa)


def _float16_isa() -> str | None:
    """The set of float16 kernels that goes with the float32 one in use, if this CPU runs any."""
    sets = load_executor().float16_features()
    return next((name for name in sets if sets[name] and name.startswith(isa())), None)


def _core() -> Core:
    name = _named or os.environ.get("TIMLCY_CORE", "").strip().lower()
    if name in CORES:
        return CORES[name]
    if name:
        raise ArgumentError(
            f"TIMLCY_CORE is {name!r}, but must be one of {', '.join(CORES)}. "
            "Choose the nearest, or unset it."
        )
    found = cores_present() if isa() == "neon" else []
    return found[-1] if found else _BY_INSTRUCTION_SET[isa()]


@cache
def cores_present(cpuinfo: str = "/proc/cpuinfo") -> list[Core]:
    """Arm's own cores in this machine, the fastest last; none if it has any that is unknown."""
    makers, parts = set(), set()
    with suppress(OSError, ValueError), open(cpuinfo, "rb") as file:
        for key, _, value in (line.partition(b":") for line in file):
            if key.startswith(b"CPU implementer"):
                makers.add(int(value, 16))
            elif key.startswith(b"CPU part"):
                parts.add(int(value, 16))
    found = [core for core in _ARM if core.part in parts]
    return found if makers == {0x41} and len(found) == len(parts) else []
