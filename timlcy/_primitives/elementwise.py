"""Functions of one value, and operations on two that broadcast."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from timlcy._primitives.builder import Builder
from timlcy._primitives.op import NO_CLAMP, Call, Clamp, Fixed, Float16, Op
from timlcy._primitives.persistent import ConstantTable, Plain
from timlcy._primitives.views import View, broadcast_shape, merge_axes
from timlcy._primitives.window import Window

if TYPE_CHECKING:
    from timlcy._primitives.tape import Tape

# timlcy/_kernels/functions.pxd defines these.
FUNCTIONS = (
    *("clip", "affine", "power", "leaky_relu", "elu", "threshold", "sigmoid", "tanh"),
    *("hard_sigmoid", "hard_swish", "silu", "gelu", "softplus", "exp", "log", "erf", "abs"),
    *("sign", "floor", "ceil", "round", "sin", "cos"),
)
OPERATIONS = (
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "prelu"),
    *("greater", "equal", "select_if"),
)
# The functions and operations whose results need no more range or digits than their inputs have.
_SAFE_IN_FLOAT16 = {
    *("clip", "affine", "leaky_relu", "sigmoid", "tanh", "hard_sigmoid", "hard_swish", "silu"),
    *("abs", "add", "subtract", "multiply", "maximum", "minimum", "prelu"),
}


def walk(y: View, *inputs: View, long_lines: bool = False) -> list[View]:
    """The operands on as few axes as possible, in the order in which y lies."""
    order = y.order
    views = [view.broadcast(y.shape).transpose(order) for view in (y, *inputs)]
    runs = merge_axes(views[0].shape, [view.strides for view in views]) or [(1, (1,) * len(views))]
    if long_lines and len(runs) > 1 and runs[-1][0] < min(8, runs[-2][0]):
        runs[-2:] = runs[-1], runs[-2]
    shape = tuple(size for size, _ in runs)
    return [
        View(view.buffer, view.offset, shape, tuple(steps[index] for _, steps in runs))
        for index, view in enumerate(views)
    ]


class Unary(Op):
    window, movable = Window(), True

    def __init__(self, y: View, x: View, function: str, constants: tuple[float, ...]) -> None:
        super().__init__(y, x)
        self.function, self.constants = function, constants

    @property
    def float16(self) -> Float16:
        return Float16.BETWEEN_CONVOLUTIONS if self.function in _SAFE_IN_FLOAT16 else Float16.NEVER

    def calls(self) -> list[Call]:
        y, x = walk(self.y, *self.inputs)
        settings = _settings(self.function, self.constants)
        return [
            Call(
                "elementwise.Unary",
                {"y": y},
                {"x": x},
                settings,
                in_place=("x",),
                detail=self.function,
            )
        ]

    def backward(self, tape: Tape, dy: View) -> None:
        (x,) = self.inputs
        # The output, which the next layer keeps anyway, often says as much as the input.
        keeps_sign = self.function == "leaky_relu" and self.constants[0] >= 0
        at = self.y if keeps_sign or self.function in ("clip", "sigmoid", "tanh", "exp") else x
        at = dy if self.function == "affine" else at
        tape.add(x, unary_gradient(tape.builder, self.function, at, dy, self.constants))


def _settings(function: str, constants: tuple[float, ...]) -> dict[str, object]:
    return {"function": function, "constants": (*constants, 0, 0, 0)[:3]}


def unary(builder: Builder, function: str, x: View, *constants: float) -> View:
    op = builder.producer(x)
    if function == "clip" and op and op.clamp == NO_CLAMP:
        op.clamp = (constants[0], constants[1])
        return x
    return builder.emit(Unary(builder.new(x.shape, x.order), x, function, constants))


def unary_gradient(
    builder: Builder, function: str, at: View, dy: View, constants: tuple[float, ...]
) -> View:
    dx = builder.new(dy.shape, dy.order)
    y, at, dy = walk(dx, at, dy)
    reads: dict[str, View | None] = {"at": at, "dy": dy}
    settings = _settings(function, constants)
    call = Call("elementwise.UnaryGradient", {"y": y}, reads, settings, in_place=("dy", "at"))
    return builder.emit(Fixed(dx, call))


class Binary(Op):
    window, movable = Window(), True
    clamp: Clamp = NO_CLAMP

    def __init__(self, y: View, a: View, b: View, operation: str) -> None:
        super().__init__(y, a, b)
        self.operation = operation

    @property
    def float16(self) -> Float16:
        is_square = self.operation == "multiply" and self.inputs[0] == self.inputs[1]
        is_safe = self.operation in _SAFE_IN_FLOAT16 and not is_square
        return Float16.BETWEEN_CONVOLUTIONS if is_safe else Float16.NEVER

    def calls(self) -> list[Call]:
        y, a, b = walk(self.y, *self.inputs)
        settings = {"operation": self.operation, "clamp": self.clamp}
        reads: dict[str, View | None] = {"a": a, "b": b}
        return [
            Call(
                "elementwise.Binary",
                {"y": y},
                reads,
                settings,
                in_place=("a", "b"),
                detail=self.operation,
            )
        ]

    def backward(self, tape: Tape, dy: View) -> None:
        for side, x in enumerate(self.inputs):
            if tape.wants(x) and (gradient := self._gradient(tape.builder, side, dy)):
                tape.add(x, gradient)

    def _gradient(self, builder: Builder, side: int, dy: View) -> View | None:
        def of(operation: str, first: View, second: View) -> View:
            return binary(builder, operation, first, second)

        (a, b), operation = self.inputs, self.operation
        this, other = self.inputs[side], self.inputs[1 - side]
        if operation in ("add", "subtract"):
            return unary(builder, "affine", dy, -1) if side and operation == "subtract" else dy
        if operation == "multiply":
            return of("multiply", dy, other)
        if operation == "divide" and not side:
            return of("divide", dy, b)
        if operation == "divide":
            slope = of("divide", unary(builder, "affine", a, -1), of("multiply", b, b))
        elif operation in ("maximum", "minimum"):
            wins = of("greater", *((this, other) if operation == "maximum" else (other, this)))
            slope = of("add", wins, unary(builder, "affine", of("equal", a, b), 0.5))
        elif operation == "power" and side:
            slope = of("multiply", of("power", a, b), of("select_if", a, unary(builder, "log", a)))
        elif operation == "power":
            slope = of("multiply", b, of("power", a, unary(builder, "affine", b, 1, -1)))
        elif operation == "prelu" and side:
            slope = unary(builder, "clip", a, -np.inf, 0)
        elif operation == "prelu":
            positive = of("greater", a, scalar(0))
            slope = of(
                "add", positive, of("select_if", unary(builder, "affine", positive, 1, -1), b)
            )
        else:
            return of("select_if", a, dy) if operation == "select_if" and side else None
        return of("multiply", dy, slope)


def scalar(value: float) -> View:
    with np.errstate(over="ignore"):
        return ConstantTable(np.array(value, np.float32)).view(())


def binary(builder: Builder, operation: str, a: View, b: View) -> View:
    shape = broadcast_shape([a.shape, b.shape])
    orders = [(a, b), (b, a)] if operation in ("add", "multiply") else [(a, b)]
    for x, other in orders:
        op = builder.producer(x)
        if not op or x.shape != shape:
            continue
        if name := _one_for_each_channel(other, x, op):
            if builder.rules.folds and op.absorb_affine((operation, name)):
                return x
        elif operation == "add" and op.y == x and op.absorb_sum(other):
            # It now reads the other, so it must come after whatever makes that.
            return builder.emit(op)
    order = next((x.order for x in (a, b) if x.shape == shape and x.buffer.per_sample), None)
    return builder.emit(Binary(builder.new(shape, order), a, b, operation))


def along_channels(x: View, op: Op, axis: int) -> bool:
    """Whether this axis of x runs over the channels of the map that the op makes."""
    return (
        len(op.y.shape) == 4 and x.covers and (x.shape[axis], x.strides[axis]) == (op.y.shape[1], 1)
    )


def _one_for_each_channel(values: View, x: View, op: Op) -> str | None:
    """The name of the parameter that `values` is, if it varies only with the op's channels."""
    if not isinstance(values.buffer, Plain) or not values.covers:
        return None
    axes = [axis for axis, stride in enumerate(values.broadcast(x.shape).strides) if stride]
    fits = not axes or (len(axes) == 1 and along_channels(x, op, axes[0]))
    return values.buffer.parameter if fits else None
