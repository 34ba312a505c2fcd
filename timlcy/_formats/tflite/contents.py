"""What a file lists: its tensors and operators, and where the constants' bytes lie."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from timlcy._formats.importing.refusals import blaming
from timlcy._formats.importing.values import Span, check_size
from timlcy._formats.tflite import schema
from timlcy._formats.tflite.file import ModelFile
from timlcy._formats.tflite.flatbuffer import BOOL, BYTE, INT, UINT, ULONG, FlatBuffer, Table
from timlcy._support.errors import FormatError, UnsupportedError
from timlcy._support.text import format_bytes
from timlcy._support.types import Array, Shape

_VERSION = 3
_ENTRY_BYTES = 2**20


class TensorInfo(NamedTuple):
    name: str
    shape: Shape
    signature: Shape  # The shape with -1 for each free axis.
    type: str
    buffer: int
    scales: Array
    zero_points: Array
    axis: int  # Of the scales.
    sparsity: Table | None
    objection: str  # Why it cannot be used, if it cannot.


class Operation(NamedTuple):
    kind: str
    inputs: tuple[int, ...]  # -1 is absent.
    outputs: tuple[int, ...]
    options: dict[str, Any]


class Subgraph(NamedTuple):
    tensors: list[TensorInfo]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operations: list[Operation]


class Signature(NamedTuple):
    """The tensors' indices, by the names that the model's author gave them."""

    inputs: dict[str, int]
    outputs: dict[str, int]


class Contents:
    """The tables of a file, each read when it is asked for."""

    def __init__(self, file: ModelFile) -> None:
        self.file, self._flat = file, FlatBuffer(file.read, file.size)
        self.root = self._flat.root
        if (version := self.root.number(0, UINT)) != _VERSION:
            raise UnsupportedError(
                f"it has schema version {version}, and timlcy reads {_VERSION}. Convert it again."
            )
        self._kinds = [_kind(code) for code in self.root.tables(1)]
        self._buffers, self._tables = self.root.tables(4), self.root.tables(2)
        self._subgraphs: dict[int, Subgraph] = {}

    def ends(self) -> tuple[list[tuple[int, TensorInfo]], list[tuple[int, TensorInfo]]]:
        """The inputs and the outputs, each with its index, and none of what lies between."""
        main = self._tables[0]
        tensors = main.tables(0)
        inputs, outputs = ([(i, _tensor(tensors[i])) for i in main.ints(field)] for field in (1, 2))
        return inputs, outputs

    def signatures(self) -> dict[str, Signature]:
        """The signatures of the main subgraph, by their keys."""
        return {
            table.text(2): Signature(
                *({end.text(0): end.number(1, UINT) for end in table.tables(f)} for f in (0, 1))
            )
            for table in self.root.tables(7)
            if not table.number(4, UINT)
        }

    def subgraph(self, index: int) -> Subgraph:
        if index not in range(len(self._tables)):
            raise FormatError(f"it has no subgraph {index}. Convert the model again.")
        if index not in self._subgraphs:
            table = self._tables[index]
            operations = [self._operation(entry) for entry in table.tables(3)]
            tensors = [_tensor(entry) for entry in table.tables(0)]
            graph = Subgraph(tensors, table.ints(1), table.ints(2), operations)
            used = [*graph.inputs, *graph.outputs]
            for operation in operations:
                used += [*operation.outputs, *(i for i in operation.inputs if i != -1)]
            if wrong := [i for i in used if i not in range(len(tensors))]:
                raise FormatError(f"it refers to tensor {wrong[0]}, and has {len(tensors)}")
            self._subgraphs[index] = graph
        return self._subgraphs[index]

    def _operation(self, table: Table) -> Operation:
        kind, options = self._kinds[table.number(0, UINT)], dict[str, Any]()
        if kind not in schema.BUILTINS:
            options["options"] = table.bytes(5) or self._flat.read(*_appended(table, 9))
        elif given := table.table(12):
            options = _options(given, schema.LATER_OPTIONS.get(table.number(11, BYTE), {}))
        elif given := table.table(4):
            options = _options(given, schema.OPTIONS.get(table.number(3, BYTE), {}))
        return Operation(kind, table.ints(1), table.ints(2), options)

    def extent(self, buffer: int) -> tuple[int, int]:
        """Where a buffer's bytes start, and how many they are."""
        if buffer >= len(self._buffers):
            raise FormatError(f"it refers to buffer {buffer}, and has {len(self._buffers)}")
        start, size = self._buffers[buffer].extent(0)
        if not size:
            start, size = _appended(self._buffers[buffer], 1)
            self._flat.check(start, size)
        return start, size

    def reader(self, buffer: int) -> Span:
        """A function that reads a range of a buffer's bytes into an aligned array."""
        offset, content = self.extent(buffer)[0], self.file.content
        return lambda start, stop: np.require(
            content.stored_span(offset + start, offset + stop), requirements="O"
        )

    def entry(self, name: str, most: int = _ENTRY_BYTES) -> bytes:
        """The metadata buffer of this name, which may have `most` bytes, or b"" if it is absent."""
        table = next((table for table in self.root.tables(6) if table.text(0) == name), None)
        start, size = self.extent(table.number(1, UINT)) if table else (0, 0)
        if size > most:
            raise FormatError(
                f"its {name} is past the limit of {format_bytes(most)}. Write the metadata again."
            )
        return self._flat.read(start, size)


def _options(table: Table, fields: dict[str, schema.Field]) -> dict[str, Any]:
    return {
        name: tuple(table.array(field.number, field.kind).tolist())
        if field.kind in (schema.INTS, schema.LONGS)
        else table.number(*field)
        for name, field in fields.items()
    }


def _appended(table: Table, field: int) -> tuple[int, int]:
    """The offset and size of data after the FlatBuffer, where newer converters put large data."""
    offset = table.number(field, ULONG)
    return (offset, table.number(field + 1, ULONG)) if offset > 1 else (0, 0)


def _named(names: list[str], number: int, what: str) -> str:
    return names[number] if number < len(names) else f"{what} {number}"


def _kind(code: Table) -> str:
    kind = _named(schema.BUILTINS, max(code.number(0, BYTE), code.number(3, INT)), "builtin")
    if kind != "CUSTOM":
        return kind
    name = code.text(1)
    return f"custom {name}" if name in schema.BUILTINS else name


def _tensor(table: Table) -> TensorInfo:
    shape, quantization = table.ints(0), table.table(4)
    check_size(shape, 0)
    scales, zero_points, axis, objection = np.empty(0, np.float32), np.empty(0, np.int64), 0, ""
    if quantization:
        scales, zero_points = quantization.array(2, "<f4"), quantization.array(3, "<i8")
        axis = quantization.number(6, INT)
        if quantization.number(4, BYTE):
            objection = "it is quantised in blocks, or in a custom way"
    if table.number(5, BOOL):
        objection = "it keeps a state from one run to the next"
    if table.number(10, UINT):
        objection = "its values lie in another file"
    return TensorInfo(
        table.text(3),
        shape,
        table.ints(7) or shape,
        _named(schema.TYPES, table.number(1, BYTE), "type"),
        table.number(2, UINT),
        scales,
        zero_points,
        axis,
        table.table(6),
        objection,
    )


@contextmanager
def opened(file: ModelFile) -> Iterator[Contents]:
    """Yields a file's contents, and puts its name before any error in the block."""
    with blaming(file.name):
        yield Contents(file)
