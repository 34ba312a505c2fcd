"""The nodes for each kind of layer."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from timlcy._formats.onnx import schema
from timlcy._formats.onnx.record import centre_crop
from timlcy._formats.onnx.writing import windows
from timlcy._formats.onnx.writing.emitter import Emitter
from timlcy._model.graph import Graph
from timlcy.layers._base import axis_of, per_channel
from timlcy.layers._layout import _Padding
from timlcy.layers._pool import AveragePool
from timlcy.layers._resize import Resize

_BOOL = 9
_FAR = 2**63 - 1


def opset_for(graph: Graph) -> int:
    """The opset to write: 17, which more runtimes read, unless a layer needs 19."""

    def is_recent(layer: Any) -> bool:
        if isinstance(layer, Resize):
            return layer.antialias or layer.coordinates == "half_pixel_symmetric"
        if isinstance(layer, AveragePool):
            return layer.dilation != (1, 1)
        return isinstance(layer, _Padding) and layer.mode == "wrap"

    return 19 if any(is_recent(node.layer) for node in graph.nodes.values()) else 17


def _input(out: Emitter, layer: Any) -> str:
    x = out.node.name
    if layer._integers and out.node.quantization:
        return out.dequantize(x, out.node.quantization, layer._integers)
    if layer._mean_shape:
        x = out("Sub", x, out.parameter("mean", layer._broadcast_shape(layer._mean_shape)))
    if layer.scale != (1,):
        shape = layer._broadcast_shape((len(layer.scale),)) if len(layer.scale) > 1 else ()
        x = out("Mul", x, out.floats(np.reshape(layer.scale, shape)))
    return out.slice(x, *centre_crop(layer.shape, layer.crop)) if layer.crop else x


def _affine(out: Emitter, x: str, a: float, b: float, *_: float) -> str:
    x = x if a == 1 else out("Mul", x, out.floats(a))
    return x if b == 0 else out("Add", x, out.floats(b))


def _clip(out: Emitter, x: str, low: float, high: float, *_: float) -> str:
    if (low, high) == (0, math.inf):
        return out("Relu", x)
    lower = out.floats(low) if low > -math.inf else ""
    return out("Clip", x, lower, *([out.floats(high)] if high < math.inf else []))


def _gelu(out: Emitter, x: str, *_: float) -> str:
    gate = _affine(out, out("Erf", _affine(out, x, math.sqrt(0.5), 0)), 1, 1)
    return _affine(out, out("Mul", x, gate), 0.5, 0)


def _elu(out: Emitter, x: str, a: float, b: float, *_: float) -> str:
    return out("Elu", x, alpha=a) if b == 1 else out("Selu", x, alpha=a, gamma=b)


def _plain(kind: str) -> Callable[..., str]:
    return lambda out, x, *_: out(kind, x)


FUNCTIONS: dict[str, Callable[..., str]] = {
    "clip": _clip,
    "affine": _affine,
    "power": lambda out, x, a, b, c: out("Pow", _affine(out, x, a, b), out.floats(c)),
    "leaky_relu": lambda out, x, a, *_: out("LeakyRelu", x, alpha=a),
    "elu": _elu,
    "threshold": lambda out, x, a, *_: out("ThresholdedRelu", x, alpha=a),
    "hard_sigmoid": lambda out, x, a, b, *_: out("HardSigmoid", x, alpha=a, beta=b),
    "hard_swish": _plain("HardSwish"),
    "silu": lambda out, x, *_: out("Mul", x, out("Sigmoid", x)),
    "gelu": _gelu,
    **{name: _plain(name.title()) for name in ("sigmoid", "tanh", "softplus", "exp", "log", "erf")},
    **{name: _plain(name.title()) for name in ("abs", "sign", "floor", "ceil", "round")},
    **{name: _plain(name.title()) for name in ("sin", "cos")},
}


def _activation(out: Emitter, layer: Any, x: str) -> str:
    return FUNCTIONS[layer._function](out, x, *map(float, layer._constants()))


def _pair(kind: str) -> Callable[..., str]:
    return lambda out, a, b: out(kind, a, b)


def _prelu(out: Emitter, x: str, slope: str) -> str:
    if out.input_shape == out.node.shape:
        return out("PRelu", x, slope)
    return out("Where", out("Greater", x, out.floats(0)), x, out("Mul", x, slope))


OPERATIONS: dict[str, Callable[..., str]] = {
    **{name: _pair(name[:3].title()) for name in ("add", "subtract", "multiply", "divide")},
    **{name: _pair(name[:3].title()) for name in ("maximum", "minimum", "power")},
    "prelu": _prelu,
    "greater": lambda out, a, b: out("Cast", out("Greater", a, b), to=schema.FLOAT),
    "equal": lambda out, a, b: out("Cast", out("Equal", a, b), to=schema.FLOAT),
    "select_if": lambda out, a, b: out("Where", out("Cast", a, to=_BOOL), b, out.floats(0)),
}


def _combination(out: Emitter, layer: Any, *inputs: str) -> str:
    return functools.reduce(functools.partial(OPERATIONS[layer._operation], out), inputs)


def _scale(out: Emitter, layer: Any, x: str) -> str:
    shape = per_channel(out.node.shape)
    x = out("Mul", x, out.parameter("weight", shape))
    return out("Add", x, out.parameter("bias", shape)) if layer.bias else x


def _linear(out: Emitter, layer: Any, x: str) -> str:
    rows = x if len(out.input_shape) == 2 else out("Flatten", x)
    return out("Gemm", rows, *out.parameters(), transB=1)


def _batch_norm(out: Emitter, layer: Any, x: str) -> str:
    channels = out.node.shape[1]
    plain = [] if layer.affine else [out.floats(np.ones(channels)), out.floats(np.zeros(channels))]
    settings = {"epsilon": layer.epsilon, "momentum": 1 - layer.momentum}
    return out("BatchNormalization", x, *plain, *out.parameters(), **settings)


def _instance_norm(out: Emitter, layer: Any, x: str) -> str:
    if len(out.node.shape) > 2:
        return out("InstanceNormalization", x, *out.parameters(), epsilon=layer.epsilon)
    column = out("Unsqueeze", x, out.ints([2]))
    return out(
        "Flatten", out("InstanceNormalization", column, *out.parameters(), epsilon=layer.epsilon)
    )


def _reshape(out: Emitter, layer: Any, x: str) -> str:
    sizes, shape = layer.shape, out.node.shape
    if out.node.name in out.batched:
        sizes = (0, *sizes[1:]) if shape[0] == out.input_shape[0] else (-1, *shape[1:])
    return out("Reshape", x, out.ints(sizes))


def _slice(out: Emitter, layer: Any, x: str) -> str:
    first, last = (0, _FAR) if layer.step > 0 else (-1, -_FAR)
    bounds = (
        first if layer.start is None else layer.start,
        last if layer.stop is None else layer.stop,
        layer.axis,
        layer.step,
    )
    return out.slice(x, *([min(max(bound, -_FAR), _FAR)] for bound in bounds))


def _pad(out: Emitter, layer: Any, x: str) -> str:
    if not out.input_shape:
        return x
    before, after = zip(*layer._margins(out.input_shape))
    value = [out.floats(layer.value)] if layer.mode == "constant" and layer.value else []
    return out("Pad", x, out.ints(before + after), *value, mode=layer.mode)


def _reduce(out: Emitter, layer: Any, x: str) -> str:
    axes = sorted({axis_of(axis, out.input_shape) for axis in layer.axes})
    return out.reduce(layer.operation, x, axes, layer.keep) if axes else x


def _position(out: Emitter, layer: Any, x: str) -> str:
    settings = {"axis": layer.axis, "keepdims": layer.keep, "select_last_index": layer.last}
    found = out("ArgMin" if layer.smallest else "ArgMax", x, **settings)
    return out("Cast", found, to=schema.FLOAT)


def _top(out: Emitter, layer: Any, x: str) -> str:
    values = out("TopK", x, out.ints([layer.count]), axis=layer.axis, largest=not layer.smallest)
    positions = out.further_output()
    return out("Cast", positions, to=schema.FLOAT) if layer.positions else values


def _global_mean(out: Emitter, layer: Any, x: str) -> str:
    return out("GlobalAveragePool", x) if len(out.input_shape) > 2 else x


EXPORTS: dict[str, Callable[..., str]] = {
    "Input": _input,
    **dict.fromkeys(("ReLU", "Clip", "LeakyReLU", "Sigmoid", "Tanh", "HardSigmoid"), _activation),
    **dict.fromkeys(("HardSwish", "SiLU", "Function"), _activation),
    **dict.fromkeys(("Add", "Multiply", "Arithmetic"), _combination),
    "PReLU": lambda out, layer, x: out(
        "PRelu", x, out.parameter("weight", (1,) if layer.shared else per_channel(out.node.shape))
    ),
    "Scale": _scale,
    "Constant": lambda out, layer: out.parameter("value"),
    "Reduce": _reduce,
    "ArgMax": _position,
    "TopK": _top,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "Linear": _linear,
    "Softmax": lambda out, layer, x: out(
        "LogSoftmax" if layer.log else "Softmax", x, axis=layer.axis
    ),
    "SoftmaxCost": lambda out, layer, x: out("Softmax", x, axis=1),
    "SquaredErrorCost": lambda out, layer, x: x,
    "Dropout": lambda out, layer, x: out("Dropout", x, out.floats(min(layer.prob, 1 - 2**-24))),
    "Identity": lambda out, layer, x: x,
    "Flatten": lambda out, layer, x: out("Flatten", x),
    "Reshape": _reshape,
    "Transpose": lambda out, layer, x: out("Transpose", x, perm=layer.axes) if layer.axes else x,
    "Slice": _slice,
    "Gather": lambda out, layer, x: out("Gather", x, out.ints(layer.indices), axis=layer.axis),
    "Concat": lambda out, layer, *inputs: out("Concat", *inputs, axis=layer.axis),
    "Expand": lambda out, layer, x: out("Expand", x, out.ints(layer.shape)),
    "Pad": _pad,
    "PadAxes": _pad,
    "BatchNorm": _batch_norm,
    "InstanceNorm": _instance_norm,
    "LRN": windows.lrn,
    "MaxPool": windows.pool,
    "AveragePool": windows.pool,
    "GlobalAveragePool": _global_mean,
    "GlobalMaxPool": lambda out, layer, x: out("GlobalMaxPool", x),
    "Resize": windows.resize,
}
