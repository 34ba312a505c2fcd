"""The requests of `timlcy serve`."""

import io
import os
import socket
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image
from scenes import (
    RAW,
    Server,
    backbone,
    colour_classifier,
    encoded,
    eventually,
    plain,
    square_detector,
    squares,
    write_video,
)
from support import assert_close

import timlcy
from timlcy import layers as L
from timlcy._support import limits

TEACHING = f"start.timlcy {RAW} --data examples --out mine.timlcy --threads 1"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_backbone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    backbone().save("start.timlcy")


def best(result):
    return result["top"][0]["label"]


def listed(server):
    return {c["label"]: c["names"] for c in server("GET", "/api/examples")["classes"]}


@pytest.mark.arm
def test_from_a_bare_backbone_to_a_taught_model_that_survives_a_kill():
    with Server(f"{TEACHING} --memory-limit 4MiB") as server:
        assert "no frame" in server("GET", "/frame.jpg", status=409)["error"]
        assert "no examples" in server("POST", "/api/teach", {}, 400)["error"]
        server.collect("red")
        server.collect("blue")
        assert server("POST", "/api/examples", {"label": "Blue"}) == {"kept": False, "name": None}
        with Image.open(io.BytesIO(server("GET", "/frame.jpg"))) as picture:
            assert_close(np.mean(picture, (0, 1)), plain("blue", 2).mean((0, 1)), 0.01)
        assert server("POST", "/api/teach", {})["classes"] == ["blue", "red"]
        assert best(server("GET", "/api/state")["result"]) == "blue"
        assert best(server.show(plain("red", 9))["result"]) == "red"
        photo = encoded(plain("blue", 9))
        (expected,) = timlcy.load("mine.timlcy", memory_limit="4MiB").stream(photo)
        assert server("POST", "/api/predict", photo) == expected.to_dict()
        assert server("GET", "/model.timlcy") == Path("mine.timlcy").read_bytes()
    data = timlcy.open_data("examples", hold_out=0)
    assert (data.classes, len(data.train)) == (["blue", "red"], 6)
    with Server(TEACHING) as server:
        state = server.show(plain("red", 9))
        assert best(state["result"]) == "red" and state["is_up_to_date"]
        assert server.interrupt() == 130


def test_relabelled_and_deleted_examples_are_learnt_as_they_now_are():
    def taught():
        server("POST", "/api/teach", {})
        net = timlcy.load("mine.timlcy")
        return sorted(net._model.task_record.images(net.classes).values())

    with Server(TEACHING) as server:
        for colour in ("red", "green", "blue"):
            server.collect(colour, 2)
        assert taught() == ["blue", "blue", "green", "green", "red", "red"]
        names = listed(server)
        server("PATCH", "/api/examples", {"label": "red", "name": names["red"][0], "to": "blue"})
        assert not server("GET", "/api/state")["is_up_to_date"]
        assert taught() == ["blue", "blue", "blue", "green", "green", "red"]
        for name in names["green"]:
            server("DELETE", "/api/examples", {"label": "green", "name": name})
    with Server(TEACHING) as server:  # The deletion is remembered across a kill.
        assert taught() == taught() == ["blue", "blue", "blue", "red"]
        assert sorted(os.listdir("examples")) == ["blue", "red"]
        # The very same photo under another label is a correction.
        for label in ("red", "blue"):
            assert server("POST", f"/api/examples?label={label}", encoded(plain("green", 7)))[
                "kept"
            ]
        assert taught() == ["blue", "blue", "blue", "blue", "red"]


def test_lessons_from_elsewhere_are_kept(cli):
    os.makedirs("monday/green")
    for seed in range(2):
        Path(f"monday/green/{seed}.png").write_bytes(encoded(plain("green", seed)))
    cli("teach start.timlcy --data monday --out mine.timlcy")
    assert "--overwrite" in cli.fails("serve start.timlcy --out start.timlcy")
    assert "another task" in cli.fails("serve start.timlcy --out mine.timlcy --task anomaly")
    with Server(TEACHING) as server:
        server.collect("red")
        assert server("POST", "/api/teach", {})["classes"] == ["green", "red"]
        server("DELETE", "/api/examples", {"label": "red", "name": listed(server)["red"][0]})
        assert "would lose its other lessons" in server("POST", "/api/teach", {}, 400)["error"]
        assert best(server.show(plain("green", 5))["result"]) == "green"


def test_good_parts_are_taught_and_a_fault_gets_its_heat_map():
    layers = [L.Input((3, 64, 64), 128, 1 / 64)]
    for width in (8, 8, 12, 16, 16):
        layers += [L.Conv(width, 3, 2, 1), L.ReLU()]
    timlcy.Network([*layers, L.GlobalAveragePool(), L.Linear(5)], seed=0).save("start.timlcy")
    faulty = plain("green", 50)
    faulty[30:60, 40:70] = 255
    with Server(f"{TEACHING} --task anomaly") as server:
        server.collect("green", 2, "good")
        assert (
            "only from examples of 'good'"
            in server("POST", "/api/examples", {"label": "bad"}, 400)["error"]
        )
        assert "images" in server("POST", "/api/teach", {}, 400)["error"]
        for seed in range(2, 24):
            server("POST", "/api/examples?label=good", encoded(plain("green", seed)))
        assert server("POST", "/api/teach", {})["task"] == "anomaly"
        assert not server.show(plain("green", 5))["result"]["unknown"]
        assert server.show(faulty)["result"]["unknown"]
        assert server("GET", "/frame.jpg?answer") != server("GET", "/frame.jpg")
    with Server(TEACHING) as server:  # The saved model says what its task is.
        state = server.show(faulty)
        assert state["only_class"] == "good" and state["is_up_to_date"]
        server("DELETE", "/api/examples", {"label": "good", "name": listed(server)["good"][0]})
        assert server("POST", "/api/teach", {})["task"] == "anomaly"


def test_a_detectors_recording_is_counted_and_its_events_are_printed():
    square_detector().save("m.timlcy")
    write_video("a.mp4", [squares(("red", 8 * step - 10, 30)) for step in range(20)], fps=20)
    with Server("m.timlcy --line 64,0,64,96 a.mp4") as server:
        eventually(lambda: server("GET", "/api/state")["source"]["state"] == "ended")
        state = server("GET", "/api/state")
        assert (state["frames"], state["result"]) == (20, {"top": [], "boxes": []})
        assert state["counts"]["crossed right"] == 1 and state["events"] == server.events
        assert "finetune" in server("POST", "/api/examples", {"label": "a"}, 400)["error"]
        state = server("POST", "/api/geometry", {"region": [0, 0, 50, 50]})
        assert (state["line"], state["region"], state["counts"]) == (None, [0, 0, 50, 50], {})


def test_bad_requests_get_a_clear_error_and_the_server_goes_on():
    Image.new("1", (5000, 5000)).save(huge := io.BytesIO(), "PNG")
    with Server(TEACHING) as server:
        server.show(plain("red"))
        before = set(os.listdir())
        for label in (
            "../up",
            "/tmp/x",
            "a\\b",
            "..",
            ".hidden",
            "",
            " ",
            "a\0b",
            "x" * 61,
            "val",
            3,
        ):
            assert server("POST", "/api/examples", {"label": label}, 400)["error"]
        for method, path, body, status, message in (
            ("POST", "/api/examples", b"{", 400, "no valid JSON"),
            ("POST", "/api/examples", [], 400, "JSON object"),
            ("POST", "/api/predict", b"", 400, "image file's bytes"),
            ("POST", "/api/predict", b"not an image", 400, "cannot read"),
            ("POST", "/api/predict", huge.getvalue(), 400, "5000x5000 pixels"),
            ("POST", "/api/predict", bytes(limits.UPLOAD_BYTES + 1), 413, "16 MiB"),
            ("POST", "/api/geometry", {"region": "all"}, 400, "region"),
            ("POST", "/api/geometry", {"line": [0, 0, 9, 9]}, 400, "only a detector"),
            ("DELETE", "/api/examples", {"label": "..", "name": "start.timlcy"}, 404, "no such"),
            ("GET", "/example.jpg?label=..&name=start.timlcy", None, 404, "no such"),
            ("GET", "/static/../app.py", None, 404, "not found"),
            ("GET", "/model.timlcy", None, 404, "nothing has been taught"),
            ("GET", "/api/teach", None, 405, "not allowed"),
        ):
            assert message in server(method, path, body, status)["error"]
        assert set(os.listdir()) == before
        name = "<img src=x> & é"
        assert server("POST", f"/api/examples?label={quote(name)}", encoded(plain("red")))["kept"]
        assert os.listdir("examples") == [name]
        assert "Traceback" not in server.remarks


def test_viewers_that_never_read_or_never_finish_hold_up_no_answer():
    colour_classifier().save("m.timlcy")
    with Server(f"m.timlcy {RAW}") as server:
        server.show(plain("red"))
        viewers = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(20)]
        request = b"GET /frame.jpg?answer HTTP/1.1\r\nHost: localhost\r\n\r\n"
        for number, viewer in enumerate(viewers):
            viewer.sendall(request * 20 if number % 2 else request[:20])
        assert best(server.show(plain("blue"))["result"]) == "blue"
        for viewer in viewers:
            viewer.close()


def test_on_loopback_other_sites_are_kept_out():
    with Server("start.timlcy") as server:
        own = f"localhost:{server.port}"
        assert server.token is None
        server("GET", "/", headers={"Host": own, "Origin": f"http://{own}"})
        assert "default-src 'self'" in server.headers["Content-Security-Policy"]
        for headers in (
            {"Host": "other.example"},
            {"Host": f"localhost.other.example:{server.port}"},
            {"Host": own, "Origin": "http://other.example"},
            {"Host": own, "Origin": "http://localhost:1"},
            {"Host": own, "Origin": "null"},
            {"Host": own, "Sec-Fetch-Site": "cross-site"},
        ):
            server("GET", "/api/state", status=403, headers=headers)
            server("POST", "/api/teach", {}, 403, headers)


def test_beyond_loopback_every_request_needs_the_token():
    with Server("start.timlcy --host 0.0.0.0") as server:
        assert len(server.token) >= 32
        for path in ("/", "/api/state", "/frame.jpg", "/static/page.js", "/absent", "/?token=é"):
            assert "token" in server("GET", quote(path, "/?="), status=403)["error"]
        server("GET", f"/?token={server.token}", status=403, headers={"Host": "other.example"})
        server("GET", "/api/state", headers={"Authorization": f"token {server.token}"})
        server("GET", f"/?token={server.token}", headers={})
        cookie = server.headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
        server("GET", "/api/state", headers={"Cookie": cookie.partition(";")[0]})


def test_a_port_that_is_taken_is_named(cli):
    pytest.importorskip("waitress")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in cli.fails(f"serve start.timlcy --port {taken.getsockname()[1]}")
