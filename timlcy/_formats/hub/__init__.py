"""timm's models as the Hugging Face Hub keeps them: a config.json and a model.safetensors."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any, TypeVar

from timlcy._formats.hub import architectures, download
from timlcy._formats.hub.tensors import Tensors
from timlcy._model.model import Model
from timlcy._support import checks, documents, limits
from timlcy._support.errors import FileError, FormatError, UnsupportedError
from timlcy._support.text import listed
from timlcy._support.types import Shape
from timlcy.layers import Input

T = TypeVar("T")
# Arguments of timm's create_model that only training heeds, or that the tensors show.
_IDLE_ARGUMENTS = {"num_classes", "in_chans", "drop_rate", "drop_path_rate", "drop_block_rate"}


def read(name: str, input_shape: Shape | None) -> Model:
    """Opens a timm model. `name` is hf-hub:OWNER/MODEL, a folder, or the weights in one."""
    path, config = _parsed(name, download.CONFIG, _read_config)
    try:
        build = _architecture(config, name)  # Before the weights are fetched.
        settings = config.get("pretrained_cfg", config)  # Before timm 0.8, the two were one.
        shape = checks.integers("input_size", settings["input_size"])
        means, deviations = ([255 * value for value in settings[key]] for key in ("mean", "std"))
        image = Input(input_shape or shape, means, [1 / value for value in deviations])
        preprocessing, names = _preprocessing(settings, image.shape), _class_names(config)
    except UnsupportedError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(
            f"{path} is not a config that timm saved: {cause}. Copy it again."
        ) from None
    model = build(image, _parsed(name, download.WEIGHTS, Tensors))
    model.preprocessing = preprocessing
    if names and len(names) == model.outputs[0].width:
        model.classes = names
    return model


def _read_config(path: str) -> tuple[str, Any]:
    return path, documents.parse_json(documents.read_bytes(path), path)


def _parsed(name: str, file: str, parse: Callable[[str], T]) -> T:
    """Parses one of the model's two files, from its folder or from the hub."""
    if name.lower().endswith(".safetensors") and not os.path.isdir(name):
        if file == download.WEIGHTS:
            return parse(name)
        name = os.path.dirname(name) or os.curdir
    elif not os.path.isdir(name):
        return download.fetch(name, file, parse)
    if not os.path.exists(path := os.path.join(name, file)):
        raise FileError(
            f"the folder {name} has no {file}. A model's folder holds the {download.CONFIG} and "
            f"{download.WEIGHTS} of a timm model; for any other model, name its file."
        )
    return parse(path)


def _architecture(config: dict[str, Any], name: str) -> architectures.Build:
    way_out = "Export it to ONNX with torch.onnx.export, and open that."
    if "architecture" not in config:
        raise UnsupportedError(f"{name} is not one of timm's models. {way_out}")
    if config["architecture"] not in architectures.BUILDS:
        raise UnsupportedError(
            f"{name} is a {config['architecture']}, and timlcy builds only these of timm's "
            f"architectures: {', '.join(architectures.BUILDS)}. {way_out}"
        )
    arguments = {"global_pool": config.get("global_pool", "avg"), **config.get("model_args", {})}
    changes = [
        f"{key}={value}"
        for key, value in arguments.items()
        if key not in _IDLE_ARGUMENTS and (key, value) != ("global_pool", "avg")
    ]
    if changes:
        raise UnsupportedError(f"{name} changes its architecture by {listed(changes)}. {way_out}")
    return architectures.BUILDS[config["architecture"]]


def _preprocessing(settings: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """The resize and the crop of timm's transform for evaluation."""
    if len(shape) != 3:
        return {}  # The first convolution refuses this shape, and says why.
    mode, share = settings.get("crop_mode", "center"), settings.get("crop_pct") or 0.875
    if mode not in ("center", "squash"):
        raise UnsupportedError(f"timlcy crops by the modes center and squash, and not by {mode}")
    sides = [math.floor(side / share) for side in shape[1:]]
    return {"resize": sides if mode == "squash" else min(sides), "crop": list(shape[1:])}


def _class_names(config: dict[str, Any]) -> list[str]:
    names = config.get("label_names") or config.get("labels") or []
    if isinstance(names, dict):
        count = checks.integer("num_classes", config["num_classes"], 0, limits.JSON_VALUES)
        names = [names.get(str(place), place) for place in range(count)]
    return [str(name) for name in names]
