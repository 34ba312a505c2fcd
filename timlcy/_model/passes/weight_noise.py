"""Finds, without any data, the weights that int8 would ruin.

A row of weights has one scale. A weight far below its row's largest is rounded away, which matters
if the channel that it reads is far larger than the others. The channels' sizes are estimated from
the weights and normalisations that made them.
"""

from __future__ import annotations

import numpy as np

from timlcy._model.graph import Graph
from timlcy._storage.narrow import as_int8, for_each_weight, row_blocks
from timlcy._storage.store import Store
from timlcy._support.types import Array
from timlcy.layers._base import Effect, Node
from timlcy.layers._norm import BatchNorm

# The noise, as a share of a layer's output, that is too much. In the MobileNets and YOLOX, which
# lose nothing to int8 weights, no layer reaches it.
_MOST_ERROR = 0.1


def ruined_by_int8(graph: Graph, store: Store) -> set[str]:
    """The names of the weights that must keep their type."""
    powers: dict[str, Array] = {}  # Each channel's mean square, up to a common factor.
    ruined = set()
    for node in graph.nodes.values():
        known = [powers[name] for name in node.inputs if name in powers]
        if node.layer._has_integer_weights:
            power, error = _after_weights(node, store, known)
            if error > _MOST_ERROR:
                ruined.add(node.parameters["weight"])
        elif node.layer._effect is Effect.AFFINE:
            power = _after_scaling(node, store, known)
        elif known:
            power = _after_joining(node, known)
        else:
            continue
        powers[node.name] = power / (power.mean() or 1)
    return ruined


def _after_weights(node: Node, store: Store, known: list[Array]) -> tuple[Array, float]:
    """The power of each output, and the root mean square of their errors in int8."""
    name, groups = node.parameters["weight"], getattr(node.layer, "groups", 1)
    source = store[name]
    fits = known and groups * source.size // source.shape[0] % len(known[0]) == 0
    inputs = known[0] if fits else np.ones(1)
    signal, noise = np.zeros((2, source.shape[0]))
    for (rows, exact), (_, rounded) in zip(row_blocks(source), row_blocks(as_int8(source, name))):
        by_weight = for_each_weight(inputs, source, rows, groups)
        signal[rows] = (np.square(exact, dtype=float) * by_weight).sum(1)
        noise[rows] = (np.square(rounded - exact, dtype=float) * by_weight).sum(1)
    # Outputs that are far weaker than the usual one hardly count. Most may be wholly dead.
    floor = 0.01 * np.median(signal[signal >= 1e-12 * signal.max()]) + 1e-300
    return signal, float(np.sqrt(np.mean(noise / (signal + floor))))


def _after_scaling(node: Node, store: Store, known: list[Array]) -> Array:
    channels = node.shape[1]
    is_known = known and len(known[0]) == channels and not isinstance(node.layer, BatchNorm)
    power = known[0] if is_known else np.ones(channels)
    if "weight" in node.parameters:
        power = power * np.square(store[node.parameters["weight"]].read().ravel(), dtype=float)
    return power


def _after_joining(node: Node, known: list[Array]) -> Array:
    """Other layers pass their channels on, side by side or merged."""
    lengths = [len(power) for power in known]
    if len(known) > 1 and sum(lengths) in node.shape[1:] and max(lengths) not in node.shape[1::2]:
        return np.concatenate(known)
    return np.mean([power for power in known if len(power) == lengths[0]], 0)
