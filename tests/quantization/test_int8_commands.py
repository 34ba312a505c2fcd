"""The commands that make int8 models, and those that take them."""

from pathlib import Path

import numpy as np
import pytest
from pictures import COLOURS, class_folders, noisy

import timlcy
from timlcy import layers as L


@pytest.fixture
def run(tmp_path, monkeypatch, cli):
    """Runs commands beside some photos and m.timlcy, which tells their colours apart."""
    monkeypatch.chdir(tmp_path)
    layers = [L.Input((3, 8, 8), 100, 1 / 64), L.Conv(32, 3), L.BatchNorm(), L.ReLU()]
    layers += [L.Conv(96, 3), L.ReLU(), L.GlobalAveragePool(), L.Linear(3), L.Softmax()]
    net = timlcy.Network(layers, level=3, seed=0)
    timlcy.finetune(net, class_folders(tmp_path / "photos"), epochs=4, threads=1).save("m.timlcy")

    return cli


def stored_types(path):
    store = timlcy.load(path)._model.store
    return {name[:-7]: s.dtype for name, s in store.sources.items() if len(s.shape) > 1}


@pytest.mark.parametrize("out", ["small.timlcy", "small.onnx"])
def test_quantize_reports_what_it_gained_and_lost(run, out):
    report = run(f"quantize m.timlcy {out} --data photos --json")
    before, after = report["before"], report["after"]
    assert (before["size"], after["size"]) == tuple(
        Path(p).stat().st_size for p in ("m.timlcy", out)
    )
    assert after["size"] < 0.3 * before["size"] and after["memory"] < before["memory"] / 2
    assert before["accuracy"] == after["accuracy"] == 1
    errors = [layer["error"] for layer in report["layers"]]
    assert len(errors) == 3 and errors == sorted(errors, reverse=True) and 0 < errors[0] < 0.05
    assert run(f"predict {out} photos/red/0.png --json")[0]["top"][0]["label"] == "red"
    assert run(f"evaluate {out} --data photos --json")["accuracy"] == 1


def test_without_labels_it_says_how_often_the_two_agree(run):
    said = run("quantize m.timlcy small.timlcy --data photos/red")
    assert "agree on 100.0% of their answers for 5 images" in said and "accuracy" not in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "key"), [("{name};photo", "accuracy"), ("{size}.5", None)], ids=["labels", "values"]
)
def test_a_head_for_several_labels_or_measurements_is_quantised(run, cell, key):
    files = [(path, path.parent.name) for path in sorted(Path("photos").glob("*/*"))]
    rows = [f"{path},{cell.format(name=name, size=len(name))}\n" for path, name in files]
    Path("list.csv").write_text("file,label\n" + "".join(rows))
    task = "labels" if key else "values"
    run(f"finetune m.timlcy --data list.csv --epochs 2 --out head.timlcy --task {task}")
    report = run("quantize head.timlcy small.timlcy --data list.csv --json")
    if key:
        assert report["after"][key] == pytest.approx(report["before"][key], abs=0.1)
    else:
        assert report["output_error"] < 0.05
    assert timlcy.load("small.timlcy").task == timlcy.load("head.timlcy").task


def test_a_taught_model_still_knows_what_is_odd_and_is_taught_further(run):
    run("teach m.timlcy --data photos --out t.timlcy")
    run("quantize t.timlcy small.timlcy --data photos")
    frames = [noisy("red"), np.full((8, 8, 3), 255, np.uint8)]
    usual, odd = timlcy.load("small.timlcy").oddness(frames)
    assert usual < 1 < odd and stored_types("small.timlcy")["conv2"] == "int8"
    class_folders(Path("more"), 7, ["red"])
    assert len(timlcy.teach("small.timlcy", "more").classes) == 3


def test_python_gets_what_the_command_prints(run):
    printed = run("quantize m.timlcy small.timlcy --data photos --json")
    report = timlcy.quantize(timlcy.load("m.timlcy"), "photos").report
    assert printed == {"out": "small.timlcy", **report}


@pytest.mark.slow
def test_keep_float_by_count_and_by_name(run):
    report = run("quantize m.timlcy small.timlcy --data photos --keep-float 1 --json")
    assert report["kept_in_float"] == [report["layers"][0]["name"]]
    assert "2 in float: conv1, head1" in run(
        "quantize m.timlcy small.timlcy --data photos --keep-float conv1,head1"
    ).replace("'", "")
    assert stored_types("small.timlcy") == {"conv1": "float32", "conv2": "int8", "head1": "float32"}
    for command in ("inspect", "bench"):
        rows = [line.split() for line in run(f"{command} small.timlcy").splitlines()]
        assert any({"conv1", "float32"} <= set(row) for row in rows)
        assert any({"conv2", "int8"} <= set(row) for row in rows)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("small.h5 --data photos", ".timlcy"),
        ("absent/small.timlcy --data photos", "absent"),
        ("small.timlcy --data nowhere", "nowhere"),
        ("small.timlcy --data photos --keep-float conv7", "conv7"),
        ("small.timlcy --data photos --memory-limit 1KiB", "least"),
    ],
)
def test_a_mistake_writes_nothing(run, line, said):
    assert said in run.fails(f"quantize m.timlcy {line}")
    assert not list(Path().glob("*small*"))


def test_convert_stores_the_weights_in_a_type(run):
    for dtype in ("float16", "int8", "float32"):
        run(f"convert m.timlcy {dtype}.timlcy --dtype {dtype}")
        assert set(stored_types(f"{dtype}.timlcy").values()) == {dtype}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "second"), [("", "int8"), ("--augment", "int8"), ("--unfreeze 1", "float32")]
)
def test_finetune_keeps_in_int8_what_does_not_learn_and_resumes(run, flags, second):
    run("quantize m.timlcy small.timlcy --data photos")
    class_folders(Path("two"), classes=["blue", "green"])
    job = f"finetune small.timlcy --data two --seed 0 --threads 1 {flags}"
    run(f"{job} --epochs 4 --out whole.timlcy")
    types = stored_types("whole.timlcy")
    assert list(types.values()) == ["int8", second, "float32"]
    whole = timlcy.load("whole.timlcy")
    assert [
        whole.classify(noisy(name))[0][0][0] for name in COLOURS if name != "red"
    ] == whole.classes

    def stop(epoch):
        if epoch.epoch == 2:
            raise InterruptedError

    options = {"augment": "augment" in flags, "unfreeze": int("unfreeze" in flags), "seed": 0}
    with pytest.raises(InterruptedError):
        timlcy.finetune(
            "small.timlcy", "two", epochs=4, threads=1, checkpoint="c", callbacks=[stop], **options
        )
    run(f"{job} --epochs 4 --out resumed.timlcy --checkpoint c")
    resumed = timlcy.load("resumed.timlcy")
    assert stored_types("resumed.timlcy") == types
    for name, values in whole.parameters.items():
        np.testing.assert_array_equal(resumed.parameters[name], values, name)

    run("quantize resumed.timlcy again.timlcy --data two")
    assert set(stored_types("again.timlcy").values()) == {"int8"}
    assert run("evaluate again.timlcy --data two --json")["accuracy"] == 1
