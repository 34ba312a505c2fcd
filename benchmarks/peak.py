"""A large 1x1 convolution, in GFLOP/s and as a share of this machine's measured FMA peak.

Its time is what eight more layers add to a prediction, which leaves out copying the input and the
output. The peak is one core's, from peak.c, times the threads. Needs a C compiler.
"""

from __future__ import annotations

import platform
import subprocess
import tempfile

import numpy as np
import report
from jobs import HERE
from runners import median_ms

import timlcy
from timlcy import layers as L

VECTORS = {
    "avx512": ["-DBYTES=64", "-mavx512f"],
    "avx2": ["-DBYTES=32", "-mavx2", "-mfma"],
    "neon": ["-DBYTES=16"],
    "generic": ["-DBYTES=16"],
}
ARMV7 = ["-mfpu=neon", "-funsafe-math-optimizations"] if platform.machine() == "armv7l" else []
EXTRA_LAYERS = 8


def core_peak(rounds: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        program, flags = f"{folder}/peak", ["-O3", "-ffp-contract=fast", *VECTORS[timlcy.isa()]]
        subprocess.check_call(["cc", *flags, *ARMV7, HERE / "peak.c", "-o", program])
        return max(float(subprocess.check_output([program])) for _ in range(3 * rounds))


def best_ms(shape: tuple[int, int, int], depth: int, threads: int, rounds: int) -> float:
    layers = [layer for _ in range(depth) for layer in (L.Conv(shape[0], 1), L.ReLU())]
    net = timlcy.Network([L.Input(shape), *layers], level=3, batch_size=1, threads=threads, seed=0)
    x = np.random.default_rng(0).random((1, *shape), np.float32)
    net.predict(x)
    return min(median_ms(lambda: net.predict(x)) for _ in range(rounds))


if __name__ == "__main__":
    args = report.parser(__doc__, threads=1).parse_args()
    peak = core_peak(args.rounds) * args.threads
    report.row(timlcy.isa(), "GFLOP/s", "peak", "share")
    for shape in [(256, 56, 56), (512, 56, 56), (1024, 28, 28)]:
        short, long = (best_ms(shape, n, args.threads, args.rounds) for n in (1, 1 + EXTRA_LAYERS))
        speed = 2e-6 * EXTRA_LAYERS * shape[0] * np.prod(shape) / (long - short)
        report.row("x".join(map(str, shape)), speed, peak, f"{speed / peak:.0%}")
