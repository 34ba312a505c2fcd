"""Convolution and pooling. Along one axis, they run on a map of one row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from timlcy._errors import ShapeError, UnsupportedError
from timlcy._formats.onnx import algebra, movement
from timlcy._formats.onnx.draft import Draft
from timlcy._formats.onnx.operators.table import operator
from timlcy._formats.onnx.values import Computed, Value
from timlcy._primitives.window import Window
from timlcy.layers._conv import Conv, ConvTranspose
from timlcy.layers._pool import AveragePool, GlobalAveragePool, MaxPool

Sizes = Sequence[int]

_LIMITS: dict[str, Any] = {
    "auto_pad": ["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
    "kernel_shape": lambda sizes: len(sizes) <= 2,
}


def _pair(x: Value, values: Sizes, default: int) -> tuple[int, int]:
    if len(x.shape) not in (3, 4):
        raise UnsupportedError(f"it needs an input of 3 or 4 axes, got shape {x.shape}")
    if len(values) not in (0, len(x.shape) - 2):
        raise ShapeError(f"{list(values)} is not one value for each spatial axis of {x.shape}")
    rows, columns = (default, default, *values)[-2:]
    return rows, columns


def _window(x: Value, size: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes) -> Window:
    half = len(pads) // 2
    pad = (*_pair(x, pads[:half], 0), *_pair(x, pads[half:], 0))
    return Window(_pair(x, size, 1), _pair(x, strides, 1), pad, _pair(x, dilations, 1))


def _shared_out(totals: Sizes, more_after: bool) -> tuple[int, int, int, int]:
    top, left = (max(total, 0) // 2 if more_after else -(-max(total, 0) // 2) for total in totals)
    return top, left, max(totals[0], 0) - top, max(totals[1], 0) - left


def _auto_padded(draft: Draft, x: Value, window: Window, auto_pad: str) -> Window:
    if auto_pad == "VALID":
        return window._replace(pad=(0, 0, 0, 0))
    if not auto_pad.startswith("SAME"):
        return window
    if window.stride != (1, 1):
        draft.bake_size()
    totals = [
        window.reach(axis) - 1 - (size - 1) % window.stride[axis]
        for axis, size in enumerate(_pair(x, x.shape[2:], 1))
    ]
    return window._replace(pad=_shared_out(totals, auto_pad == "SAME_UPPER"))


def _on_map(draft: Draft, x: Value, layer: Any, **weights: Value | None) -> Computed:
    if len(x.shape) == 4:
        return draft.add(layer, x, **weights)
    y = draft.add(layer, movement.unsqueeze(draft, x, [2]), **weights)
    return draft.computed(movement.squeeze(draft, y, [2]))


def with_optional_bias(
    build: Callable[[Value | None], Computed], bias: Value | None, axis: int
) -> Computed:
    """The layer's output. If it has no bias, an Add that follows can still become one."""
    return build(bias) if bias is not None else replace(build(None), bias_slot=(axis, build))


def _kernel(weight: Value, kernel_shape: Sizes) -> Sizes:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ShapeError(f"kernel_shape {kernel_shape} is not that of its weights, {weight.shape}")
    return weight.shape[2:]


@operator("Conv", **_LIMITS)
def conv(
    draft: Draft,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    window = _window(x, _kernel(weight, kernel_shape), strides, dilations, pads)
    size, stride, pad, dilation = _auto_padded(draft, x, window, auto_pad)

    def build(bias: Value | None) -> Computed:
        layer = Conv(weight.shape[0], size, stride, pad, group, dilation, bias=bias is not None)
        return _on_map(draft, x, layer, weight=weight, bias=bias)

    return with_optional_bias(build, bias, 1)


@operator("ConvTranspose", **_LIMITS)
def conv_transpose(
    draft: Draft,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    window = _window(x, _kernel(weight, kernel_shape), strides, dilations, pads)
    size, stride, pad, dilation = window
    extent, extra = _pair(x, x.shape[2:], 1), _pair(x, output_padding, 0)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = (extent[0] * stride[0], extent[1] * stride[1])
        if output_shape:
            wanted = _pair(x, output_shape[2 - len(x.shape) :], 1)
            draft.bake_size()
        excess = [
            (extent[axis] - 1) * stride[axis] + window.reach(axis) + extra[axis] - wanted[axis]
            for axis in (0, 1)
        ]
        pad = _shared_out(excess, auto_pad == "SAME_UPPER")
        extra = (extra[0] - min(excess[0], 0), extra[1] - min(excess[1], 0))
    elif auto_pad == "VALID":
        pad = (0, 0, 0, 0)

    def build(bias: Value | None) -> Computed:
        geometry = (weight.shape[1] * group, size, stride, pad, group, dilation)
        layer = ConvTranspose(*geometry, output_pad=extra, bias=bias is not None)
        return _on_map(draft, x, layer, weight=weight, bias=bias)

    return with_optional_bias(build, bias, 1)


@operator("MaxPool", integers=True, **_LIMITS)
def max_pool(
    draft: Draft,
    x: Value,
    /,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> Value:
    window = _window(x, kernel_shape, strides, dilations, pads)
    size, stride, pad, dilation = _auto_padded(draft, x, window, auto_pad)
    return _on_map(draft, x, MaxPool(size, stride, pad, bool(ceil_mode), dilation=dilation))


@operator("AveragePool", **_LIMITS)
def average_pool(
    draft: Draft,
    x: Value,
    /,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    window = _window(x, kernel_shape, strides, dilations, pads)
    size, stride, pad, dilation = _auto_padded(draft, x, window, auto_pad)
    ceil, count_pad = bool(ceil_mode), bool(count_include_pad)
    return _on_map(draft, x, AveragePool(size, stride, pad, ceil, count_pad, dilation=dilation))


@operator("LpPool", **_LIMITS)
def lp_pool(
    draft: Draft,
    x: Value,
    /,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    p: float = 2,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Value:
    window = _window(x, kernel_shape, strides, dilations, pads)
    window = _auto_padded(draft, x, window, auto_pad)
    size, stride, (top, left, bottom, right), dilation = window
    # Padding for every window that overhangs makes each sum a mean times the same count.
    if ceil_mode:
        extent = _pair(x, x.shape[2:], 1)
        bottom, right = (
            max(
                (count - 1) * stride[axis] + window.reach(axis) - extent[axis] - window.pad[axis], 0
            )
            for axis, count in enumerate(window.positions(extent, ceil=True))
        )
        draft.bake_size()
    layer = AveragePool(size, stride, (top, left, bottom, right), dilation=dilation)
    means = _on_map(draft, algebra.power(draft, algebra.function(draft, "abs", x), p), layer)
    return algebra.function(draft, "power", means, window.taps, 0, 1 / p)


@operator("GlobalAveragePool")
def global_average_pool(draft: Draft, x: Value, /) -> Value:
    return draft.add(GlobalAveragePool(), x)


@operator("GlobalMaxPool")
def global_max_pool(draft: Draft, x: Value, /) -> Value:
    return algebra.reduce(draft, "max", x, range(2, len(x.shape)))


@operator("GlobalLpPool")
def global_lp_pool(draft: Draft, x: Value, /, *, p: float = 2) -> Value:
    return algebra.norm(draft, x, range(2, len(x.shape)), p)
