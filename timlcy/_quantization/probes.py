"""Measures a float model's maps, channel by channel, without ever keeping a map whole."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._primitives import movement
from timlcy._primitives.builder import Builder
from timlcy._primitives.op import Call, Op
from timlcy._primitives.persistent import State
from timlcy._primitives.views import View
from timlcy._primitives.window import Window
from timlcy._quantization.placement import maps_to_round
from timlcy._runtime.session import Session
from timlcy._support.errors import DataError
from timlcy._support.types import Array, Shape
from timlcy.layers._base import Effect, Layer, Node


@dataclass
class MapStatistics:
    """What calibration knows of one map."""

    # One value for each channel, over all samples. The peak is the largest magnitude.
    peaks: Array
    means: Array
    mean_squares: Array
    # One value for each sample, over all channels.
    lows: list[float] = field(default_factory=list)
    highs: list[float] = field(default_factory=list)

    @property
    def variances(self) -> Array:
        return np.maximum(self.mean_squares - np.square(self.means), 0)

    def add(self, totals: Array, values: int) -> None:
        """Take in the kernel's totals for one sample, which has so many values in a channel."""
        least, largest, total, squares = totals
        self.lows.append(float(least.min()))
        self.highs.append(float(largest.max()))
        np.maximum(self.peaks, np.maximum(-least, largest), out=self.peaks)
        self.means += (total / values - self.means) / len(self.lows)
        self.mean_squares += (squares.clip(max=1e38) / values - self.mean_squares) / len(self.lows)


Statistics = dict[str, MapStatistics]  # By the layer's name.


class _StatisticsOp(Op):
    window = Window()

    def __init__(self, y: View, x: View, totals: View) -> None:
        super().__init__(y, x)
        self._totals = totals

    def calls(self) -> list[Call]:
        reads: dict[str, View | None] = {"x": self.inputs[0], "totals": self._totals}
        return [Call("statistics.ChannelStatistics", {"y": self.y}, reads, {})]


class _Probe(Layer):
    """Adds its input's statistics to `totals`. It outputs the sum of squares of each row."""

    _effect = Effect.REDUCE

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        size = math.prod(shape)
        # A tensor that is neither a map nor a batch of vectors counts as one channel.
        self.as_map = {2: (*shape, 1, 1), 4: shape}.get(len(shape), (1, 1, 1, size))
        self.channels, self.values = self.as_map[1], size // self.as_map[1]
        self.totals = State(4 * self.channels).view((4, self.channels))

    def _shape(self, *inputs: Shape) -> Shape:
        return (self.as_map[0], 1, self.as_map[2], 1)

    def _lower(self, builder: Builder, node: Node, *inputs: View) -> View:
        (x,) = inputs
        x = x if len(x.shape) == 4 else movement.reshape(builder, x, self.as_map)
        x = movement.as_nhwc(builder, x)
        return builder.emit(_StatisticsOp(builder.new(node.shape), x, self.totals))


def with_probes(model: Model, layers: Collection[str]) -> Model:
    """A model on the same weights, whose outputs are the probes that quantising `layers` needs."""
    inputs = (model.graph[name].inputs[0] for name in layers)
    graph, names = Graph(), {*layers, *inputs, *maps_to_round(model.graph, layers)}
    graph.mixes_samples = model.graph.mixes_samples
    for node in model.graph.nodes.values():
        graph.add(node.layer, node.inputs, node.name, node.parameters)
        graph.annotate(node.name, node.quantization, node.int8_weights)
        if node.name in names:
            fresh = graph.fresh_name("probe", model.graph.nodes)
            graph.outputs.append(graph.add(_Probe(node.shape), [node.name], fresh).name)
    return Model(graph, model.store)


def measure(session: Session, batches: Iterable[Array]) -> Statistics:
    """The statistics of each probed layer, for a session on a model from `with_probes`."""
    graph = session.model.graph
    probes = {n.inputs[0]: n.layer for n in graph.nodes.values() if isinstance(n.layer, _Probe)}
    found = {name: MapStatistics(*np.zeros((3, p.channels))) for name, p in probes.items()}
    with session.lock:
        engine = session.ready()
    totals = {name: engine.array(probe.totals)[0] for name, probe in probes.items()}
    for number, batch in enumerate(batches, 1):
        for array in totals.values():
            array.T[...] = np.inf, -np.inf, 0, 0
        for (name, probe), squares in zip(probes.items(), session.predict_array(batch)):
            if np.isnan(squares).any() or np.isinf(totals[name][:2]).any():
                raise DataError(
                    f"layer {name!r} is not finite on sample {number} of those taken for "
                    "calibration. Remove that sample, or check the preprocessing."
                )
            with np.errstate(all="ignore"):
                found[name].add(totals[name], probe.values)
    return found
