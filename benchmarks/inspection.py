"""How well `teach --task anomaly` finds defects, and how long a verdict takes.

    python benchmarks/inspection.py SETS [--model MODEL] [--one-class]

Each folder in SETS has MVTec's layout.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import timlcy

COLUMNS = "AUROC", "pixel AUROC", "flagged", "moved", "dimmer", "missed", "MB", "time"


def frames_of(paths):
    return [np.asarray(Image.open(path).convert("RGB")) for path in paths]


def moved(frames):
    """Each frame moved by four pixels along both axes, all four ways, with the edge repeated."""
    for frame in frames:
        rows, columns = frame.shape[:2]
        padded = np.pad(frame, ((4, 4), (4, 4), (0, 0)), "edge")
        for top, left in itertools.product((0, 8), repeat=2):
            yield padded[top : top + rows, left : left + columns]


def time_ratio(net, whole, frame):
    """A verdict with its heat map, over the whole classifier's answer at the same size."""
    jobs = (lambda: next(net.stream(frame)).heat_map, lambda: next(whole.stream(frame)))
    ratios = []
    for _ in range(60):
        seconds = []
        for job in jobs:
            start = time.process_time()
            job()
            seconds.append(time.process_time() - start)
        ratios.append(seconds[0] / seconds[1])
    return statistics.median(ratios)


def measure(model, folder, task):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "parts.timlcy")
        timlcy.teach(model, folder, task=task, threads=1, memory_limit="24MiB").save(path)
        net, size = timlcy.load(path, threads=1, memory_limit="24MiB"), path.stat().st_size
    good = frames_of(sorted(folder.glob("test/good/*")))
    defective = net.oddness([p for p in folder.glob("test/*/*") if p.parent.name != "good"])
    variants = good, moved(good), (np.uint8(frame * 0.9) for frame in good)
    scores = [net.oddness(frames) for frames in variants]
    whole = timlcy.load(model, threads=1, input_shape=net.input_shape)
    return [
        np.mean(defective[:, None] > scores[0]),
        net.evaluate(timlcy.open_data(folder)).pixel_auroc if task else np.nan,
        *(np.mean(oddness > 1) for oddness in scores),
        np.mean(defective <= 1),
        size / 1e6,
        time_ratio(net, whole, good[0]),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--model", default="hf-hub:timm/mobilenetv2_100.ra_in1k")
    parser.add_argument("--one-class", action="store_true", help="plain `teach`, to compare")
    options = parser.parse_args()
    print(f"{'':12}" + "".join(f"{title:>12}" for title in COLUMNS))
    rows = []
    for folder in sorted(path for path in options.sets.iterdir() if path.is_dir()):
        rows.append(measure(options.model, folder, None if options.one_class else "anomaly"))
        print(f"{folder.name:12}" + "".join(f"{value:12.3f}" for value in rows[-1]), flush=True)
    print(f"{'mean':12}" + "".join(f"{value:12.3f}" for value in np.mean(rows, 0)))


if __name__ == "__main__":
    main()
