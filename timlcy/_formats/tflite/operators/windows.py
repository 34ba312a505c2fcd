"""Convolutions, matrix products, pooling and resizing: the layers that want channels first."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from timlcy._formats.importing import movement
from timlcy._formats.importing.algebra import binary, power
from timlcy._formats.importing.matrices import matmul
from timlcy._formats.importing.padding import same_padded
from timlcy._formats.importing.values import Known, Value, ints, known
from timlcy._formats.tflite import tensors
from timlcy._formats.tflite.draft import LiteDraft
from timlcy._formats.tflite.operators.table import operator
from timlcy._primitives.views import NHWC
from timlcy._primitives.window import Window
from timlcy._support import checks
from timlcy._support.errors import ShapeError, UnsupportedError
from timlcy._support.types import Shape
from timlcy.layers._base import Layer
from timlcy.layers._conv import Conv, ConvTranspose, Linear
from timlcy.layers._layout import NCHW
from timlcy.layers._norm import LRN
from timlcy.layers._pool import AveragePool, MaxPool
from timlcy.layers._resize import Resize

_SAME, _VALID = 0, 1


def _map_shape(x: Value) -> Shape:
    if len(x.shape) != 4:
        raise ShapeError(f"it needs 4 axes, got the shape {x.shape}")
    return x.shape


def on_map(draft: LiteDraft, x: Value, layer: Layer, **weights: Value | None) -> Value:
    """Applies a layer to an NHWC map, between transposes that `channels_first` mostly removes."""
    _map_shape(x)
    y = draft.add(layer, movement.transpose(draft, x, NCHW), dtype=None, **weights)
    return movement.transpose(draft, y, NHWC)


def _window(
    draft: LiteDraft,
    extent: Shape,
    size: Shape,
    padding: int,
    stride_w: int,
    stride_h: int,
    dilation_w: int = 1,
    dilation_h: int = 1,
) -> Window:
    if padding not in (_SAME, _VALID):
        raise UnsupportedError(f"its padding, number {padding}, is neither SAME nor VALID")
    stride = checks.pair("stride", (stride_h, stride_w))
    window = Window((size[0], size[1]), stride, dilation=(dilation_h, dilation_w))
    return same_padded(draft, window, extent) if padding == _SAME else window


def _bias(draft: LiteDraft, bias: Value | None, x: int = 0, place: int = 2) -> Value | None:
    """A layer's bias as real numbers.

    Runtimes add a bias's integers to their sums, whatever scale the file gives those.
    """
    if not isinstance(bias, Known):
        return bias
    if not bias.size:
        return None
    source, weight, own = draft.inputs[x], draft.inputs[1], draft.inputs[place]
    if not (source and weight and own) or own.type not in ("int32", "int64"):
        return bias
    if not (tensors.has_scale(source) and tensors.has_scale(weight)):
        return bias
    scales = source.scales[0] * weight.scales
    if tensors.has_scale(own) and np.allclose(own.scales, scales, 1e-6, 0):
        return bias
    steps = bias.array / np.where(own.scales, own.scales, 1) if own.scales.size else bias.array
    exact = known(np.rint(steps) * scales, np.float32)
    exact.name = bias.name
    return exact


def _convolved(
    draft: LiteDraft, x: Value, weight: Value, bias: Value | None, options: dict[str, int]
) -> Value:
    """Drafts a convolution. `weight` is OIHW."""
    outputs, inputs = weight.shape[:2]
    size, stride, pad, dilation = _window(draft, _map_shape(x)[1:3], weight.shape[2:], **options)
    bias = _bias(draft, bias)
    layer = Conv(outputs, size, stride, pad, x.shape[3] // inputs, dilation, bias=bias is not None)
    return on_map(draft, x, layer, weight=weight, bias=bias)


@operator("CONV_2D")
def conv(
    draft: LiteDraft, x: Value, weight: Value, bias: Value | None = None, /, **options: int
) -> Value:
    return _convolved(draft, x, movement.transpose(draft, weight, NCHW), bias, options)


@operator("DEPTHWISE_CONV_2D")
def depthwise_conv(
    draft: LiteDraft, x: Value, weight: Value, bias: Value | None = None, /, **options: int
) -> Value:
    if _map_shape(weight)[0] != 1:
        raise ShapeError(f"its weights must have a first axis of 1, got the shape {weight.shape}")
    return _convolved(draft, x, movement.transpose(draft, weight, (3, 0, 1, 2)), bias, options)


def _spread(
    draft: LiteDraft, x: Value, weight: Value, bias: Value | None, window: Window, extent: Shape
) -> Value:
    """A transposed convolution that gives this extent, with the window's top and left cut off."""
    ends = [
        (x.shape[1 + axis] - 1) * window.stride[axis] + window.size[axis] - window.pad[axis] - size
        for axis, size in enumerate(extent)
    ]
    layer = ConvTranspose(
        weight.shape[0],
        window.size,
        window.stride,
        (*window.pad[:2], max(ends[0], 0), max(ends[1], 0)),
        output_pad=(max(-ends[0], 0), max(-ends[1], 0)),
        bias=bias is not None,
    )
    return on_map(
        draft, x, layer, weight=movement.transpose(draft, weight, (3, 0, 1, 2)), bias=bias
    )


@operator("TRANSPOSE_CONV")
def transpose_conv(
    draft: LiteDraft,
    shape: Value,
    weight: Value,
    x: Value,
    bias: Value | None = None,
    /,
    **options: int,
) -> Value:
    _, rows, columns, _ = ints(shape, "output shape")
    window = _window(draft, (rows, columns), _map_shape(weight)[1:3], **options)
    return _spread(draft, x, weight, _bias(draft, bias, 2, 3), window, (rows, columns))


@operator("Convolution2DTransposeBias")
def mediapipe_transpose_conv(
    draft: LiteDraft, x: Value, weight: Value, bias: Value, /, *, options: bytes
) -> Value:
    """MediaPipe's transposed convolution with a bias.

    Its options are a C struct, in which SAME is 1 and VALID is 2.
    """
    padding, stride_w, stride_h = struct.unpack("<3i", options[:12].ljust(12, b"\0"))
    size = _map_shape(weight)[1:3]
    extent = tuple(
        count * stride if padding - 1 == _SAME else (count - 1) * stride + taps
        for count, stride, taps in zip(_map_shape(x)[1:3], (stride_h, stride_w), size)
    )
    window = _window(draft, extent, size, padding - 1, stride_w, stride_h)
    return _spread(draft, x, weight, bias, window, extent)


@operator("FULLY_CONNECTED")
def fully_connected(
    draft: LiteDraft,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    /,
    *,
    weights_format: int = 0,
    keep_num_dims: bool = False,
) -> Value:
    if weights_format:
        raise UnsupportedError("its weights are shuffled")
    (width, depth), bias = weight.shape, _bias(draft, bias)
    if not isinstance(weight, Known) or not isinstance(bias, Known | None):
        y = matmul(
            draft, movement.reshape(draft, x, (-1, depth)), movement.swap_last_axes(draft, weight)
        )
        y = binary(draft, "add", y, bias) if bias else y
    elif keep_num_dims and len(x.shape) == 4 and x.shape[3] == depth:
        return on_map(draft, x, Conv(width, 1, bias=bias is not None), weight=weight, bias=bias)
    else:
        rows = movement.reshape(draft, x, (-1, depth))
        y = draft.add(Linear(width, bias=bias is not None), rows, weight=weight, bias=bias)
    return movement.reshape(draft, y, (*x.shape[:-1], width)) if keep_num_dims else y


@operator("BATCH_MATMUL")
def batch_matmul(
    draft: LiteDraft, a: Value, b: Value, /, *, adj_x: bool = False, adj_y: bool = False
) -> Value:
    if isinstance(b, Known) and len(b.shape) <= len(a.shape) and math.prod(b.shape[:-2]) == 1:
        b = b.reshape(b.shape[-2:])
    a, b = (movement.swap_last_axes(draft, x) if adj else x for x, adj in ((a, adj_x), (b, adj_y)))
    return matmul(draft, a, b)


def _pooling(make: Callable[..., Layer], **settings: Any) -> Callable[..., Value]:
    def translate(
        draft: LiteDraft, x: Value, /, *, width: int, height: int, **options: int
    ) -> Value:
        size, stride, pad, _ = _window(draft, _map_shape(x)[1:3], (height, width), **options)
        return on_map(draft, x, make(size, stride, pad, **settings))

    return translate


_average_pool = _pooling(AveragePool, count_pad=False)
operator("AVERAGE_POOL_2D", moves=0)(_average_pool)
operator("MAX_POOL_2D", moves=0)(_pooling(MaxPool))


@operator("L2_POOL_2D")
def l2_pool(draft: LiteDraft, x: Value, /, **options: int) -> Value:
    return power(draft, _average_pool(draft, power(draft, x, 2), **options), 0.5)


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    draft: LiteDraft, x: Value, /, *, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    size = 2 * radius + 1
    return on_map(draft, x, LRN(size, alpha * size, beta, bias))


@operator("RESIZE_BILINEAR", moves=0)
def resize_bilinear(
    draft: LiteDraft,
    x: Value,
    size: Value,
    /,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    if align_corners and half_pixel_centers:
        raise UnsupportedError("it has both align_corners and half_pixel_centers")
    rows, columns = ints(size, "size")
    if _map_shape(x)[1:3] == (rows, columns):
        return x
    centres = "half_pixel" if half_pixel_centers else "asymmetric"
    coordinates = "align_corners" if align_corners else centres
    return on_map(draft, x, Resize((rows, columns), None, "bilinear", coordinates=coordinates))


@operator("RESIZE_NEAREST_NEIGHBOR", moves=0)
def resize_nearest(
    draft: LiteDraft,
    x: Value,
    size: Value,
    /,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    rows, columns = ints(size, "size")
    centres = "tf_half_pixel_for_nn" if half_pixel_centers else "asymmetric"
    layer = Resize(
        (rows, columns),
        coordinates="align_corners" if align_corners else centres,
        rounding="round_prefer_ceil" if align_corners else "floor",
    )
    sizes = list(zip(_map_shape(x)[1:3], (rows, columns)))
    picks = [_nearest(old, new, align_corners, half_pixel_centers) for old, new in sizes]
    exact = [layer._taps(old, new, new / old)[0].ravel() for old, new in sizes]
    if all(map(np.array_equal, picks, exact)):
        return on_map(draft, x, layer)
    return movement.take(draft, movement.take(draft, x, picks[0], 1), picks[1], 2)


def _nearest(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> np.ndarray:
    """The source of each entry along an axis that is resized to the nearest neighbour.

    Runtimes work in float32, where a position that should be whole may fall short.
    """
    checks.integer("a size", new, 1, 2**20)
    ends = int(align_corners and new > 1)
    scale = np.float32(old - ends) / np.float32(new - ends)
    positions = (np.arange(new, dtype=np.float32) + np.float32(half_pixel_centers / 2)) * scale
    return np.floor(positions.astype(np.float64) + align_corners / 2).clip(0, old - 1).astype(int)
