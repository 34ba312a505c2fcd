"""Arithmetic: by NumPy where all is known, else by the fewest layers that give the same."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from timlcy._formats.importing import movement
from timlcy._formats.importing.draft import Draft
from timlcy._formats.importing.values import Computed, Known, Value, known, reserve
from timlcy._primitives.views import broadcast_shape
from timlcy._support.errors import ShapeError
from timlcy._support.types import Array
from timlcy.layers._activation import Clip, Function, HardSigmoid, HardSwish, ReLU, Sigmoid, SiLU
from timlcy.layers._arithmetic import Add, ArgMax, Arithmetic, Multiply, Reduce, TopK
from timlcy.layers._base import Layer, axis_of
from timlcy.layers._cost import Softmax
from timlcy.layers._pool import GlobalAveragePool, GlobalMaxPool


def _divide(a: Array, b: Array) -> Array:
    # Whole numbers round towards zero.
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.float_power,
    "greater": np.greater,
    "equal": np.equal,
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
}
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "affine": lambda x, a, b: x * a + b,
    "power": lambda x, a, b, c: (x * a + b) ** float(c),
    "clip": np.clip,
    **{
        name: getattr(np, name)
        for name in ("exp", "log", "abs", "sign", "floor", "ceil", "round", "sin", "cos")
    },
}


def function(draft: Draft, name: str, x: Value, *constants: float) -> Value:
    """Applies one of `elementwise.FUNCTIONS` to x."""
    if isinstance(x, Known) and name in _FUNCTIONS:
        reserve(x.shape)
        return known(_FUNCTIONS[name](x.array, *constants), x.dtype)
    if name == "clip":
        return draft.add(ReLU() if constants == (0, math.inf) else Clip(*constants), x)
    return draft.add(Function(name, *constants), x)


def power(draft: Draft, x: Value, exponent: float) -> Value:
    return x if exponent == 1 else function(draft, "power", x, 1, 0, exponent)


def affine(draft: Draft, x: Value, scale: float, shift: float = 0) -> Value:
    if isinstance(x, Computed):
        source, inner_scale, inner_shift = _as_affine(draft, x)
        if shift == 0 or inner_shift == 0:
            x, scale, shift = source, scale * inner_scale, scale * inner_shift + shift
        if shift == 0 and abs(scale - 1) < 1e-7:
            return x
        if shift == 0 and _near(scale, 1 / 6) and (gated := _relu6_of_shifted(draft, x)):
            return draft.add(HardSigmoid(), gated)
    return function(draft, "affine", x, scale, shift)


def gelu_by_tanh(draft: Draft, x: Value) -> Value:
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    slope = math.sqrt(8 / math.pi)
    factor = affine(draft, power(draft, x, 2), 0.044715 * slope, slope)
    return binary(draft, "multiply", x, draft.add(Sigmoid(), binary(draft, "multiply", x, factor)))


def binary(draft: Draft, operation: str, a: Value, b: Value) -> Value:
    """Applies one of `elementwise.OPERATIONS` to a and b."""
    dtype = np.dtype(bool) if operation in ("greater", "equal") else a.dtype
    if isinstance(a, Known) and isinstance(b, Known) and operation in _OPERATIONS:
        reserve(np.broadcast_shapes(a.shape, b.shape))
        return known(_OPERATIONS[operation](a.array, b.array), dtype)
    if isinstance(a, Known) and operation in ("add", "multiply", "maximum", "minimum"):
        a, b = b, a
    if simpler := _simpler(draft, operation, a, b):
        return simpler

    rank = len(broadcast_shape([a.shape, b.shape]))
    a, b = (x.reshape(_aligned(x, rank)) if isinstance(x, Known) else x for x in (a, b))
    if isinstance(a, Computed) and isinstance(b, Known) and operation in ("add", "multiply"):
        # Before the first weights, a vector is the input's normalisation; after, a parameter.
        is_vector = b.size > 1 and b.size in b.shape
        b = draft.computed(b, b.learnt and is_vector and draft.follows_weights(a))
    joins = {"add": Add, "multiply": Multiply} if len(a.shape) == len(b.shape) else {}
    layer = joins[operation]() if operation in joins else Arithmetic(operation)
    return draft.add(layer, a, b, dtype=dtype)


def _aligned(x: Value, rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(x.shape)) + x.shape


def _scalar(value: Value, other: Value) -> float | None:
    """The value, if it is one finite number that leaves the other operand's shape as it is."""
    if isinstance(value, Known) and value.size == 1 and len(value.shape) <= len(other.shape):
        return float(value.array.item()) if np.isfinite(value.array) else None
    return None


def _simpler(draft: Draft, operation: str, a: Value, b: Value) -> Value | None:
    if isinstance(a, Computed) and isinstance(b, Computed):
        if operation == "divide":
            return _softmax(draft, a, b)
        return (_gated(draft, a, b) or _gated(draft, b, a)) if operation == "multiply" else None
    if operation == "add" and isinstance(a, Computed) and a.bias_slot and isinstance(b, Known):
        axis, with_bias = a.bias_slot
        rank = len(a.shape)
        if len(b.shape) <= rank and _aligned(b, rank)[axis] == b.size == a.shape[axis]:
            return with_bias(b)
    if operation == "subtract" and (value := _scalar(a, b)) is not None:
        return affine(draft, b, -1, value)
    if (value := _scalar(b, a)) is None:
        return None
    if operation in ("add", "subtract"):
        return affine(draft, a, 1, value if operation == "add" else -value)
    if operation == "multiply":
        return affine(draft, a, value)
    # A product with the reciprocal can miss a whole quotient by one bit.
    if operation == "divide" and abs(value) > 1e-30 and not draft.needs_exact_result:
        return affine(draft, a, 1 / value)
    if operation == "power":
        return power(draft, a, value)
    if operation == "maximum":
        return function(draft, "clip", a, value, math.inf)
    if operation == "minimum":
        if isinstance(a, Computed) and isinstance(draft.layer_of(a), ReLU) and value > 0:
            return function(draft, "clip", draft.source_of(a), 0, value)
        return function(draft, "clip", a, -math.inf, value)
    return None


def _near(value: float, target: float) -> bool:
    return math.isclose(value, target, rel_tol=3e-6)  # Exporters write 1/6 as 0.166667.


def _is_function(draft: Draft, x: Computed, name: str) -> bool:
    layer = draft.layer_of(x)
    return isinstance(layer, Function) and layer.function == name


def _as_affine(draft: Draft, x: Computed) -> tuple[Computed, float, float]:
    """Writes x as source * scale + shift, and returns those three."""
    if _is_function(draft, x, "affine"):
        return draft.source_of(x), draft.layer_of(x).a, draft.layer_of(x).b
    return x, 1, 0


def _relu6_of_shifted(draft: Draft, y: Computed) -> Computed | None:
    """The x for which y is clip(x + 3, 0, 6)."""
    layer = draft.layer_of(y)
    if isinstance(layer, Clip) and (layer.low, layer.high) == (0, 6):
        x, scale, shift = _as_affine(draft, draft.source_of(y))
        if (scale, shift) == (1, 3):
            return x
    return None


def _softmax(draft: Draft, powers: Computed, total: Computed) -> Computed | None:
    """A Softmax layer for a / b, if that spells one out. Training takes a quotient for logits."""
    axis = _reduced_axis(draft, total, "sum", powers)
    if axis is None or not _is_function(draft, powers, "exp"):
        return None
    x = draft.source_of(powers)
    if getattr(draft.layer_of(x), "operation", "") == "subtract":
        logits, top = draft.source_of(x), draft.source_of(x, 1)
        x = logits if _reduced_axis(draft, top, "max", logits) == axis else x
    return draft.add(Softmax(axis), x)


def _reduced_axis(draft: Draft, y: Computed, operation: str, x: Computed) -> int | None:
    """The one axis, kept in y, over which this operation makes y from x."""
    layer = draft.layer_of(y)
    if not isinstance(layer, Reduce) or draft.source_of(y).name != x.name:
        return None
    fits = layer.operation == operation and layer.keep and len(layer.axes) == 1
    return axis_of(layer.axes[0], x.shape) if fits else None


def _gated(draft: Draft, signal: Computed, gate: Computed) -> Value | None:
    """One layer for a product that spells out a multiple of SiLU, HardSwish or GELU, or None."""
    source, factor, offset = _as_affine(draft, signal)
    for x, share in [(signal, 1.0)] if offset else [(signal, 1.0), (source, factor)]:
        if found := _activation_by(draft, x, gate):
            return affine(draft, draft.add(found[0], x), share * found[1])
    return None


def _activation_by(draft: Draft, x: Computed, gate: Computed) -> tuple[Layer, float] | None:
    """The layer, and its multiple, that gives x * gate."""
    gate, scale, shift = _as_affine(draft, gate)
    layer = draft.layer_of(gate)
    if _is_function(draft, gate, "erf") and scale == shift:
        source, slope, bias = _as_affine(draft, draft.source_of(gate))
        if source.name == x.name and _near(slope, math.sqrt(0.5)) and not bias:
            return Function("gelu"), 2 * scale
    if shift:
        return None
    if (shifted := _relu6_of_shifted(draft, gate)) and shifted.name == x.name:
        return HardSwish(), 6 * scale
    if isinstance(layer, Sigmoid | HardSigmoid) and draft.source_of(gate).name == x.name:
        if isinstance(layer, Sigmoid):
            return SiLU(), scale
        if _near(layer.slope, 1 / 6) and layer.offset == 0.5:
            return HardSwish(), scale
    return None


def reduce(draft: Draft, operation: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    """The sum, mean, max or min over these axes."""
    axes = sorted({axis_of(axis, x.shape) for axis in axes})
    if isinstance(x, Known):
        reserve(x.shape)
        # The extreme of no values, as of the boxes in an empty picture, is an infinity.
        start = {"max": -np.inf, "min": np.inf}.get(operation) if x.dtype.kind == "f" else None
        options = {} if start is None else {"initial": start}
        return known(
            getattr(np, operation)(x.array, tuple(axes), keepdims=keep, **options), x.dtype
        )
    if not axes:
        return x
    if len(x.shape) == 4 and axes == [2, 3] and operation in ("mean", "max"):
        y = draft.add(GlobalAveragePool() if operation == "mean" else GlobalMaxPool(), x)
        return y if keep else movement.squeeze(draft, y, axes)
    return draft.add(Reduce(operation, axes, keep), x)


def norm(draft: Draft, x: Value, axes: Sequence[int], p: float, keep: bool = True) -> Value:
    powers = power(draft, x if p == 2 else function(draft, "abs", x), p)
    return power(draft, reduce(draft, "sum", powers, axes, keep), 1 / p)


def position(
    draft: Draft, x: Value, axis: int, keep: bool, smallest: bool = False, last: bool = False
) -> Value:
    """Where the largest or `smallest` value lies along an axis. Ties go to the first or `last`."""
    axis = axis_of(axis, x.shape)
    if isinstance(x, Computed):
        return draft.add(ArgMax(axis, keep, smallest=smallest, last=last), x, dtype=np.int64)
    reserve(x.shape)
    found = (np.argmin if smallest else np.argmax)(
        np.flip(x.array, axis) if last else x.array, axis
    )
    found = x.shape[axis] - 1 - found if last else found
    return known(np.expand_dims(found, axis) if keep else found, np.int64)


def extremes(
    draft: Draft, x: Value, axis: int, count: int, smallest: bool = False
) -> tuple[Value, Value]:
    """The largest or `smallest` values along an axis, in order, and their positions."""
    axis = axis_of(axis, x.shape)
    if isinstance(x, Computed):
        values = draft.add(TopK(axis, count, smallest=smallest), x)
        places = TopK(axis, count, smallest=smallest, positions=True)
        return values, draft.add(places, x, dtype=np.int64)
    if not 0 <= count <= x.shape[axis]:
        raise ShapeError(f"it cannot take {count} of the {x.shape[axis]} values on axis {axis}")
    reserve(x.shape, 16)
    keys = x.array.astype(np.float64) * (1 if smallest else -1)
    order = np.argsort(keys, axis, kind="stable").take(np.arange(count), axis)
    return known(np.take_along_axis(x.array, order, axis)), known(order, np.int64)
