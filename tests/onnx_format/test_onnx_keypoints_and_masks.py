"""Keypoints, masks and end-to-end rows, from one small head in each form that exporters give it."""

import pickle
import tracemalloc

import numpy as np
import pytest
from box_reference import about, cells, in_picture, suppressed
from onnx_support import File, noise

import timlcy
from timlcy._model import detectors

Image = pytest.importorskip("PIL.Image")
SIZE, STRIDES = (64, 96), (8, 16, 32)
FRAME = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)
X = np.float32(FRAME.transpose(2, 0, 1)[None] / 255)
GRID = np.float32(list(cells(SIZE, STRIDES))).T  # Column, row and stride.


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def weights(width, stride, bias, seed):
    """Those of a convolution whose outputs vary by about 1 over the noise of `FRAME`."""
    weight = noise(width, 3, stride, stride, seed=seed)
    weight -= weight.mean((1, 2, 3), keepdims=True)
    return np.float32(weight * 2 / stride), np.full(width, bias, np.float32)


def worked_out(width, stride, bias, seed):
    """(width, rows, columns): that convolution, in NumPy."""
    weight, bias = weights(width, stride, bias, seed)
    patches = X.reshape(3, SIZE[0] // stride, stride, -1, stride)
    return np.einsum("cyixj,ocij->oyx", patches, weight) + bias[:, None, None]


class Yolo:
    """YOLOv8's head, with keypoints of `points` = (count, width), or with 8 prototypes."""

    def __init__(self, classes, points=None):
        self.classes, self.points, self.f = classes, points, File((1, 3, *SIZE))
        extra = points[0] * points[1] if points else 8
        self.roles = [(64, 1, 0), (classes, -2.2, 1), (extra, 0, 2)]  # Width, bias and seed.

    def maps(self):
        f = self.f
        return [
            [f.Conv(f.x, *weights(w, s, *more), strides=[s, s]) for w, *more in self.roles]
            for s in STRIDES
        ]

    def decoded(self, box_unit=1, point_unit=1, corners=False):
        """The boxes, the scores and the rest, each as (1, columns, cells)."""
        f, by_role = self.f, zip(zip(*self.maps()), self.roles)
        bins, scores, rest = (
            f.Concat(*(f.Reshape(y, [1, role[0], -1]) for y in maps), axis=2)
            for maps, role in by_role
        )
        chances = f.Softmax(f.Reshape(bins, [1, 4, 16, -1]), axis=2)
        sides = f.ReduceSum(f.Mul(chances, np.arange(16, dtype="f")[:, None]), [2], keepdims=0)
        near, far = f.Split(sides, axis=1, outputs=2)
        first, last = f.Sub(GRID[:2] + 0.5, near), f.Add(GRID[:2] + 0.5, far)
        pair = (first, last) if corners else (f.Mul(f.Add(first, last), 0.5), f.Sub(last, first))
        boxes = f.Mul(f.Concat(*pair, axis=1), np.float32(GRID[2] / np.resize(box_unit, (4, 1))))
        if self.points:
            table = f.Reshape(rest, [1, *self.points, -1])
            places = f.Add(f.Mul(f.Slice(table, [0], [2], [2]), 2.0), GRID[:2])
            places = f.Mul(places, np.float32(GRID[2] / np.resize(point_unit, (2, 1))))
            sure = [f.Sigmoid(f.Slice(table, [2], [3], [2]))] if self.points[1] == 3 else []
            rest = f.Reshape(f.Concat(places, *sure, axis=2), [1, self.roles[2][0], -1])
        return [boxes, f.Sigmoid(scores), rest]

    def joined(self, **units):
        return self.f.Concat(*self.decoded(**units), axis=1)

    def by_stride(self):
        counts = [int((GRID[2] == stride).sum()) for stride in STRIDES]
        return self.f.Split(self.joined(), counts, axis=2, outputs=3)

    def end_to_end(self, corners=True, unit=1.0, every_class=True, most=20):
        """As Ultralytics picks the rows. The boxes may be turned and scaled only afterwards."""
        f, widths = self.f, [4, self.classes, self.roles[2][0]]
        table = f.Transpose(self.joined(corners=corners), perm=[0, 2, 1])
        boxes, scores, rest = f.Split(table, widths, axis=2, outputs=3)

        def picked(x, places, width):
            return f.GatherElements(x, f.Tile(places, [1, 1, width]), axis=1)

        best, places = f.TopK(f.ReduceMax(scores, axes=[2], keepdims=0), [most], outputs=2)
        places = f.Unsqueeze(places, [2])
        if every_class:
            best, flat = f.TopK(f.Flatten(picked(scores, places, widths[1])), [most], outputs=2)
            labels = f.Unsqueeze(f.Mod(flat, widths[1]), [2])
            places = picked(places, f.Unsqueeze(f.Div(flat, widths[1]), [2]), 1)
        else:
            labels = picked(f.ArgMax(scores, axis=2), places, 1)
        boxes = picked(boxes, places, 4)
        if not corners:
            middle, size = f.Split(boxes, axis=2, outputs=2)
            boxes = f.Concat(*(g(middle, f.Mul(size, 0.5)) for g in (f.Sub, f.Add)), axis=2)
        columns = f.Div(boxes, unit), f.Unsqueeze(best, [2]), f.Cast(labels, to=1)
        return f.Concat(*columns, picked(rest, places, widths[2]), axis=2)

    def save(self, folder, outputs):
        f, outputs = self.f, [outputs] if isinstance(outputs, str) else outputs
        prototypes = [] if self.points else [f.Conv(f.x, *weights(8, 4, 0, 3), strides=[4, 4])]
        return f.save(folder, *outputs, *prototypes)

    def expected(self, every_class=False):
        """For each cell its class, score and corners, and then its other columns."""
        bins, scores, rest = (
            np.hstack([worked_out(w, s, *more).reshape(w, -1) for s in STRIDES]).T
            for w, *more in self.roles
        )
        powers = np.exp(bins.reshape(-1, 4, 16))
        sides = powers @ np.arange(16) / powers.sum(2) * [-1, -1, 1, 1]
        rows = []
        for (x, y, stride), reach, its, more in zip(GRID.T, sides, sigmoid(scores), rest):
            if self.points:
                more = more.reshape(self.points)
                sure = sigmoid(more[:, 2]) if self.points[1] == 3 else np.ones(len(more))
                more = np.column_stack([(2 * more[:, :2] + [x, y]) * stride, sure])
            box = (np.array([x, y, x, y]) + 0.5 + reach) * stride
            rows += [
                [k, its[k], *box, more]
                for k in (range(len(its)) if every_class else [its.argmax()])
            ]
        return rows


def kept(rows):
    """Those that suppression keeps, with their last entry."""
    best = suppressed([row[:6] for row in rows])
    return [next(row for row in rows if row[1] == winner[1]) for winner in best]


def reference_mask(weights, box):
    logits = np.einsum("k,kyx->yx", weights, worked_out(8, 4, 0, 3))
    whole = np.asarray(Image.fromarray(np.float32(logits)).resize(SIZE[::-1], Image.BILINEAR)) > 0
    left, top, right, bottom = map(round, box)
    inside = np.zeros(SIZE, bool)
    inside[top:bottom, left:right] = True
    return whole & inside


def check(net, rows):
    (found,) = net.detect(FRAME)
    assert len(found) == len(rows) > 1
    for detection, (*row, more) in zip(found, rows):
        label, score, box = detection
        [expected] = in_picture([row], (1, 1), (0, 0), SIZE)
        np.testing.assert_allclose([label, score, *box], expected, 0, 0.01)
        if more.ndim == 2:
            np.testing.assert_allclose(detection.keypoints, more, 0, 0.01)
            assert detection.mask is None
        else:
            assert (detection.mask != reference_mask(more, box)).sum() <= 2
            assert detection.mask.any() and detection.keypoints is None


FORMS = {
    "joined": Yolo.joined,
    "in shares": lambda yolo: yolo.joined(box_unit=SIZE[::-1], point_unit=SIZE[::-1]),
    "only boxes in shares": lambda yolo: yolo.joined(box_unit=SIZE[::-1]),
    "only points in shares": lambda yolo: yolo.joined(point_unit=SIZE[::-1]),
    "through a choice": lambda yolo: yolo.f.Where(yolo.f.Greater(y := yolo.joined(), -1e6), y, 0.0),
    "as corners": lambda yolo: yolo.joined(corners=True),
    "transposed": lambda yolo: yolo.f.Transpose(yolo.joined(), perm=[0, 2, 1]),
    "by role": Yolo.decoded,
    "by role, reversed": lambda yolo: yolo.decoded()[::-1],
    "by stride": Yolo.by_stride,
    "raw maps": lambda yolo: [y for level in yolo.maps() for y in level],
    "raw maps, channels last": lambda yolo: [
        yolo.f.Transpose(y, perm=[0, 2, 3, 1]) for level in yolo.maps()[::-1] for y in level
    ],
    "raw, with the rest apart": lambda yolo: [
        y for *both, rest in yolo.maps() for y in (yolo.f.Concat(*both, axis=1), rest)
    ],
    "raw, joined for each stride": lambda yolo: [yolo.f.Concat(*m, axis=1) for m in yolo.maps()],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("classes, points", [(1, (17, 3)), (3, (5, 2)), (5, None)])
def test_each_form_of_the_head_gives_the_same(tmp_path, form, classes, points):
    yolo, family = Yolo(classes, points), "yolov8-pose" if points else "yolov8-seg"
    outputs = FORMS[form](yolo)
    if (
        points and classes > 1 and form == "raw, joined for each stride"
    ):  # Only metadata shows them.
        notes = {
            "task": "pose",
            "stride": 32,
            "names": list(range(classes)),
            "kpt_shape": [*points],
        }
        for key, value in notes.items():
            yolo.f.model.metadata_props.add(key=key.encode(), value=str(value).encode())
        net = timlcy.load(yolo.save(tmp_path, outputs))
        net.classes = None
    else:
        path = yolo.save(tmp_path, outputs)
        assert family in detectors.fitting(timlcy.load(path)._model)
        net = timlcy.load(path, detector=family)
    check(net, kept(yolo.expected()))


@pytest.mark.parametrize(
    "classes, points, how",
    [
        (1, (17, 3), {}),
        (5, None, {}),
        (3, (4, 3), {"corners": False, "unit": 96.0}),
        (3, (3, 2), {"every_class": False}),
    ],
)
def test_an_end_to_end_export_gives_its_own_rows(tmp_path, classes, points, how):
    yolo = Yolo(classes, points)
    path = yolo.save(tmp_path, yolo.end_to_end(**how))
    net = timlcy.load(path, detector="yolov8", batch_size=2)
    rows = sorted(yolo.expected(how.get("every_class", True)), key=lambda row: -row[1])[:20]
    net.save(tmp_path / "saved.timlcy")
    for copy in (net, timlcy.load(tmp_path / "saved.timlcy")):
        check(copy, [row for row in rows if row[1] >= 0.25])
    theirs = pytest.importorskip("onnxruntime").InferenceSession(path).run(None, {"x": X})
    ours = net.predict(np.concatenate([X[..., ::-1], X]))
    ours = ours if isinstance(ours, tuple) else [ours]
    assert net.output_shapes == [y.shape[1:] for y in theirs]
    for y, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(y[1:], expected, 1e-3, 1e-3)


def test_rows_that_are_picked_in_another_way_are_not_taken_for_yolos(tmp_path):
    yolo = Yolo(2, (3, 2))
    with pytest.raises(timlcy.Error, match="GatherElements"):
        timlcy.load(yolo.save(tmp_path, yolo.f.Exp(yolo.end_to_end())))


@pytest.mark.parametrize("points", [(17, 3), None])
def test_copies_and_int8_keep_the_family(tmp_path, points):
    yolo = Yolo(2, points)
    path = yolo.save(tmp_path, yolo.joined(box_unit=SIZE[::-1]))
    net = timlcy.load(path, detector="yolov8-pose" if points else "yolov8-seg")
    for name in ("saved.timlcy", "saved.onnx"):
        net.save(tmp_path / name)
        check(timlcy.load(tmp_path / name, detector="yolov8"), kept(yolo.expected()))
    check(pickle.loads(pickle.dumps(net)), kept(yolo.expected()))
    timlcy.quantize(net, X).save(tmp_path / "small.timlcy")
    best, exact = (n.detect(FRAME)[0][0] for n in (timlcy.load(tmp_path / "small.timlcy"), net))
    best = pickle.loads(pickle.dumps(best))
    if points:
        np.testing.assert_allclose(best.keypoints, exact.keypoints, 0, 3)
    else:
        assert (best.mask != exact.mask).mean() < 0.05


def test_scores_that_share_a_scale_with_pixels_are_read_before_that_rounding(tmp_path):
    yolo, grid = Yolo(3, (4, 3)), (np.float32(2.5), np.uint8(100))
    rounded = yolo.f.DequantizeLinear(yolo.f.QuantizeLinear(yolo.joined(), *grid), *grid)
    check(timlcy.load(yolo.save(tmp_path, rounded), detector="yolov8-pose"), kept(yolo.expected()))


def test_masks_of_a_large_picture_take_memory_only_when_they_are_asked_for(tmp_path):
    yolo = Yolo(5)
    net = timlcy.load(yolo.save(tmp_path, yolo.joined()), detector="yolov8-seg")
    frame = FRAME.repeat(20, 0).repeat(20, 1)
    net.detect(frame)
    tracemalloc.start()
    (result,) = net.stream(frame, score=0.01, overlap=1)
    area = result.boxes[0].to_dict()["area"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(result.boxes) >= 100 and peak < frame[..., 0].size  # That of a single mask.
    assert (result.boxes[0].mask.shape, result.boxes[0].mask.sum()) == (frame.shape[:2], area)


@pytest.mark.parametrize("points", [(17, 3), None])
def test_predict_lists_and_draws_them(cli, tmp_path, points):
    yolo, family = Yolo(1, points), "yolov8-pose" if points else "yolov8-seg"
    path = yolo.save(tmp_path, yolo.joined())
    Image.fromarray(FRAME).save("a.png")
    best = timlcy.load(path, detector=family).detect(FRAME)[0][0]
    line = f"predict {path} a.png --detector {family} --score {best.score - 1e-4}"
    (entry,) = cli(f"{line} --json --out drawn")
    with Image.open(entry["drawn"]) as drawn:
        changed = (np.asarray(drawn) != FRAME).any(2)
    if points:
        assert entry["boxes"][0]["keypoints"] == best.keypoints.tolist()
        shown = [(x, y) for x, y, s in best.keypoints if s > 0.3 and 0 < x < 95 and 0 < y < 63]
        assert shown and all(changed[round(y), round(x)] for x, y in shown)
    else:
        assert entry["boxes"][0]["area"] == best.mask.sum() and changed[best.mask].mean() > 0.99
    assert ("keypoints" if points else "pixels") in cli(line)


def faces(folder, anchors, roles, form):
    """A file with an output for each role, and each role's numbers as (anchors, width).

    `anchors` has their count for each stride, and `roles` the width and the bias of each.
    """
    f, outputs, numbers = File((1, 3, *SIZE)), [], []
    for seed, (width, bias) in enumerate(roles):
        settings = [(count * width, stride, bias, seed) for stride, count in anchors.items()]
        maps = [f.Conv(f.x, *weights(*its), strides=[its[1]] * 2) for its in settings]
        shape = [-1, width] if form == "no batch" else [1, -1, width]
        lists = [f.Reshape(f.Transpose(y, perm=[0, 2, 3, 1]), shape) for y in maps]
        outputs += {"maps": maps, "joined": [f.Concat(*lists, axis=-2)]}.get(form, lists)
        tables = [worked_out(*its).transpose(1, 2, 0).reshape(-1, width) for its in settings]
        numbers.append(np.vstack(tables))
    grid = [
        cell for stride, n in anchors.items() for cell in cells(SIZE, [stride]) for _ in range(n)
    ]
    return f.save(folder, *outputs), zip(grid, *numbers)


def with_scores(points):
    return np.column_stack([points, np.ones(len(points))])


@pytest.mark.parametrize("form", ["lists", "no batch", "joined", "maps"])
@pytest.mark.parametrize("each, points", [(2, 5), (1, 3)])
def test_scrfd(tmp_path, form, each, points):
    roles = [(1, -2.5), (4, 4), (2 * points, 0)]
    path, numbers = faces(tmp_path, dict.fromkeys(STRIDES, each), roles, form)
    rows = [
        [
            0,
            sigmoid(s[0]),
            *([x, y, x, y] + d * [-1, -1, 1, 1]) * stride,
            with_scores((p.reshape(-1, 2) + np.array([x, y])) * stride),
        ]
        for (x, y, stride), s, d, p in numbers
    ]
    check(timlcy.load(path, detector="scrfd", std=255, mean=0), kept(rows))


@pytest.mark.parametrize("form", ["lists", "joined"])
@pytest.mark.parametrize("anchors, points", [({8: 2, 16: 6}, 6), ({16: 2, 32: 6}, 7), ({4: 1}, 6)])
def test_blazeface(tmp_path, form, anchors, points):
    path, numbers = faces(tmp_path, anchors, [(4 + 2 * points, 5), (1, -3)], form)
    rows = []
    for (x, y, stride), v, s in numbers:
        middle = (np.array([x, y]) + 0.5) * stride
        box, places = about(*(middle + v[:2]), *v[2:4]), middle + v[4:].reshape(-1, 2)
        rows += [[0, sigmoid(s[0]), *box, with_scores(places)]]
    rows = [row for row in kept(rows) if in_picture([row[:6]], (1, 1), (0, 0), SIZE)]
    assert detectors.fitting(timlcy.load(path)._model) == ["blazeface"]
    check(timlcy.load(path, detector="blazeface", std=255, mean=0), rows)


def test_whether_scores_are_logits_does_not_depend_on_the_frame(tmp_path):
    path, numbers = faces(tmp_path, {8: 2, 16: 6}, [(16, 5), (1, 9)], "joined")
    (found,) = timlcy.load(path, detector="blazeface", std=255, mean=0).detect(FRAME)
    assert found[0].score == pytest.approx(max(sigmoid(s[0]) for _, _, s in numbers), 1e-6)


def test_any_outputs_get_advice_or_none_and_no_other_error(tmp_path):
    random, counts = np.random.default_rng(0), [1, 6, 24, 96, 126, 192, 252, 336, 378, 384]
    grids = [(2, 3), (4, 6), (8, 12), (16, 24)]
    for _ in range(60):
        f, outputs, count = File((1, 3, *SIZE)), [], random.choice(counts)
        for _ in range(random.integers(1, 4)):
            width = int(random.choice([1, 2, 3, 4, 5, 6, 10, 16, 32, 64, 65]))
            places = [(count,), (random.choice(counts),), grids[random.integers(4)]][
                random.integers(3)
            ]
            shape = [1, *map(int, (*places, width) if random.integers(2) else (width, *places))]
            y = f.Conv(f.GlobalAveragePool(f.x), np.ones((np.prod(shape), 3, 1, 1), "f"))
            outputs.append(f.Reshape(y, shape))
        path = f.save(tmp_path, *outputs)
        for family in detectors.fitting(timlcy.load(path)._model):
            assert len(timlcy.load(path, detector=family).detect(FRAME, score=0.99)) == 1
