"""Chooses the maps that become bytes: those on the way from one int8 layer to the next.

What follows the last weights stays in float. It is little work, and often mixes very different
ranges, as a detector's boxes and scores do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from timlcy._model.graph import Graph
from timlcy.layers._base import Node
from timlcy.layers._layout import Concat


def readers_of(graph: Graph) -> defaultdict[str, list[Node]]:
    readers: defaultdict[str, list[Node]] = defaultdict(list)
    for node in graph.nodes.values():
        for source in node.inputs:
            readers[source].append(node)
    return readers


def maps_to_round(graph: Graph, integer_layers: Collection[str]) -> list[str]:
    """The layers that need a range of their own. Lowering passes it on to their neighbours."""
    readers = readers_of(graph)

    def has_kernel(node: Node) -> bool:
        shapes = [graph[name].shape for name in node.inputs]
        return node.layer._only_selects or node.layer._has_int8_arithmetic(node.shape, *shapes)

    wanted: set[str] = set()  # An int8 layer reads them, perhaps through others with kernels.
    for node in reversed(graph.nodes.values()):
        if any(
            r.name in integer_layers or (r.name in wanted and has_kernel(r))
            for r in readers[node.name]
        ):
            wanted.add(node.name)

    in_bytes: set[str] = set()
    for node in graph.nodes.values():
        follows_bytes = bool(node.inputs) and in_bytes.issuperset(node.inputs) and has_kernel(node)
        made_so = node.name in integer_layers or follows_bytes or node.quantization
        needed_so = any(reader.name in integer_layers for reader in readers[node.name])
        if needed_so or (made_so and node.name in wanted):
            in_bytes.add(node.name)

    measured: list[str] = []
    for node in graph.nodes.values():
        after = readers[node.name]
        is_alone = len(after) == 1 and node.name not in graph.outputs
        if node.name not in in_bytes or node.quantization:
            continue
        if is_alone and after[0].name in in_bytes and after[0].layer._passes_rounding:
            continue  # It takes its reader's range.
        source = node.inputs[0] if node.inputs else ""
        has_own_range = source in measured or (source and graph[source].quantization)
        if not (has_own_range and node.layer._only_selects and not isinstance(node.layer, Concat)):
            measured.append(node.name)
    return measured
