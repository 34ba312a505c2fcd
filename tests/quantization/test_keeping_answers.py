"""`quantize` measures its result against the float model, and mends it or refuses."""

import threading

import numpy as np
import pytest
from random_networks import random_case
from reference_network import as_tuple
from support import assert_close, normal, real
from uneven_networks import enlarged, with_one_large_channel

import timlcy
from timlcy import layers as L
from timlcy._network import network_of
from timlcy._quantization import probes
from timlcy._quantization.equalising import equalised
from timlcy._quantization.folding import folded
from timlcy._tasks.boxes.agreement import box_agreement
from timlcy._tasks.decoder import decoder_of

X, UNSEEN = normal(16, 3, 10, 12), normal(4, 3, 10, 12, seed=1)


def statistics_of(model, x, **settings):
    layers = [name for name, n in model.graph.nodes.items() if n.layer._has_integer_weights]
    net = network_of(probes.with_probes(model, layers), level=3, batch_size=1, **settings)
    return probes.measure(net._session, x[:, None])


@pytest.mark.arm
@pytest.mark.parametrize("channels", [1, 3, 17, 37])
def test_the_probes_measure_each_channel(isa, channels):
    net = timlcy.Network([L.Input((channels, 5, 3)), L.Conv(2, 1)], level=3, seed=0)
    x = normal(3, channels, 5, 3) + 1
    found = statistics_of(net._model, x)["input"]
    assert (found.lows, found.highs) == (x.min((1, 2, 3)).tolist(), x.max((1, 2, 3)).tolist())
    assert_close(found.peaks, np.abs(x).max((0, 2, 3)))
    assert_close(found.means, x.mean((0, 2, 3)))
    assert_close(found.variances, x.var((0, 2, 3)))


def test_the_probes_give_the_same_in_bands():
    layers = [L.Input((1, 64, 64)), L.Conv(32, 3), L.ReLU(), L.Conv(32, 3), L.MaxPool(4)]
    model, x = timlcy.Network([*layers, L.Conv(2, 1)], level=3, seed=0)._model, normal(2, 1, 64, 64)
    whole, lean = statistics_of(model, x), statistics_of(model, x, memory_limit=300_000)
    for name in whole:
        assert_close(lean[name].means, whole[name].means, what=name)


@pytest.mark.parametrize("seed", range(400, 412))
def test_equalising_changes_no_float_answer(seed):
    net = random_case(seed, sides=(12, 24)).network(3)
    x, model = normal(4, *net.input_shape), folded(net._model)
    statistics = statistics_of(model, x)
    for each in statistics.values():  # So that every channel that can be rescaled is.
        each.peaks *= 10 ** np.random.default_rng(seed).uniform(0, 3, len(each.peaks))
    other = network_of(equalised(model, statistics) or model, level=3, batch_size=1)
    for y, expected in zip(as_tuple(other.predict(x)), as_tuple(net.predict(x)), strict=True):
        assert_close(y, expected, 1e-4)


def through_a_gate(x):
    gate = L.Sigmoid()(L.Conv(8, 1, name="gate")(L.GlobalAveragePool()(x)))
    return L.Conv(8, 3, name="last")(x * gate), ["gate", "last"]


PATHS = {
    "pool": lambda x: (L.Conv(8, 3, name="last")(L.MaxPool(2)(x)), ["last"]),
    "depthwise": lambda x: (L.Conv(8, 3, groups=8, name="last")(x), ["last"]),
    "linear": lambda x: (L.Linear(8, name="last")(x), ["last"]),
    "gate": through_a_gate,
}


@pytest.mark.parametrize("path", PATHS)
def test_uneven_channels_are_equalised_and_stay_in_integers(path):
    y, readers = PATHS[path](L.ReLU()(L.Conv(8, 3, name="conv1")(L.Input((3, 10, 12)))))
    net = enlarged(timlcy.Network(y, level=3, seed=0), *readers)
    small = timlcy.quantize(net, X)
    assert small.report["kept_in_float"] == []
    assert_close(small.predict(UNSEEN), net.predict(UNSEEN), 0.1)


def test_both_writers_of_a_sum_are_equalised():
    x = L.Input((3, 10, 12))
    y = L.Conv(8, 3, name="last")(L.Conv(8, 1, name="a")(x) + L.Conv(8, 1, name="b")(x))
    net = enlarged(timlcy.Network(y, level=3, seed=0), "last", writers=("a", "b"))
    small = timlcy.quantize(net, X)
    assert small.report["kept_in_float"] == []
    assert_close(small.predict(UNSEEN), net.predict(UNSEEN), 0.1)


def test_what_cannot_be_mended_is_refused_with_the_way_out():
    layers = [L.Input((3, 10, 12)), L.Conv(8, 3), L.HardSwish(), L.Conv(64, 3)]
    net = enlarged(timlcy.Network(layers, level=3, seed=0), "conv2")
    with pytest.raises(timlcy.Error, match=r"changes this model's answers.*conv2.*float16"):
        timlcy.quantize(net, X)


def test_a_few_busy_frames_among_many_empty_ones_are_found():
    net = timlcy.Network([L.Input((3, 8, 8)), L.Conv(8, 3), L.Linear(4)], level=3, seed=0)
    random = np.random.default_rng(0)
    frames = random.integers(24, 30, (1000, 3, 8, 8), np.uint8)
    frames[1::25] = busy = random.integers(0, 256, (40, 3, 1, 1)) + np.zeros((8, 8), int)
    small = timlcy.quantize(net, frames)
    assert 38 <= small.report["count"] <= 41
    assert_close(small.predict(busy), net.predict(busy), 0.03)


def test_pictures_that_are_all_alike_still_give_ranges_for_others():
    net = timlcy.Network([L.Input((3, 8, 8)), L.Conv(8, 3), L.Linear(4)], level=3, seed=0)
    random = np.random.default_rng(0)
    belt, busy = (random.integers(*ends, (40, 3, 8, 8), np.uint8) for ends in ((24, 30), (0, 256)))
    assert_close(timlcy.quantize(net, belt).predict(busy), net.predict(busy), 0.05)


def test_it_reports_progress_and_stops():
    stop, stages = threading.Event(), []

    def watch(progress):
        stages.append(progress.stage)
        if progress.stage == "checking":
            stop.set()

    with pytest.raises(timlcy.Error, match="stopped"):
        timlcy.quantize(with_one_large_channel(L.ReLU()), X, progress=watch, stop=stop)
    assert "calibrating" in stages and stages.count("checking") == 1


class TestAgreement:
    def of(self, layers, expected, found, task=None, classes=None):
        model = timlcy.Network(layers, level=3)._model
        model.classes = classes
        if task:
            model.set_task(task)
        decoder = decoder_of(model)
        pair = (decoder.answers([np.float32(y)]) for y in (expected, found))
        return decoder.agreement([tuple(pair)])

    def test_a_near_tie_of_classes_costs_little(self):
        layers, expected = [L.Input((2,)), L.Linear(2), L.Softmax()], [[0.9, 0.1], [0.52, 0.48]]
        kept, drift = self.of(layers, expected, [[0.1, 0.9], [0.48, 0.52]])
        assert (kept, drift) == pytest.approx(((1 / 9 + 48 / 52) / 2, (0.8 + 0.04) / 2))

    def test_only_labels_that_apply_count(self):
        layers = [L.Input((2,)), L.Linear(4), L.Sigmoid()]
        found = self.of(layers, [[1, 0.8, 0.1, 0]], [[0.2, 0.8, 0.3, 0]], "labels")
        assert found == pytest.approx((0.5, 0.4))

    def test_a_large_background_does_not_hide_a_lost_class(self):
        expected = np.eye(2)[np.arange(100).reshape(1, 10, 10) // 98].transpose(0, 3, 1, 2)
        layers = [L.Input((1, 10, 10)), L.Conv(2, 1), L.Softmax()]
        found = self.of(layers, expected, expected * 0 + [[[1]], [[0]]], "label_map")
        assert found == pytest.approx((0.98, 0.5))

    def test_a_measurement_is_judged_by_its_spread_and_not_its_size(self):
        layers, expected = [L.Input((2,)), L.Linear(1), L.SquaredErrorCost()], [[995], [1005]] * 4
        found = self.of(layers, expected, np.add(expected, 4), classes=["grams"])
        assert found == pytest.approx((None, 0.8))

    def test_boxes_that_are_lost_or_invented_count(self):
        both, moved = [0, 0.9, 0, 0, 1, 1], [0, 0.7, 0, 0, 1, 0.9]
        lost, invented, unsure = [1, 0.6, 0, 0, 1, 1], [0, 0.8, 2, 2, 3, 3], [2, 0.3, 0, 0, 1, 1]
        pair = np.array([both, lost, unsure]), np.array([moved, invented])
        assert box_agreement([pair]) == pytest.approx((0.5, (0.2 + 0.6 + 0.2 + 0.8) / 4))
        assert box_agreement([(np.array([unsure]), np.zeros((0, 6)))]) is None


@pytest.mark.slow
def test_yolox_keeps_its_boxes_with_a_few_layers_in_float():
    net = timlcy.load(real("detection/models/yolox_nano.onnx"), detector="yolox", threads=1)
    small, photo = timlcy.quantize(net, real("detection/photos")), real("detection/photos/dog.jpg")
    assert 1 <= len(small.report["kept_in_float"]) <= 4
    assert sorted(box.label for box in small.detect(photo, score=0.6)[0]) == [1, 2, 16]
