"""A limit holds without a disk, in clones, after assignment, and over many images or classes."""

import gc
import os
import re
import threading
import tracemalloc

import numpy as np
import pytest
from pictures import class_folders, small_network
from support import assert_close, normal

import timlcy
from timlcy import layers as L
from timlcy._storage import spill
from timlcy._support import temporary

MIB, X = 2**20, normal(1, 256, 2, 2)
WEIGHTS = 4 * 4 * 256 * 256  # Bytes, in `folding`.


def folding(**options):
    """Its packed weights have BatchNorm folded in, so they cannot stand in for the plain ones."""
    layers = [layer for _ in range(4) for layer in (L.Conv(256, 1), L.BatchNorm(), L.ReLU())]
    options = {"level": 3, "batch_size": 1, "threads": 1, "seed": 0} | options
    return timlcy.Network([L.Input((256, 2, 2)), *layers], **options)


def assign_all(net, values=None):
    for name in list(net.parameters):
        net.parameters[name] = (values or net).parameters[name] * 1.0


def held(net):
    """The plan's bytes, and all the arrays beside it."""
    return net._session.plan.total(1) + net._model.store.resident


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def least_in(message):
    return int(re.search(r"run in is (\d+) bytes", str(message))[1])


@pytest.fixture(params=["absent", "in memory"])
def no_disk(request, tmp_path, monkeypatch):
    folder = tmp_path / "absent" if request.param == "absent" else tmp_path
    monkeypatch.setattr(temporary, "_candidates", lambda: [str(folder)])
    monkeypatch.setattr(temporary, "_mount_of", lambda path: ("", "tmpfs", ""))
    monkeypatch.setattr(spill, "_current", None)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setattr(temporary, "_candidates", lambda: [str(tmp_path)])
    monkeypatch.setattr(temporary, "_mount_of", lambda path: ("", "ext4", ""))


def test_assigned_weights_go_to_one_file_whose_room_is_used_again(disk):
    free = folding()
    net = free.clone(memory_limit=free.memory.total)
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    assign_all(net)
    size = os.fstat(spill._current().descriptor).st_size
    for _ in range(3):
        assign_all(net)
        assert held(net) <= net.memory_limit
    assert len(os.listdir("/proc/self/fd")) <= before + 1
    assert os.fstat(spill._current().descriptor).st_size <= size + WEIGHTS / 2
    assert_close(net.predict(X), free.predict(X))


def test_an_assignment_through_a_sharing_clone_is_moved_before_the_next_run(disk):
    free, other = folding(), folding(seed=1)
    lean = free.clone(memory_limit=free.memory.total, share=True)
    lean.predict(X)
    assign_all(free, other)
    assert_close(lean.predict(X), other.predict(X))
    assert held(lean) <= lean.memory_limit


def test_without_a_disk_the_weights_are_counted_and_the_least_limit_works(no_disk, tmp_path):
    free = folding()
    free.save(path := tmp_path / "m.onnx")
    with pytest.raises(MemoryError) as caught:
        timlcy.load(path, memory_limit=1, threads=1)
    net = timlcy.load(path, memory_limit=least_in(caught.value), threads=1)
    assert_close(net.predict(X), free.predict(X))
    assert 2 * WEIGHTS < held(net) == net.memory.total <= net.memory_limit


def test_without_a_disk_an_assignment_that_cannot_fit_is_explained(no_disk):
    net = folding(memory_limit=folding().memory.total + 1000)
    with pytest.raises(timlcy.Error, match=r"no disk can take them.*TMPDIR"):
        assign_all(net)


def wide(classes):
    layers = [L.Input((3, 2, 2), scale=1 / 255), L.Linear(classes)]
    return timlcy.Network(layers, level=3, batch_size=8, threads=1, seed=0, memory_limit="2MiB")


@pytest.mark.slow
def test_classify_keeps_only_the_best_scores():
    net, frames = wide(10_000), [np.zeros((2, 2, 3), np.uint8)] * 500
    net.classify(frames[:2])
    assert peak_of(lambda: net.classify(frames, top=1)) < 3 * MIB < 4 * 10_000 * len(frames) / 6


@pytest.mark.slow
def test_evaluate_makes_no_table_of_classes_by_classes():
    net, x, labels = wide(10_000), np.zeros((500, 3, 2, 2), np.uint8), np.arange(500) * 20
    net.evaluate(x[:2], labels[:2])
    assert peak_of(lambda: net.evaluate(x, labels, top=5).mean_iou) < 3 * MIB


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        "train lenet --epochs 1 --out out.timlcy",
        "finetune m.timlcy --epochs 1 --out out.timlcy",
        "finetune m.timlcy --epochs 1 --out out.timlcy --unfreeze 1 --augment",
        "quantize m.timlcy out.timlcy",
        "evaluate m.timlcy",
    ],
)
def test_the_least_limit_that_a_command_names_works(job, cli, tmp_path):
    class_folders(tmp_path / "photos", size=(28, 28))
    small_network(shape=(3, 28, 28)).save("m.timlcy")
    line = f"{job} --data photos --memory-limit"
    least = least_in(cli.fails(line, "1KiB"))
    assert "limit" in cli.fails(line, least - 1)
    assert cli(line, least)


@pytest.mark.parametrize("threads", [1, 2])
def test_images_are_read_ahead_only_with_a_thread_to_spare(threads, tmp_path):
    data, others, before = timlcy.open_data(class_folders(tmp_path)), set(), threading.enumerate()

    def rate(step):
        others.update(set(threading.enumerate()) - set(before))
        return 0.01

    timlcy.Trainer(small_network(threads=threads), timlcy.SGD(rate)).fit(data, epochs=1)
    assert bool(others) == (threads > 1)
