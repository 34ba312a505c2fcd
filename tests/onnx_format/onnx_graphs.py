"""Small graphs in the forms that exporters write."""

import numpy as np
from onnx_support import File, noise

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
    "conv 1-D": (
        ("n", 4, 9),
        17,
        lambda f, x: f.Conv(x, noise(6, 2, 3), noise(6), group=2, pads=[2, 0], strides=[2]),
    ),
    "transposed 1-D": (
        ("n", 4, 9),
        17,
        lambda f, x: f.ConvTranspose(x, noise(4, 2, 3), strides=[2], output_padding=[1]),
    ),
    "pools 1-D": (
        ("n", 4, 9),
        17,
        lambda f, x: [
            f.MaxPool(x, kernel_shape=[2]),
            f.AveragePool(x, kernel_shape=[3], pads=[1, 1]),
            f.GlobalMaxPool(x),
            f.GlobalAveragePool(x),
        ],
    ),
    "lp pools": (MAP, 17, lambda f, x: [f.LpPool(x, kernel_shape=[2, 3], p=3), f.GlobalLpPool(x)]),
    "bias of a shared output": (
        MAP,
        17,
        lambda f, x: [y := f.Conv(x, noise(3, 4, 1, 1)), f.Add(y, noise(3, 1, 1))],
    ),
    "add along the width": (MAP, 17, lambda f, x: f.Add(f.Conv(x, noise(5, 4, 1, 1)), noise(5))),
    "matmul ranks": (
        MAP,
        17,
        lambda f, x: [
            f.Add(f.MatMul(x, noise(5, 7)), noise(7)),
            f.MatMul(f.Reshape(x, [0, 4, -1]), noise(30, 2)),
            f.MatMul(x, noise(5)),
            f.MatMul(noise(3, 6), x),
            f.MatMul(x, noise(4, 5, 2)),
        ],
    ),
    "einsum": (
        MAP,
        17,
        lambda f, x: [
            f.Einsum(x, noise(4, 3), equation="nchw,cd->ndhw"),
            f.Einsum(x, x, equation="nchw, ndhw -> ndc"),
        ],
    ),
    "elements": (
        (1, 4, 6, 5),
        17,
        lambda f, x: [
            f.GatherElements(x, picks := np.broadcast_to([3, -4], (1, 4, 6, 2)), axis=3),
            f.ScatterElements(x, picks, noise(1, 4, 6, 2), axis=-1),
        ],
    ),
    "infinities": (
        MAP,
        17,
        lambda f, x: [
            f.IsInf(y := f.Div(x, f.Round(x))),
            f.IsInf(y, detect_negative=0),
            f.Mul(x, np.float32("inf")),
        ],
    ),
    "attention": (MAP, 17, attention),
    "gemm": (
        ("n", 5),
        17,
        lambda f, x: [
            f.Gemm(x, noise(5, 3), noise(1, 3), alpha=0.5, beta=2.0),
            f.Gemm(x, noise(3, 5), 1.5, transB=1),
        ],
    ),
    "shuffle": (
        MAP,
        17,
        lambda f, x: f.Reshape(
            f.Transpose(
                f.Reshape(x, f.Concat(batch_of(f, x), [2, 2, 6, 5], axis=0)), perm=[0, 2, 1, 3, 4]
            ),
            f.Shape(x),
        ),
    ),
    "shuffle through the batch": (
        MAP,
        17,
        lambda f, x: f.Gather(
            f.Reshape(f.Transpose(f.Reshape(x, [-1, 2, 30]), perm=[1, 0, 2]), [2, -1, 2, 6, 5]), 1
        ),
    ),
    "slices": (
        MAP,
        17,
        lambda f, x: [
            f.Slice(x, [1, -1], [FAR, -FAR], [2, 3], [2, -1]),
            f.Slice(x, [-99], [-FAR - 1], [1], [-1]),
            f.Slice(x, [0, 1], [FAR, 3]),
        ],
    ),
    "an empty slice": (
        MAP,
        17,
        lambda f, x: f.Concat(f.Slice(x, [0], [0], [2]), f.Relu(x), axis=2),
    ),
    "splits": (
        MAP,
        18,
        lambda f, x: [
            *f.Split(x, axis=3, num_outputs=2, outputs=2),
            *f.Split(x, [1, 3], axis=1, outputs=2),
        ],
    ),
    "sequences": (
        MAP,
        18,
        lambda f, x: [
            f.SequenceAt(s := f.SplitToSequence(x, 3, axis=1), -1),
            f.ConcatFromSequence(s, axis=1),
            f.ConcatFromSequence(f.SequenceConstruct(x, f.Neg(x)), axis=-1, new_axis=1),
        ],
    ),
    "gathers": (
        MAP,
        17,
        lambda f, x: [
            f.Gather(x, -1, axis=1),
            f.Gather(x, [2, 0, -1], axis=3),
            f.Gather(x, [[0, 1], [1, 5]], axis=2),
        ],
    ),
    "scatter": ((1, 4, 6, 5), 17, scatter_columns),
    "scatter anywhere": (
        (1, 4, 6, 5),
        17,
        lambda f, x: f.ScatterND(x, [[0, 1, 2], [0, 3, -1]], noise(2, 5)),
    ),
    "tiles": (
        MAP,
        17,
        lambda f, x: [f.Tile(x, [1, 2, 1, 9]), f.Expand(f.GlobalMaxPool(x), f.Shape(x))],
    ),
    "a token for each sample": (
        MAP,
        17,
        lambda f, x: f.Concat(
            f.Expand(noise(1, 1, 6, 5), f.Concat(batch_of(f, x), [1, 1, 1], axis=0)), x, axis=1
        ),
    ),
    "a grid": (
        MAP,
        17,
        lambda f, x: f.Add(x, f.Cast(f.Mod(f.Range(0, f.Gather(f.Shape(x), 3), 1), 3), to=1)),
    ),
    "whole division": (MAP, 17, lambda f, x: f.Slice(x, f.Div([-7], [2]), [FAR], [3])),
    "floor of a quotient": (MAP, 17, lambda f, x: f.Floor(f.Div(f.Mul(f.Round(x), 41.0), 41.0))),
    "depth and space": (
        ("n", 8, 4, 6),
        17,
        lambda f, x: [
            f.DepthToSpace(x, blocksize=2),
            f.DepthToSpace(x, blocksize=2, mode="CRD"),
            f.SpaceToDepth(x, blocksize=2),
        ],
    ),
    "pads": (
        MAP,
        19,
        lambda f, x: (
            [f.Pad(x, [0, 0, 1, 2, 0, 0, 3, 1], mode=mode) for mode in ("reflect", "edge", "wrap")]
            + [f.Pad(x, [0, 1, -1, 0, 0, 2, 1, -2], 1.5), f.Pad(x, [1, 2], "", [-1])]
        ),
    ),
    "resize, channels last": (
        MAP,
        17,
        lambda f, x: f.Resize(x, "", [1.0, 2.0, 2.0, 1.0], mode="linear"),
    ),
    "resize to another map": (
        MAP,
        17,
        lambda f, x: f.Resize(f.GlobalMaxPool(x), "", "", f.Shape(x), mode="linear"),
    ),
    "resize of opset 10": (
        MAP,
        10,
        lambda f, x: [
            f.Resize(x, [1.0, 1.0, 0.6, 1.7], mode=mode) for mode in ("nearest", "linear")
        ],
    ),
    "upsample": (
        MAP,
        7,
        lambda f, x: [
            f.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0], mode=mode) for mode in ("nearest", "linear")
        ],
    ),
    "tensorflow's nearest": (
        MAP,
        11,
        lambda f, x: f.Resize(
            x,
            noise(0),
            [1.0, 1.0, 1.5, 2.0],
            nearest_mode="floor",
            coordinate_transformation_mode="tf_half_pixel_for_nn",
        ),
    ),
    "old softmax": (
        MAP,
        11,
        lambda f, x: [
            f.Softmax(x),
            f.LogSoftmax(x, axis=2),
            f.Softmax(x, axis=-1),
            f.Softmax(f.GlobalAveragePool(x)),
        ],
    ),
    "masks": (
        MAP,
        17,
        lambda f, x: [
            f.Where(f.And(f.Less(x, 1.0), f.Not(f.LessOrEqual(x, 0.0))), f.Log(x), -1.0),
            f.Cast(f.Xor(f.Greater(x, 0.0), f.GreaterOrEqual(x, 1.0)), to=1),
        ],
    ),
    "casts": (
        MAP,
        17,
        lambda f, x: [f.Cast(f.Cast(f.Mul(x, 3.0), to=6), to=1), f.Cast(f.Relu(x), to=9)],
    ),
    "label map": (
        MAP,
        17,
        lambda f, x: [
            f.Cast(f.ArgMax(f.Round(x), axis=1, keepdims=0), to=6),
            f.ArgMin(f.Round(x), axis=-1, select_last_index=1),
        ],
    ),
    "scalars": (
        MAP,
        17,
        lambda f, x: [
            f.Sub(2.0, x),
            f.Div(2.0, x),
            f.Pow(x, 3.0),
            f.Pow(2.0, x),
            f.Min(f.Max(x, 0.0), 0.5),
            f.Div(f.Sub(x, 3.0), 7.0),
            f.Mul(x, 1.0),
        ],
    ),
    "slopes": (
        MAP,
        17,
        lambda f, x: [
            f.PRelu(x, noise(4, 1, 1)),
            f.PRelu(x, noise(5)),
            f.PRelu(x, noise(1)),
            f.PRelu(x, noise(4, 6, 5)),
        ],
    ),
    "activations": (
        MAP,
        20,
        lambda f, x: [
            f.Mish(x),
            f.Softsign(x),
            f.Selu(x),
            f.Celu(x, alpha=2.0),
            f.Gelu(x),
            f.Gelu(x, approximate="tanh"),
            f.Elu(x),
            f.ThresholdedRelu(x),
        ],
    ),
    "normalisations": (
        MAP,
        21,
        lambda f, x: [
            f.LayerNormalization(x, noise(6, 5), noise(6, 5), axis=2),
            f.GroupNormalization(x, noise(4), positive(4), num_groups=2),
            f.LpNormalization(x, axis=1),
            f.ReduceL2(x, [1]),
            f.ReduceLogSumExp(x, [2, 3], keepdims=0),
        ],
    ),
    "weight normalisation": (
        MAP,
        17,
        lambda f, x: f.Conv(
            x, f.Div(w := f.weight(noise(3, 4, 1, 1)), f.ReduceL2(w, axes=[1, 2, 3]))
        ),
    ),
    "weight standardisation": (
        MAP,
        17,
        lambda f, x: f.Conv(
            x,
            f.Reshape(
                f.BatchNormalization(
                    noise(1, 3, 4), *[positive(3)] * 4, training_mode=1, outputs=3
                )[0],
                [3, 4, 1, 1],
            ),
        ),
    ),
    "batch statistics": (
        (1, 4, 6, 5),
        17,
        lambda f, x: f.BatchNormalization(
            x, noise(4), *[positive(4)] * 3, training_mode=1, outputs=3
        )[0],
    ),
    "weights in 8 bits": (
        MAP,
        17,
        lambda f, x: f.Conv(
            x,
            f.DequantizeLinear(
                np.int8(noise(3, 4, 1, 1) * 30), positive(3), np.int8([0, 1, -2]), axis=0
            ),
        ),
    ),
    "layers on a constant": (
        MAP,
        17,
        lambda f, x: f.Add(x, f.Sigmoid(f.Resize(noise(1, 4, 3, 2), "", "", [1, 4, 6, 5]))),
    ),
    "a constant condition": (MAP, 17, branch_on_width),
    "the input as an output": (
        MAP,
        17,
        lambda f, x: [f.Identity(x), y := f.Relu(x), f.Identity(y)],
    ),
}
