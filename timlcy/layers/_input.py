"""The first layer of every network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from timlcy._primitives import elementwise, random
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, ShapeError
from timlcy.layers._base import Effect, Layer, Parameter, Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from timlcy._primitives.builder import Builder
    from timlcy._primitives.views import View
    from timlcy._support.types import DType, Floats, Shape
    from timlcy.layers._base import Node


class Input(Layer, Tensor):
    """Computes `(x - mean) * scale` on samples of `shape`, usually (channels, rows, columns).

    The mean is one value a channel or a whole image; the scale is one value, or one a channel.
    Training takes a random `crop` and, with `mirror`, flips half of the samples. Predicting takes
    the centre. With `channels_last`, the channels of the mean and scale are the last axis.
    """

    _effect = Effect.SOURCE
    _arity = 0

    def __init__(
        self,
        shape: Sequence[int],
        mean: ArrayLike | None = None,
        scale: float | Sequence[float] = 1,
        *,
        crop: int | tuple[int, int] | None = None,
        mirror: bool = False,
        channels_last: bool = False,
        name: str | None = None,
    ) -> None:
        Layer.__init__(self, name="input" if name is None else name)
        Tensor.__init__(self, self, ())
        self.shape = checks.integers("the input's shape", shape)
        scales = checks.real_array("scale", scale).ravel().tolist()
        self.scale = tuple(checks.number("scale", value) for value in scales)
        self.crop = None if crop is None else checks.pair("crop", crop)
        self.mirror, self.channels_last = bool(mirror), bool(channels_last)
        if (self.crop or self.mirror) and (len(self.shape) != 3 or channels_last):
            raise ArgumentError("crop and mirror need an input of (channels, rows, columns)")
        self._batch = 1  # Importers raise it for a graph that mixes samples.
        # For a file whose input is bytes: their type. The layer's annotation says what they mean.
        self._integers: DType | None = None
        self._mean = None if mean is None else self._as_mean(mean)
        self._mean_shape = None if self._mean is None else self._mean.shape

    @property
    def _channels(self) -> int:
        return self.shape[-1 if self.channels_last else 0] if self.shape else 1

    def _as_mean(self, mean: ArrayLike) -> Floats:
        values = checks.real_array("mean", mean).astype(np.float32)
        if values.size in (1, self._channels):
            return np.resize(values, self._channels)
        same = values.squeeze().shape == tuple(size for size in self.shape if size > 1)
        return values.reshape(self.shape) if same else values

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings() | {"batch": self._batch, "mean_shape": self._mean_shape}
        return settings | ({"integers": self._integers} if self._integers else {})

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Input:
        settings = dict(settings)
        batch, mean_shape = settings.pop("batch"), settings.pop("mean_shape")
        integers = settings.pop("integers", None)
        layer = cls(**settings)
        if integers is not None:
            layer._integers = cast("DType", checks.choice("integers", integers, ("int8", "uint8")))
        layer._batch = checks.integer("batch", batch)
        layer._mean_shape = mean_shape and checks.integers("the mean's shape", mean_shape)
        return layer

    def _shape(self, *inputs: Shape) -> Shape:
        if self._mean_shape not in (None, (self._channels,), self.shape):
            raise ShapeError(
                f"the mean must be one value a channel ({self._channels}) or a whole image "
                f"{self.shape}, got shape {self._mean_shape}"
            )
        if len(self.scale) not in (1, self._channels):
            raise ShapeError(
                f"the scale must be one value or one a channel ({self._channels}), "
                f"got {len(self.scale)}"
            )
        if not self.crop:
            return (self._batch, *self.shape)
        if self.crop[0] > self.shape[1] or self.crop[1] > self.shape[2]:
            raise ShapeError(f"the crop {self.crop} must fit in the image {self.shape[1:]}")
        return (self._batch, self.shape[0], *self.crop)

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        if self._mean_shape is None:
            return {}
        value = 0.0 if self._mean is None else self._mean
        return {"mean": Parameter(self._mean_shape, value, trainable=False)}

    def _nominal_bytes(self, shape: Shape, batch: int, level: int) -> tuple[int, int, int]:
        return super()._nominal_bytes(shape, batch, level)[0], 0, 0

    def _broadcast_shape(self, shape: Shape) -> Shape:
        """How a mean or scale of this shape lines up with a batch."""
        ones = (1,) * (len(self.shape) - len(shape))
        return (1, *ones, *shape) if self.channels_last else (1, *shape, *ones)

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        x = builder.new_input((self._batch, *self.shape))
        if self._mean_shape:
            mean = builder.parameter(
                node.parameters["mean"], self._broadcast_shape(self._mean_shape)
            )
            x = elementwise.binary(builder, "subtract", x, mean)
        if len(self.scale) > 1:
            scale = np.array(self.scale, np.float32)
            factors = builder.table(scale.reshape(self._broadcast_shape(scale.shape)))
            x = elementwise.binary(builder, "multiply", x, factors)
        elif self.scale != (1,):
            x = elementwise.unary(builder, "affine", x, self.scale[0], 0)
        if self.crop or self.mirror:
            x = random.crop(builder, x, node.shape, self.mirror)
        return x
