import json
import threading

import numpy as np
import pytest
from pictures import class_folders, label_maps, noisy, save, small_network
from support import ROOT

import timlcy
from timlcy import layers as L
from timlcy._data.public import unwrapped
from timlcy._tasks.evaluation import Evaluation, feed_for


def passing_on(shape, *tail):
    """A network whose scores are its input."""
    return timlcy.Network([L.Input(shape), *(tail or [L.Softmax()])], level=3, batch_size=3)


def by_colour(classes=None):
    """Its outputs are red, green and blue."""
    net = timlcy.Network([L.Input((3, 8, 8)), L.GlobalAveragePool()], level=3, batch_size=4)
    net.classes = classes
    return net


@pytest.mark.parametrize("top", [1, 2, 5])
def test_figures_follow_their_definitions(top):
    random = np.random.default_rng(top)
    scores, labels = random.normal(size=(20, 5)), random.integers(5, size=20)
    result = passing_on((5,)).evaluate(scores, labels, top=top)
    best = np.argsort(-scores)
    confusion = np.zeros((5, 5), int)
    np.add.at(confusion, (labels, best[:, 0]), 1)
    assert result.accuracy == (best[:, :top] == labels[:, None]).any(1).mean()
    assert (result.count, result.confusion.tolist()) == (20, confusion.tolist())
    logs = scores - np.log(np.exp(scores).sum(1, keepdims=True))
    assert result.loss == pytest.approx(-logs[range(20), labels].mean(), 1e-5)


def test_ties_are_not_all_winners():
    result = passing_on((4,)).evaluate(np.zeros((4, 4)), np.arange(4), top=2)
    assert result.accuracy == 0.5


def test_pixels_with_an_ignored_label():
    said, labels = np.array([[[0, 0, 1], [1, 1, 0]]]), np.array([[[0, 1, 1], [1, 255, 255]]])
    net = passing_on((3, 2, 3))
    scores = np.eye(3)[said].transpose(0, 3, 1, 2)
    with pytest.raises(timlcy.Error, match=r"0 to 2, got 255.*ignore_label"):
        net.evaluate(scores, labels)
    net.ignore_label = 255
    result = net.evaluate(scores, labels)
    assert (result.accuracy, result.count) == (3 / 4, 1)
    assert result.mean_iou == pytest.approx((1 / 2 + 2 / 3) / 2)


def test_a_regression_has_only_a_loss():
    result = passing_on((2,), L.SquaredErrorCost()).evaluate([[1, 2], [3, 4]], [[1, 0], [0, 4]])
    assert (result.loss, result.accuracy, result.confusion) == (13 / 4, None, None)


@pytest.mark.parametrize(
    "x, labels, message",
    [
        (np.zeros((2, 3)), [0], "a label for each"),
        (np.zeros((2, 3)), None, "no labels"),
        (np.zeros((2, 3)), np.eye(3)[:2], "expected labels of shape"),
        (np.zeros((2, 3)), [0, 0.5], "whole numbers"),
        (np.full((2, 3), np.nan), [0, 1], "not a finite number"),
    ],
)
def test_unusable_samples(x, labels, message):
    with pytest.raises(timlcy.Error, match=message):
        passing_on((3,)).evaluate(x, labels)


def test_classes_are_matched_by_name(tmp_path):
    data = timlcy.open_data(class_folders(tmp_path, 2, ["red", "blue"]))
    result = by_colour(["Red, crimson", "green", "blue"]).evaluate(data)
    assert result.confusion.tolist() == [[2, 0, 0], [0, 0, 0], [0, 0, 2]]
    for known in (["a", "b", "c"], None):
        with pytest.raises(timlcy.Error, match=r"'blue', 'red', but the model has.*finetune"):
            by_colour(known).evaluate(data)


def test_folders_of_digits_are_positions_unless_the_model_knows_better(tmp_path):
    save(tmp_path / "2" / "a.png", noisy("blue"))
    data = timlcy.open_data(tmp_path)
    assert by_colour().evaluate(data).accuracy == 1
    assert by_colour(["1", "2", "3"]).evaluate(data).confusion[1, 2] == 1


def test_a_damaged_image_is_named_once_and_counted(tmp_path, caplog):
    (class_folders(tmp_path, 2) / "red" / "0.png").write_bytes(b"\x89PNG\r\n")
    data, net = timlcy.open_data(tmp_path), by_colour(["red", "green", "blue"])
    for _ in range(2):
        result = net.evaluate(data)
        assert (result.accuracy, result.count, result.skipped) == (1, 5, 1)
    assert caplog.text.count("red/0.png") == 1


def test_label_maps_need_a_model_for_them(tmp_path):
    with pytest.raises(timlcy.Error, match="has a label for each pixel, but the model gives one"):
        by_colour().evaluate(timlcy.open_data(label_maps(tmp_path)))


def _classes(root):
    return small_network(), class_folders(root)


def _label_maps(root):
    layers = [L.Input((3, 8, 12), 100, 1 / 64), L.Conv(2, 1), L.SoftmaxCost()]
    return timlcy.Network(layers, seed=0), label_maps(root, 5)


def _listed(root, columns, last):
    class_folders(root, 2)
    random, images = np.random.default_rng(0), sorted(root.glob("*/*.png"))
    rows = [f"{path},{columns(random)},{columns(random)}" for path in images]
    (root / "list.csv").write_text("\n".join(["file,a,b", *rows]))
    net = timlcy.Network([L.Input((3, 8, 8), 100, 1 / 64), L.Linear(2), last], seed=0)
    net.classes = ["a", "b"]
    return net, root / "list.csv"


def _labels(root):
    return _listed(root, lambda random: random.integers(2), L.Sigmoid())


def _values(root):
    return _listed(root, lambda random: 1e4 + random.random(), L.SquaredErrorCost())


def _boxes(root):
    net = timlcy.load(ROOT / "tests" / "files" / "version2_timlcy_detector.timlcy")
    net.classes = names = [f"thing {k}" for k in range(net._model.task_record.class_count)]
    root.mkdir()
    (root / "classes.txt").write_text("\n".join(names))
    for k, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3))):
        found = net.detect(save(root / f"{k}.png", pixels), score=0.02)[0][k % 3 :: 3]
        boxes = [(names.index(label), *np.reshape(box, (2, 2)) / 32) for label, _, box in found]
        rows = [[number, *(start + stop) / 2, *(stop - start)] for number, start, stop in boxes]
        (root / f"{k}.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))
    return net, root


def _flat(value):
    if isinstance(value, dict):
        return [item for pair in value.items() for item in _flat(list(pair))]
    return [item for part in value for item in _flat(part)] if isinstance(value, list) else [value]


@pytest.mark.parametrize("build", [_classes, _labels, _label_maps, _values, _boxes])
def test_python_gets_the_commands_report_and_parts_merge_to_the_whole(build, cli, tmp_path):
    net, path = build(tmp_path / "data")
    net.save("m.timlcy")
    report = cli(f"evaluate m.timlcy --task {net.task} --json --data", path)
    data = timlcy.open_data(path, hold_out=0, task=net.task)
    whole = net.evaluate(data)
    expected = [pytest.approx(k, rel=1e-4) if isinstance(k, float) else k for k in _flat(report)]
    assert _flat(whole.to_dict()) == expected
    assert whole.per_class == whole.to_dict().get("per_class", whole.to_dict().get("per_value"))
    assert len(whole.per_class) > 0

    feed = feed_for(net._model, unwrapped(data.train))
    merged = Evaluation(net._model, feed)
    for share in (range(1), range(1, 1), range(1, feed.count)):
        part = Evaluation(net._model, feed)
        part.add(net._session, share)
        merged.merge(json.loads(json.dumps(part.totals())))
    assert _flat(merged.to_dict()) == expected


def test_it_reports_progress_and_stops_on_a_flag(tmp_path):
    net, data = small_network(), timlcy.open_data(class_folders(tmp_path / "data"))
    reports, stop = [], threading.Event()
    net.evaluate(data, progress=reports.append)
    assert [(r.done, r.total) for r in reports] == [(k, 15) for k in (0, 4, 8, 12, 15)]
    with pytest.raises(timlcy.Error, match="stopped"):
        net.evaluate(
            data, mistakes=tmp_path / "wrong.csv", progress=lambda _: stop.set(), stop=stop
        )
    assert not (tmp_path / "wrong.csv").exists()
