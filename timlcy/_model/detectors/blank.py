"""What a detector gives where its trunk sees nothing, so that each last convolution gives its bias.

The boxes then lie on their anchors, and the scores are low. That shows which columns are positions,
whether these are pixels or shares, and whether scores are logits, without running the network.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from timlcy._model.passes.arithmetic import computed, per_channel
from timlcy.layers._base import Effect

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._storage.store import Store
    from timlcy._support.types import Array, Floats
    from timlcy.layers._base import Node


def blank_outputs(graph: Graph, store: Store) -> list[Floats]:
    """Each output's blank values. Only the layers after the last weights are worked out."""
    readers, nodes = Counter(graph.outputs), []
    for node in reversed(graph.nodes.values()):
        if readers[node.name]:
            nodes.append(node)
            readers.update(_needs(node))
    values: dict[str, Array] = {}
    for node in reversed(nodes):
        with np.errstate(all="ignore"):
            y = _blank(store, node, [values[name] for name in _needs(node)])
        values[node.name] = np.broadcast_to(y.astype(np.float32, copy=False), node.shape)
        for name in _needs(node):
            readers[name] -= 1
            if not readers[name]:
                del values[name]
    return [values[name] for name in graph.outputs]


def _needs(node: Node) -> tuple[str, ...]:
    return () if node.layer._effect is Effect.MULTIPLY else node.inputs


def _blank(store: Store, node: Node, inputs: list[Array]) -> Array:
    if node.layer._effect is Effect.MULTIPLY:
        return per_channel(store, node, "bias")
    if (y := computed(store, node, inputs)) is not None:
        return y
    # Another layer that keeps the shape, such as a rounding, keeps the scale too.
    kept = (x for x in inputs if x.shape == node.shape)
    return next(kept, np.zeros((), np.float32))
