import gc
import os

import numpy as np
import pytest

import timlcy
from timlcy._data.data import read_data
from timlcy._support import temporary


def open_files():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The only places for temporary files. The first is in memory, and the second is absent."""
    paths = [str(tmp_path / name) for name in ("ram", "absent", "disk")]
    os.mkdir(paths[0]), os.mkdir(paths[2])
    mount_of = temporary._mount_of
    monkeypatch.setattr(temporary, "_candidates", lambda: paths)
    monkeypatch.setattr(
        temporary,
        "_mount_of",
        lambda path: ("", "tmpfs" if path == paths[0] else "ext4", mount_of(path)[2]),
    )
    return paths


def test_the_first_writable_disk_is_taken(folders):
    file, folder = temporary.temporary_file("weights")
    with file:
        assert (folder, os.listdir(folder), file.write(b"abc")) == (folders[2], [], 3)


def test_tmpdir_comes_first(monkeypatch):
    monkeypatch.setenv("TMPDIR", "/media/card")
    assert temporary._candidates() == ["/media/card", "/var/tmp"]


def test_with_no_disk_each_folder_is_explained(folders):
    with pytest.raises(timlcy.Error, match=r"weights.*in memory.*No such file.*needs.*TMPDIR"):
        temporary.temporary_file("weights", 2**60)


def test_memory_is_the_last_resort_of_data(tmp_path, folders, caplog):
    images = np.random.default_rng(0).integers(0, 256, (4, 300, 300), np.uint8)
    np.savez(tmp_path / "d.npz", x=images, y=[0, 1, 0, 1])
    for warned in (False, True):
        stored = read_data(tmp_path / "d.npz").train.images
        np.testing.assert_array_equal(stored[np.arange(4)], images)
        assert ("takes memory" in caplog.text) == warned
        del folders[2:]


@pytest.mark.parametrize(
    "mount, in_memory",
    [
        ("tmpfs tmpfs rw", True),
        ("ramfs  rw", True),
        ("ext4 /dev/zram1 rw", True),
        ("ext4 /dev/mmcblk0p2 rw", False),
        ("overlay overlay rw,lowerdir=/ro,upperdir=/proc,workdir=/w", True),
        ("overlay overlay rw,lowerdir=/ro,upperdir=/out/of/sight,workdir=/w", False),
    ],
)
def test_what_is_in_memory(tmp_path, monkeypatch, mount, in_memory):
    def line(path, description):
        device = os.stat(path).st_dev
        return f"9 1 {os.major(device)}:{os.minor(device)} / /a\\040b rw shared:1 - {description}\n"

    (tmp_path / "mounts").write_text(line("/proc", "tmpfs none rw") + line(tmp_path, mount))
    monkeypatch.setattr(temporary, "_MOUNTS", tmp_path / "mounts")
    assert temporary.is_in_memory(str(tmp_path)) == in_memory


def test_many_batches_and_many_sets_hold_few_files_open(tmp_path):
    for index in range(10, 70):
        (tmp_path / f"data_batch_{index}.bin").write_bytes(bytes([index % 2] + [index] * 3072))
    np.savez(tmp_path / "small.npz", x=np.zeros((2, 4, 4)), y=[0, 1])
    before = open_files()
    sets = [read_data(path) for path in [tmp_path] * 2 + [tmp_path / "small.npz"] * 20]
    assert open_files() - before <= 16
    assert sets[1].train.images[np.arange(60)][:, 0, 0, 0].tolist() == list(range(10, 70))
    os.utime(tmp_path / "data_batch_69.bin", (0, 0))
    with pytest.raises(timlcy.Error, match="was changed while it was in use"):
        sets[1].train.images[np.array([59])]
    del sets
    assert open_files() == before
