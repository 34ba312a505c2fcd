"""Arithmetic on computed whole numbers, such as a position's row and column, or a mask times 255.

They are held in float32. That is exact only while they are small, so their bounds are followed
from where they arose.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from timlcy._formats.importing import movement
from timlcy._formats.importing.algebra import affine, binary, function
from timlcy._formats.importing.draft import Draft
from timlcy._formats.importing.values import Known, Value
from timlcy._model.passes.bounds import bounds_of
from timlcy._support.errors import UnsupportedError
from timlcy.layers._arithmetic import combined_bounds
from timlcy.layers._base import Bounds

_LARGEST = 2**21  # With two bits to spare for a quotient's rounding.


def arithmetic(draft: Draft, operation: str, a: Value, b: Value) -> Value:
    """Add, subtract, multiply, divide or take the "remainder", exactly."""
    whole = b.dtype if a.dtype.kind == "f" else a.dtype
    refusal = _inexact(whole)
    if a.dtype != b.dtype or a.dtype.kind not in "iu":
        raise refusal
    first, second = (_bounds(draft, value) for value in (a, b))
    kind = np.iinfo(whole.name)
    if operation in ("divide", "remainder"):
        divisor = second[0]
        if isinstance(b, Known) and b.size == 1 and divisor > 0 and _within(first, 0, _LARGEST):
            # The half keeps an exact quotient from falling just short.
            quotient = function(draft, "floor", affine(draft, a, 1 / divisor, 0.5 / divisor))
            if operation == "divide":
                return movement.expand(draft, quotient, b.shape)
            rest = binary(draft, "subtract", a, binary(draft, "multiply", quotient, b))
            # This changes no value, and gives the next step its bounds.
            return function(draft, "clip", rest, 0, divisor - 1)
    else:
        every = (*first, *second, *combined_bounds(operation, first, second))
        if _within(every, max(kind.min, -_LARGEST), min(kind.max, _LARGEST)):
            return binary(draft, operation, a, b)
    raise refusal


def check_sum(draft: Draft, x: Value, terms: int) -> None:
    """Raises UnsupportedError unless any sum of `terms` of x's values is exact in float32."""
    kind, bounds = np.iinfo(x.dtype.name), [terms * bound for bound in _bounds(draft, x)]
    if not _within(bounds, max(kind.min, -_LARGEST), min(kind.max, _LARGEST)):
        raise _inexact(x.dtype)


def _inexact(dtype: np.dtype[Any]) -> UnsupportedError:
    return UnsupportedError(f"it computes in {dtype}; Cast to float before it")


def _within(values: Sequence[float], least: float, most: float) -> bool:
    return all(least <= value <= most for value in values)


def _bounds(draft: Draft, value: Value) -> Bounds:
    if isinstance(value, Known):
        return float(value.array.min()), float(value.array.max())
    low, high = bounds_of(
        draft.graph, value.name, lambda name: _bounds(draft, draft.weights[name]["value"])
    )
    kind = np.iinfo(value.dtype)
    return max(low, kind.min), min(high, kind.max)
