"""What `watch` counts in a clip, how far its answers lag, and whether its memory grows.

The lag is a ratio to the model's own time in the same run.
"""

import argparse
import itertools
import resource
import time
from collections import Counter

import numpy as np

import timlcy
from timlcy import layers as L
from timlcy._camera.sources import Source
from timlcy._camera.watcher import Watcher
from timlcy._model.detectors import Detector


def counts(net, clip, slow, **options):
    """At the clip's own rate, and at `slow` frames a second."""
    runs, stream = itertools.count(), net.stream
    net.stream = lambda images, **more: (images and next(runs), stream(images, **more))[1]
    groups = itertools.groupby(Source(clip).frames(), lambda frame: int(frame.time * slow + 1e-6))
    some = (next(group).pixels for _, group in groups)
    for name, source, fps in (("its own rate", clip, None), (f"{slow} a second", some, slow)):
        before, events = next(runs), timlcy.watch(net, source, fps=fps, **options)
        found = Counter(f"{e['event']} {e.get('direction', '')}".strip() for e in events)
        print(f"At {name}: {dict(found)}; the model ran {next(runs) - before - 1} times")


def lag(net, clip, answers=200):
    """The source is five times as fast as the model, and no two frames in a row are alike."""
    frames = [frame.pixels for frame in itertools.islice(Source(clip).frames(), 16)]
    frames = [frame._replace(y=frame.y // 2 + 8 * k) for k, frame in enumerate(frames)]
    times = []
    for frame in frames:
        start = time.monotonic()
        list(net.stream([frame]))
        times.append(time.monotonic() - start)
    model = np.median(times)

    def camera():
        start = time.monotonic()
        for number, frame in enumerate(itertools.cycle(frames)):
            time.sleep(max(start + number * model / 5 - time.monotonic(), 0))
            yield frame

    watcher, lags = Watcher(net), []
    for frame in itertools.islice(Source(camera()).frames(), answers):
        watcher.see(frame)
        lags.append((time.monotonic() - frame.arrived) / model)
    print(f"Lag in model times: median {np.median(lags):.2f}, most {max(lags):.2f}")


def memory(frames=100_000):
    """A tiny detector watches a square pass again and again."""
    layers = [L.Input((1, 16, 64), scale=1 / 255), L.AveragePool(8, 2, 3), L.Conv(5, 1)]
    net = timlcy.Network(layers, level=3, batch_size=1, threads=1)
    net.parameters["conv1.weight"] = np.float32([12, 0, 0, 0, 0]).reshape(5, 1, 1, 1)
    net.parameters["conv1.bias"] = [-9, *[np.log(2)] * 4]
    net._model.task_record = Detector(net._model.graph, {"family": "timlcy"})

    def camera():
        for number in range(frames):
            if number in (frames // 20, frames - 1):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                print(f"Peak after {number + 1} frames: {peak / 1024:.1f} MiB")
            frame = np.zeros((16, 64), np.uint8)
            frame[4:12, (left := 2 * (number % 60)) : left + 8] = 255
            yield frame

    events = timlcy.watch(net, camera(), fps=10, line=(32, 0, 32, 16))
    print(dict(Counter(event["event"] for event in events)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("what", choices=("counts", "lag", "memory"))
parser.add_argument("model", nargs="?", help="a detector that needs no options, from `convert`")
parser.add_argument("clip", nargs="?")
parser.add_argument("--only")
parser.add_argument("--line", type=lambda text: list(map(float, text.split(","))))
options = parser.parse_args()
if options.what == "memory":
    memory()
elif options.what == "lag":
    lag(timlcy.load(options.model, threads=1), options.clip)
else:
    detector = timlcy.load(options.model, threads=1)
    counts(detector, options.clip, 2.5, only=options.only, line=options.line)
