"""Files, stdin, streams and iterators as sources of frames."""

import http.server
import io
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import pytest
from scenes import (
    COLOURS,
    RAW,
    colour_classifier,
    encoded,
    eventually,
    plain,
    square_detector,
    squares,
    write_video,
)
from support import assert_close, run_python

import timlcy
from timlcy._camera import sources
from timlcy._camera.sources import Source
from timlcy._data.images.frames import Yuv420, as_image
from timlcy._support.text import without_secrets

PASSING = [squares(("red", 4 * step - 10, 30)) for step in range(60)]


@pytest.mark.arm
def test_the_command_prints_a_line_for_each_event_of_a_file(cli):
    square_detector().save("m.timlcy")
    write_video("12:30.mp4", PASSING)
    lines = cli("watch m.timlcy 12:30.mp4 --line 64,0,64,96").splitlines()
    events = list(timlcy.watch(timlcy.load("m.timlcy"), "12:30.mp4", line=(64, 0, 64, 96)))
    assert list(map(json.loads, lines)) == events
    assert [event["event"] for event in events] == ["appeared", "crossed", "left"]
    assert events[1]["time"] == pytest.approx(1.85, abs=0.1)


@pytest.mark.parametrize(
    ("codec", "pixel_format"),
    [
        ("mpeg4", "yuv420p"),
        ("mjpeg", "yuvj422p"),
        ("rawvideo", "yuyv422"),
        ("rawvideo", "nv12"),
        ("ffv1", "yuv420p10le"),
        ("png", "rgb24"),
    ],
)
def test_each_pixel_format_keeps_its_colours_and_yuv_stays_yuv(codec, pixel_format, tmp_path):
    frames = [np.full((50, 70, 3), colour, np.uint8) for colour in COLOURS.values()]
    path = write_video(tmp_path / "a.avi", frames, 4, codec, pixel_format)
    found = list(Source(path).frames())
    assert [frame.time for frame in found] == [0, 0.25, 0.5]
    for frame, original in zip(found, frames):
        assert isinstance(frame.pixels, Yuv420) == (codec != "png")
        assert_close(as_image(frame.pixels, False), original, 0.025)


def test_a_phones_portrait_video_is_turned_upright(tmp_path):
    path = write_video(tmp_path / "a.mp4", [squares(("red", 8, 8))] * 2)
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44  # A quarter turn clockwise.
    content[matrix : matrix + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    path.write_bytes(content)
    frame, _ = Source(path).frames()
    image = as_image(frame.pixels, False)
    assert image.size == (96, 128)
    assert_close(image.getpixel((90, 5)), COLOURS["red"], 0.05)


def test_mistakes_in_the_source_are_named(cli, tmp_path):
    pytest.importorskip("av")
    colour_classifier().save("m.timlcy")
    (tmp_path / "notes.mp4").write_text("not a video")
    assert "cannot read absent.mp4" in cli.fails("watch m.timlcy absent.mp4")
    assert "cannot open notes.mp4 as video" in cli.fails("watch m.timlcy notes.mp4")
    assert "raw frames come from stdin" in cli.fails("watch m.timlcy a.mp4 --frame-size 8x8")
    with pytest.raises(timlcy.Error, match="fps says"):
        timlcy.watch(colour_classifier(), PASSING)
    with pytest.raises(timlcy.Error, match="OpenCV gives None"):
        list(timlcy.watch(colour_classifier(), iter([None])))


def test_a_live_source_gives_its_newest_frame_and_may_reuse_its_memory():
    memory, may_go_on, has_sent = np.zeros((4, 4, 3), np.uint8), *map(threading.Semaphore, (0, 0))

    def camera():
        for burst in ([1], [2, 3, 4, 5], [6, 7]):
            for memory[...] in burst:
                yield memory
            memory[...] = 0
            has_sent.release()
            may_go_on.acquire()

    frames = Source(camera()).frames()
    seen = [next(frames).pixels]
    has_sent.acquire()
    for _ in range(2):
        may_go_on.release()
        has_sent.acquire()
        seen.append(next(frames).pixels)
    may_go_on.release()
    assert [frame.max() for frame in seen] == [1, 5, 7] and not list(frames)


def test_memory_stays_flat_as_things_come_and_go(tmp_path):
    square_detector().save(tmp_path / "m.timlcy")
    np.save(tmp_path / "frames.npy", PASSING[::4])
    code = """
        import gc, itertools, sys, numpy, timlcy
        frames = itertools.cycle(numpy.load(sys.argv[2]))
        net = timlcy.load(sys.argv[1], threads=1)
        events = timlcy.watch(net, frames, fps=2.5, line=(64, 0, 64, 96))
        for count in (30, 210):
            kinds = [event["event"] for event in itertools.islice(events, count)]
            assert kinds == ["appeared", "crossed", "left"] * (count // 3)
            gc.collect()
            print(len(gc.get_objects()))
    """
    early, late = map(int, run_python(code, tmp_path / "m.timlcy", tmp_path / "frames.npy").split())
    assert late - early < 20


def test_a_file_on_stdin_is_a_recording_and_a_hasty_iterator_is_remarked_on(tmp_path, caplog):
    colour_classifier().save(tmp_path / "m.timlcy")
    frames = [plain("red")] * 10 + [plain("blue")] * 10
    command = [sys.executable, "-m", "timlcy", "watch", tmp_path / "m.timlcy", "-"]
    with write_video(tmp_path / "a.mp4", frames).open("rb") as video:
        lines = subprocess.check_output(command, stdin=video).splitlines()
    assert [json.loads(line)["time"] for line in lines] == [0, 1]
    list(timlcy.watch(colour_classifier(), iter([frames[0][:2, :2]] * 20_000)))
    assert "give its fps" in caplog.text


def h264(frames):
    options = {"codec": "libx264", "format": "h264"}
    return write_video(io.BytesIO(), frames, **options).getvalue()


@pytest.mark.parametrize(
    ("source", "encode"),
    [
        (RAW, lambda frame: frame.tobytes()),
        ("-", lambda frame: encoded(frame, "JPEG")),
        ("-", lambda frame: h264([frame] * 2)),
    ],
    ids=["raw", "mjpeg", "h264"],
)
def test_events_of_stdin_come_while_it_is_still_open(source, encode, tmp_path):
    pytest.importorskip("av")
    colour_classifier().save(tmp_path / "m.timlcy")
    command = [sys.executable, "-m", "timlcy", "watch", tmp_path / "m.timlcy", *source.split()]
    with (
        (tmp_path / "out").open("w") as out,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, bufsize=0) as watching,
    ):

        def is_reported(colour):
            watching.stdin.write(encode(plain(colour)))
            return colour in (tmp_path / "out").read_text()

        eventually(lambda: is_reported("red"))
        eventually(lambda: is_reported("blue"))
    assert watching.returncode == 0
    assert [json.loads(line)["label"] for line in (tmp_path / "out").open()] == ["red", "blue"]


class Camera(http.server.BaseHTTPRequestHandler):
    """An MJPEG camera. Each connection shows the server's next colour, or fails if that is None."""

    def do_GET(self):
        if not (colour := self.server.colours.pop(0)):
            return self.send_error(503)
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        picture = encoded(plain(colour), "JPEG")
        head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(picture)
        for _ in range(3000):
            if colour in self.server.seen:
                return
            self.wfile.write(head + picture + b"\r\n")
            time.sleep(0.02)

    def log_message(self, *arguments):
        pass


def test_a_camera_that_drops_is_tried_again_and_its_password_is_never_shown(caplog, monkeypatch):
    pytest.importorskip("av")
    monkeypatch.setattr(sources, "_FIRST_RETRY", 0.01)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        server.colours, server.seen = [None, "red", None, None, "blue", *[None] * 99], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        address = f"http://admin:s3cret@{host}/video?password=s3cret"
        with pytest.raises(timlcy.Error, match=f"cannot open http://{host} as video") as first:
            list(timlcy.watch(colour_classifier(), address))
        events = timlcy.watch(colour_classifier(), address)
        for _ in range(2):
            server.seen.append(next(events)["label"])
        events.close()
        server.shutdown()
    assert server.seen == ["red", "blue"]
    dropped, back = caplog.messages[:2]
    assert "Trying again" in dropped and back == f"http://{host} is back."
    assert first.value.__context__ is None
    assert "s3cret" not in caplog.text + "".join(traceback.format_exception_only(first.value))


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:s3cret@10.0.0.5:554/live", "rtsp://10.0.0.5:554"),
        ("rtsp://admin:s3@cr et@camera.local/live", "rtsp://camera.local"),
        ("rtsp://admin:s3/cret@camera.local/live", "rtsp://..."),
        ("rtsp://camera.local/user=admin&password=s3cret&channel=1", "rtsp://camera.local"),
        ("http://[::1]:81/video?pwd=a@s3cret", "http://..."),
        ("rtsp://admin:s3cret/live", "rtsp://..."),
        ("videos/a@b.mp4", "videos/a@b.mp4"),
    ],
)
def test_an_address_is_shown_as_its_host(address, shown):
    assert without_secrets(address) == shown


def test_a_misplaced_address_does_not_show_its_password_either(cli, capsys):
    address = "rtsp://admin:s3cret@127.0.0.1/live"
    assert "s3cret" not in cli.fails(f"watch {address} m.timlcy")
    with pytest.raises(SystemExit):
        cli(f"watch m.timlcy a.mp4 {address}")
    assert "s3cret" not in capsys.readouterr().err


@pytest.mark.slow
def test_events_reach_a_broker_through_mosquitto_pub(tmp_path):
    if not (broker := shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")):
        pytest.skip("mosquitto is not installed")
    square_detector().save(tmp_path / "m.timlcy")
    write_video(tmp_path / "a.mp4", PASSING)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    topic = f"-h 127.0.0.1 -p {port} -q 1 -t door"
    # The broker keeps the messages of a subscriber that has signed up and gone away.
    subscribe = f"mosquitto_sub {topic} -c -i reader"

    def shell(line):
        return subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, timeout=120)

    with subprocess.Popen([broker, "-c", tmp_path / "broker.conf"]) as running:
        try:
            eventually(lambda: shell(f"{subscribe} -E").returncode == 0)
            watch = f"{sys.executable} -m timlcy watch m.timlcy a.mp4 --line 64,0,64,96"
            assert shell(f"{watch} | mosquitto_pub -l {topic}").returncode == 0
            received = shell(f"{subscribe} -C 3").stdout.splitlines()
        finally:
            running.terminate()
    assert [json.loads(line)["event"] for line in received] == ["appeared", "crossed", "left"]
