import csv
import shutil

import numpy as np
import pytest
from pictures import class_folders, label_maps, noisy, save, small_network
from support import assert_close

import timlcy
from timlcy import layers as L
from timlcy._data.data import read_data
from timlcy._training.options import Options


@pytest.fixture
def run(cli):
    small_network(classes=7).save("m.timlcy")
    return cli


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def by_colour(classes, path="colours.timlcy"):
    net = timlcy.Network([L.Input((3, 8, 8)), L.GlobalAveragePool()], level=3)
    net.classes = classes
    net.save(path)


def test_each_class_the_baseline_and_the_mistakes(run, tmp_path):
    by_colour(["=good", "green", "bad"])
    for index, colour in enumerate(["red"] * 3 + ["blue", "green"]):
        save(tmp_path / "parts" / "=good" / f"{index}.png", noisy(colour, seed=index))
    (tmp_path / "parts" / "=good" / "2b.png").write_bytes(b"no image")
    save(tmp_path / "parts" / "bad" / "0.png", noisy("blue"))
    report = run("evaluate colours.timlcy --data parts --batch-size 4 --mistakes w.csv --json")
    assert (report["accuracy"], report["baseline"], report["trained_on"]) == (4 / 6, 5 / 6, 0)
    assert report["per_class"] == {
        "=good": {"precision": 1, "recall": 3 / 5, "count": 5},
        "green": {"precision": 0, "recall": 0, "count": 0},
        "bad": {"precision": 1 / 2, "recall": 1, "count": 1},
    }
    assert "no better than always giving the commonest answer, which scores 0.8333" in run.err
    assert [row[:3] for row in rows_of("w.csv")] == [
        ["file", "label", "predicted"],
        [str(tmp_path / "parts/=good/3.png"), "'=good", "bad"],
        [str(tmp_path / "parts/=good/4.png"), "'=good", "green"],
    ]
    assert timlcy.open_data("w.csv").classes == ["=good"]
    text = run("evaluate colours.timlcy --data parts")
    assert "baseline  0.8333" in text and "bad       0.5000  1.0000      1" in text


def test_each_class_of_a_mask(run, tmp_path):
    label_maps(tmp_path / "maps", count=1, void=9)  # Three columns of 0, and nine of 1.
    net = timlcy.Network([L.Input((3, 8, 12)), L.Conv(2, 1), L.Softmax()], level=3)
    net.parameters["conv1.weight"], net.parameters["conv1.bias"] = np.zeros((2, 3, 1, 1)), [1, 0]
    net.save("left.timlcy")
    report = run("evaluate left.timlcy --data maps --ignore-label 9 --mistakes w.csv --json")
    assert report["per_class"]["0"] == {"precision": 0.25, "recall": 1, "count": 21, "iou": 0.25}
    assert (report["per_class"]["1"]["iou"], report["baseline"]) == (0, 0.75)
    assert rows_of("w.csv")[1][1:] == ["0.25", "1"]
    data = read_data("maps", ignore_label=9)
    balanced = Options(preprocessing={}, balance=True)
    assert_close(balanced.class_weights(net._model, data.train), [2, 2 / 3])


@pytest.mark.parametrize(
    "command, out",
    [("train", "a.timlcy"), ("finetune", "a.onnx"), ("finetune --unfreeze 1", "a.timlcy")],
)
def test_images_that_were_trained_on_are_known_again(run, tmp_path, command, out):
    small_network().save("m.timlcy")
    class_folders(tmp_path / "photos")
    run(f"{command} m.timlcy --data photos --epochs 1 --out {out} --list-held-out held.csv")
    assert "the commonest answer" in run.err and "scores 0.5000" in run.err
    report = run(f"evaluate {out} --data held.csv --json")
    assert (report["count"], report["trained_on"]) == (4, 0) and "learnt" not in run.err
    shutil.move("photos", "renamed")
    assert run(f"evaluate {out} --data renamed --json")["trained_on"] == 11
    assert "has learnt from 11 of these 15 images" in run.err


def test_a_sample_stands_for_many_images(run, monkeypatch):
    for name in ("_MOST_LISTED", "_SAMPLE"):
        monkeypatch.setattr(f"timlcy._data.provenance.{name}", 10)
    images = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), np.uint8)
    np.savez("a.npz", images=images[:20], labels=np.arange(20) % 3)
    np.savez("b.npz", images=images[10:], labels=np.arange(20) % 3)
    saved = run("train lenet --data a.npz --hold-out 0 --epochs 1 --out a.timlcy --json")
    assert (saved["count"], saved["accuracy"]) == (0, None)
    run("convert a.timlcy half.timlcy --dtype float16")
    assert 6 <= run("evaluate half.timlcy --data b.npz --json")["trained_on"] <= 14
    assert "has learnt from about " in run.err
    run("teach a.timlcy --data b.npz --out b.timlcy --forget")
    assert run("inspect b.timlcy --json")["taught_images"] == 20
    assert run("evaluate b.timlcy --data a.npz --json")["trained_on"] == 10
    assert "from 10 of these 20" in run.err


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train --rate 0.01", "finetune"])
def test_balance_lets_a_rare_class_win_what_it_shares(run, command):
    """Red is 5 of the 15 good parts, and both bad ones."""
    images = np.array([noisy("blue")] * 10 + [noisy("red")] * 7)
    np.savez("parts.npz", images=images, labels=["good"] * 15 + ["bad"] * 2)
    layers = [L.Input((3, 8, 8), 128, 1 / 64), L.GlobalAveragePool(), L.Conv(64, 1), L.ReLU()]
    timlcy.Network([*layers, L.Linear(2), L.SoftmaxCost()], seed=0).save("m.timlcy")
    options = "--data parts.npz --hold-out 0 --epochs 25 --batch-size 17"
    for balance_option, recall in (("", 0), ("--balance", 1)):
        run(f"{command} m.timlcy {options} --out a.timlcy {balance_option}")
        report = run("evaluate a.timlcy --data parts.npz --json")
        assert report["per_class"]["bad"]["recall"] == recall
