"""No command destroys lessons or its source model, unless it is given --overwrite."""

import shutil
import threading
from pathlib import Path

import pytest
from pictures import class_folders, small_network

import timlcy
from timlcy._support.lock import locked


@pytest.fixture(autouse=True)
def _files(cli):
    small_network().save("base.timlcy")
    timlcy.load("base.timlcy").save("base.onnx")
    class_folders(Path("monday"), classes=["blue", "red"])
    class_folders(Path("tuesday"), classes=["green"])
    class_folders(Path("other"), seed=9)
    cli("teach base.timlcy --data monday --out mine.timlcy")


@pytest.mark.parametrize(
    ("line", "target"),
    [
        ("teach base.timlcy --data tuesday --out", "mine.timlcy"),
        ("finetune base.timlcy --data other --epochs 1 --out", "mine.timlcy"),
        ("train base.timlcy --data other --epochs 1 --out", "mine.timlcy"),
        ("convert base.timlcy", "mine.timlcy"),
        ("demo --samples 8 --out", "mine.timlcy"),
        ("teach base.timlcy --data tuesday --out", "base.timlcy"),
        ("train base.timlcy --data other --epochs 1 --out", "base.timlcy"),
        ("finetune base.onnx --data other --epochs 1 --out", "base.onnx"),
        ("convert base.timlcy --dtype int8", "base.timlcy"),
        ("quantize base.timlcy --data other", "base.timlcy"),
    ],
)
def test_a_loss_needs_overwrite(cli, line, target):
    before = Path(target).read_bytes()
    assert "--overwrite" in cli.fails(line, target)
    assert Path(target).read_bytes() == before
    cli(line, target, "--overwrite")
    assert Path(target).read_bytes() != before


def test_a_result_that_keeps_the_lessons_needs_no_option(cli):
    shutil.copytree("tuesday/green", "monday/green")
    cli("teach base.timlcy --data monday --out mine.timlcy")
    for _ in range(2):
        cli("teach mine.timlcy --data other --out more.timlcy")
    cli("convert more.timlcy mine.timlcy")
    cli("convert mine.timlcy mine.timlcy")
    assert cli("teach mine.timlcy --data tuesday --out mine.timlcy --json")["images"] == [10] * 3


def test_a_correction_is_a_lesson_too(cli):
    shutil.copy("monday/red/0.png", "monday/blue/red.png")
    shutil.copy("mine.timlcy", "old.timlcy")
    cli("teach mine.timlcy --data monday/blue/red.png --out mine.timlcy")
    assert "1 image(s)" in cli.fails("teach old.timlcy --data tuesday --out mine.timlcy")


def test_no_other_output_replaces_a_taught_model(cli):
    assert "a taught model" in cli.fails("evaluate base.timlcy --data other --mistakes mine.timlcy")


def test_a_lesson_waits_for_one_that_is_under_way(cli):
    line = "teach mine.timlcy --data tuesday --out mine.timlcy"
    with locked("mine.timlcy"):
        (second := threading.Thread(target=cli, args=[line])).start()
        second.join(0.3)
        assert second.is_alive()
        class_folders(Path("more"), classes=["red"], seed=20)
        Path("more/red").rename("pink")
        timlcy.teach("mine.timlcy", "pink").save("mine.timlcy")
    second.join()
    assert timlcy.load("mine.timlcy").classes == ["blue", "green", "pink", "red"]
    assert not list(Path().glob(".*.lock"))
