"""Functions of one value at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from timlcy._primitives import elementwise, int8
from timlcy._support import checks
from timlcy.layers._base import (
    UNBOUNDED,
    Bounds,
    Effect,
    Layer,
    Parameter,
    channels_of,
    per_channel,
)

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.quantization import Quantization
    from timlcy._primitives.views import View
    from timlcy._support.types import Shape
    from timlcy.layers._base import Node


class _Activation(Layer):
    _effect = Effect.ELEMENTWISE
    _function: str

    def _constants(self) -> tuple[float, ...]:
        return ()

    def _axes(self, x: Shape) -> set[int]:
        return set()

    def _on_nchw(self) -> Layer | None:
        return self

    def _bounds(self, shapes: Sequence[Shape], inputs: Iterator[Bounds]) -> Bounds:
        function, constants = self._function, self._constants()
        if function in ("sigmoid", "tanh"):
            return -int(function == "tanh"), 1
        if function == "abs":
            low, high = next(inputs)
            return max(low, -high, 0), max(-low, high)
        # The functions below are monotonic, so the ends of the input give those of the output.
        if function == "clip":
            ends = np.minimum(np.maximum(next(inputs), constants[0]), constants[1])
        elif function == "affine":
            ends = np.multiply(next(inputs), constants[0]) + constants[1]
        elif function in ("floor", "ceil", "round", "sign"):
            ends = getattr(np, function)(next(inputs))
        else:
            return UNBOUNDED
        return UNBOUNDED if np.isnan(ends).any() else (ends.min(), ends.max())

    @property
    def _clamp(self) -> Bounds | None:
        return (self._constants()[0], self._constants()[1]) if self._function == "clip" else None

    @property
    def _only_selects(self) -> bool:
        return self._clamp == (0, math.inf)

    def _has_int8_arithmetic(self, y: Shape, *inputs: Shape) -> bool:
        return True

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return elementwise.unary(builder, self._function, inputs[0], *self._constants())

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        if not target:
            return None
        if self._clamp:
            return int8.elementwise.rounded(builder, inputs[0], target.after_clamp(*self._clamp))
        return int8.elementwise.look_up(
            builder, self._function, self._constants(), inputs[0], target
        )


class ReLU(_Activation):
    """max(x, 0)."""

    _function, _rectifies = "clip", True

    def _constants(self) -> tuple[float, ...]:
        return 0, math.inf


class Clip(_Activation):
    """min(max(x, low), high), where None is no bound. Clip(0, 6) is ReLU6."""

    _function, _rectifies = "clip", True

    def __init__(
        self, low: float | None = None, high: float | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.low = None if low in (None, -math.inf) else checks.number("low", low)
        self.high = None if high in (None, math.inf) else checks.number("high", high)

    def _constants(self) -> tuple[float, ...]:
        return (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )


class LeakyReLU(_Activation):
    """x where it is positive, else slope * x."""

    _function, _rectifies = "leaky_relu", True

    def __init__(self, slope: float = 0.01, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.slope = checks.number("slope", slope)

    def _constants(self) -> tuple[float, ...]:
        return (self.slope,)


class Sigmoid(_Activation):
    """1 / (1 + exp(-x))."""

    _function = "sigmoid"


class Tanh(_Activation):
    """The hyperbolic tangent."""

    _function = "tanh"


class HardSigmoid(_Activation):
    """slope * x + offset, clipped to 0..1. The defaults are PyTorch's."""

    _function = "hard_sigmoid"

    def __init__(
        self, slope: float = 1 / 6, offset: float = 0.5, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.slope = checks.number("slope", slope)
        self.offset = checks.number("offset", offset)

    def _constants(self) -> tuple[float, ...]:
        return self.slope, self.offset


class HardSwish(_Activation):
    """x * clip(x / 6 + 0.5, 0, 1)."""

    _function, _rectifies = "hard_swish", True


class SiLU(_Activation):
    """x * sigmoid(x)."""

    _function, _rectifies = "silu", True


class PReLU(Layer):
    """A leaky ReLU that learns its slope: one a channel, or one for all if `shared`."""

    _effect = Effect.ELEMENTWISE
    _rectifies = True

    def __init__(self, *, shared: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self.shared = bool(shared)

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        return {"weight": Parameter((1 if self.shared else channels_of(inputs[0]),), 0.25)}

    def _axes(self, x: Shape) -> set[int]:
        return set() if self.shared else {1}

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        shape = (1,) if self.shared else per_channel(x.shape)
        slope = builder.parameter(node.parameters["weight"], shape)
        return elementwise.binary(builder, "prelu", x, slope)


class Function(_Activation):
    """For importers: any of `elementwise.FUNCTIONS`, with its constants a, b and c."""

    def __init__(
        self, function: str, a: float = 0, b: float = 0, c: float = 0, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.function = self._function = checks.choice("function", function, elementwise.FUNCTIONS)
        self.a, self.b, self.c = (checks.number("a constant", value) for value in (a, b, c))

    def _stem(self) -> str:
        return self.function

    def _constants(self) -> tuple[float, ...]:
        return self.a, self.b, self.c
