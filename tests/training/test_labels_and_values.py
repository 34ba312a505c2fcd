"""Several labels for an image, and measurements: from a list to a model and its answers."""

import numpy as np
import pytest
from pictures import class_folders, save
from support import assert_close

import timlcy
from timlcy import layers as L
from timlcy._data.data import read_data

MARKS = {"sea": [0, 1, 0], "sun": [1, 1, 0]}


def opened(folder, text, **options):
    for name in "abc":
        save(folder / f"{name}.png", np.zeros((2, 2, 3)))
    (folder / "labels.csv").write_text(text, encoding="utf-8")
    data = read_data(folder, hold_out=0, **options)
    return data.train.task, dict(zip(data.classes, data.train.targets.T.tolist()))


@pytest.mark.parametrize(
    "text, options",
    [
        ("a.png,sun\nb.png,sea;sun\nc.png,\n", {}),
        ("file;tags\na.png;sun\nb.png;sea | Sun\nc.png;\n", {}),
        ("file,labels\na.png,['sun']\nb.png,\"['sea', 'sun']\"\nc.png,[]\n", {}),
        ("file,sea,sun\na.png,0,1\nb.png,1,1\nc.png,0,0\n", {}),
        (",id,file,sea,sun\n0,7,a.png,0.0,1.0\n1,8,b.png,1.0,1.0\n2,9,c.png,0.0,0.0\n", {}),
        ("file;sea;sun\na.png;;x\nb.png;X;x\nc.png;;\n", {}),
        ("file,sea,sun\na.png,FALSE,TRUE\nb.png,TRUE,TRUE\nc.png,FALSE,FALSE\n", {}),
        ("file,by,sea,sun\na.png,Al,0,1\nb.png,Bo,1,1\nc.png,Al,0,0\n", {"task": "labels"}),
        ("image_name,tags\na,sun\nb,sea sun\nc,\n", {"task": "labels"}),
        ("file,label\na.png,sun\nb.png,sea\nb.png,sun\nc.png,-\n", {"task": "labels"}),
        ("file,label\na.png,sun\nb.png,sea,sun\nc.png\n", {"task": "labels"}),
        (
            "file,label1,label2,by\na.png,sun,,Al\nb.png,sea,sun,Bo\nc.png,,,Al\n",
            {"task": "labels"},
        ),
        ("a.png 1\nb.png 0 1\nc.png -\n", {"task": "labels", "classes": ["sea", "sun"]}),
    ],
)
def test_ways_to_list_several_labels(tmp_path, text, options):
    assert opened(tmp_path, text, **options) == ("labels", MARKS)


@pytest.mark.parametrize(
    "text, options, expected",
    [
        ("file,angle\na.png,0.5\nb.png,-2\nc.png,1e1\n", {}, {"angle": [0.5, -2, 10]}),
        ("a.png;0,5\nb.png;\N{MINUS SIGN}2,125\nc.png;1,5\n", {}, {"value": [0.5, -2.125, 1.5]}),
        ("a.png 12.5%\nb.png 2.5%\n", {}, {"value": [12.5, 2.5]}),
        ("id,file,x,y\n1,a.png,0.5,1\n2,b.png,2,3\n", {}, {"x": [0.5, 2], "y": [1, 3]}),
        ("file,by,age\na.png,Al,31\nb.png,Bo,8\n", {"task": "values"}, {"age": [31, 8]}),
        ("file,width,target\na.png,64,0.5\nb.png,64,1.5\n", {}, {"target": [0.5, 1.5]}),
    ],
)
def test_ways_to_list_measurements(tmp_path, text, options, expected):
    assert opened(tmp_path, text, **options) == ("values", expected)


@pytest.mark.parametrize(
    "text, task, message",
    [
        ("a.png,1.5\nb.png,2 kg\n", "values", "line 2 has '2 kg': expected a number"),
        ("file,x,y\na.png,1.5,2\nb.png,,3\n", None, "line 3 has '': expected a number"),
        ('a.png,"1,234"\nb.png,980\n', "values", "line 1 has '1,234': its comma may mark"),
        ("a.png;1.234\nb.png;2,5\n", "values", "line 2 has '2,5': its comma may mark"),
        ("a.png,50%\nb.png,0.5\n", "values", "all or none a percent sign"),
        ("a.png,0,25\nb.png,1,5\n", "values", "line 1 has a number in a column with no heading"),
        ("file,w\na.png,1\nb.png,1,5\n", "values", "line 3 has a number in a column with no head"),
        ("a.png,1\na.png,2\n", "values", "a.png has two different labels"),
        ("file,x,y\na.png,10,20\nb.png,30,40\n", None, "pass --task labels or --task values"),
        ("file,sea,sun\na.png,0,1\nb.png,-1,1\nc.png,1,0\n", "labels", "0 or 1 under 'sea'"),
        ("file,sun,sun\na.png,0,1\nb.png,1,0\n", None, "two columns of one name"),
        ("file,by,what\na.png,Al,sun\n", "labels", "Head the one that lists"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, text, task, message):
    with pytest.raises(timlcy.Error, match=message):
        opened(tmp_path, text, task=task)


def test_a_list_of_classes_keeps_such_labels_as_names(tmp_path):
    opened(tmp_path, "a.png,1.5\nb.png,2.5\n")
    assert read_data(tmp_path, classes=["2.5", "1.5"]).main.task == "classes"
    with pytest.raises(timlcy.Error, match="needs numbers"):
        read_data(class_folders(tmp_path / "folders", 1), task="values")


@pytest.fixture
def swatches(tmp_path, monkeypatch):
    """Plain colours, and a trunk that reads them."""
    monkeypatch.chdir(tmp_path)
    colours = np.random.default_rng(0).integers(0, 256, (60, 3))
    for index, colour in enumerate(colours):
        save(tmp_path / f"{index}.png", np.tile(colour, (4, 4, 1)))
    layers = [L.Input((3, 4, 4), 128, 1 / 64), L.Conv(48, 1), L.GlobalAveragePool(), L.Linear(5)]
    timlcy.Network(layers, seed=0).save("m.timlcy")
    return colours


def write(headings, rows):
    lines = [f"{index}.png,{','.join(map(str, row))}" for index, row in enumerate(rows)]
    with open("labels.csv", "w") as file:
        print(f"file,{headings}", *lines, sep="\n", file=file)


@pytest.mark.parametrize("more", ["", pytest.param("--unfreeze 1", marks=pytest.mark.slow)])
def test_a_regression_in_any_units(swatches, cli, more):
    truth = np.stack([5000 + 40 * swatches[:, 0], swatches[:, 2] / 1e4], 1)
    write("grams,metres", truth)
    saved = cli(f"finetune m.timlcy --data . --out r.timlcy --list-held-out ../h.csv {more} --json")
    assert all(own["rmse"] < 0.1 * own["baseline"] for own in saved["per_value"].values())
    again = cli("evaluate r.timlcy --data ../h.csv --json")  # Other batches sum in another order.
    assert again["rmse"] == pytest.approx(saved["rmse"], 1e-12)

    net = timlcy.load("r.timlcy")
    said = net.predict(net.preprocess([f"{index}.png" for index in range(60)]))
    assert (net.task, net.classes) == ("values", ["grams", "metres"])
    write("metres,grams", truth[:, ::-1])
    report = cli("evaluate r.timlcy --data . --mistakes ../w.csv --json")
    for column, own in enumerate(report["per_value"].values()):
        errors = (said - truth)[:, column]
        expected = [abs(errors).mean(), np.sqrt(np.square(errors).mean()), truth[:, column].std()]
        np.testing.assert_allclose([own["mae"], own["rmse"], own["baseline"]], expected, 1e-3)
    with open("../w.csv") as file:
        assert file.readline().startswith("file,grams,predicted grams,error of grams,metres")
    [entry] = cli("predict r.timlcy 7.png --json")
    assert entry["values"] == pytest.approx(dict(zip(net.classes, said[7])))
    assert "root mean squared error" in cli("evaluate r.timlcy --data .")
    assert net.embed("7.png").shape == (1, 48)


def test_several_labels(swatches, cli):
    marks, names = swatches > [128, 128, 200], np.array(["red", "green", "blue"])
    write("labels", [[";".join(names[row])] for row in marks])
    saved = cli("finetune m.timlcy --data . --out l.onnx --json")
    assert saved["accuracy"] > 0.9 > 0.75 > saved["baseline"]
    net = timlcy.load("l.onnx")
    assert (net.task, net.classes) == ("labels", ["blue", "green", "red"])
    said = net.predict(net.preprocess([f"{index}.png" for index in range(60)]))[:, ::-1] > 0.5
    report = cli("evaluate l.onnx --data . --mistakes ../w.csv --json")
    hits, true = (said & marks)[:, 2].sum(), marks[:, 2].sum()
    blue = {"precision": hits / said[:, 2].sum(), "recall": hits / true, "count": true}
    assert (report["per_class"]["blue"], report["accuracy"]) == (blue, (said == marks).mean())
    assert_close(report["baseline"], np.maximum(marks.mean(0), 1 - marks.mean(0)).mean())
    with open("../w.csv") as file:
        assert (
            len(list(file)) - 1
            == (said != marks).any(1).sum()
            == round(60 - 60 * report["all_right"])
        )
    assert "all labels right" in cli("evaluate l.onnx --data .")
    for entry, row in zip(cli("predict l.onnx 0.png 1.png 2.png --top 1 --json"), said):
        assert set(entry["labels"]) == set(names[row])


@pytest.mark.slow
def test_a_single_label_and_a_network_of_ones_own(swatches):
    write("labels", [["red" * int(red > 128)] for red in swatches[:, 0]])
    data = read_data(".", task="labels")
    net = timlcy.finetune("m.timlcy", data, epochs=40)
    assert net.classes == ["no red", "red"] and net.evaluate(data.val).accuracy > 0.9

    write("red", swatches[:, :1] / 256)
    data = read_data(".")
    layers = [L.Input((3, 4, 4), 128, 1 / 256), L.GlobalAveragePool(), L.Linear(1)]
    with pytest.raises(timlcy.Error, match="end it in SquaredErrorCost"):
        timlcy.Trainer(timlcy.Network(layers), timlcy.Adam()).fit(data)
    net = timlcy.Network([*layers, L.SquaredErrorCost()], batch_size=48, seed=0)
    timlcy.Trainer(net, timlcy.SGD(0.5, 0.8)).fit(data, epochs=30, validation=False)
    assert (net.task, net.classes) == ("values", ["red"])
    assert net.evaluate(data.val).per_class["red"]["rmse"] < 0.05
