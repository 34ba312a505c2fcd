"""Feeds timlcy damaged files and odd arguments. The only outcomes are a result or a timlcy.Error.

test_fuzz.py runs the first seeds of each target. For a longer run, best on the sanitised build:

    .ci/sanitized tests/robustness/fuzz.py --seeds 1000:9000 [TARGET ...]
"""

import argparse
import faulthandler
import gzip
import logging
import math
import os
import resource
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

# As pytest would, when this runs as a script.
sys.path.insert(0, str(Path(__file__).parent.parent))
sys.path.insert(0, str(Path(__file__).parent))

import fuzz_formats
import fuzz_int8
import fuzz_tflite
from fuzz_fences import buffers_apart
from fuzz_values import anything, damaged_bytes, whole
from support import REAL, assert_close

import timlcy
from timlcy import _kernels
from timlcy import layers as L
from timlcy._data.data import read_data
from timlcy._formats import caffe
from timlcy._network import network_of
from timlcy._training.caffe_solver import read_solver

TOUCHY = {"Function", "Arithmetic", "InstanceNorm"}
SMOOTH = {"add", "subtract", "multiply", "maximum", "minimum", "prelu", "clip", "affine", "abs"}
SMOOTH |= {"leaky_relu", "elu", "sigmoid", "tanh", "hard_sigmoid", "hard_swish", "silu", "gelu"}
MEMORY_LIMIT = 24 * 2**20
MOST_WORK = 2**27  # Multiply-adds, roughly. A valid model may take hours, which is no fault.


def work(net):
    def of(node):
        taps = math.prod(getattr(node.layer, "window", ())) * getattr(node.layer, "channels", 1)
        sizes = [math.prod(graph[name].shape) for name in (node.name, *node.inputs)]
        return max(sizes) * taps // getattr(node.layer, "groups", 1)

    graph = net._model.graph
    return sum(map(of, graph.nodes.values()))


def predict(net, x):
    outputs = net.predict(x)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def is_steep(layer):
    return getattr(layer, "function", getattr(layer, "operation", None)) not in SMOOTH


def check_agreement(net, x, expected):
    """Values are compared where no layer can make much of a rounding error, and none is extreme."""
    found, layers = predict(net, x), net.layers.values()
    assert [y.size for y in found] == [y.size for y in expected]
    settings = [value for layer in layers for value in layer._settings().values()]
    is_touchy = any(type(layer).__name__ in TOUCHY and is_steep(layer) for layer in layers)
    is_extreme = any(v and not 1e-6 < abs(v) < 100 for v in settings if isinstance(v, float))
    if is_touchy or is_extreme or net._model.graph.is_quantized:
        return
    for actual, wanted in zip(found, expected, strict=True):
        if np.abs(wanted).max() < 1e6:
            assert_close(actual.ravel(), wanted.ravel(), 1e-3, floor=1)


@contextmanager
def no_refusal(when):
    try:
        yield
    except timlcy.Error as error:
        raise AssertionError(f"a network that ran is refused {when}: {error}") from error


def exercise(random, folder, paths):
    """Load, predict at levels 2 and 3, save, and take a training step."""
    options = {"batch_size": random.choice([1, 2, 3]), "threads": random.choice([1, 2])}
    net = timlcy.load(*paths, level=3, memory_limit=MEMORY_LIMIT, **options)
    if work(net) > MOST_WORK:
        return
    net._model.untrained = False
    count = net._model.input._batch * random.choice([1, 2, 3])
    x = np.random.default_rng(0).standard_normal((count, *net.input_shape), np.float32)
    if net._model.input._integers:
        x = np.rint(np.abs(30 * x)).clip(0, 127)
    outputs = predict(net, x)
    with no_refusal("at the least limit"):
        check_agreement(net.clone(memory_limit=net._session.least_memory()), x, outputs)
    with suppress(timlcy.Error):  # Level 2 needs more memory, and runs layers that nothing reads.
        inspected = net.clone(level=2)
        check_agreement(inspected, x, outputs)
        inspected.feature_map(random.choice(list(net.layers)))
    saved = folder / random.choice(["saved.timlcy", "saved.onnx"])
    # ONNX cannot express everything, but timlcy's own format must hold any network that runs.
    with suppress(timlcy.Error) if saved.suffix == ".onnx" else no_refusal("to save"):
        net.save(saved)
        with no_refusal("after saving"), suppress(MemoryError):
            again = timlcy.load(saved, threads=1, memory_limit=MEMORY_LIMIT)
            batch = x[: net._model.input._batch]  # An export that mixes samples takes no other.
            check_agreement(again, batch, predict(net, batch))
    with suppress(timlcy.Error):  # Nor can everything be trained.
        graph, learner = net._model.graph, net.clone(level=1, batch_size=count)
        labels = tuple(
            y
            if isinstance(graph[name].layer, L.SquaredErrorCost)
            else np.zeros(y.shape[:1] + y.shape[2:], int)
            for name, y in zip(graph.outputs, outputs)
        )
        optimizer = random.choice([timlcy.SGD(0.01, 0.9), timlcy.Adam()])
        timlcy.Trainer(learner, optimizer).step(x, labels)


def of_models(write):
    return lambda random, folder: exercise(random, folder, write(random, folder))


def tflite_interpreter(random, folder):
    (path,) = random.choice([fuzz_tflite.tables, fuzz_tflite.offsets])(random, folder)
    interpreter = timlcy.tflite.Interpreter(model_content=path.read_bytes(), num_threads=1)
    assert all("dtype" in entry for entry in interpreter.get_output_details())
    # An interpreter has no memory limit of its own.
    if work(timlcy.load(path, memory_limit=MEMORY_LIMIT)) <= MOST_WORK:
        interpreter.allocate_tensors()
        interpreter.invoke()


def use_data(folder):
    data = read_data(folder)
    if math.prod(data.shape) * len(data.classes) < 2**20:
        layers = [L.Input(data.shape), L.Linear(max(len(data.classes), 2)), L.SoftmaxCost()]
        net = timlcy.Network(layers, batch_size=4, threads=1, memory_limit=MEMORY_LIMIT)
        net.evaluate(data)
        timlcy.Trainer(net, timlcy.SGD(1e-6)).fit(data, epochs=1)


def idx(random, folder):
    code, dtype = random.choice(
        [(8, "u1"), (8, "u1"), (9, "i1"), (11, ">i2"), (12, ">i4"), (13, ">f4"), (14, ">f8")]
    )
    arrays = {"images-idx3": np.arange(10 * 12).reshape(10, 3, 4), "labels-idx1": np.arange(10) % 3}
    victim = random.choice(list(arrays))
    for name, values in arrays.items():
        sizes, is_zipped, dice = list(values.shape), random.random() < 0.5, random.random()
        if name == victim and dice < 0.3:
            sizes[random.randrange(len(sizes))] = whole(random) % 2**32
        content = bytes([0, 0, code, len(sizes)]) + np.array(sizes, ">u4").tobytes()
        content += values.astype(dtype).tobytes()
        if name == victim and 0.4 < dice < 0.8:
            content = damaged_bytes(random, content)
        content = gzip.compress(content, mtime=0) if is_zipped else content
        if name == victim and dice > 0.8:
            content = damaged_bytes(random, content)
        (folder / f"train-{name}-ubyte{'.gz' * is_zipped}").write_bytes(content)
    use_data(folder)


def cifar(random, folder):
    records = b"".join(bytes([label % 3]) + random.randbytes(3072) for label in range(5))
    (folder / "data_batch_1.bin").write_bytes(damaged_bytes(random, records))
    (folder / "test_batch.bin").write_bytes(records)
    if random.random() < 0.5:
        (folder / "batches.meta.txt").write_bytes(damaged_bytes(random, b"cat\ndog\nship\n\n"))
    use_data(folder)


def caffe_solver(random, folder):
    names = ["lenet_solver.prototxt", "lenet_train_test.prototxt"]
    victim = random.choice(names)
    for name in names:
        lines = (REAL / "caffe/definitions" / name).read_text().splitlines()
        text = " ".join(line for line in lines if not line.startswith("#"))
        (folder / name).write_text(
            fuzz_formats.damaged_words(random, text) if name == victim else text
        )
    solver = read_solver(folder / names[0], input_shape=(1, 16, 16))
    net = network_of(solver.model, level=1, batch_size=2, memory_limit=MEMORY_LIMIT)
    trainer = timlcy.Trainer(net, solver.optimizer, clip_norm=solver.clip_norm)
    trainer._learner.steps = random.choice([0, 1, 10**6])
    trainer.step(np.ones((2, 1, 16, 16)), np.zeros(2, int))


def caffe_mean(random, folder):
    content = (REAL / "caffe/cifar10_mean.binaryproto").read_bytes()
    (folder / "m.binaryproto").write_bytes(damaged_bytes(random, content))
    assert caffe.read_mean(folder / "m.binaryproto").ndim == 3


def odd_array(random, shape):
    """Of any type and layout, and sometimes of another shape."""
    if random.random() < 0.04:
        return anything(random)
    if random.random() < 0.1:
        shape = [random.randrange(5) for _ in range(random.randrange(6))]
    dtype = np.dtype(
        random.choice(["f4"] * 12 + ["u4", "u4", "f8", "u1", ">f4", "i8", "?", "c8", "f2"])
    )
    offset = random.choice([0, 0, 0, 1])
    memory = bytearray(offset + dtype.itemsize * math.prod(shape))
    array = np.frombuffer(memory, dtype, offset=offset).reshape(shape)
    array[...] = np.arange(array.size).reshape(shape) % 2
    match random.randrange(10):
        case 0:
            return np.flip(array)
        case 1:
            return np.asfortranarray(array)
        case 2:
            return np.broadcast_to(array[(slice(1),) * array.ndim], shape)
    return array


def ops(random, folder):
    def sizes(least):
        def one():
            dice = random.random()
            return (
                least + random.randrange(4)
                if dice < 0.85
                else whole(random)
                if dice < 0.96
                else anything(random)
            )

        return random.choice([one(), (one(), one())])

    shape = [random.choice([1, 2, 3, 5, 9, 17]) for _ in range(random.choice([4, 4, 4, 3, 2]))]
    x, prob = odd_array(random, shape), random.choice([0, 0.3, 0.5, 0.9, anything(random)])
    out = random.choice([None, None, x, odd_array(random, shape)])
    match random.randrange(4):
        case 0:
            timlcy.ops.mask(x, prob, seed=random.choice([None, 1, anything(random)]), out=out)
        case 1:
            timlcy.ops.unmask(x, odd_array(random, shape), prob, out=out)
        case _:
            size, indices = random.choice([None, sizes(1)]), random.random() < 0.5
            window, stride, pad = sizes(1), sizes(1), sizes(0)
            # A huge output is valid, but it would only fill the memory.
            extents = [n for value in (size, pad) for n in np.ravel(np.array(value, object))]
            if sum(isinstance(n, int) and 99 < n <= 2**20 for n in extents) == 0:
                out = random.choice([None, None, out])
                timlcy.ops.max_pool(x, window, stride, pad, size=size, indices=indices, out=out)


TARGETS = {
    "timlcy_layers": of_models(fuzz_formats.native_description),
    "timlcy_container": of_models(fuzz_formats.native_container),
    "onnx": of_models(fuzz_formats.onnx),
    "caffe_layers": of_models(fuzz_formats.caffe_definition),
    "int8_layers": of_models(fuzz_int8.annotations),
    "int8_calibrated": of_models(fuzz_int8.calibrated),
    "int8_qdq": of_models(fuzz_int8.qdq),
    "tflite_tables": of_models(fuzz_tflite.tables),
    "tflite_offsets": of_models(fuzz_tflite.offsets),
    "tflite_interpreter": tflite_interpreter,
    "idx": idx,
    "cifar": cifar,
    "ops": ops,
}
REAL_TARGETS = {
    "onnx_real": of_models(fuzz_formats.real_onnx),
    "int8_real": of_models(fuzz_int8.real_qoperator),
    "tflite_real": of_models(fuzz_tflite.real),
    "caffe_real": of_models(fuzz_formats.caffe_trained),
    "caffe_solver": caffe_solver,
    "caffe_mean": caffe_mean,
}
TARGETS |= REAL_TARGETS


def run(target, seed):
    """True for a result and False for a refusal. Anything else is raised."""
    random, before = Random(f"{target} {seed}"), _kernels.isa()
    _kernels._use(Random(seed).choice(_kernels.available()))
    layout = buffers_apart() if seed % 2 else nullcontext()
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), layout:
            warnings.simplefilter("ignore")
            TARGETS[target](random, Path(folder))
    except timlcy.Error:
        return False
    finally:
        _kernels._use(before)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--seeds", default="0:1000", metavar="FIRST:END")
    parser.add_argument("--verbose", action="store_true", help="name each seed, to find a crash")
    parser.add_argument("--onnx", type=Path, metavar="DIR", help="files for `onnx` to start from")
    options = parser.parse_args()
    if options.onnx:
        files = sorted(options.onnx.rglob("*.onnx"))
        TARGETS["onnx"] = of_models(partial(fuzz_formats.onnx, seeds=files))
    logging.disable()
    faulthandler.enable()
    # AddressSanitizer reserves terabytes of addresses, and has a cap of its own.
    if "ASAN_OPTIONS" not in os.environ:
        resource.setrlimit(resource.RLIMIT_AS, (2**31 - 1, 2**31 - 1))
    faults = Counter()
    for target in options.targets:
        if target in REAL_TARGETS and not REAL.is_dir():
            print(f"{target}: skipped, since {REAL} is absent")
            continue
        outcomes = Counter()
        for seed in range(*map(int, options.seeds.split(":"))):
            if options.verbose:
                print(target, seed, flush=True)
            faulthandler.dump_traceback_later(120, exit=True)
            try:
                outcomes["results" if run(target, seed) else "refusals"] += 1
            except Exception as error:
                outcomes["faults"] += 1
                frame = traceback.extract_tb(error.__traceback__)[-1]
                faults[place := (frame.filename, frame.lineno, type(error))] += 1
                if faults[place] == 1:
                    print(f"{target}, seed {seed}:", traceback.format_exc(-4), flush=True)
        print(f"{target}: {dict(outcomes)}", flush=True)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
