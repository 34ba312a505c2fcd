import sys

import numpy as np
import pytest
from pictures import noisy, save
from PIL import Image

import timlcy
from timlcy import layers as L
from timlcy._data.data import read_data
from timlcy._data.images import augmentation, recipes
from timlcy._data.images.preprocessing import Preprocessing
from timlcy._network import network_of
from timlcy._tasks.evaluation import feed_for

RED = np.full((20, 30, 3), (255, 0, 0), np.uint8)


def seen(image, shape=(3, 4, 4), frame_is_bgr=False, **options):
    """The Input layer's output for this image, once the options are recorded."""
    model = timlcy.Network([L.Input(shape), L.Linear(2)], seed=0)._model
    net = network_of(recipes.with_preprocessing(model, **options), level=2, batch_size=1)
    net.classify([image], bgr=frame_is_bgr)
    return net.feature_map("input")[0]


@pytest.mark.parametrize(
    "options", [{"mean": (123, 117, 104), "bgr": True}, {"preprocess": "caffe"}]
)
def test_red_for_a_bgr_model(tmp_path, options):
    expected = np.broadcast_to([-104, -117, 132], (4, 4, 3))
    for image in (RED, RED[:4, :4], Image.fromarray(RED), save(tmp_path / "red.png", RED)):
        np.testing.assert_array_equal(seen(image, **options).transpose(1, 2, 0), expected)
    camera = seen(RED[..., ::-1], frame_is_bgr=True, **options)
    np.testing.assert_array_equal(camera.transpose(1, 2, 0), expected)
    np.testing.assert_array_equal(seen(RED, (4, 4, 3), **options), expected)


@pytest.mark.parametrize(
    "recipe, expected",
    [("torch", [0.515 / 0.229, -0.456 / 0.224, -0.406 / 0.225]), ("tf", [1, -1, -1])],
)
def test_recipes(recipe, expected):
    np.testing.assert_allclose(seen(RED, preprocess=recipe)[:, 0, 0], expected, 1e-5)


def test_grey_and_colour_meet_either_way():
    assert seen(RED, (1, 4, 4)).ravel().tolist() == [76] * 16
    assert seen(RED, (16,), std=2).ravel().tolist() == [38] * 16
    assert seen(RED[:4, :4, 0]).ravel().tolist() == [255] * 48


@pytest.mark.parametrize("size", [(40, 64), (64, 40), (9, 9)])
def test_resize_and_crop_are_pillows(size):
    picture = Image.fromarray(noisy("red", size))
    rows, columns = (round(side * 20 / min(size)) for side in size)
    top, left = (rows - 16) // 2, (columns - 16) // 2
    resized = picture.resize((columns, rows), Image.BILINEAR)
    expected = np.asarray(resized)[top : top + 16, left : left + 16].transpose(2, 0, 1)
    np.testing.assert_allclose(seen(picture, (3, 16, 16), resize=20), expected, atol=1)


def test_a_crop_alone_takes_the_pictures_own_pixels():
    frame = noisy("red", (8, 10))
    np.testing.assert_array_equal(seen(frame, crop=4).transpose(1, 2, 0), frame[2:6, 3:7])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"mean": (0.485, 0.456, 0.406)}, r"0\.\.1 scale.*--mean 123\.675,116\.28,103\.53"),
        ({"mean": 128, "std": 0.5}, r"0\.\.1 scale.*--std 127\.5"),
        ({"std": 0}, "above 0"),
        ({"mean": (1, 2)}, "3 channel"),
        ({"preprocess": "keras"}, "torch, caffe, tf"),
    ],
)
def test_options_that_cannot_be_meant(options, message):
    with pytest.raises(timlcy.Error, match=message):
        seen(RED, **options)


@pytest.mark.parametrize("recorded", [{"resize": -1}, {"crop": "x"}, {"bgr": 1}, {"gamma": 2}])
def test_recorded_preprocessing_is_checked(recorded):
    model = timlcy.Network([L.Input((3, 4, 4)), L.Linear(2)])._model
    model.preprocessing = recorded
    with pytest.raises(timlcy.Error, match="preprocessing cannot be used"):
        Preprocessing(model)


def test_without_pillow_frames_of_the_right_size_still_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert seen(RED[:4, :4])[0].min() == 255
    with pytest.raises(timlcy.Error, match=r"pip install pillow.*apt install python3-pil"):
        seen("photo.jpg")


@pytest.mark.parametrize("stored", ["arrays", "files"])
def test_label_maps_follow_crops_and_flips(tmp_path, stored):
    labels = np.random.default_rng(0).integers(0, 2, (6, 3, 4), np.uint8).repeat(8, 1).repeat(8, 2)
    if stored == "arrays":
        np.savez(tmp_path / "set.npz", x=labels * 200, y=labels)
    for index in range(6 if stored == "files" else 0):
        save(tmp_path / "images" / f"{index}.png", labels[index] * 200)
        save(tmp_path / "labels" / f"{index}.png", labels[index])
    model = timlcy.Network([L.Input((1, 24, 32)), L.Conv(2, 1)])._model
    feed = feed_for(model, read_data(tmp_path).to_evaluate, augment=("crop", "flip"))
    first, again, other = (next(feed.batches(6, key=[key]))[1] for key in (1, 1, 2))
    assert ((first.x[:, 0] > 100) == first.labels).mean() > 0.98
    assert (first.labels == labels).mean() < 0.9
    assert np.array_equal(first.x, again.x) and not np.array_equal(first.x, other.x)


def test_brightness_stays_in_range():
    frames = np.full((20, 1, 2, 1), [[100], [250]], np.uint8)
    augmentation.change(["brightness"], frames, np.random.default_rng(0))
    dim, bright = frames.reshape(20, 2).T
    assert 75 <= dim.min() < 90 < 110 < dim.max() <= 125
    assert bright.min() > 185 and bright.max() == 255
