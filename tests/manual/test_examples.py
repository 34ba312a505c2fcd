"""Each example learns small, easy data in the format that it names."""

import runpy
import struct
import sys

import numpy as np
import pytest
from PIL import Image
from support import ROOT

import timlcy

pytestmark = pytest.mark.slow


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 60, shape, np.uint8)


def write_idx(folder):
    for part, count in [("train", 320), ("t10k", 40)]:
        images, labels = noise(count, 28, 28), np.arange(count, dtype=np.uint8) % 10
        images[np.arange(count), 4 + 2 * labels] = 255
        for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / f"{part}-{name}-ubyte").write_bytes(header + array.tobytes())


def write_cifar(folder):
    colours = np.array([(r, g, b) for r in (0, 95, 190) for g in (0, 190) for b in (0, 190)], "u1")
    for name, count in [("data_batch_1", 160), ("test_batch", 40)]:
        labels = np.arange(count, dtype=np.uint8) % 10
        images = noise(count, 3, 1024) + colours[labels, :, None]
        np.column_stack([labels, images.reshape(count, -1)]).tofile(folder / f"{name}.bin")


def write_scenes(folder):
    for part, count in [("train", 32), ("test", 4)]:
        for index, image in enumerate(noise(count, 24, 32, 3)):
            labels = np.zeros((24, 32), np.uint8)
            labels[6 + index % 12 :] = 1
            image[..., 1] += 190 * labels
            labels[:, :2] = 11
            for kind, array in [("images", image), ("labels", labels)]:
                (folder / part / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(array).save(folder / part / kind / f"{index}.png")


@pytest.mark.parametrize(
    ("name", "write"),
    [("mnist", write_idx), ("cifar10", write_cifar), ("scene_labelling", write_scenes)],
)
def test_an_example_learns(name, write, tmp_path, monkeypatch, capsys):
    (tmp_path / "data").mkdir()
    write(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "data", "8"])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.85
    (saved,) = tmp_path.glob("*.timlcy")
    assert timlcy.load(saved).evaluate(timlcy.open_data("data")).accuracy > 0.85
