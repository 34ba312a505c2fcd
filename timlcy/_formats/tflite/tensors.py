"""A tensor's type and quantisation, and a constant's values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from timlcy._formats.importing.quantized import dequantized, quantization_of
from timlcy._formats.importing.values import Known, known, reserve
from timlcy._formats.tflite.contents import Contents, TensorInfo
from timlcy._formats.tflite.flatbuffer import BYTE, INT, Table
from timlcy._primitives.quantization import Quantization
from timlcy._support.errors import FormatError, UnsupportedError
from timlcy._support.types import Array

_PLAIN = {
    *("float32", "float16", "float64", "complex64", "bool"),
    *("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
}


def stored_type(tensor: TensorInfo) -> np.dtype[Any]:
    if tensor.objection:
        raise UnsupportedError(f"tensor {tensor.name!r}: {tensor.objection}")
    if tensor.type not in (*_PLAIN, "int4"):
        raise UnsupportedError(f"the type {tensor.type} is not supported")
    return np.dtype("int8" if tensor.type == "int4" else tensor.type)


def has_scale(tensor: TensorInfo) -> bool:
    """Whether it is quantised. Converters also leave scales on floats, and 0 on plain integers."""
    return "int" in tensor.type and bool(tensor.scales.any())


def working_type(tensor: TensorInfo) -> np.dtype[Any]:
    """The type in the draft, where quantised integers are the real numbers that they stand for."""
    stored = stored_type(tensor)
    return np.dtype(np.float32) if stored.kind == "f" or has_scale(tensor) else stored


def quantization(tensor: TensorInfo) -> Quantization | None:
    """The quantisation of a computed tensor, or None if it has none."""
    if not has_scale(tensor):
        return None
    if tensor.type not in ("int8", "uint8"):
        raise UnsupportedError(f"it has {tensor.type} activations")
    if len(tensor.scales) > 1:
        raise UnsupportedError("its activations have a scale for each channel")
    return quantization_of(float(tensor.scales[0]), int(tensor.zero_points[:1].sum()), tensor.type)


def real(stored: Known, tensor: TensorInfo) -> Known:
    if not has_scale(tensor):
        return stored
    zero_points = tensor.zero_points if tensor.zero_points.any() else 0
    # Old files give a bias the axis that its weights have.
    return dequantized(stored, tensor.scales, zero_points, tensor.axis * (len(stored.shape) > 1))


def constant(contents: Contents, tensor: TensorInfo) -> Known | None:
    """A tensor's stored values, not yet dequantised, or None if it is no constant."""
    size, count = contents.extent(tensor.buffer)[1], math.prod(tensor.shape)
    if not size and count:
        return None
    stored, read = stored_type(tensor), contents.reader(tensor.buffer)
    dtype = np.dtype(np.float32) if stored.kind == "f" else stored

    def span(start: int, stop: int) -> Array:
        if tensor.type == "int4":
            return _nibbles(read(start // 2, -(-stop // 2)))[start % 2 :][: stop - start]
        return read(start * stored.itemsize, stop * stored.itemsize).view(stored)

    if tensor.sparsity:
        value = known(_densified(tensor, tensor.sparsity, span, size // stored.itemsize), dtype)
    else:
        expected = -(-count // 2) if tensor.type == "int4" else count * stored.itemsize
        if size < expected:
            raise FormatError(
                f"tensor {tensor.name!r} of shape {tensor.shape} should hold {expected} bytes, "
                f"but holds {size}"
            )
        shape = tensor.shape
        value = Known(shape, dtype, lambda: span(0, count).astype(dtype, copy=False).reshape(shape))
        value.span = span if contents.file.is_on_disk and count else None
    value.name, value.learnt = short_name(tensor), True
    value.is_float16 = tensor.type == "float16"
    return value


def short_name(tensor: TensorInfo) -> str:
    """The first of the names that a converter joined when it fused operators."""
    return tensor.name.partition(";")[0][-200:]


def _nibbles(pairs: Array) -> Array:
    """Unpacks int4 values. The low half of each byte comes first."""
    return (np.stack([pairs << 4, pairs], 1).view(np.int8) >> 4).ravel()


def _densified(
    tensor: TensorInfo, sparsity: Table, span: Callable[[int, int], Array], count: int
) -> Array:
    """Expands a sparse tensor.

    Its levels are the tensor's axes and then those of its blocks. Each level, in the order of
    traversal, is dense or in compressed rows.
    """
    reserve(tensor.shape, 64)
    order, blocked, levels = sparsity.ints(0), sparsity.ints(1), sparsity.tables(2)
    rank, size = len(tensor.shape), math.prod(tensor.shape)
    steps = [math.prod(tensor.shape[axis + 1 :]) for axis in range(rank)]
    for block, axis in enumerate(blocked):
        steps.append(steps[axis])
        steps[axis] *= levels[order.index(rank + block)].number(1, INT)
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.number(0, BYTE):
            lengths, indices = np.diff(_index_vector(level, 2)), _index_vector(level, 4)
        else:
            lengths, indices = np.full(len(places), level.number(1, INT), np.int64), None
        if lengths.min(initial=0) < 0 or lengths.sum() > size:
            raise FormatError(f"the sparse tensor {tensor.name!r} has more values than places")
        if indices is None:
            indices = np.arange(lengths.sum()) % level.number(1, INT)
        places = np.repeat(places, lengths.astype(np.intp)) + indices * steps[axis]
    if len(places) > count or not ((places >= 0) & (places < size)).all():
        raise FormatError(f"the sparse tensor {tensor.name!r} does not fit its shape")
    values = span(0, len(places))
    dense = np.zeros(size, values.dtype)
    dense[places] = values
    return dense.reshape(tensor.shape)


def _index_vector(level: Table, field: int) -> Array:
    layout, vector = (
        {1: "<i4", 2: "<u2", 3: "u1"}[level.number(field, BYTE)],
        level.table(field + 1),
    )
    return vector.array(0, layout).astype(np.int64) if vector else np.zeros(0, np.int64)
