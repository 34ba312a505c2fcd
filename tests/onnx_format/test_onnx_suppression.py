"""Graphs that end in NonMaxSuppression, against the boxes that ONNX Runtime lists."""

import json

import numpy as np
import pytest
from box_reference import assert_finds, assert_same_boxes, in_picture
from onnx_support import File, noise, run_in_runtime
from pictures import save
from support import real

import timlcy

SIZE, CELLS, CLASSES = (12, 16), 192, 3
FRAME = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)
X = np.float32(FRAME.transpose(2, 0, 1)[None])


def head(centres=False):
    """The file, its boxes as (1, cells, 4) in pixels, and its scores as (1, classes, cells)."""
    f = File((1, 3, *SIZE))
    scores, moves = (
        f.Sigmoid(f.Reshape(f.Conv(f.x, noise(width, 3, 1, 1) / 99), [1, width, CELLS]))
        for width in (CLASSES, 4)
    )
    points = np.indices(SIZE).reshape(2, -1).T[:, ::-1]
    anchors = np.concatenate([points, points * 0 + 4] if centres else [points - 2, points + 2], 1)
    return f, f.Add(f.Transpose(moves, perm=[0, 2, 1]), np.float32(anchors)), scores


def column(f, indices, place):
    return f.Gather(indices, np.int64(place), axis=1)


def listed(f, indices, boxes, scores, classes=None):
    """Rows of class, score and box."""
    cells = column(f, indices, 2)
    classes = f.Gather(f.Reshape(classes, [-1]), cells) if classes else column(f, indices, 1)
    parts = [f.Unsqueeze(y, [1]) for y in (f.Cast(classes, to=1), f.GatherND(scores, indices))]
    return f.Concat(*parts, f.Gather(f.Squeeze(boxes, [0]), cells), axis=1)


def assert_as_runtime(path, change=lambda box: box):
    (rows,) = run_in_runtime(path, X)
    rows = [[row[0], row[1], *change(row[2:])] for row in sorted(rows, key=lambda row: -row[1])]
    expected, net = in_picture(rows, (1, 1), (0, 0), SIZE), timlcy.load(path, preprocess="raw")
    assert len(expected) > 3
    assert_same_boxes(net.detect(FRAME, overlap=0.9)[0], expected)
    for name in ("copy.timlcy", "copy.onnx"):
        net.save(path.with_name(name))
        assert_same_boxes(timlcy.load(path.with_name(name)).detect(FRAME)[0], expected)


@pytest.mark.parametrize("most", [4, 2**62])
def test_each_class_is_suppressed_apart(most, tmp_path):
    f, boxes, scores = head()
    indices = f.NonMaxSuppression(boxes, scores, [most], [0.2], [0.6])
    assert_as_runtime(f.save(tmp_path, listed(f, indices, boxes, scores)))


def test_boxes_by_their_centres(tmp_path):
    f, boxes, scores = head(centres=True)
    indices = f.NonMaxSuppression(boxes, scores, [50], [0.2], [0.6], center_point_box=1)
    path = f.save(tmp_path, listed(f, indices, boxes, scores))
    assert_as_runtime(path, lambda box: [*box[:2] - box[2:] / 2, *box[:2] + box[2:] / 2])


@pytest.mark.parametrize("producer", [b"tf2onnx", b"pytorch"])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 0, 3, 2]])
def test_the_rows_of_cells_show_whether_y_is_first(producer, order, tmp_path):
    f, boxes, scores = head()
    f.model.producer_name, boxes = producer, f.Gather(boxes, order, axis=2)
    indices = f.NonMaxSuppression(boxes, scores, [50], [0.2], [0.6])
    assert_as_runtime(f.save(tmp_path, listed(f, indices, boxes, scores)), lambda box: box[order])


@pytest.mark.parametrize("producer, order", [(b"tf2onnx", [1, 0, 3, 2]), (b"", [0, 1, 2, 3])])
def test_otherwise_only_tensorflow_puts_y_first(producer, order, tmp_path):
    f, boxes, scores = head()
    boxes = f.Gather(boxes, np.random.default_rng(0).permutation(CELLS), axis=1)
    f.model.producer_name, boxes = producer, f.Gather(boxes, order, axis=2)
    indices = f.NonMaxSuppression(boxes, scores, [50], [0.2], [0.6])
    assert_as_runtime(f.save(tmp_path, listed(f, indices, boxes, scores)), lambda box: box[order])


def thresholded(apart=True, by_score=True):
    """As Ultralytics exports with nms=True: only the cells above a score reach the operator."""
    f, boxes, scores = head()
    scores = f.Transpose(scores, perm=[0, 2, 1])
    best, classes = f.ReduceMax(scores, axes=[2], keepdims=0), f.ArgMax(scores, axis=2, keepdims=0)
    every = [f.Gather(y, np.int64(0)) for y in (boxes, best, classes)]
    places = f.Transpose(f.NonZero(f.Greater(every[1] if by_score else f.Neg(every[1]), 0.8)))
    boxes, best, classes = (f.GatherND(y, places) for y in every)
    classes, moved = f.Cast(f.Unsqueeze(classes, [1]), to=1), f.Div(boxes, 32.0)
    moved = f.Add(moved, f.Mul(classes, 2.0)) if apart else moved
    indices = f.NonMaxSuppression(f.Unsqueeze(moved, [0]), f.Unsqueeze(best, [0, 1]), [999], [0.2])
    kept = f.Slice(column(f, indices, 2), [0], [40 if apart else 8])
    return f, f.Gather(f.Concat(classes, f.Unsqueeze(best, [1]), boxes, axis=1), kept)


@pytest.mark.parametrize("apart", [True, False])
def test_a_threshold_before_it(apart, tmp_path):
    f, rows = thresholded(apart)
    assert_as_runtime(f.save(tmp_path, rows))


def test_cells_that_are_picked_otherwise_are_refused(tmp_path):
    f, rows = thresholded(by_score=False)
    with pytest.raises(timlcy.Error, match="not by their score"):
        timlcy.load(f.save(tmp_path, rows))


def test_ultralytics_metadata_gives_its_names_and_preprocessing(tmp_path):
    f, rows = thresholded()
    f.model.metadata_props.add(key=b"stride", value=b"32")
    f.model.metadata_props.add(key=b"names", value=b"{0: 'a', 1: 'b', 2: 'c'}")
    net = timlcy.load(f.save(tmp_path, rows))
    assert net.classes == ["a", "b", "c"]
    np.testing.assert_allclose(net.preprocess(FRAME), X / 255, 1e-6)


@pytest.mark.parametrize("apart", [True, False])
def test_one_score_for_each_box_as_in_yolo(apart, tmp_path):
    f, boxes, scores = head()
    best = f.ReduceMax(scores, axes=[1])
    classes = f.ArgMax(f.Transpose(scores, perm=[0, 2, 1]), axis=2)
    moved = f.Add(boxes, f.Mul(f.Cast(classes, to=1), 64.0)) if apart else boxes
    indices = f.NonMaxSuppression(moved, best, [25], [0.2], [0.3])
    assert_as_runtime(f.save(tmp_path, listed(f, indices, boxes, best, classes)))


def test_the_background_and_the_most_boxes_as_in_paddle(tmp_path):
    f, boxes, scores = head()
    indices = f.NonMaxSuppression(boxes, scores, [50], [0.2], [0.3])
    indices = f.Gather(indices, f.Squeeze(f.NonZero(column(f, indices, 1)), [0]))
    rows = listed(f, indices, boxes, scores)
    count = f.ReduceMin(f.Concat(f.Shape(rows, end=1), [9], axis=0))
    best = f.TopK(column(f, rows, 1), count, outputs=2)[1]
    assert_as_runtime(f.save(tmp_path, f.Gather(rows, best)))


@pytest.mark.parametrize("kind", ["Sigmoid", "NonZero"])
def test_further_work_on_the_boxes_is_refused(kind, tmp_path):
    f, boxes, scores = head()
    rows = listed(f, f.NonMaxSuppression(boxes, scores, [5], [0.2]), boxes, scores)
    with pytest.raises(timlcy.Error, match=f"followed by {kind}.*without its suppression"):
        timlcy.load(f.save(tmp_path, getattr(f, kind)(rows)))


def test_what_the_file_cannot_say_is_asked_for(tmp_path, cli):
    f, rows = thresholded()
    files = f.save(tmp_path, rows), save(tmp_path / "a.png", FRAME)
    assert "--detector" in cli.fails("predict", *files)
    assert cli("predict --std 2", *files)


def test_a_scale_factor_that_would_misplace_the_boxes_is_refused():
    path = real("detection/models/picodet_xs_nms.onnx")
    with pytest.raises(timlcy.Error, match="scale_factor=1,1"):
        timlcy.load(path, constants={"scale_factor": [0.5, 1]})


@pytest.mark.slow
def test_picodet_with_its_suppression():
    cases = json.loads(real("detection/cases.json").read_text())
    (case,) = (case for case in cases if case["name"] == "picodet_xs_nms")
    path, colours = real(f"detection/{case['model']}"), case["preprocess"]
    net = timlcy.load(path, constants={"scale_factor": [1, 1]}, detector="picodet")
    stored = np.load(real("detection/expected/picodet_xs_nms.npz"))
    pixels = stored["input"][0].transpose(1, 2, 0) * colours["std"] + colours["mean"]
    rows = sorted(stored["output_0"], key=lambda row: -row[1])
    expected = in_picture(rows, (1, 1), (0, 0), (320, 320))
    assert_same_boxes(net.detect(np.uint8(np.rint(pixels)), score=0)[0], expected, score=1e-4)
    for photo, boxes in case["boxes"].items():
        assert_finds(net.detect(real(f"detection/{photo}"))[0], boxes)
