"""Where a parameter's values lie: in memory, in a file, or nowhere until they are drawn."""

from __future__ import annotations

import math
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO
from weakref import finalize

import numpy as np

from timlcy._support.errors import FileError, FormatError
from timlcy._support.files import changed_while_read
from timlcy._support.types import ITEM_BYTES, Array, DType, Floats, Shape

PIECE = 2**16  # Values read at a time.


class Source:
    """One tensor, which can be read a piece at a time: as float32, or in the type that holds it."""

    shape: Shape
    dtype: DType = "float32"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return ITEM_BYTES[self.dtype] * self.size

    @property
    def resident(self) -> int:
        """The bytes of memory that are held for it alone."""
        return 0

    def stored_span(self, start: int, stop: int) -> Array:
        """These values of the flattened tensor, as they are held. They must not be changed."""
        return self.span(start, stop)

    def span(self, start: int, stop: int) -> Floats:
        """These values as float32. A subclass defines this method, `stored_span` or both."""
        return self.stored_span(start, stop).astype(np.float32, copy=False)

    def _spans(self) -> Iterator[tuple[int, int]]:
        return ((start, min(start + PIECE, self.size)) for start in range(0, self.size, PIECE))

    def pieces(self) -> Iterator[Floats]:
        return (piece.astype(np.float32, copy=False) for piece in self.stored_pieces())

    def stored_pieces(self) -> Iterator[Array]:
        return (self.stored_span(*span) for span in self._spans())

    def read(self) -> Floats:
        return self.span(0, self.size).reshape(self.shape)

    def snapshot(self) -> Source:
        """A source that keeps these values, whatever happens to this one."""
        return self

    def moved(self, move: Callable[[Source], Source]) -> Source:
        """This tensor, with its stored bytes where `move` puts them."""
        return move(self)


class InMemory(Source):
    """A tensor in an array, which it takes without a copy if its type and layout fit."""

    def __init__(self, array: Array, dtype: DType = "float32") -> None:
        self.shape, self.dtype = array.shape, dtype
        self._values = np.require(array, dtype, ["C", "A"]).reshape(-1)

    @property
    def resident(self) -> int:
        return self.nbytes

    def stored_span(self, start: int, stop: int) -> Array:
        return self._values[start:stop]


class OpenFile:
    """A file that stays open, and so readable after it is replaced, while tensors lie in it."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        self.descriptor = os.dup(file.fileno())
        finalize(self, os.close, self.descriptor)
        self.first_state = self.state()
        self.size = self.first_state[0]

    def state(self) -> tuple[int, int]:
        """The size and the time of the last change, which a copy cannot restore as it can mtime."""
        status = os.fstat(self.descriptor)
        return status.st_size, status.st_ctime_ns

    def read_into(self, values: Array, offset: int) -> bool:
        try:
            return os.preadv(self.descriptor, [values.data], offset) == values.nbytes
        except OSError as error:
            raise FileError(f"cannot read {self.name}: {error.strerror}") from error


class InFile(Source):
    """A tensor that is read from an open file. `checksum` is the CRC-32 of its bytes."""

    def __init__(
        self, file: OpenFile, offset: int, shape: Shape, dtype: DType, checksum: int
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._file, self._offset, self._checksum = file, offset, checksum
        self._sound_state = file.first_state  # The last state in which the bytes were right.

    @classmethod
    def as_opened(cls, file: OpenFile, offset: int, shape: Shape, dtype: DType) -> InFile:
        """For formats without checksums: takes one now, while the file is as it was opened."""
        tensor = cls(file, offset, shape, dtype, 0)
        for span in tensor._spans():
            tensor._checksum = zlib.crc32(tensor._read(*span).data, tensor._checksum)
        if file.state() != file.first_state:
            raise changed_while_read(file.name)
        return tensor

    def _read(self, start: int, stop: int) -> Array:
        values = np.empty(stop - start, self.dtype)
        if not self._file.read_into(values, self._offset + values.itemsize * start):
            raise self._overwritten()
        return values

    def _overwritten(self) -> FormatError:
        return FormatError(
            f"{self._file.name} was overwritten while its network was open. Load it again, "
            "and replace model files by renaming, as Network.save does."
        )

    def stored_pieces(self) -> Iterator[Array]:
        checksum = 0
        for span in self._spans():
            piece = self._read(*span)
            checksum = zlib.crc32(piece.data, checksum)
            yield piece
        if checksum != self._checksum:
            raise self._overwritten()

    def is_intact(self) -> bool:
        try:
            deque(self.stored_pieces(), 0)
        except FormatError:
            return False
        return True

    def stored_span(self, start: int, stop: int) -> Array:
        values = self._read(start, stop)
        # A file that was only touched, renamed or copied over with itself still serves.
        while (state := self._file.state()) != self._sound_state:
            if not self.is_intact():
                raise self._overwritten()
            self._sound_state, values = state, self._read(start, stop)
        return values


class Filler(Source):
    """Initial values, made when they are read: a + b * (0, uniform -1..1 or standard normal)."""

    def __init__(self, shape: Shape, a: float = 0, b: float = 0, *, normal: bool = False) -> None:
        self.shape = shape
        self.a, self.b, self.normal = a, b, normal
        self.seed: tuple[int, ...] = ()

    def span(self, start: int, stop: int) -> Floats:
        values = np.full(stop - start, self.a, np.float32)
        if self.b:
            for first in range(start - start % PIECE, stop, PIECE):
                low, high = max(first, start), min(first + PIECE, stop)
                noise = self._noise(first, high - first)[low - first :]
                values[low - start : high - start] += np.float32(self.b) * noise
        return values

    def _noise(self, first: int, count: int) -> Floats:
        random = np.random.default_rng([*self.seed, first])
        if self.normal:
            return random.standard_normal(count, np.float32)
        return 2 * random.random(count, np.float32) - 1
