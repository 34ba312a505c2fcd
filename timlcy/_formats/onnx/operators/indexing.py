"""Operators that read or write at indices, which must be known at load."""

from __future__ import annotations

import math

import numpy as np

from timlcy._formats.importing.draft import Draft
from timlcy._formats.importing.movement import concatenate, cut, regroup, reshape, take
from timlcy._formats.importing.values import Computed, Value, ints, require_known, reserve
from timlcy._formats.onnx.operators.table import operator
from timlcy._support.errors import UnsupportedError
from timlcy._support.types import Array


@operator("Gather", integers=True)
def gather(draft: Draft, x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    reserve(indices.shape, 64)
    return take(draft, x, require_known(indices, "indices").array, axis)


def _flat_places(x: Value, indices: Value) -> Array:
    """Where each tuple of indices points, once the axes of x that they address are merged."""
    reserve(indices.shape, 64)
    tuples, sizes = require_known(indices, "indices").array, x.shape[: indices.shape[-1]]
    tuples = np.where(tuples < 0, tuples + np.array(sizes), tuples).astype(np.intp)
    return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(tuples, -1, 0)), sizes))


@operator("GatherND", integers=True, batch_dims=[0])
def gather_nd(draft: Draft, x: Value, indices: Value, /, *, batch_dims: int = 0) -> Value:
    merged = regroup(
        draft, x, (math.prod(x.shape[: indices.shape[-1]]), *x.shape[indices.shape[-1] :])
    )
    return take(draft, merged, _flat_places(x, indices), 0)


@operator("ScatterND", integers=True, reduction=["none"])
def scatter_nd(
    draft: Draft, x: Value, indices: Value, updates: Value, /, *, reduction: str = "none"
) -> Value:
    """PyTorch's `x[..., 0:2] = y`, as a choice from x and the updates joined."""
    places, depth = _flat_places(x, indices), indices.shape[-1]
    addressed, rest = x.shape[:depth], x.shape[depth:]
    reserve(addressed, 64)
    sources = np.arange(math.prod(addressed))
    sources[places.ravel()] = sources.size + np.arange(places.size)
    if isinstance(x, Computed) or isinstance(updates, Computed):
        draft.fix_input_size()

    # Nearly always, whole planes along one axis are replaced, and the table can be short.
    for axis in range(depth if places.ndim == depth else 0):
        if np.delete(places.shape, axis).tolist() == np.delete(addressed, axis).tolist():
            old = np.arange(sources.size).reshape(addressed)
            new = sources.size + np.arange(places.size).reshape(places.shape)
            joined, wanted = np.concatenate([old, new], axis), sources.reshape(addressed)
            line = tuple(slice(None) if other == axis else 0 for other in range(depth))
            picks = np.minimum(np.searchsorted(joined[line], wanted[line]), len(joined[line]) - 1)
            if np.array_equal(joined.take(picks, axis), wanted):
                return take(draft, concatenate(draft, [x, updates], axis), picks, axis)

    rows = [regroup(draft, x, (sources.size, *rest)), regroup(draft, updates, (places.size, *rest))]
    return regroup(draft, take(draft, concatenate(draft, rows, 0), sources, 0), x.shape)


def _one_line(x: Value, indices: Value, axis: int) -> Array:
    """The indices along `axis`, which must be the same on every line of x."""
    reserve(indices.shape)
    lines = np.moveaxis(require_known(indices, "indices").array, axis, -1)
    line = lines[(0,) * (lines.ndim - 1)]
    if lines.shape[:-1] != tuple(np.delete(x.shape, axis)) or (lines != line).any():
        raise UnsupportedError("its indices must be the same all along the other axes")
    return np.asarray(line)


@operator("GatherElements", integers=True)
def gather_elements(draft: Draft, x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    if isinstance(x, Computed):
        draft.fix_input_size()
    return take(draft, x, _one_line(x, indices, axis), axis)


@operator("ScatterElements", integers=True, reduction=["none"])
def scatter_elements(
    draft: Draft,
    x: Value,
    indices: Value,
    updates: Value,
    /,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Value:
    line = _one_line(x, indices, axis)
    reserve([x.shape[axis]], 64)
    picks = np.arange(x.shape[axis])
    picks[line.astype(np.intp)] = len(picks) + np.arange(len(line))
    if isinstance(x, Computed) or isinstance(updates, Computed):
        draft.fix_input_size()
    return take(draft, concatenate(draft, [x, updates], axis), picks, axis)


@operator("Compress", integers=True)
def compress(draft: Draft, x: Value, condition: Value, /, *, axis: int | None = None) -> Value:
    """Keeps the entries where a known condition holds. tf2onnx uses it for symmetric padding."""
    reserve(condition.shape, 64)
    kept = np.flatnonzero(require_known(condition, "condition").array)
    return take(draft, reshape(draft, x, [-1]) if axis is None else x, kept, axis or 0)


@operator("ReverseSequence", integers=True)
def reverse_sequence(
    draft: Draft, x: Value, lengths: Value, /, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    """Reverses a whole axis. tf2onnx writes tf.reverse so, as from RGB to BGR."""
    if set(ints(lengths, "sequence_lens")) != {x.shape[time_axis]}:
        raise UnsupportedError("it reverses only parts of an axis")
    if isinstance(x, Computed):
        draft.fix_input_size()
    return cut(draft, x, time_axis, -1, None, -1)
