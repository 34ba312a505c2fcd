"""The oldest files, which ONNX Runtime no longer runs, against NumPy."""

import numpy as np
import pytest
from onnx_graphs import FAR, positive
from onnx_support import (
    noise,
    save,
)
from support import assert_close

import timlcy

X = noise(2, 3, 4, 3)
RETIRED = {
    "broadcast along an axis": (
        lambda f, x: f.Mul(x, noise(3), broadcast=1, axis=1),
        X * noise(3)[:, None, None],
    ),
    "broadcast at the end": (
        lambda f, x: f.Sub(x, noise(3), broadcast=1, consumed_inputs=[0]),
        X - noise(3),
    ),
    "PRelu": (lambda f, x: f.PRelu(x, noise(3)), np.where(X > 0, X, X * noise(3)[:, None, None])),
    "ImageScaler": (
        lambda f, x: f.ImageScaler(x, scale=2.0, bias=[1.0, 2.0, 3.0]),
        2 * X + [[[1]], [[2]], [[3]]],
    ),
    "Affine": (lambda f, x: f.Scale(f.Affine(x, alpha=2.0, beta=1.0), scale=3.0), 6 * X + 3),
    "ScaledTanh": (lambda f, x: f.ScaledTanh(x, alpha=2.0, beta=0.5), 2 * np.tanh(X / 2)),
    "ParametricSoftplus": (
        lambda f, x: f.ParametricSoftplus(x, alpha=2.0, beta=0.5),
        2 * np.log1p(np.exp(X / 2)),
    ),
    "Crop by borders": (lambda f, x: f.Crop(x, border=[1, 2, 0, 1]), X[:, :, 2:3, 1:]),
    "Crop to a size": (lambda f, x: f.Crop(x, border=[0, 1, 0, 0], scale=[2, 1]), X[:, :, 1:3, :1]),
    "Upsample": (
        lambda f, x: f.Upsample(x, height_scale=2.0, width_scale=3.0),
        X.repeat(2, 2).repeat(3, 3),
    ),
    "Pad": (
        lambda f, x: f.Pad(x, paddings=[0, 0, 1, 0, 0, 0, 0, 2], value=1.0),
        np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)], constant_values=1),
    ),
    "Concat": (lambda f, x: f.Concat(x, f.Cast(x, to="FLOAT")), np.concatenate([X, X], 1)),
    "Clip": (lambda f, x: f.Clip(x, min=-0.5, max=0.25), X.clip(-0.5, 0.25)),
    "Gemm on a map": (
        lambda f, x: f.Gemm(x, noise(2, 36), noise(2), transB=1, broadcast=1),
        X.reshape(2, 36) @ noise(2, 36).T + noise(2),
    ),
    "Slice to the largest integer": (
        lambda f, x: f.Slice(x, starts=[1], ends=[FAR], axes=[2]),
        X[:, :, 1:],
    ),
    "statistics for each value": (
        lambda f, x: f.BatchNormalization(
            x, X[0], X[1], X[0], positive(3, 4, 3), spatial=0, epsilon=0.0
        ),
        (X - X[0]) / np.sqrt(positive(3, 4, 3)) * X[0] + X[1],
    ),
}


@pytest.mark.parametrize("name", RETIRED)
def test_files_without_an_opset(name, tmp_path):
    build, expected = RETIRED[name]
    assert_close(timlcy.load(save(tmp_path, (1, 3, 4, 3), build, None)).predict(X), expected)
