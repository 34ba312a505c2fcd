"""Times a prediction, as a whole and step by step."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from timlcy._network import Network
from timlcy._reports.machine import machine
from timlcy._support import checks

_SECONDS = 1  # To aim for, in each of the two measurements.


def bench(net: Network, *, repeats: int | None = None) -> dict[str, Any]:
    """What `timlcy bench --json` prints. By default it repeats for about a second."""
    seconds, repeats = _median_seconds(
        net, None if repeats is None else checks.integer("repeats", repeats)
    )
    samples = net._session.plan.samples
    layers = [
        {
            "name": call.layer,
            "kernel": f"{call.kernel} {call.detail}".strip(),
            "type": call.dtype,
            **_speed(took, samples * call.multiply_adds),
        }
        for call, took in net._session.profile(repeats)
    ]
    return {
        "machine": machine(),
        "input_shape": list(net.input_shape),
        "batch_size": net.batch_size,
        "threads": net.threads,
        "precision": net.precision,
        "memory": net.memory.total,
        "repeats": repeats,
        **_speed(seconds, sum(layer["multiply_adds"] for layer in layers)),
        "layers": layers,
    }


def _median_seconds(net: Network, repeats: int | None) -> tuple[float, int]:
    """The median time of a whole prediction, and how many were timed."""
    samples = net.batch_size * net._model.graph.input.shape[0]
    x = np.random.default_rng(0).random((samples, *net.input_shape), np.float32)
    x = (127 * x).astype(integers) if (integers := net._model.input._integers) else x

    def once() -> float:
        start = time.perf_counter()
        net.predict(x)
        return time.perf_counter() - start

    once()  # The first run also packs the weights.
    repeats = repeats or min(max(round(_SECONDS / once()), 3), 1000)
    return float(np.median([once() for _ in range(repeats)])), repeats


def _speed(seconds: float, multiply_adds: int) -> dict[str, Any]:
    gflops = 2e-9 * multiply_adds / seconds if seconds else 0
    return {"seconds": seconds, "multiply_adds": multiply_adds, "gflops": gflops}
