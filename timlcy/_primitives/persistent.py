"""Buffers outside the pool: parameters in the forms that kernels read, tables and state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from timlcy._primitives.views import Buffer
from timlcy._storage.sources import PIECE, Source
from timlcy._support.types import Array, DType, Floats

if TYPE_CHECKING:
    from numpy.typing import NDArray

Sources = Mapping[str, Source]


class TooLargeError(ArithmeticError):
    """A value does not fit the float16 of this buffer. The engine adds the name of the layer."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer


class Persistent(Buffer):
    """A buffer that keeps its content from run to run.

    `key` says what that content is, so networks that share a store can share equal buffers.
    `names` are the parameters from which it is filled.
    """

    def __init__(
        self,
        size: int,
        key: tuple[Any, ...],
        names: tuple[str, ...] = (),
        dtype: DType = "float32",
    ) -> None:
        super().__init__(size, dtype, per_sample=False)
        self.key, self.names = (type(self).__name__, dtype, *key), names
        self.parameter: str | None = None  # Set if it is that parameter, only rearranged.
        self._hash = hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Persistent) and self.key == other.key

    def fill(self, array: Array, sources: Sources) -> None:
        """Write its content. The array starts as zeros, and its padding must stay so."""

    def write(self, place: Array, values: Array) -> None:
        """place[...] = values, unless float16 would make a finite value infinite."""
        if place.dtype == np.float16:
            too_large = np.abs(values) > np.finfo(np.float16).max
            if too_large.any() and np.isfinite(values[too_large]).any():
                raise TooLargeError(self)
        place[...] = values

    def unpack(self, array: Array, start: int, stop: int) -> Floats:
        """A copy of this span of the parameter, in its usual layout."""
        return array[start:stop].copy()


class State(Persistent):
    """Zeros that belong to one plan: labels, gradients and the like."""

    def __init__(self, size: int, dtype: DType = "float32", *, per_sample: bool = False) -> None:
        super().__init__(size, (object(),), dtype=dtype)
        self.per_sample = per_sample


class ConstantTable(Persistent):
    """Values that the planner works out, such as the taps of a resize."""

    def __init__(self, values: NDArray[Any]) -> None:
        self._bytes, dtype = values.tobytes(), cast("DType", values.dtype.name)
        super().__init__(values.size, (self._bytes,), dtype=dtype)

    def fill(self, array: Array, sources: Sources) -> None:
        array[:] = np.frombuffer(self._bytes, self.dtype)


class Plain(Persistent):
    """A parameter in its usual layout."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__(size, (name,), (name,))
        self.parameter = name

    def fill(self, array: Array, sources: Sources) -> None:
        for index, piece in enumerate(sources[self.names[0]].pieces()):
            array[index * PIECE :][: piece.size] = piece
