"""Small data sets and models for the tests of data, training and commands."""

import gzip
import struct

import numpy as np
from PIL import Image

import timlcy
from timlcy import layers as L

COLOURS = {"blue": (30, 40, 220), "green": (40, 200, 50), "red": (220, 30, 40)}


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path, **options)
    return path


def noisy(colour, size=(8, 8), seed=0):
    noise = np.random.default_rng(seed).integers(-30, 30, (*size, 3))
    return (np.array(COLOURS[colour]) + noise).astype(np.uint8)


def class_folders(root, count=5, classes=COLOURS, size=(8, 8), suffix="png", seed=0):
    for colour in classes:
        for index in range(count):
            save(root / colour / f"{index}.{suffix}", noisy(colour, size, seed + index))
    return root


def label_maps(root, count=4, size=(8, 12), void=None):
    """Red on the left is class 0, and blue on the right is class 1."""
    for index in range(count):
        labels = np.zeros(size, np.uint8)
        labels[:, 3 + index % 6 :] = 1
        pixels = np.where(labels[..., None], noisy("blue", size), noisy("red", size))
        if void is not None:
            labels[0] = void
        save(root / "images" / f"{index}.png", pixels)
        save(root / "labels" / f"{index}.png", labels)
    return root


def write_idx(path, array):
    content = struct.pack(f">xxBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def small_network(classes=3, shape=(3, 8, 8), **options):
    layers = [L.Input(shape, mean=100, scale=1 / 64), L.Conv(4, 3), L.ReLU(), L.Dropout(0.2)]
    layers += [L.Linear(classes), L.SoftmaxCost()]
    return timlcy.Network(layers, **{"batch_size": 4, "seed": 0, "threads": 1} | options)


def contents(part):
    """The class name of each file of a data set's part, by the file's own name."""
    return {
        part.images[index].rpartition("/")[2]: part.classes.names[part.labels[index]]
        for index in part.picks
    }
