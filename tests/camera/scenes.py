"""Small models, frames and videos for the tests of `watch` and `serve`."""

import http.client
import io
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import timlcy
from timlcy import layers as L
from timlcy._model.detectors import Detector

ROWS, COLUMNS, SIDE = 96, 128, 16
COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
RAW = f"- --frame-size {COLUMNS}x{ROWS} --pixel-format rgb24"


def square_detector():
    """A detector of red and green squares of SIDE pixels."""
    layers = [L.Input((3, ROWS, COLUMNS), scale=1 / 255), L.AveragePool(SIDE, 2, 7), L.Conv(6, 1)]
    net = timlcy.Network(layers, level=3, batch_size=1, threads=1)
    weight = np.zeros((6, 3))
    weight[:2] = [[16, -16, 0], [-16, 16, 0]]
    net.parameters["conv1.weight"] = weight[..., None, None]
    net.parameters["conv1.bias"] = [-9, -9, *[np.log(SIDE / 4)] * 4]
    net._model.task_record = Detector(net._model.graph, {"family": "timlcy"})
    net.classes = ["red", "green"]
    return net


def colour_classifier():
    layers = [L.Input((3, 8, 8), scale=1 / 32), L.GlobalAveragePool(), L.Linear(3), L.Softmax()]
    net = timlcy.Network(layers, level=3, batch_size=1, threads=1)
    net.parameters["linear1.weight"] = np.eye(3)
    net.classes = list(COLOURS)
    return net


def backbone():
    layers = [L.Input((3, 16, 16), 128, 1 / 64), L.Conv(16, 3), L.ReLU(), L.GlobalAveragePool()]
    return timlcy.Network([*layers, L.Linear(5)], level=3, seed=0, threads=1)


def squares(*things):
    """A grey frame with a square for each (colour, x, y), which is its centre."""
    frame = np.full((ROWS, COLUMNS, 3), 90, np.uint8)
    for colour, x, y in things:
        top, left = round(y) - SIDE // 2, round(x) - SIDE // 2
        frame[max(top, 0) : max(top + SIDE, 0), max(left, 0) : max(left + SIDE, 0)] = COLOURS[
            colour
        ]
    return frame


def plain(colour, seed=0):
    """A frame of one colour with blotches. Frames of two seeds are no near-copies."""
    blotches = np.random.default_rng(seed).integers(-25, 25, (6, 8, 3)).repeat(16, 0).repeat(16, 1)
    return (blotches + COLOURS[colour]).astype(np.uint8)


def encoded(frame, kind="PNG"):
    Image.fromarray(frame).save(content := io.BytesIO(), kind)
    return content.getvalue()


def write_video(path, frames, fps=10, codec="mpeg4", pixel_format="yuv420p", **options):
    av = pytest.importorskip("av")
    with av.open(path if isinstance(path, io.BytesIO) else f"file:{path}", "w", **options) as video:
        stream = video.add_stream(codec, fps)
        stream.height, stream.width, _ = frames[0].shape
        stream.pix_fmt, stream.bit_rate = pixel_format, 2_000_000
        for frame in [*frames, None]:
            picture = None if frame is None else av.VideoFrame.from_ndarray(frame, format="rgb24")
            video.mux(stream.encode(picture))
    return path


def eventually(probe, seconds=120):
    """Wait until `probe` gives something, and return that. The bound only ends a failed test."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Server:
    """`timlcy serve` in a process of its own, on a free port of this machine."""

    def __init__(self, line):
        for name in ("flask", "waitress"):
            pytest.importorskip(name)
        self._out, self._err = Path("events.jsonl"), Path("remarks.txt")
        command = [sys.executable, "-m", "timlcy", "serve", *line.split(), "--port", "0"]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err)
        eventually(lambda: "http" in self.remarks or self.process.poll() is not None)
        address = re.search(r"The page is at http://\S+:(\d+)/(?:\?token=(\S+))?", self.remarks)
        assert address, self.remarks
        self.port, self.token = int(address[1]), address[2]

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.process.kill()
        self.process.stdin.close()
        self.process.wait()

    @property
    def remarks(self):
        return self._err.read_text()

    @property
    def events(self):
        return [json.loads(line) for line in self._out.read_text().splitlines()]

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(120)

    def __call__(self, method, path, body=None, status=200, headers=None):
        """Make a request, check its status, and return its JSON or its bytes."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"} if status == 200 else {}
        connection.request(method, path, content, headers)
        reply = connection.getresponse()
        content, self.headers = reply.read(), reply.headers
        connection.close()
        assert reply.status == status, content
        return json.loads(content) if "json" in reply.headers["Content-Type"] else content

    def show(self, frame):
        """Write a raw frame to stdin, and return the state once it has been answered."""
        before = self("GET", "/api/state")["frames"]
        self.process.stdin.write(frame.tobytes())
        self.process.stdin.flush()
        return eventually(lambda: (s := self("GET", "/api/state"))["frames"] > before and s)

    def collect(self, colour, count=3, label=None):
        for seed in range(count):
            self.show(plain(colour, seed))
            assert self("POST", "/api/examples", {"label": label or colour})["kept"]
