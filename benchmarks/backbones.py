"""The accuracy of `finetune` from each of the hub's backbones, with their memory and time.

python benchmarks/backbones.py REAL [NAME...], where REAL is the folder of tests/fetch_real.py and
each NAME is one of timm's. `finetune` has its defaults, and trains on all of each training part.
The time is the least CPU time of 40 predictions on one thread, as a share of the first model's.
The models take turns, so that a busy moment does not fall on one of them.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import timlcy

NAMES = [
    "resnet18.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "efficientnet_b0.ra_in1k",
]
CIFAR_PARTS = {"train": slice(300), "val": slice(300, 800)}


def data_sets(real, folder):
    """The path of the training part and of the test part of each set."""
    sets = {
        name: [Path(real, "data", name, part) for part in ("train", "val")]
        for name in ("trash", "ants_bees")
    }
    rows = np.fromfile(Path(real, "data/cifar10/test_batch.bin"), np.uint8).reshape(-1, 3073)
    images = rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    sets["cifar10"] = [Path(folder, f"{part}.npz") for part in CIFAR_PARTS]
    for path, part in zip(sets["cifar10"], CIFAR_PARTS.values()):
        np.savez(path, images=images[part], labels=rows[part, 0])
    return sets


def least_times(nets):
    least = np.full(len(nets), np.inf)
    for _ in range(8):
        for place, net in enumerate(nets):
            x = np.zeros((1, *net.input_shape), np.float32)
            for _ in range(5):
                start = time.process_time()
                net.predict(x)
                least[place] = min(least[place], time.process_time() - start)
    return least


def accuracy(model, train, test):
    net = timlcy.finetune(model, timlcy.open_data(train, hold_out=0), threads=1)
    return net.evaluate(timlcy.open_data(test, hold_out=0)).accuracy


def main(real, *names):
    models = [f"hf-hub:timm/{name}" for name in names or NAMES]
    nets = [timlcy.load(model, threads=1) for model in models]
    times = least_times(nets)
    with tempfile.TemporaryDirectory() as folder:
        sets = data_sets(real, folder)
        print("model", *sets, "mean", "MiB", "time", sep=" | ")
        for model, net, share in zip(models, nets, times / times[0]):
            scores = [accuracy(model, *parts) for parts in sets.values()]
            figures = [f"{score:.3f}" for score in (*scores, np.mean(scores))]
            memory = f"{net.memory.total / 2**20:.0f}"
            print(model, *figures, memory, f"{share:.2f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
