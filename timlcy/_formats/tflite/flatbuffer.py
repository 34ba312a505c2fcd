"""Reads the tables of a FlatBuffer by field number, and checks each offset on the way."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from timlcy._support import limits
from timlcy._support.errors import FormatError, InstallError
from timlcy._support.types import Array

BOOL, BYTE, USHORT, INT, UINT, ULONG, FLOAT = (struct.Struct(f"<{code}") for code in "?BHiIQf")


class FlatBuffer:
    """A buffer of `size` bytes, from which `read(start, size)` takes a range."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size = read, size
        # Any number of tables may point at one long vector, and so multiply a file's size.
        self._allowance = 4 * size + 2**20

    @classmethod
    def of(cls, content: bytes) -> FlatBuffer:
        return cls(lambda start, size: content[start : start + size], len(content))

    @property
    def root(self) -> Table:
        return Table(self, self.number(UINT, 0))

    def check(self, start: int, size: int) -> None:
        if not 0 <= start <= self._size - size:
            raise damaged(f"it refers to byte {start + size} of its {self._size}")

    def number(self, kind: struct.Struct, start: int) -> Any:
        self.check(start, kind.size)
        return kind.unpack(self._read(start, kind.size))[0]

    def read(self, start: int, size: int) -> bytes:
        self.check(start, size)
        self._allowance -= size
        if self._allowance < 0:
            raise damaged("its tables refer to the same bytes over and over")
        return self._read(start, size)


def damaged(cause: str) -> FormatError:
    return FormatError(f"it is cut off or damaged: {cause}. Copy or download it again.")


class Table:
    __slots__ = ("_buffer", "_position", "_vtable", "_vtable_size")

    def __init__(self, buffer: FlatBuffer, position: int) -> None:
        self._buffer, self._position, self._vtable_size = buffer, position, -1

    def _place(self, field: int) -> int:
        """Where a field lies, or 0 if it is absent. The vtable lists the fields' offsets."""
        buffer, entry = self._buffer, 4 + 2 * field
        if self._vtable_size < 0:
            self._vtable = self._position - buffer.number(INT, self._position)
            self._vtable_size = buffer.number(USHORT, self._vtable)
        offset = buffer.number(USHORT, self._vtable + entry) if entry < self._vtable_size else 0
        return offset and self._position + offset

    def number(self, field: int, kind: struct.Struct, default: float = 0) -> Any:
        place = self._place(field)
        return self._buffer.number(kind, place) if place else default

    def _target(self, field: int) -> int:
        place = self._place(field)
        target = int(place and place + self._buffer.number(UINT, place))
        self._buffer.check(target, 4)
        return target

    def table(self, field: int) -> Table | None:
        target = self._target(field)
        return Table(self._buffer, target) if target else None

    def extent(self, field: int, item_bytes: int = 1) -> tuple[int, int]:
        """Where a vector's items start, and their bytes."""
        target = self._target(field)
        size = target and item_bytes * self._buffer.number(UINT, target)
        self._buffer.check(target + 4, size)
        return target + 4, size

    def bytes(self, field: int) -> bytes:
        return self._buffer.read(*self.extent(field))

    def text(self, field: int) -> str:
        return self.bytes(field).decode(errors="replace")

    def array(self, field: int, layout: str) -> Array:
        dtype = np.dtype(layout)
        return np.frombuffer(self._buffer.read(*self.extent(field, dtype.itemsize)), dtype)

    def ints(self, field: int) -> tuple[int, ...]:
        return tuple(self.array(field, "<i4").tolist())

    def tables(self, field: int) -> list[Table]:
        start, size = self.extent(field, 4)
        if size // 4 > limits.NODES:
            raise FormatError(f"it has a list of {size // 4}, and the limit is {limits.NODES}")
        offsets = self.array(field, "<u4").tolist()
        return [Table(self._buffer, start + 4 * i + offset) for i, offset in enumerate(offsets)]


def numbers_in(
    options: bytes, needed: Sequence[str], usual: Mapping[str, float]
) -> dict[str, float]:
    """A custom operator's options, from their FlexBuffer. `usual` has those that may be absent."""
    try:
        from flatbuffers import flexbuffers  # type: ignore[import-untyped]
    except ImportError as error:
        raise InstallError(
            "its options need flatbuffers: pip install 'flatbuffers>=2,<2018', "
            "or apt install python3-flatbuffers"
        ) from error

    found = dict(usual)
    try:
        entries = flexbuffers.GetRoot(options).AsMap
        for name in (*usual, *needed):
            try:
                entry = entries[name]
            except KeyError:
                continue
            found[name] = float(entry.AsBool if entry.IsBool else entry.AsFloat)
    except (struct.error, ValueError, TypeError, LookupError, OverflowError) as error:
        raise FormatError(f"its options are damaged ({error}). Copy the model again.") from None
    if missing := [name for name in needed if name not in found]:
        raise FormatError(f"its options lack {', '.join(missing)}. Convert the model again.")
    return found
