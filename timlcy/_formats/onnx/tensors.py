"""Tensors and attributes as a file stores them."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from timlcy._formats.git_lfs import refuse_pointer
from timlcy._formats.importing.values import Known, reserve
from timlcy._formats.onnx import schema
from timlcy._formats.onnx.schema import text
from timlcy._support.errors import FileError, FormatError, UnsupportedError
from timlcy._support.types import Array


def stored_type(data_type: int | str) -> np.dtype[Any]:
    for code, (name, layout) in schema.DATA_TYPES.items():
        if data_type in (code, name):
            return np.dtype(layout)
    raise UnsupportedError(
        f"data type {data_type} is none of float, float16, double, bool and the whole numbers"
    )


def working_type(data_type: int | str) -> np.dtype[Any]:
    stored = stored_type(data_type)
    return np.dtype(np.float32) if stored == np.float16 else stored


def constant(tensor: Any, folder: str) -> Known:
    """A tensor of the file as a constant.

    `folder` is the model's, where its external data must lie.
    """
    dtype = working_type(tensor.data_type)
    value = Known(tensor.dims, dtype, lambda: _decode(tensor, folder).astype(dtype, copy=False))
    value.name, value.is_float16 = text(tensor.name), tensor.data_type == schema.FLOAT16
    return value


def _decode(tensor: Any, folder: str) -> Array:
    shape, stored = tuple(tensor.dims), stored_type(tensor.data_type)
    expected = math.prod(shape) * stored.itemsize
    if tensor.data_location == schema.EXTERNAL:
        reserve(shape, stored.itemsize)
        content = _external_bytes(tensor, folder, expected)
    else:
        content = tensor.raw_data or b"".join(tensor.float_data) or _listed_bytes(tensor, stored)
    if len(content) != expected:
        raise FormatError(
            f"tensor {text(tensor.name)!r} of shape {shape} should hold {expected} bytes, "
            f"but holds {len(content)}"
        )
    # The bytes are a copy, and so are aligned wherever they lay in the file.
    return np.frombuffer(content, stored).reshape(shape)


def _listed_bytes(tensor: Any, stored: np.dtype[Any]) -> bytes:
    if stored == np.float32:
        unpacked = schema.messages.TensorProto_Unpacked.FromString(tensor.SerializeToString())
        return np.fromiter(unpacked.float_data, stored).tobytes()
    if stored == np.float64:
        return np.fromiter(tensor.double_data, stored).tobytes()
    if tensor.uint64_data:
        return np.fromiter(tensor.uint64_data, np.uint64).astype(stored).tobytes()
    if tensor.int64_data:
        return np.fromiter(tensor.int64_data, np.int64).astype(stored).tobytes()
    # Float16 is listed by its bits.
    listed = np.fromiter(tensor.int32_data, np.int32)
    return listed.astype("<u2" if stored == np.float16 else stored).tobytes()


def _external_bytes(tensor: Any, folder: str, expected: int) -> bytes:
    entries = {text(entry.key): os.fsdecode(entry.value) for entry in tensor.external_data}
    location, subject = entries.get("location", ""), f"tensor {text(tensor.name)!r}"
    path = os.path.realpath(os.path.join(folder, location))
    if os.path.commonpath([folder, path]) != folder:
        raise FormatError(
            f"{subject} has its external data in {location!r}, outside the model's folder. "
            "Put the data itself, not a link to it, beside the model."
        )
    if not os.path.isfile(path):
        raise FileError(
            f"{subject} has its external data in {location!r}, which is missing from {folder}. "
            "Copy it there along with the model."
        )
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", expected))
    try:
        with open(path, "rb") as file:
            refuse_pointer(file, path, "weights")
            if not 0 <= offset <= offset + length <= (size := os.path.getsize(path)):
                raise FormatError(
                    f"{path} is cut off: {subject} ends at byte {offset + length} of its {size}. "
                    "Copy it again."
                )
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error


def attribute_value(attribute: Any, folder: str) -> Any:
    # The oldest files give no type, and there the field that is present tells.
    present = (field.name for field, _ in attribute.ListFields())
    field = schema.ATTRIBUTE_FIELDS.get(attribute.type) or next(
        (name for name in present if name in schema.ATTRIBUTE_FIELDS.values()), "ints"
    )
    value = getattr(attribute, field)
    if field == "t":
        return constant(value, folder)
    if field == "s":
        return text(value)
    return value if field in ("f", "i", "g") else list(value)
