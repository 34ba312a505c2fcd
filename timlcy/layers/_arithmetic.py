"""Layers that combine tensors, which broadcast as in NumPy, or reduce them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from timlcy._primitives import elementwise, int8, movement, reduction
from timlcy._primitives.views import NHWC, broadcast_shape
from timlcy._support import checks, limits
from timlcy._support.errors import ShapeError, UnsupportedError
from timlcy.layers._base import (
    UNBOUNDED,
    Bounds,
    Effect,
    Layer,
    Parameter,
    axis_of,
    channels_of,
    per_channel,
)

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.quantization import Quantization
    from timlcy._primitives.views import View
    from timlcy._support.types import Shape
    from timlcy.layers._base import Node

_SIGNS = {"add": 1, "subtract": -1}


def combined_bounds(operation: str, a: Bounds, b: Bounds) -> Bounds:
    """The bounds of an operation's result, from those of its two inputs."""
    if operation == "select_if":
        return min(b[0], 0), max(b[1], 0)
    if operation not in ("add", "subtract", "multiply", "maximum", "minimum"):
        return UNBOUNDED
    corners = getattr(np, operation).outer(a, b)
    return UNBOUNDED if np.isnan(corners).any() else (corners.min(), corners.max())


class _Combination(Layer):
    _effect = Effect.COMBINE
    _arity = None
    _operation: str

    def _shape(self, *inputs: Shape) -> Shape:
        return broadcast_shape(inputs)

    def _axes(self, x: Shape) -> set[int]:
        return set()

    def _axis_after(self, axis: int, x: Shape, y: Shape) -> int:
        return axis + len(y) - len(x)

    def _on_nchw(self) -> Layer | None:
        return self

    def _bounds(self, shapes: Sequence[Shape], inputs: Iterator[Bounds]) -> Bounds:
        if len(shapes) != 2:
            return UNBOUNDED
        compares = self._operation in ("greater", "equal")
        return (0, 1) if compares else combined_bounds(self._operation, *inputs)

    def _has_int8_arithmetic(self, y: Shape, *inputs: Shape) -> bool:
        return len(inputs) == 2 and self._operation in (*_SIGNS, "multiply")

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        result, *others = inputs
        for other in others:
            result = elementwise.binary(builder, self._operation, result, other)
        return result

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        if not (target and self._has_int8_arithmetic(node.shape, *(x.shape for x in inputs))):
            return None
        a, b = inputs
        if self._operation == "multiply":
            return int8.elementwise.multiply(builder, a, b, target)
        return int8.elementwise.add(builder, a, b, _SIGNS[self._operation], target)


class _Join(_Combination):
    def _shape(self, *inputs: Shape) -> Shape:
        if len({len(shape) for shape in inputs}) > 1:
            raise ShapeError("its inputs must have the same number of axes")
        return super()._shape(*inputs)


class Add(_Join):
    """The sum of its inputs, which have as many axes. An axis of size 1 is repeated."""

    _operation = "add"


class Multiply(_Join):
    """The product of its inputs, which have as many axes. An axis of size 1 is repeated."""

    _operation = "multiply"


class Arithmetic(_Combination):
    """For importers: any of `elementwise.OPERATIONS`, applied from left to right."""

    def __init__(self, operation: str, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.operation = checks.choice("operation", operation, elementwise.OPERATIONS)
        self._operation = self.operation

    def _stem(self) -> str:
        return self.operation


class Scale(Layer):
    """x * weight + bias, with one learnt value of each a channel."""

    _effect = Effect.AFFINE

    def __init__(self, *, bias: bool = True, name: str | None = None) -> None:
        super().__init__(name=name)
        self.bias = bool(bias)

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        shape = (channels_of(inputs[0]),)
        weight = {"weight": Parameter(shape, 1.0)}
        return weight | {"bias": Parameter(shape)} if self.bias else weight

    def _axes(self, x: Shape) -> set[int]:
        return {1}

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return scale_and_shift(builder, node, inputs[0])


def scale_and_shift(builder: Builder, node: Node, x: View) -> View:
    """Apply the node's per-channel "weight" and "bias", where it has them."""
    for role, operation in (("weight", "multiply"), ("bias", "add")):
        if role in node.parameters:
            values = builder.parameter(node.parameters[role], per_channel(x.shape))
            x = elementwise.binary(builder, operation, x, values)
    return x


class Constant(Layer):
    """For importers: a tensor that is the same for every sample, in the role "value"."""

    _effect = Effect.SOURCE
    _arity = 0

    def __init__(
        self, shape: Sequence[int], trainable: bool = False, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.shape = checks.integers("shape", shape)
        self.trainable = bool(trainable)

    def _shape(self, *inputs: Shape) -> Shape:
        return self.shape

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        return {"value": Parameter(self.shape, trainable=self.trainable)}

    def _nominal_bytes(self, shape: Shape, batch: int, level: int) -> tuple[int, int, int]:
        return 0, 0, 0

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return builder.parameter(node.parameters["value"], self.shape)


class Reduce(Layer):
    """For importers: the sum, mean, max or min over `axes`, which stay with size 1 if `keep`."""

    _effect = Effect.REDUCE

    def __init__(
        self, operation: str, axes: Sequence[int], keep: bool = True, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.operation = checks.choice("operation", operation, ("sum", "mean", "max", "min"))
        self.axes = checks.integers("axes", axes, -limits.RANK, limits.RANK)
        self.keep = bool(keep)

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        axes = self._axes(x)
        if self.keep:
            return tuple(1 if axis in axes else size for axis, size in enumerate(x))
        return tuple(size for axis, size in enumerate(x) if axis not in axes)

    def _axes(self, x: Shape) -> set[int]:
        return {axis_of(axis, x) for axis in self.axes}

    def _axis_after(self, axis: int, x: Shape, y: Shape) -> int:
        return axis if self.keep else axis - sum(other < axis for other in self._axes(x))

    def _on_nchw(self) -> Layer | None:
        return self._changed(axes=sorted(NHWC[axis] for axis in self.axes)) if self.keep else None

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        axes = self._axes(x.shape)
        if self.operation == "mean":
            y = reduction.reduce(builder, "sum", x, axes, math.prod(node.shape) / x.size)
        else:
            y = reduction.reduce(builder, self.operation, x, axes)
        return y.reshape(node.shape)


class ArgMax(Layer):
    """For importers: the position of the largest value along `axis`, or of the `smallest`.

    Among equals it is the first, or the `last`. The axis stays, with size 1, if `keep`.
    """

    _effect = Effect.REDUCE

    def __init__(
        self,
        axis: int,
        keep: bool = True,
        *,
        smallest: bool = False,
        last: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.axis = checks.integer("axis", axis, -limits.RANK, limits.RANK)
        self.keep, self.smallest, self.last = bool(keep), bool(smallest), bool(last)

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        axis = _ranked_axis(self.axis, x)
        return (*x[:axis], *[1] * self.keep, *x[axis + 1 :])

    def _axes(self, x: Shape) -> set[int]:
        return {axis_of(self.axis, x)}

    def _axis_after(self, axis: int, x: Shape, y: Shape) -> int:
        return axis - (not self.keep and axis_of(self.axis, x) < axis)

    def _on_nchw(self) -> Layer | None:
        return self._changed(axis=NHWC[self.axis]) if self.keep else None

    def _bounds(self, shapes: Sequence[Shape], inputs: Iterator[Bounds]) -> Bounds:
        return 0, shapes[0][self.axis] - 1

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        x = builder.keep(inputs[0])
        axis = axis_of(self.axis, x.shape)
        ranks = _ranks(builder, x, axis, self.last)
        _, best = _extreme_and_rank(builder, x, ranks, axis, self.smallest)
        slope, start = (1, -1) if self.last else (-1, x.shape[axis])
        return elementwise.unary(builder, "affine", best, slope, start).reshape(node.shape)

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        """Covers a segmenter's last layer, which often reads the network's largest map."""
        (x,) = inputs
        by_channel = len(x.shape) == 4 and axis_of(self.axis, x.shape) == 1
        if not by_channel or self.smallest or self.last:
            return None
        fits = x.shape[1] <= int8.pooling.ArgMax.MOST_CHANNELS
        return int8.pooling.arg_max(builder, x).reshape(node.shape) if fits else None


class TopK(Layer):
    """For importers: the `count` largest values along `axis`, or the `smallest`.

    The most extreme comes first, and among equals the earliest. With `positions` it gives theirs.
    """

    _effect = Effect.REDUCE
    _MOST = 512  # Each one takes several passes over the input, and as many ops in the plan.

    def __init__(
        self,
        axis: int,
        count: int,
        *,
        smallest: bool = False,
        positions: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.axis = checks.integer("axis", axis, -limits.RANK, limits.RANK)
        self.count = checks.integer("the count", count)
        if self.count > self._MOST:
            raise UnsupportedError(f"it takes the top {count}, and the limit is {self._MOST}")
        self.smallest, self.positions = bool(smallest), bool(positions)

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        axis = _ranked_axis(self.axis, x)
        if self.count > x[axis]:
            raise ShapeError(f"it cannot take {self.count} of the {x[axis]} values on axis {axis}")
        return (*x[:axis], self.count, *x[axis + 1 :])

    def _axes(self, x: Shape) -> set[int]:
        return {axis_of(self.axis, x)}

    def _bounds(self, shapes: Sequence[Shape], inputs: Iterator[Bounds]) -> Bounds:
        return (0, shapes[0][self.axis] - 1) if self.positions else UNBOUNDED

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        """Take the extreme, strike it out, and go on."""
        x = builder.keep(inputs[0])
        axis = axis_of(self.axis, x.shape)
        ranks, found = _ranks(builder, x, axis, rising=False), []
        worst = elementwise.scalar(math.inf if self.smallest else -math.inf)

        def joined(operation: str, a: View, b: View) -> View:
            return builder.keep(elementwise.binary(builder, operation, a, b))

        for _ in range(self.count):
            extreme, best = _extreme_and_rank(builder, x, ranks, axis, self.smallest)
            position = elementwise.unary(builder, "affine", builder.keep(best), -1, x.shape[axis])
            found.append(position if self.positions else extreme)
            taken = joined("equal", ranks, best)
            others = builder.keep(elementwise.unary(builder, "affine", taken, -1, 1))
            x = joined("add", joined("select_if", others, x), joined("select_if", taken, worst))
            # Its rank goes too, or it would tie with values that are infinite themselves.
            ranks = joined("select_if", others, ranks)
        return movement.concatenate(builder, found, axis, node.shape)


def _ranked_axis(axis: int, x: Shape) -> int:
    axis = axis_of(axis, x)
    if x[axis] > 2**24:
        raise ShapeError(f"float32 cannot tell {x[axis]} positions apart")
    return axis


def _ranks(builder: Builder, x: View, axis: int, rising: bool) -> View:
    """The numbers from 1 along an axis of x. Among equal values, the highest rank wins."""
    ranks = np.arange(1, x.shape[axis] + 1).astype(np.float32)[:: 1 if rising else -1]
    return builder.table(ranks.reshape(-1, *[1] * len(x.shape[axis + 1 :])).copy())


def _extreme_and_rank(
    builder: Builder, x: View, ranks: View, axis: int, smallest: bool
) -> tuple[View, View]:
    extreme = builder.keep(reduction.reduce(builder, "min" if smallest else "max", x, [axis]))
    hits = elementwise.binary(builder, "equal", x, extreme)
    ranked = elementwise.binary(builder, "multiply", hits, ranks)
    return extreme, reduction.reduce(builder, "max", ranked, [axis])
