"""The detection head's loss and targets, and mean average precision."""

import json

import numpy as np
import pytest
from box_reference import iou
from support import assert_close, normal

import timlcy
from timlcy import layers as L
from timlcy._data.boxes.dataset import LabelledBoxes
from timlcy._data.export import COUNTED, CROWD, DIFFICULT
from timlcy._model.detectors import Detector
from timlcy._tasks.boxes import average_precision
from timlcy._tasks.boxes.average_precision import AveragePrecision
from timlcy._tasks.boxes.decoding import Found
from timlcy._tasks.boxes.targets import dense_targets
from timlcy._tasks.decoder import decoder_of
from timlcy._tasks.objective import objectives_of

PICTURE = [-1, 0, 0, 0, 1, 1]


def drawn_targets(labels, shape):
    rows, count = dense_targets(labels, shape)
    rows.fill(targets := np.ones((len(rows), *shape[1:], shape[0] + 1), np.float32), 0)
    return targets, count


def detector(classes, size):
    layers = [L.Input((2, *size)), L.Conv(classes + 4, 1, name="out")]
    net = timlcy.Network(layers, batch_size=3, seed=1)
    net._model.task_record = Detector(net._model.graph, {"family": "timlcy"})
    return net


def reference_loss(y, targets):
    classes, total = y.shape[1] - 4, 0
    for cell, target in zip(y.transpose(0, 2, 3, 1).reshape(-1, classes + 4), targets):
        for p, heat in zip(1 / (1 + np.exp(-cell[:classes])), target):
            if heat == 1:
                total -= (1 - p) ** 2 * np.log(p)
            elif heat >= 0:
                total -= (1 - heat) ** 4 * p**2 * np.log(1 - p)
        if target[-1]:
            a, b = (sides * [-1, -1, 1, 1] for sides in (np.exp(cell[classes:]), target[-5:-1]))
            joined = (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2])) / (1 + iou(a, b))
            hull = np.prod(np.maximum(a, b)[2:] - np.minimum(a, b)[:2])
            total += target[-1] * (1 - iou(a, b) + (hull - joined) / hull)
    return total


@pytest.mark.parametrize("classes, size", [(1, (5, 7)), (3, (6, 4))])
@pytest.mark.arm
def test_the_loss_and_its_gradient(isa, classes, size):
    labels = np.float32(
        [
            [PICTURE, [0, COUNTED, 0.05, 0.1, 0.9, 1], [classes - 1, COUNTED, 0.5, 0.1, 0.7, 0.3]],
            [PICTURE, [0, CROWD, 0, 0, 0.5, 0.5], [0, DIFFICULT, 0.3, 0.4, 0.8, 0.9]],
            [PICTURE, PICTURE, PICTURE],
        ]
    ).view(LabelledBoxes)
    net, x = detector(classes, size), normal(3, 2, *size)
    targets, count = drawn_targets(labels, net.output_shapes[0])
    assert count == 3 and (targets < 0).any()

    def loss(weight):
        y = np.einsum("oi,nihw->nohw", weight, x.astype(float))
        return reference_loss(y, targets.reshape(-1, classes + 5).astype(float)) / count

    weight, y = net.parameters["out.weight"][..., 0, 0].astype(float), net.predict(x)
    (task,) = objectives_of(net._model)
    assert_close(sum(task._image_loss([y], k, labels[k]) for k in range(3)) / count, loss(weight))
    trainer = timlcy.Trainer(net, timlcy.SGD(0))
    assert_close(trainer.step(x, labels), loss(weight))
    steps = 1e-6 * np.eye(weight.size).reshape(-1, *weight.shape)
    numerical = [(loss(weight + step) - loss(weight - step)) / 2e-6 for step in steps]
    assert_close(trainer.gradients["out.weight"].ravel(), numerical)


@pytest.mark.parametrize("seed", range(5))
def test_a_head_that_gives_its_targets_finds_the_boxes(seed):
    random, net = np.random.default_rng(seed), detector(2, (20, 30))
    corners = random.random((2, 4)) * 0.15 + [[0, 0, 0.3, 0.8], [0.5, 0.3, 0.8, 0.6]]
    labels = np.float32([[PICTURE, [0, 0, *corners[0]], [1, 0, *corners[1]]]])
    (targets,), _ = drawn_targets(labels, (6, 20, 30))
    assert_close(targets[..., -1].sum(), 2 * 5)
    y = np.dstack([10 * targets[..., :2] - 8, np.log(targets[..., 2:6] + 1e-9)]).transpose(2, 0, 1)
    found = decoder_of(net._model).found([np.float32(y)], 0, 0.25, 0.45)
    assert_close(found.boxes[np.argsort(found.classes)], corners)


def test_a_box_that_a_crop_has_nearly_removed_is_neither_learnt_nor_background():
    labels = np.float32([[PICTURE, [0, 0, -0.8, 0, 0.15, 0.5], [0, 0, 1.2, 0, 1.5, 1]]])
    (targets,), count = drawn_targets(labels, (5, 4, 5))
    assert count == 0 and np.argwhere(targets).tolist() == [[0, 0, 0], [1, 0, 0]]
    assert targets.min() == -1


def scored(images):
    metric = AveragePrecision()
    for truth, rows in images:
        rows = np.float32(sorted(rows, key=lambda row: -row[1])).reshape(-1, 6)
        found = Found(np.int32(rows[:, 0]), rows[:, 1], rows[:, 2:].copy())
        metric.add(found, np.float32(truth).reshape(-1, 6))
    return metric


@pytest.mark.arm
def test_average_precision_by_hand(isa):
    a, b, hard = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]
    truth = [[0, COUNTED, *a], [0, COUNTED, *b], [0, DIFFICULT, *hard]]
    rows = [[0, 0.9, *a], [0, 0.8, *hard], [0, 0.7, *a], [0, 0.2, 20, 0, 30, 7.2], [1, 0.9, *a]]
    (score,) = scored([(truth, rows)]).by_class().values()
    map50 = (51 + 50 * 2 / 3) / 101
    assert_close(score.precisions[0].mean(), map50)
    assert_close(score.precisions.mean(), (map50 + 51 / 101) / 2)
    assert (score.labelled, score.sure_right, score.sure_wrong) == (2, 1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_average_precision_is_that_of_pycocotools(seed, monkeypatch):
    if seed % 2:  # The unmatched boxes then go through the temporary file, a few at a time.
        monkeypatch.setattr(
            average_precision, "_HELD_BYTES", 5 * average_precision._VERDICT.itemsize
        )
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    random, images, annotations, results = np.random.default_rng(seed), [], [], []

    def entry(image, label, box):
        bbox = [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]
        return {"image_id": image, "category_id": label, "bbox": bbox, "area": bbox[2] * bbox[3]}

    for image in range(12):
        truth, rows = [], []
        for _ in range(random.integers(9) if image else 50):
            start, label = random.uniform(0, 60, 2), int(random.integers(3)) if image else 0
            box, is_crowd = (
                np.append(start, start + random.uniform(20, 50, 2)),
                random.random() < 0.1,
            )
            truth.append([label, CROWD * is_crowd, *box])
            annotations.append(entry(image, label, box) | {"iscrowd": is_crowd})
            annotations[-1]["id"] = len(annotations)
            for _ in range(random.integers(4) if image else 3):
                near, score = box + random.normal(0, 2, 4), random.random()
                guess = label if random.random() < 0.9 else int(random.integers(4))
                rows.append([guess, score, *near])
                results.append(entry(image, guess, near) | {"score": score})
        images.append((truth, rows))
    labelled = coco.COCO()
    labelled.dataset = {"info": {}, "images": [{"id": k} for k in range(12)]}
    labelled.dataset |= {"annotations": annotations, "categories": [{"id": k} for k in range(4)]}
    labelled.createIndex()
    oracle = cocoeval.COCOeval(labelled, labelled.loadRes(results), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    metric = scored(images[:5])
    metric.merge(json.loads(json.dumps(scored(images[5:]).totals())))
    precisions = np.array([score.precisions for score in metric.by_class().values()])
    assert_close([precisions.mean(), precisions[:, 0].mean()], oracle.stats[:2], 1e-9)
    for label, score in metric.by_class().items():
        assert_close(score.precisions, oracle.eval["precision"][:, :, label, 0, -1], 1e-9)
