"""Operators that move values without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from timlcy._formats.importing import movement
from timlcy._formats.importing.movement import concatenate, cut, pieces, regroup, transpose
from timlcy._formats.importing.values import Known, Value, ints, known, number, reserve
from timlcy._formats.tflite.draft import LiteDraft
from timlcy._formats.tflite.operators.table import operator
from timlcy._support.errors import ShapeError, UnsupportedError
from timlcy.layers._base import axis_of
from timlcy.layers._layout import PadAxes


@operator("RESHAPE", moves=0)
def reshape(
    draft: LiteDraft, x: Value, shape: Value | None = None, /, *, new_shape: Sequence[int] = ()
) -> Value:
    sizes = ints(shape, "shape") if shape and len(shape.shape) == 1 else list(new_shape)
    if isinstance(x, Known) and not x.size:
        return known(x.array.reshape(sizes))
    sizes = [] if sizes == [0] else sizes  # How old files ask for one number.
    if 0 in sizes:
        raise ShapeError(f"the shape {x.shape} cannot become {tuple(sizes)}")
    return x if tuple(sizes) == x.shape else movement.reshape(draft, x, sizes)


@operator("SQUEEZE", moves=0)
def squeeze(draft: LiteDraft, x: Value, /, *, axes: Sequence[int] = ()) -> Value:
    return movement.squeeze(draft, x, axes or [i for i, size in enumerate(x.shape) if size == 1])


@operator("EXPAND_DIMS", moves=0)
def expand_dims(draft: LiteDraft, x: Value, axis: Value, /) -> Value:
    return movement.unsqueeze(draft, x, [number(axis, "axis")])


@operator("TRANSPOSE", moves=0)
def permute(draft: LiteDraft, x: Value, axes: Value, /) -> Value:
    return transpose(draft, x, [axis_of(axis, x.shape) for axis in ints(axes, "axes")])


@operator("CONCATENATION", integers=True)
def concatenation(draft: LiteDraft, /, *parts: Value, axis: int = 0) -> Value:
    return concatenate(draft, parts, axis)


@operator("PACK", integers=True)
def pack(draft: LiteDraft, /, *parts: Value, axis: int = 0) -> Value:
    return concatenate(draft, [movement.unsqueeze(draft, part, [axis]) for part in parts], axis)


@operator("UNPACK", moves=0)
def unpack(draft: LiteDraft, x: Value, /, *, axis: int = 0) -> list[Value]:
    parts = pieces(draft, x, axis_of(axis, x.shape), [1] * len(draft.outputs))
    return [movement.squeeze(draft, part, [axis]) for part in parts]


@operator("SPLIT", moves=1)
def split(draft: LiteDraft, axis: Value, x: Value, /) -> list[Value]:
    along, count = axis_of(number(axis, "axis"), x.shape), len(draft.outputs)
    return pieces(draft, x, along, [x.shape[along] // count] * count)


@operator("SPLIT_V", moves=0)
def split_v(draft: LiteDraft, x: Value, sizes: Value, axis: Value, /) -> list[Value]:
    along, given = axis_of(number(axis, "axis"), x.shape), ints(sizes, "sizes")
    rest = x.shape[along] - sum(given) - 1
    return pieces(draft, x, along, [rest if size == -1 else size for size in given])


@operator("SLICE", moves=0)
def slice_axes(draft: LiteDraft, x: Value, begin: Value, size: Value, /) -> Value:
    bounds = zip(x.shape, ints(begin, "begin"), ints(size, "size"), strict=True)
    for axis, (whole, start, count) in enumerate(bounds):
        stop = whole if count == -1 else start + count
        if not 0 <= start <= stop <= whole:
            raise ShapeError(f"{start} to {stop} lies outside the {whole} entries of axis {axis}")
        x = x if stop - start == whole else cut(draft, x, axis, start, stop)
    return x


@operator("STRIDED_SLICE", moves=0)
def strided_slice(
    draft: LiteDraft,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    /,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """Python's indexing. A mask's bits mark the entries that are open, `...`, None or a number."""
    bounds = list(
        zip(ints(begin, "begin"), ints(end, "end"), ints(strides, "strides"), strict=True)
    )
    added = [i for i in range(len(bounds)) if (new_axis_mask & ~ellipsis_mask) >> i & 1]
    axis, kept = 0, list[int | None]()
    for entry, (start, stop, step) in enumerate(bounds):
        if ellipsis_mask >> entry & 1:
            passed = len(x.shape) - (len(bounds) - len(added) - 1)
            kept += range(axis, axis + passed)
            axis += passed
            continue
        if entry in added:
            kept.append(None)
            continue
        size, stop = x.shape[axis], start + stop if offset else stop
        start = (0 if step > 0 else -1) if begin_mask >> entry & 1 else start
        if shrink_axis_mask >> entry & 1:
            x = cut(draft, x, axis, start, start + 1 or None)
        else:
            last = None if end_mask >> entry & 1 else stop
            if range(size)[start:last:step] != range(size):
                x = cut(draft, x, axis, start, last, step)
            kept.append(axis)
        axis += 1
    kept += range(axis, len(x.shape))
    return x if kept == list(range(len(x.shape))) else movement.with_axes(draft, x, kept)


@operator("DYNAMIC_UPDATE_SLICE", moves=0)
def update_slice(draft: LiteDraft, x: Value, update: Value, starts: Value, /) -> Value:
    """PyTorch's `x[..., a:b] = update`. A start is moved so that the update fits."""
    sizes = list(zip(ints(starts, "starts"), update.shape, x.shape, strict=True))
    spans = [(start := min(max(at, 0), whole - size), start + size) for at, size, whole in sizes]
    around = [x]
    for axis, span in enumerate(spans):
        around.append(cut(draft, around[-1], axis, *span))
    for axis, (start, stop) in reversed(list(enumerate(spans))):
        before, after = (cut(draft, around[axis], axis, *s) for s in ((0, start), (stop, None)))
        update = concatenate(draft, [before, update, after], axis)
    return update


@operator("REVERSE_V2", moves=0)
def reverse(draft: LiteDraft, x: Value, axes: Value, /) -> Value:
    for axis in ints(axes, "axes"):
        x = cut(draft, x, axis, -1, None, -1)
    return x


@operator("TILE", moves=0)
def tile(draft: LiteDraft, x: Value, repeats: Value, /) -> Value:
    for axis, count in zip(range(len(x.shape)), ints(repeats, "repeats"), strict=True):
        x = movement.tile(draft, x, axis, count)
    return x


@operator("BROADCAST_TO", moves=0)
def broadcast_to(draft: LiteDraft, x: Value, shape: Value, /) -> Value:
    return movement.expand(draft, x, ints(shape, "shape"))


def _padded(
    draft: LiteDraft, x: Value, margins: Sequence[int], mode: str, value: float = 0
) -> Value:
    """Pads x. `margins` are before and after each axis in turn."""
    layer = PadAxes(margins[::2], margins[1::2], mode, value)
    if not any(margins):
        return x
    if not isinstance(x, Known):
        return draft.add(layer, x)
    reserve(layer._shape(x.shape))
    filling = {"constant_values": value} if mode == "constant" else {}
    return known(np.pad(x.array, layer._margins(x.shape), mode, **filling))  # type: ignore[call-overload]


@operator("PAD", "PADV2", moves=0)
def pad(draft: LiteDraft, x: Value, paddings: Value, value: Value | None = None, /) -> Value:
    filling = number(value, "value") if value else 0
    # Padding for a max pooling may be infinite, and a layer's settings are finite.
    largest = float(np.finfo(np.float32).max)
    return _padded(
        draft, x, ints(paddings, "paddings"), "constant", min(max(filling, -largest), largest)
    )


@operator("STABLEHLO_PAD", moves=0)
def pad_between(
    draft: LiteDraft,
    x: Value,
    value: Value,
    /,
    *,
    before: Sequence[int],
    after: Sequence[int],
    between: Sequence[int],
) -> Value:
    """With a SELECT, PyTorch's `x[::2] = update`. A negative margin cuts."""
    rank = len(x.shape)
    for axis, first, last, gap in zip(range(rank), before, after, between, strict=True):
        if gap:
            reserve([x.shape[axis], gap + 1])
            picks = np.full((x.shape[axis] - 1) * (gap + 1) + 1, x.shape[axis])
            picks[:: gap + 1] = np.arange(x.shape[axis])
            longer = pad(draft, x, known(np.arange(2 * rank) == 2 * axis + 1), value)
            x = movement.take(draft, longer, picks, axis)
        margins = np.zeros((rank, 2), np.int64)
        margins[axis] = max(first, 0), max(last, 0)
        x = pad(draft, x, known(margins), value)
        x = cut(draft, x, axis, max(-first, 0), min(last, 0) or None)
    return x


@operator("MIRROR_PAD", moves=0)
def mirror_pad(draft: LiteDraft, x: Value, paddings: Value, /, *, mode: int = 0) -> Value:
    """Mode 0 reflects about the edge, and mode 1 repeats it."""
    margins = ints(paddings, "paddings")
    if mode == 0 or max(margins) <= 1:
        return _padded(draft, x, margins, "edge" if mode else "reflect")
    reserve(PadAxes(margins[::2], margins[1::2])._shape(x.shape))
    for axis, margin in enumerate(zip(margins[::2], margins[1::2])):
        if any(margin):
            x = movement.take(draft, x, np.pad(np.arange(x.shape[axis]), margin, "symmetric"), axis)
    return x


@operator("DEPTH_TO_SPACE", moves=0)
def depth_to_space(draft: LiteDraft, x: Value, /, *, block: int) -> Value:
    batch, rows, columns, depth = x.shape
    y = regroup(draft, x, (batch, rows, columns, block, depth // block))
    y = transpose(draft, y, (0, 1, 3, 2, 4))
    return regroup(draft, y, (batch, rows * block, columns * block, depth // block**2))


@operator("SPACE_TO_DEPTH", moves=0)
def space_to_depth(draft: LiteDraft, x: Value, /, *, block: int) -> Value:
    batch, rows, columns, depth = x.shape
    y = regroup(draft, x, (batch, rows // block, block, columns // block, block * depth))
    y = transpose(draft, y, (0, 1, 3, 2, 4))
    return regroup(draft, y, (batch, rows // block, columns // block, depth * block**2))


def _block(x: Value, block: Value) -> list[int]:
    sizes = ints(block, "block shape")
    if len(sizes) not in (1, 2) or len(x.shape) != len(sizes) + 2 or min(sizes) < 1:
        raise UnsupportedError(f"it takes blocks of {sizes} from the shape {x.shape}")
    return sizes


@operator("SPACE_TO_BATCH_ND", moves=0)
def space_to_batch(draft: LiteDraft, x: Value, block: Value, paddings: Value, /) -> Value:
    """With BATCH_TO_SPACE_ND, how TensorFlow writes a dilated convolution."""
    sizes = _block(x, block)
    x = _padded(draft, x, [0, 0, *ints(paddings, "paddings"), 0, 0], "constant")
    batch, *extent, depth = x.shape
    counts = [whole // size for whole, size in zip(extent, sizes)]
    y = regroup(draft, x, (batch, *(n for pair in zip(counts, sizes) for n in pair), depth))
    last = len(y.shape) - 1
    y = transpose(draft, y, (*range(2, last, 2), 0, *range(1, last, 2), last))
    return regroup(draft, y, (batch * math.prod(sizes), *counts, depth))


@operator("BATCH_TO_SPACE_ND", moves=0)
def batch_to_space(draft: LiteDraft, x: Value, block: Value, crops: Value, /) -> Value:
    sizes, margins = _block(x, block), ints(crops, "crops")
    (batch, *counts, depth), rank = x.shape, len(sizes)
    y = regroup(draft, x, (*sizes, batch // math.prod(sizes), *counts, depth))
    pairs = (axis for i in range(rank) for axis in (rank + 1 + i, i))
    y = transpose(draft, y, (rank, *pairs, 2 * rank + 1))
    y = regroup(draft, y, (y.shape[0], *(n * size for n, size in zip(counts, sizes)), depth))
    for axis in range(rank):
        y = cut(draft, y, 1 + axis, margins[2 * axis], -margins[2 * axis + 1] or None)
    return y
