"""A stand-in for `tflite_runtime.interpreter`, so that a script changes only its import."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from timlcy._formats.tflite import contents, reader, tensors
from timlcy._formats.tflite.file import ModelFile
from timlcy._stand_in import Runner
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, Error, ShapeError, UnsupportedError
from timlcy._support.files import PathLike
from timlcy._support.types import Array, Shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Interpreter", "OpResolverType", "load_delegate"]


class _NotAllocatedError(Error, RuntimeError, ValueError):
    """LiteRT raises RuntimeError from some methods and ValueError from others, so this is both."""


class OpResolverType(Enum):
    """LiteRT's choices of kernels. timlcy has one set, which serves for each."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: Any = None) -> NoReturn:
    """Always raises ValueError, on which many scripts fall back to the CPU."""
    raise UnsupportedError(
        f"timlcy runs on the CPU, and cannot load the delegate {library}. Leave the delegate out, "
        "and use the model as it was before it was compiled for one."
    )


class Interpreter:
    """Runs a .tflite file, or its bytes.

    Of the `experimental_` arguments, delegates and preserving all tensors are refused. The others
    tune how LiteRT reaches its result, and have no effect.
    """

    def __init__(
        self,
        model_path: PathLike | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        if experimental_preserve_all_tensors:
            raise UnsupportedError(
                "timlcy cannot honour experimental_preserve_all_tensors. Leave it out, or read "
                "each layer's output with timlcy.load(path, level=2) and feature_map."
            )
        if experimental_delegates:
            load_delegate(repr(experimental_delegates[0]))
        if model_path is not None and model_content is None:
            self._model = ModelFile(model_path)
        elif model_path is None and isinstance(model_content, bytes | bytearray | memoryview):
            self._model = ModelFile(bytes(model_content))
        else:
            raise ArgumentError("give either a model_path, or a file's bytes as model_content")
        usual = num_threads in (None, -1)
        threads = None if usual else max(checks.integer("num_threads", num_threads, 0), 1)
        with contents.opened(self._model) as file:
            inputs, outputs = file.ends()
            self._signatures = file.signatures()
            names = [entry.name for entry in reader.declared_inputs([t for _, t in inputs])]
            self._types = {index: tensors.stored_type(t) for index, t in inputs + outputs}
        self._tensors = dict(inputs + outputs)
        self._inputs = {index: name for (index, _), name in zip(inputs, names)}
        self._outputs = [index for index, _ in outputs]
        self._shapes = {index: tensor.shape for index, tensor in self._tensors.items()}
        self._arrays: dict[int, Array] = {}  # Empty until they are allocated.
        # Many files have a batch of 1 written into their reshapes, and so are run for each sample.
        repeats = all(tensor.shape[:1] == (1,) for _, tensor in inputs)
        self._runner = Runner(partial(reader.read, self._model), threads, repeats)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._details(index) for index in self._inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._details(index) for index in self._outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """Describes every tensor in the file. `get_tensor` reads those that are kept."""
        with contents.opened(self._model) as file:
            every = file.subgraph(checks.integer("subgraph_index", subgraph_index, 0)).tensors
        shapes = {} if subgraph_index else dict(self._shapes)
        if self._arrays and not subgraph_index:
            others = self._others(self._arrays)
            shapes = reader.tensor_shapes(self._model, shapes[self._image], others) | shapes
        return [_details(i, tensor, shapes.get(i, tensor.shape)) for i, tensor in enumerate(every)]

    def _details(self, index: int) -> dict[str, Any]:
        return _details(index, self._tensors[index], self._shapes[index])

    def reset_all_variables(self) -> None:
        """Has nothing to reset, since a model that keeps a state between runs is refused."""

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        """With `strict`, only the sizes that the file leaves free may change."""
        index = self._index(input_index, self._inputs, "inputs")
        shape, signature = (
            checks.integers("tensor_size", tensor_size),
            self._tensors[index].signature,
        )
        fixed = strict and any(old not in (-1, new) for old, new in zip(signature, shape))
        if fixed or len(shape) != len(signature):
            raise ShapeError(f"input {self._inputs[index]!r} is {signature}, and cannot be {shape}")
        if shape != self._shapes[index]:
            self._shapes[index], self._arrays = shape, {}

    def allocate_tensors(self) -> None:
        """Imports and plans the model, and so refuses one that timlcy cannot run."""
        if self._arrays:
            return
        arrays = {i: np.zeros(self._shapes[i], self._types[i]) for i in self._inputs}
        self._image = max(arrays, key=lambda index: (arrays[index].ndim, arrays[index].size))
        shapes = self._runner.output_shapes(self._shapes[self._image], self._others(arrays))
        for index, shape in zip(self._outputs, shapes):
            self._shapes[index] = shape
            arrays.setdefault(index, np.zeros(shape, self._types[index]))
        self._arrays = arrays

    def _others(self, arrays: dict[int, Array]) -> dict[str, Array]:
        """The inputs besides the image, by name."""
        return {name: arrays[index] for index, name in self._inputs.items() if index != self._image}

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        index = self._index(tensor_index, self._inputs, "inputs")
        array, given = self._array(index), checks.real_array("the value", value)
        if (given.dtype, given.shape) != (array.dtype, array.shape):
            raise ArgumentError(
                f"input {self._inputs[index]!r} takes {array.dtype} of shape {array.shape}, got "
                f"{given.dtype} of shape {given.shape}. Convert it, or call resize_tensor_input."
            )
        array[...] = given

    def invoke(self) -> None:
        self._check_allocated()
        arrays = self._arrays
        results = self._runner.run(arrays[self._image], self._others(arrays))
        for index, real in zip(self._outputs, results):
            if tensors.has_scale(tensor := self._tensors[index]):
                bounds = np.iinfo(arrays[index].dtype)
                steps = np.rint(real / tensor.scales[0]) + int(tensor.zero_points[:1].sum())
                real = steps.clip(bounds.min, bounds.max)
            arrays[index][...] = real

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of an input, an output or a constant, in the file's own type."""
        index = checks.integer("a tensor's index", tensor_index, 0)
        if index in self._tensors and not subgraph_index:
            return self._array(index).copy()
        with contents.opened(self._model) as file:
            every = file.subgraph(subgraph_index).tensors
            if index < len(every) and (constant := tensors.constant(file, every[index])):
                return constant.array.astype(tensors.stored_type(every[index]))
        raise ArgumentError(
            f"tensor {index} is none of the model's inputs and outputs, and no constant. timlcy "
            "keeps no others; take the index from get_input_details or get_output_details."
        )

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor itself, to write or read without a copy."""
        return lambda: self._array(tensor_index)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(inputs), "outputs": sorted(outputs)}
            for key, (inputs, outputs) in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> _SignatureRunner:
        """A function from the inputs, by name, to a dictionary of the outputs."""
        keys = list(self._signatures)
        key = keys[0] if signature_key is None and keys else signature_key
        if key not in self._signatures:
            raise ArgumentError(
                f"the signatures of the model's main graph are {keys}. Name one of those, or use "
                "set_tensor and invoke."
            )
        return _SignatureRunner(self, self._signatures[key])

    def _array(self, index: int) -> Array:
        self._check_allocated()
        return self._arrays[self._index(index, self._tensors, "inputs and outputs")]

    def _check_allocated(self) -> None:
        if not self._arrays:
            raise _NotAllocatedError("the tensors are not allocated; call allocate_tensors() first")

    def _index(self, given: int, among: dict[int, Any], what: str) -> int:
        if (index := checks.integer("a tensor's index", given, 0)) not in among:
            raise ArgumentError(
                f"tensor {index} is none of the model's {what}, which are {list(among)}. Take the "
                "index from get_input_details or get_output_details."
            )
        return index


def _details(index: int, tensor: contents.TensorInfo, shape: Shape) -> dict[str, Any]:
    has_one = len(tensor.scales) == len(tensor.zero_points) == 1
    signature = tensor.signature if -1 in tensor.signature else shape
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(signature, np.int32),
        "dtype": tensors.stored_type(tensor).type,
        "quantization": (tensor.scales.item(), tensor.zero_points.item()) if has_one else (0.0, 0),
        "quantization_parameters": {
            "scales": tensor.scales.copy(),
            "zero_points": tensor.zero_points.astype(np.int32),
            "quantized_dimension": tensor.axis,
        },
        "sparsity_parameters": {},
    }


class _SignatureRunner:
    def __init__(self, interpreter: Interpreter, signature: contents.Signature) -> None:
        self._interpreter, (self._inputs, self._outputs) = interpreter, signature

    def __call__(self, **inputs: ArrayLike) -> dict[str, Array]:
        if inputs.keys() != self._inputs.keys():
            raise ArgumentError(f"the inputs are {list(self._inputs)}, got {list(inputs)}")
        interpreter = self._interpreter
        for name, index in self._inputs.items():
            interpreter.resize_tensor_input(index, np.shape(inputs[name]))
        interpreter.allocate_tensors()
        for name, index in self._inputs.items():
            interpreter.set_tensor(index, inputs[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._details(index) for name, index in self._outputs.items()}
