"""`inspect --data` finds how a model takes its pixels."""

import numpy as np
import pytest
from support import real

import timlcy
from timlcy import layers as L

Image = pytest.importorskip("PIL.Image")
COLOURS = np.array([[200, 60, 40], [40, 60, 200], [150, 150, 150], [220, 220, 220], [90, 90, 90]])
MEAN, STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])


def save(folder, taken, labels=range(5)):
    """A model that names the nearest of these colours, and a photo of each of `COLOURS`."""
    net = timlcy.Network([L.Input((3, 4, 4)), L.GlobalAveragePool(), L.Linear(5), L.SoftmaxCost()])
    sharpness = 10 / np.square(taken - taken.mean(0)).sum(1).mean()
    net.parameters["linear1.weight"] = 2 * sharpness * taken
    net.parameters["linear1.bias"] = -sharpness * np.square(taken).sum(1)
    net._model.scaling_basis = "unknown"
    net.save("model.timlcy")
    for label, colour in zip(labels, COLOURS):
        (folder / "photos" / str(label)).mkdir(parents=True)
        Image.new("RGB", (6, 6), tuple(colour.tolist())).save(f"photos/{label}/a.png")


@pytest.mark.parametrize(
    "options, taken",
    [
        ("--preprocess tf", COLOURS / 127.5 - 1),
        ("--preprocess torch", (COLOURS - MEAN) / STD),
        ("--preprocess caffe", (COLOURS - np.array([123, 117, 104]))[:, ::-1]),
        ("--std 255", COLOURS / 255),
        ("--preprocess raw --bgr", COLOURS[:, ::-1]),
    ],
)
def test_it_names_options_that_then_work(cli, tmp_path, options, taken):
    save(tmp_path, taken)
    assert cli("inspect model.timlcy --data photos").endswith(f"Best: {options}\n")
    assert cli(f"evaluate model.timlcy --data photos --json {options}")["accuracy"] == 1


def test_it_names_none_where_none_beats_chance(cli, tmp_path):
    save(tmp_path, np.float32([[1, 0, 0]] + 4 * [[1e3, 0, 0]]))
    assert cli("inspect model.timlcy --data photos --json")["recipes"]["best"] is None
    assert "--data DIR finds it" in cli("inspect model.timlcy")


@pytest.mark.slow
def test_mobilenet_takes_minus_1_to_1_and_has_a_background(cli, monkeypatch):
    monkeypatch.setattr("timlcy._reports.recipes._PHOTOS", 12)
    model, photos = real("quantized/tflite/mobilenet_v2_float.tflite"), real("data/photos")
    found = cli("inspect --json --threads 1", model, "--data", photos)["recipes"]
    assert (found["best"], found["background_first"]) == ("--preprocess tf", True)
