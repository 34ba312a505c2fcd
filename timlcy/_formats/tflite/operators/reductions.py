"""Reductions and softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from timlcy._formats.importing import movement, whole_numbers
from timlcy._formats.importing.algebra import (
    affine,
    binary,
    extremes,
    function,
    norm,
    position,
    reduce,
)
from timlcy._formats.importing.matrices import matmul
from timlcy._formats.importing.values import Computed, Known, Value, ints, known, number, reserve
from timlcy._formats.tflite.draft import LiteDraft
from timlcy._formats.tflite.operators.layout import pad
from timlcy._formats.tflite.operators.table import operator
from timlcy._primitives.views import NHWC
from timlcy._support import checks
from timlcy._support.errors import UnsupportedError
from timlcy._support.types import Shape
from timlcy.layers._base import axis_of
from timlcy.layers._cost import Softmax
from timlcy.layers._layout import NCHW

_MOST_FACTORS = 64  # Each takes a layer.
_POOLINGS = {("ADD", 0): "add", ("MAXIMUM", -math.inf): "maximum"}  # By body and initial value.


def _reduction(operation: str) -> Callable[..., Value]:
    def translate(draft: LiteDraft, x: Value, axes: Value, /, *, keep_dims: bool = False) -> Value:
        chosen = {axis_of(axis, x.shape) for axis in ints(axes, "axes")}
        if len(x.shape) != 4 or chosen != {1, 2}:
            return reduce(draft, operation, x, list(chosen), keep_dims)
        # So it becomes a global pooling, which has integer kernels.
        y = reduce(draft, operation, movement.transpose(draft, x, NCHW), (2, 3), keep_dims)
        return movement.transpose(draft, y, NHWC) if keep_dims else y

    return translate


operator("MEAN")(_reduction("mean"))
operator("REDUCE_MAX", "REDUCE_ANY", integers=True)(_reduction("max"))
operator("REDUCE_MIN", "REDUCE_ALL", integers=True)(_reduction("min"))


@operator("SUM", integers=True)
def total(draft: LiteDraft, x: Value, axes: Value, /, *, keep_dims: bool = False) -> Value:
    y = _reduction("sum")(draft, x, axes, keep_dims=keep_dims)
    if isinstance(x, Computed) and x.dtype.kind != "f":
        whole_numbers.check_sum(draft, x, math.prod(x.shape) // math.prod(y.shape))
    return y


@operator("REDUCE_PROD")
def product(draft: LiteDraft, x: Value, axes: Value, /, *, keep_dims: bool = False) -> Value:
    chosen = sorted({axis_of(axis, x.shape) for axis in ints(axes, "axes")})
    if isinstance(x, Known):
        return reduce(draft, "prod", x, chosen, keep_dims)
    for axis in chosen:
        if x.shape[axis] > _MOST_FACTORS:
            raise UnsupportedError(
                f"it has {x.shape[axis]} factors, and the limit is {_MOST_FACTORS}"
            )
        factors = movement.pieces(draft, x, axis, [1] * x.shape[axis])
        x = functools.reduce(lambda a, b: binary(draft, "multiply", a, b), factors)
    return x if keep_dims else movement.squeeze(draft, x, chosen)


@operator("STABLEHLO_REDUCE_WINDOW")
def reduce_window(
    draft: LiteDraft,
    x: Value,
    initial: Value,
    /,
    *,
    sizes: Shape,
    strides: Shape,
    spacings: Shape,
    dilations: Shape,
    padding: Shape,
    subgraph: int,
) -> Value:
    """PyTorch's poolings that have no builtin: shifted slices, joined an axis at a time."""
    body = " ".join(operation.kind for operation in draft.contents.subgraph(subgraph).operations)
    operation = _POOLINGS.get((body, number(initial, "initial value")))
    if not operation or set(spacings) - {1} or max(sizes) > _MOST_FACTORS:
        raise UnsupportedError(
            f"it is no sum or maximum over at most {_MOST_FACTORS} values a side"
        )
    x = pad(draft, x, known(padding), initial)
    for axis, size, stride, gap in zip(range(len(x.shape)), sizes, strides, dilations, strict=True):
        checks.integers("a window's size, stride and dilation", (size, stride, gap))
        starts = checks.integer("the room for a window", x.shape[axis] - (size - 1) * gap)
        taps = [
            movement.cut(draft, x, axis, i * gap, i * gap + starts, stride) for i in range(size)
        ]
        x = functools.reduce(functools.partial(binary, draft, operation), taps)
    return x


@operator("CUMSUM")
def cumulative_sum(
    draft: LiteDraft, x: Value, axis: Value, /, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    """A product with a triangle of ones."""
    along, axes = axis_of(number(axis, "axis"), x.shape), list(range(len(x.shape)))
    axes[along], axes[-1] = axes[-1], along
    reserve([x.shape[along]] * 2)
    ones = np.tri(x.shape[along], k=-exclusive, dtype=x.dtype)
    y = matmul(draft, movement.transpose(draft, x, axes), known(ones if reverse else ones.T))
    return movement.transpose(draft, y, axes)


@operator("ARG_MAX", integers=True)
def arg_max(draft: LiteDraft, x: Value, axis: Value, /) -> Value:
    return position(draft, x, number(axis, "axis"), keep=False)


@operator("ARG_MIN", integers=True)
def arg_min(draft: LiteDraft, x: Value, axis: Value, /) -> Value:
    return position(draft, x, number(axis, "axis"), keep=False, smallest=True)


@operator("TOPK_V2", integers=True)
def top_k(draft: LiteDraft, x: Value, count: Value, /) -> list[Value]:
    return list(extremes(draft, x, -1, number(count, "k")))


@operator("L2_NORMALIZATION")
def l2_normalization(draft: LiteDraft, x: Value, /) -> Value:
    length = function(draft, "clip", norm(draft, x, [-1], 2), 1e-6, np.inf)
    return binary(draft, "divide", x, length)


@operator("SOFTMAX")
def softmax(draft: LiteDraft, x: Value, /, *, beta: float = 0) -> Value:
    return draft.add(Softmax(axis_of(-1, x.shape)), affine(draft, x, beta))


@operator("LOG_SOFTMAX")
def log_softmax(draft: LiteDraft, x: Value, /) -> Value:
    return draft.add(Softmax(axis_of(-1, x.shape), log=True), x)
