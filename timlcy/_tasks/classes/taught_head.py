"""The layers that a taught model has after its trunk."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from timlcy._model.graph import Graph
from timlcy._model.lessons import SHARPNESS, UNKNOWN, Lessons, reading_of
from timlcy._model.model import Model
from timlcy._model.outputs import Output
from timlcy._storage.sources import Source
from timlcy._support.types import Array
from timlcy._tasks.classes.discriminant import MOST_DIRECTIONS, Discriminant
from timlcy._tasks.heads import append
from timlcy.layers import Flatten, Layer, Linear, Multiply, Sigmoid, SoftmaxCost
from timlcy.layers._activation import Function
from timlcy.layers._arithmetic import Arithmetic, Reduce, Scale

_LEAST_SQUARE = 1e-20  # So that a vector of zeros stays one.


def unit_length(features: Array) -> Array:
    """Scale each row to length 1, as the head does. Its direction says more than its length."""
    return features / np.sqrt(np.square(features).sum(1, keepdims=True).clip(_LEAST_SQUARE))


class TaughtHead:
    """Builds the model. With one class, its output is the probability that an image is unknown."""

    def __init__(self, trunk: Model, classes: list[str], kept: Mapping[str, Source]) -> None:
        """`kept` are the tensors for the next lesson."""
        self._graph: Graph = trunk.graph.rebuilt()
        self.features, add, count = trunk.graph.outputs[0], self._add, len(classes)
        x = add(Flatten(), self.features)
        length = add(Function("clip", _LEAST_SQUARE, math.inf), self._sum_of_squares(x))
        x = add(Multiply(), x, add(Function("power", 1, 0, -0.5), length))

        # |x - m|^2 - |D (x - m)|^2 is linear in x, but for |x|^2, which is 1, and |D x|^2.
        self._linear = add(Linear(count), x, stem="distance")
        self._directions = add(Linear(MOST_DIRECTIONS), x, stem="variation")
        distances = add(
            Arithmetic("subtract"), self._linear, self._sum_of_squares(self._directions)
        )
        self._reach = add(Scale(bias=False), distances, stem="reach")
        nearest = add(Reduce("min", [1]), self._reach)
        self.oddness = add(Function("clip", 0, math.inf), nearest, stem="oddness")

        self._scores = add(Linear(count), x, stem="head") if count > 1 else None
        if self._scores:
            add(SoftmaxCost(), self._scores)
        else:
            add(Sigmoid(), add(Function("affine", SHARPNESS, -SHARPNESS), self.oddness))
        self.model = trunk.with_graph(self._graph)
        self.model.classes = classes if count > 1 else [classes[0], UNKNOWN]
        scores = "softmax" if self._scores else "sigmoid"
        record = {"task": "classes", "scores": scores, "axis": 1, "basis": "user"}
        self.model.outputs = [Output.from_record(self._graph, self._graph.outputs[0], record)]
        self.model.task_record = Lessons(self.features, self.oddness, reading_of(trunk), kept)

    def _add(self, layer: Layer, *inputs: str, stem: str | None = None) -> str:
        self._graph.outputs = list(inputs)
        return append(self._graph, layer, stem or layer._stem())

    def _sum_of_squares(self, x: str) -> str:
        return self._add(Reduce("sum", [1]), self._add(Multiply(), x, x))

    def fill(self, found: Discriminant) -> None:
        """Give the layers their values."""
        directions = np.zeros((MOST_DIRECTIONS, found.means.shape[1]))
        directions[: len(found.directions)] = found.directions
        # Measured from the middle, the squares are small, and float32 keeps their differences.
        centre = found.means.mean(0)
        shift = np.einsum("ri,i->r", directions, centre)
        along = np.einsum("ki,ri->kr", found.means - centre, directions)
        constant = 1 + np.square(found.means).sum(1) - (along * (along + 2 * shift)).sum(1)
        values = {
            self._linear: (2 * (np.einsum("kr,ri->ki", along, directions) - found.means), constant),
            self._directions: (directions, -shift),
            self._reach: (1 / found.reach,),
        } | ({self._scores: (found.weight, found.bias)} if self._scores else {})
        for layer, arrays in values.items():
            self.model.store.assign(dict(zip(self._graph[layer].parameters.values(), arrays)))
