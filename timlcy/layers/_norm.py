"""Normalising layers."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from timlcy._primitives import elementwise, normalisation, reduction
from timlcy._support import checks, limits
from timlcy._support.errors import ShapeError
from timlcy.layers._arithmetic import scale_and_shift
from timlcy.layers._base import Effect, Layer, Parameter, channels_of, require_map
from timlcy.layers._pool import AveragePool

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.views import View
    from timlcy._support.types import Shape
    from timlcy.layers._base import Node


class BatchNorm(Layer):
    """Normalises each channel: by the batch while it trains, else by its running statistics.

    These, "mean" and "variance", move `momentum` of the way to each batch's, as in PyTorch.
    Without `affine` it has no weight and bias. With `batch_statistics=False` it always uses, and
    never changes, the running ones.
    """

    _effect = Effect.AFFINE

    def __init__(
        self,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
        *,
        affine: bool = True,
        batch_statistics: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.epsilon = checks.number("epsilon", epsilon, 0)
        self.momentum = checks.number("momentum", momentum, 0, 1)
        self.affine, self.batch_statistics = bool(affine), bool(batch_statistics)

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        shape = (channels_of(inputs[0]),)
        learnt = {"weight": Parameter(shape, 1.0), "bias": Parameter(shape)} if self.affine else {}
        return learnt | {
            "mean": Parameter(shape, trainable=False),
            "variance": Parameter(shape, 1.0, trainable=False),
        }

    @property
    def _tracks_statistics(self) -> bool:
        return self.batch_statistics

    def _axes(self, x: Shape) -> set[int]:
        return {1}

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        learns = self.batch_statistics and builder.training and node.name not in builder.frozen
        return normalisation.batch_norm(
            builder, inputs[0], node.parameters, self.epsilon, self.momentum if learns else None
        )


class InstanceNorm(Layer):
    """Normalises each channel of each sample by its own mean and variance, then scales it."""

    _effect = Effect.NORMALISE

    def __init__(self, epsilon: float = 1e-5, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.epsilon = checks.number("epsilon", epsilon, 0)

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        shape = (channels_of(inputs[0]),)
        return {"weight": Parameter(shape, 1.0), "bias": Parameter(shape)}

    def _axes(self, x: Shape) -> set[int]:
        return set(range(1, len(x)))

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        axes, share = range(2, len(x.shape)), 1 / math.prod(x.shape[2:])
        mean = reduction.reduce(builder, "sum", builder.keep(x), axes, share)
        centred = builder.keep(elementwise.binary(builder, "subtract", x, mean))
        squares = elementwise.unary(builder, "power", centred, 1, 0, 2)
        variance = reduction.reduce(builder, "sum", squares, axes, share)
        factor = elementwise.unary(builder, "power", variance, 1, self.epsilon, -0.5)
        normal = elementwise.binary(builder, "multiply", centred, factor)
        return scale_and_shift(builder, node, normal)


class LRN(Layer):
    """Local response normalisation: x / (bias + alpha * mean of the squares nearby) ** beta.

    Nearby are `size` channels or, with `within`, size x size pixels of the same channel.
    """

    _effect = Effect.NORMALISE

    def __init__(
        self,
        size: int = 5,
        alpha: float = 1e-4,
        beta: float = 0.75,
        bias: float = 1,
        *,
        within: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.size = checks.integer("size", size, 1, limits.EXTENT)
        self.alpha = checks.number("alpha", alpha)
        self.beta = checks.number("beta", beta)
        self.bias = checks.number("bias", bias)
        self.within = bool(within)

    def _shape(self, *inputs: Shape) -> Shape:
        if self.within and self.size % 2 == 0:
            raise ShapeError(f"within a channel the size must be odd, got {self.size}")
        return require_map(inputs[0])

    def _axes(self, x: Shape) -> set[int]:
        return {2, 3} if self.within else {1}

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        x = builder.keep(inputs[0])
        squares = elementwise.unary(builder, "power", x, 1, 0, 2)
        if self.within:
            nearby = AveragePool(self.size, 1, self.size // 2)._lower(builder, node, squares)
            alpha = self.alpha
        else:
            nearby = normalisation.sum_channels(builder, squares, self.size)
            alpha = self.alpha / self.size
        factor = elementwise.unary(builder, "power", nearby, alpha, self.bias, -self.beta)
        return elementwise.binary(builder, "multiply", x, factor)
