"""Each function writes an odd or damaged int8 model into a folder, and returns its paths."""

import json

import numpy as np
from fuzz_formats import onnx, small_model
from fuzz_values import REALS, damage_json
from support import REAL

import timlcy
from timlcy import _formats
from timlcy._formats import container, native
from timlcy._network import network_of
from timlcy._primitives.quantization import Quantization
from timlcy._storage.narrow import Quantized
from timlcy._storage.sources import InMemory


def scale(random):
    return 10 ** (random.uniform(-36, 36) if random.random() < 0.1 else random.uniform(-3, -1))


def zero_point(random):
    return random.choice([0, -128, 127, random.randrange(-128, 128)])


def model_with_weights(random):
    while True:
        graph = (model := small_model(random)).graph
        if any(graph[name].layer._has_integer_weights for name in graph.ancestors(graph.outputs)):
            return model


def annotated_model(random):
    """Most maps and weights are 8-bit, with no regard for what they hold."""
    model = random.choice([small_model, model_with_weights])(random)
    graph, numbers = model.graph, np.random.default_rng(random.getrandbits(32))
    for node in list(graph.nodes.values()):
        weights = None
        if node.layer._has_integer_weights and random.random() < 0.9:
            weights, name = random.choice(["symmetric", "asymmetric"]), node.parameters["weight"]
            shape, axis = graph.parameters[name].shape, random.choice([0, 0, 0, 1])
            count = random.choice([1, shape[axis]])
            model.store[name] = Quantized(
                InMemory(numbers.integers(-128, 128, shape, np.int8), "int8"),
                np.array([scale(random) * (random.random() < 0.95) for _ in range(count)]),
                np.array([zero_point(random) * (weights != "symmetric") for _ in range(count)]),
                axis,
            )
        rounding = Quantization.checked(scale(random), zero_point(random))
        graph.annotate(node.name, rounding if random.random() < 0.85 else None, weights)
    model.store.seed(0)
    return model


def annotations(random, folder):
    model = annotated_model(random)
    description, tensors = json.loads(json.dumps(native.describe(model))), native.tensors_of(model)
    layer, name = random.choice(description["layers"]), random.choice([*tensors, None])
    match random.randrange(12):
        case 0:
            damage_json(random, description)
        case 1:
            layer["quantization"] = [random.choice(REALS), random.choice([0, 200, 0.5])]
        case 2:
            layer["int8_weights"] = random.choice(["symmetric", "asymmetric", "other"])
        case 3:
            description["layers"][0]["settings"]["integers"] = random.choice(["int8", "uint8"])
        case 4 if name:
            values = np.full(random.choice([tensors[name].shape, (2,), ()]), random.choice(REALS))
            dtype = random.choice(["float32", "float16", "int8"])
            tensors[name] = InMemory(values.astype(dtype), dtype)
    container.write(folder / "m.timlcy", "model", native.MODEL_VERSION, description, tensors)
    return (folder / "m.timlcy",)


def calibrated(random, folder):
    net = network_of(model_with_weights(random), level=3, batch_size=1, threads=1, seed=0)
    x = np.random.default_rng(0).standard_normal((random.choice([1, 9]), *net.input_shape))
    small = timlcy.quantize(net, x * scale(random) * 100, keep_float=random.choice([0, 0, 1]))
    path = folder / random.choice(["m.timlcy", "m.onnx"])
    small.save(path, dtype=random.choice([None, None, "float16", "int8"]))
    return (path,)


def qdq(random, folder):
    _formats.write(annotated_model(random), path := folder / "sound.onnx")
    return onnx(random, folder, [path])


def real_qoperator(random, folder):
    return onnx(random, folder, [REAL / "quantized/onnx/vww_96_qoperator.onnx"])
