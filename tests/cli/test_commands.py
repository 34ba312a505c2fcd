import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pictures import COLOURS, class_folders, label_maps, noisy, small_network
from PIL import Image
from support import REAL, ROOT, needs_real, run_python

import timlcy
from timlcy import _cli
from timlcy._cli import options
from timlcy._support import plots


@pytest.fixture
def shell(cli, tmp_path):
    """Runs commands in a folder that holds m.timlcy and a few photos."""
    class_folders(tmp_path / "photos", size=(12, 16), suffix="jpg")
    small_network(classes=7).save("m.timlcy")
    return cli


def refusal(shell, line):
    """The message of a command that must fail with one line, before any training."""
    message = shell.fails(line)
    assert "epoch" not in shell.err.partition("timlcy: ")[0] and message.count("\n") == 1
    return message


def test_from_photos_to_answers(shell):
    shell("convert m.timlcy m.onnx")
    saved = shell(
        "finetune m.onnx --data photos --out mine.timlcy --resize 10 --epochs 5 --memory-limit 8MiB"
    )
    assert saved == "Saved mine.timlcy: accuracy 1.0000 on 3 held-out images\n"
    assert "held out 3 of its 15 samples" in shell.err
    result = shell("evaluate mine.timlcy --data photos --json")
    assert (result["accuracy"], result["count"], result["classes"]) == (1, 15, list(COLOURS))
    first, second = shell("predict mine.timlcy photos/red/0.jpg ./photos/blue/1.jpg --json")
    assert (first["top"][0]["label"], second["top"][0]["label"]) == ("red", "blue")
    assert second["file"] == "./photos/blue/1.jpg"
    assert sum(entry["score"] for entry in first["top"]) == pytest.approx(1)


@pytest.mark.slow
def test_a_built_in_model_takes_raw_pixels_and_trains_on(shell):
    result = shell("train lenet --data photos --epochs 2 --out a.timlcy --history h.csv --json")
    assert (result["accuracy"], len(result["history"])) == (1, 2)
    assert len(Path("h.csv").read_text().splitlines()) == 3
    frame = noisy("red", (12, 16))
    assert timlcy.load("a.timlcy").predict(frame.transpose(2, 0, 1)[None]).argmax() == 2
    Path("photos/red/0.jpg").rename("photos/blue/wrong.jpg")  # Something left to learn.
    Path("photos/red/1.jpg").rename("photos/green/wrong.jpg")
    shell("train a.timlcy --data photos --epochs 1 --out b.timlcy --freeze conv1")
    a, b = timlcy.load("a.timlcy").parameters, timlcy.load("b.timlcy").parameters
    assert (a["conv1.weight"] == b["conv1.weight"]).all()
    assert (a["conv2.weight"] != b["conv2.weight"]).any()


def test_a_job_that_saved_over_its_own_start_is_still_that_job(shell):
    line = "train m.timlcy --data photos --epochs 1 --out m.timlcy --overwrite --checkpoint run"
    small_network().save("m.timlcy")
    shell(line)
    first = Path("m.timlcy").read_bytes()
    shell(line)
    assert Path("m.timlcy").read_bytes() == first


@pytest.mark.slow
def test_label_maps(shell):
    label_maps(Path("road"), 10, (16, 16), void=2)
    shell("train scene --data road --ignore-label 2 --epochs 30 --rate 0.01 --out road.timlcy")
    result = shell("evaluate road.timlcy --data road --json")
    assert result["accuracy"] > 0.9 and result["mean_iou"] > 0.8 and result["count"] == 10
    Image.open("road/images/5.png").resize((64, 48)).save("5.png")
    entry, namesake = shell("predict road.timlcy 5.png road/images/5.png --out maps --json")
    assert (entry["labels"], namesake["labels"]) == ("maps/5.labels.png", "maps/5.2.labels.png")
    labels, overlay = (np.asarray(Image.open(entry[kind])) for kind in ("labels", "overlay"))
    assert (labels.shape, overlay.shape) == ((48, 64), (48, 64, 3))
    assert (labels[24, 4], labels[24, 60]) == (0, 1)


def test_predict_goes_on_past_a_damaged_image(shell):
    Path("photos/red/2.jpg").write_bytes(b"")
    entries = shell("predict m.timlcy photos/red --json", status=1)
    assert [len(entry["top"]) for entry in entries] == [5, 5, 0, 5, 5]
    assert isinstance(entries[0]["top"][0]["label"], int)
    assert "photos/red/2.jpg" in shell.err and "1 of 5 images" in shell.err


def test_options_may_stand_between_images(shell):
    first, second = "photos/red/0.jpg", "photos/blue/1.jpg"
    expected = shell(f"predict m.timlcy {first} {second} --top 2 --json")
    assert shell(f"predict m.timlcy {first} --top 2 {second} --json") == expected
    for line in (f"predict m.timlcy {first} --tpo 2", f"inspect m.timlcy {first}"):
        with pytest.raises(SystemExit, match="2"):
            shell(line)


def test_a_batch_axis_in_the_input_shape_is_named(shell):
    Path("n.prototxt").write_text(
        "input: 'x' input_shape { dim: [1, 3, 8, 8] } layer { type: 'Pooling' bottom: 'x' "
        "top: 'y' pooling_param { kernel_size: 2 } }"
    )
    for model in ("m.timlcy", "n.prototxt"):
        shell(f"inspect {model} --input-shape 1,3,16,16", status=1)
        assert "without the batch axis, as in (3, 16, 16)" in shell.err


def test_convert_records_what_predict_needs(shell):
    Path("names.txt").write_text("\n".join("abcdefg"))
    flags = "--mean 120,110,100 --std 50 --bgr --resize 12 --crop 8 --classes names.txt"
    expected = shell(f"predict m.timlcy photos/red/0.jpg {flags} --json")[0]["top"]
    for name in ("c.timlcy", "c.onnx"):
        shell(f"convert m.timlcy {name} {flags}")
        found = shell(f"predict {name} photos/red/0.jpg --json")[0]["top"]
        assert found == [
            entry | {"score": pytest.approx(entry["score"], 1e-3)} for entry in expected
        ]
    recorded = shell("inspect c.timlcy --json")["preprocessing"]
    assert recorded == {
        "bgr": True,
        "resize": 12,
        "crop": [8, 8],
        "mean": [100, 110, 120],
        "scale": [0.02],
    }


def test_inspect_gives_limits_that_can_be_met(shell):
    report = shell("inspect m.timlcy --json")
    assert [layer["kind"] for layer in report["layers"]][:2] == ["Input", "Conv"]
    nets = [timlcy.load("m.timlcy", level=level) for level in (1, 2, 3)]
    timlcy.Trainer(nets[0], timlcy.Adam())
    assert [plan["total"] for plan in report["levels"]] == [net.memory.total for net in nets]
    least = report["levels"][2]["least_limit"]
    assert "least limit" in shell(f"inspect m.timlcy --memory-limit {least}")
    assert "limit" in refusal(shell, f"inspect m.timlcy --memory-limit {least - 1}")


def test_bench_accounts_for_the_work(shell):
    report = shell("bench m.timlcy --repeats 2 --json")
    assert report["multiply_adds"] == 6 * 6 * 4 * 27 + 144 * 7
    assert report["machine"]["kernels"] == shell("info --json")["kernels"] == timlcy.isa()
    assert "conv1" in shell("bench m.timlcy --repeats 1")


@pytest.mark.slow
def test_demo(shell):
    said = shell("demo")
    assert float(said.partition("Held-out accuracy: ")[2].split()[0]) > 0.95
    assert all(f"\n{level}: " in said for level in (1, 2, 3))


@pytest.mark.slow
def test_plots_keep_names_as_text(shell):
    pytest.importorskip("matplotlib")
    Path("photos/red").rename(r"photos/$\frac$ 5")
    shell("finetune m.timlcy --data photos --out a.timlcy --epochs 2 --plot history.png")
    shell("evaluate a.timlcy --data photos --plot confusion.svg")
    shell("inspect a.timlcy --plot pool.png")
    assert r"\frac" in Path("confusion.svg").read_text()
    assert all(np.asarray(Image.open(name)).std() > 10 for name in ("history.png", "pool.png"))


@pytest.mark.parametrize(
    "line, message",
    [
        ("train lenet --data photos --out absent/a.timlcy", "cannot write absent/a.timlcy"),
        ("finetune m.timlcy --data photos --out a.pt", "ending in .timlcy or .onnx"),
        ("finetune m.timlcy --data photos --out a.timlcy --history photos", "It is a folder"),
        ("finetune m.timlcy --data photos --out a.timlcy --plot a.txt", "ending in .png"),
        ("finetune m.timlcy --data photos --out a.onnx --checkpoint a.onnx", "its own file"),
        ("finetune m.timlcy --data photos/red --out a.timlcy", "nothing gives their classes"),
        ("finetune lenet --data photos --out a.timlcy", "no trained weights"),
        ("finetune m.timlcy --data photos --out a.timlcy --std 0.229,0.224,0.225", "0..1 scale"),
        ("train lenet5 --data photos --out a.timlcy", "lenet, cifar10_quick"),
        ("train lenet --data photos --out a.timlcy --epochs 0", "epochs must be"),
        ("train lenet --data photos --out a.timlcy --batch-size 0", "batch"),
        ("train lenet --data photos --out a.timlcy --memory-limit lots", "64MiB"),
        ("train scene --data photos --out a.timlcy", "one label for each image"),
        ("train m.timlcy --data photos --out a.timlcy", "timlcy finetune"),
        ("evaluate absent.onnx --data photos", "cannot read absent.onnx"),
        ("predict m.timlcy absent.jpg", "absent.jpg: No such file"),
        ("predict m.timlcy photos --classes photos/red/0.jpg", "not UTF-8"),
    ],
)
def test_mistakes_get_one_message_before_any_work(shell, line, message):
    assert message in refusal(shell, line)


def test_a_missing_matplotlib_is_found_before_training(shell, monkeypatch):
    monkeypatch.setattr(plots, "find_spec", lambda name: None)
    assert "pip install matplotlib" in refusal(
        shell, "train lenet --data photos --out a.timlcy --plot a.png"
    )


@pytest.mark.slow
def test_help_and_the_manual_know_everything(capsys):
    assert options.BUILT_IN.split(", ") == list(timlcy.models.NAMES)
    manual = (ROOT / "docs" / "commands.md").read_text()
    parser = _cli._parser()
    for name, command in parser._subparsers._group_actions[0].choices.items():
        assert f"## {name}" in manual
        for flag in command._option_string_actions.keys() - {"-h"}:
            assert f"`{flag}" in manual
        for example in command.epilog.replace("\\\n", "").replace("|\n", "|").splitlines()[1:]:
            words = example.partition("timlcy ")[2].partition(">")[0].partition("|")[0].split()
            assert parser.parse_args(words).command == name


@pytest.mark.slow
def test_help_loads_neither_numpy_nor_kernels():
    code = """
        import contextlib, sys
        from timlcy._cli import main
        for line in (["--help"], ["train", "--help"], ["--version"]):
            with contextlib.suppress(SystemExit):
                main(line)
        assert not {"numpy", "timlcy._kernels"} & sys.modules.keys()
    """
    assert run_python(code).endswith(f"timlcy {timlcy.__version__}\n")


@pytest.mark.slow
def test_a_closed_pipe_is_quiet(shell):
    command = [sys.executable, "-m", "timlcy", "inspect", "m.timlcy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@needs_real
@pytest.mark.slow
@pytest.mark.parametrize(
    "model, flags, data, correct",
    [
        (
            "onnx/squeezenet_fp16.onnx",
            "--mean 123,117,104 --bgr --resize 256 --crop 224",
            "photos",
            37,
        ),
        ("onnx/mnist_8.onnx", "--std 255", "mnist", 9890),
        (
            "caffe/cifar10_quick_v1.prototxt",
            "--mean mean.binaryproto --weights c.caffemodel",
            "cifar10",
            944,
        ),
    ],
)
def test_published_scores(shell, model, flags, data, correct):
    shutil.copy(REAL / "caffe" / "cifar10_mean.binaryproto", "mean.binaryproto")
    shutil.copy(REAL / "caffe" / "cifar10_quick_v1.caffemodel", "c.caffemodel")
    shell(f"convert {flags}", REAL / model, "converted.timlcy")
    result = shell("evaluate converted.timlcy --json --data", REAL / "data" / data)
    assert abs(result["accuracy"] * result["count"] - correct) < 2.5


@needs_real
@pytest.mark.slow
def test_a_caffe_solver_runs_its_own_number_of_steps(shell):
    definitions = REAL / "caffe" / "definitions"
    shutil.copy(definitions / "lenet_train_test.prototxt", ".")
    solver = (definitions / "lenet_solver.prototxt").read_text()
    Path("solver.prototxt").write_text(solver.replace("max_iter: 10000", "max_iter: 170"))
    result = shell("train solver.prototxt --out a.timlcy --json --data", REAL / "data" / "mnist")
    assert result["accuracy"] > 0.9
    assert result["history"][-1]["rate"] == pytest.approx(0.01 * (1 + 1e-4 * 169) ** -0.75)


def test_a_title_in_a_class_list_shifts_no_name_unseen(shell):
    names = [f"kind {letter}" for letter in "abcdefg"]
    Path("names.txt").write_text("\n".join(names))
    shell("convert m.timlcy named.timlcy --classes names.txt")
    Path("photos/labels.csv").write_text("red/0.jpg,1\nblue/0.jpg,6\n")
    Path("photos/classes.txt").write_text("\n".join(["Our stock", *names]))
    assert "8 names, from 'Our stock'" in refusal(shell, "evaluate named.timlcy --data photos")
    message = refusal(shell, "finetune m.timlcy --data photos --out new.timlcy --epochs 1")
    assert "its first line, 'Our stock', is a title" in message


def test_mistakes_that_would_waste_a_run(shell):
    assert "cannot write" in refusal(shell, "demo --out nowhere/m.timlcy")
    line = "--data photos --out new.timlcy"
    assert "--input-shape 3,28,32" in refusal(shell, f"train lenet {line} --input-shape 28,32,3")
    Path("net.prototxt").write_text(
        'input: "x" input_shape { dim: [1, 3, 8, 8] } layer { name: "y" type: "InnerProduct" '
        'bottom: "x" top: "y" inner_product_param { num_output: 10 } }'
    )
    assert "num_output to 3" in refusal(shell, f"train net.prototxt {line}")


@pytest.mark.slow
def test_names_in_an_ascii_locale(shell, monkeypatch):
    Path("names.txt").write_text("\n".join("猫éñüßøå"), "utf-8")
    shutil.copy("photos/red/0.jpg", os.fsdecode("é.jpg".encode()))
    for name, value in [("LC_ALL", "C"), ("PYTHONUTF8", "0")]:
        monkeypatch.setenv(name, value)
    line = [sys.executable, "-m", "timlcy", "predict", "m.timlcy", "é.jpg".encode(), "--top", "7"]
    text = subprocess.check_output([*line, "--classes", "names.txt"]).decode()
    assert text.startswith("é.jpg\n") and "猫" in text
    assert json.loads(subprocess.check_output([*line, "--json"]))[0]["file"] == "é.jpg"
