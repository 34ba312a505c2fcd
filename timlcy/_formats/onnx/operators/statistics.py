"""Reductions, normalisation and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from timlcy._errors import UnsupportedError
from timlcy._formats.onnx import movement
from timlcy._formats.onnx.algebra import affine, binary, function, norm, power, reduce
from timlcy._formats.onnx.draft import Draft
from timlcy._formats.onnx.operators.table import operator
from timlcy._formats.onnx.values import Known, Numbers, Value, ints, known, require_known, reserve
from timlcy.layers._base import axis_of, channels_of, per_channel
from timlcy.layers._cost import Softmax
from timlcy.layers._norm import LRN, BatchNorm, InstanceNorm
from timlcy.layers._pool import GlobalAveragePool, GlobalMaxPool

Reduction = Callable[[Draft, Value, Sequence[int], bool], Value]

_LARGEST = float(np.finfo(np.float32).max)


def _plain(operation: str) -> Reduction:
    return lambda draft, x, axes, keep: reduce(draft, operation, x, axes, keep)


def _log_sum_exp(draft: Draft, x: Value, axes: Sequence[int], keep: bool) -> Value:
    top = function(draft, "clip", reduce(draft, "max", x, axes), -_LARGEST, _LARGEST)
    total = reduce(draft, "sum", function(draft, "exp", binary(draft, "subtract", x, top)), axes)
    y = binary(draft, "add", function(draft, "log", total), top)
    return y if keep else movement.squeeze(draft, y, axes)


_REDUCTIONS: dict[str, Reduction] = {
    **{f"Reduce{name}": _plain(name.lower()) for name in ("Sum", "Mean", "Max", "Min")},
    "ReduceL1": lambda draft, x, axes, keep: norm(draft, x, axes, 1, keep),
    "ReduceL2": lambda draft, x, axes, keep: norm(draft, x, axes, 2, keep),
    "ReduceSumSquare": lambda draft, x, axes, keep: reduce(
        draft, "sum", power(draft, x, 2), axes, keep
    ),
    "ReduceLogSum": lambda draft, x, axes, keep: function(
        draft, "log", reduce(draft, "sum", x, axes, keep)
    ),
    "ReduceLogSumExp": _log_sum_exp,
}


def _over_axes(reduction: Reduction) -> Callable[..., Value]:
    def translate(
        draft: Draft,
        x: Value,
        /,
        axes: Numbers | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = [] if axes is None else ints(axes, "axes")
        every = [] if noop_with_empty_axes else range(len(x.shape))
        return reduction(draft, x, chosen or every, bool(keepdims))

    return translate


def _position_of(extreme: str) -> Callable[..., Value]:
    def translate(
        draft: Draft, x: Value, /, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = axis_of(axis, x.shape)
        size, source = x.shape[axis], draft.computed(x)
        reserve([size])
        if size > 2**24:
            raise UnsupportedError(f"float32 cannot tell {size} positions apart")
        if (axis, len(x.shape)) != (1, 4):
            draft.bake_size()
        # Of the places that hold the extreme, the one to report is given the highest rank.
        ranks = np.arange(size, dtype=np.float32)[:: 1 if select_last_index else -1]
        lined_up = known(ranks).reshape((size,) + (1,) * (len(x.shape) - 1 - axis))
        hits = binary(draft, "equal", source, reduce(draft, extreme, source, [axis]))
        best = reduce(
            draft, "max", binary(draft, "multiply", hits, lined_up), [axis], bool(keepdims)
        )
        position = best if select_last_index else affine(draft, best, -1, size - 1)
        return replace(draft.computed(position), dtype=np.dtype(np.int64))

    return translate


for _name, _reduction in _REDUCTIONS.items():
    operator(_name, integers=_name in ("ReduceMax", "ReduceMin"))(_over_axes(_reduction))
operator("ArgMax", integers=True)(_position_of("max"))
operator("ArgMin", integers=True)(_position_of("min"))


def _softmax(log: bool) -> Callable[..., Value]:
    def translate(draft: Draft, x: Value, /, *, axis: int | None = None) -> Value:
        if draft.opset >= 13:
            return draft.add(Softmax(axis_of(-1 if axis is None else axis, x.shape), log=log), x)
        # Until opset 13, it ran over this axis and all later ones together.
        axis = axis_of(1 if axis is None else axis, x.shape)
        pooled = isinstance(draft.layer_of(x), GlobalAveragePool | GlobalMaxPool)
        if axis < len(x.shape) - 1 and not pooled:
            draft.bake_size()
        long_axes = [later for later in range(axis, len(x.shape)) if x.shape[later] > 1]
        if len(long_axes) <= 1 and (axis or len(x.shape) == 1):
            return draft.add(Softmax((*long_axes, axis)[0], log=log), x)
        rows = movement.regroup(draft, x, (*x.shape[:axis], math.prod(x.shape[axis:])))
        return movement.regroup(draft, draft.add(Softmax(axis, log=log), rows), x.shape)

    return translate


operator("Softmax")(_softmax(log=False))
operator("LogSoftmax")(_softmax(log=True))


@operator("BatchNormalization", "SpatialBN", training_mode=[0])
def batch_normalization(
    draft: Draft,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    /,
    *,
    epsilon: float = 1e-5,
    is_test: int = 1,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    if draft.output_count > 1 and not (draft.opset < 7 and is_test):
        raise UnsupportedError(
            "it uses the batch's statistics when predicting; export in eval mode"
        )
    layer = BatchNorm(epsilon, min(max(1 - momentum, 0), 1))
    weights = {"weight": scale, "bias": bias, "mean": mean, "variance": variance}
    if spatial or math.prod(scale.shape) == channels_of(x.shape):
        return draft.add(layer, x, dtype=None, **weights)
    # Each value of a sample has statistics of its own.
    weights = {role: movement.reshape(draft, value, [-1]) for role, value in weights.items()}
    y = draft.add(layer, movement.reshape(draft, x, (0, -1)), dtype=None, **weights)
    return movement.regroup(draft, y, x.shape)


def _standardised(
    draft: Draft, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """x with mean 0 and variance 1, its mean, and the reciprocal of its deviation."""
    mean = reduce(draft, "mean", x, axes)
    centred = binary(draft, "subtract", x, mean)
    variance = reduce(draft, "mean", power(draft, centred, 2), axes)
    factor = function(draft, "power", variance, 1, epsilon, -0.5)
    return binary(draft, "multiply", centred, factor), mean, factor


def _scaled(draft: Draft, x: Value, scale: Value, bias: Value | None) -> Value:
    for operation, value in (("multiply", scale), ("add", bias)):
        if value is not None:
            if isinstance(value, Known):
                ones = (1,) * (len(x.shape) - len(value.shape))
                value = draft.computed(value.reshape(ones + value.shape), trainable=value.learnt)
            x = binary(draft, operation, x, value)
    return x


@operator("InstanceNormalization")
def instance_normalization(
    draft: Draft, x: Value, scale: Value, bias: Value, /, *, epsilon: float = 1e-5
) -> Value:
    scale, bias = require_known(scale, "scale"), require_known(bias, "bias")
    # PyTorch fills in constants where a layer has no parameters, and these must not be trained.
    if not scale.learnt and (scale.array == 1).all() and not bias.array.any():
        return _standardised(draft, x, range(2, len(x.shape)), epsilon)[0]
    return draft.add(InstanceNorm(epsilon), x, weight=scale, bias=bias)


@operator("LayerNormalization")
def layer_normalization(
    draft: Draft,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    y, *statistics = _standardised(draft, x, range(axis_of(axis, x.shape), len(x.shape)), epsilon)
    return _scaled(draft, y, scale, bias), *statistics


@operator("RMSNormalization")
def rms_normalization(
    draft: Draft,
    x: Value,
    scale: Value,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    squares = reduce(draft, "mean", power(draft, x, 2), range(axis_of(axis, x.shape), len(x.shape)))
    factor = function(draft, "power", squares, 1, epsilon, -0.5)
    return _scaled(draft, binary(draft, "multiply", x, factor), scale, None)


@operator("GroupNormalization")
def group_normalization(
    draft: Draft,
    x: Value,
    scale: Value,
    bias: Value,
    /,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    def by_channel(y: Value) -> Value:
        weights = (movement.reshape(draft, value, per_channel(y.shape)) for value in (scale, bias))
        return _scaled(draft, y, *weights)

    groups = _standardised(draft, movement.reshape(draft, x, (0, num_groups, -1)), [2], epsilon)[0]
    # Opset 18 had one scale for each group; opset 21 has one for each channel.
    if math.prod(scale.shape) == num_groups:
        return movement.regroup(draft, by_channel(groups), x.shape)
    return by_channel(movement.regroup(draft, groups, x.shape))


@operator("MeanVarianceNormalization")
def mean_variance_normalization(
    draft: Draft,
    x: Value,
    /,
    *,
    axes: Sequence[int] = (0, 2, 3),
    across_channels: int = 0,
    normalize_variance: int = 1,
) -> Value:
    axes = range(len(x.shape)) if across_channels else axes
    centred = binary(draft, "subtract", x, reduce(draft, "mean", x, axes))
    if not normalize_variance:
        return centred
    deviation = power(draft, reduce(draft, "mean", power(draft, centred, 2), axes), 0.5)
    return binary(draft, "divide", centred, affine(draft, deviation, 1, 1e-9))


@operator("LpNormalization", p=[1, 2])
def lp_normalization(draft: Draft, x: Value, /, *, axis: int = -1, p: int = 2) -> Value:
    # A vector of zeros stays so.
    length = function(draft, "clip", norm(draft, x, [axis], p), 1e-30, math.inf)
    return binary(draft, "divide", x, length)


@operator("LRN")
def local_response_normalization(
    draft: Draft,
    x: Value,
    /,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1,
) -> Value:
    return draft.add(LRN(size, alpha, beta, bias), x)
