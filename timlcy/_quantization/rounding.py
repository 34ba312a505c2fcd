"""Builds int8 models from a float model and the statistics of its maps."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import numpy as np

from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._planning.int8 import targets_of
from timlcy._quantization import weights
from timlcy._quantization.placement import maps_to_round, readers_of
from timlcy._quantization.probes import Statistics
from timlcy._quantization.ranges import has_outliers, range_of
from timlcy._storage.narrow import as_int8, for_each_weight, row_blocks
from timlcy._storage.sources import Source
from timlcy._support.types import Array
from timlcy.layers._conv import ConvTranspose

# A channel's variance counts as at least this share of the map's mean one, so that the noise in a
# nearly constant channel does not outweigh all the others.
_LEAST_VARIANCE = 0.01


class Calibrated:
    """A folded float model with its statistics. `layers` are those that may compute in int8."""

    def __init__(self, model: Model, layers: Sequence[str], statistics: Statistics) -> None:
        self.model, self.layers, self.statistics = model, layers, statistics
        nodes = [model.graph[name] for name in layers]
        self._roundings = {
            node.name: weights.rounded_weights(model, node, statistics[node.inputs[0]])
            for node in nodes
        }

    @property
    def has_outliers(self) -> bool:
        return any(map(has_outliers, self.statistics.values()))

    def int8_model(self, in_float: Collection[str] = (), drop_outliers: bool = False) -> Model:
        """The model in int8, but for the layers `in_float`."""
        graph, store = self._annotated(in_float, drop_outliers), self.model.store
        values: dict[str, Source | Array] = {}
        # The means that correct a bias include the outliers, so they are no use without them.
        correctable = set() if drop_outliers else weights.sole_users(graph)
        steps = _input_steps(graph, (name for name in self.layers if graph[name].int8_weights))
        exact = {graph[name].parameters["weight"] for name in self.layers if name not in steps}
        for name, rounding in self._roundings.items():
            weight, bias = graph[name].parameters["weight"], graph[name].parameters.get("bias")
            if weight not in exact:
                values[weight] = rounding.weights
                # Rounded weights shift each output's mean, and the bias can take that back.
                if bias and name in correctable:
                    # In whole units of the sum, as the kernels add it, so that an export agrees.
                    units = rounding.weights.scales.astype(float) * steps[name]
                    values[bias] = np.rint((store[bias].read() - rounding.shifts) / units) * units
        for node in graph.nodes.values():
            # A transposed convolution has no int8 kernel, so its weights are only stored so.
            if isinstance(node.layer, ConvTranspose) and node.name not in in_float:
                weight = node.parameters["weight"]
                values[weight] = as_int8(store[weight].snapshot(), weight)
        return self.model.with_graph(graph, values)

    @cached_property
    def errors(self) -> dict[str, float]:
        """Each layer's error in int8, the worst first, estimated without running anything.

        It is the noise that rounding the layer's input and weights adds to its output, as a share
        of the output's standard deviation, and as a root mean square over the channels.
        """
        graph, errors = self._annotated((), False), {}
        for name, step in _input_steps(graph, self.layers).items():
            node, noise = graph[name], self._roundings[name].noise.copy()
            # Rounding adds a twelfth of a step squared, but at worst it wipes a channel out.
            by_input = np.minimum(step**2 / 12, self.statistics[node.inputs[0]].mean_squares)
            source = self.model.store[node.parameters["weight"]]
            for rows, block in row_blocks(source):
                by_weight = for_each_weight(by_input, source, rows, weights.groups_of(node))
                noise[rows] += (np.square(block, dtype=float) * by_weight).sum(1)
            errors[name] = _relative_error(noise, self.statistics[name].variances)
        return dict(sorted(errors.items(), key=lambda entry: -entry[1]))

    def _annotated(self, in_float: Collection[str], drop_outliers: bool) -> Graph:
        graph = self.model.graph.rebuilt()
        layers, readers = [n for n in self.layers if n not in in_float], readers_of(graph)
        for name in maps_to_round(graph, layers):
            measured = name
            while measured not in self.statistics:  # It only selects among its input's values.
                measured = graph[measured].inputs[0]
            only_readers = () if name in graph.outputs else readers[name]
            graph.annotate(name, range_of(self.statistics[measured], only_readers, drop_outliers))
        for name in _input_steps(graph, layers):
            graph.annotate(name, graph[name].quantization, "symmetric")
        return graph


def _relative_error(noise: Array, variances: Array) -> float:
    """The root mean square, over channels, of the noise as a share of the standard deviation."""
    floor = _LEAST_VARIANCE * variances.mean()
    return float(np.sqrt(np.mean(noise / (variances + floor)))) if floor else 0.0


def _input_steps(graph: Graph, layers: Iterable[str]) -> dict[str, float]:
    """The scale of the bytes that each of these layers reads, unless it reads floats."""
    targets, steps = targets_of(graph, ()), {}
    for name in layers:
        source = graph[graph[name].inputs[0]]
        while source.name not in targets and source.inputs and source.layer._only_selects:
            source = graph[source.inputs[0]]
        if source.name in targets:
            steps[name] = targets[source.name].scale
    return steps
