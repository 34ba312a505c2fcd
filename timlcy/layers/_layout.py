"""Layers that move values without changing them. Most cost nothing: they give a new view."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from timlcy._primitives import int8, movement, resampling
from timlcy._primitives.views import NHWC, broadcast_shape
from timlcy._support import checks, limits
from timlcy._support.errors import ArgumentError, ShapeError
from timlcy.layers._base import Bounds, Effect, Layer, axis_of, channels_of, require_map

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.quantization import Quantization
    from timlcy._primitives.views import View
    from timlcy._support.types import Array, Shape
    from timlcy.layers._base import Node
    from timlcy.layers._conv import Sides

NCHW = (0, 3, 1, 2)  # The transpose that takes an NHWC map to NCHW.


class _Moving(Layer):
    """A layer that moves values. Unless a subclass says otherwise, it moves int8 ones alike."""

    _effect = Effect.MOVE

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        return self._lower(builder, node, *inputs)


class _Reshaping(_Moving):
    """Gives the same values in the same order, perhaps in another shape."""

    _effect = Effect.RESHAPE

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return movement.reshape(builder, inputs[0], node.shape)


class Identity(_Reshaping):
    """For importers: another name for a tensor."""

    def _on_nchw(self) -> Layer | None:
        return self


class Flatten(_Reshaping):
    """Makes each sample a vector, in NCHW order."""

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        channels_of(x)
        return (x[0], math.prod(x[1:]))


class Reshape(_Reshaping):
    """For importers. `shape` is whole; 0 keeps the input's size there, and -1 takes the rest."""

    def __init__(self, shape: Sequence[int], *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.shape = checks.integers("shape", shape, -1)

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        sizes = [x[i] if size == 0 and i < len(x) else size for i, size in enumerate(self.shape)]
        if sizes.count(-1) == 1 and 0 not in sizes:
            sizes[sizes.index(-1)] = math.prod(x) // -math.prod(sizes)
        if math.prod(sizes) != math.prod(x):
            raise ShapeError(f"its {math.prod(x)} values cannot take the shape {self.shape}")
        return tuple(sizes)


class Transpose(_Moving):
    """For importers: as numpy.transpose."""

    def __init__(self, axes: Sequence[int], *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.axes = checks.integers("axes", axes, 0, limits.RANK)

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        if sorted(self.axes) != list(range(len(x))):
            raise ShapeError(f"{self.axes} must name each of its {len(x)} axes once")
        return tuple(x[axis] for axis in self.axes)

    def _axes(self, x: Shape) -> set[int]:
        return set()

    def _axis_after(self, axis: int, x: Shape, y: Shape) -> int:
        return self.axes.index(axis)

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return inputs[0].transpose(self.axes)


class _AlongAxis(_Moving):
    def __init__(self, axis: int = 1, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.axis = checks.integer("axis", axis, -limits.RANK, limits.RANK)

    def _resized(self, x: Shape, size: int) -> Shape:
        axis = axis_of(self.axis, x)
        return (*x[:axis], size, *x[axis + 1 :])

    def _axes(self, x: Shape) -> set[int]:
        return {axis_of(self.axis, x)}

    def _on_nchw(self) -> Layer | None:
        return self._changed(axis=NHWC[self.axis])


class Slice(_AlongAxis):
    """For importers: `start:stop:step` along one axis, by Python's rules."""

    def __init__(
        self,
        axis: int,
        start: int | None,
        stop: int | None,
        step: int = 1,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(axis, name=name)
        self.start, self.stop, self.step = (
            None if value is None else checks.integer("a slice's bound", value, -(2**63), 2**63)
            for value in (start, stop, step)
        )
        if not self.step:
            raise ArgumentError("a slice's step cannot be 0")

    def _picks(self, x: Shape) -> range:
        return range(x[axis_of(self.axis, x)])[self.start : self.stop : self.step]

    def _shape(self, *inputs: Shape) -> Shape:
        return self._resized(inputs[0], len(self._picks(inputs[0])))

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        return x.slice(axis_of(self.axis, x.shape), self._picks(x.shape))


class Gather(_AlongAxis):
    """For importers: the entries at fixed `indices` along one axis."""

    def __init__(self, axis: int, indices: Sequence[int], *, name: str | None = None) -> None:
        super().__init__(axis, name=name)
        self.indices = checks.integers("indices", indices, -(2**31))

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        size = x[axis_of(self.axis, x)]
        if any(not -size <= index < size for index in self.indices):
            raise ShapeError(f"an index lies outside the {size} entries of axis {self.axis}")
        return self._resized(x, len(self.indices))

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        axis = axis_of(self.axis, x.shape)
        return resampling.pick(builder, x, axis, np.array(self.indices) % x.shape[axis])

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        return None


class Concat(_AlongAxis):
    """Joins its inputs along `axis`, by default the channels."""

    _arity = None

    def _shape(self, *inputs: Shape) -> Shape:
        if len({self._resized(shape, 0) for shape in inputs}) > 1:
            raise ShapeError(f"its inputs may differ only along axis {self.axis}")
        return self._resized(inputs[0], sum(shape[self.axis] for shape in inputs))

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return movement.concatenate(builder, inputs, axis_of(self.axis, node.shape), node.shape)

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        return self._lower(builder, node, *inputs) if target else None


class Expand(_Moving):
    """For importers: broadcasts its input against `shape`."""

    def __init__(self, shape: Sequence[int], *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.shape = checks.integers("shape", shape)

    def _shape(self, *inputs: Shape) -> Shape:
        return broadcast_shape([inputs[0], self.shape])

    def _axes(self, x: Shape) -> set[int]:
        return set()

    def _axis_after(self, axis: int, x: Shape, y: Shape) -> int:
        return axis + len(y) - len(x)

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        return movement.expand(builder, inputs[0], node.shape)


class _Padding(_Moving):
    def __init__(self, mode: str, value: float, name: str | None) -> None:
        super().__init__(name=name)
        self.mode = checks.choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
        self.value = checks.number("value", value)

    def _margins(self, x: Shape) -> list[tuple[int, int]]:
        raise NotImplementedError

    def _shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        return tuple(size + sum(margin) for size, margin in zip(x, self._margins(x)))

    def _axes(self, x: Shape) -> set[int]:
        return {axis for axis, margin in enumerate(self._margins(x)) if any(margin)}

    def _bounds(self, shapes: Sequence[Shape], inputs: Iterator[Bounds]) -> Bounds:
        low, high = next(inputs)
        is_filled = self.mode == "constant"
        return (min(low, self.value), max(high, self.value)) if is_filled else (low, high)

    @property
    def _only_selects(self) -> bool:
        return self.mode != "constant" or self.value == 0

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        margins = self._margins(x.shape)
        if self.mode == "constant":
            return movement.pad(builder, x, margins, self.value)
        for axis, margin in enumerate(margins):
            if any(margin):
                x = resampling.pick(builder, x, axis, self._picks(x.shape[axis], margin))
        return x

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        if not target:
            return None
        x = int8.elementwise.rounded(builder, inputs[0], target)
        if self.mode == "constant":
            return self._lower(builder, node, x)
        margins = self._margins(x.shape)
        if len(margins) != 4 or any(margins[0] + margins[1]):
            return None
        picks = [self._picks(*side)[:, None] for side in zip(x.shape[2:], margins[2:])]
        return int8.pooling.interpolate(builder, x, [(p, np.ones(p.shape)) for p in picks], target)

    def _picks(self, size: int, margin: tuple[int, int]) -> Array:
        """For a mode that repeats the input, the source of each entry along one axis."""
        resampling.check_table_size(size + sum(margin), 1)
        return np.pad(np.arange(size), margin, self.mode)  # type: ignore[call-overload]


class Pad(_Padding):
    """Adds a border to a map. `mode` is "constant", "reflect", "edge" or "wrap"."""

    def __init__(
        self, pad: Sides, mode: str = "constant", value: float = 0, *, name: str | None = None
    ) -> None:
        super().__init__(mode, value, name)
        self.pad = checks.sides("pad", pad)

    def _margins(self, x: Shape) -> list[tuple[int, int]]:
        require_map(x)
        top, left, bottom, right = self.pad
        return [(0, 0), (0, 0), (top, bottom), (left, right)]


class PadAxes(_Padding):
    """For importers: adds `before[i]` and `after[i]` entries to each axis i."""

    def __init__(
        self,
        before: Sequence[int],
        after: Sequence[int],
        mode: str = "constant",
        value: float = 0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(mode, value, name)
        self.before = checks.integers("before", before, 0, limits.EXTENT)
        self.after = checks.integers("after", after, 0, limits.EXTENT)

    def _margins(self, x: Shape) -> list[tuple[int, int]]:
        if not len(self.before) == len(self.after) == len(x):
            raise ShapeError(f"it needs padding for each of {len(x)} axes")
        return list(zip(self.before, self.after))

    def _on_nchw(self) -> Layer | None:
        before, after = ([side[axis] for axis in NCHW] for side in (self.before, self.after))
        return self._changed(before=before, after=after)
