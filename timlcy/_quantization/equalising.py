"""Rescales channels so that they share a map's 256 steps fairly. The float answers stay the same.

A map has one scale, so a channel far smaller than the largest is rounded away. Dividing a channel
by some factor where it is made, and multiplying it where it is read, changes nothing as long as
every layer in between commutes with the factor, as a ReLU, a pool or a sum does. This is
cross-layer equalisation, with the factors taken from measured ranges.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._quantization.probes import Statistics
from timlcy._quantization.weights import Scaled, groups_of, sole_users
from timlcy._storage.narrow import row_blocks
from timlcy._storage.sources import Source
from timlcy._support.types import Array, Shape
from timlcy.layers._activation import LeakyReLU, PReLU
from timlcy.layers._arithmetic import Reduce
from timlcy.layers._base import Effect, Node
from timlcy.layers._layout import Transpose
from timlcy.layers._pool import AveragePool, GlobalAveragePool
from timlcy.layers._resize import Resize

_BLENDS = (AveragePool, GlobalAveragePool, Reduce, Resize)
# Other images excite other channels. So a channel is raised to at most a quarter of the map's
# range, and is taken to reach 3 standard deviations even if a ReLU hid that on every sample.
# Without either margin, MobileNetV3 calibrated on one kind of photo clips on other kinds.
_HEADROOM, _DEVIATIONS = 4, 3
_SMALLEST_SHARE = 1e-6  # A channel below this share of the largest counts as dead.


@dataclass(eq=False)
class _Group:
    """Maps whose channels must be scaled alike, with the layers that make and read them."""

    writers: list[Node]
    readers: list[Node] = field(default_factory=list)
    is_fixed: bool = False  # Some layer, or the user, needs the values as they are.


def equalised(model: Model, statistics: Statistics) -> Model | None:
    """A float model with the same outputs, or None if no channel can be rescaled."""
    outputs: dict[str, Array] = {}
    inputs: dict[str, Array] = {}
    for group in _free_groups(model.graph):
        if (gains := _gains(model, group, statistics)).max() > 1:
            outputs |= {node.name: gains for node in group.writers}
            inputs |= {node.name: 1 / gains for node in group.readers}
    values: dict[str, Source | Array] = {}
    for name in outputs | inputs:
        node = model.graph[name]
        weight, bias = node.parameters["weight"], node.parameters.get("bias")
        source = model.store[weight].snapshot()
        values[weight] = Scaled(source, outputs.get(name), inputs.get(name), groups_of(node))
        if bias and name in outputs:
            values[bias] = model.store[bias].read() * outputs[name]
    return model.with_graph(model.graph, values) if values else None


def _gains(model: Model, group: _Group, statistics: Statistics) -> Array:
    """The factor, of 1 or more, by which each of the group's channels is raised."""
    peaks = np.max([statistics[node.inputs[0]].peaks for node in group.readers], 0)
    if not 0 < peaks.max() < np.inf:
        return np.ones(len(peaks))
    variances = np.max([statistics[node.name].variances for node in group.writers], 0)
    shares = np.maximum(peaks, _DEVIATIONS * np.sqrt(variances)) / peaks.max()
    wanted = shares = np.maximum(shares, _SMALLEST_SHARE)
    # A depthwise layer has a scale for each channel, so it takes any factor for free. The weights
    # of other layers lose what the map gains, and the geometric mean balances the two.
    if mixing := [node for node in group.readers if groups_of(node) < len(peaks)]:
        weights = np.max([_weight_shares(model, node, len(peaks)) for node in mixing], 0)
        wanted = np.sqrt(shares / np.maximum(weights, _SMALLEST_SHARE))
    return 1 / np.maximum(wanted / wanted[peaks.argmax()], _HEADROOM * shares).clip(max=1)


def _weight_shares(model: Model, node: Node, channels: int) -> Array:
    """For each input channel, its largest weight as a share of the largest in the same row."""
    source, groups = model.store[node.parameters["weight"]], groups_of(node)
    shares = np.zeros((groups, channels // groups))
    for rows, block in row_blocks(source):
        peaks = np.abs(block).reshape(len(rows), channels // groups, -1).max(2)
        peaks /= peaks.max(1, keepdims=True) + 1e-30
        group_of_row = np.asarray(rows) * groups // source.shape[0]
        for index in np.unique(group_of_row):
            shares[index] = np.maximum(shares[index], peaks[group_of_row == index].max(0))
    return shares.ravel()


def _free_groups(graph: Graph) -> list[_Group]:
    """The groups of maps that only layers with weights write and read."""
    group_of: dict[str, _Group] = {}
    axes: dict[str, int] = {}  # The axis of the channels, for each map in a group.
    scalable = sole_users(graph)
    for node in graph.nodes.values():
        scaled: Sequence[str] = ()  # The inputs whose factors this layer passes on, or undoes.
        if node.name in scalable:
            if axes.get(node.inputs[0]) == 1:
                scaled = node.inputs
                group_of[scaled[0]].readers.append(node)
            group_of[node.name], axes[node.name] = _Group([node]), 1
        elif sources := _carriers(graph, node, axes):
            after = {_axis_after(node, graph[name].shape, axes[name]) for name in sources}
            if len(after) == 1 and (axis := after.pop()) is not None:
                scaled, axes[node.name] = sources, axis
                group_of[node.name] = _merged(group_of, sources)
        fixed = [name for name in node.inputs if node.inputs.count(name) > scaled.count(name)]
        for name in group_of.keys() & {*fixed, *({node.name} & {*graph.outputs})}:
            group_of[name].is_fixed = True
    return [g for g in dict.fromkeys(group_of.values()) if g.readers and not g.is_fixed]


def _carriers(graph: Graph, node: Node, axes: dict[str, int]) -> Sequence[str]:
    """The inputs that must carry a factor for the output to, if they all can."""
    names = node.inputs
    if getattr(node.layer, "_operation", None) == "multiply":
        # One operand carries it: the map, where the other is a gate.
        names = (max(names, key=lambda name: (math.prod(graph[name].shape), name in axes)),)
    return names if all(name in axes for name in names) else ()


def _axis_after(node: Node, before: Shape, axis: int) -> int | None:
    """The axis of the channels in a layer's output, or None if a factor cannot pass through it."""
    layer = node.layer
    if isinstance(layer, LeakyReLU | PReLU):
        return axis
    if layer._effect is Effect.RESHAPE:
        # The channels must still be one axis, with as many values before it.
        places = [(math.prod(node.shape[:index]), size) for index, size in enumerate(node.shape)]
        place = (math.prod(before[:axis]), before[axis])
        return places.index(place) if place in places else None
    if isinstance(layer, Transpose):
        return layer.axes.index(axis)
    if layer._effect is Effect.COMBINE:
        is_linear = getattr(layer, "_operation", None) in ("add", "subtract", "multiply")
        fits = len(before) == len(node.shape) and before[axis] == node.shape[axis]
        return axis if is_linear and fits else None
    is_linear = layer._only_selects or isinstance(layer, _BLENDS)
    if not is_linear or axis in layer._axes(before):
        return None
    after = layer._axis_after(axis, before, node.shape)
    return after if node.shape[after] == before[axis] else None


def _merged(group_of: dict[str, _Group], names: Sequence[str]) -> _Group:
    first, *others = dict.fromkeys(group_of[name] for name in names)
    for other in others:
        first.writers += other.writers
        first.readers += other.readers
        first.is_fixed |= other.is_fixed
        group_of |= {name: first for name, group in group_of.items() if group is other}
    return first
