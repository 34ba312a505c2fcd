"""Merges per-channel arithmetic into the weights before it, as int8 kernels cannot do it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import numpy as np

from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._primitives.packing import Affine, scale_and_shift
from timlcy._quantization.weights import Scaled, sole_users
from timlcy._storage.sources import Source
from timlcy._support.text import unused_name
from timlcy._support.types import Array
from timlcy.layers._arithmetic import Constant, _Combination
from timlcy.layers._base import Effect, Node, per_channel
from timlcy.layers._norm import BatchNorm


def _stages(graph: Graph, node: Node) -> Affine:
    """The layer as per-channel steps on its first input, or no steps if it does more than that."""
    layer, names = node.layer, node.parameters
    if layer._effect is Effect.AFFINE:
        stages: Affine = ()
        if isinstance(layer, BatchNorm):
            stages = (("normalise", names["mean"], names["variance"], layer.epsilon),)
        roles = {"weight": "multiply", "bias": "add"}
        return stages + tuple((roles[role], names[role]) for role in roles if role in names)
    if isinstance(layer, _Combination) and len(node.inputs) == 2 and len(node.shape) > 1:
        x, other = (graph[name] for name in node.inputs)
        is_linear = layer._operation in ("add", "subtract", "multiply", "divide")
        by_channel = other.shape == per_channel(x.shape) and x.shape == node.shape
        if is_linear and by_channel and isinstance(other.layer, Constant):
            return ((layer._operation, other.parameters["value"]),)
    return ()


def folded(model: Model, kept: Collection[str] = ()) -> Model:
    """A model with the same outputs, on a store of its own. The `kept` layers keep their names."""
    old = model.graph
    results = [*old.outputs, *kept]
    needed = old.ancestors(results)
    nodes = [node for node in old.nodes.values() if node.name in needed]
    readers = Counter([*results, *(source for node in nodes for source in node.inputs)])
    scalable = sole_users(old)
    hosts: dict[str, str] = {}  # For each layer that goes, the one that takes it in.
    affines: dict[str, Affine] = {}
    for node in nodes:
        if node.inputs and readers[node.inputs[0]] == 1 and (stages := _stages(old, node)):
            host = old[hosts.get(node.inputs[0], node.inputs[0])]
            if host.name in scalable:
                hosts[node.name] = host.name
                affines[host.name] = affines.get(host.name, ()) + stages

    names = {host: name for name, host in hosts.items() if name in results}
    graph = Graph()
    values: dict[str, Source | Array] = {}
    for node in nodes:
        if node.name in hosts:
            continue
        layer, parameters = node.layer, dict(node.parameters)
        if node.name in affines:
            own = (("add", parameters["bias"]),) if "bias" in parameters else ()
            with np.errstate(all="ignore"):
                scale, shift = scale_and_shift(
                    own + affines[node.name], node.shape[1], model.store.sources
                )
            layer = layer._from_settings(layer._settings() | {"bias": True})
            parameters.setdefault("bias", unused_name(f"{node.name}.bias", old.parameters))
            weight = model.store[parameters["weight"]].snapshot()
            values |= {parameters["weight"]: Scaled(weight, scale), parameters["bias"]: shift}
        inputs = [names.get(hosts.get(name, name), hosts.get(name, name)) for name in node.inputs]
        added = graph.add(layer, inputs, names.get(node.name, node.name), parameters)
        graph.annotate(added.name, node.quantization, node.int8_weights)
    graph.resizable, graph.mixes_samples = old.resizable, old.mixes_samples
    pruned = graph.rebuilt(outputs=results)  # Drops the constants that were folded in.
    pruned.outputs = list(old.outputs)
    return model.with_graph(pruned, values)
