"""Other people's models give their sources' numbers."""

import gzip
import json

import numpy as np
import pytest
from onnx_support import assert_exports, assert_outputs, kinds, outputs_of
from support import REAL, needs_real

import timlcy

pytestmark = needs_real

# These few also run under an emulator.
QUICK = ("mnist_8", "vww_96", "yunet")
SLOW = ("squeezenet_fp16", "ultraface_rfb_320", "super_resolution", "selfie_segmentation")
cases = pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)


def listed_cases():
    entries = json.loads((REAL / "cases.json").read_text())
    return {case["name"]: case for case in entries if case["model"].endswith(".onnx")}


def load(name, **settings):
    case = listed_cases()[name]
    return timlcy.load(REAL / case["model"], input_shape=case["input_shape"], **settings)


def expectation(name):
    with np.load(REAL / "expected" / f"{name}.npz") as arrays:
        return arrays["input"], [arrays[f"output_{i}"] for i in range(len(arrays.files) - 1)]


def test_every_listed_model_is_tried():
    assert set(listed_cases()) == {*QUICK, *SLOW}


@cases
@pytest.mark.parametrize("level", [2, 3])
def test_outputs(name, level):
    x, expected = expectation(name)
    assert_outputs(outputs_of(load(name, level=level), x), expected)


@cases
@pytest.mark.parametrize("suffix", ["timlcy", "onnx"])
def test_round_trip_predicts_several_samples(name, suffix, tmp_path):
    x, expected = expectation(name)
    load(name).save(tmp_path / f"copy.{suffix}")
    outputs = outputs_of(timlcy.load(tmp_path / f"copy.{suffix}"), np.concatenate([x, x]))
    assert_outputs(outputs, [np.concatenate([y, y]) for y in expected])


@pytest.mark.slow
@cases
def test_export_agrees_in_onnx_runtime(name, tmp_path):
    x, _ = expectation(name)
    assert_exports(load(name), np.concatenate([x, x / 2]), tmp_path)


def test_what_training_looks_for():
    assert kinds(load("mnist_8")) == [
        *("Input", "Conv", "ReLU", "MaxPool", "Conv", "ReLU", "MaxPool", "Flatten", "Linear")
    ]
    squeezenet = load("squeezenet_fp16")
    assert kinds(squeezenet)[-2:] == ["GlobalAveragePool", "Softmax"]
    assert squeezenet.clone(input_shape=(3, 96, 96)).output_shapes == [(1000, 1, 1)]
    assert load("selfie_segmentation")._model.input.channels_last


@pytest.mark.slow
def test_mnist_score():
    def read(kind, header):
        (path,) = (REAL / "data" / "mnist").glob(f"t10k-{kind}*")
        content = path.read_bytes()
        return np.frombuffer(gzip.decompress(content) if path.suffix == ".gz" else content, "u1")[
            header:
        ]

    scores = load("mnist_8", batch_size=100).predict(
        read("images", 16).reshape(-1, 1, 28, 28) / 255
    )
    assert abs((scores.argmax(1) == read("labels", 8)).sum() - 9890) <= 2


@pytest.mark.slow
def test_squeezenet_score():
    from PIL import Image

    folder, images, labels = REAL / "data" / "photos", [], []
    for line in (folder / "labels.csv").read_text().splitlines()[1:]:
        file, label = line.split(",")[:2]
        image = Image.open(folder / file).convert("RGB")
        image = image.resize([round(side * 256 / min(image.size)) for side in image.size], 2)
        left, top = ((side - 224) // 2 for side in image.size)
        images.append(np.asarray(image)[top : top + 224, left : left + 224, ::-1] - [104, 117, 123])
        labels.append(int(label))
    scores = load("squeezenet_fp16").predict(np.transpose(images, (0, 3, 1, 2)))
    assert len(labels) == 52
    assert abs((scores.reshape(52, -1).argmax(1) == labels).sum() - 37) <= 2
