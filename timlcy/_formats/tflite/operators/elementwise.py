"""Operators on one value, or one pair, at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from timlcy._formats.importing import movement, whole_numbers
from timlcy._formats.importing.algebra import affine, binary, function, gelu_by_tanh, power
from timlcy._formats.importing.logic import at_least, converted, negation, retyped, where
from timlcy._formats.importing.quantized import offset_of
from timlcy._formats.importing.values import Computed, Known, Value, known, reserve
from timlcy._formats.tflite import tensors
from timlcy._formats.tflite.draft import LiteDraft
from timlcy._formats.tflite.operators.table import Complex, operator
from timlcy._formats.tflite.operators.windows import on_map
from timlcy._support.errors import UnsupportedError
from timlcy.layers._activation import HardSwish, LeakyReLU, PReLU, Sigmoid, Tanh

Unary = Callable[[LiteDraft, Value], Value]
Binary = Callable[[LiteDraft, Value, Value], Value]


def _function(name: str, *constants: float) -> Unary:
    return lambda draft, x, /: function(draft, name, x, *constants)


def _operation(name: str) -> Binary:
    return lambda draft, a, b, /: binary(draft, name, a, b)


def _has_whole_numbers(*values: Value) -> bool:
    return any(isinstance(x, Computed) and x.dtype.kind != "f" for x in values)


def _arithmetic(name: str) -> Binary:
    def translate(draft: LiteDraft, a: Value, b: Value, /) -> Value:
        if _has_whole_numbers(a, b):
            return whole_numbers.arithmetic(draft, name, a, b)
        return binary(draft, name, a, b)

    return translate


_UNARY: dict[str, Unary] = {
    **{
        name: _function(name.lower())
        for name in ("ABS", "CEIL", "COS", "EXP", "FLOOR", "LOG", "ROUND", "SIGN", "SIN")
    },
    "RELU": _function("clip", 0, math.inf),
    "RELU6": _function("clip", 0, 6),
    "RELU_N1_TO_1": _function("clip", -1, 1),
    "RELU_0_TO_1": _function("clip", 0, 1),
    "ELU": _function("elu", 1, 1),
    "LOGISTIC": lambda draft, x, /: draft.add(Sigmoid(), x),
    "TANH": lambda draft, x, /: draft.add(Tanh(), x),
    "HARD_SWISH": lambda draft, x, /: draft.add(HardSwish(), x),
    "NEG": lambda draft, x, /: affine(draft, x, -1),
    "SQUARE": lambda draft, x, /: power(draft, x, 2),
    "SQRT": lambda draft, x, /: power(draft, x, 0.5),
    "RSQRT": lambda draft, x, /: power(draft, x, -0.5),
    # Quantised tensors are real numbers here already, and constants are dense.
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "DENSIFY"), lambda draft, x, /: x),
}
_ARITHMETIC = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide", "POW": "power"}
_LOGIC: dict[str, Binary] = {
    "MAXIMUM": _operation("maximum"),
    "MINIMUM": _operation("minimum"),
    "EQUAL": _operation("equal"),
    "NOT_EQUAL": lambda draft, a, b, /: negation(draft, binary(draft, "equal", a, b)),
    "GREATER": _operation("greater"),
    "LESS": lambda draft, a, b, /: binary(draft, "greater", b, a),
    "GREATER_EQUAL": at_least,
    "LESS_EQUAL": lambda draft, a, b, /: at_least(draft, b, a),
    "LOGICAL_AND": _operation("minimum"),
    "LOGICAL_OR": _operation("maximum"),
}

for _name, _unary in _UNARY.items():
    operator(_name)(_unary)
for _name, _verb in _ARITHMETIC.items():
    operator(_name, integers=True)(_arithmetic(_verb))
for _name, _binary in _LOGIC.items():
    operator(_name, integers=True)(_binary)
operator("LOGICAL_NOT", integers=True)(negation)
operator("SELECT_V2", integers=True)(where)


@operator("SELECT", integers=True)
def select(draft: LiteDraft, condition: Value, a: Value, b: Value, /) -> Value:
    """Chooses between two tensors. A vector of conditions chooses along the first axis."""
    if len(condition.shape) == 1 < len(a.shape):
        condition = movement.unsqueeze(draft, condition, range(1, len(a.shape)))
    return where(draft, condition, a, b)


@operator("ADD_N")
def add_n(draft: LiteDraft, /, *terms: Value) -> Value:
    return functools.reduce(lambda a, b: binary(draft, "add", a, b), terms)


@operator("SQUARED_DIFFERENCE")
def squared_difference(draft: LiteDraft, a: Value, b: Value, /) -> Value:
    return power(draft, binary(draft, "subtract", a, b), 2)


@operator("FLOOR_DIV", integers=True)
def floor_div(draft: LiteDraft, a: Value, b: Value, /) -> Value:
    if isinstance(a, Known) and isinstance(b, Known) and a.dtype.kind != "f":
        reserve(np.broadcast_shapes(a.shape, b.shape))
        return known(a.array // b.array)
    if _has_whole_numbers(a, b):
        return whole_numbers.arithmetic(draft, "divide", a, b)
    draft.needs_exact_result = True
    return function(draft, "floor", binary(draft, "divide", a, b))


@operator("FLOOR_MOD", integers=True)
def floor_mod(draft: LiteDraft, a: Value, b: Value, /) -> Value:
    if _has_whole_numbers(a, b):
        return whole_numbers.arithmetic(draft, "remainder", a, b)
    return binary(draft, "subtract", a, binary(draft, "multiply", floor_div(draft, a, b), b))


@operator("CAST", integers=True)
def cast(draft: LiteDraft, x: Value | Complex, /) -> Value:
    """Converts the stored integers, and ignores any scale that they have."""
    (source,), (target,) = draft.inputs, draft.outputs
    assert source
    x = x.real if isinstance(x, Complex) else x
    if old := tensors.quantization(source):
        steps = affine(draft, x, 1 / old.scale, old.zero_point + offset_of(source.type))
        x = retyped(function(draft, "round", steps), tensors.stored_type(source))
    stored = tensors.stored_type(target)
    if stored.kind == "c":
        raise UnsupportedError("it casts to complex numbers")
    if stored == np.float16 and isinstance(x, Computed):
        raise UnsupportedError("it rounds activations to float16")
    y = converted(draft, x, np.dtype(np.float32) if stored.kind == "f" else stored)
    if new := tensors.quantization(target):
        zero = new.zero_point + offset_of(stored)
        return affine(draft, retyped(y, np.dtype(np.float32)), new.scale, -zero * new.scale)
    return y


@operator("FAKE_QUANT")
def fake_quant(
    draft: LiteDraft, x: Value, /, *, low: float, high: float, bits: int, narrow_range: bool
) -> Value:
    """The range is first moved so that 0 is one of its steps."""
    if narrow_range or not 2 <= bits <= 16:
        raise UnsupportedError(f"it has narrow_range, or {bits} bits")
    scale = (high - low) / (top := 2**bits - 1)
    zero = min(max(math.floor(0.5 - low / scale), 0), top)
    steps = function(draft, "clip", affine(draft, x, 1 / scale), -zero, top - zero)
    return affine(draft, function(draft, "round", steps), scale)


@operator("LEAKY_RELU")
def leaky_relu(draft: LiteDraft, x: Value, /, *, alpha: float) -> Value:
    return draft.add(LeakyReLU(alpha), x)


@operator("GELU")
def gelu(draft: LiteDraft, x: Value, /, *, approximate: bool = False) -> Value:
    return gelu_by_tanh(draft, x) if approximate else function(draft, "gelu", x)


@operator("PRELU")
def prelu(draft: LiteDraft, x: Value, slope: Value, /) -> Value:
    by_channel = math.prod(slope.shape[:-1]) == 1 and len(slope.shape) <= len(x.shape) == 4
    if by_channel and isinstance(slope, Known) and slope.size in (1, x.shape[3]):
        return on_map(draft, x, PReLU(shared=slope.size == 1), weight=slope)
    return binary(draft, "prelu", x, slope)
