"""Copies, made only where no view will do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from timlcy._primitives.builder import Builder
from timlcy._primitives.elementwise import scalar, walk
from timlcy._primitives.op import Call, Float16, Op
from timlcy._primitives.views import NHWC, Buffer, View, usual_order
from timlcy._primitives.window import Window
from timlcy._support.types import Shape

if TYPE_CHECKING:
    from timlcy._primitives.quantization import Quantization
    from timlcy._primitives.tape import Tape


class Copy(Op):
    """y = x, in another layout or, between float32 and float16, another type."""

    window, movable = Window(), True

    @property
    def float16(self) -> Float16:
        return Float16.WITH_INPUTS

    def calls(self) -> list[Call]:
        y, x = walk(self.y, *self.inputs, long_lines=True)
        if y.dtype == "int8":
            return [Call("qelementwise.Copy", {"y": y}, {"x": x}, {"dtype": x.dtype})]
        kernel = "Copy" if x.dtype == y.dtype else "Narrow" if y.dtype == "float16" else "Widen"
        return [Call(f"elementwise.{kernel}", {"y": y}, {"x": x}, {})]

    def backward(self, tape: Tape, dy: View) -> None:
        tape.add(self.inputs[0], dy)


def copy(builder: Builder, x: View, order: Sequence[int]) -> View:
    return builder.emit(Copy(builder.new(x.shape, order, x.quantization), x))


def fill(builder: Builder, y: View, value: float) -> None:
    source = builder.table(y.quantization.nearest(value)) if y.quantization else scalar(value)
    builder.emit(Copy(y, source))


def dense(builder: Builder, x: View, order: Sequence[int]) -> View:
    """x as the whole of a buffer, with its axes lying in this order."""
    return x if x.lies_like(Buffer(x.size).view(x.shape, order)) else copy(builder, x, order)


def as_nhwc(builder: Builder, x: View) -> View:
    if x.is_nhwc:
        return x
    if ("map", x) not in builder.rewrites:
        builder.rewrites["map", x] = builder.keep(copy(builder, x, NHWC))
    return builder.rewrites["map", x]


def reshape(builder: Builder, x: View, shape: Shape) -> View:
    y = x.try_reshape(shape)
    if y is None:
        # A channel shuffle or depth-to-space can go straight into the layout of a map.
        y = builder.new(shape, usual_order(shape), x.quantization)
        if not y.try_reshape(x.shape):
            y = builder.new(shape, range(len(shape)), x.quantization)
        builder.emit(Copy(y.reshape(x.shape), x))
        builder.rewrites["reshaped", y] = x
    return y


def before_flattening(builder: Builder, x: View) -> View:
    """What x was copied from to flatten it. A linear layer permutes its weights instead."""
    source = builder.rewrites.get(("reshaped", x), x)
    return source if source.shape[0] == x.shape[0] else x


def expand(builder: Builder, x: View, shape: Shape) -> View:
    return builder.emit(Copy(builder.new(shape, None, x.quantization), x))


def concatenate(builder: Builder, parts: Sequence[View], axis: int, shape: Shape) -> View:
    """Parts of int8 must be on one grid."""
    order, quantization = max(parts, key=lambda part: part.size).order, _widest(parts)
    y, start = builder.new(shape, order, quantization), 0
    for part in parts:
        place = y.slice(axis, range(start, start + part.shape[axis]))
        op = builder.producer(part) if builder.rules.folds else None
        if op and op.movable and op.y == part and place.is_nhwc:
            op.y = place
        else:
            builder.emit(Copy(place, part))
        start += part.shape[axis]
    return builder.keep(y)


def _widest(parts: Sequence[View]) -> Quantization | None:
    """Bounds that hold every part's bytes."""
    known = [part.quantization for part in parts if part.quantization]
    if not known:
        return None
    return known[0]._replace(low=min(q.low for q in known), high=max(q.high for q in known))


def pad(builder: Builder, x: View, margins: Sequence[tuple[int, int]], value: float) -> View:
    if not any(map(any, margins)):
        return x
    shape = tuple(size + sum(margin) for size, margin in zip(x.shape, margins))
    unbounded = x.quantization and x.quantization._replace(low=-128, high=127)
    y = inside = builder.new(shape, x.order, unbounded)
    for axis, (before, _) in enumerate(margins):
        inside = inside.slice(axis, range(before, before + x.shape[axis]))
    fill(builder, y, value)
    builder.emit(Copy(inside, x))
    if value == 0 and len(margins) == 4 and not any(margins[0] + margins[1]):
        (top, bottom), (left, right) = margins[2:]
        builder.rewrites["padded", y] = x, (top, left, bottom, right)
    return builder.keep(y)


def without_zero_border(builder: Builder, x: View) -> tuple[View, Shape]:
    """What x was padded from, and by how much. A convolution can do that as it goes."""
    return builder.rewrites.get(("padded", x), (x, (0, 0, 0, 0)))
