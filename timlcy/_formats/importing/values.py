"""The two kinds of tensor in a file: known at load, or computed from the input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from timlcy._storage.sources import PIECE
from timlcy._support import limits
from timlcy._support.errors import MemoryLimitError, ShapeError, UnsupportedError
from timlcy._support.system import available_memory
from timlcy._support.types import Array, Shape

if TYPE_CHECKING:
    from timlcy._primitives.quantization import Quantization

# What a known number was worked out from: the file alone, the batch size, or the input's size.
FROM_FILE, FROM_BATCH, FROM_SIZE = range(3)

_SMALL = 2**12  # Values that are cheaper to keep than to read again.

Span = Callable[[int, int], Array]  # Reads the values from start to stop of a flattened tensor.


class Integers(NamedTuple):
    """How a file stores a constant in 8 bits. There is one scale for all, or one for each entry of
    `axis`, and likewise for the zero points."""

    values: Known  # int8
    scales: Array
    zero_points: Array
    axis: int

    @property
    def has_one_scale(self) -> bool:
        return self.scales.size == self.zero_points.size == 1

    def reshape(self, shape: Sequence[int]) -> Integers | None:
        values, old = self.values.reshape(shape), self.values.shape[self.axis :]
        if self.has_one_scale:
            return self._replace(values=values, axis=0)
        fits = (
            a
            for a, size in enumerate(shape)
            if (size, math.prod(shape[a:])) == (old[0], math.prod(old))
        )
        return next((self._replace(values=values, axis=axis) for axis in fits), None)

    def transpose(self, axes: Sequence[int]) -> Integers:
        axis = list(axes).index(self.axis) if axes else 0
        return self._replace(values=self.values.transpose(axes), axis=axis)


class Known:
    """A constant. A large one is read on each use, so that the weights are never all copied."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, load: Callable[[], Array]) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        check_size(self.shape, self.dtype.itemsize)
        self._load = load
        self._kept = load() if self.size <= _SMALL else None
        self.name = ""
        self.identity: Any = object()  # Equal where the same values lie in the same order.
        self.learnt = False  # It is an initializer, which is how exporters write parameters.
        # Where the file stores it in fewer bytes, so does the model, unless arithmetic changes it.
        self.is_float16 = False
        self.integers: Integers | None = None
        self.span: Span | None = None  # Set where the model can leave it in the file.
        self.origin: Array = np.array(FROM_FILE)  # For all of its values, or for each.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> Array:
        return self._load() if self._kept is None else self._kept

    def derive(self, shape: Sequence[int], change: Callable[[Array], Array], how: Any) -> Known:
        """The same parameter in another form. `how` tells this change from others."""
        known = Known(shape, self.dtype, lambda: change(self.array))
        known.name, known.learnt, known.is_float16 = self.name, self.learnt, self.is_float16
        known.identity = self.identity if how is None else (self.identity, how)
        return known

    def reshape(self, shape: Sequence[int]) -> Known:
        if math.prod(shape) != self.size:
            raise ShapeError(f"a constant of shape {self.shape} cannot take the shape {shape}")
        known = self.derive(shape, lambda values: values.reshape(shape), None)
        known.integers = self.integers and self.integers.reshape(shape)
        known.span = self.span
        return known

    def transpose(self, axes: Sequence[int]) -> Known:
        if sorted(axes) != list(range(len(self.shape))):
            raise ShapeError(f"{axes} must name each of its {len(self.shape)} axes once")
        shape = [self.shape[axis] for axis in axes]
        known = self.derive(shape, lambda values: values.transpose(axes), tuple(axes))
        known.integers = self.integers and self.integers.transpose(axes)
        known.span = self.span and _transposed(self.span, self.shape, tuple(axes))
        return known

    def times(self, factor: float) -> Known:
        if factor == 1:
            return self
        known = self.derive(self.shape, lambda values: values * np.float32(factor), factor)
        known.is_float16 = False
        if self.integers and factor > 0:
            known.integers = self.integers._replace(scales=self.integers.scales * factor)
        return known


def _transposed(span: Span, shape: Shape, axes: Shape) -> Span | None:
    """A reader of the transposed tensor, or None if it would read too much at once.

    It reads whole rows, and the whole tensor if the first axis moves.
    """
    stays = axes[:1] == (0,)
    sizes = (-1, *shape[1:]) if stays else shape
    row = math.prod(shape[stays:])

    def read(start: int, stop: int) -> Array:
        first = start - start % row
        rows = span(first, stop + -stop % row).reshape(sizes).transpose(axes)
        return rows.ravel()[start - first : stop - first]

    return read if row <= PIECE else None


@dataclass(frozen=True)
class Computed:
    """A drafted layer's output. It is held as float32, whatever `dtype` the file gives it."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    # From a layer that has no bias yet: its channel axis, and how to draft it again with one.
    bias_slot: tuple[int, Callable[[Known], Computed]] | None = None
    # Set where the file's tensor is the 8-bit numbers that stand for the layer's real values.
    coding: Quantization | None = None


Value = Known | Computed
Numbers = Value | Sequence[float] | float  # An input in newer opsets, an attribute in older ones.


def known(values: ArrayLike, dtype: DTypeLike | None = None) -> Known:
    array = np.asarray(values, dtype)
    return Known(array.shape, array.dtype, lambda: array)


def require_known(value: Value, what: str) -> Known:
    if not isinstance(value, Known):
        raise UnsupportedError(f"its {what} must be known at load, not computed from the input")
    return value


def numbers(value: Numbers, what: str) -> list[Any]:
    """A constant's values as Python's numbers, which hold 2**63 - 1 on any machine."""
    if not isinstance(value, Value):
        return list(value) if isinstance(value, Sequence) else [value]
    constant = require_known(value, what)
    if constant.size > limits.TABLE_ENTRIES:
        raise UnsupportedError(f"its {what} has over {limits.TABLE_ENTRIES} entries")
    return list(constant.array.ravel().tolist())


def ints(value: Numbers, what: str) -> list[int]:
    return [int(entry) for entry in numbers(value, what)]


def number(value: Numbers, what: str) -> Any:
    entries = numbers(value, what)
    if len(entries) != 1:
        raise ShapeError(f"its {what} must be one number, got {len(entries)}")
    return entries[0]


def check_size(shape: Sequence[int], item_bytes: int = 4) -> None:
    if len(shape) > limits.RANK or min(shape, default=0) < 0:
        raise ShapeError(f"no tensor can have the shape {tuple(shape[: 2 * limits.RANK])}")
    if item_bytes * math.prod(max(size, 1) for size in shape) > limits.TENSOR_BYTES:
        raise ShapeError(
            f"a constant of shape {tuple(shape)} is over the limit of {limits.TENSOR_BYTES} "
            "bytes for one tensor"
        )


def reserve(shape: Sequence[int], item_bytes: int = 8) -> None:
    """Refuse, before it is allocated, a constant that NumPy has no room to work out."""
    check_size(shape)
    needed = 2 * item_bytes * math.prod(shape)
    if needed > 2**24 and needed > (free := available_memory()):
        raise MemoryLimitError(
            f"working out a constant of shape {tuple(shape)} takes {needed} bytes, "
            f"and {free} are free"
        )
