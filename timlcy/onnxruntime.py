"""A stand-in for `onnxruntime`, so that a script changes only its import."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from timlcy._formats.onnx import schema, tensors
from timlcy._formats.onnx.reader import OnnxFile
from timlcy._formats.onnx.schema import text
from timlcy._formats.onnx.tail import split_off_tail
from timlcy._stand_in import Runner
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, ShapeError, UnsupportedError
from timlcy._support.text import listed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from timlcy._support.files import PathLike
    from timlcy._support.types import Array

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_CPU = "CPUExecutionProvider"
_NO_VERSION = 2**63 - 1  # What ONNX Runtime gives for a model that has none.
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Has no effect, since a session logs nothing."""


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class RunOptions:
    """These only tune ONNX Runtime's log, and have no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


@dataclass(slots=True)
class SessionOptions(RunOptions):
    """`intra_op_num_threads` is the count of threads, or 0 for all cores.

    A session refuses `enable_profiling` and `optimized_model_filepath`. The other options tune how
    ONNX Runtime reaches its result, and have no effect.
    """

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    _entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(
            f"register_custom_ops_library: timlcy cannot load {path}. Export the model with "
            "ONNX's standard operators."
        )


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A free size is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Runs an .onnx file, or its bytes.

    The model is imported now if the sizes of its input are fixed, and otherwise by the first `run`.
    """

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._options = options = sess_options or SessionOptions()
        threads = _checked_threads(options)
        self.set_providers(providers, provider_options)
        file = OnnxFile(path_or_bytes)
        message, graph = file.message, file.message.graph
        self._metadata, self._lock = _metadata_of(message), threading.Lock()
        defaults = {tensor.name for tensor in graph.initializer}
        declared = [entry for entry in graph.input if entry.name not in defaults]
        if not declared:
            raise UnsupportedError(f"{file.name} has no input. Export it with the image as one.")
        self._inputs = {text(entry.name): _Declared(entry) for entry in declared}
        self._outputs = [_Declared(entry) for entry in graph.output]
        self._image = max(self._inputs.values(), key=lambda entry: min(len(entry.shape), 4))
        others = [entry.key for entry in self._inputs.values() if entry is not self._image]
        self._tail = split_off_tail(message, self._image.key, others, file.folder)
        self._others = [text(entry.name) for entry in graph.input if entry.name in others]
        self._network_outputs = [entry.name for entry in graph.output]
        self._types = file.output_types
        batch, *sizes = self._image.shape or [None]
        self._runner = Runner(file.model, threads, repeats=not isinstance(batch, int))
        if sizes and all(isinstance(size, int) for size in sizes) and not self._others:
            self._plan_now(file, batch, sizes)

    def _plan_now(self, file: OnnxFile, batch: int | str | None, sizes: Sequence[Any]) -> None:
        """Imports the model, and fills in what the file leaves open of the outputs' shapes."""
        is_fixed = isinstance(batch, int)
        shapes = self._runner.output_shapes((batch if isinstance(batch, int) else 1, *sizes), {})
        if not (is_fixed or self._runner.takes_any_batch):
            return
        file.close()  # No input can need another import.
        for output, planned in zip(self._outputs, [] if self._tail else shapes):
            first = output.shape[:1] or [batch if planned[:1] == (1,) else None]
            output.shape = list(planned) if is_fixed else [*first, *planned[1:]]

    def get_inputs(self) -> list[NodeArg]:
        return [entry.node_arg(self._types) for entry in self._inputs.values()]

    def get_outputs(self) -> list[NodeArg]:
        return [entry.node_arg(self._types) for entry in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """The providers are in order of preference, and must include the CPU's."""
        given = [providers] if isinstance(providers, str) else providers or [_CPU]
        names = [entry if isinstance(entry, str) else entry[0] for entry in given]
        if _CPU not in names:
            raise UnsupportedError(
                f"providers: timlcy runs on the CPU, and has no {listed(names)}. Add {_CPU!r} to "
                "the list, or leave it out."
            )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them, as new arrays."""
        names = [output.name for output in self._outputs]
        if unknown := [name for name in output_names or () if name not in names]:
            raise ArgumentError(f"there is no output {listed(unknown)}; there are {listed(names)}")
        if input_feed.keys() != self._inputs.keys():
            raise ArgumentError(
                f"the model's inputs are {listed(self._inputs)}, got {listed(input_feed)}"
            )
        feed = {name: entry.checked(input_feed[name]) for name, entry in self._inputs.items()}
        with self._lock:
            others = {name: feed[name] for name in self._others}
            arrays = self._runner.run(feed[self._image.name], others)
        if self._tail:
            given = {entry.key: feed[name] for name, entry in self._inputs.items()}
            for key, array in zip(self._network_outputs, arrays):
                given[key] = array.astype(self._types[key], copy=False)
            arrays = self._tail.run(given)
            self._types.update((y.key, array.dtype) for y, array in zip(self._outputs, arrays))
        results = {
            output.name: array.astype(output.dtype(self._types), copy=False)
            for output, array in zip(self._outputs, arrays, strict=True)
        }
        return [results[name] for name in output_names or names]


class _Declared:
    """An input or an output as the file declares it. `key` is its name in the file's bytes."""

    def __init__(self, entry: Any) -> None:
        kind = entry.type.tensor_type
        self.key, self.name, self._code = entry.name, text(entry.name), kind.elem_type
        self._has_rank = kind.HasField("shape")
        self.shape: list[int | str | None] = [
            dim.dim_value if dim.dim_value > 0 else text(dim.dim_param) or None
            for dim in kind.shape.dim
        ]

    def dtype(self, imported: Mapping[bytes, np.dtype[Any]]) -> np.dtype[Any]:
        """Its declared type. An output may have none, and then has the one that was `imported`."""
        if self._code:
            return tensors.stored_type(self._code)
        return imported.get(self.key, np.dtype(np.float32))

    def node_arg(self, imported: Mapping[bytes, np.dtype[Any]]) -> NodeArg:
        kind = schema.DATA_TYPES[schema.code_of(self.dtype(imported))][0].lower()
        return NodeArg(self.name, f"tensor({kind})", list(self.shape))

    def checked(self, value: ArrayLike) -> Array:
        """An array must have the input's type, as in ONNX Runtime. A list is converted."""
        array, dtype = checks.real_array(f"input {self.name!r}", value), self.dtype({})
        if isinstance(value, np.ndarray) and array.dtype != dtype:
            raise ArgumentError(
                f"input {self.name!r} takes {dtype}, got {array.dtype}. Convert it with astype."
            )
        fits = array.ndim == len(self.shape) and all(
            wanted == size
            for wanted, size in zip(self.shape, array.shape)
            if isinstance(wanted, int)
        )
        if self._has_rank and not fits:
            raise ShapeError(f"input {self.name!r} has the shape {self.shape}, got {array.shape}")
        return array.astype(dtype, copy=False)


def _checked_threads(options: SessionOptions) -> int | None:
    for name in ("enable_profiling", "optimized_model_filepath"):
        if getattr(options, name):
            raise UnsupportedError(
                f"timlcy cannot honour SessionOptions.{name}. Leave it unset; `timlcy bench` times "
                "a model, and `timlcy convert` saves one."
            )
    return checks.integer("intra_op_num_threads", options.intra_op_num_threads, 0) or None


def _metadata_of(message: Any) -> ModelMetadata:
    return ModelMetadata(
        producer_name=text(message.producer_name),
        graph_name=text(message.graph.name),
        domain=text(message.domain),
        description=text(message.doc_string),
        graph_description=text(message.graph.doc_string),
        version=message.model_version if message.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={text(e.key): text(e.value) for e in message.metadata_props},
    )
