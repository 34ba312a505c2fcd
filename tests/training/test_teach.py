import itertools
import json
import pickle
import shutil

import numpy as np
import pytest
from pictures import COLOURS, class_folders, label_maps, noisy, save, small_network
from support import ROOT, assert_close

import timlcy
from timlcy import _cli
from timlcy import layers as L
from timlcy._tasks.classes.sums import Sums, full_matrix

PROBES = [noisy(colour, seed=99) for colour in COLOURS]


@pytest.fixture
def trunk():
    layers = [L.Input((3, 8, 8), mean=100, scale=1 / 64), L.Conv(6, 3, 2), L.ReLU(), L.Linear(7)]
    return timlcy.Network(layers, level=3, batch_size=1, seed=0, threads=1)


@pytest.fixture
def photos(tmp_path):
    return class_folders(tmp_path / "photos")


def scores(net):
    return net.predict(net.preprocess(PROBES))


def counts(net):
    return dict(zip(net.classes, net._model.task_record.tensors["counts"].read().tolist()))


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def test_the_head_and_the_oddness_follow_their_definitions(trunk, tmp_path):
    files = sorted(class_folders(tmp_path, count=7).rglob("*.png"))
    net = timlcy.teach(trunk, tmp_path)
    x, probes = (unit(trunk.embed(images).astype(float)) for images in (files, PROBES))
    means = x.reshape(3, 7, -1).mean(1)
    apart = x - means.repeat(7, 0)
    covariance, width = apart.T @ apart / 18, x.shape[1]
    floor = 0.6 * covariance.trace() / width
    inverse = np.linalg.inv(0.4 * covariance + floor * np.eye(width))
    offsets = probes[:, None] - means
    logits = -np.einsum("nki,ij,nkj->nk", offsets, inverse, offsets) / 2 / (3 + width / 28)
    said = probes @ net.parameters["head1.weight"].T + net.parameters["head1.bias"]
    assert_close(said - said.mean(1)[:, None], logits - logits.mean(1)[:, None])
    assert [best[0][0] for best in net.classify(PROBES)] == net.classes == list(COLOURS)

    variances, directions = (part[..., -4:] for part in np.linalg.eigh(covariance))
    shares = 0.4 * variances / (0.4 * variances + floor)
    usual = (covariance.trace() - shares @ variances) / (1 - shares.sum() / 18) ** 2
    squares = np.square(offsets).sum(2) - np.square(offsets @ directions) @ shares
    # The directions come from a few rounds of an iteration.
    own = (np.square(apart).reshape(3, -1).sum(1) + covariance.trace()) / 7
    reach = 1.5 * (usual + (own - 1.1 * covariance.trace()).clip(0)) * 8 / 7
    assert_close(net.oddness(PROBES), (squares / reach).min(1), 0.05)


def test_neither_order_nor_grouping_matters(trunk, tmp_path):
    lessons = [
        class_folders(tmp_path / "all" / "a", 3, ["red"]),
        class_folders(tmp_path / "all" / "b", 3, ["green", "blue"]),
        class_folders(tmp_path / "all" / "c", 2, seed=3),
    ]
    whole = timlcy.teach(trunk, class_folders(tmp_path / "whole"))
    for order in itertools.islice(itertools.permutations(lessons), 0, 6, 3):
        net = trunk
        for lesson in order:
            timlcy.teach(net, lesson).save(tmp_path / "m.timlcy")
            net = timlcy.load(tmp_path / "m.timlcy")
        assert counts(net) == dict.fromkeys(COLOURS, 5) and net.classes == whole.classes
        assert_close(net.parameters["head1.weight"], whole.parameters["head1.weight"])
        assert_close(net.oddness(PROBES), whole.oddness(PROBES), 1e-3)


def test_sums_add_as_arrays():
    x, names = np.random.default_rng(0).normal(size=(6, 200)), list("abacab")
    parts = []
    for rows in (slice(0, 2), slice(2, 6)):
        parts.append(sums := Sums(200, "cba"))
        sums.add_images(x[rows], names[rows], [None] * len(x[rows]))
    for ours, theirs in zip(parts[0].arrays(), parts[1].arrays()):
        ours += theirs
    tensors, means = parts[0].tensors(), np.array([x[3], (x[1] + x[5]) / 2, x[::2].mean(0)])
    apart = x - means[["cba".index(name) for name in names]]
    assert tensors["counts"].read().tolist() == [1, 2, 3]
    assert_close(tensors["means"].read(), means, 1e-6)
    assert_close(full_matrix(tensors["scatter"], 200), apart.T @ apart, 1e-6)


def test_images_that_were_taught_are_noticed(trunk, photos, caplog):
    once = timlcy.teach(trunk, photos)
    (photos / "red" / "0.png").rename(photos / "red" / "renamed.png")
    twice = timlcy.teach(once, photos)
    assert "15 of the 15 images" in caplog.text
    assert_close(twice.parameters["head1.weight"], once.parameters["head1.weight"])
    save(photos / "red" / "new.png", noisy("red", seed=50))
    assert counts(timlcy.teach(twice, photos)) == {"blue": 5, "green": 5, "red": 6}


def test_a_corrected_image_leaves_its_wrong_class(trunk, photos):
    right = timlcy.teach(trunk, photos)
    (photos / "pink").mkdir()
    (photos / "red" / "0.png").rename(photos / "pink" / "0.png")
    wrong = timlcy.teach(trunk, photos)
    corrected = timlcy.teach(wrong, (photos / "pink" / "0.png").rename(photos / "red" / "0.png"))
    assert "pink" in wrong.classes and counts(corrected) == counts(right)
    assert_close(corrected.parameters["head1.weight"], right.parameters["head1.weight"], 1e-3)


def test_damaged_and_contradictory_images_are_left_out(trunk, photos, caplog):
    (photos / "green" / "2.png").write_bytes(b"no image")
    shutil.copy(photos / "red" / "0.png", photos / "blue" / "copy.png")
    net = timlcy.teach(trunk, photos)
    assert counts(net) == {"blue": 5, "green": 4, "red": 4}
    assert "both 'blue' and" in caplog.text and "damaged" in caplog.text
    assert [best[0][0] for best in net.classify(PROBES)] == list(COLOURS)


def test_one_image_of_each_class_will_do(trunk, tmp_path):
    net = trunk
    for colour in COLOURS:
        net = timlcy.teach(net, save(tmp_path / colour / "only.png", noisy(colour)))
    assert [best[0][0] for best in net.classify(PROBES, unknown=True)] == list(COLOURS)


def test_a_class_of_few_images_holds_its_own_among_classes_of_many(tmp_path):
    """In 200 noisy features, a mean of two images is further off than the classes are apart."""
    random = np.random.default_rng(0)
    centres = 0.4 * random.standard_normal((3, 200, 1, 1))
    labels = np.repeat([0, 1, 2, 0, 1, 2], [40, 40, 2, 50, 50, 50])
    x = np.float32(centres[labels] + random.standard_normal((len(labels), 200, 1, 1)))
    np.savez(tmp_path / "a.npz", images=x[:82], labels=labels[:82])
    net = timlcy.Network([L.Input((200, 1, 1), scale=2), L.Linear(2)], level=3, seed=0)
    result = timlcy.teach(net, tmp_path / "a.npz").evaluate(x[82:], labels[82:])
    assert min(own["recall"] for own in result.per_class.values()) > 0.7


def test_an_untaught_class_is_unknown(trunk, tmp_path):
    net = timlcy.teach(trunk, class_folders(tmp_path, 10, ["blue", "green"]))
    assert (net.oddness(PROBES) > 1).tolist() == [False, False, True]
    answers = net.classify(PROBES, unknown=True)
    assert [best[0][0] for best in answers] == ["blue", "green", "unknown"]
    assert sum(score for _, score in answers[2]) == pytest.approx(1)
    assert answers[:2] == net.classify(PROBES[:2])


def test_a_varied_class_beside_uniform_ones_is_not_unknown(trunk, tmp_path):
    random = np.random.default_rng(0)
    varied = np.uint8(random.integers(0, 256, (50, 1, 1, 3)) + np.zeros((8, 8, 1)))
    class_folders(tmp_path, 40, ["blue", "green"])
    for index, pixels in enumerate(varied[:10]):
        save(tmp_path / "any" / f"{index}.png", pixels)
    assert np.mean(timlcy.teach(trunk, tmp_path).oddness(list(varied[10:])) > 1) < 0.3


def test_good_parts_alone(trunk, tmp_path):
    net = timlcy.teach(trunk, class_folders(tmp_path / "parts", 10, ["green"]) / "green")
    assert (net.task, net.classes) == ("classes", ["green", "unknown"])
    assert [best[0][0] for best in net.classify(PROBES)] == ["unknown", "green", "unknown"]
    net.save(tmp_path / "m.onnx")
    assert_close(scores(timlcy.load(tmp_path / "m.onnx")), scores(net), 1e-3)
    result = net.evaluate(timlcy.open_data(class_folders(tmp_path / "mixed", 2, seed=20)))
    assert result.confusion.tolist() == [[2, 0], [0, 4]]


def test_lessons_travel_with_the_model_and_stay_on_the_disk(trunk, photos, tmp_path):
    net = timlcy.teach(trunk, photos)
    net.classes = ["sky", "grass", "red"]
    net.save(tmp_path / "half.timlcy", dtype="float16")
    half = timlcy.load(tmp_path / "half.timlcy")
    assert not any(source.resident for source in half._model.task_record.tensors.values())
    more = class_folders(tmp_path / "more", 1, ["red"], seed=40)
    for copy in (half, net.clone(), pickle.loads(pickle.dumps(net))):
        assert counts(timlcy.teach(copy, more)) == {"grass": 5, "red": 6, "sky": 5}
    net.save(tmp_path / "m.onnx")
    assert_close(scores(timlcy.load(tmp_path / "m.onnx")), scores(net))


def test_a_version_2_file_still_answers_and_learns(tmp_path):
    """It was taught the first 12 images. `later` is from one lesson of all 18."""
    path = ROOT / "tests" / "files" / "taught.timlcy"
    with np.load(path.with_suffix(".npz")) as kept:
        net, images = timlcy.load(path), kept["images"]
        assert_close(net.predict(net.preprocess(images)), kept["y"])
        assert_close(net.oddness(images), kept["oddness"], 1e-3)
        np.savez(tmp_path / "all.npz", images=images, labels=kept["labels"])
        net = timlcy.teach(net, tmp_path / "all.npz")
        assert counts(net) == dict.fromkeys(COLOURS, 6)
        assert_close(net.parameters["head1.weight"], kept["later"], 1e-3)


def test_other_features_are_refused(trunk, photos):
    net = timlcy.teach(trunk, photos)
    for change in ({"resize": 12}, {"bgr": True}, {"mean": 20}):
        with pytest.raises(timlcy.Error, match="not those with which it was taught"):
            timlcy.teach(net, photos, **change)
    net.parameters["conv1.weight"] = net.parameters["conv1.weight"][::-1]
    with pytest.raises(timlcy.Error, match="not those with which it was taught"):
        timlcy.teach(net, photos)


def test_training_or_a_new_head_ends_the_lessons(trunk, photos, caplog):
    net = timlcy.teach(trunk, photos)
    trained = net.clone(level=1, batch_size=3)
    timlcy.Trainer(trained, timlcy.SGD(0.01)).step(net.preprocess(PROBES), [0, 1, 2])
    for other in (trained, timlcy.finetune(net, photos, epochs=1), trunk):
        with pytest.raises(timlcy.Error, match="only a model that `teach` made"):
            other.oddness(PROBES)
    assert len(net.oddness(PROBES)) == 3


def test_an_int8_trunk(trunk, photos):
    net = timlcy.teach(timlcy.quantize(trunk, photos), photos)
    assert [best[0][0] for best in net.classify(PROBES)] == list(COLOURS)


def test_what_cannot_be_taught(trunk, photos, tmp_path):
    with pytest.raises(timlcy.Error, match=r"one label for each image\. Use `timlcy finetune`"):
        timlcy.teach(trunk, label_maps(tmp_path / "maps"))
    wide = timlcy.Network([L.Input((3, 40, 40)), L.Linear(2)], level=3)
    with pytest.raises(timlcy.Error, match="reads 4800 features"):
        timlcy.teach(wide, photos)
    np.savez(tmp_path / "numbered.npz", x=np.stack(PROBES), y=[0, 1, 2])
    with pytest.raises(timlcy.Error, match="what each number stands for"):
        timlcy.teach(timlcy.teach(trunk, photos), tmp_path / "numbered.npz")


def test_the_least_limit_is_named_and_is_enough(trunk, photos):
    with pytest.raises(MemoryError) as refusal:
        timlcy.teach(trunk, photos, memory_limit=1000)
    net = timlcy.teach(trunk, photos, memory_limit=refusal.value.least)
    assert net.memory.total <= refusal.value.least
    free = timlcy.teach(trunk, photos)
    for _ in range(2):  # The plans take turns.
        assert_close(scores(net), scores(free))
        assert_close(net.embed(PROBES), free.embed(PROBES))
        assert not net._session._engine.is_allocated


def test_embed_gives_what_the_head_reads():
    net = small_network()
    features, weights = net.embed(iter(PROBES)), net.parameters
    logits = features @ weights["linear1.weight"].T + weights["linear1.bias"]
    assert_close(np.exp(logits) / np.exp(logits).sum(1, keepdims=True), scores(net))
    assert_close(net.embed(PROBES[1][..., ::-1], bgr=True), features[1:2])
    assert net.embed([]).shape == (0, 144)
    net.parameters["conv1.weight"] = 2 * weights["conv1.weight"]
    assert_close(net.embed(PROBES), 2 * features)


def test_the_command(trunk, photos, tmp_path, monkeypatch, capsys):
    def run(line, status=0):
        assert _cli.main(line.split()) == status
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    trunk.save("m.timlcy")
    assert "--overwrite" in run("teach m.timlcy --data photos --out m.timlcy", 1).err
    assert "only a .timlcy" in run("teach m.timlcy --data photos --out t.onnx", 1).err
    run("teach m.timlcy --data photos/blue --out t.timlcy")
    assert "green       5  new" in run("teach t.timlcy --data photos/green --out t.timlcy").out
    answers = json.loads(run("predict t.timlcy photos/red/0.png photos/blue/0.png --json").out)
    assert [(entry["unknown"], entry["oddness"] > 1) for entry in answers] == [(1, 1), (0, 0)]
    [odd] = json.loads(run("predict t.timlcy photos/red/0.png --unknown --json").out)
    assert odd["top"][0]["label"] == "unknown" != answers[0]["top"][0]["label"]
    report = json.loads(run("teach t.timlcy --data photos --out t.timlcy --json").out)
    assert (report["images"], report["taught"], report["repeated"]) == ([5, 5, 5], 5, 10)
