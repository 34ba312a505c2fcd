"""A stand-in for `tflite_runtime.interpreter`, so that a script changes only its import."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from timlcy._formats.tflite import contents, reader, tensors
from timlcy._formats.tflite.file import ModelFile
from timlcy._model.detectors import Detector
from timlcy._network import Network
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, Error, ShapeError, UnsupportedError
from timlcy._support.files import PathLike
from timlcy._support.types import Array, Shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Interpreter", "load_delegate"]


class _NotAllocatedError(Error, RuntimeError, ValueError):
    """Scripts expect either kind, by the method."""


def load_delegate(library: str, options: Any = None) -> NoReturn:
    """Always a ValueError, on which many scripts fall back to the CPU."""
    raise UnsupportedError(
        f"timlcy runs on the CPU, and cannot load the delegate {library}. Leave the delegate out, "
        "and use the model as it was before it was compiled for one."
    )


class Interpreter:
    """Runs a .tflite file, or its bytes. Of its tensors, only the inputs and outputs are shown."""

    def __init__(
        self,
        model_path: PathLike | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
    ) -> None:
        if experimental_delegates:
            load_delegate(repr(experimental_delegates[0]))
        if model_path is not None and model_content is None:
            self._model = ModelFile(model_path)
        elif model_path is None and isinstance(model_content, bytes | bytearray | memoryview):
            self._model = ModelFile(bytes(model_content))
        else:
            raise ArgumentError("give either a model_path, or a file's bytes as model_content")
        usual = num_threads in (None, -1)
        self._threads = None if usual else max(checks.integer("num_threads", num_threads, 0), 1)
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

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._details(index) for index in self._inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._details(index) for index in self._outputs]

    def _details(self, index: int) -> dict[str, Any]:
        tensor = self._tensors[self._index(index, self._tensors, "inputs and outputs")]
        shape = self._shapes[index]
        has_one = len(tensor.scales) == len(tensor.zero_points) == 1
        return {
            "name": tensor.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(
                tensor.signature if -1 in tensor.signature else shape, np.int32
            ),
            "dtype": self._types[index].type,
            "quantization": (tensor.scales.item(), tensor.zero_points.item())
            if has_one
            else (0.0, 0),
            "quantization_parameters": {
                "scales": tensor.scales.copy(),
                "zero_points": tensor.zero_points.astype(np.int32),
                "quantized_dimension": tensor.axis,
            },
            "sparsity_parameters": {},
        }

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
        """Reads the model, so this is where one that timlcy cannot run is refused."""
        if self._arrays:
            return
        arrays = {i: np.zeros(self._shapes[i], self._types[i]) for i in self._inputs}
        self._image = max(arrays, key=lambda index: (arrays[index].ndim, arrays[index].size))
        self._load(arrays)
        for index, shape in zip(self._outputs, self._output_shapes()):
            self._shapes[index] = shape
            arrays.setdefault(index, np.zeros(shape, self._types[index]))
        self._arrays = arrays

    def _load(self, arrays: dict[int, Array]) -> None:
        """A network has one input. The others are its constants, until they change."""
        others = {index: arrays[index].copy() for index in self._inputs if index != self._image}
        constants = {self._inputs[index]: values for index, values in others.items()}
        samples, *shape = self._shapes[self._image] or (1,)
        # Many files have a batch of 1 written into their reshapes, and so are run for each sample.
        repeats = self._tensors[self._image].shape[:1] == (1,) and bool(shape) and not others
        model = reader.read(self._model, tuple(shape), constants, None if repeats else samples)
        if repeats and samples > 1 and model.graph.mixes_samples:
            model = reader.read(self._model, tuple(shape), constants, samples)
        self._net = Network._of(model, level=3, batch_size=1, threads=self._threads)
        self._others = others

    def _output_shapes(self) -> list[Shape]:
        model, samples = self._net._model, self._shapes[self._image][0]
        if (detector := Detector.of(model)) and detector.file_outputs:
            return [(samples, *shape) for shape in self._net.output_shapes]
        runs, shapes = samples // model.graph.input.shape[0], [y.shape for y in model.outputs]
        return [shape and (runs * shape[0], *shape[1:]) for shape in shapes]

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
        if not all(np.array_equal(arrays[index], old) for index, old in self._others.items()):
            self._load(arrays)
        results = self._net.predict(arrays[self._image])
        for index, real in zip(self._outputs, results if isinstance(results, tuple) else [results]):
            if tensors.has_scale(tensor := self._tensors[index]):
                bounds = np.iinfo(arrays[index].dtype)
                steps = np.rint(real / tensor.scales[0]) + int(tensor.zero_points[:1].sum())
                real = steps.clip(bounds.min, bounds.max)
            arrays[index][...] = real

    def get_tensor(self, tensor_index: int) -> Array:
        """A copy."""
        return self._array(tensor_index).copy()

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
