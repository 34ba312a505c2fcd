import gzip

import numpy as np
import pytest
from pictures import write_idx
from support import REAL, needs_real

import timlcy
from timlcy._data.data import read_data

pytestmark = pytest.mark.arm

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 6, 5), np.uint8)
LABELS = np.arange(10, dtype=np.uint8) % 3


def arrays(part):
    return part.images[part.picks], part.labels[part.picks]


def assert_holds(part, images, labels):
    for found, expected in zip(arrays(part), (images, labels)):
        np.testing.assert_array_equal(found, expected)


def mnist(folder, images="{}-images-idx3-ubyte", labels="{}-labels-idx1-ubyte"):
    folder.mkdir(parents=True, exist_ok=True)
    for part, picks in [("train", slice(7)), ("t10k", slice(7, None))]:
        write_idx(folder / images.format(part), IMAGES[picks])
        write_idx(folder / labels.format(part), LABELS[picks])
    return folder


@pytest.mark.parametrize(
    "images, labels",
    [
        ("{}-images-idx3-ubyte", "{}-labels-idx1-ubyte"),
        ("{}-images-idx3-ubyte.gz", "{}-labels-idx1-ubyte.gz"),
        ("{}-images.idx3-ubyte", "{}-labels-idx1-ubyte.gz"),
        ("emnist-digits-{}-images-idx3-ubyte.gz", "emnist-digits-{}-labels-idx1-ubyte.gz"),
    ],
)
def test_idx(tmp_path, images, labels):
    data = read_data(mnist(tmp_path, images, labels))
    assert (data.shape, data.classes) == ((1, 6, 5), ["0", "1", "2"])
    assert_holds(data.train, IMAGES[:7], LABELS[:7])
    assert_holds(data.test, IMAGES[7:], LABELS[7:])


def test_idx_as_torchvision_keeps_it(tmp_path):
    mnist(tmp_path / "MNIST" / "raw")
    mnist(tmp_path / "MNIST" / "raw", "{}-images-idx3-ubyte.gz", "{}-labels-idx1-ubyte.gz")
    assert_holds(read_data(tmp_path).test, IMAGES[7:], LABELS[7:])


@pytest.mark.parametrize("zipped", [False, True])
def test_an_idx_file_cut_anywhere_is_named(tmp_path, zipped):
    path = mnist(tmp_path) / "train-images-idx3-ubyte"
    whole = gzip.compress(path.read_bytes()) if zipped else path.read_bytes()
    for size in [*range(0, 24, 3), len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(timlcy.Error, match=r"train-images-idx3-ubyte is cut off"):
            read_data(tmp_path)


def test_idx_files_that_do_not_belong_together(tmp_path):
    write_idx(mnist(tmp_path) / "train-labels-idx1-ubyte", LABELS[:6])
    with pytest.raises(timlcy.Error, match=r"7 images, but .* 6 labels"):
        read_data(tmp_path)
    (tmp_path / "train-labels-idx1-ubyte").unlink()
    with pytest.raises(timlcy.Error, match="has no labels"):
        read_data(tmp_path)


def test_cifar_batches_are_joined_in_order(tmp_path):
    records = np.random.default_rng(0).integers(0, 2, (6, 3073), np.uint8)
    for name, picks in [("data_batch_1", [0, 1]), ("data_batch_2", [2, 3, 4]), ("test_batch", [5])]:
        records[picks].tofile(tmp_path / f"{name}.bin")
    (tmp_path / "batches.meta.txt").write_text("airplane\nautomobile\n\n")
    data = read_data(tmp_path)
    assert data.classes == ["airplane", "automobile"]
    assert_holds(data.train, records[:5, 1:].reshape(-1, 3, 32, 32), records[:5, 0])
    assert len(read_data(tmp_path / "test_batch.bin").train) == 1
    (tmp_path / "test_batch.bin").write_bytes(bytes(3000))
    with pytest.raises(timlcy.Error, match=r"test_batch\.bin is cut off"):
        read_data(tmp_path)


def test_pickled_cifar_is_not_opened(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(b"\x80\x02}")
    with pytest.raises(timlcy.Error, match="binary version"):
        read_data(tmp_path)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savez(path, images=IMAGES, labels=LABELS),
        lambda path: np.savez_compressed(path, X=IMAGES, y=LABELS[:, None].astype(">i8")),
        lambda path: np.savez(path, IMAGES, LABELS.astype(float)),
        lambda path: np.savez(path, x=np.asfortranarray(IMAGES), y=np.eye(3)[LABELS]),
        lambda path: np.savez(path, data=IMAGES, target=np.array(["a", "b", "c"])[LABELS]),
    ],
)
def test_npz(tmp_path, save):
    save(tmp_path / "set.npz")
    for path in (tmp_path, tmp_path / "set.npz"):
        assert_holds(read_data(path).to_evaluate, IMAGES, LABELS)


def test_npz_with_parts_and_names(tmp_path):
    colour = np.stack([IMAGES] * 3, -1)
    parts = {"x_train": colour[:7], "y_train": LABELS[:7], "val_images": colour[7:]}
    np.savez(tmp_path / "set.npz", **parts, val_labels=LABELS[7:], classes=["a", "b", "c"])
    data = read_data(tmp_path)
    assert (data.shape, data.classes) == ((3, 6, 5), ["a", "b", "c"])
    assert_holds(data.val, colour[7:], LABELS[7:])


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"weights": IMAGES}, "expected images and labels"),
        ({"x": IMAGES, "y": LABELS[:4]}, "a label for each"),
        ({"x": IMAGES, "y": LABELS / 2}, "label 0.5"),
        ({"x": IMAGES, "y": np.ones((10, 3))}, "one-hot"),
        ({"x": np.array([None, 1], object), "y": LABELS[:2]}, "dtype object"),
    ],
)
def test_unusable_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(timlcy.Error, match=message):
        read_data(tmp_path)


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte", "set.npz"])
def test_damage_gives_data_or_an_error(tmp_path, name):
    if name == "set.npz":
        np.savez_compressed(tmp_path / name, x=IMAGES[:2], y=LABELS[:2])
    else:
        mnist(tmp_path)
    whole, random, refused = (tmp_path / name).read_bytes(), np.random.default_rng(0), 0
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole) if name == "set.npz" else 16)] = random.integers(256)
        (tmp_path / name).write_bytes(damaged)
        try:
            arrays(read_data(tmp_path).train)
        except timlcy.Error:
            refused += 1
    assert refused > 20


@needs_real
@pytest.mark.slow
@pytest.mark.parametrize(
    "name, shape, classes, count",
    [
        ("mnist", (1, 28, 28), 10, 10000),
        ("cifar10", (3, 32, 32), 10, 1300),
        ("camvid", (3, 180, 240), 12, 40),
        ("ants_bees", None, 2, 153),
        ("photos", None, 1000, 52),
    ],
)
def test_real_sets(name, shape, classes, count):
    data = read_data(REAL / "data" / name)
    assert (len(data.classes), len(data.to_evaluate)) == (classes, count)
    assert shape in (None, data.shape)
