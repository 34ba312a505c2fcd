"""What `train`, `finetune` and `teach` share: reports, stopping, honest scores and whole frames."""

import csv
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from pictures import COLOURS, class_folders, noisy, save, small_network
from small_networks import assert_identical
from support import assert_close

import timlcy
from timlcy import layers as L
from timlcy._support.errors import StoppedError

PROBES = [noisy(colour, seed=99) for colour in COLOURS]


@pytest.fixture(autouse=True)
def _files(cli):
    small_network().save("base.timlcy")
    class_folders(Path("photos"), 10)


@pytest.mark.parametrize("job", ["train", "finetune", "teach"])
def test_python_gets_the_commands_model_and_report(cli, job):
    printed = cli(f"{job} base.timlcy --data photos --out m.timlcy --threads 1 --json")
    net = getattr(timlcy, job)("base.timlcy", "photos", threads=1)
    for report in (printed, net.report):
        for epoch in report.get("history", ()):
            del epoch["seconds"]
    assert printed == {"out": "m.timlcy", **net.report}
    assert_identical(net.parameters, timlcy.load("m.timlcy").parameters)


def test_train_takes_a_built_in_name_or_a_network_and_leaves_that_alone():
    first = timlcy.train("lenet", timlcy.open_data("photos"), epochs=3)
    before = first.parameters["conv1.weight"].copy()
    second = timlcy.train(first, "photos", epochs=1, optimizer="sgd", freeze=["conv2"])
    assert second.classes == list(COLOURS) and second.report["accuracy"] == 1
    assert (first.parameters["conv1.weight"] == before).all()
    assert (second.parameters["conv1.weight"] != before).any()
    assert (second.parameters["conv2.weight"] == first.parameters["conv2.weight"]).all()


@pytest.mark.parametrize(
    "job, stage",
    [("train", "epoch 2"), ("finetune", "features"), ("finetune", "epoch 2"), ("teach", "teach")],
)
def test_a_job_reports_stops_on_its_flag_and_resumes(job, stage, capsys):
    stop, reports, run = threading.Event(), [], getattr(timlcy, job)
    options = {} if job == "teach" else {"epochs": 3, "batch_size": 4, "checkpoint": "run"}

    def watch(progress):
        reports.append(progress)
        if progress.stage.startswith(stage) and progress.done:
            stop.set()

    with pytest.raises(StoppedError):
        run("base.timlcy", "photos", progress=watch, stop=stop, **options)
    assert reports[-1].stage.startswith(stage) and 0 < reports[-1].done <= reports[-1].total
    assert capsys.readouterr() == ("", "") and Path("run").exists() == bool(options)
    resumed = run("base.timlcy", "photos", **options)
    options.pop("checkpoint", None)
    assert_identical(resumed.parameters, run("base.timlcy", "photos", **options).parameters)


def test_the_optimiser_cannot_be_replaced():
    trainer = timlcy.Trainer(small_network(), timlcy.SGD(0.1))
    with pytest.raises(AttributeError):
        trainer.optimizer = timlcy.Adam()


class TestHeldOut:
    @pytest.fixture
    def held_out(self, cli):
        def run(line):
            cli(f"{line} --data photos --epochs 1 --list-held-out held.csv")
            with open("held.csv") as file:
                return {row["file"] for row in csv.DictReader(file)}

        return run

    @pytest.mark.parametrize("job", ["train", "finetune --unfreeze 1"])
    def test_no_learnt_image_is_held_out_under_another_seed(self, held_out, job):
        everything = {str(path.resolve()) for path in Path("photos").rglob("*.png")}
        learnt = everything - held_out(f"{job} base.timlcy --out 0.timlcy")
        for seed in (1, 2):
            class_folders(Path(f"more{seed}"), 10, seed=100 * seed)
            for path in Path(f"more{seed}").rglob("*.png"):
                everything.add(
                    str(path.rename(f"photos/{path.parent.name}/{seed}_{path.name}").resolve())
                )
            held = held_out(f"{job} {seed - 1}.timlcy --out {seed}.timlcy --seed {seed}")
            assert held and not held & learnt
            learnt = everything - held

    def test_a_model_that_lists_only_some_of_its_images_gets_no_score(self, held_out, monkeypatch):
        for name in ("_MOST_LISTED", "_SAMPLE"):
            monkeypatch.setattr(f"timlcy._data.provenance.{name}", 15)
        first = held_out("train base.timlcy --out 0.timlcy")
        assert held_out("train 0.timlcy --out 1.timlcy") == first
        assert not held_out("train 0.timlcy --out 2.timlcy --seed 1")

    def test_copies_of_training_images_are_not_scored(self):
        shutil.copytree("photos", "set/train")
        class_folders(Path("set/val"), 4, seed=8)  # Two of each class are copies.
        assert timlcy.finetune("base.timlcy", "set", epochs=1).report["count"] == 6


class TestTeachingAFineTunedModel:
    @pytest.mark.parametrize("options", [{}, {"unfreeze": 1}, {"augment": "flip"}])
    def test_it_keeps_its_classes_as_if_they_were_taught(self, options):
        shutil.move("photos/green", "green")
        tuned = timlcy.finetune("base.timlcy", "photos", hold_out=0, epochs=2, **options)
        tuned.save("tuned.timlcy")
        more = timlcy.teach("tuned.timlcy", "green")
        assert more.report["images"] == [10, 10, 10] and more.report["taught"] == 10
        assert [best[0][0] for best in more.classify(PROBES)] == list(COLOURS)
        shutil.move("green", "photos")
        assert_close(
            more.oddness(PROBES), timlcy.teach(tuned, "photos", forget=True).oddness(PROBES), 1e-3
        )

    def test_classes_without_sums_are_not_forgotten_unasked(self, cli):
        cli("train base.timlcy --data photos --epochs 1 --out trained.timlcy")
        line = "teach trained.timlcy --out m.timlcy --json --data"
        assert "would forget those classes" in cli.fails(line, "photos/red")
        assert cli(line, "photos/red", "--forget")["classes"] == ["red"]
        assert cli(line, "photos")["classes"] == list(COLOURS)


@pytest.mark.parametrize("names", [["001", "002"], ["1.5", "2.5"], ["=a", "b;c"], ["1", "0"]])
def test_mistakes_can_be_taught_back(cli, names):
    for folder, seed, colours in (("old", 0, ["red", "blue"]), ("new", 9, ["blue", "red"])):
        for name, colour in zip(names, colours):
            for k in range(3):
                save(Path(folder, name, f"{k}.png"), noisy(colour, seed=seed + k))
    classes = cli("teach base.timlcy --data old --out m.timlcy --json")["classes"]
    cli("evaluate m.timlcy --data new --mistakes wrong.csv")
    report = cli("teach m.timlcy --data wrong.csv --out m.timlcy --json")
    assert (report["classes"], report["images"]) == (classes, [6, 6])


def test_mistakes_in_arrays_can_be_taught_back(cli):
    images = np.stack([noisy(colour, seed=50 + k) for k in range(3) for colour in COLOURS])
    np.savez("old.npz", images=images, labels=np.arange(9) % 3)
    np.savez("new.npz", images=images + 1, labels=np.arange(9) % 3 % 2)
    cli("teach base.timlcy --data old.npz --out m.timlcy")
    cli("evaluate m.timlcy --data new.npz --mistakes wrong.csv")
    assert cli("teach m.timlcy --data wrong.csv --out m.timlcy --json")["images"] == [6, 3, 3]
    np.savez("new.npz", images=images, labels=np.arange(9) % 3)
    assert "does not hold" in cli.fails("teach m.timlcy --data wrong.csv --out m.timlcy")


def test_an_empty_list_of_mistakes_teaches_nothing(cli):
    cli("teach base.timlcy --data photos --out m.timlcy")
    cli("evaluate m.timlcy --data photos --mistakes wrong.csv")
    report = cli("teach m.timlcy --data wrong.csv --out m.timlcy --json")
    assert (report["taught"], report["images"]) == (0, [10, 10, 10])


def test_what_a_model_of_one_class_missed_can_be_taught_back(cli):
    save(Path("parts/red/0.png"), noisy("blue", seed=70))
    save(Path("parts/scratched/0.png"), noisy("red", seed=71))
    cli("teach base.timlcy --data photos/red --out m.timlcy")
    cli("evaluate m.timlcy --data parts --mistakes wrong.csv")
    assert cli("teach m.timlcy --data wrong.csv --out m.timlcy --json")["images"] == [11, 1]
    assert cli("evaluate m.timlcy --data parts --json")["classes"] == ["red", "unknown"]


@pytest.mark.parametrize("job", [timlcy.finetune, timlcy.teach])
def test_the_sides_of_a_wide_frame_are_seen(job):
    random = np.random.default_rng(0)

    def frame(left=None):
        pixels = random.integers(90, 130, (16, 48, 3), np.uint8)
        if left is not None:
            pixels[4:12, left : left + 8] = 250, 20, 20
        return pixels

    for k in range(12):
        save(Path(f"frames/empty/{k}.png"), frame())
        save(Path(f"frames/visitor/{k}.png"), frame(40 * (k % 2)))
    layers = [L.Input((3, 16, 16)), L.Conv(8, 3), L.ReLU(), L.GlobalMaxPool(), L.Linear(5)]
    trunk = timlcy.Network(layers, seed=0)
    net = job(trunk, "frames", preprocess="torch")
    answers = net.classify([frame(0), frame(40), frame()])
    assert [best[0][0] for best in answers] == ["visitor", "visitor", "empty"]
    assert job(trunk, "frames", preprocess="torch", crop=16)._model.preprocessing["crop"] == [
        16,
        16,
    ]
    assert timlcy.teach(net, "frames", preprocess="torch").classes == ["empty", "visitor"]


@pytest.mark.parametrize("channels_last", [False, True])
def test_pixels_that_are_normalised_late_train_as_their_arrays_do(channels_last):
    nets, files = [], sorted(Path("photos").rglob("*.png"))
    for _ in range(2):
        first = L.Input((8, 8, 3) if channels_last else (3, 8, 8), channels_last=channels_last)
        layers = [first, *[L.Conv(4, 3)] * (not channels_last), L.Linear(3), L.SoftmaxCost()]
        nets.append(timlcy.Network(layers, batch_size=4, seed=0))
        nets[-1]._model.preprocessing = {"mean": [90, 100, 110], "std": [60]}
    timlcy.Trainer(nets[0], timlcy.SGD(0.01)).fit(timlcy.open_data("photos", hold_out=0))
    x = nets[1].preprocess(files)
    timlcy.Trainer(nets[1], timlcy.SGD(0.01)).fit(x, np.repeat([0, 1, 2], 10))
    assert_identical(nets[0].parameters, nets[1].parameters)
