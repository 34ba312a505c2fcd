"""Turns a float ncnn model into an int8 one, as ncnn's own ncnn2int8 does. PyPI lacks that tool.

Each weight has a scale for its output channel, and each input one from its largest value on one
sample. A convolution whose readers are all convolutions gives them bytes.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import ncnn
import numpy as np

_INT8_TAG = np.uint32(0x000D4B38).tobytes()
_CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise")
# For each kind of layer with weights, the keys of its bias flag and of its number of weights.
_WEIGHTED = dict.fromkeys(_CONVOLUTIONS, ("5", "6")) | {"InnerProduct": ("1", "2")}


class Layer(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, str]


def _layer(line: str) -> Layer:
    kind, _, inputs, outputs, *words = line.split()
    first, last = int(inputs), int(inputs) + int(outputs)
    return Layer(kind, words[:first], words[first:last], dict(w.split("=") for w in words[last:]))


def _feeds_only_convolutions(blob: str, layers: list[Layer]) -> bool:
    readers = [layer for layer in layers if blob in layer.inputs]
    return bool(readers) and all(
        all(_feeds_only_convolutions(copy, layers) for copy in reader.outputs)
        if reader.kind == "Split"
        else reader.kind in _CONVOLUTIONS
        for reader in readers
    )


def convert(source: Path, x: np.ndarray, target: Path) -> None:
    """Reads model.ncnn.param and .bin in the folder `source`, and writes them in `target`."""
    net = ncnn.Net()
    net.opt.lightmode = False  # Keeps every map.
    net.load_param(str(source / "model.ncnn.param"))
    net.load_model(str(source / "model.ncnn.bin"))
    extractor = net.create_extractor()
    extractor.input("in0", ncnn.Mat(x[0]).clone())

    def scale_of(blob: str) -> bytes:
        return np.float32(127 / np.abs(np.array(extractor.extract(blob)[1])).max()).tobytes()

    lines = (source / "model.ncnn.param").read_text().splitlines()
    layers = [_layer(line) for line in lines[2:]]
    with open(source / "model.ncnn.bin", "rb") as old, open(target / "model.ncnn.bin", "wb") as new:
        for index, (kind, inputs, outputs, settings) in enumerate(layers, 2):
            if kind not in _WEIGHTED:
                continue
            has_bias, size = (int(settings.get(key, 0)) for key in _WEIGHTED[kind])
            channels = int(settings["0"])
            weights = np.fromfile(old, np.float32, 1 + size)[1:].reshape(
                channels, -1
            )  # After a tag.
            scales = 127 / np.abs(weights).max(1)
            new.write(_INT8_TAG + np.rint(weights * scales[:, None]).astype(np.int8).tobytes())
            new.write(bytes(-size % 4) + old.read(4 * channels * has_bias))
            new.write(scales.astype(np.float32).tobytes() + scale_of(inputs[0]))
            mode = 1 if kind == "ConvolutionDepthWise" else 2
            if kind in _CONVOLUTIONS and _feeds_only_convolutions(outputs[0], layers):
                new.write(scale_of(outputs[0]))
                mode += 100
            lines[index] += f" 8={mode}"
        if old.read(1):
            raise ValueError(f"{source} has weights in a layer that is not one of {[*_WEIGHTED]}")
    (target / "model.ncnn.param").write_text("\n".join(lines) + "\n")
