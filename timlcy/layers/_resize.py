"""Resizing, with ONNX's rules for where each output sample falls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._primitives import int8, resampling
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, ShapeError
from timlcy.layers._base import Effect, Layer

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from timlcy._primitives.builder import Builder
    from timlcy._primitives.quantization import Quantization
    from timlcy._primitives.views import View
    from timlcy._support.types import Shape
    from timlcy.layers._base import Node

_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
)
_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


class Resize(Layer):
    """Resizes a map to `size`, or by `scale`. `mode` is "nearest", "bilinear" or "bicubic".

    The defaults are those of PyTorch's `interpolate`; the other arguments are ONNX's attributes.
    A size or scale with other than two entries applies to that many last axes. Given both, `size`
    sets the output and `scale` the spacing of its samples.
    """

    _effect = Effect.RESAMPLE

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale: float | Sequence[float] | None = None,
        mode: str = "nearest",
        *,
        coordinates: str | None = None,
        rounding: str = "floor",
        cubic: float = -0.75,
        exclude_outside: bool = False,
        antialias: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.size = None if size is None else checks.integers("size", _for_each_axis(size))
        factors = () if scale is None else _for_each_axis(scale)
        self.scale = tuple(checks.number("scale", factor, 1e-6, 1e6) for factor in factors)
        if not (self.size or self.scale):
            raise ArgumentError("Resize needs a size or a scale")
        if self.size and self.scale and len(self.size) != len(self.scale):
            raise ArgumentError("Resize needs as many sizes as scales")
        self.mode = checks.choice("mode", mode, ("nearest", "bilinear", "bicubic"))
        usual = "asymmetric" if mode == "nearest" else "half_pixel"
        self.coordinates = checks.choice("coordinates", coordinates or usual, _COORDINATES)
        self.rounding = checks.choice("rounding", rounding, _ROUNDINGS)
        self.cubic = checks.number("cubic", cubic, -100, 100)
        self.exclude_outside, self.antialias = bool(exclude_outside), bool(antialias)
        # The size that a scale gives can differ by one between PyTorch, which multiplies in
        # float64, and ONNX's runtimes. Importers clear this, as do files that do not record it.
        self._in_float64 = True

    def _settings(self) -> dict[str, Any]:
        # Both precisions agree on sixteenths, so the usual scales are saved as they always were.
        matters = self._in_float64 and any(16 * factor % 1 for factor in self.scale)
        return super()._settings() | ({"in_float64": True} if matters else {})

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Resize:
        layer = cls(**{key: value for key, value in settings.items() if key != "in_float64"})
        layer._in_float64 = bool(settings.get("in_float64"))
        return layer

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        count = len(self.size or self.scale)
        if count > len(x):
            raise ShapeError(f"it resizes {count} axes")
        precision = np.float64 if self._in_float64 else np.float32
        scaled = (int(precision(s) * precision(n)) for s, n in zip(self.scale, x[-count:]))
        return (*x[:-count], *(self.size or scaled))

    def _axes(self, x: Shape) -> set[int]:
        return set(range(len(x) - len(self.size or self.scale), len(x)))

    @property
    def _only_selects(self) -> bool:
        return self.mode == "nearest"

    def _has_int8_arithmetic(self, y: Shape, *inputs: Shape) -> bool:
        on_a_map = len(y) == 4 and y[:2] == inputs[0][:2]
        plain = self.mode != "bicubic" and not self.antialias and set(self.scale[:-2]) <= {1}
        return on_a_map and plain and len(self.size or self.scale) >= 2

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        # Last axis first, so that the larger pass of an enlargement moves whole rows.
        for axis in range(-1, -len(self.size or self.scale) - 1, -1):
            if self._changes(axis, inputs[0].shape, node.shape):
                taps, weights = self._taps_along(axis, inputs[0].shape, node.shape)
                x = resampling.resample(builder, x, axis % len(x.shape), taps, weights)
        return x

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        (x,) = inputs
        if not (target and self._has_int8_arithmetic(node.shape, x.shape)):
            return None
        taps = [self._taps_along(axis, x.shape, node.shape) for axis in (-2, -1)]
        return int8.pooling.interpolate(builder, x, taps, target)

    def _scale_along(self, axis: int, x: Shape, y: Shape) -> float:
        return self.scale[axis] if self.scale else y[axis] / x[axis]

    def _changes(self, axis: int, x: Shape, y: Shape) -> bool:
        shifts = self.coordinates == "tf_half_pixel_for_nn"
        return x[axis] != y[axis] or self._scale_along(axis, x, y) != 1 or shifts

    def _taps_along(self, axis: int, x: Shape, y: Shape) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each output's sources along an axis, counted from the end, and their weights."""
        if not self._changes(axis, x, y):
            return np.arange(y[axis])[:, None], np.ones((y[axis], 1))
        return self._taps(x[axis], y[axis], self._scale_along(axis, x, y))

    def _positions(self, old: int, new: int, scale: float) -> NDArray[Any]:
        index = np.arange(new, dtype=np.float64)
        if self.coordinates == "align_corners":
            return index * (old - 1) / max(new - 1, 1)
        if self.coordinates == "pytorch_half_pixel" and new == 1:
            return index
        if self.coordinates == "asymmetric":
            return index / scale
        centres = (index + 0.5) / scale
        if self.coordinates == "half_pixel_symmetric":
            centres += (old - new / scale) / 2
        return centres if self.coordinates == "tf_half_pixel_for_nn" else centres - 0.5

    def _taps(self, old: int, new: int, scale: float) -> tuple[NDArray[Any], NDArray[Any]]:
        stretch = min(scale, 1) if self.antialias else 1
        radius = math.ceil((2 if self.mode == "bicubic" else 1) / stretch)
        resampling.check_table_size(new, 2 * radius)
        positions = self._positions(old, new, scale)[:, None]
        if self.mode == "nearest":
            return np.clip(self._nearest(positions), 0, old - 1), np.ones((new, 1))
        taps = np.floor(positions) + np.arange(1 - radius, radius + 1)
        weights = self._kernel(np.abs(taps - positions) * stretch)
        if self.exclude_outside:
            weights = weights * ((taps >= 0) & (taps < old))
        total = weights.sum(1, keepdims=True)
        return np.clip(taps, 0, old - 1), weights / np.where(total == 0, 1, total)

    def _nearest(self, positions: NDArray[Any]) -> NDArray[Any]:
        # A position that is whole or half in exact arithmetic must not fall to either side.
        halves = np.round(2 * positions) / 2
        exact = np.abs(positions - halves) <= 1e-7 * (1 + np.abs(positions))
        positions = np.where(exact, halves, positions)
        if self.rounding in ("floor", "round_prefer_ceil"):
            return np.floor(positions + (self.rounding != "floor") / 2)
        return np.ceil(positions - (self.rounding != "ceil") / 2)

    def _kernel(self, distance: NDArray[Any]) -> NDArray[Any]:
        if self.mode == "bilinear":
            return np.maximum(1 - distance, 0)
        near = ((self.cubic + 2) * distance - (self.cubic + 3)) * distance**2 + 1
        far = self.cubic * (distance - 1) * (distance - 2) ** 2
        return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _for_each_axis(value: Any) -> Any:
    return value if isinstance(value, Sequence | np.ndarray) else (value, value)
