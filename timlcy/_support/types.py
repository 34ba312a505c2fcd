"""Names for the types that every package uses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Shape = tuple[int, ...]
Array: TypeAlias = "NDArray[Any]"
Floats: TypeAlias = "NDArray[np.float32]"

DType = Literal["float32", "float16", "int32", "int16", "int8", "uint8"]
ITEM_BYTES: dict[DType, int] = {
    "float32": 4,
    "float16": 2,
    "int32": 4,
    "int16": 2,
    "int8": 1,
    "uint8": 1,
}

PRECISIONS = ("float32", "float16")  # The types in which a float network can predict.
