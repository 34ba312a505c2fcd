"""Layers without weights, worked out in NumPy as a model is opened.

This shows what the start and the end of a graph mean, before any plan exists to run it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from timlcy._primitives.int8.functions import evaluated
from timlcy._support.types import Array
from timlcy.layers._activation import _Activation
from timlcy.layers._arithmetic import Constant, Reduce, Scale, _Combination
from timlcy.layers._base import Effect
from timlcy.layers._cost import Softmax
from timlcy.layers._layout import Concat, Expand, Gather, Slice, Transpose

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._storage.store import Store
    from timlcy.layers._base import Node

_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.power,
    "greater": np.greater,
    "equal": np.equal,
    "select_if": lambda condition, x: np.where(condition, x, 0),
}
_FUNCTIONS = ("affine", "power", "clip", "sigmoid", "hard_sigmoid", "exp")


def per_channel(store: Store, node: Node, role: str) -> Array:
    """A parameter with a value for each channel, shaped to broadcast. 0 if the layer has none."""
    if role not in node.parameters:
        return np.zeros((), np.float32)
    return store[node.parameters[role]].read().reshape(1, -1, *[1] * len(node.shape[2:]))


def constant_of(graph: Graph, store: Store, node: Node, most: int) -> Array | None:
    """The value of a Constant of at most so many numbers, which may have been transposed."""
    source = graph[node.inputs[0]] if isinstance(node.layer, Transpose) else node
    if not isinstance(source.layer, Constant) or math.prod(node.shape) > most:
        return None
    return store[source.parameters["value"]].read().reshape(node.shape)


def computed(
    store: Store, node: Node, inputs: Sequence[Array], *, linear: bool = False
) -> Array | None:
    """A layer's output, or None for a kind that is not known here. Rounding is left out.

    With `linear`, only layers that scale, shift or move values are known.
    """
    layer = node.layer
    if isinstance(layer, Constant):
        return store[node.parameters["value"]].read()
    if not inputs:
        return None
    x = inputs[0]
    if isinstance(layer, Transpose):
        return x.transpose(layer.axes)
    if isinstance(layer, Slice):
        picks = slice(layer.start, layer.stop, layer.step)
        return np.moveaxis(np.moveaxis(x, layer.axis, 0)[picks], 0, layer.axis)
    if isinstance(layer, Gather):
        return x.take(layer.indices, layer.axis)
    if isinstance(layer, Concat):
        return np.concatenate(inputs, layer.axis)
    if isinstance(layer, Scale):
        return np.asarray(x * per_channel(store, node, "weight") + per_channel(store, node, "bias"))
    if isinstance(layer, _Combination) and layer._operation in _OPERATIONS:
        is_linear = layer._operation in ("add", "subtract", "multiply", "divide")
        operation = _OPERATIONS[layer._operation]
        return functools.reduce(operation, inputs) if is_linear or not linear else None
    if isinstance(layer, _Activation) and layer._function in _FUNCTIONS:
        constants = layer._constants()
        is_linear = layer._function == "affine" or (layer._function, *constants[2:]) == ("power", 1)
        return evaluated(layer._function, x, constants) if is_linear or not linear else None
    if linear:
        return None
    if layer._effect is Effect.RESHAPE:
        return x.reshape(node.shape)
    if isinstance(layer, Expand):
        return np.broadcast_to(x, node.shape)
    if isinstance(layer, Reduce):
        return np.asarray(getattr(np, layer.operation)(x, layer.axes, keepdims=layer.keep))
    if isinstance(layer, Softmax) and not layer.log:
        powers = np.exp(x - x.max(layer.axis, keepdims=True))
        return np.asarray(powers / powers.sum(layer.axis, keepdims=True))
    return None
