"""Commands neither lose a file to another of its name, nor pass a name's control codes on."""

import json
import os
from argparse import Namespace
from xml.etree import ElementTree

import numpy as np
import pytest
from pictures import class_folders, noisy, save

import timlcy
from timlcy import layers as L
from timlcy._cli import main, overwriting
from timlcy._data.data import read_data
from timlcy._support import plots
from timlcy._support.text import printable

ODD = "a\x1b[2J\x9b\r\u202e$_$"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_image_gets_its_own_map_and_stays(tmp_path, capsys):
    timlcy.Network([L.Input((3, 8, 8)), L.Conv(2, 1), L.SoftmaxCost()], seed=0).save("m.timlcy")
    names = [
        "x/s.png",
        "y/s.png",
        "y/S.bmp",
        "z/s.2.png",
        "t.png",
        "t.labels.png",
        "n" * 250 + ".png",
    ]
    before = [save(tmp_path / name, noisy("red")).read_bytes() for name in names]
    assert main(["predict", "m.timlcy", *names, "--json"]) == 0
    written = [entry["labels"] for entry in json.loads(capsys.readouterr().out)]
    assert written[:5] == [f"{name}.labels.png" for name in ("s", "s.3", "S.4", "s.2", "t.2")]
    assert all(map(os.path.exists, written))
    assert [(tmp_path / name).read_bytes() for name in names] == before


@pytest.mark.parametrize(
    "options, message",
    [
        ("--history list.csv", "would replace list.csv, which is the data"),
        ("--history link.csv", "which is the data"),
        ("--classes c.txt --history ./c.txt", "which is the list of classes"),
        ("--history m.timlcy", "which is the model"),
        ("--history new.png --plot ./new.png", "--history and --plot are both"),
    ],
)
def test_no_output_replaces_another_file_of_the_command(tmp_path, capsys, options, message):
    for name in ("list.csv", "c.txt", "m.timlcy"):
        (tmp_path / name).write_text("mine")
    (tmp_path / "link.csv").symlink_to("list.csv")
    assert main(f"finetune m.timlcy --data list.csv --out o.timlcy {options}".split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["labels.csv", "classes.txt", "a.png"])
def test_no_output_replaces_a_file_in_the_folder_of_data(tmp_path, name):
    save(tmp_path / "a.png", noisy("red"))
    for file, text in [("labels.csv", "a.png,0"), ("classes.txt", "red"), ("earlier.csv", "1,2")]:
        (tmp_path / file).write_text(text)
    data = read_data(tmp_path)
    overwriting.check_data(Namespace(history="earlier.csv"), data.files())
    with pytest.raises(timlcy.Error, match="part of the data"):
        overwriting.check_data(Namespace(history=name), data.files())


@pytest.mark.parametrize(
    "line",
    [
        "predict m.timlcy in",
        "evaluate m.timlcy --data in",
        "inspect m.timlcy --level 3",
        "inspect {}.onnx",
        "convert m.timlcy {}.timlcy",
        "info {}",
    ],
)
def test_control_characters_are_shown_escaped(tmp_path, capsys, line):
    layers = [L.Input((3, 8, 8)), L.Linear(3, name=ODD), L.SoftmaxCost()]
    timlcy.Network(layers, seed=0).save("m.timlcy")
    (class_folders(tmp_path / "in", 1) / "red" / f"{ODD}.png").touch()
    with pytest.raises(SystemExit):
        raise SystemExit(main(line.format(ODD).split(" ")))
    printed = "".join(capsys.readouterr())
    assert r"a\x1b[2J\x9b\r\u202e" in printed and printed.replace("\n", "").isprintable()


def test_the_library_escapes_its_errors_and_remarks(tmp_path, caplog):
    class_folders(tmp_path / ODD / "train", 1)
    (tmp_path / ODD / "test").mkdir()
    (tmp_path / ODD / "test" / "1.png").touch()
    timlcy.open_data(tmp_path / ODD)
    with pytest.raises(timlcy.Error) as caught:
        timlcy.open_data(tmp_path / ODD / "test")
    assert all(
        r"\x1b" in text and text.isprintable() for text in [*caplog.messages, str(caught.value)]
    )
    assert caplog.messages


def test_writing_of_any_language_is_left_alone():
    text = "crème\u00a0猫\u3000می\u200cرود 👩\u200d🔬"
    assert printable(text + "\n\udcff") == text + r"\n\udcff"


@pytest.mark.slow
def test_plots_hold_names_as_text():
    pytest.importorskip("matplotlib")
    names = [ODD, "\0\udcff$\\frac$"]
    plots.confusion(np.eye(2, dtype=int), names, "".join(names), "confusion.svg")
    plots.pool([(name, 0, 4096, 0, 0) for name in names], "".join(names), "pool.svg")
    for name in ("confusion.svg", "pool.svg"):
        assert ElementTree.parse(name).getroot().tag.endswith("svg")
