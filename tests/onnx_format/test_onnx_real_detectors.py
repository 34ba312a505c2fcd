"""Other people's detectors, on photos and on stored outputs."""

import json

import numpy as np
import pytest
from box_reference import (
    about,
    assert_finds,
    assert_same_boxes,
    cells,
    in_picture,
    iou,
    suppressed,
)
from onnx_support import run_in_runtime
from support import real

import timlcy
from timlcy._data.images.inputs import Picture
from timlcy._data.images.preprocessing import Preprocessing
from timlcy._model import detectors
from timlcy._tasks.decoder import Options, decoder_of

Image = pytest.importorskip("PIL.Image")
NAMED = ["yolox_nano", "nanodet_m_320"]


def case_and_network(name):
    (case,) = (c for c in json.loads(real("detection/cases.json").read_text()) if c["name"] == name)
    return case, timlcy.load(real("detection/" + case["model"]), detector=case["family"])


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMED)
def test_stored_outputs_give_the_stored_boxes(name):
    case, net = case_and_network(name)
    stored, model = np.load(real(f"detection/expected/{name}.npz")), net._model
    outputs = [stored[f"output_{index}"] for index in range(len(net.output_shapes))]
    with Image.open(real("detection/" + case["expected_photo"])) as photo:
        size = photo.size[::-1]
    picture = Picture(None, False, Preprocessing(model).region(size), size)
    found = decoder_of(model).results(outputs, [picture], Options(score=0.3))[0].boxes
    assert_same_boxes(found, case["boxes"][case["expected_photo"]], pixels=0.051, score=5.1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMED)
def test_photos_give_every_sure_box(name):
    case, net = case_and_network(name)
    found = net.detect([real("detection/" + photo) for photo in case["boxes"]])
    for ours, expected in zip(found, case["boxes"].values(), strict=True):
        assert_finds(ours, expected)


def yunet_rows(outputs, size):
    for level, stride in enumerate((8, 16, 32)):
        scores, objectness, offsets = (outputs[level + k][0] for k in (0, 3, 6))
        for (x, y, _), (score,), (sure,), box in zip(
            cells(size, [stride]), scores, objectness, offsets
        ):
            numbers = np.array([x + box[0], y + box[1], *np.exp(box[2:])]) * stride
            yield [0, np.sqrt(score * sure), *about(*numbers)]


@pytest.mark.slow
def test_yunet_is_as_the_reference():
    path, size = real("onnx/yunet.onnx"), (256, 320)
    photo = Image.open(real("detection/photos/solvay.jpg"))  # 900 x 630.
    x = np.zeros((*size, 3), np.float32)
    x[:224] = np.asarray(photo.resize((320, 224), Image.BILINEAR))[..., ::-1]
    rows = suppressed(yunet_rows(run_in_runtime(path, x.transpose(2, 0, 1)[None]), size))
    expected = in_picture(rows, (320 / 900,) * 2, (0, 0), (630, 900))
    assert sum(row[1] > 0.5 for row in expected) >= 8
    (found,) = timlcy.load(path, input_shape=(3, *size), detector="yunet").detect(photo)
    assert_same_boxes(found, expected, score=1e-4)


@pytest.mark.slow
def test_ultraface_is_as_the_reference_in_each_format():
    path, photo = (
        real("onnx/ultraface_rfb_320.onnx"),
        Image.open(real("detection/photos/solvay.jpg")),
    )
    x = (np.asarray(photo.resize((320, 240), Image.BILINEAR), np.float32) - 127) / 128
    (scores,), (boxes,) = run_in_runtime(path, x.transpose(2, 0, 1)[None])
    rows = suppressed([1, score[1], *box] for score, box in zip(scores, boxes))
    expected = in_picture(rows, (1 / 900, 1 / 630), (0, 0), (630, 900))
    assert sum(row[1] > 0.5 for row in expected) >= 8
    assert_same_boxes(
        timlcy.load(path, detector="ultraface").detect(photo)[0], expected, score=1e-4
    )

    # The same faces, from a file whose boxes are offsets from priors.
    caffe = real("caffe/ultraface_slim.prototxt"), real("caffe/ultraface_slim.caffemodel")
    (found,) = timlcy.load(*caffe, detector="ultraface").detect(photo, score=0.5)
    for face in (row for row in expected if row[1] > 0.99):
        assert max(iou(face[2:], ours.box) for ours in found) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    "path, shape, families",
    [
        ("detection/models/yolox_nano.onnx", None, ["yolox"]),
        ("detection/models/nanodet_m_320.onnx", None, ["nanodet", "picodet"]),
        ("onnx/yunet.onnx", (3, 96, 128), ["yunet"]),
        ("onnx/ultraface_rfb_320.onnx", None, ["ultraface"]),
    ],
)
def test_the_families_that_fit(path, shape, families):
    assert detectors.fitting(timlcy.load(real(path), input_shape=shape)._model) == families
