"""Time for each unit of work as the job changes, over that of the plain job. 1 is no change.

The plain job is one 224x224 image. "pixels" is 704x704, 9.9 times as many; "batch" is ten images;
"1e-40" makes every weight subnormal; "avx2" is that instruction set, on a CPU with AVX-512.
"""

from __future__ import annotations

import jobs
import numpy as np
import report
from runners import median_ms

import timlcy
from timlcy import models


def ms_an_image(
    name: str, threads: int, side: int = 224, batch: int = 1, tiny: bool = False
) -> float:
    output = models.build(name, (3, side, side), 1000)
    net = timlcy.Network(output, level=3, batch_size=batch, threads=threads, seed=0)
    for key in net.parameters:
        if tiny and key.startswith(("conv", "linear")):
            net.parameters[key] = np.full(net.parameters[key].shape, 1e-40, np.float32)
    x = 255 * np.random.default_rng(0).random((batch, 3, side, side), np.float32)
    net.predict(x)
    return median_ms(lambda: net.predict(x)) / batch * (224 / side) ** 2


def avx2_ratio(name: str, threads: int, rounds: int) -> float:
    entrants = {isa: ("timlcy", {"threads": threads, "isa": isa}) for isa in ("avx2", "avx512")}
    results = jobs.compete(jobs.prepare(name), entrants, rounds)
    return results["avx2"]["ms"] / results["avx512"]["ms"]


if __name__ == "__main__":
    args = report.parser(__doc__).parse_args()
    report.row("", "plain ms", "pixels", "batch", "1e-40", "avx2")
    for name in ("squeezenet", "mobilenet_v2", "resnet18"):
        changes = [{}, {"side": 704}, {"batch": 10}, {"tiny": True}]
        laps = [[ms_an_image(name, args.threads, **c) for c in changes] for _ in range(args.rounds)]
        plain, *changed = np.min(laps, 0)
        avx2 = avx2_ratio(name, args.threads, args.rounds) if timlcy.isa() == "avx512" else "-"
        report.row(name, plain, *(ms / plain for ms in changed), avx2)
