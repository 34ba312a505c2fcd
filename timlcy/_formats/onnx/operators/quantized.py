"""ONNX's quantised operators, and those of ONNX Runtime's quantiser.

A tensor of 8-bit numbers is drafted as the real values that they stand for, with a `coding` that
says how. So a QOperator is the float operator between a DequantizeLinear and a QuantizeLinear.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from timlcy._formats.importing import algebra, movement
from timlcy._formats.importing.algebra import affine, binary, function
from timlcy._formats.importing.quantized import dequantized, offset_of, quantization_of, rounded
from timlcy._formats.importing.values import Computed, Known, Value, known, number, require_known
from timlcy._formats.onnx.draft import OnnxDraft
from timlcy._formats.onnx.operators import (  # noqa: F401 (The float forms must be in the table.)
    elementwise,
    layout,
    matrices,
    reductions,
    windows,
)
from timlcy._formats.onnx.operators.table import OPERATORS, Operator, operator
from timlcy._formats.onnx.tensors import working_type
from timlcy._primitives.quantization import Quantization
from timlcy._support.errors import UnsupportedError
from timlcy.layers._base import axis_of

_FLOAT = np.dtype(np.float32)
# These only pick values, so they may as well pick the real ones.
_SELECTING = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "DepthToSpace", "SpaceToDepth", "MaxPool", "GlobalMaxPool"),
    *("Identity", "Pad", "Resize", "Upsample", "Clip", "Relu", "ReduceMax", "ReduceMin"),
}
_NUMBER_INPUTS = {"Concat": slice(None), "Pad": slice(2, 3), "Clip": slice(1, 3)}
_TAKING_CODED: set[str] = set()


def _real(x: Value) -> Value:
    return replace(x, dtype=_FLOAT, coding=None) if isinstance(x, Computed) and x.coding else x


def as_numbers(draft: OnnxDraft, x: Any) -> Any:
    """The file's own 8-bit numbers, for an operator or an output that takes them as such."""
    if not (isinstance(x, Computed) and x.coding):
        return x
    steps = affine(draft, _real(x), 1 / x.coding.scale, x.coding.zero_point + offset_of(x.dtype))
    return replace(draft.computed(function(draft, "round", steps)), dtype=x.dtype)


def translate_coded(
    draft: OnnxDraft, kind: str, inputs: list[Any], attributes: Mapping[str, Any]
) -> Any:
    """The result of a node that has a coded input; or None, if it must be given `as_numbers`."""
    if kind in _TAKING_CODED or kind in ("Shape", "Size", "ArgMax", "ArgMin"):
        given = inputs if kind in _TAKING_CODED else map(_real, inputs)
        return OPERATORS[kind](draft, list(given), attributes)
    computed = [x for x in inputs if isinstance(x, Computed)]
    if kind not in _SELECTING or len({(x.coding, x.dtype) for x in computed}) > 1:
        return None
    coding, dtype = computed[0].coding, computed[0].dtype
    assert coding
    zero = coding.zero_point + offset_of(dtype)
    if kind == "Relu":
        kind, inputs = "Clip", [*inputs, known(0, dtype)]
    if kind == "Pad" and len(inputs) > 1 and not any(inputs[2:3]):
        inputs = [*inputs[:2], known(0, dtype), *inputs[3:]]
    real = list(map(_real, inputs))
    for place in range(len(inputs))[_NUMBER_INPUTS.get(kind, slice(0))]:
        if isinstance(inputs[place], Known):
            real[place] = dequantized(inputs[place], coding.scale, zero, 0)
    result = OPERATORS[kind](draft, real, attributes)
    results = tuple(
        replace(rounded(draft, y, coding), dtype=dtype, coding=coding)
        for y in (result if isinstance(result, tuple) else (result,))
    )
    return results if isinstance(result, tuple) else results[0]


def _takes_coded(*names: str, **allowed: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    _TAKING_CODED.update(names)
    return operator(*names, integers=True, **allowed)


def _one_quantization(
    scale: Value, zero: Value | None, dtype: np.dtype[Any]
) -> Quantization | None:
    """The tensor's quantisation, if it has 8 bits and one scale and zero point for the whole."""
    given = [value for value in (scale, zero) if value is not None]
    if dtype.itemsize > 1 or not all(isinstance(v, Known) and v.size == 1 for v in given):
        return None
    return quantization_of(number(scale, "scale"), number(zero, "zero point") if zero else 0, dtype)


def _along(value: Value, x: Value, axis: int) -> Value:
    """A scale or zero point as floats that broadcast against x."""
    if isinstance(value, Computed):
        return replace(value, dtype=_FLOAT)
    trailing = len(x.shape) - 1 - axis_of(axis, x.shape) if value.size > 1 else -1
    return known(value.array.reshape([-1, *[1] * trailing] if trailing >= 0 else ()), _FLOAT)


@_takes_coded("QuantizeLinear", "com.microsoft.QuantizeLinear", block_size=[0], precision=[0, 1])
def quantize(
    draft: OnnxDraft,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero.dtype if zero else working_type(output_dtype or "UINT8")
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        raise UnsupportedError(f"it rounds to {dtype}, which is no integer of 8 or 16 bits")
    x = as_numbers(draft, x)
    if isinstance(x, Computed) and (quantization := _one_quantization(scale, zero, dtype)):
        return replace(rounded(draft, x, quantization), dtype=dtype, coding=quantization)
    if isinstance(scale, Known):
        for extreme in (scale.array.min(), scale.array.max()):
            Quantization.checked(extreme, 0)
    draft.needs_exact_result, source = True, x
    x = known(x.array, _FLOAT) if isinstance(x, Known) else replace(x, dtype=_FLOAT)
    y = function(draft, "round", binary(draft, "divide", x, _along(scale, x, axis)))
    y = binary(draft, "add", y, _along(zero, x, axis)) if zero else y
    bounds = np.iinfo(dtype.name)
    y = function(draft, "clip", y, bounds.min, bounds.max)
    if isinstance(y, Computed):
        return replace(y, dtype=dtype)
    result = known(y.array, dtype)
    if isinstance(source, Known):  # As training with fake quantisation exports its weights.
        result.name, result.learnt = source.name, source.learnt
    return result


@_takes_coded("DequantizeLinear", "com.microsoft.DequantizeLinear", block_size=[0])
def dequantize(
    draft: OnnxDraft,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    working_type(output_dtype or 1)
    if isinstance(x, Known):
        zeros = require_known(zero, "zero point").array if zero else 0
        return dequantized(x, require_known(scale, "scale").array, zeros, axis)
    quantization = _one_quantization(scale, zero, x.dtype)
    if quantization and quantization == x.coding:
        return _real(x)
    y = replace(as_numbers(draft, x), dtype=_FLOAT)
    y = binary(draft, "subtract", y, _along(zero, x, axis)) if zero else y
    y = binary(draft, "multiply", y, _along(scale, x, axis))
    return rounded(draft, y, quantization) if quantization else y


def _dequantized_in_threes(draft: OnnxDraft, inputs: Any) -> list[Value]:
    padded = [*inputs, *[None] * (-len(inputs) % 3)]
    return [dequantize(draft, *padded[i : i + 3]) for i in range(0, len(padded), 3)]


def _enter_like(name: str, kind: str, translate: Callable[..., Value], *more: str) -> None:
    """An operator with the attributes of the float `kind`, and `more`."""
    usual = OPERATORS[kind]
    OPERATORS[name] = Operator(translate, usual.attributes | {*more}, usual.allowed, True)
    _TAKING_CODED.add(name)


def _in_8_bits(kind: str, operands: int) -> Callable[..., Value]:
    """The translation of a float operator's quantised form.

    Each operand comes with its scale and zero point, and then come the result's.
    """

    def translate(
        draft: OnnxDraft, *inputs: Any, channels_last: int = 0, **attributes: Any
    ) -> Value:
        real = _dequantized_in_threes(draft, inputs[: 3 * operands])
        rank, outer = len(real[0].shape), draft.opset
        if channels_last:
            real[0] = movement.transpose(draft, real[0], (0, rank - 1, *range(1, rank - 1)))
        draft.opset = attributes.pop("opset", outer)  # QLinearSoftmax's own.
        if kind == "Softmax":
            attributes.setdefault("axis", -1)
        y = OPERATORS[kind](draft, real, attributes)
        draft.opset = outer
        if channels_last:
            y = movement.transpose(draft, y, (0, *range(2, rank), 1))
        scale, zero = (*inputs[3 * operands :], None)[:2]
        return quantize(draft, y, scale, zero or known(0, inputs[0].dtype))

    return translate


# Each float operator, its operands, and the attributes that its 8-bit form adds.
_IN_8_BITS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(("Add", "Mul"), (2, ())),
    **dict.fromkeys(("Sigmoid", "LeakyRelu", "ReduceMean"), (1, ())),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), (1, ("channels_last",))),
    "Softmax": (1, ("opset",)),
}
for _kind, (_operands, _more) in _IN_8_BITS.items():
    _enter_like(f"com.microsoft.QLinear{_kind}", _kind, _in_8_bits(_kind, _operands), *_more)


@_takes_coded("com.microsoft.QLinearConcat")
def concat(draft: OnnxDraft, scale: Value, zero: Value, /, *parts: Value, axis: int) -> Value:
    joined = movement.concatenate(draft, _dequantized_in_threes(draft, parts), axis)
    return quantize(draft, joined, scale, zero)


@_takes_coded("com.microsoft.QLinearWhere")
def where(draft: OnnxDraft, condition: Value, /, *inputs: Value) -> Value:
    chosen = OPERATORS["Where"](draft, [condition, *_dequantized_in_threes(draft, inputs[:6])], {})
    return quantize(draft, chosen, *inputs[6:])


def _bias(bias: Value, x_scale: Value, weight_scale: Value) -> Known:
    scales = np.ravel(require_known(x_scale, "scale").array) * np.ravel(
        require_known(weight_scale, "scale").array
    )
    return dequantized(require_known(bias, "bias"), scales, 0, -1)


def _conv(draft: OnnxDraft, *inputs: Any, **attributes: Any) -> Value:
    x, weight = dequantize(draft, *inputs[:3]), dequantize(draft, *inputs[3:6], axis=0)
    bias = _bias(inputs[8], inputs[1], inputs[4]) if inputs[8:] else None
    return quantize(draft, windows.conv(draft, x, weight, bias, **attributes), *inputs[6:8])


@_takes_coded("QLinearMatMul")
def matmul(draft: OnnxDraft, /, *inputs: Value) -> Value:
    a, b = dequantize(draft, *inputs[:3], axis=-2), dequantize(draft, *inputs[3:6], axis=-1)
    return quantize(draft, matrices.matmul(draft, a, b), *inputs[6:], axis=-2)


@_takes_coded("com.microsoft.QGemm")
def gemm(
    draft: OnnxDraft, /, *inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    a, b = dequantize(draft, *inputs[:3]), dequantize(draft, *inputs[3:6], axis=0 if transB else 1)
    bias = _bias(inputs[6], inputs[1], inputs[4]) if any(inputs[6:7]) else None
    y = matrices.gemm(draft, a, b, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantize(draft, y, *inputs[7:]) if inputs[7:] else y


# The dynamic form measures each map as it goes. Its sums are whole numbers, computed in float.


@operator("DynamicQuantizeLinear")
def quantize_dynamically(draft: OnnxDraft, x: Value, /) -> tuple[Value, ...]:
    """Quantises x by its own range.

    Each sample gets a range of its own, as it would in a batch of one.
    """
    apart = draft.samples_apart and len(x.shape) > 1 and x.shape[0] == draft.graph.input.shape[0]
    axes, draft.needs_exact_result = range(apart, len(x.shape)), True
    low = function(draft, "clip", algebra.reduce(draft, "min", x, axes, apart), -np.inf, 0)
    high = function(draft, "clip", algebra.reduce(draft, "max", x, axes, apart), 0, np.inf)
    scale = binary(draft, "divide", binary(draft, "subtract", high, low), known(255, _FLOAT))
    is_blank = binary(draft, "equal", scale, known(0, _FLOAT))  # A map of zeros has a scale of 1.
    scale = binary(draft, "add", scale, is_blank)
    zero = function(draft, "round", binary(draft, "divide", affine(draft, low, -1), scale))
    zero = replace(draft.computed(zero), dtype=np.dtype(np.uint8))
    return quantize(draft, draft.computed(x), scale, zero), scale, zero


def _centred(draft: OnnxDraft, x: Value, zero: Value | None, axis: int) -> Value:
    return dequantize(draft, x, known(1, _FLOAT), zero, axis=axis)


def _whole(draft: OnnxDraft, y: Value) -> Value:
    return replace(draft.computed(y), dtype=np.dtype(np.int32), bias_slot=None)


def _conv_integer(
    draft: OnnxDraft, x: Value, weight: Value, *zeros: Any, **attributes: Any
) -> Value:
    x_zero, weight_zero = (*zeros, None, None)[:2]
    x, weight = _centred(draft, x, x_zero, 1), _centred(draft, weight, weight_zero, 0)
    return _whole(draft, windows.conv(draft, x, weight, **attributes))


@_takes_coded("MatMulInteger")
def matmul_integer(
    draft: OnnxDraft,
    a: Value,
    b: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    /,
) -> Value:
    a, b = _centred(draft, a, a_zero, -2), _centred(draft, b, b_zero, -1)
    return _whole(draft, matrices.matmul(draft, a, b))


@_takes_coded("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(draft: OnnxDraft, a: Value, b: Value, /, *inputs: Any) -> Value:
    a_scale, b_scale, a_zero, b_zero, bias = (*inputs, None, None, None)[:5]
    a, b = (
        dequantize(draft, a, a_scale, a_zero, axis=-2),
        dequantize(draft, b, b_scale, b_zero, axis=-1),
    )
    y = matrices.matmul(draft, a, b)
    return binary(draft, "add", y, bias) if bias else y


@_takes_coded("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(draft: OnnxDraft, a: Value, b: Value, b_scale: Value, /, *rest: Any) -> Value:
    a, a_scale, a_zero = quantize_dynamically(draft, a)
    return matmul_to_float(draft, a, b, a_scale, b_scale, a_zero, *rest)


_enter_like("QLinearConv", "Conv", _conv)
_enter_like("ConvInteger", "Conv", _conv_integer)
