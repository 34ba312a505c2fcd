"""A job is a cached folder with a model in every format, an input and the right answer."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import runners

import timlcy

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "timlcy" / "benchmarks"
REAL = HERE.parent.parent / "shared" / "real"
# ONNX Runtime opens the folder's other models only after they are rewritten, or not in float32.
REAL_MODELS = ["mnist_8", "vww_96", "yunet", "ultraface_rfb_320", "selfie_segmentation"]
TRAINING_BATCH = {"lenet": 64, "cifar10_quick": 100, "mobilenet_v2": 16, "resnet18": 16}
# Training compares the first two losses. Rounding moves MobileNetV2's by up to 6e-5;
# a wrong gradient in batch normalisation or a depthwise layer, by 7e-4 and more.
PREDICTION_TOLERANCE, TRAINING_TOLERANCE = 1e-3, 3e-4
FLOAT16_TOLERANCE = 2e-2
# Of the whole output's length. LiteRT's own sets of 8-bit kernels end up to 0.2 apart.
FILE_TOLERANCE = 0.35


def prepare(name: str, *, training: bool = False, batch: int = 0) -> Path:
    batch = (batch or TRAINING_BATCH[name]) if training else 0
    folder = CACHE / (f"train{batch}" if training else "infer") / name
    if not (folder / "expected.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        if name in REAL_MODELS:
            expected = _copy_real(name, folder)
        elif name.startswith("light_"):
            expected = _copy_onnx_test(name, folder)
        else:
            expected = _export(folder, batch)
        np.save(folder / "expected.npy", expected)
    shape = np.load(folder / "input.npy").shape[1:]
    timlcy.load(folder / "model.onnx", input_shape=shape).save(folder / "model.timlcy")
    return folder


def prepare_file(path: Path) -> Path:
    """A .tflite file on noise, with LiteRT's answer in real numbers."""
    from ai_edge_litert.interpreter import Interpreter

    folder, net = CACHE / "files" / path.stem, Interpreter(str(path))
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, folder / "model.tflite")
    timlcy.load(path).save(folder / "model.timlcy")
    first, last = net.get_input_details()[0], net.get_output_details()[0]
    high = 1 if first["dtype"] == np.float32 else 127
    x = np.random.default_rng(0).uniform(0, high, first["shape"]).astype(first["dtype"])
    scale, zero = last["quantization"]
    answer = np.ravel(runners.litert(folder, x, threads=1)()).astype(float)
    np.save(folder / "input.npy", x)
    np.save(folder / "expected.npy", (answer - zero) * (scale or 1))
    return folder


def prepare_int8(name: str) -> Path:
    """A network quantised for timlcy and for ncnn on its one input, with the answer in float."""
    import ncnn_int8

    source, folder = prepare(name), CACHE / "int8" / name
    folder.mkdir(parents=True, exist_ok=True)
    for file in ("input.npy", "expected.npy"):
        shutil.copyfile(source / file, folder / file)
    x = np.load(source / "input.npy")
    timlcy.quantize(timlcy.load(source / "model.timlcy"), x).save(folder / "model.timlcy")
    ncnn_int8.convert(source, x, folder)
    return folder


def _copy_onnx_test(name: str, folder: Path) -> np.ndarray:
    """One of the networks that come with the onnx package, whose weights are constants."""
    import onnx

    light = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
    shutil.copyfile(light / f"{name}.onnx", folder / "model.onnx")
    x = np.linspace(0, 1, 3 * 224 * 224, endpoint=False, dtype=np.float32)
    np.save(folder / "input.npy", x.reshape(1, 3, 224, 224))
    return onnx.numpy_helper.to_array(onnx.load_tensor(light / f"{name}_output_0.pb")).ravel()


def _copy_real(name: str, folder: Path) -> np.ndarray:
    shutil.copyfile(REAL / "onnx" / f"{name}.onnx", folder / "model.onnx")
    with np.load(REAL / "expected" / f"{name}.npz") as case:
        np.save(folder / "input.npy", case["input"])
        return case["output_0"].ravel()


def _export(folder: Path, batch: int) -> np.ndarray:
    """For training on this batch or, with 0, for predicting."""
    import networks
    import torch
    import torch_models

    name, random = folder.name, np.random.default_rng(0)
    training, batch = batch > 0, batch or 1
    x = random.standard_normal((batch, *torch_models.DEFINITIONS[name][1]), dtype=np.float32)
    np.save(folder / "input.npy", x)
    model, sample = torch_models.build(name), torch.from_numpy(x[:1])
    torch_models.write_onnx(model, sample, folder, fold=not training)
    if training:
        np.save(folder / "labels.npy", random.integers(0, 10, batch))
        _spawn("torch_training", folder, {"threads": 1}, 0)
        return np.load(folder / "answers.npy")
    if name in networks.NETWORKS:
        torch_models.write_openvino(folder)
        torch_models.write_ncnn(model, sample, folder)
    with torch.no_grad():
        return model(sample).numpy().ravel()


def _spawn(runtime: str, folder: Path, options: dict, seconds: float) -> dict:
    command = [sys.executable, HERE / "runners.py", runtime, folder, json.dumps(options), seconds]
    started = time.monotonic()
    output = subprocess.check_output([str(word) for word in command], text=True)
    figures = json.loads(output.splitlines()[-1])
    return {"start_ms": 1e3 * (figures.pop("first_answer_at") - started)} | figures


def is_right(folder: Path, *, float16: bool = False) -> bool:
    """Whether the latest run in this folder gave the expected answers."""
    answers, expected = np.load(folder / "answers.npy"), np.load(folder / "expected.npy")
    if folder.parent.name in ("files", "int8"):
        distance = np.linalg.norm(answers - expected, axis=-1).max()
        return bool(distance <= FILE_TOLERANCE * np.linalg.norm(expected))
    training = folder.parent.name.startswith("train")
    tolerance = TRAINING_TOLERANCE if training else PREDICTION_TOLERANCE
    tolerance = FLOAT16_TOLERANCE if float16 else tolerance
    expected = expected[-len(answers) :] if training else expected  # A count gives one loss.
    return bool(np.abs(answers - expected).max() <= tolerance * np.abs(expected).max())


def compete(folder: Path, entrants: dict[str, tuple[str, dict]], rounds: int) -> dict[str, dict]:
    """Each entrant, a runtime and its options, gets its best figures. They take turns."""
    best: dict[str, dict] = {}
    for _ in range(rounds):
        for label, (runtime, options) in entrants.items():
            lap = _spawn(runtime, folder, options, 0.5)
            lap["right"] = runtime == "litert" or is_right(folder)  # It made the expected answer.
            best[label] = {key: min(value, best.get(label, lap)[key]) for key, value in lap.items()}
    return best
