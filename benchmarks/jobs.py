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


def prepare(name: str, *, training: bool = False) -> Path:
    folder = CACHE / ("train" if training else "infer") / name
    if not (folder / "expected.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        expected = _copy_real(name, folder) if name in REAL_MODELS else _export(folder, training)
        np.save(folder / "expected.npy", expected)
    shape = np.load(folder / "input.npy").shape[1:]
    timlcy.load(folder / "model.onnx", input_shape=shape).save(folder / "model.timlcy")
    return folder


def _copy_real(name: str, folder: Path) -> np.ndarray:
    shutil.copyfile(REAL / "onnx" / f"{name}.onnx", folder / "model.onnx")
    with np.load(REAL / "expected" / f"{name}.npz") as case:
        np.save(folder / "input.npy", case["input"])
        return case["output_0"].ravel()


def _export(folder: Path, training: bool) -> np.ndarray:
    import networks
    import torch
    import torch_models

    name, random = folder.name, np.random.default_rng(0)
    batch = TRAINING_BATCH[name] if training else 1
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


def is_right(folder: Path) -> bool:
    """Whether the latest run in this folder gave PyTorch's answers."""
    answers, expected = np.load(folder / "answers.npy"), np.load(folder / "expected.npy")
    tolerance = TRAINING_TOLERANCE if folder.parent.name == "train" else PREDICTION_TOLERANCE
    return bool(np.abs(answers - expected).max() <= tolerance * np.abs(expected).max())


def compete(folder: Path, entrants: dict[str, tuple[str, dict]], rounds: int) -> dict[str, dict]:
    """Each entrant, a runtime and its options, gets its best figures. They take turns."""
    best: dict[str, dict] = {}
    for _ in range(rounds):
        for label, (runtime, options) in entrants.items():
            lap = _spawn(runtime, folder, options, 0.5) | {"right": is_right(folder)}
            best[label] = {key: min(value, best.get(label, lap)[key]) for key, value in lap.items()}
    return best
