"""Dropout."""

from __future__ import annotations

from typing import TYPE_CHECKING

from timlcy._primitives import movement, random
from timlcy._support import checks
from timlcy.layers._base import Effect, Layer

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.quantization import Quantization
    from timlcy._primitives.views import View
    from timlcy._support.types import Shape
    from timlcy.layers._base import Node


class Dropout(Layer):
    """While training, zeroes each value with probability `prob` and scales the others up."""

    _effect = Effect.RESHAPE

    def __init__(self, prob: float = 0.5, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.prob = checks.fraction("dropout's probability", prob)

    def _on_nchw(self) -> Layer | None:
        return self

    @property
    def _passes_rounding(self) -> bool:
        return False  # It scales its input while training.

    def _nominal_bytes(self, shape: Shape, batch: int, level: int) -> tuple[int, int, int]:
        return (0, 0, 0) if level == 3 else super()._nominal_bytes(shape, batch, level)

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        if builder.training:
            return random.dropout(builder, x, self.prob)
        return x if builder.rules.folds else movement.copy(builder, x, x.order)

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        return None if builder.training else self._lower(builder, node, *inputs)
