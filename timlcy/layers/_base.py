"""The contract of every layer: its shapes and parameters, what it is, and how it is computed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from timlcy._storage.sources import Filler, InMemory, Source
from timlcy._support.errors import ArgumentError, ShapeError
from timlcy._support.types import Floats, Shape

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.quantization import Quantization
    from timlcy._primitives.views import View

# A layer's class name and its constructor's arguments are what a .timlcy file records.
KINDS: dict[str, type[Layer]] = {}

Bounds = tuple[float, float]  # The least and the greatest value.
UNBOUNDED: Bounds = -math.inf, math.inf


class Effect(Enum):
    """What a layer does to its inputs when it predicts. Passes go by this, and list no layers."""

    SOURCE = auto()  # It has no input.
    RESHAPE = auto()  # It gives the same values in the same order.
    MOVE = auto()  # It reorders, picks, repeats, joins or pads values.
    ELEMENTWISE = auto()  # It applies a function to each value alone.
    AFFINE = auto()  # It scales and shifts each channel.
    COMBINE = auto()  # It joins its inputs value by value, which broadcast as in NumPy.
    RESAMPLE = auto()  # Each output is a blend or a choice of nearby values.
    REDUCE = auto()  # It sums or ranks whole axes.
    NORMALISE = auto()  # It scales each value by statistics of the values around it.
    MULTIPLY = auto()  # It multiplies by a matrix of weights.
    COST = auto()  # It says how an output is trained.


class Parameter(NamedTuple):
    shape: Shape
    value: float | Floats = 0.0
    fan_in: int = 0  # Where given, the initial values are random.
    trainable: bool = True

    def initial_values(self, rectified: bool) -> Source:
        if self.fan_in:
            # Keeps the signal's variance, of which a rectifier removes half.
            return Filler(self.shape, 0, math.sqrt((6 if rectified else 3) / self.fan_in))
        if isinstance(self.value, float):
            return Filler(self.shape, self.value)
        return InMemory(self.value)


class Node(NamedTuple):
    """One use of a layer. Its one output goes by the node's name."""

    name: str
    layer: Layer
    inputs: tuple[str, ...]
    shape: Shape
    parameters: dict[str, str]  # From the layer's roles, such as "weight", to names in the store.
    quantization: Quantization | None = None  # Its output is rounded to these bytes.
    # Its weights multiply as int8: "symmetric", or "asymmetric" if they may have zero points.
    int8_weights: str | None = None


class Tensor:
    """A layer's output while a network is being described. `a + b` and `a * b` join two."""

    _serials = itertools.count()

    def __init__(self, layer: Layer, inputs: tuple[Tensor, ...]) -> None:
        self._layer, self._inputs, self._serial = layer, inputs, next(self._serials)

    def __add__(self, other: Tensor) -> Tensor:
        return KINDS["Add"]()(self, other)

    def __mul__(self, other: Tensor) -> Tensor:
        return KINDS["Multiply"]()(self, other)


class Layer:
    """Base of all layers. Using one layer object twice shares its weights."""

    _arity: ClassVar[int | None] = 1  # None is any number from one up.
    _effect: ClassVar[Effect]
    _rectifies: ClassVar[bool] = False  # The weights before it start larger, as for a ReLU.
    _has_integer_weights: ClassVar[bool] = False  # It has kernels that multiply by int8 weights.

    def __init_subclass__(cls) -> None:
        if not cls.__name__.startswith("_"):
            KINDS.setdefault(cls.__name__, cls)

    def __init__(self, *, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise ArgumentError(f"a layer's name must be text, got {name!r}")
        self.name = name

    def __call__(self, *inputs: Tensor) -> Tensor:
        for source in inputs:
            if not isinstance(source, Tensor):
                raise ArgumentError(
                    f"{self!r} must be called on an Input or on the result of calling another "
                    f"layer, got {type(source).__name__}. To compute, use Network.predict."
                )
        return Tensor(self, inputs)

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self._settings().items())
        return f"{type(self).__name__}({settings})"

    def _stem(self) -> str:
        return type(self).__name__.lower()

    def _settings(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "name" and not k.startswith("_")}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Layer:
        return cls(**settings)

    def _changed(self, **settings: Any) -> Layer:
        """A copy with these settings replaced."""
        return self._from_settings(self._settings() | settings)

    def _check_arity(self, count: int) -> None:
        if count != (max(count, 1) if self._arity is None else self._arity):
            raise ShapeError(f"it takes {self._arity or 'one or more'} input(s), got {count}")

    def _shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def _parameters(self, *inputs: Shape) -> dict[str, Parameter]:
        return {}

    @property
    def _tracks_statistics(self) -> bool:
        """Whether training changes it by other means than a gradient."""
        return False

    def _axes(self, x: Shape) -> set[int]:
        """The axes of an input along which it moves, combines or tells apart values.

        Along any other axis, each entry is computed alone and in the same way.
        """
        return set(range(len(x)))

    def _axis_after(self, axis: int, x: Shape, y: Shape) -> int:
        """Where an axis of input x, which is not one of `_axes`, lies in the output y."""
        return axis

    def _on_nchw(self) -> Layer | None:
        """For a layer on an NHWC map, the layer that does the same to an NCHW one, if any does."""
        return None

    def _bounds(self, shapes: Sequence[Shape], inputs: Iterator[Bounds]) -> Bounds:
        """The bounds of its output, from the shapes and bounds of its inputs."""
        if self._effect not in (Effect.RESHAPE, Effect.MOVE):
            return UNBOUNDED
        lows, highs = zip(*inputs)
        return min(lows), max(highs)

    @property
    def _clamp(self) -> Bounds | None:
        """The bounds to which it clips its input, if that is all that it does."""
        return None

    @property
    def _only_selects(self) -> bool:
        """Whether each output is one of the inputs or 0, so that it needs no scale of its own."""
        return self._effect in (Effect.RESHAPE, Effect.MOVE)

    @property
    def _passes_rounding(self) -> bool:
        """Whether rounding its input is as good as rounding its output."""
        return bool(self._clamp) or self._only_selects

    def _has_int8_arithmetic(self, y: Shape, *inputs: Shape) -> bool:
        """Whether it makes new values without weights, and has an int8 kernel for these shapes."""
        return False

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        """Emit the primitives that compute this layer. They bring their own backward passes."""
        raise NotImplementedError

    def _lower_int8(
        self, builder: Builder, node: Node, target: Quantization | None, *inputs: View
    ) -> View | None:
        """Emit the primitives for int8 inputs, or return None to have it computed in float.

        `target` is the scale and zero point of the output, if that is to be int8 too.
        """
        return None

    def _nominal_bytes(self, shape: Shape, batch: int, level: int) -> tuple[int, int, int]:
        """Forward, backward and parameter bytes as TIML would report them, weights apart."""
        size = 4 * batch * math.prod(shape)
        return size, size if level == 1 else 0, 0


def require_map(shape: Shape) -> Shape:
    if len(shape) != 4:
        raise ShapeError("it expects a map of (batch, channels, rows, columns)")
    return shape


def channels_of(shape: Shape) -> int:
    if len(shape) < 2:
        raise ShapeError("it expects at least (batch, channels)")
    return shape[1]


def axis_of(axis: int, shape: Shape) -> int:
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"axis {axis} does not exist among {len(shape)} axes")
    return axis % len(shape)


def per_channel(shape: Shape) -> Shape:
    """The shape in which one value a channel broadcasts over `shape`."""
    return (1, shape[1]) + (1,) * (len(shape) - 2)
