"""A model's inputs besides the image, which the user fixes with `constants=`."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from timlcy._support import checks
from timlcy._support.errors import ArgumentError, ShapeError
from timlcy._support.text import listed
from timlcy._support.types import Array, Shape

Constants = Mapping[str, ArrayLike]

_LONGEST_EXAMPLE = 8


class DeclaredInput(NamedTuple):
    name: str
    shape: tuple[int | str, ...] | None  # A free axis is its name, or "?". None leaves all open.
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        shape = "of any shape" if self.shape is None else f"({', '.join(map(str, self.shape))})"
        return f"{self.name!r} {shape}"

    def values(self, given: ArrayLike, image: DeclaredInput, samples: int) -> Array:
        """Fits a constant to this input's shape and type.

        One sample's values are repeated for each of `samples` images.
        """
        values = self._typed(given)
        if self.shape is None:
            return values
        batch = image.shape[0] if image.shape else "?"
        first = self.shape[0] if self.shape else None
        if isinstance(first, str) or first == batch:
            one = _fitted(values, (1, *self.shape[1:]))
            if one is not None:
                return np.repeat(one, first if isinstance(first, int) else samples, 0)
        is_free_batch = isinstance(first, str) and first == batch != "?"
        whole = None if is_free_batch else _fitted(values, self.shape)
        if whole is None:
            raise ShapeError(
                f"input {self} cannot take a constant of shape {values.shape}. Give "
                f"{'the values for one sample' if isinstance(first, str) else 'its values'}, "
                "in that shape or as a flat list."
            )
        return whole

    def _typed(self, given: ArrayLike) -> Array:
        values = checks.real_array(f"the constant {self.name!r}", given)
        with np.errstate(all="ignore"):
            typed = values.astype(self.dtype)
        if self.dtype.kind == "f":
            lost = np.isnan(typed) | (np.isinf(typed) & ~np.isinf(values))
        else:
            lost = typed != values
        if lost.any():
            raise ArgumentError(
                f"input {self.name!r} is {self.dtype}, and cannot take the value {values[lost][0]}"
            )
        return typed

    def _example(self) -> str:
        count = math.prod(size for size in self.shape or () if isinstance(size, int))
        return ",".join("1" * count) if count <= _LONGEST_EXAMPLE else "1,1,..."


def _fitted(values: Array, shape: Sequence[int | str]) -> Array | None:
    """The values in this shape, which they must have already, but for leading 1s, or fill flat."""
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    padded = (1,) * (len(sizes) - values.ndim) + values.shape
    if not values.size:
        return None
    if len(padded) == len(sizes) and all(size in (-1, have) for size, have in zip(sizes, padded)):
        return values.reshape(padded)
    try:
        return values.reshape(sizes) if values.ndim <= 1 else None
    except ValueError:
        return None


def unfixed(
    inputs: Sequence[DeclaredInput], constants: Constants, optional: Sequence[str] = ()
) -> list[DeclaredInput]:
    """The inputs that have no constant, the likeliest image first. `optional` ones need none."""
    names = [entry.name for entry in inputs]
    if unknown := [name for name in constants if name not in names and name not in optional]:
        raise ArgumentError(
            f"it has no input named {listed(unknown)}, so that cannot be a constant. "
            f"Its inputs are {_shown(inputs)}."
        )
    left = [entry for entry in inputs if entry.name not in constants]
    if inputs and not left:
        raise ArgumentError(
            f"the constants fix all of its inputs, {_shown(inputs)}. Leave the image out of them."
        )
    return sorted(left, key=lambda entry: -min(len(entry.shape or ()), 4))


def several(inputs: Sequence[DeclaredInput]) -> str:
    return f"several inputs, {_shown(inputs)}"


def how_to_fix(inputs: Sequence[DeclaredInput]) -> str:
    """Says how to give constants for the inputs that `unfixed` returned."""
    image, *further = inputs[:5]
    entries = ", ".join(f"{entry.name!r}: [{entry._example()}]" for entry in further)
    flags = (f"--constant {shlex.quote(f'{entry.name}={entry._example()}')}" for entry in further)
    return (
        f"timlcy feeds one input, such as {image.name!r}. Give fixed values for the others, as in "
        f"constants={{{entries}}} or {' '.join(flags)}"
    )


def _shown(inputs: Sequence[DeclaredInput]) -> str:
    rest = f" and {len(inputs) - 8} more" if len(inputs) > 8 else ""
    return ", ".join(map(str, inputs[:8])) + rest


@contextmanager
def blaming_size(declared: Sequence[int | str], wanted: Shape) -> Iterator[None]:
    """Name the input's size as the cause, if shapes clash at a size other than the file's."""
    try:
        yield
    except ShapeError as error:
        if all(a == b or isinstance(a, str) or a < 0 for a, b in zip(declared, wanted)):
            raise
        raise ShapeError(
            f"its graph is tied to the input size {tuple(declared)} that it was exported with, and "
            f"cannot take {wanted}: {error}. Leave input_shape (--input-shape) out, or export the "
            "model again at that size."
        ) from None
