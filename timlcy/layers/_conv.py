"""Layers that multiply by a weight matrix."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from timlcy._primitives import convolution, int8, movement
from timlcy._primitives.window import Window
from timlcy._support import checks
from timlcy._support.errors import ShapeError
from timlcy.layers._base import Effect, Layer, Parameter, channels_of, require_map

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.quantization import Quantization
    from timlcy._primitives.views import View
    from timlcy._support.types import Shape
    from timlcy.layers._base import Node

Size = int | tuple[int, int]
Sides = Size | tuple[int, int, int, int]


def _weight_and_bias(shape: Shape, fan_in: int, outputs: int, bias: bool) -> dict[str, Parameter]:
    weight = {"weight": Parameter(shape, fan_in=fan_in)}
    return weight | {"bias": Parameter((outputs,))} if bias else weight


class Conv(Layer):
    """Convolution, with weights OIHW. `pad` may also be (top, left, bottom, right)."""

    _effect = Effect.MULTIPLY
    _has_integer_weights = True

    def __init__(
        self,
        channels: int,
        window: Size,
        stride: Size = 1,
        pad: Sides = 0,
        groups: int = 1,
        dilation: Size = 1,
        *,
        bias: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.channels = checks.integer("channels", channels)
        self.window = checks.pair("window", window)
        self.stride = checks.pair("stride", stride)
        self.pad = checks.sides("pad", pad)
        self.groups = checks.integer("groups", groups)
        self.dilation = checks.pair("dilation", dilation)
        self.bias = bool(bias)

    @property
    def _window(self) -> Window:
        return Window(self.window, self.stride, self.pad, self.dilation)

    def _check_groups(self, x: Shape) -> None:
        if require_map(x)[1] % self.groups or self.channels % self.groups:
            raise ShapeError(
                f"{self.groups} groups must divide both its {x[1]} input channels "
                f"and its {self.channels} output channels"
            )

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        self._check_groups(x)
        return (x[0], self.channels, *self._window.positions(x[2:]))

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        shape = (self.channels, inputs[0][1] // self.groups, *self.window)
        return _weight_and_bias(shape, math.prod(shape[1:]), self.channels, self.bias)

    def _axes(self, x: Shape) -> set[int]:
        return {1, 2, 3}

    def _unpadded(self, builder: Builder, x: View) -> tuple[View, Window]:
        """Folds a border of zeros around x into the window. Returns the inner map and window."""
        x, pad = movement.without_zero_border(builder, x)
        return x, self._window._replace(pad=checks.sides("pad", map(sum, zip(self.pad, pad))))

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        x, window = self._unpadded(builder, inputs[0])
        return convolution.convolve(builder, x, node.shape, node.parameters, window, self.groups)

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        if not (node.int8_weights and self._has_integer_weights):
            return None
        names, symmetric = node.parameters, node.int8_weights == "symmetric"
        shape = (self.channels, inputs[0].shape[1] // self.groups, *self.window)
        filter = convolution.Filter(names["weight"], shape, self.groups, names.get("bias"))
        if filter.is_depthwise and not target:
            return None
        x, window = self._unpadded(builder, inputs[0])
        return int8.convolution.convolve(builder, x, node.shape, filter, window, symmetric, target)


class ConvTranspose(Conv):
    """Transposed convolution, with weights (in, out / groups, rows, columns) as in PyTorch.

    `pad` is cut from the output, and `output_pad` is added to its bottom and right.
    """

    _has_integer_weights = False

    def __init__(
        self,
        channels: int,
        window: Size,
        stride: Size = 1,
        pad: Sides = 0,
        groups: int = 1,
        dilation: Size = 1,
        *,
        output_pad: Size = 0,
        bias: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(channels, window, stride, pad, groups, dilation, bias=bias, name=name)
        self.output_pad = checks.pair("output_pad", output_pad, 0)

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        self._check_groups(x)
        rows, columns = (
            (x[2 + axis] - 1) * self.stride[axis]
            + self._window.reach(axis)
            + self.output_pad[axis]
            - sum(self.pad[axis::2])
            for axis in (0, 1)
        )
        return (x[0], self.channels, rows, columns)

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        channels = inputs[0][1]
        shape = (channels, self.channels // self.groups, *self.window)
        taps = max(math.prod(self.window) // math.prod(self.stride), 1)
        return _weight_and_bias(shape, taps * channels // self.groups, self.channels, self.bias)

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return convolution.convolve_transposed(
            builder, inputs[0], node.shape, node.parameters, self._window, self.groups
        )


class Linear(Layer):
    """A fully connected layer, with weights (out, in). It flattens its input in NCHW order."""

    _effect = Effect.MULTIPLY
    _has_integer_weights = True

    def __init__(self, width: int, *, bias: bool = True, name: str | None = None) -> None:
        super().__init__(name=name)
        self.width = checks.integer("width", width)
        self.bias = bool(bias)

    def _shape(self, *inputs: Shape) -> Shape:
        channels_of(inputs[0])
        return (inputs[0][0], self.width)

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        depth = math.prod(inputs[0][1:])
        return _weight_and_bias((self.width, depth), depth, self.width, self.bias)

    def _axes(self, x: Shape) -> set[int]:
        return set(range(1, len(x)))

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        x = movement.before_flattening(builder, inputs[0])
        return convolution.connect_fully(builder, x, self.width, node.parameters)

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        if not node.int8_weights:
            return None
        x, names = movement.before_flattening(builder, inputs[0]), node.parameters
        symmetric = node.int8_weights == "symmetric"
        return int8.convolution.connect_fully(builder, x, self.width, names, symmetric, target)
