"""Work is refused before it starts, or kept: through full disks, unplugged data and power cuts."""

import os
import shutil

import numpy as np
import pytest
from pictures import class_folders, small_network
from small_networks import assert_identical
from support import assert_close, normal

import timlcy
from timlcy import layers as L
from timlcy._training.features import FeatureCache

X, LABELS = normal(8, 4), np.arange(8) % 2


class PowerCut(Exception):
    pass


def trainer(rate):
    net = timlcy.Network([L.Input((4,)), L.Linear(2), L.SoftmaxCost()], seed=0, threads=1)
    return timlcy.Trainer(net, timlcy.SGD(rate))


@pytest.mark.parametrize("same_trainer", [False, True])
def test_more_epochs_at_another_rate_use_it(same_trainer, tmp_path):
    first = trainer(0.1)
    first.fit(X, LABELS, epochs=2, checkpoint=tmp_path / "run")
    second = first if same_trainer else trainer(0.1)
    second.optimizer.rate = 0.001
    history = second.fit(X, LABELS, epochs=4, checkpoint=tmp_path / "run")
    assert [epoch.rate for epoch in history] == [0.1, 0.1, 0.001, 0.001]


def test_a_callback_may_set_a_numpy_rate(tmp_path):
    learner = trainer(np.float32(0.5))

    def halve(epoch):
        learner.optimizer.rate = np.float32(0.5) ** (epoch.epoch + 1)

    history = learner.fit(X, LABELS, epochs=3, callbacks=[halve], checkpoint=tmp_path / "run")
    assert [epoch.rate for epoch in history] == [0.5, 0.25, 0.125]


def test_a_refusal_names_only_what_differs(tmp_path):
    trainer(0.1).fit(X, LABELS, epochs=2, checkpoint=tmp_path / "run")
    with pytest.raises(timlcy.Error, match=r"it differs in data( \([^)]*\))?\. Run"):
        trainer(0.1).fit(X + 1, LABELS, epochs=2, checkpoint=tmp_path / "run")


def test_data_that_drops_out_spoils_no_epoch(tmp_path):
    stick, away = class_folders(tmp_path / "stick"), tmp_path / "away"

    def run(checkpoint=None, unplug_at=None):
        def rate(step):
            if learner.steps == unplug_at and stick.exists():
                stick.rename(away)
            return 0.01

        learner = timlcy.Trainer(small_network(), timlcy.SGD(rate))
        learner.fit(timlcy.open_data(stick), epochs=3, validation=False, checkpoint=checkpoint)
        return learner.net.parameters

    with pytest.raises(timlcy.Error, match="stick"):
        run(tmp_path / "run", unplug_at=5)
    away.rename(stick)
    assert_identical(run(tmp_path / "run"), run())


class TestFinetune:
    @pytest.fixture
    def job(self, tmp_path):
        small_network(classes=7).save(model := tmp_path / "m.timlcy")
        data, usual = class_folders(tmp_path / "photos"), {"epochs": 3, "threads": 1, "seed": 0}
        return lambda **options: timlcy.finetune(model, data, **usual | options).parameters

    @pytest.fixture
    def seen(self, monkeypatch):
        """The images whose features are computed. The power fails when they come to `seen.most`."""
        seen, add = type("Seen", (), {"count": 0, "most": None}), FeatureCache._add

        def counting(cache, length, values, indices):
            if seen.most is not None and seen.count >= seen.most:
                seen.most = None
                raise PowerCut
            seen.count += len(values)
            add(cache, length, values, indices)

        monkeypatch.setattr(FeatureCache, "_add", counting)
        return seen

    def test_no_features_are_computed_twice(self, job, seen, tmp_path):
        expected, seen.count, seen.most = job(), 0, 7
        with pytest.raises(PowerCut):
            job(checkpoint=tmp_path / "run")
        assert_identical(job(checkpoint=tmp_path / "run"), expected)
        assert seen.count == 15

    def test_another_job_is_refused_before_any_features(self, job, seen, tmp_path):
        job(checkpoint=tmp_path / "run")
        seen.count = 0
        with pytest.raises(timlcy.Error, match="differs in seed"):
            job(checkpoint=tmp_path / "run", seed=1)
        assert seen.count == 0

    @pytest.mark.slow
    def test_it_resumes_under_another_limit(self, job, tmp_path):
        def cut(epoch):
            if epoch.epoch == 2:
                raise PowerCut

        with pytest.raises(PowerCut):
            job(unfreeze=1, checkpoint=tmp_path / "run", callbacks=[cut])
        with pytest.raises(MemoryError) as caught:
            job(unfreeze=1, checkpoint=tmp_path / "run", memory_limit=1)
        resumed = job(unfreeze=1, checkpoint=tmp_path / "run", memory_limit=caught.value.least)
        for name, values in job(unfreeze=1).items():
            assert_close(resumed[name], values, what=name)


@pytest.mark.parametrize("job", ["train lenet", "finetune m.timlcy"])
def test_room_for_the_model_is_checked_before_the_work(job, cli, tmp_path, monkeypatch):
    class_folders(tmp_path / "photos", size=(28, 28))
    layers = [L.Input((3, 28, 28)), L.Linear(64), L.ReLU(), L.Linear(5)]
    timlcy.Network(layers, level=3).save("m.timlcy")
    nearly_full = os.statvfs_result((4096, 4096, 1000, 25, 25, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda folder: nearly_full)
    assert "cannot write out.timlcy: it needs" in cli.fails(f"{job} --data photos --out out.timlcy")
    assert "epoch" not in cli.err


def test_a_file_overwritten_with_its_size_and_time_is_never_saved_as_ours(tmp_path):
    for seed, path in enumerate(paths := [tmp_path / "ours.timlcy", tmp_path / "other.timlcy"]):
        small_network(seed=seed).save(path)
        os.utime(path, (1_700_000_000,) * 2)
    net = timlcy.load(paths[0])
    shutil.copy2(paths[1], paths[0])
    with pytest.raises(timlcy.Error, match=r"ours\.timlcy was overwritten"):
        net.save(tmp_path / "backup.timlcy")
    assert not (tmp_path / "backup.timlcy").exists()


def test_batchnorm_of_one_value_lets_the_gradient_through_and_says_so(caplog):
    layers = [L.Input((4,)), L.Linear(4), L.BatchNorm(), L.Linear(2), L.SoftmaxCost()]
    learner = timlcy.Trainer(timlcy.Network(layers, batch_size=1, seed=0), timlcy.SGD(0.1))
    learner.step(X[:1], [1])
    assert learner.gradients["linear1.weight"].any() and "one value a channel" in caplog.text
