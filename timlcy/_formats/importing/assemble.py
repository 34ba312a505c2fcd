"""From a draft to a Model: only the layers that are needed, under the file's names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from timlcy._formats.importing.batch import OneSample
from timlcy._formats.importing.draft import Draft
from timlcy._formats.importing.memory import spill_if_large
from timlcy._formats.importing.values import Known, Span
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._storage.narrow import Quantized
from timlcy._storage.sources import PIECE, InMemory, Source
from timlcy._storage.store import Store
from timlcy._support.errors import MemoryLimitError
from timlcy._support.system import available_memory
from timlcy._support.text import unused_name
from timlcy._support.types import Array, DType, Shape
from timlcy.layers._base import Node
from timlcy.layers._layout import Identity


class _InMessage(Source):
    """A parameter that still lies in the parsed file, or in its external data."""

    def __init__(self, value: Known, dtype: DType) -> None:
        self.shape, self.dtype, self._value = value.shape, dtype, value

    @property
    def resident(self) -> int:
        return self.nbytes

    def stored_span(self, start: int, stop: int) -> Array:
        return self._value.array.flat[start:stop].astype(self.dtype)

    def stored_pieces(self) -> Iterator[Array]:
        # By rows, so that a transposed matrix is never copied whole.
        rows = np.atleast_1d(self._value.array.squeeze())
        step = max(PIECE * len(rows) // self.size, 1)
        for start in range(0, len(rows), step):
            yield np.ascontiguousarray(rows[start : start + step], self.dtype).reshape(-1)

    def in_memory(self) -> Source:
        return InMemory(self._value.array, self.dtype)


class _LeftInFile(Source):
    def __init__(self, shape: Shape, dtype: DType, span: Span) -> None:
        self.shape, self.dtype, self._span = shape, dtype, span

    def stored_span(self, start: int, stop: int) -> Array:
        return self._span(start, stop).astype(self.dtype, copy=False)


def _stored(value: Known, dtype: DType) -> Source:
    return _LeftInFile(value.shape, dtype, value.span) if value.span else _InMessage(value, dtype)


def _source_of(value: Known) -> Source:
    if value.integers:
        return Quantized(_stored(value.integers.values, "int8"), *value.integers[1:])
    return _stored(value, "float16" if value.is_float16 else "float32")


def _without_roundings(graph: Graph, nodes: list[Node]) -> tuple[list[Node], dict[str, str]]:
    """Turns each rounding that is its layer's only reader into that layer's annotation.

    Returns the nodes that are left, and for each that went the one that took its place.
    """
    readers = Counter([*graph.outputs, *(source for node in nodes for source in node.inputs)])
    kept: dict[str, Node] = {}
    merged: dict[str, str] = {}
    for node in nodes:
        if node.quantization and isinstance(node.layer, Identity) and readers[node.inputs[0]] == 1:
            source = kept[merged.get(node.inputs[0], node.inputs[0])]
            # An output must be a layer of its own, not the input under another name.
            if not source.quantization and (source.inputs or node.name not in graph.outputs):
                kept[source.name] = source._replace(quantization=node.quantization)
                merged[node.name] = source.name
                continue
        kept[node.name] = node
    return list(kept.values()), merged


def _int8_weights(weight: Known | None) -> str | None:
    integers = weight and weight.integers
    if not integers or (integers.axis and not integers.has_one_scale):
        return None
    return "asymmetric" if integers.zero_points.any() else "symmetric"


def _is_uniform(value: Known) -> bool:
    values = (value.integers.values if value.integers else value).array
    return bool(values.min() == values.max())


def assemble(draft: Draft, changes: OneSample) -> Model:
    needed = draft.graph.ancestors(draft.graph.outputs)
    nodes = [node for node in draft.graph.nodes.values() if node.name in needed]
    nodes, merged = _without_roundings(draft.graph, nodes)
    is_quantized = any(node.quantization for node in nodes)
    given = draft.names | {
        kept: draft.names[gone]
        for gone, kept in merged.items()
        if gone in draft.names and (gone in draft.graph.outputs or kept not in draft.names)
    }
    names: dict[str, str] = {}
    taken: set[str] = set()
    for node in sorted(nodes, key=lambda node: node.name not in given):
        names[node.name] = unused_name(given.get(node.name, node.name), taken)
        taken.add(names[node.name])
    names |= {gone: names[kept] for gone, kept in merged.items()}

    graph, store = Graph(), Store()
    graph.resizable, graph.mixes_samples = draft.graph.resizable, draft.graph.mixes_samples
    graph.outputs = [names[name] for name in draft.graph.outputs]
    shared: dict[Any, str] = {}
    weights_of = draft.weights | changes.weights
    for node in nodes:
        parameters = {}
        for role, value in weights_of.get(node.name, {}).items():
            key = (
                value.identity,
                value.shape,
                draft.graph.parameters[node.parameters[role]].trainable,
            )
            # Exporters merge tensors that merely happen to be equal, as fresh biases and
            # statistics are. Training must be free to part them.
            if key not in shared or role in ("mean", "variance") or _is_uniform(value):
                shared[key] = unused_name(value.name or f"{names[node.name]}.{role}", store.sources)
                store[shared[key]] = _source_of(value)
            parameters[role] = shared[key]
        layer = changes.layers.get(node.name, node.layer)
        graph.add(layer, [names[name] for name in node.inputs], names[node.name], parameters)
        multiplies = is_quantized and layer._has_integer_weights
        weights = _int8_weights(draft.weights[node.name].get("weight")) if multiplies else None
        graph.annotate(names[node.name], node.quantization, weights)

    # A few bytes can describe a constant of gigabytes.
    if store.resident > (free := available_memory()):
        raise MemoryLimitError(f"its weights take {store.resident} bytes, and {free} are free")
    spill_if_large(store)
    for name, source in store.sources.items():
        store[name] = source.moved(lambda s: s.in_memory() if isinstance(s, _InMessage) else s)
    model = Model(graph, store)
    model.fill_missing()
    return model
