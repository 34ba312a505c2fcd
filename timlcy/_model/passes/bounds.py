"""Follows the least and the greatest value that each layer can give."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from timlcy._model.graph import Graph
from timlcy.layers._arithmetic import Constant
from timlcy.layers._base import Bounds


def bounds_of(graph: Graph, name: str, of_constant: Callable[[str], Bounds]) -> Bounds:
    """The bounds of a layer's output. `of_constant` gives those of a Constant, by its name."""
    found: dict[str, Bounds] = {}

    def of(name: str) -> Bounds:
        if name not in found:
            node = graph[name]
            if grid := node.quantization:
                low, high = grid.real(np.array([-128, 127], np.int8)).tolist()
                found[name] = low, high
            elif isinstance(node.layer, Constant) and not node.layer.trainable:
                found[name] = of_constant(name)
            else:
                shapes = [graph[source].shape for source in node.inputs]
                found[name] = node.layer._bounds(shapes, map(of, node.inputs))
        return found[name]

    return of(name)
