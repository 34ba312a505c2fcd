"""`teach --task anomaly`, and the thresholds that it shares with a model of one class."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from parts import SIZE, STAIN, good_parts, mvtec_layout, part, trunk
from pictures import save
from PIL import Image
from support import assert_close, real

import timlcy
from timlcy._tasks import thresholds
from timlcy._tasks.anomaly.gaussians import Gaussians

FRESH = [part(seed) for seed in range(300, 340)]
STAINED = part(400, stained=True)
BOTH_KINDS = pytest.mark.parametrize("task", ["anomaly", None])


def taught(data, model=None, task="anomaly", **options):
    return timlcy.teach(model or trunk(), data, task=task, threads=1, **options)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return mvtec_layout(tmp_path_factory.mktemp("parts"))


@pytest.fixture(scope="module")
def net(parts):
    return taught(parts)


@pytest.mark.arm
def test_it_flags_a_stain_and_shows_its_place(net):
    (result,) = net.stream([STAINED])
    row, column = np.unravel_index(result.heat_map.argmax(), SIZE)
    assert result.heat_map.shape == SIZE and 12 <= row < 20 and 28 <= column < 36
    assert result.heat_map[:8, :16].max() < 1 < result.oddness
    assert result.to_dict()["unknown"] and result.top[0][0] == "unknown"
    assert net.task == "anomaly" and np.mean(net.oddness(FRESH) > 1) <= 0.15
    drawn = np.asarray(result.draw()).astype(int)
    assert (drawn[STAIN][..., 0] > 80).all() and (drawn[24:, :12] == STAINED[24:, :12]).all()


def test_the_map_is_the_mahalanobis_distance_over_the_threshold(net):
    """The reference takes the covariances from the file's factors, and uses no layers."""
    saved = {name: t.read().astype(float) for name, t in net._model.task_record.tensors.items()}
    cells, width, _ = saved["mean"].shape
    factors = np.zeros((cells, width, width))
    factors[(slice(None), *np.tril_indices(width))] = saved["factors"]
    scatter = 24 * factors @ factors.swapaxes(1, 2)
    scatter -= np.trace(scatter, 0, 1, 2)[:, None, None] / width / 1001 * np.eye(width)  # Jitter.
    prior = scatter.mean(0) / 23
    prior += 0.01 * np.trace(prior) / width * np.eye(width)
    offsets = net.embed([STAINED]).reshape(cells, width, 4) - saved["mean"]
    squares = (offsets * np.linalg.solve((scatter + 8 * prior) / 31, offsets)).sum(1)
    expected = np.sqrt(squares).reshape(4, 6, 2, 2).swapaxes(1, 2).reshape(8, 12)
    found = net.predict(net.preprocess([STAINED]))[0, 0]
    assert_close(found, expected / saved["threshold"][0], 0.03)


def test_taking_a_fold_out_leaves_the_statistics_of_the_rest():
    images = np.random.default_rng(0).normal(3, 1, (9, 2, 2, 5, 4)).astype(np.float32)
    whole, rest = (Gaussians(len(x), x.mean((0, 1))) for x in (images, images[4:]))
    whole.add(images)
    rest.add(images[4:])
    found = whole.without(4, [images[:3], images[3:4]])
    assert_close(found.mean, rest.mean)
    assert_close(found.scatter, rest.scatter)


def test_lessons_add_up_through_files(net, tmp_path):
    taught(good_parts(tmp_path / "monday", range(14))).save(path := tmp_path / "m.timlcy")
    both = timlcy.teach(path, good_parts(tmp_path / "tuesday", range(12, 24)))
    assert [both.report[key] for key in ("images", "taught", "repeated")] == [[24], 10, 2]
    ratios = both.oddness([STAINED, *FRESH]) / net.oddness([STAINED, *FRESH])
    assert np.ptp(ratios) < 0.03 and 0.8 < ratios.mean() < 1.2


@BOTH_KINDS
def test_the_share_of_false_alarms_is_chosen_and_kept(task, tmp_path):
    folder = good_parts(tmp_path / "good", range(60))
    usual = taught(folder, task=task)
    strict = taught(folder, usual, None, false_alarms=0.4)
    assert np.mean(usual.oddness(FRESH) > 1) <= 0.15
    # An inspection model's threshold allows for a shaken camera, and these pictures are still.
    assert (0.02 if task else 0.2) <= np.mean(strict.oddness(FRESH) > 1) <= 0.6
    assert (strict.oddness(FRESH) > 1.05 * usual.oddness(FRESH)).all()
    later = taught(good_parts(tmp_path / "later/good", [70]), strict, None)
    assert later.report["false_alarms"] == 0.4


@BOTH_KINDS
def test_a_bad_part_among_the_good_is_named(task, tmp_path):
    bad = save(good_parts(tmp_path / "good", range(20)) / "010b.png", 255 - STAINED)
    first, second, *_ = taught(bad.parent, task=task).report["oddest"]
    assert first["file"] == str(bad) and first["oddness"] > second["oddness"]
    assert first["oddness"] > 1 or not task  # Among so few, it must not become the threshold.


def bursts(folder, count, frames):
    """Each frame has noise of its own, and the names do not show which belong together."""
    random = np.random.default_rng(0)
    for name in random.permutation(count * frames):
        noisy = part(name % count) + random.normal(0, 0.7, (*SIZE, 3))
        save(folder / f"{random.integers(10**9)}.png", noisy.round())
    return folder


@BOTH_KINDS
def test_bursts_do_not_shrink_the_threshold(task, tmp_path):
    net = taught(bursts(tmp_path / "good", 20, 5), task=task)
    assert np.mean(net.oddness(FRESH) > 1) <= 0.15


def test_a_later_lesson_of_near_copies_does_not_either(net, tmp_path):
    again = taught(bursts(tmp_path / "good", 24, 2), net)
    thresholds_ = [each._model.task_record.tensors["threshold"].read()[0] for each in (net, again)]
    assert thresholds_[1] == thresholds_[0]


@pytest.mark.parametrize("share", [0.3, 0.05, 0.01])
def test_a_threshold_flags_the_share_that_it_should_on_average(share):
    random = np.random.default_rng(0)
    found = [
        thresholds.HeldOut(np.exp(random.exponential(size=30)), np.ones(30), None).threshold(share)
        for _ in range(1000)
    ]
    assert np.mean(np.reciprocal(found)) == pytest.approx(share, rel=0.3)


def test_too_few_images_are_refused(tmp_path):
    with pytest.raises(timlcy.Error, match=r"at least 10 images .* there are 4\."):
        taught(good_parts(tmp_path / "few", range(4)))
    with pytest.raises(timlcy.Error, match="there are 3, since the others of the 30 are near-cop"):
        taught(bursts(tmp_path / "bursts", 3, 10))
    with pytest.raises(timlcy.Error, match="at least 10 images"):
        taught(tmp_path / "few", task=None, false_alarms=0.1)


def test_of_several_classes_only_the_good_one_is_learnt(parts, tmp_path):
    shutil.copytree(parts / "train/good", tmp_path / "good")
    shutil.copytree(parts / "test/stain", tmp_path / "stain")
    assert taught(tmp_path).report["images"] == [24]
    with pytest.raises(timlcy.Error, match="one class"):
        taught(tmp_path, task=None, false_alarms=0.1)
    (tmp_path / "good").rename(tmp_path / "monday")
    with pytest.raises(timlcy.Error, match="folder named good"):
        taught(tmp_path)


@pytest.mark.parametrize("kind", ["int8", "wide", "quantised afterwards", "onnx", "cropped"])
def test_other_trunks_and_forms_give_the_same_verdicts(kind, net, parts, tmp_path):
    if kind == "int8":
        net = taught(parts, timlcy.quantize(trunk(), parts))
    elif kind == "wide":
        net = taught(parts, trunk(140))
        assert net.embed([STAINED]).shape == (1, 8 * 12 * 128)
    elif kind == "quantised afterwards":
        net = timlcy.quantize(net, parts)
    elif kind == "onnx":
        net.save(tmp_path / "m.onnx")
        net = timlcy.load(tmp_path / "m.onnx")
    else:
        net = taught(parts, resize=(40, 60), crop=SIZE)
        assert not next(net.stream(STAINED)).heat_map[:, :4].any()
    assert net.oddness(STAINED) > 1 > np.median(net.oddness(FRESH))


def test_it_works_within_the_least_limit_that_it_names(net, parts):
    with pytest.raises(MemoryError) as caught:
        taught(parts, memory_limit=1000)
    lean = taught(parts, memory_limit=caught.value.least)
    assert lean.memory.total <= caught.value.least
    assert_close(lean.oddness(FRESH), net.oddness(FRESH), 0.01)


def test_it_is_not_trained_and_not_assumed(net, parts, tmp_path):
    with pytest.raises(timlcy.Error, match="not trained"):
        timlcy.train(net, parts / "test")
    trunk().save(tmp_path / "trunk.timlcy")
    with pytest.raises(timlcy.Error, match="Teach it first"):
        timlcy.load(tmp_path / "trunk.timlcy", task="anomaly")


def test_the_commands_go_from_photos_to_a_verdict(cli, parts):
    trunk().save("trunk.timlcy")
    assert "oddest" in cli(f"teach trunk.timlcy --task anomaly --data {parts} --out m.timlcy")
    (entry,) = cli(f"predict m.timlcy {parts}/test/stain/200.png --out drawn --json")
    assert entry["unknown"] and Image.open(entry["drawn"]).size == SIZE[::-1]
    report = cli(f"evaluate m.timlcy --data {parts} --json --plot p.svg --mistakes wrong.csv")
    assert (report["auroc"], report["misses"], report["count"]) == (1, 0, 10)
    assert len(Path("wrong.csv").read_text().splitlines()) - 1 == round(6 * report["false_alarms"])
    assert "threshold" in Path("p.svg").read_text()

    net, paths = timlcy.load("m.timlcy"), sorted(parts.glob("test/*/*"))
    heat = np.array([result.heat_map for result in net.stream(paths)])
    marked = np.zeros(heat.shape, bool)
    marked[(slice(6, None), *STAIN)] = True
    expected = np.mean(heat[marked][:, None] > heat[~marked])
    assert report["pixel_auroc"] == pytest.approx(expected, abs=1e-3)
    assert "would not keep" in cli.fails(f"teach trunk.timlcy --data {parts}/test --out m.timlcy")


@pytest.mark.slow
def test_real_toothbrushes_on_an_int8_tflite_trunk():
    folder, model = (
        real("inspection/toothbrush"),
        real("quantized/tflite/mobilenet_v2_uint8.tflite"),
    )
    report = taught(folder, model, memory_limit="24MiB").evaluate(timlcy.open_data(folder))
    assert report.auroc > 0.95 and report.pixel_auroc > 0.92 and report.false_alarms < 0.1
