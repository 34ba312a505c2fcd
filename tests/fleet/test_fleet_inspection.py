"""Boards that each see some good parts make the model that one would make from all."""

import json

import numpy as np
import pytest
from launching import run_command
from parts import good_parts, part, trunk

import timlcy


@pytest.mark.slow
def test_lessons_of_good_parts_add_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trunk().save("trunk.timlcy")
    for name, seeds in (("all", range(24)), ("board0", range(7)), ("board1", range(7, 24))):
        good_parts(tmp_path / name, seeds)
    line = "teach trunk.timlcy --task anomaly --data board{rank} --out m.timlcy --json"
    assert json.loads(run_command(f"{line} --fleet average").stdout)["images"] == [24]
    frames = [part(seed, stained=seed % 2) for seed in range(100, 108)]
    nets = timlcy.load("m.timlcy"), timlcy.teach("trunk.timlcy", "all", task="anomaly")
    assert np.ptp(nets[0].oddness(frames) / nets[1].oddness(frames)) < 1e-4
    # The boards' folds are other than one process's, so the held-out scores are only alike.
    fleet, alone = (net._model.task_record.tensors["held_out"].read()[0] for net in nets)
    assert len(fleet) == 24 and np.median(fleet) == pytest.approx(np.median(alone), rel=0.1)
