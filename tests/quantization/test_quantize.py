"""`quantize`, and what its results do at each level and under limits."""

import logging
import pickle

import numpy as np
import pytest
from layer_check import randomise
from pictures import class_folders, small_network
from random_networks import random_case
from reference_network import as_tuple
from small_networks import assert_identical, snapshot
from support import assert_close, normal
from uneven_networks import with_one_large_channel

import timlcy
from timlcy import _kernels
from timlcy import layers as L
from timlcy._planning.bands import Bands
from timlcy._planning.lowering import layer_types

X, UNSEEN = normal(16, 3, 10, 12), normal(4, 3, 10, 12, seed=1)


def network(**options):
    layers = [
        *(L.Input((3, 10, 12)), L.Conv(16, 3, bias=False), L.BatchNorm(), L.ReLU()),
        *(L.Conv(16, 3, groups=16), L.HardSwish(), L.Conv(8, 1), L.MaxPool(2), L.Linear(5)),
    ]
    net = timlcy.Network(layers, **{"level": 3, "batch_size": 4, "seed": 0, "threads": 1} | options)
    return randomise(net, np.random.default_rng(0))


def in_float(net):
    """The layers with weights that do not compute in integers."""
    types = layer_types(net._model.graph, _kernels.machine())
    weighted = [name for name, layer in net.layers.items() if isinstance(layer, L.Conv | L.Linear)]
    return [name for name in weighted if types[name] != "int8"]


def error(net, exact, x=UNSEEN):
    pairs = zip(as_tuple(net.predict(x)), as_tuple(exact.predict(x)), strict=True)
    return max(np.linalg.norm(y - wanted) / np.linalg.norm(wanted) for y, wanted in pairs)


@pytest.fixture(scope="module")
def small():
    return timlcy.quantize(network(), X)


def test_it_is_near_the_float_network_which_it_leaves_alone():
    net = network(level=1, batch_size=3, memory_limit="4MiB")
    net.classes, before = list("abcde"), snapshot(net)
    small = timlcy.quantize(net, X)
    assert 1e-4 < error(small, net) < 0.03 and in_float(small) == []
    assert (small._settings(), small.classes) == (net._settings(), net.classes)
    assert (small.input_shape, small.output_shapes) == (net.input_shape, net.output_shapes)
    assert_identical(net.parameters, before)
    assert in_float(net) == ["conv1", "conv2", "conv3", "linear1"]


def test_each_channel_of_the_weights_has_a_scale_of_its_own():
    net = timlcy.Network([L.Input((30,)), L.Linear(4, bias=False)], level=3, seed=0)
    net.parameters["linear1.weight"] = exact = normal(4, 30) * [[1e-6], [1], [0], [1e6]]
    rounded = timlcy.quantize(net, normal(8, 30)).parameters["linear1.weight"]
    assert (np.abs(rounded - exact).max(1) <= 1.001 * np.abs(exact).max(1) / 254).all()


def test_it_is_saved_pickled_and_resized(small, tmp_path):
    small.save(tmp_path / "small.timlcy")
    for copy in (timlcy.load(tmp_path / "small.timlcy"), pickle.loads(pickle.dumps(small))):
        np.testing.assert_array_equal(copy.predict(UNSEEN), small.predict(UNSEEN))
        assert in_float(copy) == []
    assert in_float(small.clone(input_shape=(3, 11, 13))) == []


def test_quantising_again_loses_no_more(small):
    again = timlcy.quantize(small, X)
    assert error(again, network()) < 0.03 and in_float(again) == []


def test_assigned_weights_are_rounded_and_used(small):
    exact, net = network(), small.clone()
    for each in (exact, net):
        each.parameters["linear1.weight"] = normal(5, 96)
    assert error(net, exact) < 0.03 and in_float(net) == []


def test_level_2_shows_real_values_for_every_layer(small):
    exact, net = network(level=2), small.clone(level=2)
    for each in (exact, net):
        each.predict(X[:4])
    for name in set(net.layers) - {"conv1"}:  # That one has taken in its BatchNorm.
        least = -3 if name == "conv2" else -np.inf  # Its hard swish is flat below that.
        found, expected = (each.feature_map(name).clip(least) for each in (net, exact))
        assert_close(found, expected, 0.04, what=name)


def test_bands_hold_bytes(small):
    layers = [L.Input((1, 64, 64)), L.Conv(32, 3, pad=1), L.ReLU(), L.Conv(32, 3, pad=1, groups=32)]
    layers += [L.Sigmoid(), L.Conv(32, 1), L.MaxPool(4), L.Conv(2, 1)]
    x, one_map = normal(8, 1, 64, 64), 32 * 64 * 64
    whole = timlcy.quantize(timlcy.Network(layers, level=3, batch_size=1, threads=1, seed=0), x)
    lean = whole.clone(memory_limit=whole._session.least_memory())
    assert any(isinstance(entry, Bands) for entry in lean._session.plan.prediction.arena.entries)
    assert lean.memory.pool < one_map / 3 and whole.memory.pool <= 2.1 * one_map
    np.testing.assert_array_equal(lean.predict(x[:2]), whole.predict(x[:2]))


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 400)) for seed in range(400, 416)],
)
def test_any_network_is_the_same_at_every_level_and_limit(seed):
    net = random_case(seed, sides=(12, 24), dropout=True).network(3)
    x = normal(8, *net.input_shape)
    small = timlcy.quantize(net, x)
    assert error(small, net, x) < 0.1
    least, most = small._session.least_memory(), small.memory.total
    changes = [{"level": 1}, {"level": 2}, {"batch_size": 1, "threads": 2}]
    for change in [*changes, {"memory_limit": least}, {"memory_limit": (least + most) // 2}]:
        variant = small.clone(**change)
        assert variant.memory.total <= change.get("memory_limit", np.inf)
        assert error(variant, small, x[:5]) < 1e-5, change


@pytest.mark.slow
def test_it_works_within_the_least_limit_that_it_names():
    layers = [L.Input((3, 48, 48)), *(L.Conv(48, 3, pad=1) for _ in range(3)), L.MaxPool(8)]
    free = timlcy.Network([*layers, L.Linear(4)], level=3, batch_size=1, threads=1, seed=0)
    x = normal(8, 3, 48, 48)
    with pytest.raises(MemoryError) as caught:
        timlcy.quantize(free.clone(memory_limit=(to_predict := free._session.least_memory())), x)
    assert caught.value.least < 1.5 * to_predict
    lean = free.clone(memory_limit=caught.value.least)
    assert error(timlcy.quantize(lean, x), timlcy.quantize(free, x), x) < 0.01


class TestKeepingFloat:
    def sensitive(self):
        return with_one_large_channel(L.HardSwish())

    def test_the_layer_that_loses_most_is_named(self, caplog):
        with caplog.at_level(logging.INFO, "timlcy"):
            timlcy.quantize(self.sensitive(), X)
        assert "lose most in int8 are conv2 (" in caplog.text

    @pytest.mark.parametrize("keep", [(), 1, "conv2", ["conv2"]])
    def test_by_itself_by_count_or_by_name(self, keep):
        net = self.sensitive()
        mixed = timlcy.quantize(net, X, keep_float=keep)
        assert in_float(mixed) == mixed.report["kept_in_float"] == ["conv2"]
        assert (mixed.parameters["conv2.weight"] == net.parameters["conv2.weight"]).all()
        assert error(mixed, net) < 0.03

    def test_a_choice_that_is_not_enough_is_added_to(self):
        mixed = timlcy.quantize(self.sensitive(), X, keep_float="conv1")
        assert in_float(mixed) == ["conv1", "conv2"]

    @pytest.mark.parametrize(
        ("keep", "said"),
        [
            (["conv9"], "conv9"),
            (["relu1"], "relu1.*no convolution.*conv1"),
            (3, "keep fewer"),
            (-1, "keep_float"),
            (0.5, "keep_float"),
            (None, "keep_float"),
        ],
    )
    def test_a_wrong_choice_is_explained(self, keep, said):
        with pytest.raises(timlcy.Error, match=said):
            timlcy.quantize(self.sensitive(), X, keep_float=keep)


class TestCalibration:
    def test_a_path_opened_data_and_their_array_give_the_same(self, tmp_path):
        net, paths = small_network(level=3), sorted(class_folders(tmp_path).rglob("*.png"))
        x = net.preprocess(paths).astype(np.uint8)
        expected = timlcy.quantize(net, x).predict(x)
        for data in (tmp_path, str(tmp_path)):
            assert_close(timlcy.quantize(net, data).predict(x), expected, 0.01)
        assert_close(timlcy.quantize(net, timlcy.open_data(tmp_path)).predict(x), expected, 0.01)

    def test_bare_images_do_and_a_damaged_one_is_left_out(self, tmp_path):
        folder, net = class_folders(tmp_path, 9, ["red"]) / "red", small_network(level=3)
        x = net.preprocess(sorted(folder.iterdir())).astype(np.uint8)
        (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:60])
        expected = timlcy.quantize(net, x).predict(x)
        np.testing.assert_array_equal(timlcy.quantize(net, folder).predict(x), expected)

    def test_samples_come_from_all_over_the_data(self):
        net, x = timlcy.Network([L.Input((8,)), L.Linear(4)], level=3, seed=0), normal(600, 8)
        x[300:] *= 10
        assert error(timlcy.quantize(net, x), net, x[300:]) < 0.03

    def test_an_outlier_does_not_coarsen_the_others(self):
        net = network()
        assert error(timlcy.quantize(net, np.concatenate([X, 1000 * X[:1]])), net) < 0.03

    def test_a_few_samples_work_with_a_warning(self, caplog):
        net = network()
        assert error(timlcy.quantize(net, X[:1]), net, X[:1]) < 0.03
        assert "only 1 sample" in caplog.text

    @pytest.mark.parametrize(
        ("x", "said"),
        [
            (X[:0], "nothing to calibrate on"),
            (X * 0, "one value throughout"),
            (X * 0 + 7, "one value throughout"),
            (np.where(X > 3, np.nan, X), r"not finite on sample \d"),
            (np.where(X > 3, np.inf, X), r"not finite on sample \d"),
            (X[0], r"pass x\[None\]"),
            (None, "the input"),
        ],
    )
    def test_data_that_says_nothing_is_refused(self, x, said):
        with pytest.raises(timlcy.Error, match=said):
            timlcy.quantize(network(), x)

    @pytest.mark.parametrize("constant", [-1, 0, 2.5])
    def test_a_constant_map(self, constant):
        layers = [L.Input((3, 10, 12)), L.Conv(4, 3), L.ReLU(), L.Conv(4, 3), L.Linear(5)]
        net = randomise(timlcy.Network(layers, level=3, seed=0), np.random.default_rng(0))
        net.parameters["conv1.weight"] = np.zeros((4, 3, 3, 3))
        net.parameters["conv1.bias"] = np.full(4, constant)
        small = timlcy.quantize(net, X)
        assert error(small, net) < 0.02
        assert in_float(small) == ["conv2"] * (constant <= 0)

    def test_a_channel_whose_weights_have_died_keeps_its_bias(self):
        net = network()
        gains = np.float32([1e-11, 1e-20, 0, *[1] * 5])[:, None, None, None]
        net.parameters["conv3.weight"] = net.parameters["conv3.weight"] * gains
        assert error(timlcy.quantize(net, X), net) < 0.03

    def test_what_cannot_be_quantised_is_refused(self):
        with pytest.raises(timlcy.Error, match="no convolution or linear layer"):
            timlcy.quantize(timlcy.Network([L.Input((3, 10, 12)), L.ReLU()]), X)
        with pytest.raises(timlcy.Error, match="expected a Network"):
            timlcy.quantize("model.timlcy", X)
        (net := network()).parameters["linear1.weight"] = np.full((5, 96), np.nan)
        with pytest.raises(timlcy.Error, match=r"linear1.*not finite"):
            timlcy.quantize(net, X)


class TestLearning:
    def test_a_trainer_returns_to_float_only_what_learns(self, small):
        net = small.clone(level=1)
        before = snapshot(net)
        trainer = timlcy.Trainer(net, timlcy.Adam(0.01), freeze=["conv1", "conv2"])
        losses = [trainer.step(X[:4], [0, 1, 2, 3]) for _ in range(10)]
        assert losses[-1] < losses[0] / 2
        assert in_float(net) == ["conv3", "linear1"] and in_float(small) == []
        changed = {name for name in before if (net.parameters[name] != before[name]).any()}
        assert changed == {"conv3.weight", "conv3.bias", "linear1.weight", "linear1.bias"}

    def test_gradients_above_an_int8_trunk_are_those_of_its_features(self, small):
        net, inspected = small.clone(level=1), small.clone(level=2)
        inspected.predict(X[:4])
        features = inspected.feature_map("maxpool1").reshape(4, -1)
        weight, bias = (net.parameters[f"linear1.{role}"] for role in ("weight", "bias"))
        exponentials = np.exp(features @ weight.T + bias)
        deltas = (exponentials / exponentials.sum(1, keepdims=True) - np.eye(5)[:4]) / 4
        trainer = timlcy.Trainer(net, timlcy.SGD(0.01), freeze=["conv1", "conv2", "conv3"])
        trainer.step(X[:4], [0, 1, 2, 3])
        assert_close(trainer.gradients["linear1.weight"], deltas.T @ features)
