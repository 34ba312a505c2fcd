"""Sums and extremes over axes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING

from timlcy._primitives import movement
from timlcy._primitives.builder import Builder
from timlcy._primitives.elementwise import binary, unary
from timlcy._primitives.op import Call, Fixed, Float16, Op
from timlcy._primitives.views import View
from timlcy._support.types import Shape

if TYPE_CHECKING:
    from timlcy._primitives.tape import Tape

_OPERATIONS = {"sum": "add", "max": "maximum", "min": "minimum"}


def _call(x: View, y: View, shape: Shape, operation: str, scale: float, over: str) -> Call:
    settings = {"shape": shape, "operation": _OPERATIONS[operation], "scale": scale, "over": over}
    return Call("reduce.Reduce", {"y": y}, {"x": x}, settings, detail=operation)


class Reduce(Op):
    """Reduces over axes that are neighbours in memory."""

    def __init__(self, y: View, x: View, axes: list[int], operation: str, scale: float) -> None:
        super().__init__(y, x)
        self.axes, self.operation, self.scale = axes, operation, scale

    @property
    def float16(self) -> Float16:
        """The kernel sums in float32. A mean or an extreme then fits float16, but a sum may not."""
        is_plain_sum = self.operation == "sum" and self.scale >= 1
        return Float16.NEVER if is_plain_sum else Float16.WITH_INPUTS

    def calls(self) -> list[Call]:
        (x,) = self.inputs
        length = x.size // self.y.size
        inner = min((x.strides[axis] for axis in self.axes), default=1)
        shape = (self.y.size // inner, length, inner)
        return [_call(x, self.y, shape, self.operation, self.scale, "outer")]

    def backward(self, tape: Tape, dy: View) -> None:
        builder, (x,) = tape.builder, self.inputs
        if self.operation == "sum":
            dy = dy if self.scale == 1 else unary(builder, "affine", dy, self.scale)
            tape.add(x, builder.emit(movement.Copy(builder.new(x.shape, x.order), dy)))
            return
        winners = binary(builder, "equal", x, self.y)
        each = binary(builder, "divide", dy, reduce(builder, "sum", winners, self.axes))
        tape.add(x, binary(builder, "multiply", winners, each))


def reduce(
    builder: Builder, operation: str, x: View, axes: Iterable[int], scale: float = 1
) -> View:
    """The result keeps the axes, with size 1."""
    chosen, order = {axis for axis in axes if x.shape[axis] > 1}, x.order
    long_axes = [axis for axis in order if x.shape[axis] > 1]
    for reduced, group in groupby(long_axes, chosen.__contains__):
        if reduced:
            x, run = movement.dense(builder, x, order), list(group)
            shape = tuple(1 if axis in run else size for axis, size in enumerate(x.shape))
            x, scale = builder.emit(Reduce(builder.new(shape, order), x, run, operation, scale)), 1
    return x


def add_samples(builder: Builder, x: View, total: View) -> None:
    """total += the sum of the run's samples of x."""
    builder.emit(Fixed(total, _call(x, total, (1, 1, x.size), "sum", 1, "length")))


def add_splits(splits: View, total: View) -> Call:
    """total += the sum of the rows of `splits`."""
    shape = (1, splits.shape[0], math.prod(splits.shape[1:]))
    return _call(splits, total, shape, "sum", 1, "none")
