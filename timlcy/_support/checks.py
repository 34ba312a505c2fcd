"""Arguments, checked and put in one form."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._support import limits
from timlcy._support.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_UNITS = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def integer(what: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not whole or not least <= int(value) <= most:
        raise ArgumentError(f"{what} must be a whole number from {least} to {most}, got {value!r}")
    return int(value)


def integers(what: str, values: Any, least: int = 1, most: int = 2**31 - 1) -> tuple[int, ...]:
    if not np.iterable(values) or isinstance(values, str):
        raise ArgumentError(f"{what} must be a sequence of whole numbers, got {values!r}")
    each = f"each entry of {what}"
    return tuple([integer(each, value, least, most) for value in values])


def _as_float(value: Any) -> float:
    """Converts a real number to float. Anything else becomes NaN, which fails every range check."""
    try:
        return float(value) if isinstance(value, Real) else math.nan
    except OverflowError:
        return math.nan


def number(what: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    if not least <= _as_float(value) <= most:
        bounds = f" from {least:g} to {most:g}" if (least, most) != (-math.inf, math.inf) else ""
        raise ArgumentError(f"{what} must be a number{bounds}, got {value!r}")
    return float(value)


def fraction(what: str, value: Any) -> float:
    if not 0 <= _as_float(value) < 1:
        raise ArgumentError(f"{what} must be at least 0 and less than 1, got {value!r}")
    return float(value)


def choice(what: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{what} must be one of {', '.join(choices)}; got {value!r}")
    return value


def pair(what: str, value: Any, least: int = 1) -> tuple[int, int]:
    """(rows, columns), from that or from one number for both."""
    values = value if np.iterable(value) else (value, value)
    sizes = integers(what, values, least, limits.EXTENT)
    if len(sizes) != 2:
        raise ArgumentError(f"{what} must be one number or (rows, columns), got {value!r}")
    return sizes[0], sizes[1]


def sides(what: str, value: Any, least: int = 0) -> tuple[int, int, int, int]:
    """(top, left, bottom, right), from that, from (rows, columns) or from one number."""
    values = value if np.iterable(value) else (value, value)
    sizes = integers(what, values, least, limits.EXTENT)
    if len(sizes) not in (2, 4):
        raise ArgumentError(
            f"{what} must be one number, (rows, columns) or (top, left, bottom, right), "
            f"got {value!r}"
        )
    return sizes[0], sizes[1], sizes[-2], sizes[-1]


def real_array(what: str, value: Any) -> NDArray[Any]:
    """The value as an array of real numbers, copied only if it was no array."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"{what} must be an array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"{what} must hold real numbers, got dtype {array.dtype}")
    return array


def seed(value: Any) -> int:
    """The seed given, or a fresh one for None."""
    if value is None:
        return int.from_bytes(os.urandom(7), "little")
    return integer("seed", value, 0, 2**64 - 1)


def byte_count(what: str, value: Any) -> int:
    """Bytes, from a number or from text such as "64MiB"."""
    if not isinstance(value, bool) and 0 <= _as_float(value) < math.inf:
        return int(float(value))
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*((?:[kmg]i?)?)b?\s*", str(value).lower())
    if not match or float(match[1]) > 2**63:
        raise ArgumentError(
            f"{what} must be bytes, or text such as '64MiB' or '1GB'; got {value!r}"
        )
    return int(float(match[1]) * _UNITS[match[2]])
