"""Other people's files give their stored outputs, as closely as LiteRT's own fast kernels do."""

import json

import numpy as np
import pytest
from box_reference import assert_same_boxes, in_picture, iou
from support import assert_close, real, run_python
from tflite_support import litert, run

import timlcy
from timlcy._cli import main
from timlcy._planning.lowering import layer_types
from timlcy.tflite import Interpreter

SMALL = ["resnet8_float", "resnet8_int8", "kws_int8", "kws_dynamic", "micro_speech_int8"]
LARGE = [
    *("vww_96_float", "vww_96_int8", "mcunet_vww_int8", "blazeface_fp16", "selfie_fp16"),
    *("mobilenet_v2_float", "mobilenet_v2_int8", "mobilenet_v2_uint8", "deeplab_uint8"),
    *("movenet_int8", "ssd_mobilenet_v1_uint8"),
]


def path_of(name):
    return real(f"quantized/tflite/{name}.tflite")


def stored(name):
    """The input, the outputs as real numbers, and what is known of those."""
    cases = json.loads(real("quantized/cases.json").read_text())
    (outputs,) = (case["outputs"] for case in cases if case["name"] == name)
    arrays = np.load(real(f"quantized/expected/{name}.npz"))
    values = [
        (arrays[f"output_{index}"].astype(float) - output.get("zero_point", 0))
        * output.get("scale", 1)
        for index, output in enumerate(outputs)
    ]
    return arrays["input"], values, outputs


def spread(output, measure):
    return max(peer[measure] for name, peer in output["spread"].items() if "litert" in name)


def assert_as_stored(name, found, expected, outputs):
    assert [y.shape for y in found] == [y.shape for y in expected]
    ours, theirs, output = found[0], expected[0], outputs[0]
    if name.startswith("ssd"):  # Scores tie, so boxes swap places.
        rows = list(zip(*(y[0] for y in found[:3])))
        assert found[3] == expected[3]
        for box, label, score in list(zip(*(y[0] for y in expected[:3])))[:5]:
            assert any(
                c == label and iou(b, box) > 0.9 and abs(s - score) < 0.03 for b, c, s in rows
            )
    elif name.startswith("movenet"):
        sure = theirs[..., 2] > 0.5
        assert sure.sum() >= 3 and np.abs(ours - theirs)[sure][:, :2].max() <= 0.035
    elif name.startswith("deeplab"):
        assert (ours != theirs).mean() <= 2 * spread(output, "differing")
    elif name == "kws_dynamic":
        assert np.linalg.norm(ours - theirs) <= spread(output, "l2") * np.linalg.norm(theirs)
    elif step := output.get("scale", output.get("step")):
        assert np.rint(np.abs(ours - theirs).max() / step) <= spread(output, "steps_worst")
    else:
        for ours, theirs in zip(found, expected):
            assert_close(ours, theirs, 2e-4)


@pytest.mark.parametrize("name", SMALL + [pytest.param(n, marks=pytest.mark.slow) for n in LARGE])
def test_the_stored_outputs_come_from_the_file_and_from_a_copy(name, tmp_path):
    (x, expected, outputs), net = stored(name), timlcy.load(path_of(name))
    found = y if isinstance(y := net.predict(x), tuple) else (y,)
    assert_as_stored(name, found, expected, outputs)
    assert net.output_shapes == [y.shape[1:] for y in expected]

    net.save(copy := tmp_path / "copy.timlcy")
    again = timlcy.load(copy)
    np.testing.assert_equal(again.predict(x), y)
    assert (again.task, again.classes) == (net.task, net.classes)
    # A copy describes each layer in JSON, which counts in the smallest files.
    assert copy.stat().st_size <= 1.02 * path_of(name).stat().st_size + 2**15


@pytest.mark.parametrize(
    "name",
    ["resnet8_int8", "kws_int8"]
    + [
        pytest.param(n, marks=pytest.mark.slow)
        for n in ("vww_96_int8", "mobilenet_v2_int8", "mobilenet_v2_uint8")
    ],
)
def test_classifiers_run_on_integers_with_one_transpose(name):
    net = timlcy.load(path_of(name))
    kinds = {name: type(layer).__name__ for name, layer in net.layers.items()}
    types = layer_types(net._model.graph, net._session._machine)
    assert [kinds[name] for name in kinds if types[name] != "int8"] == ["Softmax"]
    assert [place for place, kind in enumerate(kinds.values()) if kind == "Transpose"] == [1]


@pytest.mark.slow
def test_mobilenet_names_the_photos_in_five_mebibytes():
    net = timlcy.load(path_of("mobilenet_v2_int8"), memory_limit="5MiB")
    photos = sorted(real("data/photos").glob("*.JPEG"))
    truths = [net.classes[int(photo.name[:3]) + 1] for photo in photos]
    right = [best[0][0] == truth for best, truth in zip(net.classify(photos), truths)]
    assert len(right) == 52 and sum(right) >= 45
    assert net.memory.total <= 5 * 2**20


@pytest.mark.slow
def test_resnet8_keeps_its_accuracy():
    result = timlcy.load(path_of("resnet8_int8")).evaluate(timlcy.open_data(real("data/cifar10")))
    assert result.count == 1300 and round(result.accuracy * 1300) >= 961


@pytest.mark.slow
def test_the_ssd_detects_what_litert_lists():
    Image = pytest.importorskip("PIL.Image")
    path, photo = path_of("ssd_mobilenet_v1_uint8"), Image.open(real("detection/photos/dog.jpg"))
    net, x = timlcy.load(path), np.asarray(photo.resize((300, 300), Image.BILINEAR))[None]
    (found,) = net.detect(photo)
    for oracle in Interpreter(path), litert(path.read_bytes()):
        boxes, classes, scores = (y[0] for y in run(oracle, x)[:3])
        rows = [
            [net.classes[int(c)], s, *b[[1, 0, 3, 2]]] for b, c, s in zip(boxes, classes, scores)
        ]
        expected = in_picture(rows, (1 / photo.width, 1 / photo.height), (0, 0), photo.size[::-1])
        if isinstance(oracle, Interpreter):
            assert_same_boxes(found, expected)
        for label, score, *box in (row for row in expected if row[1] >= 0.5):
            assert any(ours.label == label and iou(ours.box, box) > 0.85 for ours in found), score
    assert {"bicycle", "car"} <= {ours.label for ours in found[:3]}


@pytest.mark.slow
def test_loading_needs_neither_protobuf_nor_a_temporary_file():
    code = """
        import sys, timlcy
        from timlcy._storage import spill
        net = timlcy.load(sys.argv[1])
        print(net._model.store.resident, spill._current, "google.protobuf" in sys.modules)
    """
    assert run_python(code, path_of("mobilenet_v2_float")).split() == ["0", "None", "False"]


@pytest.mark.slow
def test_the_commands_take_a_file_like_any_other(tmp_path, capsys):
    def command(*words):
        assert not main(list(map(str, words)))
        return capsys.readouterr().out

    photo, photos = real("data/photos/000_tench.JPEG"), real("data/ants_bees")
    assert "tench" in command("predict", path_of("mobilenet_v2_uint8"), photo, "--top", "1")
    assert "int8" in command("inspect", path_of("kws_int8"))
    assert "49x10x1" in command("bench", path_of("kws_int8"), "--repeats", "2")

    small, cifar = tmp_path / "small.timlcy", real("data/cifar10")
    command("convert", path_of("resnet8_int8"), tmp_path / "same.onnx")
    report = json.loads(command("evaluate", tmp_path / "same.onnx", "--data", cifar, "--json"))
    assert report["accuracy"] >= 961 / 1300
    options = "--preprocess", "raw", "--data", cifar, "--json"
    report = command("quantize", path_of("resnet8_float"), small, *options)
    assert json.loads(report)["after"]["accuracy"] > 0.73

    pixels = "--mean", 127.5, "--std", 127.5
    command("finetune", path_of("mcunet_vww_int8"), *pixels, "--data", photos, "--out", small)
    assert json.loads(command("evaluate", small, "--data", photos, "--json"))["accuracy"] > 0.65
