from __future__ import annotations

import os
import time
from argparse import ArgumentParser, Namespace

from timlcy._cli.commands import inspect
from timlcy._support.progress import say

SUMMARY = "Train, save, reload and classify, with no files and no network."
USAGE = "[options]"
EXAMPLES = """\
  timlcy demo
  timlcy demo --out meter.timlcy"""
_BATCH, _EPOCHS, _SHOWN = 32, 3, 4
_SHADES = " .:+#"


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", metavar="FILE", help="keep the model here")
    add("--samples", type=int, default=2000, metavar="N", help="to train on (default: 2000)")
    add("--seed", type=int, default=0, metavar="N", help="fixes the whole run (default: 0)")
    add("--threads", type=int, metavar="N", help="default: all cores, or OMP_NUM_THREADS")


def run(options: Namespace) -> None:
    import tempfile

    import numpy as np

    import timlcy
    from timlcy import _formats
    from timlcy import layers as L
    from timlcy._cli.digits import SHAPE, draw
    from timlcy._support import checks
    from timlcy._support.files import check_writable
    from timlcy._training import defaults

    if options.out:
        _formats.check_suffix(options.out)
        check_writable(options.out)
    count, random = (
        checks.integer("--samples", options.samples),
        np.random.default_rng(checks.seed(options.seed)),
    )
    say(f"Drawing {count} noisy, tilted digits of a meter, and training a small network on them")
    (x, labels), (test_x, test_labels) = draw(count, random), draw(max(count // 4, _SHOWN), random)
    layers: list[L.Layer] = [L.Input(SHAPE, mean=80, scale=1 / 60)]
    layers += [L.Conv(8, 5), L.ReLU(), L.MaxPool(2), L.Conv(16, 3), L.ReLU(), L.MaxPool(2)]
    layers += [L.Linear(64), L.ReLU(), L.Linear(10), L.SoftmaxCost()]
    net = timlcy.Network(layers, batch_size=_BATCH, seed=options.seed, threads=options.threads)
    schedule = defaults.schedule(count, batch_size=_BATCH, epochs=_EPOCHS, rate=1e-2)
    trainer = timlcy.Trainer(net, schedule.optimizer)
    start = time.perf_counter()
    trainer.fit(x, labels, epochs=_EPOCHS, progress=True)
    print(f"Trained in {time.perf_counter() - start:.1f} s with the {timlcy.isa()} kernels.")

    with tempfile.TemporaryDirectory() as folder:
        path = options.out or os.path.join(folder, "meter.timlcy")
        net.save(path)
        small = timlcy.load(path, threads=options.threads)
        print(f"Saved it in {os.path.getsize(path):,} bytes, and loaded it again at level 3.\n")
        frames = test_x[:_SHOWN, 0]
        shades = (frames[:, ::2] - np.float32(40)).clip(0, 199).astype(int) * len(_SHADES) // 200
        for row in shades.swapaxes(0, 1):
            print("  ".join("".join(_SHADES[shade] for shade in line) for line in row).rstrip())
        answers = [
            f"{label} ({score:.1%})" for ((label, score),) in small.classify(list(frames), top=1)
        ]
        print("  ".join(answer.center(SHAPE[2]) for answer in answers).rstrip())
        result = small.evaluate(test_x, test_labels)
    print(f"\nHeld-out accuracy: {result.accuracy:.3f} on {result.count} new digits.\n")
    plans = timlcy.inspect(small)["levels"]
    print(f"Memory for one image, known before it is allocated\n{inspect.levels_table(plans)}")
