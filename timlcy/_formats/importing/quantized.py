"""8-bit tensors, as annotations on a graph of real numbers."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from timlcy._formats.importing.draft import Draft
from timlcy._formats.importing.values import Computed, Integers, Known, Value, reserve
from timlcy._primitives.quantization import Quantization
from timlcy._support.errors import FormatError, ShapeError
from timlcy.layers._base import axis_of
from timlcy.layers._layout import Identity


def offset_of(dtype: DTypeLike) -> int:
    """The number to subtract from a file's 8-bit values to make them int8."""
    return 128 if np.dtype(dtype) == np.uint8 else 0


def quantization_of(scale: float, zero_point: int, dtype: DTypeLike) -> Quantization:
    return Quantization.checked(scale, zero_point - offset_of(dtype))


def rounded(draft: Draft, x: Value, quantization: Quantization) -> Computed:
    """x, rounded to these bytes. `assemble` moves the annotation onto x's own layer if it can."""
    x = draft.computed(x)
    if draft.graph[x.name].quantization == quantization:
        return Computed(x.name, x.shape, np.dtype(np.float32))
    key = x.name, quantization
    if key not in draft.roundings:
        draft.roundings[key] = y = draft.add(Identity(), x, dtype=np.float32)
        draft.graph.annotate(y.name, quantization)
    return draft.roundings[key]


def dequantized(stored: Known, scales: ArrayLike, zero_points: ArrayLike, axis: int) -> Known:
    """The real values of a constant of integers. If they have 8 bits, the model keeps them so."""
    factors, zeros = np.asarray(scales, np.float32).ravel(), np.asarray(zero_points).ravel()
    by_channel = max(factors.size, zeros.size) > 1
    axis = axis_of(axis, stored.shape) if by_channel else 0
    if not {factors.size, zeros.size} <= {1, *stored.shape[axis : axis + 1]}:
        raise ShapeError(
            f"a constant of shape {stored.shape} cannot have {factors.size} scales and "
            f"{zeros.size} zero points along axis {axis}"
        )
    if not np.isfinite(factors).all():
        raise FormatError(
            f"a scale of {stored.name!r} is not a finite number. Quantise the float model again."
        )
    along = (-1, *[1] * len(stored.shape[axis + 1 :])) if by_channel else ()
    reserve(stored.shape, 4)

    def real() -> np.ndarray:
        centred = stored.array.astype(np.float32) - zeros.astype(np.float32).reshape(along)
        return np.asarray(centred * factors.reshape(along))

    value = Known(stored.shape, np.float32, real)
    value.name, value.learnt = stored.name, stored.learnt
    offset = offset_of(stored.dtype)
    zeros_fit = ((zeros >= offset - 128) & (zeros <= offset + 127)).all()
    if (
        stored.dtype.itemsize == 1
        and stored.dtype.kind in "iu"
        and zeros_fit
        and factors.min() >= 0
    ):
        signed = stored
        if offset:
            signed, span = stored.derive(stored.shape, _signed, "signed"), stored.span
            signed.dtype = np.dtype(np.int8)
            signed.span = span and (lambda start, stop: _signed(span(start, stop)))
        value.integers = Integers(signed, factors, zeros.astype(np.int16) - offset, axis)
    return value


def _signed(unsigned: np.ndarray) -> np.ndarray:
    return np.asarray(unsigned ^ 128).view(np.int8)
