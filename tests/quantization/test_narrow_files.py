"""Weights that are stored in float16 or int8, and version 2 of the .timlcy format."""

import json
import pickle

import numpy as np
import pytest
from layer_check import randomise
from support import ROOT, assert_close, normal, real
from uneven_networks import with_one_large_channel

import timlcy
from timlcy import layers as L

X = normal(3, 3, 8, 8)
NARROW = pytest.mark.parametrize("dtype", ["float16", "int8"])
VERSION_2 = ROOT / "tests" / "files" / "version2.timlcy"


@pytest.fixture(scope="module")
def net():
    layers = [L.Input((3, 8, 8), [1, 2, 3]), L.Conv(32, 3), L.BatchNorm(), L.ReLU()]
    layers += [L.ConvTranspose(8, 2, 2), L.Linear(64)]
    return randomise(timlcy.Network(layers, level=3, seed=0), np.random.default_rng(0))


def header_of(path):
    content = path.read_bytes()
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])


def rounded(weights, dtype):
    if dtype == "float16":
        return np.float16(weights)
    steps = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True) / np.float32(127)
    return np.rint(weights / steps) * steps


@NARROW
def test_only_the_weights_are_rounded_and_the_file_shrinks(net, dtype, tmp_path):
    net.save(wide := tmp_path / "wide.timlcy")
    net.save(path := tmp_path / "narrow.timlcy", dtype=dtype)
    share = np.dtype(dtype).itemsize / 4
    assert share < path.stat().st_size / wide.stat().st_size < share + 0.02
    loaded, twin = timlcy.load(path), net.clone()
    for name, values in net.parameters.items():
        twin.parameters[name] = rounded(values, dtype) if values.ndim > 1 else values
        np.testing.assert_array_equal(loaded.parameters[name], twin.parameters[name], name)
    assert_close(loaded.predict(X), twin.predict(X))


@NARROW
@pytest.mark.parametrize("suffix", ["timlcy", "onnx"])
def test_a_file_keeps_its_types_through_use(net, dtype, suffix, tmp_path):
    net.save(first := tmp_path / f"first.{suffix}", dtype=dtype)
    loaded = pickle.loads(pickle.dumps(timlcy.load(first)))
    y = loaded.predict(X)
    loaded.clone().save(second := tmp_path / f"second.{suffix}")
    assert second.stat().st_size < 1.02 * first.stat().st_size
    np.testing.assert_array_equal(timlcy.load(second).predict(X), y)


@NARROW
def test_narrow_weights_in_memory_are_counted_and_yield_to_a_limit(net, dtype, tmp_path):
    net.save(path := tmp_path / "narrow.timlcy", dtype=dtype)
    in_file = timlcy.load(path, threads=1)
    held = pickle.loads(pickle.dumps(in_file))
    assert held.memory.total - in_file.memory.total >= 64 * 8 * 144 * np.dtype(dtype).itemsize
    lean = held.clone(memory_limit=in_file.memory.total)
    np.testing.assert_array_equal(lean.predict(X), in_file.predict(X))
    assert lean.memory.total <= in_file.memory.total


@NARROW
def test_what_learns_is_saved_in_float32(net, dtype, tmp_path):
    net.save(path := tmp_path / "narrow.timlcy", dtype=dtype)
    learner = timlcy.load(path, level=1, batch_size=3)
    timlcy.Trainer(learner, timlcy.SGD(1e-3), freeze=["conv1"]).step(X, [0, 1, 2])
    learner.save(path)
    header, again = header_of(path), timlcy.load(path)
    assert header["linear1.weight"]["dtype"] == "F32" != header["conv1.weight"]["dtype"]
    assert (again.parameters["linear1.weight"] == learner.parameters["linear1.weight"]).all()


def test_float32_makes_a_float_file_of_an_int8_model(net, tmp_path):
    timlcy.quantize(net, normal(8, 3, 8, 8)).save(path := tmp_path / "m.timlcy", dtype="float32")
    assert {entry.get("dtype", "F32") for entry in header_of(path).values()} == {"F32"}
    assert_close(timlcy.load(path).predict(X), net.predict(X), 0.02)


@pytest.mark.parametrize(
    ("dtype", "value", "said"),
    [
        ("float16", 7e4, r"linear1\.weight.*65504"),
        ("int8", np.inf, r"linear1\.weight.*not finite"),
        ("int4", 1, "dtype.*float16"),
    ],
)
def test_what_a_type_cannot_hold_leaves_the_old_file(dtype, value, said, tmp_path):
    net = timlcy.Network([L.Input((2,)), L.Linear(1)])
    net.save(path := tmp_path / "m.timlcy")
    before, net.parameters["linear1.weight"] = path.read_bytes(), [[1, value]]
    with pytest.raises(timlcy.Error, match=said):
        net.save(path, dtype=dtype)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_weights_that_int8_would_ruin_keep_their_type(tmp_path):
    exact = with_one_large_channel(L.ReLU())
    exact.save(path := tmp_path / "m.timlcy", dtype="int8")
    types = {name[:-7]: e["dtype"] for name, e in header_of(path).items() if name[-7:] == ".weight"}
    assert types == {"conv1": "I8", "conv2": "F32", "linear1": "I8"}
    x = normal(4, *exact.input_shape)
    assert_close(timlcy.load(path).predict(x), exact.predict(x), 0.02)


def test_safetensors_reads_the_integers_and_their_scales(net, tmp_path):
    net.save(path := tmp_path / "m.timlcy", dtype="int8")
    tensors = pytest.importorskip("safetensors.numpy").load_file(path)
    values = tensors["linear1.weight"] * tensors["linear1.weight/scales"][:, None]
    np.testing.assert_array_equal(values, timlcy.load(path).parameters["linear1.weight"])


@pytest.mark.slow
def test_converting_a_float16_file_does_not_double_it(tmp_path):
    source = real("onnx/squeezenet_fp16.onnx")
    for suffix in ("timlcy", "onnx"):
        timlcy.load(source).save(path := tmp_path / f"m.{suffix}")
        assert path.stat().st_size < 1.02 * source.stat().st_size


@pytest.mark.parametrize("level", [1, 2, 3])
def test_a_version_2_file_still_gives_its_answers(isa, level):
    """It has int8 weights with and without zero points, and float16 ones."""
    with np.load(VERSION_2.with_suffix(".npz")) as kept:
        assert_close(timlcy.load(VERSION_2, level=level).predict(kept["x"]), kept["y"])
