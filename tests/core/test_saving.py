"""The .timlcy format."""

import os
import pickle

import numpy as np
import pytest
from layer_check import assert_outputs_close, chain, randomise
from reference_network import Twin
from small_networks import LABELS, X, assert_identical, classifier, labeller, snapshot
from support import ROOT, assert_close, normal

import timlcy
from timlcy import layers as L
from timlcy._formats import native
from timlcy._support import limits
from timlcy.layers._activation import Function
from timlcy.layers._arithmetic import ArgMax, Arithmetic, Constant, Reduce, TopK
from timlcy.layers._base import KINDS
from timlcy.layers._layout import Expand, Gather, Identity, PadAxes, Reshape, Slice, Transpose

pytestmark = pytest.mark.arm

VERSION_1 = ROOT / "tests" / "files" / "version1.timlcy"


def every_kind_of_layer():
    image = L.Input((3, 9, 10), [1, 2, 3], [0.5, 1, 2], crop=8, mirror=True)
    x = chain(
        image,
        *(L.Conv(6, (3, 2), (1, 1), (1, 0, 1, 1), 3, (1, 1)), L.BatchNorm(1e-3), L.PReLU()),
        *(L.MaxPool(3, 2, ceil=True), L.LRN(3, 0.5), L.Pad((1, 0), "reflect"), L.Dropout(0.25)),
        *(L.ConvTranspose(4, 3, 2, 1, output_pad=1), L.AveragePool(3, 2, 1, count_pad=False)),
        *(L.InstanceNorm(), L.Resize((5, 6), mode="bilinear"), L.Scale()),
    )
    functions = [L.ReLU(), L.Clip(high=0.5), L.LeakyReLU(0.2), L.HardSwish(), L.SiLU(), L.Tanh()]
    gate = L.HardSigmoid(0.2)(L.GlobalAveragePool()(x)) + L.Sigmoid()(L.GlobalMaxPool()(x))
    joined = L.Concat()(*(function(x) for function in functions), x * gate)
    moved = chain(
        Arithmetic("subtract")(x, Constant((4, 1, 1))()),
        *(Function("clip", -np.inf, 0.7), Slice(3, 2**63 - 1, None, -2), Gather(2, [4, 0, -2])),
        *(Reduce("mean", [3]), Expand((1, 1, 1, 2)), PadAxes((0, 1, 0, 0), (0, 0, 0, 1), value=1)),
        *(Transpose((0, 2, 3, 1)), Reshape((0, -1, 5)), Identity(), L.Softmax(-1, log=True)),
    )
    outputs = [
        chain(joined, L.Flatten(), L.Linear(3), L.SoftmaxCost()),
        L.SquaredErrorCost(weight=0.5)(moved),
        ArgMax(1, False, smallest=True, last=True)(TopK(1, 2)(x)),
    ]
    net = randomise(timlcy.Network(outputs, seed=0), np.random.default_rng(0))
    net.classes, net.ignore_label = ["ant", "bee", "guêpe"], 255
    return net


@pytest.fixture
def path(tmp_path):
    classifier(mean=[1, 2, 3]).save(tmp_path / "model.timlcy")
    return tmp_path / "model.timlcy"


@pytest.mark.parametrize("level", [1, 2, 3])
def test_a_version_1_file_still_gives_its_answers(isa, level):
    net = timlcy.load(VERSION_1, level=level)
    with np.load(VERSION_1.with_suffix(".npz")) as kept:
        assert_outputs_close(net.predict(kept["x"]), (kept["classes"], kept["moved"]))
    assert (net.classes, net.ignore_label) == (["ant", "bee", "guêpe"], 255)


def test_every_kind_of_layer_comes_back_the_same(tmp_path):
    net = every_kind_of_layer()
    assert {type(layer).__name__ for layer in net.layers.values()} == set(KINDS)
    net.save(str(tmp_path / "all.timlcy"))
    for copy in (timlcy.load(tmp_path / "all.timlcy"), pickle.loads(pickle.dumps(net))):
        assert repr(dict(copy.layers)) == repr(dict(net.layers))
        assert (copy.classes, copy.ignore_label) == (net.classes, net.ignore_label)
        assert_identical(copy.parameters, net.parameters)
        assert_outputs_close(copy.predict(normal(2, 3, 9, 10)), net.predict(normal(2, 3, 9, 10)))


def test_the_defaults_of_load(path):
    net = timlcy.load(path)
    assert (net.level, net.batch_size, net.memory_limit) == (3, 1, None)


def test_a_file_saved_at_level_3_trains_as_the_original(path, tmp_path):
    folded = timlcy.load(path)
    folded.predict(X)
    folded.save(tmp_path / "again.timlcy")
    assert (tmp_path / "again.timlcy").read_bytes() == path.read_bytes()
    nets = [
        classifier(mean=[1, 2, 3]),
        timlcy.load(tmp_path / "again.timlcy", level=1, batch_size=7),
    ]
    for net in nets:
        timlcy.Trainer(net, timlcy.SGD(0.1)).step(X, LABELS)
    assert_identical(nets[1].parameters, nets[0].parameters)


def test_training_is_saved_over_the_open_file_and_harms_no_reader(path):
    reader, net = timlcy.load(path), timlcy.load(path, level=1, batch_size=7)
    before = snapshot(net)
    timlcy.Trainer(net, timlcy.SGD(0.1), freeze=["conv1"]).step(X, LABELS)
    net.save(path)
    assert_identical(timlcy.load(path).parameters, net.parameters)
    assert_identical(reader.parameters, before)
    assert_close(reader.predict(X), classifier(mean=[1, 2, 3]).predict(X))
    assert os.listdir(path.parent) == [path.name]


def test_shared_weights_stay_shared(tmp_path):
    twice = L.Linear(3)
    timlcy.Network([L.Input((3,)), twice, L.Tanh(), twice]).save(tmp_path / "twice.timlcy")
    assert list(timlcy.load(tmp_path / "twice.timlcy").parameters) == [
        "linear1.weight",
        "linear1.bias",
    ]


def test_load_changes_the_input_size(tmp_path):
    labeller().save(tmp_path / "model.timlcy")
    net, x = timlcy.load(tmp_path / "model.timlcy", input_shape=(3, 5, 4)), normal(2, 3, 5, 4)
    assert_close(net.predict(x), Twin(labeller()).predict(x)[0])


def test_safetensors_reads_the_same_tensors(path):
    tensors = pytest.importorskip("safetensors.numpy").load_file(path)
    parameters = timlcy.load(path).parameters
    assert_identical(dict(sorted(tensors.items())), dict(sorted(parameters.items())))


def test_a_flipped_bit_is_caught(path):
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for place in [*range(9), *random.integers(0, len(whole), 120), len(whole) - 1]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << int(random.integers(8))
        path.write_bytes(damaged)
        with pytest.raises(timlcy.Error, match=path.name):
            timlcy.load(path).predict(X)


@pytest.mark.parametrize("length", [0, 5, 8, 200, -1000, -1])
def test_a_cut_off_file_is_named_as_such(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(timlcy.Error, match=f"{path.name}.*cut off.*expected"):
        timlcy.load(path)


def test_a_newer_version_asks_for_an_upgrade(path):
    path.write_bytes(path.read_bytes().replace(b'"version":"3"', b'"version":"9"'))
    with pytest.raises(timlcy.Error, match=r"version 9.*Upgrade"):
        timlcy.load(path)


def test_a_wrong_path_is_an_os_error(tmp_path):
    for call in (timlcy.load, classifier().save):
        with pytest.raises(timlcy.Error, match="absent") as caught:
            call(tmp_path / "absent" / "model.timlcy")
        assert isinstance(caught.value, OSError)
        with pytest.raises(timlcy.Error, match=r"\.timlcy"):
            call(tmp_path / "model.h5")


def test_class_names_of_any_script_come_back(path):
    net = classifier()
    net.classes = ["商品名称", "🐝", 'a "\\" b', os.fsdecode(b"caf\xe9")]
    net.save(path)
    assert timlcy.load(path).classes == net.classes
    assert "商品名称".encode() in path.read_bytes()
    assert native.file_size(net._model, path) == path.stat().st_size


def test_a_header_that_load_would_refuse_is_not_written(path, monkeypatch):
    before, net = path.read_bytes(), classifier()
    monkeypatch.setattr(limits, "HEADER_BYTES", 2**13)
    net.classes = [str(label) * 2**11 for label in range(4)]
    with pytest.raises(timlcy.Error, match=r"model\.timlcy: its class names .* shorter names"):
        net.save(path)
    assert path.read_bytes() == before and timlcy.load(path).classes is None
