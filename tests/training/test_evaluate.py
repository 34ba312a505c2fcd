import numpy as np
import pytest
from pictures import class_folders, label_maps, noisy, save

import timlcy
from timlcy import layers as L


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
