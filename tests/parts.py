"""Pictures of a made-up part, and a small trunk, for the tests of inspection."""

import numpy as np
from pictures import save

import timlcy
from timlcy import layers as L

SIZE = (32, 48)
STAIN = np.s_[12:20, 28:36]


def part(seed, stained=False):
    """A bright plate on a dark belt. Each has a shade and a grain of its own."""
    random = np.random.default_rng(seed)
    pixels = np.full((*SIZE, 3), 40.0)
    pixels[4:30, 6:44] = np.add((170, 150, 120), random.normal(0, 6, 3))
    pixels += np.kron(random.normal(0, 6, (8, 12, 1)), np.ones((4, 4, 1)))
    if stained:
        pixels[STAIN] = (40, 40, 220)
    return pixels.clip(0, 255).astype(np.uint8)


def good_parts(folder, seeds):
    for seed in seeds:
        save(folder / f"{seed:03}.png", part(seed))
    return folder


def mvtec_layout(root):
    good_parts(root / "train/good", range(24))
    good_parts(root / "test/good", range(100, 106))
    mask = np.zeros(SIZE)
    mask[STAIN] = 255
    for seed in range(200, 204):
        save(root / f"test/stain/{seed}.png", part(seed, stained=True))
        save(root / f"ground_truth/stain/{seed}_mask.png", mask)
    return root


def trunk(width=6):
    layers = [L.Input((3, *SIZE), 128, 1 / 64), L.Conv(4, 3, 2, 1), L.ReLU()]
    layers += [L.Conv(width, 3, 2, 1), L.ReLU(), L.GlobalAveragePool(), L.Linear(3), L.Softmax()]
    return timlcy.Network(layers, level=3, seed=0, threads=1)
