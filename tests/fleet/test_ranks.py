"""The Python interface."""

import pytest
from launching import run_code, run_ranks
from support import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_scenarios(mpi, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "passed" in run_ranks(ROOT / "tests/fleet/scenarios.py", ranks=3, mpi=mpi).stdout


def test_finetuning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "passed" in run_ranks(ROOT / "tests/fleet/finetuning.py").stdout


def test_a_rank_that_ends_between_two_runs_leaves_none_waiting():
    code = """
        from scenarios import RANK, X, Y, network, sgd, timlcy

        trainer = timlcy.Trainer(network(), sgd(), fleet="sync")
        for _ in range(1 if RANK else 2):
            trainer.fit(X, Y)
    """
    assert "rank 1 ended before the others" in run_code(code, succeeds=False).stderr


def test_a_rank_that_waits_for_a_frozen_one_names_it_and_can_be_stopped():
    code = """
        import os, signal, threading
        from scenarios import RANK, X, Y, network, sgd, timlcy
        from timlcy._training.fleet import ranks

        def freeze(epoch):
            if RANK:
                threading.Event().wait(60)
            for delay in (0.1, 1.5):
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()

        ranks._TO_ANSWER = 0.3
        signal.signal(signal.SIGINT, signal.default_int_handler)
        timlcy.Trainer(network(), sgd(), fleet="average").fit(X, Y, callbacks=[freeze])
    """
    errors = run_code(code, succeeds=False).stderr
    assert "Waiting for rank 1 on " in errors and "stopped while waiting for rank 1 on " in errors
