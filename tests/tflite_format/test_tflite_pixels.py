"""Other people's files get their pixels and their class names right, with no options."""

import csv
import struct
import zipfile

import pytest
from support import real

import timlcy

pytest.importorskip("PIL")


def right_of_12(net, first_class=0):
    with open(real("data/photos/labels.csv")) as file:
        rows = list(csv.reader(file))[1:13]
    names = net.classes or range(1001)
    found = net.classify([real(f"data/photos/{name}") for name, _ in rows], top=1)
    return sum(best == names[int(k) + first_class] for [(best, _)], (_, k) in zip(found, rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    "path, first_class, least",
    [
        ("quantized/onnx/mobilenet_v2_qdq.onnx", 1, 10),
        ("quantized/onnx/shufflenet_v2_qoperator.onnx", 0, 9),
        ("quantized/onnx/squeezenet_qdq.onnx", 0, 7),
        ("families/yolo11n_cls.tflite", 0, 8),
    ],
)
def test_a_file_that_shows_its_scaling_needs_no_options(path, first_class, least):
    assert right_of_12(timlcy.load(real(path), threads=1), first_class) >= least


def test_a_float_file_without_metadata_is_refused(cli):
    model, photo = real("families/teachable_machine.tflite"), real("detection/photos/dog.jpg")
    assert "Teachable Machine" in cli.fails("predict", model, photo)


def test_uint8_takes_the_pixels_whatever_its_metadata_says(tmp_path):
    path, photo = (
        real("quantized/tflite/mobilenet_v2_uint8.tflite"),
        real("detection/photos/dog.jpg"),
    )
    model, mark, notes = path.read_bytes().partition(b"M001")
    for value in (1, 0):  # The deviation, and then the mean, as AutoML writes them.
        notes = notes.replace(struct.pack("<if", 1, 127.5), struct.pack("<if", 1, value), 1)
    (tmp_path / "automl.tflite").write_bytes(model + mark + notes)
    usual, automl = (timlcy.load(p) for p in (path, tmp_path / "automl.tflite"))
    assert automl._model.scaling_basis == "type"
    assert (automl.preprocess(photo) == usual.preprocess(photo)).all()


def test_the_usual_label_files_of_a_detector_name_alike(tmp_path):
    path = real("quantized/tflite/ssd_mobilenet_v1_uint8.tflite")
    with zipfile.ZipFile(path) as packed:
        names = packed.read(packed.namelist()[0]).decode().splitlines()[-90:]
    numbered = [(k, name) for k, name in enumerate(names) if name != "???"]
    for lines in (
        ["???", *names],
        [f"{k}  {name}" for k, name in numbered],
        [f"{k + 1},{name}" for k, name in numbered],
    ):
        (tmp_path / "labels.txt").write_text("\n".join(lines))
        assert timlcy.load(path, classes=tmp_path / "labels.txt").classes == names
