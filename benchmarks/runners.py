"""One runtime on one job, in a process of its own, so that its peak memory is its own.

    python runners.py RUNTIME FOLDER OPTIONS SECONDS      prints one line of JSON

A runner returns the call to time, and the call returns what to check.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], object]
RATE, MOMENTUM = 1e-3, 0.9
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports its use by default.
opened: list[Any] = []  # timlcy's network. Its plan is read once the measuring is over.


def timlcy(folder: Path, x: np.ndarray, isa: str | None = None, **options: object) -> Call:
    if isa:
        os.environ["TIMLCY_ISA"] = isa
    import timlcy

    net = timlcy.load(folder / "model.timlcy", level=3, batch_size=1, **options)
    opened.append(net)
    if len(net.output_shapes) > 1:
        return lambda: net.predict(x)[0]
    return lambda: net.predict(x)


def onnxruntime(folder: Path, x: np.ndarray, threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", options, providers=["CPUExecutionProvider"]
    )
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)[0]


def openvino(folder: Path, x: np.ndarray, threads: int) -> Call:
    import openvino

    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(folder / "model.xml", "CPU", config)
    request = model.create_infer_request()
    return lambda: request.infer([x], share_inputs=True)[0]


def ncnn(folder: Path, x: np.ndarray, threads: int, *, float16: bool = False) -> Call:
    """With `float16` it keeps its defaults, which use that type where the CPU has it."""
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    if not float16:
        for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
            setattr(net.opt, f"use_{option}", False)
    net.load_param(str(folder / "model.ncnn.param"))
    net.load_model(str(folder / "model.ncnn.bin"))

    def call() -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]))
            return np.array(extractor.extract("out0")[1])

    return call


def litert(folder: Path, x: np.ndarray, threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    return _interpreting(Interpreter(str(folder / "model.tflite"), num_threads=threads), x)


def tflite_runtime(folder: Path, x: np.ndarray, threads: int) -> Call:
    from tflite_runtime.interpreter import Interpreter

    return _interpreting(Interpreter(str(folder / "model.tflite"), num_threads=threads), x)


def xnnpack(folder: Path, x: np.ndarray, threads: int) -> Call:
    """Always on one thread."""
    from xnnpack_classifier import Classifier

    net = Classifier(str(folder / "model.tflite"))
    return lambda: net.predict(x)


def _interpreting(net: Any, x: np.ndarray) -> Call:
    net.allocate_tensors()
    first, last = net.get_input_details()[0]["index"], net.get_output_details()[0]["index"]

    def call() -> np.ndarray:
        net.set_tensor(first, x)
        net.invoke()
        return net.get_tensor(last)

    return call


def timlcy_training(folder: Path, x: np.ndarray, **options: object) -> Call:
    import timlcy

    labels = np.load(folder / "labels.npy")
    net = timlcy.load(folder / "model.timlcy", level=1, batch_size=len(x), **options)
    trainer = timlcy.Trainer(net, timlcy.SGD(RATE, momentum=MOMENTUM))
    opened.append(net)
    return lambda: trainer.step(x, labels)


def torch_training(folder: Path, x: np.ndarray, threads: int, *, nhwc: bool = False) -> Call:
    import torch
    import torch_models

    torch.set_num_threads(threads)
    layout = torch.channels_last if nhwc else torch.contiguous_format
    model = torch_models.build(folder.name).train().to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
    images = torch.from_numpy(x).contiguous(memory_format=layout)
    labels = torch.from_numpy(np.load(folder / "labels.npy"))

    def call() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return call


def torch_nhwc_training(folder: Path, x: np.ndarray, threads: int) -> Call:
    return torch_training(folder, x, threads, nhwc=True)


def import_for_training(runtime: str) -> None:
    """PyTorch's import takes more memory than a small network's training, so neither counts."""
    if runtime.startswith("torch"):
        import torch

        torch.optim.SGD([torch.zeros(1)], RATE).step()  # The first step imports its compiler.
    else:
        import timlcy  # noqa: F401


def resident_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def median_ms(call: Call, seconds: float = 0.5) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main(runtime: str, folder: Path, options: dict, seconds: float) -> None:
    x = np.load(folder / "input.npy")
    if runtime.endswith("training"):
        import_for_training(runtime)
    before = resident_mib("VmRSS")
    call = globals()[runtime](folder, x, **options)
    first = np.array(call()).ravel()
    figures = {"first_answer_at": time.monotonic()}
    second = np.array(call()).ravel()
    figures["ms"] = median_ms(call, seconds)
    figures["growth_mib"] = resident_mib("VmHWM") - before
    if opened:
        figures["planned_mib"] = opened[0].memory.total / 2**20
    np.save(folder / "answers.npy", [first, second])
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3]), float(sys.argv[4]))
