"""Follows scores through a graph: which axis holds the classes, and whether they are probabilities.

Each layer's trace is worked out from those of its inputs, in one pass from the image on.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from timlcy._model.graph import Graph
from timlcy._support.types import Shape
from timlcy.layers._activation import _Activation
from timlcy.layers._arithmetic import ArgMax, Reduce, _Combination
from timlcy.layers._base import Effect, Node, axis_of
from timlcy.layers._cost import Softmax, SoftmaxCost
from timlcy.layers._layout import Concat, Expand, Transpose
from timlcy.layers._pool import MaxPool

_PROBABILITIES = ("softmax", "sigmoid")
_TOTALS = ("total", "inverse", "log_total")
_NEGLIGIBLE = 1e-3  # Such as the epsilon that keeps a probability from 0.
_SURE = 5  # Logits that are clipped no closer than this are still logits.
# What a kind becomes after a function with these constants.
_STEPS: dict[tuple[Any, ...], str] = {
    ("logits", "exp"): "exp",
    ("log_softmax", "exp"): "softmax",
    ("exp", "affine", 1, 1): "exp_plus_1",
    ("exp_plus_1", "power", 1, 0, -1): "sigmoid",
    ("total", "affine", 1, 0): "total",
    ("total", "power", 1, 0, -1): "inverse",
    ("total", "log"): "log_total",
}


class Trace(NamedTuple):
    """What a layer's output means. `kind` is one of these:

    logits       the result of a convolution or linear layer
    rectified    a map of those after a ReLU, as SqueezeNet's scores are
    log_softmax  logits that are the logarithms of probabilities
    softmax      probabilities, times `gain`
    sigmoid      the same, but each on its own
    indices      the best class of each place
    values       what is known to be no scores: a regression, or probabilities made into more
    other        anything else

    Exporters also spell a softmax or a sigmoid out, in these steps:

    exp          of logits
    exp_plus_1   that, plus 1
    total        the sum over the classes of the layer `source`
    inverse      1 over that total
    log_total    its logarithm, perhaps plus the largest logit
    """

    kind: str
    axis: int | None  # Of the channels. None where an axis of one channel was dropped.
    gain: float = 1
    source: str = ""  # The layer from which it was made by a sum, or by functions of each value.

    @property
    def scores(self) -> str:
        return self.kind if self.kind in (*_PROBABILITIES, "indices") else "logits"

    def lost(self) -> Trace:
        """The trace after arithmetic that scores do not survive."""
        is_derived = self.kind in (*_PROBABILITIES, "indices", "values", *_TOTALS)
        return Trace("values" if is_derived else "other", self.axis, source=self.source)


def trace_scores(graph: Graph) -> dict[str, Trace]:
    """The trace of each output."""
    first = graph.input
    channels_last = len(first.shape) == 4 and getattr(first.layer, "channels_last", False)
    traces = {first.name: Trace("logits", 3 if channels_last else _usual_axis(first.shape))}
    for node in graph.nodes.values():
        # Constants, and what is computed from them alone, have no trace.
        if sources := [name for name in node.inputs if name in traces]:
            shapes = [graph[name].shape for name in sources]
            trace = _after(node, sources, [traces[name] for name in sources], shapes)
            if trace.axis is not None and trace.axis >= len(node.shape):
                trace = trace.lost()._replace(axis=_usual_axis(node.shape))
            traces[node.name] = trace
    return {
        name: _finished(traces.get(name, Trace("values", None)), graph[name].shape, first.shape[0])
        for name in graph.outputs
    }


def _usual_axis(shape: Shape) -> int | None:
    return min(1, len(shape) - 1) if shape else None


def _finished(trace: Trace, shape: Shape, batch: int) -> Trace:
    scaled = trace.kind in _PROBABILITIES and abs(trace.gain - 1) > _NEGLIGIBLE
    if scaled or trace.kind in (*_TOTALS, "exp", "exp_plus_1"):
        trace = trace.lost()
    if trace.axis is None and len(shape) == 2 and shape[0] == batch and shape[1] > 1:
        return trace.lost()._replace(axis=1)  # A flattened map of one channel.
    return trace


def _width(x: Trace, shape: Shape) -> int:
    return 1 if x.axis is None else shape[x.axis]


def _after(node: Node, names: list[str], inputs: list[Trace], shapes: list[Shape]) -> Trace:
    layer, x, before = node.layer, inputs[0], shapes[0]
    if layer._effect is Effect.MULTIPLY:
        is_expectation = x.kind == "softmax" and node.shape[1] == 1
        return Trace("values" if is_expectation else "logits", 1)
    if isinstance(layer, SoftmaxCost):
        return Trace("softmax", 1)
    if isinstance(layer, Softmax):
        return Trace("log_softmax" if layer.log else "softmax", axis_of(layer.axis, before))
    if isinstance(layer, ArgMax):
        is_class = axis_of(layer.axis, before) == x.axis and not layer.smallest
        return Trace("indices" if is_class else "values", x.axis if layer.keep else None)
    if layer._effect is Effect.RESHAPE:
        return x if before == node.shape else _reshaped(x, before, node.shape)
    if isinstance(layer, Transpose):
        return x if x.axis is None else x._replace(axis=layer.axes.index(x.axis))
    if isinstance(layer, Reduce):
        return _reduced(x, layer, before)._replace(source=names[0])
    if layer._effect in (Effect.COST, Effect.REDUCE):
        return Trace("values", x.axis)
    if isinstance(layer, _Activation):
        trace = _activated(x, layer._function, layer._constants(), len(node.shape))
        return trace._replace(source=x.source if x.kind in (*_TOTALS, "values") else names[0])
    if isinstance(layer, Concat):
        return _concatenated(node, names, inputs, axis_of(layer.axis, before))
    if isinstance(layer, _Combination):
        if len(inputs) == 2 and (step := _spelt_out(layer._operation, names, inputs, shapes)):
            return step
        is_threshold = layer._operation == "greater" and node.inputs[0] == names[-1]
        if is_threshold and x.kind in ("logits", "sigmoid") and _width(x, before) == 1:
            return Trace("indices", x.axis)
        return _combined(inputs, layer._operation, len(node.shape) - len(before))
    if isinstance(layer, MaxPool) and x.kind == "rectified" and math.prod(node.shape[2:]) > 1:
        return x.lost()  # The end of a block of a trunk.
    if layer._effect is Effect.AFFINE:
        return x if x.kind == "logits" else x.lost()
    keeps_scores = layer._effect in (Effect.MOVE, Effect.RESAMPLE) and not isinstance(layer, Expand)
    return x if keeps_scores else x.lost()


def _reshaped(x: Trace, before: Shape, after: Shape) -> Trace:
    if _width(x, before) == 1:
        ones = [axis for axis, size in enumerate(after) if axis and size == 1]
        return x._replace(axis=ones[-1 if after[-1] == 1 else 0] if ones else None)
    assert x.axis is not None
    width, inner = before[x.axis], math.prod(before[x.axis + 1 :])
    for axis, size in enumerate(after):
        if (size, math.prod(after[axis + 1 :])) == (width, inner):
            return x._replace(axis=axis)
    # As in TensorFlow's segmenters, whose softmax is over a table of all pixels, the last axis of
    # an NHWC map holds the channels.
    last = x.axis == len(before) - 1 > 1 and len(after) == 4
    return x.lost()._replace(axis=3 if last else _usual_axis(after))


def _reduced(x: Trace, layer: Reduce, before: Shape) -> Trace:
    axes = {axis_of(axis, before) for axis in layer.axes}
    if x.axis is None:
        return x.lost()
    if x.axis in axes:  # Such as the steps of an ArgMax, in files of format version 1.
        if not layer.keep and len(before) - len(axes) == 2:
            return x.lost()._replace(axis=None)  # Another axis may hold classes, as of prototypes.
        is_total = layer.operation == "sum" and len(axes) == 1
        return Trace("total" if is_total else "values", x.axis if layer.keep else None)
    gain = math.prod(before[axis] for axis in axes) if layer.operation == "sum" else 1
    axis = x.axis if layer.keep else x.axis - sum(other < x.axis for other in axes)
    return x._replace(axis=axis, gain=x.gain * gain if x.kind in _PROBABILITIES else 1)


def _activated(x: Trace, function: str, constants: Sequence[float], rank: int) -> Trace:
    if x.kind in _PROBABILITIES:
        return _activated_probabilities(x, function, constants)
    for (kind, its_function, *its_constants), result in _STEPS.items():
        if (kind, its_function) == (x.kind, function) and all(
            abs(a - b) < _NEGLIGIBLE for a, b in zip(constants, its_constants)
        ):
            return Trace(result, x.axis)
    if function in ("sigmoid", "hard_sigmoid") and x.lost().kind != "values":
        return Trace("sigmoid", x.axis)
    if function == "clip" and x.kind == "logits" and min(-constants[0], constants[1]) >= _SURE:
        return x
    if function == "affine" and x.kind in ("logits", "log_softmax"):
        return Trace("logits", x.axis)
    is_relu = function == "clip" and tuple(constants[:2]) == (0, math.inf)
    return (
        Trace("rectified", x.axis) if (is_relu, x.kind, rank) == (True, "logits", 4) else x.lost()
    )


def _activated_probabilities(x: Trace, function: str, constants: Sequence[float]) -> Trace:
    if function == "affine" and abs(constants[1]) < _NEGLIGIBLE:
        return x._replace(gain=x.gain * constants[0])
    if (function, x.kind, *constants[:2]) == ("affine", "sigmoid", -1, 1):
        return x
    if function == "clip" and constants[0] < _NEGLIGIBLE and constants[1] > x.gain - _NEGLIGIBLE:
        return x
    return Trace("log_softmax", x.axis) if (function, x.kind) == ("log", "softmax") else x.lost()


def _concatenated(node: Node, names: list[str], inputs: list[Trace], axis: int) -> Trace:
    x = inputs[0]._replace(source="")
    alike = {trace._replace(source="") for trace in inputs} == {x}
    if not alike or x.kind == "rectified" or len(inputs) < len(node.inputs):
        return x.lost()
    if axis != x.axis or len(inputs) == 1:
        return x
    if x.kind == "sigmoid" and node.shape[axis] == 2 and inputs[0].source == names[1]:
        return Trace("softmax", axis)  # 1 - p, and p.
    return x.lost() if x.kind == "softmax" else x


def _spelt_out(
    operation: str, names: list[str], inputs: list[Trace], shapes: list[Shape]
) -> Trace | None:
    """Follows a softmax that is spelt out, where scores meet one number for all classes."""
    (x, y), is_own = inputs, inputs[1].source == names[0]
    normalises = (operation, y.kind) in (("divide", "total"), ("multiply", "inverse"))
    if normalises and is_own and x.kind in (*_PROBABILITIES, "exp"):
        return Trace("softmax", x.axis)
    if operation == "add" and is_own and x.kind == "indices":
        return x  # A cast to bytes takes 256 from those above it.
    if operation == "add" and "log_total" in (x.kind, y.kind):
        return Trace("log_total", x.axis)
    is_shift = y.lost().kind == "values" and _width(y, shapes[1]) == 1 < _width(x, shapes[0])
    if (operation, x.kind) == ("subtract", "logits") and is_shift:
        return Trace("log_softmax" if y.kind == "log_total" else "logits", x.axis)
    return None


def _combined(inputs: Sequence[Trace], operation: str, added_axes: int) -> Trace:
    x, kinds = inputs[0]._replace(source=""), {trace.kind for trace in inputs}
    x = x if x.axis is None else x._replace(axis=x.axis + added_axes)
    joins = len(inputs) > 1
    if kinds == {"logits"} and operation in (
        "add",
        *(["maximum"] if joins else ["subtract", "multiply"]),
    ):
        return x
    if joins and operation == "add" and len(kinds) == 1 and x.kind in _PROBABILITIES:
        return x._replace(gain=sum(trace.gain for trace in inputs))  # An ensemble.
    # A map that a sigmoid gates, as in squeeze-and-excitation, is still features.
    return (
        Trace("other", x.axis)
        if kinds & {"logits", "rectified", "other", "exp", "exp_plus_1"}
        else x.lost()
    )
