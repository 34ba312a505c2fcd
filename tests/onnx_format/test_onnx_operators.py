"""Operators in the forms that exporters write, against ONNX Runtime or NumPy."""

import itertools
import math

import numpy as np
import pytest
from onnx_graphs import GRAPHS, MAP
from onnx_support import (
    File,
    assert_as_runtime,
    assert_exports,
    kinds,
    messages,
    noise,
    outputs_of,
    run_in_runtime,
    save,
)
from support import assert_close

import timlcy


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_as_onnx_runtime_and_exported_again(name, tmp_path):
    shape, opset, build = GRAPHS[name]
    x = noise(3 if shape[0] == "n" else 1, *shape[1:])
    net = assert_as_runtime(save(tmp_path, shape, build, opset), x, batch_size=2)
    assert_exports(net, x, tmp_path)


def random_window(random, kind):
    size, stride = random.integers(1, 5, 2).tolist(), random.integers(1, 4, 2).tolist()
    settings = {"kernel_shape": size, "strides": stride}
    padding = str(random.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if padding == "NOTSET":
        settings["pads"] = [int(random.integers(side)) for side in size * 2]
        settings["dilations"] = random.integers(1, 3, 2).tolist()
        if kind.endswith("Pool"):
            settings["ceil_mode"] = int(random.integers(2))
    else:
        # With a window smaller than the stride, runtimes differ on "the same" size.
        settings |= {"auto_pad": padding, "strides": np.minimum(size, stride).tolist()}
    if kind == "AveragePool":
        settings["count_include_pad"] = int(random.integers(2))
    if kind == "ConvTranspose":
        settings["output_padding"] = [int(random.integers(s)) for s in settings["strides"]]
    return settings


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_random_windows(kind, tmp_path):
    if kind == "AveragePool":
        # 1.23, the last for Python 3.10, miscounts the padding of dilated windows.
        pytest.importorskip("onnxruntime", "1.24")
    random = np.random.default_rng(0)
    for _ in range(25):
        f = File(("n", 4, *random.integers(7, 13, 2).tolist()), 22)
        settings, weights = random_window(random, kind), []
        if "Conv" in kind:
            weights, settings["group"] = [noise(4, 2, *settings["kernel_shape"]), noise(4)], 2
        path = f.save(tmp_path, getattr(f, kind)(f.x, *weights, **settings))
        x = noise(2, *timlcy.load(path).input_shape)
        assert_exports(assert_as_runtime(path, x), x, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_random_resizes(mode, tmp_path):
    random = np.random.default_rng(0)
    styles = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    for style, rounding in itertools.product(styles, roundings):
        old, new = random.integers(2, 20, (2, 2)).tolist()
        f, x = File((1, 2, *old)), noise(1, 2, *old)
        settings = {"coordinate_transformation_mode": style, "nearest_mode": rounding}
        targets = [["", "", [1, 2, *new]], ["", [1.0, 1.0, 2.0, 3.0]]]
        if style != "align_corners":
            targets.append(["", [1.0, 1.0, 0.75, 1.5]])
        path = f.save(tmp_path, *(f.Resize(f.x, *to, mode=mode, **settings) for to in targets))
        assert_exports(assert_as_runtime(path, x), x, tmp_path)


def erf_gate(f, x):
    return f.Add(f.Erf(f.Div(x, math.sqrt(2))), 1.0)


SPELLED_OUT = {
    "silu": (lambda f, x: f.Mul(f.Sigmoid(x), x), ["SiLU"]),
    "hard swish": (lambda f, x: f.Mul(x, f.HardSigmoid(x, alpha=1 / 6)), ["HardSwish"]),
    "another gate": (lambda f, x: f.Mul(x, f.HardSigmoid(x)), ["HardSigmoid", "Multiply"]),
    "hard swish, divided last": (
        lambda f, x: f.Div(f.Mul(x, f.Clip(f.Add(x, 3.0), 0.0, 6.0)), 6.0),
        ["HardSwish"],
    ),
    "hard swish, divided first": (
        lambda f, x: f.Mul(x, f.Mul(f.Min(f.Relu(f.Add(x, 3.0)), 6.0), 1 / 6)),
        ["HardSwish"],
    ),
    "hard swish after a scale and shift": (
        lambda f, x: f.Div(
            f.Mul(y := f.Add(f.Mul(x, 2.0), 1.0), f.Clip(f.Add(y, 3.0), 0.0, 6.0)), 6.0
        ),
        ["affine", "HardSwish"],
    ),
    "gelu, halved last": (lambda f, x: f.Mul(f.Mul(x, erf_gate(f, x)), 0.5), ["gelu"]),
    "gelu, halved first": (lambda f, x: f.Mul(f.Mul(0.5, x), erf_gate(f, x)), ["gelu"]),
    "gelu, gate halved": (lambda f, x: f.Mul(x, f.Mul(erf_gate(f, x), 0.5)), ["gelu"]),
    "convolution's bias": (
        lambda f, x: f.Add(f.Conv(x, noise(2, 4, 1, 1)), f.Reshape(noise(2), [1, 2, 1, 1])),
        ["Conv"],
    ),
    "dense layer": (
        lambda f, x: f.Add(
            noise(3), f.MatMul(f.ReduceMean(x, axes=[2, 3], keepdims=0), noise(4, 3))
        ),
        ["GlobalAveragePool", "Flatten", "Linear"],
    ),
    "flattened softmax": (
        lambda f, x: f.Reshape(f.Softmax(f.Flatten(f.GlobalMaxPool(x))), [-1, 4, 1, 1]),
        ["GlobalMaxPool", "Flatten", "Reshape", "Softmax"],
    ),
    "transposed softmax": (
        lambda f, x: f.Transpose(f.Softmax(f.Transpose(x, perm=[0, 3, 2, 1])), perm=[0, 3, 2, 1]),
        ["Transpose", "Transpose", "Softmax"],
    ),
}


@pytest.mark.parametrize("name", SPELLED_OUT)
def test_spelled_out_layers_are_recognised(name, tmp_path):
    build, expected = SPELLED_OUT[name]
    net = assert_as_runtime(save(tmp_path, MAP, build), 3 * noise(2, *MAP[1:]))
    assert kinds(net) == ["Input", *expected]


def test_local_functions_take_attributes(tmp_path):
    body = File(prefix="inner")
    result = body.LeakyRelu(body.Neg("argument"))
    body.graph.node[1].attribute.add(name=b"alpha", type=1, ref_attr_name=b"slope")
    f = File(MAP)
    f.model.opset_import.add(domain=b"local", version=1)
    f.model.functions.add(
        name=b"Flip",
        domain=b"local",
        input=[b"argument"],
        output=[result.encode()],
        node=body.graph.node,
        attribute_proto=[messages.AttributeProto(name=b"slope", type=1, f=0.25)],
    )
    path = f.save(tmp_path, f.Flip(f.x, domain="local"), f.Flip(f.x, domain="local", slope=0.5))
    x = noise(2, *MAP[1:])
    for y, slope in zip(timlcy.load(path).predict(x), (0.25, 0.5), strict=True):
        assert_close(y, np.where(x < 0, -x, -x * slope))


def test_nodes_may_be_out_of_order_or_unused(tmp_path):
    f = File(MAP)
    y = f.Neg(f.Relu(f.x))
    f.NonMaxSuppression(y)
    nodes = [messages.NodeProto.FromString(node.SerializeToString()) for node in f.graph.node]
    del f.graph.node[:]
    f.graph.node.extend(nodes[::-1])
    x = noise(1, *MAP[1:])
    assert_close(timlcy.load(f.save(tmp_path, y)).predict(x), -np.maximum(x, 0))


def test_bytes_as_input_with_channels_last(tmp_path):
    def build(f, x):
        return f.Conv(
            f.Transpose(f.Div(f.Cast(x, to=1), 255.0), perm=[0, 3, 1, 2]), noise(2, 3, 3, 3)
        )

    frames = np.random.default_rng(0).integers(0, 256, (2, 3, 5, 3), np.uint8)
    net = assert_as_runtime(save(tmp_path, ("n", 3, 5, 3), build, dtype=np.uint8), frames)
    assert net._model.input.channels_last


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_a_resizable_import_follows_the_file_at_another_size(name, tmp_path):
    shape, opset, build = GRAPHS[name]
    path = save(tmp_path, ("n", shape[1], *"hw"[: len(shape) - 2]), build, opset)
    net = timlcy.load(path, input_shape=shape[1:])
    larger = (shape[1], *(2 * size for size in shape[2:]))
    try:
        resized = net.clone(input_shape=larger)
    except timlcy.Error as error:
        assert "input_shape=" in str(error) or "cannot change" in str(error)
    else:
        x = noise(1, *larger)
        for ours, theirs in zip(outputs_of(resized, x), run_in_runtime(path, x), strict=True):
            assert_close(ours, theirs)


def _spelled_out(f, y):
    y = f.Transpose(y, perm=[0, 2, 3, 1])
    powers = f.Exp(f.Sub(y, f.ReduceMax(y, axes=[-1])))
    return f.Div(powers, f.ReduceSum(powers, [-1]))


@pytest.mark.parametrize(
    "ending", [_spelled_out, lambda f, y: f.Transpose(f.Softmax(y, axis=1), perm=[0, 2, 3, 1])]
)
def test_a_segmenter_from_keras_trains_on_its_logits(ending, tmp_path):
    def build(f, x):
        return ending(f, f.Conv(f.Transpose(x, perm=[0, 3, 1, 2]), noise(4, 3, 1, 1)))

    x, path = noise(2, 5, 6, 3), save(tmp_path, ("n", 5, 6, 3), build)
    net = assert_as_runtime(path, x, level=1, batch_size=2)
    expected = -np.log(net.predict(x)[..., 1]).mean()
    loss = timlcy.Trainer(net, timlcy.SGD(0.1)).step(x, np.ones((2, 5, 6), int))
    assert loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("to", [2, 3])
def test_positions_as_bytes_wrap_around(to, tmp_path):
    path = save(tmp_path, ("n", 600, 4, 5), lambda f, x: f.Cast(f.ArgMax(x, axis=1), to=to))
    x = noise(2, 600, 4, 5)
    expected = x.argmax(1)[:, None].astype(np.uint8 if to == 2 else np.int8)
    assert np.array_equal(timlcy.load(path).predict(x), expected)


def test_wide_whole_numbers_are_taken_only_through_a_cast(tmp_path):
    path = save(tmp_path, ("n", 3), lambda f, x: f.Cast(x, to=1), dtype=np.int32)
    assert timlcy.load(path).predict(np.int32([[0, 7, 255]])).tolist() == [[0, 7, 255]]
    path = save(tmp_path, ("n", 3), lambda f, x: f.Max(x, np.int32(1)), dtype=np.int32)
    with pytest.raises(timlcy.Error, match="cannot hold exactly"):
        timlcy.load(path)


def _logits(f, x):
    return f.Conv(f.GlobalAveragePool(x), noise(4, 3, 1, 1) / 100)


@pytest.mark.parametrize(
    "build",
    [
        lambda f, x: f.Squeeze(_logits(f, x)),
        lambda f, x: f.Softmax(f.Squeeze(_logits(f, x)), axis=0),
        lambda f, x: [_logits(f, f.Relu(x)), f.Conv(x, noise(4, 3, 5, 6))],
    ],
)
def test_classes_without_a_batch_axis_or_beside_an_auxiliary_head(build, tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (3, 5, 6, 3), np.uint8)
    powers = np.exp(frames.mean((1, 2)) @ noise(4, 3, 1, 1)[..., 0, 0].T / 100)
    found = timlcy.load(save(tmp_path, (1, 3, 5, 6), build), preprocess="raw").classify(frames)
    scores = [[score for _, score in sorted(ranking)] for ranking in found]
    np.testing.assert_allclose(scores, powers / powers.sum(1, keepdims=True), rtol=1e-4)


def test_the_number_of_a_class_is_no_score(tmp_path):
    path = save(tmp_path, (1, 3, 5, 6), lambda f, x: f.ArgMax(_logits(f, x), axis=1))
    with pytest.raises(timlcy.Error, match="not scores of classes"):
        timlcy.load(path).classify(np.zeros((5, 6, 3), np.uint8))
