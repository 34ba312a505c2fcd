"""A detection head on a classifier's trunk, from the data to a quantised or exported model."""

import runpy
import sys
import tracemalloc

import numpy as np
import pytest
from box_files import NAMES, coco, coco_content, scenes, ultralytics, voc
from box_reference import as_rows, assert_same_boxes, iou
from pictures import COLOURS, class_folders
from support import ROOT, assert_close, normal, real

import timlcy
from timlcy import layers as L
from timlcy._data.data import read_data
from timlcy._data.feed import DatasetFeed
from timlcy._network import network_of
from timlcy._tasks.boxes import finetune as box_head
from timlcy._tasks.boxes.head import Sizes, with_box_head
from timlcy._tasks.objective import objective_for

SCENES = scenes([("train", 64), ("val", 6)])
SMALL = {"input_shape": (3, 64, 64), "threads": 1}


def classifier():
    layers = [L.Input((3, 32, 32), 120, 1 / 64)]
    for channels in (6, 8, 12, 12):
        layers += [L.Conv(channels, 3, 2, 1), L.ReLU()]
    return timlcy.Network([*layers, L.GlobalAveragePool(), L.Linear(7)], level=3, seed=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return voc(tmp_path_factory.mktemp("boxes"), SCENES)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return voc(tmp_path_factory.mktemp("few"), scenes([("train", 5), ("val", 2)]))


@pytest.fixture(scope="module")
def trained(folder):
    epochs = []
    return timlcy.finetune(
        classifier(), folder, epochs=12, callbacks=[epochs.append], **SMALL
    ), epochs


@pytest.fixture
def brief(monkeypatch):
    """A head that is not the last stage takes no `epochs`."""
    monkeypatch.setattr(box_head, "_LEAST_STEPS", 0)


def changed(old, new):
    names = old.parameters.keys() & new.parameters.keys()
    return {name for name in names if (old.parameters[name] != new.parameters[name]).any()}


def test_a_few_photos_make_a_detector(few):
    old, epochs = classifier(), []
    net = timlcy.finetune(old, few, epochs=3, callbacks=[epochs.append], **SMALL)
    assert (net.task, net.classes, net.output_shapes) == ("boxes", NAMES, [(7, 8, 8)])
    assert epochs[-1].loss < epochs[0].loss and not changed(old, net)
    assert_close(net.evaluate(read_data(few)).loss, epochs[-1].val_loss, 1e-2)


@pytest.mark.slow
def test_it_finds_the_boxes_in_the_pictures_pixels(trained, folder):
    net, epochs = trained
    result = net.evaluate(read_data(folder))
    assert result.map50 > 0.9 and result.map50 > result.map > 0.3
    assert abs(result.map50 - epochs[-1].val_accuracy) < 0.02
    answers = net.detect([folder / f"JPEGImages/{scene.name}.png" for scene in SCENES])
    hits = [
        any(ours.label == NAMES[label] and iou(ours.box, box) > 0.5 for ours in found)
        for scene, found in zip(SCENES, answers)
        for label, *box in scene.boxes
    ]
    assert np.mean(hits) > 0.9


@pytest.mark.slow
def test_it_quantises_and_exports(trained, folder, tmp_path):
    runtime, net, photo = (
        pytest.importorskip("onnxruntime"),
        trained[0],
        folder / "JPEGImages/000.png",
    )
    small = timlcy.quantize(net, folder)
    assert small.task == "boxes" and small.evaluate(read_data(folder)).map50 > 0.9
    for its in (small, net):
        its.save(tmp_path / "m.onnx")
        assert_same_boxes(
            timlcy.load(tmp_path / "m.onnx").detect(photo)[0], as_rows(its.detect(photo)[0])
        )
    x = net.preprocess(photo)
    (y,) = runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": x})
    assert_close(y, net.predict(x))


@pytest.mark.slow
def test_an_int8_trunk_stays_int8(folder):
    net = timlcy.finetune(timlcy.quantize(classifier(), folder), folder, epochs=12, **SMALL)
    assert net._model.graph["conv4"].int8_weights
    assert net.evaluate(read_data(folder)).map50 > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("options, layers", [({"augment": True}, []), ({"unfreeze": 1}, ["conv4"])])
def test_training_on_the_images(folder, brief, options, layers):
    old = classifier()
    net = timlcy.finetune(old, folder, epochs=8, **options, **SMALL)
    assert sorted({name.partition(".")[0] for name in changed(old, net)}) == layers
    assert net.evaluate(read_data(folder)).map50 > 0.85


def test_boxes_follow_their_augmented_images(few):
    net, data = classifier(), read_data(few)
    model, _ = with_box_head(net._model.resized((3, 64, 64)), 3, Sizes.of(data.train), True)
    labelling = objective_for(model, data.train).labelling(data.train)
    feed, seen = DatasetFeed(model, data.train, labelling, ("crop", "flip")), 0
    for seed in range(3):
        for image, rows in zip(*feed.batch(np.arange(5), np.random.default_rng(seed))):
            for label, _, *box in rows[rows[:, 0] >= 0].tolist():
                colour = np.array(COLOURS[NAMES[int(label)]])[:, None, None]
                y, x = np.nonzero(np.abs(image - colour).max(0) < 45)
                if len(x) > 30:
                    extent = [x.min(), y.min(), x.max() + 1, y.max() + 1]
                    assert np.abs(np.clip(box, 0, 1) * 64 - extent).max() <= 1
                    seen += 1
    assert seen > 15


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"unfreeze": 1, "augment": True}])
def test_a_stopped_run_resumes_to_the_same_bits(few, brief, tmp_path, options):
    def run(**more):
        return timlcy.finetune(classifier(), few, epochs=3, **options, **SMALL, **more)

    def stop(epoch):
        if epoch.epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "run", callbacks=[stop])
    epochs = []
    assert not changed(run(checkpoint=tmp_path / "run", callbacks=[epochs.append]), run())
    assert [epoch.epoch for epoch in epochs] == [2, 3]


@pytest.mark.slow
def test_each_format_trains_the_same_detector(tmp_path):
    pytest.importorskip("yaml")
    losses = []
    for export in (voc, coco, ultralytics):
        folder = export(tmp_path / export.__name__, scenes())
        timlcy.finetune(classifier(), folder, epochs=1, callbacks=[losses.append], **SMALL)
    assert losses[0].val_loss == losses[1].val_loss
    assert_close(losses[2].val_loss, losses[0].val_loss, 1e-3)


def test_features_as_bytes_are_within_half_a_step():
    storage = box_head.ByteMaps([(3, 4, 5), (2, 1, 1)])
    values, restored = normal(2, 62), np.empty(62, np.float32)
    values[:, :60:3] *= 1000
    for image, row in zip(values, storage.encode(values)):
        storage.decode(row, restored)
        errors = np.abs(restored - image)
        assert (errors[:60].reshape(-1, 3) <= np.ptp(image[:60].reshape(-1, 3), 0) / 509).all()
        assert not errors[60:].any()


@pytest.mark.parametrize(
    "sizes, shape, grid",
    [
        (Sizes(4 / 3, 0.07, 0.2), (256, 320), (32, 40)),
        (Sizes(1, 0.01, 0.02), (416, 416), (52, 52)),
        (Sizes(1.3, 0.5, 0.7), (192, 256), (12, 16)),
    ],
)
def test_the_input_and_the_grid_suit_the_boxes(sizes, shape, grid):
    model, _ = with_box_head(classifier()._model, 2, sizes, False)
    assert (model.input.shape[1:], model.outputs[0].shape[2:]) == (shape, grid)


def test_an_input_layer_no_longer_crops_or_mirrors():
    first = L.Input((3, 20, 20), np.full((3, 20, 20), 9), crop=16, mirror=True)
    net = timlcy.Network([first, L.Conv(4, 3, 8, 1), L.Linear(2)])
    model, _ = with_box_head(net._model, 1, Sizes(1, 0.1, 0.2), False)
    assert (model.input.shape, model.input.crop, model.input.mirror) == ((3, 288, 288), None, False)
    assert model.store["input.mean"].read().tolist() == [9, 9, 9]


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        "onnx/squeezenet_fp16.onnx",
        "onnx/vww_96.onnx",
        "quantized/onnx/shufflenet_v2_qoperator.onnx",
        "quantized/tflite/mobilenet_v2_int8.tflite",
        "detection/models/yolox_nano.onnx",
    ],
)
def test_other_peoples_trunks_take_a_head(path):
    model, _ = with_box_head(
        timlcy.load(real(path), preprocess="raw")._model, 2, Sizes(1, 0.07, 0.2), False
    )
    _, channels, rows, _ = model.outputs[0].shape
    assert channels == 6 and round(model.input.shape[1] / rows) == 8
    assert sum(name.endswith(("lateral0", "lateral1")) for name in model.graph.nodes) == 2


@pytest.mark.slow
def test_a_detector_is_tuned_again_on_its_own_trunk(trained, few):
    again = timlcy.finetune(trained[0], few, epochs=1, **SMALL)
    assert list(again.layers) == list(trained[0].layers)


def test_train_points_to_finetune(cli, tmp_path):
    one_class = [scene._replace(boxes=[[0, 1, 1, 9, 9]]) for scene in scenes([("train", 2)])]
    folder = voc(tmp_path, one_class)
    message = cli.fails("train lenet --out m.timlcy --data", folder)
    assert "`timlcy finetune` gives a model a head" in message


def test_other_labels_are_refused(few, tmp_path):
    with pytest.raises(timlcy.Error, match=r"has boxes.*finetune"):
        classifier().evaluate(read_data(few))
    model, _ = with_box_head(classifier()._model, 3, Sizes(1, 0.2, 0.3), True)
    net = network_of(model, level=1, batch_size=1)
    with pytest.raises(timlcy.Error, match="the model gives boxes"):
        net.evaluate(read_data(class_folders(tmp_path)))
    with pytest.raises(timlcy.Error, match="not on arrays"):
        timlcy.Trainer(net, timlcy.SGD(0)).step(normal(1, 3, 32, 32), normal(1, 7, 4, 4))


@pytest.mark.slow
def test_the_commands(cli, folder, tmp_path):
    tools, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    classifier().save("old.timlcy")
    command = f"finetune old.timlcy --data {folder} --out m.timlcy --input-shape 3,64,64"
    assert cli(f"{command} --epochs 6 --memory-limit 8MiB --json")["classes"] == NAMES
    report = cli(f"evaluate m.timlcy --data {folder} --json --plot curves.svg")
    assert report["count"] == 6 and "green" in (tmp_path / "curves.svg").read_text()
    assert sum(its["count"] for its in report["per_class"].values()) == 10

    truth, net = tools.COCO(), timlcy.load("m.timlcy")
    assert net.input_shape == (3, 64, 64)
    truth.dataset = coco_content(SCENES[64:]) | {"info": {}}
    for entry in truth.dataset["annotations"]:
        entry |= {"area": 1, "iscrowd": 0}
    truth.createIndex()
    results = [
        {
            "image_id": k,
            "category_id": 1 + NAMES.index(name),
            "bbox": [a, b, c - a, d - b],
            "score": s,
        }
        for k, scene in enumerate(SCENES[64:])
        for name, s, (a, b, c, d) in net.detect(
            folder / f"JPEGImages/{scene.name}.png", score=0.01
        )[0]
    ]
    oracle = cocoeval.COCOeval(truth, truth.loadRes(results), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert 0.1 < report["map"] < 0.9
    assert_close([report["map"], report["map50"]], oracle.stats[:2], 1e-6)


@pytest.mark.slow
def test_the_example(few, brief, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Sizes, "input", (64, 64))
    classifier().save("old.timlcy")
    monkeypatch.setattr(sys, "argv", ["", "old.timlcy", str(few), str(few / "JPEGImages/000.png")])
    runpy.run_path(str(ROOT / "examples/detector.py"))
    score = timlcy.load("detector.timlcy").evaluate(read_data(few)).map50
    assert capsys.readouterr().out.endswith(f"mAP at 0.5: {score:.3f}\n")


def test_no_batch_of_maps_or_targets_lies_outside_the_plan(folder, monkeypatch):
    """A step allocates less than the floats of half of its eight images' maps."""
    step, peaks = timlcy.Trainer.step, []

    def measured(trainer, x, labels):
        tracemalloc.start()
        loss = step(trainer, x, labels)
        peaks.append(tracemalloc.get_traced_memory()[1] / (4 * trainer.net.input_shape[0]))
        tracemalloc.stop()
        assert not isinstance(x, np.ndarray)
        return loss

    monkeypatch.setattr(timlcy.Trainer, "step", measured)
    timlcy.finetune(classifier(), folder, epochs=1, input_shape=(3, 320, 320), threads=1)
    assert max(peaks[1:]) < 4


def test_a_crop_is_refused(few):
    with pytest.raises(timlcy.Error, match="--crop does not apply"):
        timlcy.finetune(classifier(), few, crop=32)
