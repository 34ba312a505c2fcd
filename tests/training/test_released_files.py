"""What a release saved opens, and what it left unfinished ends as it would have there."""

import pickle
import shutil

import numpy as np
import pytest
from released_jobs import CUT, JOBS, LATER_JOBS, pixels, write_data
from support import ROOT, assert_close

import timlcy

pytestmark = pytest.mark.arm

FILES = ROOT / "tests" / "files" / "0.1.0"


class Unpickler(pickle.Unpickler):
    """The files were written beside NumPy 2, which renamed a module."""

    def find_class(self, module, name):
        is_old = np.__version__.startswith("1.")
        return super().find_class(module.replace("._core", ".core") if is_old else module, name)


@pytest.mark.parametrize("suffix", ["timlcy", "onnx", "pickle"])
@pytest.mark.parametrize(
    "name, facts",
    [("classifier", ("classes", ["a", "b", "c"], None)), ("segmenter", ("label_map", None, 255))],
)
def test_a_model_gives_its_answers(name, facts, suffix):
    with open(path := FILES / f"{name}.{suffix}", "rb") as file:
        net = Unpickler(file).load() if suffix == "pickle" else timlcy.load(path)
    with np.load(FILES / "outputs.npz") as outputs:
        assert_close(net.predict(net.preprocess([pixels(k, k) for k in range(3)])), outputs[name])
    assert (net.task, net.classes, net.ignore_label) == facts


@pytest.mark.parametrize("name, task", [("taught", "classes"), ("anomaly", "anomaly")])
def test_a_version_3_model_gives_its_answers(name, task):
    folder = FILES.with_name("0.3.0")
    net = timlcy.load(folder / f"{name}.timlcy")
    # These have the input's size, since a resized pixel may round either way, by the CPU.
    zoom = net.input_shape[1] // 8
    images = [pixels(k, k).repeat(zoom, 0).repeat(zoom, 1) for k in range(3)]
    with np.load(folder / "outputs.npz") as outputs:
        assert_close(net.predict(net.preprocess(images)), outputs[name])
        assert_close(net.oddness(images), outputs[f"{name}_oddness"])
    assert net.task == task


@pytest.fixture
def steps(tmp_path, monkeypatch):
    """Goes into a copy of the files, and lists the number of each step that is taken there."""
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "files"))
    write_data(tmp_path / "files")
    taken, step = [], timlcy.Trainer.step
    monkeypatch.setattr(
        timlcy.Trainer, "step", lambda self, *batch: taken.append(self.steps) or step(self, *batch)
    )
    return taken


@pytest.mark.parametrize("job", JOBS)
def test_a_checkpoint_resumes_and_ends_as_it_would_have(job, steps):
    net = JOBS[job](f"{job}.checkpoint")
    assert steps == list(range(CUT, 10 if job == "train_solver" else 12))
    with np.load(f"{job}.npz") as expected:
        assert set(net.parameters) == set(expected)
        # Batch normalisation cancels this bias, so Adam moves it by rounding errors alone.
        for name in set(expected) - (
            {"conv1.bias", "batchnorm1.mean"} if job == "train" else set()
        ):
            assert_close(net.parameters[name], expected[name], what=name)
    again = JOBS[job](f"{job}.checkpoint")  # Now it is this version's file, and is finished.
    assert steps[-1] == max(steps) and len(steps) == len(set(steps))
    assert all((again.parameters[name] == net.parameters[name]).all() for name in net.parameters)


@pytest.mark.parametrize(
    "version, job", [("0.2.0", "finetune_crop"), ("0.2.0", "fit_parts"), ("0.3.0", "finetune_crop")]
)
def test_a_later_checkpoint_resumes_with_its_own_split_and_crop(version, job, steps):
    path = shutil.copy(FILES.with_name(version) / f"{job}.checkpoint", ".")
    for _ in range(2):  # The second time, this version has saved it.
        net = LATER_JOBS[job](path)
        with np.load(FILES.with_name(version) / f"{job}.npz") as expected:
            for name in expected:
                assert_close(net.parameters[name], expected[name], what=name)
    assert steps == list(range(CUT, 12))
    assert ("crop" in net._model.preprocessing) == ((version, job) == ("0.2.0", "finetune_crop"))


@pytest.mark.parametrize("job", ["finetune", "finetune_unfreeze"])
def test_a_checkpoint_of_other_starting_weights_is_still_refused(job, steps, capsys):
    net = timlcy.load("classifier.timlcy")
    net.parameters["conv1.weight"] = net.parameters["conv1.weight"] * 1.01
    net.save("classifier.onnx")
    with pytest.raises(AssertionError):
        JOBS[job](f"{job}.checkpoint")
    assert "the checkpoint of another job" in capsys.readouterr().err and not steps
    with open(f"{job}.checkpoint", "rb") as file:
        assert file.read() == (FILES / f"{job}.checkpoint").read_bytes()
