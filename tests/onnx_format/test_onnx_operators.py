"""Operators in the forms that exporters write, against ONNX Runtime or NumPy."""

import itertools
import math

import numpy as np
import pytest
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

MAP = ("n", 4, 6, 5)
FAR = 2**63 - 1


def batch_of(f, x):
    return f.Unsqueeze(f.Gather(f.Shape(x), 0), [0])


def scatter_columns(f, x):
    indices = np.moveaxis(np.indices((1, 4, 6, 2)), 0, -1) + np.int64([0, 0, 0, 1])
    return f.ScatterND(x, indices, f.Relu(f.Slice(x, [0], [2], [3])))


def branch_on_width(f, x):
    negated, kept = File(prefix="a"), File(prefix="b")
    narrow = f.Equal(f.Gather(f.Shape(x), 3), 1)
    return f.If(
        narrow,
        then_branch=negated.finish(negated.Neg(x)),
        else_branch=kept.finish(kept.Mul(kept.Identity(x), 2.0)),
    )


def attention(f, x):
    tokens = f.Transpose(f.Reshape(x, [0, 2, 2, -1]), perm=[0, 1, 3, 2])
    scores = f.MatMul(tokens, f.Transpose(tokens, perm=[0, 1, 3, 2]))
    return f.MatMul(f.Softmax(scores), tokens)


def positive(*shape):
    return np.abs(noise(*shape, seed=1)) + np.float32(0.5)


# Name: (input shape, opset, graph).
GRAPHS = {
    "conv 1-D": (("n", 4, 9), 17, lambda f, x: f.Conv(x, noise(6, 2, 3), noise(6), group=2, pads=[2, 0], strides=[2])),
    "transposed 1-D": (("n", 4, 9), 17, lambda f, x: f.ConvTranspose(x, noise(4, 2, 3), strides=[2], output_padding=[1])),
    "pools 1-D": (("n", 4, 9), 17, lambda f, x: [f.MaxPool(x, kernel_shape=[2]), f.AveragePool(x, kernel_shape=[3], pads=[1, 1]), f.GlobalMaxPool(x), f.GlobalAveragePool(x)]),
    "lp pools": (MAP, 17, lambda f, x: [f.LpPool(x, kernel_shape=[2, 3], p=3), f.GlobalLpPool(x)]),
    "bias of a shared output": (MAP, 17, lambda f, x: [y := f.Conv(x, noise(3, 4, 1, 1)), f.Add(y, noise(3, 1, 1))]),
    "add along the width": (MAP, 17, lambda f, x: f.Add(f.Conv(x, noise(5, 4, 1, 1)), noise(5))),
    "matmul ranks": (MAP, 17, lambda f, x: [f.Add(f.MatMul(x, noise(5, 7)), noise(7)), f.MatMul(f.Reshape(x, [0, 4, -1]), noise(30, 2)), f.MatMul(x, noise(5)), f.MatMul(noise(3, 6), x), f.MatMul(x, noise(4, 5, 2))]),
    "attention": (MAP, 17, attention),
    "gemm": (("n", 5), 17, lambda f, x: [f.Gemm(x, noise(5, 3), noise(1, 3), alpha=0.5, beta=2.0), f.Gemm(x, noise(3, 5), 1.5, transB=1)]),
    "shuffle": (MAP, 17, lambda f, x: f.Reshape(f.Transpose(f.Reshape(x, f.Concat(batch_of(f, x), [2, 2, 6, 5], axis=0)), perm=[0, 2, 1, 3, 4]), f.Shape(x))),
    "shuffle through the batch": (MAP, 17, lambda f, x: f.Gather(f.Reshape(f.Transpose(f.Reshape(x, [-1, 2, 30]), perm=[1, 0, 2]), [2, -1, 2, 6, 5]), 1)),
    "slices": (MAP, 17, lambda f, x: [f.Slice(x, [1, -1], [FAR, -FAR], [2, 3], [2, -1]), f.Slice(x, [-99], [-FAR - 1], [1], [-1]), f.Slice(x, [0, 1], [FAR, 3])]),
    "an empty slice": (MAP, 17, lambda f, x: f.Concat(f.Slice(x, [0], [0], [2]), f.Relu(x), axis=2)),
    "splits": (MAP, 18, lambda f, x: [*f.Split(x, axis=3, num_outputs=2, outputs=2), *f.Split(x, [1, 3], axis=1, outputs=2)]),
    "sequences": (MAP, 18, lambda f, x: [f.SequenceAt(s := f.SplitToSequence(x, 3, axis=1), -1), f.ConcatFromSequence(s, axis=1), f.ConcatFromSequence(f.SequenceConstruct(x, f.Neg(x)), axis=-1, new_axis=1)]),
    "gathers": (MAP, 17, lambda f, x: [f.Gather(x, -1, axis=1), f.Gather(x, [2, 0, -1], axis=3), f.Gather(x, [[0, 1], [1, 5]], axis=2)]),
    "scatter": ((1, 4, 6, 5), 17, scatter_columns),
    "scatter anywhere": ((1, 4, 6, 5), 17, lambda f, x: f.ScatterND(x, [[0, 1, 2], [0, 3, -1]], noise(2, 5))),
    "tiles": (MAP, 17, lambda f, x: [f.Tile(x, [1, 2, 1, 9]), f.Expand(f.GlobalMaxPool(x), f.Shape(x))]),
    "a token for each sample": (MAP, 17, lambda f, x: f.Concat(f.Expand(noise(1, 1, 6, 5), f.Concat(batch_of(f, x), [1, 1, 1], axis=0)), x, axis=1)),
    "a grid": (MAP, 17, lambda f, x: f.Add(x, f.Cast(f.Mod(f.Range(0, f.Gather(f.Shape(x), 3), 1), 3), to=1))),
    "whole division": (MAP, 17, lambda f, x: f.Slice(x, f.Div([-7], [2]), [FAR], [3])),
    "floor of a quotient": (MAP, 17, lambda f, x: f.Floor(f.Div(f.Mul(f.Round(x), 41.0), 41.0))),
    "depth and space": (("n", 8, 4, 6), 17, lambda f, x: [f.DepthToSpace(x, blocksize=2), f.DepthToSpace(x, blocksize=2, mode="CRD"), f.SpaceToDepth(x, blocksize=2)]),
    "pads": (MAP, 19, lambda f, x: [f.Pad(x, [0, 0, 1, 2, 0, 0, 3, 1], mode=mode) for mode in ("reflect", "edge", "wrap")] + [f.Pad(x, [0, 1, -1, 0, 0, 2, 1, -2], 1.5), f.Pad(x, [1, 2], "", [-1])]),
    "resize, channels last": (MAP, 17, lambda f, x: f.Resize(x, "", [1.0, 2.0, 2.0, 1.0], mode="linear")),
    "resize to another map": (MAP, 17, lambda f, x: f.Resize(f.GlobalMaxPool(x), "", "", f.Shape(x), mode="linear")),
    "resize of opset 10": (MAP, 10, lambda f, x: [f.Resize(x, [1.0, 1.0, 0.6, 1.7], mode=mode) for mode in ("nearest", "linear")]),
    "upsample": (MAP, 7, lambda f, x: [f.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0], mode=mode) for mode in ("nearest", "linear")]),
    "tensorflow's nearest": (MAP, 11, lambda f, x: f.Resize(x, noise(0), [1.0, 1.0, 1.5, 2.0], nearest_mode="floor", coordinate_transformation_mode="tf_half_pixel_for_nn")),
    "old softmax": (MAP, 11, lambda f, x: [f.Softmax(x), f.LogSoftmax(x, axis=2), f.Softmax(x, axis=-1), f.Softmax(f.GlobalAveragePool(x))]),
    "masks": (MAP, 17, lambda f, x: [f.Where(f.And(f.Less(x, 1.0), f.Not(f.LessOrEqual(x, 0.0))), f.Log(x), -1.0), f.Cast(f.Xor(f.Greater(x, 0.0), f.GreaterOrEqual(x, 1.0)), to=1)]),
    "casts": (MAP, 17, lambda f, x: [f.Cast(f.Cast(f.Mul(x, 3.0), to=6), to=1), f.Cast(f.Relu(x), to=9)]),
    "label map": (MAP, 17, lambda f, x: [f.Cast(f.ArgMax(f.Round(x), axis=1, keepdims=0), to=6), f.ArgMin(f.Round(x), axis=-1, select_last_index=1)]),
    "scalars": (MAP, 17, lambda f, x: [f.Sub(2.0, x), f.Div(2.0, x), f.Pow(x, 3.0), f.Pow(2.0, x), f.Min(f.Max(x, 0.0), 0.5), f.Div(f.Sub(x, 3.0), 7.0), f.Mul(x, 1.0)]),
    "slopes": (MAP, 17, lambda f, x: [f.PRelu(x, noise(4, 1, 1)), f.PRelu(x, noise(5)), f.PRelu(x, noise(1)), f.PRelu(x, noise(4, 6, 5))]),
    "activations": (MAP, 20, lambda f, x: [f.Mish(x), f.Softsign(x), f.Selu(x), f.Celu(x, alpha=2.0), f.Gelu(x), f.Gelu(x, approximate="tanh"), f.Elu(x), f.ThresholdedRelu(x)]),
    "normalisations": (MAP, 21, lambda f, x: [f.LayerNormalization(x, noise(6, 5), noise(6, 5), axis=2), f.GroupNormalization(x, noise(4), positive(4), num_groups=2), f.LpNormalization(x, axis=1), f.ReduceL2(x, [1]), f.ReduceLogSumExp(x, [2, 3], keepdims=0)]),
    "weight normalisation": (MAP, 17, lambda f, x: f.Conv(x, f.Div(w := f.weight(noise(3, 4, 1, 1)), f.ReduceL2(w, axes=[1, 2, 3])))),
    "weight standardisation": (MAP, 17, lambda f, x: f.Conv(x, f.Reshape(f.BatchNormalization(noise(1, 3, 4), *[positive(3)] * 4, training_mode=1, outputs=3)[0], [3, 4, 1, 1]))),
    "batch statistics": ((1, 4, 6, 5), 17, lambda f, x: f.BatchNormalization(x, noise(4), *[positive(4)] * 3, training_mode=1, outputs=3)[0]),
    "weights in 8 bits": (MAP, 17, lambda f, x: f.Conv(x, f.DequantizeLinear(np.int8(noise(3, 4, 1, 1) * 30), positive(3), np.int8([0, 1, -2]), axis=0))),
    "layers on a constant": (MAP, 17, lambda f, x: f.Add(x, f.Sigmoid(f.Resize(noise(1, 4, 3, 2), "", "", [1, 4, 6, 5])))),
    "a constant condition": (MAP, 17, branch_on_width),
    "the input as an output": (MAP, 17, lambda f, x: [f.Identity(x), y := f.Relu(x), f.Identity(y)]),
}  # fmt: skip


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


X = noise(2, 3, 4, 3)
RETIRED = {
    "broadcast along an axis": (lambda f, x: f.Mul(x, noise(3), broadcast=1, axis=1), X * noise(3)[:, None, None]),
    "broadcast at the end": (lambda f, x: f.Sub(x, noise(3), broadcast=1, consumed_inputs=[0]), X - noise(3)),
    "PRelu": (lambda f, x: f.PRelu(x, noise(3)), np.where(X > 0, X, X * noise(3)[:, None, None])),
    "ImageScaler": (lambda f, x: f.ImageScaler(x, scale=2.0, bias=[1.0, 2.0, 3.0]), 2 * X + [[[1]], [[2]], [[3]]]),
    "Affine": (lambda f, x: f.Scale(f.Affine(x, alpha=2.0, beta=1.0), scale=3.0), 6 * X + 3),
    "ScaledTanh": (lambda f, x: f.ScaledTanh(x, alpha=2.0, beta=0.5), 2 * np.tanh(X / 2)),
    "ParametricSoftplus": (lambda f, x: f.ParametricSoftplus(x, alpha=2.0, beta=0.5), 2 * np.log1p(np.exp(X / 2))),
    "Crop by borders": (lambda f, x: f.Crop(x, border=[1, 2, 0, 1]), X[:, :, 2:3, 1:]),
    "Crop to a size": (lambda f, x: f.Crop(x, border=[0, 1, 0, 0], scale=[2, 1]), X[:, :, 1:3, :1]),
    "Upsample": (lambda f, x: f.Upsample(x, height_scale=2.0, width_scale=3.0), X.repeat(2, 2).repeat(3, 3)),
    "Pad": (lambda f, x: f.Pad(x, paddings=[0, 0, 1, 0, 0, 0, 0, 2], value=1.0), np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)], constant_values=1)),
    "Concat": (lambda f, x: f.Concat(x, f.Cast(x, to="FLOAT")), np.concatenate([X, X], 1)),
    "Clip": (lambda f, x: f.Clip(x, min=-0.5, max=0.25), X.clip(-0.5, 0.25)),
    "Gemm on a map": (lambda f, x: f.Gemm(x, noise(2, 36), noise(2), transB=1, broadcast=1), X.reshape(2, 36) @ noise(2, 36).T + noise(2)),
    "Slice to the largest integer": (lambda f, x: f.Slice(x, starts=[1], ends=[FAR], axes=[2]), X[:, :, 1:]),
    "statistics for each value": (lambda f, x: f.BatchNormalization(x, X[0], X[1], X[0], positive(3, 4, 3), spatial=0, epsilon=0.0), (X - X[0]) / np.sqrt(positive(3, 4, 3)) * X[0] + X[1]),
}  # fmt: skip


@pytest.mark.parametrize("name", RETIRED)
def test_files_without_an_opset(name, tmp_path):
    build, expected = RETIRED[name]
    assert_close(timlcy.load(save(tmp_path, (1, 3, 4, 3), build, None)).predict(X), expected)


def erf_gate(f, x):
    return f.Add(f.Erf(f.Div(x, math.sqrt(2))), 1.0)


SPELLED_OUT = {
    "silu": (lambda f, x: f.Mul(f.Sigmoid(x), x), ["SiLU"]),
    "hard swish": (lambda f, x: f.Mul(x, f.HardSigmoid(x, alpha=1 / 6)), ["HardSwish"]),
    "another gate": (lambda f, x: f.Mul(x, f.HardSigmoid(x)), ["HardSigmoid", "Multiply"]),
    "hard swish, divided last": (lambda f, x: f.Div(f.Mul(x, f.Clip(f.Add(x, 3.0), 0.0, 6.0)), 6.0), ["HardSwish"]),
    "hard swish, divided first": (lambda f, x: f.Mul(x, f.Mul(f.Min(f.Relu(f.Add(x, 3.0)), 6.0), 1 / 6)), ["HardSwish"]),
    "gelu, halved last": (lambda f, x: f.Mul(f.Mul(x, erf_gate(f, x)), 0.5), ["gelu"]),
    "gelu, halved first": (lambda f, x: f.Mul(f.Mul(0.5, x), erf_gate(f, x)), ["gelu"]),
    "gelu, gate halved": (lambda f, x: f.Mul(x, f.Mul(erf_gate(f, x), 0.5)), ["gelu"]),
    "convolution's bias": (lambda f, x: f.Add(f.Conv(x, noise(2, 4, 1, 1)), f.Reshape(noise(2), [1, 2, 1, 1])), ["Conv"]),
    "dense layer": (lambda f, x: f.Add(noise(3), f.MatMul(f.ReduceMean(x, axes=[2, 3], keepdims=0), noise(4, 3))), ["GlobalAveragePool", "Flatten", "Linear"]),
    "flattened softmax": (lambda f, x: f.Reshape(f.Softmax(f.Flatten(f.GlobalMaxPool(x))), [-1, 4, 1, 1]), ["GlobalMaxPool", "Flatten", "Reshape", "Softmax"]),
    "transposed softmax": (lambda f, x: f.Transpose(f.Softmax(f.Transpose(x, perm=[0, 3, 2, 1])), perm=[0, 3, 2, 1]), ["Transpose", "Transpose", "Softmax"]),
}  # fmt: skip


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
