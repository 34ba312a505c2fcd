"""What a graph does to each pixel before its first layer with weights.

A few probe pixels are followed through those layers: one of zeros, and one for each channel.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from timlcy._model.passes.arithmetic import computed, constant_of, per_channel
from timlcy.layers._base import Effect
from timlcy.layers._layout import Concat, _AlongAxis, _Padding
from timlcy.layers._norm import BatchNorm
from timlcy.layers._resize import Resize

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._primitives.quantization import Quantization
    from timlcy._storage.store import Store
    from timlcy._support.types import Array, Shape
    from timlcy.layers._base import Node
    from timlcy.layers._input import Input

_MOST_CHANNELS = 4


class Stem(NamedTuple):
    """The graph computes (x - centre) / spread, with a value of each for each input channel."""

    centre: Array | None = None
    spread: Array | None = None
    grid: Quantization | None = None  # By which the input is rounded, before any arithmetic.


def stem_of(graph: Graph, store: Store, layer: Input) -> Stem:
    """Finds the scaling at a graph's start. `layer` is its Input."""
    channels = layer._channels if len(layer.shape) == 3 else 1
    if channels > _MOST_CHANNELS:
        return Stem()
    shape = layer._broadcast_shape((channels,))
    start = [pixel.reshape(shape) for pixel in np.eye(channels + 1, channels, -1)]
    probes, last, grid = {graph.input.name: start}, start, graph.input.quantization
    for node in graph.nodes.values():
        if not probes.keys() & node.inputs:
            continue
        with np.errstate(all="ignore"):
            found = [_after(graph, store, node, probes, k) for k in range(channels + 1)]
        if any(probe is None for probe in found):
            break
        last = probes[node.name] = [np.asarray(probe) for probe in found]
        if not grid and not last[0].any() and all(probe.max() in (0, 1) for probe in last):
            grid = node.quantization
        if isinstance(node.layer, BatchNorm):
            break
    zero, *lit = (probe.ravel() for probe in last)
    with np.errstate(all="ignore"):
        changes = np.array(lit) - zero
    places = np.abs(changes).argmax(1)
    gains = changes[np.arange(channels), places]
    if not (np.isfinite(changes).all() and gains.all()):
        return Stem(grid=grid)
    return Stem(-zero[places] / gains, 1 / np.abs(gains), grid)


def _after(
    graph: Graph, store: Store, node: Node, probes: dict[str, list[Array]], k: int
) -> Array | None:
    """What a layer makes of probe k, whose rows and columns are one each. None if it is unknown."""
    layer, inputs = node.layer, []
    for source in (graph[name] for name in node.inputs):
        if source.name in probes:
            inputs.append(probes[source.name][k])
        elif (value := constant_of(graph, store, source, _MOST_CHANNELS)) is not None:
            inputs.append(value)
        else:
            return None
    x, before = inputs[0], graph[node.inputs[0]].shape
    if isinstance(layer, Resize | _Padding):
        return x
    if isinstance(layer, _AlongAxis) and x.shape[layer.axis] != before[layer.axis]:
        return x  # It works along the rows or the columns.
    if layer._effect is Effect.RESHAPE:
        return _reshaped(x, before, node.shape)
    if isinstance(layer, BatchNorm):
        # Its running statistics are those of the training images. Its weight and bias say nothing.
        mean, variance = (per_channel(store, node, role) for role in ("mean", "variance"))
        return np.asarray((x - mean) / np.sqrt(variance + layer.epsilon))
    if isinstance(layer, Concat) and len({probe.shape for probe in inputs}) > 1:
        return None
    return computed(store, node, inputs, linear=True)


def _reshaped(x: Array, before: Shape, after: Shape) -> Array | None:
    """Only axes of one entry may come and go, as when the channels are split and stacked."""
    if [size for size in before if size > 1] != [size for size in after if size > 1]:
        return None
    kept = iter(size for size, whole in zip(x.shape, before) if whole > 1)
    return x.reshape([next(kept) if size > 1 else 1 for size in after])
