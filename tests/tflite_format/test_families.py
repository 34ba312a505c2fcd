"""Other people's end-to-end detectors, and their models of keypoints and masks, on photos."""

import json

import numpy as np
import pytest
from box_reference import iou
from support import real

import timlcy

pytest.importorskip("PIL")
pytestmark = pytest.mark.slow
MODELS = "yolo26n_end2end.tflite yolo26n_end2end.onnx pose seg scrfd blazeface movenet"


def case_of(name):
    cases = json.loads(real("families/cases.json").read_text())
    (case,) = (case for case in cases if name in case["model"])
    net = timlcy.load(real(case["model"]), detector=case["detector"], threads=1)
    return net, real(f"detection/photos/{case['photo']}"), case["found"]


def assert_found(net, photo, expected):
    (found,) = net.detect(photo, score=0.4)
    for wanted in expected:
        label = net.classes[wanted["class"]] if net.classes else wanted["class"]
        alike = [ours for ours in found if ours.label == label]
        box = wanted.get("box") or alike[0].box
        ours = max(alike, key=lambda ours: iou(ours.box, box))
        assert iou(ours.box, box) >= 0.8
        assert (ours.keypoints is None) == ("keypoints" not in wanted)
        assert (ours.mask is None) == ("mask_pixels" not in wanted)
        size = max(box[2] - box[0], box[3] - box[1])
        if "keypoints" in wanted:
            points = np.array(wanted["keypoints"])
            errors = np.hypot(*(ours.keypoints - points)[points[:, 2] >= 0.5, :2].T)
            assert errors.max() <= 0.05 * size
        if "mask_pixels" in wanted:
            rows, columns = np.nonzero(ours.mask)
            assert len(rows) == pytest.approx(wanted["mask_pixels"], 0.15)
            assert [columns.mean(), rows.mean()] == pytest.approx(
                wanted["mask_centre"], abs=size / 20
            )


@pytest.mark.parametrize("name", MODELS.split())
def test_every_case_is_found_again(name):
    assert_found(*case_of(name))


@pytest.mark.parametrize(
    "path, families",
    [
        ("families/scrfd_500m.onnx", "scrfd"),
        ("quantized/tflite/blazeface_fp16.tflite", "blazeface"),
        ("quantized/tflite/movenet_int8.tflite", "movenet"),
    ],
)
def test_only_the_right_family_is_advised(path, families):
    net = timlcy.load(real(path))
    assert net.task == "values"
    with pytest.raises(timlcy.Error, match=f"They fit {families}: name"):
        net.detect(real("detection/photos/dog.jpg"))
