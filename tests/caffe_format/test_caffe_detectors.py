"""Nets that end in DetectionOutput."""

import json

import numpy as np
import pytest
from box_reference import about, assert_same_boxes, in_picture, iou, suppressed
from caffe_files import declare, layer, load, noise
from support import real

import timlcy

SIZE, CLASSES, VARIANCES = (6, 8), 3, np.array([0.1, 0.15, 0.2, 0.25])
WEIGHTS = {"loc": [noise(8, 3, 1, 1) / 999], "conf": [noise(2 * CLASSES, 3, 1, 1) / 99]}
FRAME = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)


def ssd(settings, nms="nms_threshold: 0.3"):
    text = declare(1, 3, *SIZE)
    for name, width in ("loc", 4), ("conf", CLASSES):
        window = f"convolution_param {{ num_output: {2 * width} kernel_size: 1 bias_term: false }}"
        text += layer("Convolution", window, "x", name)
        text += layer("Permute", "permute_param { order: [0, 2, 3, 1] }", name, f"{name}_last")
        text += layer("Flatten", "", f"{name}_last", f"{name}_flat")
    priors = f"prior_box_param {{ min_size: 2 max_size: 5 variance: {VARIANCES.tolist()} }}"
    text += layer("Sigmoid", "", "conf_flat", "scores") + layer("PriorBox", priors, "x x", "priors")
    settings = f"num_classes: {CLASSES} confidence_threshold: 0.5 nms_param {{ {nms} }} {settings}"
    return text + layer(
        "DetectionOutput", f"detection_output_param {{ {settings} }}", "loc_flat scores priors"
    )


def rows(code, variances=VARIANCES, background=0):
    """As Caffe decodes them, in shares."""
    offsets, logits = (FRAME[..., ::-1] @ WEIGHTS[name][0][:, :, 0, 0].T for name in WEIGHTS)
    for y, x, k in np.ndindex(*SIZE, 2):
        centre, size = (np.array([x, y]) + 0.5) / SIZE[::-1], (2, 10**0.5)[k] / np.array(SIZE[::-1])
        moves, prior = offsets[y, x, 4 * k :][:4] * variances, np.array(about(*centre, *size))
        box = {
            "CORNER": prior + moves,
            "CORNER_SIZE": prior + moves * np.tile(size, 2),
            "CENTER_SIZE": about(*centre + moves[:2] * size, *np.exp(moves[2:]) * size),
        }[code]
        for label, logit in enumerate(logits[y, x, CLASSES * k :][:CLASSES]):
            if label != background:
                yield [label, 1 / (1 + np.exp(-logit)), *box]


def assert_gives(net, kept):
    expected = in_picture(kept, (1 / SIZE[1], 1 / SIZE[0]), (0, 0), SIZE)
    assert len(expected) > 3
    assert_same_boxes(net.detect(FRAME, overlap=0.9)[0], expected)


@pytest.mark.parametrize("code", ["CORNER", "CENTER_SIZE", "CORNER_SIZE"])
@pytest.mark.parametrize("encoded", [False, True])
def test_each_coding_of_boxes(code, encoded, tmp_path):
    net = load(
        tmp_path,
        ssd(f"code_type: {code} variance_encoded_in_target: {encoded}"),
        WEIGHTS,
        preprocess="raw",
    )
    kept = suppressed(rows(code, 1 if encoded else VARIANCES), 0.5, 0.3)
    assert_gives(net, kept)
    net.save(tmp_path / "copy.timlcy")
    assert_gives(timlcy.load(tmp_path / "copy.timlcy"), kept)


@pytest.mark.parametrize("background", [-1, 2])
def test_the_background_may_be_last_or_absent(background, tmp_path):
    net = load(
        tmp_path, ssd(f"code_type: 2 background_label_id: {background}"), WEIGHTS, preprocess="raw"
    )
    assert_gives(net, suppressed(rows("CENTER_SIZE", background=background), 0.5, 0.3))


def test_its_limits_hold(tmp_path):
    every = sorted(rows("CENTER_SIZE", background=-1), key=lambda row: -row[1])
    best = [row for label in range(CLASSES) for row in [r for r in every if r[0] == label][:5]]
    text = ssd("code_type: 2 background_label_id: -1 keep_top_k: 7", "nms_threshold: 0.1 top_k: 5")
    assert_gives(load(tmp_path, text, WEIGHTS, preprocess="raw"), suppressed(best, 0.5, 0.1)[:7])


def test_clipping_comes_before_suppression(tmp_path):
    clipped = [[*row[:2], *np.clip(row[2:], 0, 1)] for row in rows("CENTER_SIZE")]
    kept = suppressed(clipped, 0.5, 0.3)
    assert len(kept) != len(suppressed(rows("CENTER_SIZE"), 0.5, 0.3))
    assert_gives(load(tmp_path, ssd("code_type: 2 clip: 1"), WEIGHTS, preprocess="raw"), kept)


@pytest.mark.parametrize(
    "text, cause",
    [
        (ssd("share_location: false"), "DetectionOutput with share_location"),
        (ssd("", "eta: 0.9"), "DetectionOutput with eta"),
        (ssd("background_label_id: 1"), "between other classes"),
        (ssd("").replace("num_classes: 3", "num_classes: 4"), "96 prior boxes and 4 classes"),
        (ssd("") + layer("ReLU", "", "y", "z"), "reads the top of DetectionOutput"),
    ],
    ids=range(5),
)
def test_what_would_change_the_boxes_is_refused(text, cause, tmp_path):
    with pytest.raises(timlcy.Error, match=cause):
        load(tmp_path, text, WEIGHTS)


@pytest.mark.slow
def test_a_real_face_detector():
    cases = json.loads(real("detection/cases.json").read_text())
    (case,) = (case for case in cases if case["name"] == "yuface_ssd")
    net = timlcy.load(*(real(f"detection/{case[key]}") for key in ("model", "weights")))
    stored = np.load(real("detection/expected/yuface_ssd.npz"))
    frame = np.uint8(np.rint(stored["input"][0].transpose(1, 2, 0) + case["preprocess"]["mean"]))
    listed = stored["output_0"].reshape(-1, 7)[:, 1:]
    expected = in_picture(listed[listed[:, 1] > 0], (1 / 320, 1 / 240), (0, 0), (240, 320))
    assert_same_boxes(net.detect(frame, bgr=True, score=0)[0], expected, score=1e-4)
    for photo, boxes in case["boxes"].items():
        (found,) = net.detect(real(f"detection/{photo}"), score=0.5)
        for sure in (row for row in boxes if row[1] >= 0.5):
            assert max(iou(ours.box, sure[2:]) for ours in found) >= 0.85


@pytest.mark.slow
def test_mobilenet_ssd_is_a_detector():
    net = timlcy.load(real("detection/models/definitions/mobilenet_ssd.prototxt"))
    assert (net.task, net.output_shapes) == ("boxes", [(1917, 4), (1917, 21)])
