"""Model files. Each format only turns a file into a Model, or back.

A format is imported when a file of its kind is met, to spare start-up time.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from timlcy._formats.suffixes import is_from_hub, is_prototxt, suffix_of
from timlcy._model.model import Model
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike, as_path
from timlcy._support.types import Shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def read(
    path: PathLike,
    weights: PathLike | None = None,
    input_shape: Shape | None = None,
    *,
    constants: Mapping[str, ArrayLike] | None = None,
) -> Model:
    """Reads a model of any format. `constants` fixes the inputs besides the image, by name."""
    suffix = suffix_of(path)
    if constants is not None and not isinstance(constants, Mapping):
        raise ArgumentError(
            f"constants must map the names of inputs to values, got {type(constants).__name__}"
        )
    if is_from_hub(path):
        from timlcy._formats import hub

        if weights is not None or constants:
            raise ArgumentError(f"{path} holds its own weights and has one input; give no others")
        return hub.read(as_path(path), input_shape)
    if suffix == ".caffemodel":
        raise ArgumentError(
            f"{path} holds only weights; open its .prototxt, and give this file as the weights"
        )
    if weights is not None and suffix in (".timlcy", ".onnx", ".tflite", ".lite"):
        raise ArgumentError(f"{path} holds its own weights; only a Caffe .prototxt takes others")
    if suffix == ".timlcy":
        from timlcy._formats import native

        if constants:
            raise ArgumentError(
                f"{path} has one input, so it takes no constants. Those that it was converted "
                "with are part of it; to change them, convert the original again."
            )
        model = native.read(path)
        return model.resized(input_shape) if input_shape else model
    if suffix == ".onnx":
        from timlcy._formats import onnx

        return onnx.read(path, input_shape, constants)
    if suffix in (".tflite", ".lite"):
        from timlcy._formats import tflite

        return tflite.read(path, input_shape, constants)
    if is_prototxt(path) or weights is not None:
        from timlcy._formats import caffe

        return caffe.read(path, weights, input_shape, constants)
    raise ArgumentError(
        f"{path}: expected a model ending in .timlcy, .tflite, .onnx or .prototxt, or a name such "
        "as hf-hub:timm/mobilenetv3_large_100.ra_in1k"
    )


def check_suffix(path: PathLike) -> None:
    if suffix_of(path) not in (".timlcy", ".onnx"):
        raise ArgumentError(f"{path}: a model is saved under a name ending in .timlcy or .onnx")


def write(model: Model, path: PathLike) -> None:
    check_suffix(path)
    if suffix_of(path) == ".onnx":
        from timlcy._formats import onnx

        onnx.write(model, path)
    else:
        from timlcy._formats import native

        native.write(model, path)
