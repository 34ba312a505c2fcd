"""Moving values about: by NumPy where they are known, by a layer where they are computed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from timlcy._formats.importing.draft import Draft
from timlcy._formats.importing.values import Computed, Known, Value, check_size, known, reserve
from timlcy._primitives.views import broadcast_shape
from timlcy._support.errors import ShapeError
from timlcy._support.types import Array
from timlcy.layers._base import axis_of
from timlcy.layers._layout import Concat, Expand, Flatten, Gather, Reshape, Slice, Transpose

_FAR = 2**31 - 1  # No axis is longer.


def reshape(draft: Draft, x: Value, sizes: Sequence[int]) -> Value:
    """Reshapes x. In `sizes`, 0 keeps the size at that place and -1 takes the rest."""
    layer = Reshape(sizes)
    shape = layer._shape(x.shape)
    if isinstance(x, Known):
        return x.reshape(shape)
    if len(shape) == 2 <= len(x.shape) and shape[0] == x.shape[0]:
        return x if shape == x.shape else draft.add(Flatten(), x)
    return draft.add(layer, x)


def regroup(draft: Draft, x: Value, shape: Sequence[int]) -> Value:
    """Reshape to sizes that were worked out from those of `x`."""
    if isinstance(x, Known):
        return x.reshape(shape)
    draft.fix_input_size()
    return reshape(draft, x, shape)


def with_axes(draft: Draft, x: Value, axes: Sequence[int | None]) -> Value:
    """Only these axes of `x`, in their order, with a new one of size 1 for each None."""
    shape = [1 if axis is None else x.shape[axis] for axis in axes]
    moved = [axis for place, axis in enumerate(axes) if axis not in (place, None)]
    if isinstance(x, Known) or len(moved) > 1:
        return regroup(draft, x, shape)
    return reshape(draft, x, [1 if axis is None else -1 if axis in moved else 0 for axis in axes])


def squeeze(draft: Draft, x: Value, axes: Sequence[int]) -> Value:
    dropped = {axis_of(axis, x.shape) for axis in axes}
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"axes {axes} of shape {x.shape} must have size 1")
    return with_axes(draft, x, [axis for axis in range(len(x.shape)) if axis not in dropped])


def unsqueeze(draft: Draft, x: Value, axes: Sequence[int]) -> Value:
    rank = len(x.shape) + len(axes)
    check_size([1] * rank)
    kept: list[int | None] = list(range(len(x.shape)))
    for axis in sorted(axis_of(axis, (1,) * rank) for axis in axes):
        kept.insert(axis, None)
    return with_axes(draft, x, kept)


def transpose(draft: Draft, x: Value, axes: Sequence[int]) -> Value:
    if list(axes) == list(range(len(x.shape))):
        return x
    return x.transpose(axes) if isinstance(x, Known) else draft.add(Transpose(axes), x)


def swap_last_axes(draft: Draft, x: Value) -> Value:
    rank = len(x.shape)
    return transpose(draft, x, [*range(rank - 2), rank - 1, rank - 2])


def cut(draft: Draft, x: Value, axis: int, start: int, stop: int | None, step: int = 1) -> Value:
    """`start:stop:step` along an axis, by Python's rules."""
    axis = axis_of(axis, x.shape)
    start, step = (min(max(value, -_FAR), _FAR) for value in (start, step))
    stop = None if stop is None or stop * step >= _FAR * abs(step) else min(max(stop, -_FAR), _FAR)
    if isinstance(x, Known):
        return known(x.array[(slice(None),) * axis + (slice(start, stop, step),)])
    picks = range(x.shape[axis])[start:stop:step]
    if not picks:
        draft.fix_input_size()
        return known(np.empty((*x.shape[:axis], 0, *x.shape[axis + 1 :]), x.dtype))
    if picks == range(x.shape[axis]) and (axis == 0 or (start, stop, step) == (0, None, 1)):
        return x
    return draft.add(Slice(axis, start, stop, step), x)


def pieces(draft: Draft, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ShapeError(f"pieces of {sizes} do not make up axis {axis} of shape {x.shape}")
    # The channels are fixed by the weights, but any other axis may change with the input.
    if isinstance(x, Computed) and (axis, len(x.shape)) != (1, 4):
        draft.fix_input_size()
    edges = [0, *itertools.accumulate(sizes)]
    return [cut(draft, x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


def take(draft: Draft, x: Value, indices: Array, axis: int) -> Value:
    """As numpy.take."""
    axis = axis_of(axis, x.shape)
    size, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        raise ShapeError(f"an index lies outside the {size} entries of axis {axis}")
    if isinstance(x, Known):
        reserve(shape)
        return known(np.take(x.array, indices.astype(np.intp), axis))
    picks = indices.ravel().tolist()
    y: Value
    if len(picks) == 1:
        y = cut(draft, x, axis, picks[0], picks[0] + 1 or None)
    elif len(picks) == size and picks == list(range(size)):  # PyTorch's as_strided.
        draft.fix_input_size()
        y = x
    else:
        y = draft.add(Gather(axis, picks), x)
    if indices.ndim == 0:
        return squeeze(draft, y, [axis])
    return y if indices.ndim == 1 else regroup(draft, y, shape)


def concatenate(draft: Draft, parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if math.prod(part.shape)] or parts
    if len(parts) == 1:
        return parts[0]
    constants = [part for part in parts if isinstance(part, Known)]
    if len(constants) < len(parts):
        return draft.add(Concat(axis_of(axis, parts[0].shape)), *parts)
    reserve([sum(part.size for part in constants)])
    return known(np.concatenate([part.array for part in constants], axis))


def tile(draft: Draft, x: Value, axis: int, count: int) -> Value:
    if isinstance(x, Computed) and 1 <= count <= 8:
        return concatenate(draft, [x] * count, axis)
    reserve([count, x.shape[axis]])
    if isinstance(x, Computed):
        draft.fix_input_size()
    return take(draft, x, np.tile(np.arange(x.shape[axis]), count), axis)


def expand(draft: Draft, x: Value, sizes: Sequence[int]) -> Value:
    if isinstance(x, Known):
        check_size(sizes)
        shape = np.broadcast_shapes(x.shape, tuple(sizes))
        return x.derive(shape, lambda values: np.broadcast_to(values, shape), ("expand", shape))
    if broadcast_shape([x.shape, tuple(sizes)]) == x.shape:
        return x
    return draft.add(Expand(sizes), x)
