"""`predict` on raw frames from stdin."""

import io
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from pictures import noisy, save
from PIL import Image
from support import real

import timlcy
from timlcy import layers as L
from timlcy._data.images.raw_video import read_frames

FRAMES = [noisy(colour, (9, 15)) for colour in ("red", "green", "blue")]
RGB = b"".join(frame.tobytes() for frame in FRAMES)
AS_RGB = "- --frame-size 15x9 --pixel-format rgb24"


@pytest.fixture
def predict(cli, tmp_path):
    """By default, with a model that gives the mean of each colour."""
    timlcy.Network([L.Input((3, 4, 4)), L.GlobalAveragePool()]).save("means.timlcy")

    def predict(content, line, model="means.timlcy --task values", status=0):
        (tmp_path / "stdin").write_bytes(content)
        with open("stdin", "rb") as file:
            os.dup2(file.fileno(), 0)
        cli(f"predict {model} {line}", status=status)
        predict.err = cli.err
        return list(map(json.loads, cli.out.splitlines()))

    before = os.dup(0)
    yield predict
    os.dup2(before, 0)
    os.close(before)


def colours(entries):
    return np.array([np.ravel(*entry["values"].values()) for entry in entries])


def planar(frame):
    """Pillow's YCbCr is a JPEG's."""
    y, u, v = Image.fromarray(frame).convert("YCbCr").split()
    return b"".join(plane.tobytes() for plane in (y, u.reduce(2), v.reduce(2)))


def test_each_format_gives_the_colours(predict):
    expected = np.mean(FRAMES, (1, 2))
    for name, encode in (("rgb24", bytes), ("bgr24", lambda x: bytes(x[..., ::-1]))):
        found = predict(b"".join(map(encode, FRAMES)), f"- --frame-size 15x9 --pixel-format {name}")
        assert [entry["frame"] for entry in found] == [0, 1, 2]
        assert np.abs(colours(found) - expected).max() < 1
    found = predict(b"".join(map(planar, FRAMES)), "- --frame-size 15x9 --pixel-format yuvj420p")
    assert np.abs(colours(found) - expected).max() < 3
    found = predict(bytes([7] * 6 + [200] * 6), "- --frame-size 3x2 --pixel-format gray")
    assert colours(found).tolist() == [[7] * 3, [200] * 3]
    black, white = (bytes([level] * 4 + [128] * 2) for level in (16, 235))
    found = predict(black + white, "- --frame-size 2x2 --pixel-format yuv420p")
    assert colours(found).tolist() == [[0] * 3, [255] * 3]


def test_full_range_keeps_its_standard_in_a_large_frame(predict):
    frame = np.full((2, 1280, 3), (40, 200, 50), np.uint8)
    found = predict(planar(frame), "- --frame-size 1280x2 --pixel-format yuvj420p")
    assert np.abs(colours(found) - frame[0, 0]).max() <= 2


def scene(kind, rows, columns):
    if kind == "black":
        return [np.full((rows // k, columns // k), 128 * (k - 1), np.uint8) for k in (1, 2, 2)]
    coarse = np.random.default_rng(0).integers(0, 256, (3, rows, columns), np.uint8)
    step = {"noise": 1, "smooth": 8}[kind]
    planes = [Image.fromarray(plane[::step, ::step]) for plane in coarse]
    return [np.asarray(p.resize((columns // k, rows // k))) for p, k in zip(planes, (1, 2, 2))]


@pytest.mark.parametrize(
    "kind, width, stride",
    [("noise", 300, 300)]
    + [
        (kind, *widths)
        for kind in ("smooth", "black")
        for widths in [(300, 300), (300, 320), (300, 384), (320, 320), (320, 384), (800, 832)]
    ],
)
def test_padded_rows_are_found(kind, width, stride):
    planes = scene(kind, 120, width)
    padded = [np.pad(p, ((0, 0), (0, (stride - width) // k))) for p, k in zip(planes, (1, 2, 2))]
    stream = io.BytesIO(b"".join(map(bytes, padded)) * 3)
    frames = list(read_frames(stream, (120, width), "yuvj420p"))
    assert len(frames) == 3
    for found, expected in zip(frames[-1], planes):
        np.testing.assert_array_equal(found[..., 0], expected)


def test_a_pause_on_a_non_blocking_stream_is_not_its_end():
    reading, writing = os.pipe2(os.O_NONBLOCK)
    os.write(writing, bytes(20))
    threading.Timer(0.1, lambda: (os.write(writing, bytes(108)), os.close(writing))).start()
    with open(reading, "rb") as stream:
        assert len(list(read_frames(stream, (8, 8), "gray"))) == 2


def test_frames_get_no_files(predict, tmp_path):
    timlcy.Network([L.Input((3, 40, 40)), L.ReLU()]).save("maps.timlcy")
    found = predict(RGB, AS_RGB, "maps.timlcy --task label_map")
    assert found == [{"frame": k, "top": [{"label": k, "score": 1}]} for k in range(3)]
    assert colours(predict(RGB, AS_RGB, "maps.timlcy --task values")).shape == (3, 4800)
    assert sorted(os.listdir(tmp_path)) == ["maps.timlcy", "means.timlcy", "stdin"]


@pytest.mark.slow
def test_boxes_are_in_the_frames_pixels(predict, tmp_path):
    model = f"{real('onnx/ultraface_rfb_320.onnx')} --detector ultraface --score 0.7"
    frame = np.asarray(Image.open(real("detection/photos/astronaut.png")).convert("RGB"))[:400]
    save(tmp_path / "frame.png", frame)
    [[from_file]] = predict(b"", "frame.png --json", model)
    size = f"{frame.shape[1]}x{frame.shape[0]}"
    [from_frame] = predict(bytes(frame), f"- --frame-size {size} --pixel-format rgb24", model)
    found, expected = ([box["box"] for box in entry["boxes"]] for entry in (from_frame, from_file))
    assert len(found) == len(expected) > 0
    np.testing.assert_allclose(found, expected, atol=1)


@pytest.mark.parametrize(
    "content, line, answered, message",
    [
        (RGB[:-5], AS_RGB, 2, "frame 2 ends after 400 bytes, and 15x9 in rgb24 takes 405"),
        (b"", AS_RGB, 0, "no frame came"),
        (b"\0\0\0\1\x27\x64", AS_RGB, 0, "--codec yuv420"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF" + RGB, AS_RGB, 0, "encoded video"),
        (RGB, "- --frame-size 15x9", 0, "both their size and their format"),
        (RGB, f"a.png {AS_RGB}", 0, "the only IMAGE"),
        (RGB, f"{AS_RGB} --out here", 0, "no files are written"),
        (RGB, "- --frame-size 15x9 --pixel-format nv12", 0, "one of rgb24"),
        (RGB, "- --frame-size 99999x99999 --pixel-format gray", 0, "at most"),
    ],
    ids=range(9),
)
def test_mistakes_are_named(predict, content, line, answered, message):
    assert len(predict(content, line, status=1)) == answered
    assert message in predict.err


@pytest.mark.slow
def test_a_frame_is_answered_before_the_next_comes(predict):
    command = [sys.executable, "-m", "timlcy", "predict", "means.timlcy", "--task=classes"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, *AS_RGB.split()], **pipes) as process:
        for number, frame in enumerate(FRAMES):
            for row in frame:
                process.stdin.write(bytes(row))
            assert json.loads(process.stdout.readline())["top"][0]["label"] == number
    assert process.returncode == 0
