"""Walks a .tflite file's operators, and hands each to its function in `operators`.

A quantised tensor is drafted as real numbers. So each operator is written once, in float, and its
result is then rounded as the file's tensor says.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from timlcy._formats.importing.algebra import affine
from timlcy._formats.importing.logic import retyped
from timlcy._formats.importing.quantized import rounded
from timlcy._formats.importing.values import Computed, Known, known
from timlcy._formats.importing.walk import Walk, any_missing
from timlcy._formats.tflite import tensors
from timlcy._formats.tflite.advice import advice_for, why_unknown
from timlcy._formats.tflite.contents import Operation, Subgraph, TensorInfo
from timlcy._formats.tflite.draft import LiteDraft
from timlcy._formats.tflite.operators import OPERATORS
from timlcy._formats.tflite.operators.table import PostProcessOutput
from timlcy._support.errors import FormatError, UnsupportedError

_DISCONTINUOUS = {"FLOOR", "CEIL", "ROUND", "CAST", "EQUAL", "NOT_EQUAL"}


def _needed(graph: Subgraph) -> list[Operation]:
    wanted, needed = set(graph.outputs), []
    for operation in reversed(graph.operations):
        # One that has no outputs is there for what it does to a variable.
        if wanted.intersection(operation.outputs) or not operation.outputs:
            wanted.update(operation.inputs)
            needed.append(operation)
    return needed[::-1]


class Translator:
    def __init__(self, draft: LiteDraft) -> None:
        self._draft, self._contents, self._walk = draft, draft.contents, Walk(advice_for)
        self.values: dict[int, Any] = {}  # Of the outermost subgraph that was walked, by index.

    def outputs(self, graph: Subgraph, inputs: Sequence[Any]) -> list[Any]:
        """The values of a subgraph's outputs, or one error for all that stands in the way."""
        with self._walk.graph(len(graph.operations)):
            values, operations = dict(zip(graph.inputs, inputs, strict=True)), _needed(graph)
            exact = {i for op in operations if op.kind in _DISCONTINUOUS for i in op.inputs}
            for operation in operations:
                made = operation.outputs
                name = tensors.short_name(graph.tensors[made[0]]) if made else ""
                self._draft.scope = name or operation.kind.lower()
                self._draft.needs_exact_result = not exact.isdisjoint(made)
                dispatch = partial(self._dispatch, graph, operation, values)
                values.update(zip(made, self._walk.node(operation.kind, name, len(made), dispatch)))
            self.values = values
            return [self._value(graph, index, values) for index in graph.outputs]

    def _value(self, graph: Subgraph, index: int, values: dict[int, Any]) -> Any:
        if index not in values:
            tensor = graph.tensors[index]
            if (stored := tensors.constant(self._contents, tensor)) is None:
                tensors.stored_type(tensor)
                raise FormatError(f"nothing provides the tensor {tensor.name!r}")
            values[index] = tensors.real(stored, tensor)
        return values[index]

    def _dispatch(
        self, graph: Subgraph, operation: Operation, values: dict[int, Any]
    ) -> list[Any] | None:
        """The operator's outputs, or None if something before it is unsupported."""
        kind, outputs = operation.kind, [graph.tensors[index] for index in operation.outputs]
        if kind not in OPERATORS and kind != "STABLEHLO_COMPOSITE":
            raise UnsupportedError(why_unknown(kind))
        for tensor in outputs:
            tensors.stored_type(tensor)
        inputs = [self._value(graph, i, values) if i >= 0 else None for i in operation.inputs]
        if any_missing(inputs):
            return None
        if any(isinstance(value, PostProcessOutput) for value in inputs):
            if kind not in ("QUANTIZE", "DEQUANTIZE"):
                raise UnsupportedError("it comes after the detector's post-processing")
            return inputs
        if kind == "STABLEHLO_COMPOSITE":  # A named group of operators, as PyTorch's are.
            return self.outputs(self._contents.subgraph(operation.options["subgraph"]), inputs)
        draft, operator = self._draft, OPERATORS[kind]
        draft.inputs = [graph.tensors[i] if i >= 0 else None for i in operation.inputs]
        draft.outputs = outputs
        source = draft.inputs[operator.moves] if operator.moves is not None else None
        results = zip(operator(draft, inputs, operation.options), draft.outputs, strict=True)
        return [self._as_declared(value, tensor, source) for value, tensor in results]

    def _as_declared(self, value: Any, tensor: TensorInfo, source: TensorInfo | None) -> Any:
        """Gives a result its tensor's type and scale. `source` is a tensor that was only moved."""
        if not isinstance(value, Known | Computed):
            return value
        if not tensors.has_scale(tensor):
            dtype = tensors.working_type(tensor)
            return value if value.dtype == dtype else retyped(value, dtype)
        if isinstance(value, Known) and (value.integers or len(tensor.scales) > 1):
            return value if source else self._requantized(value, tensor)
        new, old = tensors.quantization(tensor), source and tensors.quantization(source)
        assert new
        if old and old != new:
            shift = (old.zero_point - new.zero_point) * new.scale
            value = affine(self._draft, value, new.scale / old.scale, shift)
        if isinstance(value, Known):
            return self._requantized(value, tensor)
        return rounded(self._draft, value, new)

    def _requantized(self, value: Known, tensor: TensorInfo) -> Known:
        along = [-1 if axis == tensor.axis else 1 for axis in range(len(value.shape))]
        scales, zeros = (
            part.reshape(along) if len(part) > 1 else part.sum()
            for part in (tensor.scales, tensor.zero_points)
        )
        kind = np.iinfo(tensors.stored_type(tensor))
        steps = np.clip(np.rint(value.array / scales) + zeros, kind.min, kind.max)
        stored = known(steps, kind.dtype)
        stored.name, stored.learnt = value.name, value.learnt
        return tensors.real(stored, tensor)
