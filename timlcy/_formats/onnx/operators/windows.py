"""Convolution and pooling. Along one axis, they run on a map of one row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from timlcy._formats.importing import algebra, movement
from timlcy._formats.importing.draft import Draft
from timlcy._formats.importing.matrices import with_optional_bias
from timlcy._formats.importing.padding import same_padded, shared_out
from timlcy._formats.importing.values import Computed, Value
from timlcy._formats.onnx.operators.table import operator
from timlcy._primitives.window import Window
from timlcy._support.errors import ShapeError, UnsupportedError
from timlcy.layers._conv import Conv, ConvTranspose
from timlcy.layers._pool import AveragePool, GlobalAveragePool, MaxPool

Sizes = Sequence[int]

LIMITS: dict[str, Any] = {
    "auto_pad": ["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
    "kernel_shape": lambda sizes: len(sizes) <= 2,
}
_POOL_LIMITS: dict[str, Any] = LIMITS | {"kernel_shape": lambda sizes: len(sizes) <= 3}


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


def _auto_padded(draft: Draft, x: Value, window: Window, auto_pad: str) -> Window:
    if auto_pad == "VALID":
        return window._replace(pad=(0, 0, 0, 0))
    if not auto_pad.startswith("SAME"):
        return window
    return same_padded(draft, window, _pair(x, x.shape[2:], 1), auto_pad == "SAME_UPPER")


def _on_map(draft: Draft, x: Value, layer: Any, **weights: Value | None) -> Computed:
    if len(x.shape) == 4:
        return draft.add(layer, x, **weights)
    y = draft.add(layer, movement.unsqueeze(draft, x, [2]), **weights)
    return draft.computed(movement.squeeze(draft, y, [2]))


def _kernel(weight: Value, kernel_shape: Sizes) -> Sizes:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ShapeError(f"kernel_shape {kernel_shape} is not that of its weights, {weight.shape}")
    return weight.shape[2:]


@operator("Conv", **LIMITS)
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


@operator("ConvTranspose", **LIMITS)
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
            draft.fix_input_size()
        excess = [
            (extent[axis] - 1) * stride[axis] + window.reach(axis) + extra[axis] - wanted[axis]
            for axis in (0, 1)
        ]
        pad = shared_out(excess, auto_pad == "SAME_UPPER")
        extra = (extra[0] - min(excess[0], 0), extra[1] - min(excess[1], 0))
    elif auto_pad == "VALID":
        pad = (0, 0, 0, 0)

    def build(bias: Value | None) -> Computed:
        geometry = (weight.shape[1] * group, size, stride, pad, group, dilation)
        layer = ConvTranspose(*geometry, output_pad=extra, bias=bias is not None)
        return _on_map(draft, x, layer, weight=weight, bias=bias)

    return with_optional_bias(build, bias, 1)


def _pooled(
    draft: Draft,
    x: Value,
    pool: Callable[[Value, Window], Value],
    auto_pad: str,
    *geometry: Sizes,
) -> Value:
    """Drafts a pooling layer. `geometry` is the window's size, strides, dilations and pads."""
    if len(x.shape) != 5:
        return pool(x, _auto_padded(draft, x, _window(x, *geometry), auto_pad))
    # A box can be pooled by its depth and then by its planes. PyTorch's LRN needs this.
    size, strides, dilations, pads = (list(values) for values in geometry)
    batch, channels, depth, rows, columns = x.shape
    stacks = movement.regroup(draft, x, (batch, channels, depth, rows * columns))
    along = [values and [values[0], 1] for values in (size, strides, dilations)]
    stacks = _pooled(draft, stacks, pool, auto_pad, *along, pads and [pads[0], 0, pads[3], 0])
    planes = movement.regroup(draft, stacks, (batch, channels * stacks.shape[2], rows, columns))
    across = (size[1:], strides[1:], dilations[1:], pads[1:3] + pads[4:])
    planes = _pooled(draft, planes, pool, auto_pad, *across)
    return movement.regroup(draft, planes, (*stacks.shape[:3], *planes.shape[2:]))


@operator("MaxPool", integers=True, **_POOL_LIMITS)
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
    def pool(x: Value, window: Window) -> Value:
        size, stride, pad, dilation = window
        return _on_map(draft, x, MaxPool(size, stride, pad, bool(ceil_mode), dilation=dilation))

    return _pooled(draft, x, pool, auto_pad, kernel_shape, strides, dilations, pads)


@operator("AveragePool", **_POOL_LIMITS)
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
    if len(x.shape) == 5 and ceil_mode and count_include_pad:
        raise UnsupportedError(
            "on three axes, runtimes differ on ceil_mode with count_include_pad; export it "
            "without one of the two"
        )

    def pool(x: Value, window: Window) -> Value:
        size, stride, pad, dilation = window
        ceil, count_pad = bool(ceil_mode), bool(count_include_pad)
        return _on_map(draft, x, AveragePool(size, stride, pad, ceil, count_pad, dilation=dilation))

    return _pooled(draft, x, pool, auto_pad, kernel_shape, strides, dilations, pads)


@operator("LpPool", **_POOL_LIMITS)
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
    def add_up(x: Value, window: Window) -> Value:
        size, stride, pad, dilation = window
        if ceil_mode:  # With padding for windows that overhang, all have the same count.
            extent = _pair(x, x.shape[2:], 1)
            bottom, right = (max(over, 0) for over in window.overhang(extent))
            pad = (pad[0], pad[1], bottom, right)
            draft.fix_input_size()
        means = _on_map(draft, x, AveragePool(size, stride, pad, dilation=dilation))
        return algebra.affine(draft, means, window.taps)

    powers = algebra.power(draft, algebra.function(draft, "abs", x), p)
    sums = _pooled(draft, powers, add_up, auto_pad, kernel_shape, strides, dilations, pads)
    return algebra.power(draft, sums, 1 / p)


@operator("GlobalAveragePool")
def global_average_pool(draft: Draft, x: Value, /) -> Value:
    return draft.add(GlobalAveragePool(), x)


@operator("GlobalMaxPool")
def global_max_pool(draft: Draft, x: Value, /) -> Value:
    return algebra.reduce(draft, "max", x, range(2, len(x.shape)))


@operator("GlobalLpPool")
def global_lp_pool(draft: Draft, x: Value, /, *, p: float = 2) -> Value:
    return algebra.norm(draft, x, range(2, len(x.shape)), p)
