"""The end of a graph that no plan can hold, which the stand-in for ONNX Runtime runs in NumPy.

The sizes that follow a NonMaxSuppression or a NonZero depend on the image's values. The importer
already computes nodes whose inputs are all constants, so each run hands it these last nodes, with
the network's outputs as their constants.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from timlcy import _kernels
from timlcy._formats.importing.draft import Draft
from timlcy._formats.importing.values import Value, known, number, require_known
from timlcy._formats.onnx.draft import OnnxDraft
from timlcy._formats.onnx.operators import OPERATORS
from timlcy._formats.onnx.operators.table import Operator
from timlcy._formats.onnx.schema import messages, text
from timlcy._formats.onnx.translate import Translator, in_order, reads, standard_opset
from timlcy._support.errors import UnsupportedError
from timlcy._support.types import Array

_SIZED_BY_VALUES = (b"NonMaxSuppression", b"NonZero")
# A further input that only these read, such as a detector's scale factor, goes to the tail too.
# It can then change at each run without a new import.
_LIGHT = b"""
    Add Sub Mul Div Min Max Cast Identity Concat Split Slice Gather Reshape Squeeze Unsqueeze
    Transpose Tile Expand
""".split()


class _NoLayers(OnnxDraft):
    def add(self, *arguments: Any, **weights: Any) -> NoReturn:
        raise UnsupportedError("it is not supported after a NonMaxSuppression or a NonZero")


class Tail:
    """The last nodes of a graph.

    `inputs` names what it takes from the network and from the caller.
    """

    def __init__(self, model: Any, nodes: Sequence[Any], inputs: list[bytes], folder: str) -> None:
        self.inputs, self._folder = inputs, folder
        self._outputs = [entry.name for entry in model.graph.output]
        self._opset, self._producer = standard_opset(model, 1), text(model.producer_name)
        # The copies let go of the file's message, and so of its weights.
        used = {*self._outputs, *(name for node in nodes for name in reads(node))}
        constants = [tensor for tensor in model.graph.initializer if tensor.name in used]
        self._model = messages.ModelProto(functions=model.functions)
        self._model.graph.node.extend(nodes)
        self._model.graph.initializer.extend(constants)
        self._constants = self._translator().initializers(self._model.graph)

    def _translator(self) -> Translator:
        draft = _NoLayers(self._opset, self._producer)
        return Translator(draft, self._model.functions, self._folder, _OPERATORS)

    def run(self, arrays: Mapping[bytes, Array]) -> list[Array]:
        scope = {**self._constants, **{name: known(arrays[name]) for name in self.inputs}}
        values = self._translator().outputs(self._model.graph.node, self._outputs, scope)
        return [np.array(value.array) for value in values]


def split_off_tail(model: Any, image: bytes, others: Sequence[bytes], folder: str) -> Tail | None:
    """Cuts the tail off the message, whose outputs become the tensors that the tail takes."""
    graph = model.graph
    outputs = [entry.name for entry in graph.output]
    nodes = in_order(graph.node, outputs)
    variable = _downstream(nodes, [image, *others])
    sized = (n for n in nodes if n.op_type in _SIZED_BY_VALUES and n.output[0] in variable)
    late = _downstream(nodes, [node.output[0] for node in sized])
    for name in others:
        after = _downstream(nodes, [name])
        added = after - late
        if all(node.op_type in _LIGHT for node in nodes if node.output[0] in added):
            late |= after
    early = variable - late
    nodes = in_order([node for node in nodes if early.isdisjoint(node.output)], outputs)
    used = dict.fromkeys([*(name for node in nodes for name in reads(node)), *outputs])
    if not late or early.isdisjoint(used):
        return None
    tail = Tail(model, nodes, [name for name in used if name in early or name in others], folder)
    del graph.output[:]
    graph.output.extend(messages.ValueInfoProto(name=name) for name in used if name in early)
    for place in reversed(range(len(graph.input))):
        if graph.input[place].name in late:
            del graph.input[place]
    for place in reversed(range(len(graph.node))):
        if not late.isdisjoint(graph.node[place].output):
            del graph.node[place]
    return tail


def _downstream(nodes: Sequence[Any], names: Iterable[bytes]) -> set[bytes]:
    """These tensors, and all that are computed from them."""
    found = set(names)
    for node in nodes:
        if not found.isdisjoint(reads(node)):
            found.update(filter(None, node.output))
    return found


def _non_max_suppression(
    draft: Draft,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    /,
    *,
    center_point_box: int = 0,
) -> Value:
    """A row of sample, class and box for each box that is kept."""
    given: Array = require_known(boxes, "boxes").array.astype(np.float32)
    first, second = given[..., :2], given[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], 2)
    table = require_known(scores, "scores").array
    limit, threshold = (number(value, "limit") if value else 0 for value in (most, overlap))
    is_candidate = table > (number(least, "score_threshold") if least else -np.inf)
    suppress, rows = _kernels.step_class(_kernels.isa(), "boxes.suppress"), []
    for sample, label in np.argwhere(is_candidate.any(2) & (limit > 0)).tolist():
        cells = np.flatnonzero(is_candidate[sample, label])
        cells = cells[np.argsort(-table[sample, label, cells], kind="stable")]
        kept = np.empty(min(limit, len(cells)), np.int32)
        count = suppress(corners[sample, cells], threshold, kept)
        rows += [(sample, label, cell) for cell in cells[kept[:count]].tolist()]
    return known(np.array(rows, np.int64).reshape(-1, 3))


_OPERATORS = OPERATORS | {
    "NonMaxSuppression": Operator(_non_max_suppression, frozenset({"center_point_box"}), {}, True)
}
