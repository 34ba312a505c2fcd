"""Softmax, and the layers that say how a network's output is trained."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from timlcy._primitives import softmax
from timlcy._primitives.views import NHWC
from timlcy._support import checks, limits
from timlcy.layers._base import Bounds, Effect, Layer, axis_of, channels_of

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.views import View
    from timlcy._support.types import Shape
    from timlcy.layers._base import Node


class Softmax(Layer):
    """Probabilities along `axis`, by default over each pixel's channels; with `log`, their logs."""

    _effect = Effect.NORMALISE

    def __init__(self, axis: int = 1, *, log: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self.axis = checks.integer("axis", axis, -limits.RANK, limits.RANK)
        self.log = bool(log)

    def _shape(self, *inputs: Shape) -> Shape:
        axis_of(self.axis, inputs[0])
        return inputs[0]

    def _axes(self, x: Shape) -> set[int]:
        return {axis_of(self.axis, x)}

    def _on_nchw(self) -> Layer | None:
        return self._changed(axis=NHWC[self.axis])

    def _bounds(self, shapes: Sequence[Shape], inputs: Iterator[Bounds]) -> Bounds:
        return (-math.inf, 0) if self.log else (0, 1)

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return softmax.softmax(builder, inputs[0], axis_of(self.axis, node.shape), self.log)


class _Cost(Layer):
    _effect = Effect.COST

    def __init__(self, *, weight: float = 1, name: str | None = None) -> None:
        super().__init__(name=name)
        self.weight = checks.number("weight", weight)

    def _axes(self, x: Shape) -> set[int]:
        return set(range(1, len(x)))  # Its targets have a sample along axis 0.


class SoftmaxCost(_Cost):
    """Predicts as Softmax does, and trains by cross-entropy on one label a pixel.

    `weight` is its share of the loss, where a network has several outputs.
    """

    def _shape(self, *inputs: Shape) -> Shape:
        channels_of(inputs[0])
        return inputs[0]

    def _nominal_bytes(self, shape: Shape, batch: int, level: int) -> tuple[int, int, int]:
        pixels = math.prod(shape[2:])
        return 4 * batch * (pixels * (shape[1] + 2) + 1), 0, 4 * batch * pixels

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return softmax.softmax(builder, inputs[0], 1, False)


class SquaredErrorCost(_Cost):
    """Predicts its input unchanged, and trains by the mean squared error from real targets."""

    def _nominal_bytes(self, shape: Shape, batch: int, level: int) -> tuple[int, int, int]:
        return 4 * batch, 0, 4 * batch * math.prod(shape)

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return inputs[0]
