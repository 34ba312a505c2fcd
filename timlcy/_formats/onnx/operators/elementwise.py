"""Operators on one value, or one pair, at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from timlcy._formats.importing import movement, whole_numbers
from timlcy._formats.importing.algebra import affine, binary, function, gelu_by_tanh, power
from timlcy._formats.importing.logic import at_least, converted, negation, where
from timlcy._formats.importing.values import Computed, Known, Numbers, Value, known, number
from timlcy._formats.onnx.draft import OnnxDraft
from timlcy._formats.onnx.operators.table import operator
from timlcy._formats.onnx.tensors import working_type
from timlcy._support.errors import UnsupportedError
from timlcy.layers._activation import HardSigmoid, HardSwish, LeakyReLU, PReLU, Sigmoid, Tanh
from timlcy.layers._base import axis_of, per_channel
from timlcy.layers._dropout import Dropout

Unary = Callable[[OnnxDraft, Value], Value]
Binary = Callable[[OnnxDraft, Value, Value], Value]


def _function(name: str) -> Unary:
    return lambda draft, x, /: function(draft, name, x)


def _operation(name: str) -> Binary:
    return lambda draft, a, b, /: binary(draft, name, a, b)


def _arithmetic(name: str) -> Binary:
    def translate(draft: OnnxDraft, a: Value, b: Value, /) -> Value:
        if any(isinstance(x, Computed) and x.dtype.kind != "f" for x in (a, b)):
            return whole_numbers.arithmetic(draft, name, a, b)
        return binary(draft, name, a, b)

    return translate


_UNARY: dict[str, Unary] = {
    **{
        name: _function(name.lower())
        for name in "Abs Ceil Cos Erf Exp Floor Log Round Sign Sin Softplus".split()  # noqa: SIM905
    },
    "Relu": lambda draft, x, /: function(draft, "clip", x, 0, math.inf),
    "Sigmoid": lambda draft, x, /: draft.add(Sigmoid(), x),
    "Tanh": lambda draft, x, /: draft.add(Tanh(), x),
    "HardSwish": lambda draft, x, /: draft.add(HardSwish(), x),
    "Neg": lambda draft, x, /: affine(draft, x, -1),
    "Sqrt": lambda draft, x, /: power(draft, x, 0.5),
    "Reciprocal": lambda draft, x, /: power(draft, x, -1),
    "Tan": lambda draft, x, /: binary(
        draft, "divide", function(draft, "sin", x), function(draft, "cos", x)
    ),
    "Mish": lambda draft, x, /: binary(
        draft, "multiply", x, draft.add(Tanh(), function(draft, "softplus", x))
    ),
    "Softsign": lambda draft, x, /: binary(
        draft, "divide", x, affine(draft, function(draft, "abs", x), 1, 1)
    ),
    "IsNaN": lambda draft, x, /: negation(draft, binary(draft, "equal", x, x)),
}
_ARITHMETIC = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Pow": "power"}
_LOGIC: dict[str, Binary] = {
    "Equal": _operation("equal"),
    "Greater": _operation("greater"),
    "Less": lambda draft, a, b, /: binary(draft, "greater", b, a),
    "GreaterOrEqual": at_least,
    "LessOrEqual": lambda draft, a, b, /: at_least(draft, b, a),
    "And": _operation("minimum"),
    "Or": _operation("maximum"),
    "Xor": lambda draft, a, b, /: negation(draft, binary(draft, "equal", a, b)),
}


def _with_legacy_broadcast(combine: Binary) -> Callable[..., Value]:
    """Aligns the second operand as old opsets did.

    Before opset 7, `axis` said where in the first operand the second one's axes begin.
    """

    def translate(
        draft: OnnxDraft, a: Value, b: Value, /, *, broadcast: int = 0, axis: int | None = None
    ) -> Value:
        if broadcast and axis is not None:
            missing = len(a.shape) - axis_of(axis, a.shape) - len(b.shape)
            b = movement.unsqueeze(draft, b, range(-missing, 0))
        return combine(draft, a, b)

    return translate


def _of_many(name: str) -> Callable[..., Value]:
    return lambda draft, /, *inputs: functools.reduce(
        lambda a, b: binary(draft, name, a, b), inputs
    )


for _name, _unary in _UNARY.items():
    operator(_name)(_unary)
for _name, _verb in _ARITHMETIC.items():
    operator(_name, integers=True)(_with_legacy_broadcast(_arithmetic(_verb)))
for _name, _binary in _LOGIC.items():
    operator(_name, integers=True)(_with_legacy_broadcast(_binary))
operator("Not", integers=True)(negation)
operator("Where", integers=True)(where)
operator("Max", integers=True)(_of_many("maximum"))
operator("Min", integers=True)(_of_many("minimum"))
operator("Sum")(_of_many("add"))


@operator("Mean")
def mean(draft: OnnxDraft, /, *inputs: Value) -> Value:
    return affine(draft, _of_many("add")(draft, *inputs), 1 / len(inputs))


@operator("IsInf")
def is_infinite(
    draft: OnnxDraft, x: Value, /, *, detect_negative: int = 1, detect_positive: int = 1
) -> Value:
    # Nothing equals NaN.
    low, high = (
        -math.inf if detect_negative else math.nan,
        math.inf if detect_positive else math.nan,
    )
    below, above = (binary(draft, "equal", x, known(end, np.float32)) for end in (low, high))
    return binary(draft, "maximum", below, above)


@operator("Cast", integers=True)
def cast(
    draft: OnnxDraft, x: Value, /, *, to: int | str, saturate: int = 1, round_mode: str = ""
) -> Value:
    return converted(draft, x, working_type(to))


@operator("CastLike", integers=True)
def cast_like(
    draft: OnnxDraft, x: Value, like: Value, /, *, saturate: int = 1, round_mode: str = ""
) -> Value:
    return converted(draft, x, like.dtype)


@operator("Identity", integers=True)
def identity(draft: OnnxDraft, x: Value, /) -> Value:
    return x


@operator("Dropout")
def dropout(
    draft: OnnxDraft,
    x: Value,
    /,
    ratio: Numbers | None = None,
    training_mode: Value | None = None,
    *,
    is_test: int = 1,
    seed: int = 0,
) -> Value:
    prob = 0.5 if ratio is None else number(ratio, "ratio")
    if prob and training_mode is not None and number(training_mode, "training_mode"):
        raise UnsupportedError("it drops values even when predicting; export in eval mode")
    return draft.add(Dropout(prob), x) if prob and isinstance(x, Computed) else x


@operator("Clip", integers=True)
def clip(
    draft: OnnxDraft, x: Value, /, min: Numbers | None = None, max: Numbers | None = None
) -> Value:
    bounds = {"maximum": min, "minimum": max}
    if isinstance(x, Computed) and not any(isinstance(b, Computed) for b in bounds.values()):
        low = -math.inf if min is None else number(min, "min")
        high = math.inf if max is None else number(max, "max")
        return function(draft, "clip", x, high if low > high else low, high)
    for operation, bound in bounds.items():
        if bound is not None:
            x = binary(draft, operation, x, bound if isinstance(bound, Value) else known(bound))
    return x


@operator("PRelu")
def prelu(draft: OnnxDraft, x: Value, slope: Value, /) -> Value:
    if isinstance(slope, Known) and len(x.shape) >= 2:
        aligned = (1,) * (len(x.shape) - len(slope.shape)) + slope.shape
        # A vector meant the channels before opset 7, and some exporters went on meaning that.
        legacy = slope.shape == x.shape[1:2] and (draft.opset < 7 or slope.size != x.shape[-1])
        if slope.size == 1 or legacy or aligned == per_channel(x.shape):
            return draft.add(PReLU(shared=slope.size == 1), x, weight=slope)
        slope = draft.computed(slope, slope.learnt)
    return binary(draft, "prelu", x, slope)


@operator("LeakyRelu")
def leaky_relu(draft: OnnxDraft, x: Value, /, *, alpha: float = 0.01) -> Value:
    return draft.add(LeakyReLU(alpha), x)


@operator("HardSigmoid")
def hard_sigmoid(draft: OnnxDraft, x: Value, /, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return draft.add(HardSigmoid(alpha, beta), x)


@operator("Elu")
def elu(draft: OnnxDraft, x: Value, /, *, alpha: float = 1) -> Value:
    return function(draft, "elu", x, alpha, 1)


@operator("Selu")
def selu(
    draft: OnnxDraft, x: Value, /, *, alpha: float = 1.6732632, gamma: float = 1.050701
) -> Value:
    return function(draft, "elu", x, alpha, gamma)


@operator("Celu", alpha=lambda alpha: alpha > 0)
def celu(draft: OnnxDraft, x: Value, /, *, alpha: float = 1) -> Value:
    return function(draft, "elu", affine(draft, x, 1 / alpha), 1, alpha)


@operator("ThresholdedRelu")
def thresholded_relu(draft: OnnxDraft, x: Value, /, *, alpha: float = 1) -> Value:
    return function(draft, "threshold", x, alpha)


@operator("Swish")
def swish(draft: OnnxDraft, x: Value, /, *, alpha: float = 1) -> Value:
    return binary(draft, "multiply", x, draft.add(Sigmoid(), affine(draft, x, alpha)))


@operator("Gelu", approximate=["none", "tanh"])
def gelu(draft: OnnxDraft, x: Value, /, *, approximate: str = "none") -> Value:
    return function(draft, "gelu", x) if approximate == "none" else gelu_by_tanh(draft, x)


@operator("Affine")
def retired_affine(draft: OnnxDraft, x: Value, /, *, alpha: float = 1, beta: float = 0) -> Value:
    return affine(draft, x, alpha, beta)


@operator("Scale")
def retired_scale(draft: OnnxDraft, x: Value, /, *, scale: float = 1) -> Value:
    return affine(draft, x, scale)


@operator("ScaledTanh")
def scaled_tanh(draft: OnnxDraft, x: Value, /, *, alpha: float = 1, beta: float = 1) -> Value:
    return affine(draft, draft.add(Tanh(), affine(draft, x, beta)), alpha)


@operator("ParametricSoftplus")
def parametric_softplus(
    draft: OnnxDraft, x: Value, /, *, alpha: float = 1, beta: float = 1
) -> Value:
    return affine(draft, function(draft, "softplus", affine(draft, x, beta)), alpha)


@operator("ImageScaler")
def image_scaler(
    draft: OnnxDraft, x: Value, /, *, scale: float = 1, bias: Sequence[float] = ()
) -> Value:
    y = affine(draft, x, scale)
    return (
        binary(draft, "add", y, known(bias, np.float32).reshape((len(bias), 1, 1))) if bias else y
    )
