"""The accuracy of `finetune` from each of the hub's backbones, with their memory and time.

python benchmarks/backbones.py REAL [NAME...], where REAL is the folder of tests/fetch_real.py and
each NAME is one of timm's. `finetune` has its defaults, and trains on all of each training part.
The time is the least CPU time of 30 predictions on one thread, as a share of the first model's.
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


def least_time(net):
    x, times = np.zeros((1, *net.input_shape), np.float32), []
    for _ in range(30):
        start = time.process_time()
        net.predict(x)
        times.append(time.process_time() - start)
    return min(times)


def main(real, *names):
    with tempfile.TemporaryDirectory() as folder:
        sets, first = data_sets(real, folder), None
        print("model", *sets, "mean", "MiB", "time", sep=" | ")
        for name in names or NAMES:
            scores = []
            for train, test in sets.values():
                data = timlcy.open_data(train, hold_out=0)
                net = timlcy.finetune(f"hf-hub:timm/{name}", data, threads=1)
                scores.append(net.evaluate(timlcy.open_data(test, hold_out=0)).accuracy)
            net = net.clone(batch_size=1)
            seconds = least_time(net)
            first = first or seconds
            figures = [f"{score:.3f}" for score in (*scores, np.mean(scores))]
            memory = f"{net.memory.total / 2**20:.0f}"
            print(name, *figures, memory, f"{seconds / first:.2f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
