"""Reads and rescales weights a few rows at a time, so that they are never whole in memory."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._quantization.probes import MapStatistics
from timlcy._storage.narrow import Quantized, as_int8, for_each_weight, row_blocks
from timlcy._storage.sources import Source
from timlcy._support.types import Array, Floats
from timlcy.layers._base import Node


def sole_users(graph: Graph) -> set[str]:
    """The convolutions and linear layers that share no parameter, so that it may be changed."""
    uses = Counter(name for node in graph.nodes.values() for name in node.parameters.values())
    return {
        node.name
        for node in graph.nodes.values()
        if node.layer._has_integer_weights and all(uses[n] == 1 for n in node.parameters.values())
    }


def groups_of(node: Node) -> int:
    return getattr(node.layer, "groups", 1)


class Scaled(Source):
    """Weights times a factor for each output channel and one for each input channel."""

    def __init__(
        self, source: Source, outputs: Array | None, inputs: Array | None = None, groups: int = 1
    ) -> None:
        self.shape, self._source, self._groups = source.shape, source, groups
        self._outputs, self._inputs = (
            None if factors is None else factors.astype(np.float32) for factors in (outputs, inputs)
        )

    def span(self, start: int, stop: int) -> Floats:
        depth = self.size // self.shape[0]
        rows = range(start // depth, -(-stop // depth))
        values = self._source.span(rows.start * depth, rows.stop * depth).reshape(-1, depth)
        if self._outputs is not None:
            values = values * self._outputs[rows.start : rows.stop, None]
        if self._inputs is not None:
            values = values * for_each_weight(self._inputs, self, rows, self._groups)
        return values.ravel()[start - rows.start * depth :][: stop - start]

    @property
    def resident(self) -> int:
        return self._source.resident


class Rounding(NamedTuple):
    """A layer's int8 weights, and what rounding does to each of its outputs."""

    weights: Quantized
    shifts: Array  # The change of the output's mean.
    noise: Array  # The variance that is added to the output.


def rounded_weights(model: Model, node: Node, inputs: MapStatistics) -> Rounding:
    name, groups = node.parameters["weight"], groups_of(node)
    source = model.store[name].snapshot()
    weights, (shifts, noise) = as_int8(source, name), np.zeros((2, source.shape[0]))
    for (rows, exact), (_, rounded) in zip(row_blocks(source), row_blocks(weights)):
        errors = rounded - exact
        shifts[rows] = (errors * for_each_weight(inputs.means, source, rows, groups)).sum(1)
        variances = for_each_weight(inputs.variances, source, rows, groups)
        noise[rows] = (np.square(errors, dtype=float) * variances).sum(1)
    return Rounding(weights, shifts, noise)
