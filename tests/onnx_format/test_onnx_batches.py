"""A file's batch is split into samples only where that cannot change a result."""

import numpy as np
import pytest
from onnx_support import assert_outputs, noise, outputs_of, save
from support import assert_close

import timlcy

SAMPLE = (4, 2, 3)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


# Name: (graph for a batch of n, the same in NumPy for any batch).
INDEPENDENT = {
    "fixed reshape": (
        lambda f, x, n: f.Gemm(f.Reshape(x, [n, 24]), noise(24, 2)),
        lambda x: x.reshape(-1, 24) @ noise(24, 2),
    ),
    "rows of all samples": (
        lambda f, x, n: f.Softmax(f.Reshape(x, [n * 8, 3])),
        lambda x: softmax(x.reshape(-1, 3), 1),
    ),
    "batch moved and back": (
        lambda f, x, n: f.Transpose(f.Gather(f.Transpose(x, perm=[1, 2, 0, 3]), 1), perm=[1, 0, 2]),
        lambda x: x[:, 1],
    ),
    "same constant for all": (
        lambda f, x, n: f.Add(x, np.stack([noise(*SAMPLE)] * n)),
        lambda x: x + noise(*SAMPLE),
    ),
    "joined with zeros": (
        lambda f, x, n: f.Concat(x, f.ConstantOfShape([n, 1, 2, 3]), axis=1),
        lambda x: np.concatenate([x, 0 * x[:, :1]], 1),
    ),
    "expanded": (
        lambda f, x, n: f.Expand(f.GlobalMaxPool(x), [n, 4, 2, 2]),
        lambda x: x.max((2, 3), keepdims=True) + np.zeros((2, 2)),
    ),
    "resized to fixed sizes": (
        lambda f, x, n: f.Resize(x, "", "", [n, 4, 4, 3]),
        lambda x: x.repeat(2, 2),
    ),
    "gathered in order": (
        lambda f, x, n: f.Gather(f.Reshape(x, [-1]), np.arange(n * 24).reshape(n, 4, 6)),
        lambda x: x.reshape(-1, 4, 6),
    ),
    "layers on a repeated constant": (
        lambda f, x, n: f.Add(x, f.Tanh(f.Expand(noise(*SAMPLE), [n, 1, 1, 1]))),
        lambda x: x + np.tanh(noise(*SAMPLE)),
    ),
    "all of the batch sliced": (lambda f, x, n: f.Slice(x, [0, 1], [n, 3]), lambda x: x[:, 1:3]),
}


@pytest.mark.parametrize("declared", [1, 4])
@pytest.mark.parametrize("name", INDEPENDENT)
def test_a_fixed_batch_takes_any_number_of_samples(name, declared, tmp_path):
    build, reference = INDEPENDENT[name]
    path = save(tmp_path, (declared, *SAMPLE), lambda f, x: build(f, x, declared))
    x = noise(5, *SAMPLE)
    assert_close(timlcy.load(path, batch_size=2).predict(x), reference(x))


MIXING = {
    "softmax": (lambda f, x: f.Softmax(x, axis=0), lambda x: softmax(x, 0)),
    "centred": (
        lambda f, x: f.Sub(x, f.ReduceMean(x, axes=[0, 2, 3])),
        lambda x: x - x.mean((0, 2, 3), keepdims=True),
    ),
    "one number": (lambda f, x: f.ReduceMax(x, keepdims=0), np.max),
    "softmax when transposed": (
        lambda f, x: f.Transpose(f.Softmax(f.Transpose(x))),
        lambda x: softmax(x, 0),
    ),
    "batch last": (lambda f, x: f.Transpose(x), np.transpose),
}
MIXING_SEVERAL = {
    "first sample": (lambda f, x: f.Gather(x, [0]), lambda x: x[:1]),
    "reversed": (lambda f, x: f.Slice(x, [-1], [-99], [0], [-1]), lambda x: x[::-1]),
    "joined": (lambda f, x: f.Concat(x, f.Neg(x), axis=0), lambda x: np.concatenate([x, -x])),
    "one row": (lambda f, x: f.Reshape(x, [1, -1]), lambda x: x.reshape(1, -1)),
    "similarities": (
        lambda f, x: f.Gemm(v := f.Flatten(x), v, transB=1),
        lambda x: np.tensordot(x, x, [(1, 2, 3)] * 2),
    ),
    "padded": (
        lambda f, x: f.Pad(x, [1, 0, 0, 0, 0, 0, 0, 0]),
        lambda x: np.concatenate([0 * x[:1], x]),
    ),
}


def assert_runs_only_as_declared(path, count, reference):
    net, x = timlcy.load(path), noise(count, *SAMPLE)
    assert_outputs(outputs_of(net, x), [reference(x)])
    with pytest.raises(timlcy.Error, match="sample"):
        net.predict(noise(2 * count, *SAMPLE))


@pytest.mark.parametrize("declared", ["n", 1, 3])
@pytest.mark.parametrize("name", MIXING)
def test_work_across_the_batch_is_never_split(name, declared, tmp_path):
    build, reference = MIXING[name]
    path = save(tmp_path, (declared, *SAMPLE), build)
    assert_runs_only_as_declared(path, 1 if declared == "n" else declared, reference)


@pytest.mark.parametrize("declared", ["n", 3])
@pytest.mark.parametrize("name", MIXING_SEVERAL)
def test_samples_that_meet_are_never_split(name, declared, tmp_path):
    build, reference = MIXING_SEVERAL[name]
    path = save(tmp_path, (declared, *SAMPLE), build)
    assert_runs_only_as_declared(path, 1 if declared == "n" else declared, reference)


def test_a_constant_for_each_sample(tmp_path):
    path = save(tmp_path, (3, *SAMPLE), lambda f, x: f.Mul(x, noise(3, 1, 1, 1)))
    assert_runs_only_as_declared(path, 3, lambda x: x * noise(3, 1, 1, 1))


def test_arithmetic_with_the_batch_size(tmp_path):
    path = save(
        tmp_path, ("n", *SAMPLE), lambda f, x: f.Div(x, f.Cast(f.Gather(f.Shape(x), 0), to=1))
    )
    assert_runs_only_as_declared(path, 1, lambda x: x)


def test_a_free_batch_that_only_works_for_one_is_repeated(tmp_path):
    path = save(
        tmp_path, ("n", *SAMPLE), lambda f, x: f.MatMul(f.Reshape(x, [1, 24]), noise(24, 2))
    )
    x = noise(3, *SAMPLE)
    assert_close(timlcy.load(path).predict(x), x.reshape(3, 24) @ noise(24, 2))


def test_a_graph_for_one_sample_may_drop_the_batch_axis(tmp_path):
    def build(f, x):
        return f.Unsqueeze(f.Softmax(f.Gather(x, 0), axis=0), [0])

    x = noise(3, *SAMPLE)
    assert_close(timlcy.load(save(tmp_path, (1, *SAMPLE), build)).predict(x), softmax(x, 1))


def test_mixing_survives_a_round_trip(tmp_path):
    net = timlcy.load(save(tmp_path, (3, *SAMPLE), MIXING["softmax"][0]))
    for name in ("copy.onnx", "copy.timlcy"):
        net.save(tmp_path / name)
        assert_runs_only_as_declared(tmp_path / name, 3, MIXING["softmax"][1])
