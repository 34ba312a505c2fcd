"""Tells a model's format from its name."""

from __future__ import annotations

import os

from timlcy._support.files import PathLike, as_path


def suffix_of(path: PathLike) -> str:
    return os.path.splitext(as_path(path))[1].lower()


def is_from_hub(path: PathLike) -> bool:
    """Whether it is a name as timm spells it, a folder of such a model's files, or one of them."""
    name = as_path(path)
    if os.path.isdir(name):
        return suffix_of(name) not in (".timlcy", ".onnx", ".tflite", ".prototxt")
    return name.startswith(("hf-hub:", "hf_hub:")) or suffix_of(name) == ".safetensors"


def is_prototxt(path: PathLike) -> bool:
    return suffix_of(path) in (".prototxt", ".pbtxt")
