"""Walks an ONNX file's nodes, and hands each to its function in `operators`."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

from timlcy._formats.importing.values import FROM_SIZE, Computed, number
from timlcy._formats.importing.walk import Missing, Walk, any_missing
from timlcy._formats.onnx import shape_dependence, tensors
from timlcy._formats.onnx.advice import advice_for
from timlcy._formats.onnx.draft import OnnxDraft
from timlcy._formats.onnx.operators import OPERATORS, quantized
from timlcy._formats.onnx.operators.table import Operator
from timlcy._formats.onnx.schema import text
from timlcy._support.errors import FormatError, UnsupportedError

STANDARD_DOMAINS = (b"", b"ai.onnx")
# A later opset may give an operator another meaning under the same attributes, as 13 and 29 did.
NEWEST_OPSET = 29
_DISCONTINUOUS = {"Floor", "Ceil", "Round", "Cast", "Equal"}

Scope = MutableMapping[bytes, Any]


def reads(node: Any) -> Iterator[bytes]:
    """The names that a node takes, and those that its branches might."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from reads(inner)


def in_order(nodes: Sequence[Any], outputs: Sequence[bytes]) -> list[Any]:
    """The nodes that the outputs need, in the file's order where that can run."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = [makers[name] for name in reads(nodes[index]) if name in makers]
            pending += needs[index]
    ordered: dict[int, Any] = {}
    pending = sorted(needs, reverse=True)
    while pending:
        if earlier := needs.pop(pending[-1], None):
            pending += [index for index in earlier if index in needs]
        else:
            index = pending.pop()
            ordered.setdefault(index, nodes[index])
    return list(ordered.values())


def _kind(node: Any) -> str:
    domain = "" if node.domain in STANDARD_DOMAINS else f"{text(node.domain)}."
    return domain + text(node.op_type)


def _name(node: Any) -> str:
    return text(node.name or next(iter(node.output), b""))


class Translator:
    def __init__(
        self,
        draft: OnnxDraft,
        functions: Sequence[Any],
        folder: str,
        operators: Mapping[str, Operator] = OPERATORS,
    ) -> None:
        self.draft, self.folder, self._operators = draft, folder, operators
        self.functions = {(f.domain, f.name, f.overload): f for f in functions}
        self._walk = Walk(advice_for)

    def initializers(self, graph: Any) -> Scope:
        def missing(name: bytes, cause: object) -> Missing:
            return Missing(self._walk.refusal("initializer", text(name), cause))

        sparse = (entry.values.name for entry in graph.sparse_initializer)
        scope: Scope = {name: missing(name, "it is sparse") for name in sparse}
        for tensor in graph.initializer:
            try:
                scope[tensor.name] = value = tensors.constant(tensor, self.folder)
                value.learnt = True
            except UnsupportedError as error:
                scope[tensor.name] = missing(tensor.name, error)
        return scope

    def outputs(self, nodes: Sequence[Any], names: Sequence[bytes], scope: Scope) -> list[Any]:
        """The values with these names, or one error for everything that stands in the way."""
        values = self._run(nodes, names, scope, {})
        return [quantized.as_numbers(self.draft, value) for value in values]

    def _run(
        self, nodes: Sequence[Any], outputs: Sequence[bytes], scope: Scope, given: Mapping[str, Any]
    ) -> list[Any]:
        """Walks a graph. `given` is the attributes of the function whose body it is."""
        with self._walk.graph(len(nodes)):
            nodes = in_order(nodes, outputs)
            readers = defaultdict(list, {name: [""] for name in outputs})
            for node in nodes:
                for name in reads(node):
                    readers[name].append(text(node.op_type))
            for node in nodes:
                self._visit(node, scope, given, readers)
            return [self._lookup(scope, name) for name in outputs]

    def _visit(
        self, node: Any, scope: Scope, given: Mapping[str, Any], readers: Mapping[bytes, list[str]]
    ) -> None:
        """Puts a node's outputs into the scope. `readers` has the operators that read each name."""
        self.draft.scope = text(next(filter(None, node.output), b""))
        self.draft.needs_exact_result = not _DISCONTINUOUS.isdisjoint(readers[node.output[0]])
        self.draft.output_count = len(list(filter(None, node.output)))
        kind, label = _kind(node), _name(node)
        results = self._walk.node(
            kind, label, len(node.output), lambda: self._dispatch(node, scope, given)
        )
        for index, name in enumerate(node.output):
            if index < len(results):
                scope[name] = self._named(results[index], name, len(readers[name]))
            else:
                cause = f"output {index + 1} is not supported"
                scope[name] = Missing(self._walk.refusal(kind, label, cause))

    def _named(self, value: Any, name: bytes, uses: int) -> Any:
        if not isinstance(value, Computed):
            return value
        if self._walk.depth == 1:
            self.draft.names.setdefault(value.name, text(name))
        return value if uses == 1 else replace(value, bias_slot=None)

    def _lookup(self, scope: Scope, name: bytes) -> Any:
        if name not in scope:
            raise FormatError(f"nothing provides the tensor {text(name)!r}")
        value = scope[name]
        if isinstance(value, Missing) and value.reason:
            self._walk.refusals.add(value.reason)
        return value

    def _attributes(self, node: Any, given: Mapping[str, Any]) -> dict[str, Any]:
        attributes = {}
        for attribute in node.attribute:
            name, reference = text(attribute.name), text(attribute.ref_attr_name)
            if not reference:
                attributes[name] = tensors.attribute_value(attribute, self.folder)
            elif reference in given:
                attributes[name] = given[reference]
        return attributes

    def _dispatch(self, node: Any, scope: Scope, given: Mapping[str, Any]) -> Sequence[Any] | None:
        """The node's outputs, or None if something before it is unsupported."""
        inputs = [self._lookup(scope, name) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        kind, attributes = _kind(node), self._attributes(node, given)
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, inputs, attributes)
        blocked = any_missing(inputs)
        if kind == "If":
            return None if blocked else self._branch(inputs[0], attributes, scope, given)
        if kind not in self._operators:
            raise UnsupportedError("this operator is not supported")
        operator = self._operators[kind]
        if objections := "; ".join(operator.objections(attributes)):
            raise UnsupportedError(objections)
        if blocked:
            return None
        if any(isinstance(value, Computed) and value.coding for value in inputs):
            if (
                result := quantized.translate_coded(self.draft, kind, inputs, attributes)
            ) is not None:
                return self._traced(kind, inputs, attributes, result)
            inputs = [quantized.as_numbers(self.draft, value) for value in inputs]
        for value in inputs:
            if (
                isinstance(value, Computed)
                and value.dtype.kind != "f"
                and not operator.takes_integers
            ):
                raise UnsupportedError(f"it computes in {value.dtype}; Cast to float before it")
        return self._traced(kind, inputs, attributes, operator(self.draft, inputs, attributes))

    def _traced(
        self, kind: str, inputs: list[Any], attributes: dict[str, Any], result: Any
    ) -> Sequence[Any]:
        results = result if isinstance(result, tuple) else (result,)
        shape_dependence.trace(self.draft, kind, inputs, attributes, results)
        return results

    def _branch(
        self, condition: Any, branches: Mapping[str, Any], scope: Scope, given: Mapping[str, Any]
    ) -> list[Any]:
        graph = branches["then_branch" if number(condition, "condition") else "else_branch"]
        if condition.origin.max() == FROM_SIZE:
            self.draft.fix_input_size()
        inner = ChainMap(self.initializers(graph), scope)
        return self._run(graph.node, [output.name for output in graph.output], inner, given)

    def _call(self, function: Any, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        defaults = {
            text(attribute.name): tensors.attribute_value(attribute, self.folder)
            for attribute in function.attribute_proto
        }
        scope = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        outer = self.draft.opset
        self.draft.opset = standard_opset(function, outer)
        results = self._run(function.node, function.output, scope, defaults | attributes)
        self.draft.opset = outer
        return results


def standard_opset(message: Any, default: int) -> int:
    """The version of the standard operators that a model or a function uses."""
    versions = (entry.version for entry in message.opset_import if entry.domain in STANDARD_DOMAINS)
    if (version := int(next(versions, default))) > NEWEST_OPSET:
        raise UnsupportedError(
            f"it has opset {version}, and timlcy knows up to {NEWEST_OPSET}; upgrade timlcy, or "
            "export the model with an older opset"
        )
    return version
