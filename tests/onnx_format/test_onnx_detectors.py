"""Each family's layout, on graphs that give chosen numbers whatever the picture."""

import io
import pickle

import numpy as np
import pytest
from box_reference import about, assert_same_boxes, cells, in_picture, iou, suppressed
from onnx_support import File

import timlcy
from timlcy._model.detectors import attach
from timlcy._model.detectors.box_format import BoxFormat, Columns, Level, Suppression
from timlcy._model.detectors.layouts.embedded import described
from timlcy._tasks.boxes.decoding import reader_for

Image = pytest.importorskip("PIL.Image")
SIZE, STRIDES = (64, 96), (8, 16, 32)
FRAME = np.zeros((*SIZE, 3), np.uint8)


def giving(folder, *outputs, size=SIZE, metadata=(), declared=None):
    f = File((1, 3, *(declared or size)))
    pooled = f.GlobalAveragePool(f.x)
    names = []
    for y in map(np.float32, outputs):
        flat = f.Conv(pooled, np.zeros((y.size, 3, 1, 1), np.float32), y.ravel())
        names.append(f.Reshape(flat, list(y.shape)))
    for key, value in dict(metadata).items():
        f.model.metadata_props.add(key=key.encode(), value=value.encode())
    return f.save(folder, *names)


def sparse_scores(random, *shape):
    return np.float32(random.random(shape) ** 6)


def decoded(random, count):
    return np.float32(random.random((count, 4)) * [*SIZE[::-1], 50, 50] + [0, 0, 2, 2])


def best(scores):
    return [int(np.argmax(scores)), np.max(scores)]


def check(net, rows):
    expected = in_picture(suppressed(rows), (1, 1), (0, 0), SIZE)
    assert len(expected) > 2
    assert_same_boxes(net.detect(FRAME)[0], expected)


def yolov8_numbers(classes, strides=STRIDES):
    random, count = np.random.default_rng(classes), len(list(cells(SIZE, strides)))
    boxes, scores = decoded(random, count), sparse_scores(random, count, classes)
    return np.hstack([boxes, scores]).T[None], [best(s) + about(*b) for s, b in zip(scores, boxes)]


@pytest.mark.parametrize("classes, strides", [(1, STRIDES), (3, (16, 32)), (80, (8, 16, 32, 64))])
@pytest.mark.parametrize("normalised", [False, True])
def test_yolov8(tmp_path, classes, strides, normalised):
    y, rows = yolov8_numbers(classes, strides)
    y[0, :4] /= np.array(SIZE[::-1] * 2)[:, None] if normalised else 1
    check(timlcy.load(giving(tmp_path, y), detector="yolov8"), rows)


@pytest.mark.parametrize("classes, strides", [(1, STRIDES), (80, (16, 32))])
def test_yolov5(tmp_path, classes, strides):
    random, count = np.random.default_rng(classes), 3 * len(list(cells(SIZE, strides)))
    boxes, scores = decoded(random, count), sparse_scores(random, count, classes)
    sure = np.float32(random.random((count, 1)))
    path = giving(tmp_path, np.hstack([boxes, sure, scores])[None])
    rows = [best(s) + about(*b) for s, b in zip(scores * sure, boxes)]
    check(timlcy.load(path, detector="yolov5"), rows)


@pytest.mark.parametrize("classes, strides", [(1, STRIDES), (7, (8, 16, 32, 64))])
def test_yolox(tmp_path, classes, strides):
    random, grid = np.random.default_rng(classes), list(cells(SIZE, strides))
    y = np.hstack([random.random((len(grid), 5)), sparse_scores(random, len(grid), classes)])
    rows = [
        best(v[5:] * v[4]) + about(*np.array([x + v[0], r + v[1], *np.exp(v[2:4])]) * stride)
        for (x, r, stride), v in zip(grid, y)
    ]
    check(timlcy.load(giving(tmp_path, y[None]), detector="yolox"), rows)


@pytest.mark.parametrize("family, shift", [("nanodet", -0.5), ("picodet", 0)])
@pytest.mark.parametrize("classes, bins", [(1, 8), (5, 11)])
def test_binned_distances_in_any_order_of_outputs(tmp_path, family, shift, classes, bins):
    random, outputs, rows = np.random.default_rng(bins), [], []
    for stride in STRIDES:
        grid = list(cells(SIZE, [stride]))
        scores = sparse_scores(random, len(grid), classes)
        logits = random.normal(size=(len(grid), 4, bins)) - np.arange(bins)
        outputs = [logits.reshape(1, len(grid), -1), *outputs, scores[None]]
        reach = np.exp(logits) @ np.arange(bins) / np.exp(logits).sum(2) * [-1, -1, 1, 1]
        for (x, y, _), its, sides in zip(grid, scores, reach):
            rows.append([*best(its), *(np.array([x, y, x, y]) + 0.5 + sides) * stride + shift])
    path = giving(tmp_path, *outputs)
    check(timlcy.load(path, detector=family), rows)
    with pytest.raises(timlcy.Error, match="fit nanodet and picodet: name the family"):
        timlcy.load(path).detect(FRAME)
    with pytest.raises(timlcy.Error, match=r"not those of yolox.*nanodet and picodet"):
        timlcy.load(path, detector="yolox")


@pytest.mark.parametrize("unit", [1, 96])
def test_a_single_cell_that_is_not_zero_shows_the_conventions(tmp_path, unit):
    y = np.zeros((1, 6, 126))
    y[0, :, 5] = 24 / unit, 30 / min(unit, 64), 20 / unit, 10 / min(unit, 64), 0, 0.9
    found = timlcy.load(giving(tmp_path, y), detector="yolov8").detect(FRAME)[0]
    assert_same_boxes(found, [[1, 0.9, 14, 25, 34, 35]])


METADATA = {"task": "detect", "stride": "32", "imgsz": "[64, 96]", "names": "{0: 'a', 1: \"b's\"}"}


def test_ultralytics_metadata_gives_family_names_and_size(tmp_path):
    y, rows = yolov8_numbers(2)
    net = timlcy.load(giving(tmp_path, y, metadata=METADATA, declared=("height", "width")))
    assert (net.task, net.classes, net.input_shape) == ("boxes", ["a", "b's"], (3, *SIZE))
    check(net, [[net.classes[row[0]], *row[1:]] for row in rows])
    with pytest.raises(timlcy.Error, match=r"Use Network\.detect"):
        net.classify(FRAME)


def test_the_further_rows_of_a_pose_are_no_classes(tmp_path):
    y, rows = yolov8_numbers(1)
    y = np.concatenate([y, np.full((1, 51, y.shape[2]), 40)], 1)
    net = timlcy.load(giving(tmp_path, y, metadata=METADATA | {"task": "pose", "names": "['man']"}))
    check(net, [["man", *row[1:]] for row in rows])
    assert timlcy.load(giving(tmp_path, y, metadata=METADATA | {"task": "obb"})).task == "values"


@pytest.mark.parametrize("kind", ["Cos", "Identity"])
def test_angles_and_points_are_not_taken_for_scores(tmp_path, kind):
    f = File((1, 3, *SIZE))
    maps = (f.Conv(f.x, np.ones((rows, 3, 1, 1), np.float32), strides=[8, 8]) for rows in (4, 1, 2))
    boxes, scores, more = (f.Reshape(y, [1, -1, 96]) for y in maps)
    more = f.Cos(f.Sigmoid(more)) if kind == "Cos" else more
    with pytest.raises(timlcy.Error, match="not those of yolov8"):
        path = f.save(tmp_path, f.Concat(boxes, f.Sigmoid(scores), more, axis=1))
        timlcy.load(path, detector="yolov8")


def test_a_family_brings_its_preprocessing_and_predict_takes_what_the_file_does(tmp_path):
    y, rows = yolov8_numbers(2)
    net = timlcy.load(giving(tmp_path, y), detector="yolov8")
    frame = np.full((200, 100, 3), (255, 51, 0), np.uint8)
    expected = np.full((1, 3, *SIZE), 114 / 255)
    expected[0, :, :, 32:64] = np.array([1, 0.2, 0])[:, None, None]
    np.testing.assert_allclose(net.preprocess(frame), expected, 1e-6)
    assert net.layers["x"].scale == (1,)
    boxes = in_picture(suppressed(rows), (0.32, 0.32), (32, 0), (200, 100))
    assert_same_boxes(net.detect(frame)[0], boxes)


@pytest.mark.parametrize("orientation", [1, 6])
def test_boxes_are_in_the_pixels_of_a_photo_that_is_decoded_smaller(tmp_path, orientation):
    y, rows = yolov8_numbers(2)
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.new("L", (1201, 803) if orientation == 1 else (803, 1201)).save(file, "JPEG", exif=exif)
    (found,) = timlcy.load(giving(tmp_path, y), detector="yolov8").detect(file.getvalue())
    assert_same_boxes(
        found, in_picture(suppressed(rows), (96 / 1201, 64 / 803), (0, 0), (803, 1201))
    )


def test_a_detector_survives_files_copies_batches_and_streams(tmp_path):
    net = timlcy.load(giving(tmp_path, yolov8_numbers(2)[0]), detector="yolov8")
    frames = [np.zeros((rows, 50, 3), np.uint8) for rows in (20, 50, 90)]
    expected = [net.detect(frame)[0] for frame in frames]
    assert expected[0] != expected[1]
    copies = [net.clone(batch_size=2), pickle.loads(pickle.dumps(net))]
    for name in ("saved.timlcy", "saved.onnx"):
        net.save(tmp_path / name)
        copies.append(timlcy.load(tmp_path / name))
    for copy in copies:
        assert copy.detect(frames) == copy.detect(iter(frames)) == expected
        np.testing.assert_array_equal(copy.preprocess(frames), net.preprocess(frames))
    assert timlcy.load(tmp_path / "saved.timlcy", task="values").task == "values"


def test_an_importer_describes_a_graphs_own_suppression(tmp_path):
    random = np.random.default_rng(0)
    anchors, offsets = decoded(random, 40), random.normal(size=(40, 4))
    scores = sparse_scores(random, 40, 4)
    net = timlcy.load(giving(tmp_path, offsets[None, :, [1, 0, 3, 2]], scores[None]), std=1)
    level = Level(Columns(1, 40, 4).part(1), Columns(0, 40, 4), anchors=anchors)
    form = BoxFormat([level], "offsets", SIZE, y_first=True, variances=(0.1, 0.1, 0.2, 0.2))
    rules = Suppression(score=0.3, overlap=0.1, most=9, every_class=True)
    attach(net._model, described(form._replace(first_class=1, suppression=rules)))
    rows = [
        [k, s[k], *about(*(a[:2] + 0.1 * d[:2] * a[2:]), *(a[2:] * np.exp(0.2 * d[2:])))]
        for a, d, s in zip(anchors, offsets, scores)
        for k in (1, 2, 3)
    ]
    net.save(tmp_path / "saved.timlcy")
    expected = in_picture(suppressed(rows, 0.3, 0.1)[:9], (1, 1), (0, 0), SIZE)
    assert_same_boxes(timlcy.load(tmp_path / "saved.timlcy").detect(FRAME)[0], expected)


def test_outputs_that_are_not_numbers_are_refused(tmp_path):
    y = yolov8_numbers(2)[0] * np.nan
    with pytest.raises(timlcy.Error, match="not a finite number"):
        timlcy.load(giving(tmp_path, y), detector="yolov8").detect(FRAME)


def read(form, outputs, score=0.25, overlap=0.2):
    classes, scores, boxes, _ = reader_for(form).read(outputs, 1, score, overlap).arrays()
    return list(zip(classes.tolist(), scores.tolist(), (boxes * (SIZE[::-1] * 2)).tolist()))


@pytest.mark.parametrize("count", [1, 2, 67])
@pytest.mark.parametrize("cells_last, logits", [(False, False), (False, True), (True, True)])
@pytest.mark.parametrize("every_class", [False, True])
def test_the_kernel_thresholds_decodes_and_suppresses(isa, count, cells_last, logits, every_class):
    random = np.random.default_rng(count)
    boxes, chances = decoded(random, count), np.float32(random.uniform(0.02, 0.98, (count, 20)))
    table = np.hstack([boxes, np.log(chances / (1 - chances)) if logits else chances])
    outputs = [np.stack([0 * y, y]) for y in [table.T if cells_last else table]]
    whole = Columns(0, count, 24, cells_last)
    level = Level(whole.part(5), whole.part(0, 4), whole.part(4, 5))
    rules = Suppression(candidates=25, every_class=every_class)
    form = BoxFormat([level], "centres", SIZE, logits=logits, suppression=rules)
    scores = chances[:, 1:] * chances[:, :1]
    rows = [
        [k, its[k], *about(*box)]
        for box, its in zip(boxes, scores)
        for k in (range(19) if every_class else [its.argmax()])
    ]
    best = sorted(rows, key=lambda row: -row[1])[:25]
    assert_same_boxes(read(form, outputs), suppressed(best, 0.25, 0.2))


def test_a_kept_box_moves_to_the_mean_of_those_like_it(isa):
    random = np.random.default_rng(0)
    boxes = np.float32([about(*box) for box in decoded(random, 150)])
    scores = sparse_scores(random, 150)
    level = Level(Columns(1, 150, 1), Columns(0, 150, 4))
    form = BoxFormat([level], "corners", SIZE, suppression=Suppression(votes=True))
    moved = []
    for label, score, *box in suppressed([[0, s, *b] for s, b in zip(scores, boxes)], 0.25, 0.2):
        alike = (scores >= 0.01) & [iou(box, other) > 0.45 for other in boxes]
        moved.append([label, score, *np.average(boxes[alike], 0, scores[alike] ** 3)])
    outputs = [np.stack([y, y]) for y in (boxes, scores)]
    assert_same_boxes(read(form, outputs), suppressed(moved, 0.25, 0.2))


def test_a_record_that_does_not_fit_its_columns_is_refused():
    level = Level(Columns(1, 9, 3), Columns(0, 9, 4))
    form = BoxFormat([level], "corners", SIZE)
    for damaged in (
        form._replace(coding="offsets"),  # It has no anchors.
        form._replace(class_count=2),
        form._replace(levels=[level._replace(boxes=Columns(0, 8, 4))]),
        form._replace(levels=[level._replace(boxes=Columns(0, 9, 4).part(1))]),
    ):
        with pytest.raises(timlcy.Error, match="record of its boxes is damaged"):
            reader_for(damaged)


def test_predict_prints_lists_and_draws(cli, tmp_path):
    y, rows = yolov8_numbers(2)
    model, photo, names = giving(tmp_path, y), tmp_path / "a.png", tmp_path / "names.txt"
    Image.fromarray(FRAME).save(photo)
    names.write_text("猫\ndog\n", "utf-8")
    command = "predict --detector yolov8 --score 0.6", model, photo, "--classes", names
    (entry,) = cli(*command, "--json", "--out", "out")
    expected = in_picture(suppressed(rows, 0.6), (1, 1), (0, 0), SIZE)
    found = [(["猫", "dog"].index(b["label"]), b["score"], b["box"]) for b in entry["boxes"]]
    assert_same_boxes(found, expected)
    with Image.open(entry["drawn"]) as drawn:
        assert drawn.size == SIZE[::-1]
        assert any(drawn.getpixel(tuple(round(edge) for edge in expected[0][2:4])))
    assert len(cli(*command).splitlines()) == 1 + len(expected)
