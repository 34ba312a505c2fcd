import numpy as np
import pytest
from pictures import noisy, save, small_network
from PIL import Image

import timlcy
from timlcy import layers as L


def test_every_kind_of_image_gives_one_answer(tmp_path):
    net, frame = small_network(level=3, batch_size=2), noisy("red", (11, 17))
    net.classes = ["a", "b", "c"]
    path = save(tmp_path / "a.png", frame)
    opaque = np.dstack([frame, np.full(frame.shape[:2], 255, np.uint8)])
    files = net.classify([path, str(path), Image.fromarray(frame)])
    frames = [*net.classify([frame, opaque]), *net.classify(frame)]
    frames += net.classify(frame[None, ..., ::-1], bgr=True)
    for first, *others in (files, frames):
        assert sorted(label for label, _ in first) == net.classes
        assert [score for _, score in first] == sorted((score for _, score in first), reverse=True)
        for ranking in others:
            assert dict(ranking) == pytest.approx(dict(first), abs=1e-6)
    # Pillow rounds after each axis, and the frames' kernel only once.
    assert np.abs(net.preprocess(frame) - net.preprocess(path)).max() <= 1
    assert net.classify([]) == []


@pytest.mark.parametrize(
    "tail",
    [[], [L.Softmax()], [L.SoftmaxCost()], [L.Softmax(log=True)], [L.Softmax(), L.Flatten()]],
)
def test_softmax_is_added_only_to_logits(tail):
    net = timlcy.Network([L.Input((3, 1, 1), scale=0.01), L.GlobalAveragePool(), *tail], level=3)
    (found,) = net.classify([np.uint8([[[100, 200, 0]]])], top=2)
    expected = np.exp([2, 1]) / np.exp([1, 2, 0]).sum()
    assert [label for label, _ in found] == [1, 0]
    assert [score for _, score in found] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("tail", [[], [L.Sigmoid()]])
def test_one_output_stands_for_two_classes(tail):
    net = timlcy.Network([L.Input((1, 1, 1), scale=0.01), L.Flatten(), *tail], level=3)
    (found,) = net.classify([np.uint8([[100]])])
    assert dict(found) == pytest.approx({1: 1 / (1 + np.exp(-1)), 0: 1 / (1 + np.e)}, 1e-5)


def test_of_several_outputs_the_probabilities_are_read_once_they_have_names():
    x = L.Input((3, 8, 8))
    net = timlcy.Network([L.Linear(4)(x), L.Softmax()(L.Linear(2)(x))], level=3)
    assert net.task == "values"  # As a classifier it would drop its other output.
    net.classes = ["a", "b"]
    assert {label for label, _ in net.classify([noisy("red")])[0]} == {"a", "b"}


@pytest.mark.parametrize(
    "image, message",
    [
        (np.zeros((8, 8, 3), np.float32), "must be uint8"),
        (np.zeros((3, 8, 8), np.uint8), r"shape \(3, 8, 8\)"),
        (None, "OpenCV gives None"),
        ("absent.jpg", "absent.jpg: No such file"),
    ],
)
def test_what_is_no_image(image, message):
    with pytest.raises(timlcy.Error, match=message):
        small_network(level=3).classify([image])


def test_a_label_map_is_no_class():
    with pytest.raises(timlcy.Error, match="labels every pixel"):
        timlcy.Network([L.Input((3, 8, 8)), L.Conv(2, 1)], level=3).classify([noisy("red")])
