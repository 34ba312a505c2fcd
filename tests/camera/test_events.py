"""What `watch` reports of recorded frames."""

import itertools
import os

import numpy as np
import pytest
from PIL import Image
from scenes import colour_classifier, plain, square_detector, squares, write_video
from support import real

import timlcy
from timlcy import layers as L
from timlcy._camera.geometry import Line
from timlcy._camera.motion import Scene
from timlcy._camera.sources import Source
from timlcy._camera.things import ThingEvents
from timlcy._camera.tracker import Box
from timlcy._support import limits

UPRIGHT = 64, 0, 64, 96


def watched(scene, seconds, fps=10, net=None, **options):
    frames = (scene(time) for time in np.arange(0, seconds, 1 / fps).tolist())
    return list(timlcy.watch(net or square_detector(), frames, fps=fps, **options))


def brief(events):
    return [
        (e["event"], e["label"], *([e["direction"]] if "direction" in e else [])) for e in events
    ]


def passing(time):
    return squares(("red", 20 * time - 10, 30), ("green", 170 - 25 * time, 66))


@pytest.mark.parametrize("fps", [30, 10, 2.5])
def test_two_things_each_appear_cross_and_leave_once_at_any_rate(fps):
    events = watched(passing, 10, fps, line=UPRIGHT)
    for number, label, way, time in ((1, "red", "right", 3.7), (2, "green", "left", 4.24)):
        its = [event for event in events if event["id"] == number]
        assert brief(its) == [("appeared", label), ("crossed", label, way), ("left", label)]
        assert its[1]["time"] == pytest.approx(time, abs=0.15)
    assert len(events) == 6
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)


@pytest.mark.parametrize(
    ("line", "ways"),
    [
        ((0, 48, 128, 48), ["down"]),
        ((128, 48, 0, 48), ["down"]),
        ((0, 70, 128, 30), ["down"]),
        ((30, 96, 90, 0), ["right"]),
        ((0, 48, 40, 48), []),  # The thing passes beyond this line's end.
    ],
)
def test_the_direction_is_the_one_most_across_the_line(line, ways):
    events = watched(lambda time: squares(("red", 40 + 10 * time, 20 * time)), 5, line=line)
    assert [event["direction"] for event in events if event["event"] == "crossed"] == ways


def test_a_thing_that_dithers_on_the_line_crosses_once():
    def dithering(time):
        return squares(
            ("red", min(30 + 20 * time, 64) + 5 * np.sin(6 * time) + max(time - 6, 0) * 20, 40)
        )

    events = watched(dithering, 12, line=UPRIGHT)
    assert [event["event"] for event in events] == ["appeared", "crossed", "left"]


def test_only_and_region_choose_what_counts():
    assert brief(watched(passing, 10, only="Green")) == [("appeared", "green"), ("left", "green")]
    entered, left = watched(passing, 10, region=(40, 0, 80, 48))
    assert brief([entered, left]) == [("appeared", "red"), ("left", "red")]
    assert (entered["time"], left["time"]) == pytest.approx((2.5, 4.7), abs=0.2)


def test_the_model_rests_while_nothing_moves_and_what_stands_still_stays(monkeypatch):
    net, runs, random = square_detector(), itertools.count(), np.random.default_rng(0)
    stream = net.stream
    monkeypatch.setattr(net, "stream", lambda *a, **k: (next(runs), stream(*a, **k))[1])

    def noisy(time):
        frame = squares(("red", 40, 40), *[("green", 90, 40)] * (10 < time < 20))
        return frame + random.integers(0, 10, frame.shape, np.uint8)

    events = watched(noisy, 40, net=net)
    assert brief(events) == [("appeared", "red"), ("appeared", "green"), ("left", "green")]
    assert next(runs) < 400 / 8


def tracked(boxes_at, seconds, fps=10, line=None, moving=True):
    """Events for made-up boxes. The picture changes everywhere in each frame, or not at all."""
    things, events = ThingEvents(0.5, None), []
    for step, time in enumerate(np.arange(0, seconds, 1 / fps).tolist()):
        scene = Scene(np.random.default_rng(step * moving).integers(0, 256, (400, 600), np.uint8))
        events += things.update(time, [Box(*box) for box in boxes_at(time)], scene, line, None)
    return events + things.finish(seconds)


def box(x, y=200, side=80):
    return [x - side / 2, y - side / 2, x + side / 2, y + side / 2]


def test_flickers_doubles_and_gaps_make_no_events_of_their_own():
    def boxes(time):
        label = "truck" if 2 < time < 2.5 else "car"
        yield from [(label, 0.9, box(100 + 50 * time)), ("bus", 0.6, box(105 + 50 * time))] * (
            time < 8 and not 4 < time < 5
        )
        yield from [("kite", 0.9, box(500, 50))] * (3 < time < 3.15)
        yield "bird", 0.3, box(50, 350)

    assert brief(tracked(boxes, 12)) == [("appeared", "car"), ("left", "car")]


def test_a_crossing_counts_though_the_boxes_were_still_weak():
    events = tracked(
        lambda time: [("car", 0.2 if time < 2 else 0.9, box(100 + 100 * time))],
        4,
        2.5,
        Line(200, 0, 200, 400),
    )
    assert brief(events) == [("appeared", "car"), ("crossed", "car", "right")]
    assert events[1]["time"] == pytest.approx(1)


def test_a_thing_that_the_detector_loses_stays_while_its_pixels_do():
    def boxes(time):
        return [("cup", 0.9, box(300))] * (time < 2 or time > 20)

    assert brief(tracked(boxes, 25, moving=False)) == [("appeared", "cup")]
    assert len(tracked(boxes, 25)) == 3


def test_what_comes_in_where_a_thing_went_out_is_another():
    def boxes(time):
        left = 400 + 100 * time if time < 2 else 600 - 100 * (time - 2.2)
        return [("car", 0.9, [left, 100, min(left + 80, 600), 180])] * (left < 595)

    events = tracked(boxes, 4)
    assert [(e["event"], e["id"]) for e in events] == [
        ("appeared", 1),
        ("left", 1),
        ("appeared", 2),
    ]


def test_a_class_has_changed_once_it_has_held():
    def scene(time):
        return plain("green" if 1 < time < 1.25 else "red" if time < 3 else "blue")

    first, second = watched(scene, 5, net=colour_classifier())
    assert (first["time"], first["label"], first["previous"]) == (0, "red", None)
    assert second.pop("score") > 0.9
    assert second == {"time": 3, "event": "changed", "label": "blue", "previous": "red"}
    assert brief(watched(scene, 5, net=colour_classifier(), only=["blue"])) == [("changed", "blue")]


def test_a_classifier_looks_only_at_the_region(tmp_path):
    frame = np.concatenate([plain("red")[:, :100], plain("blue")[:, 100:]], 1)
    for source, fps in (([frame] * 10, 10), (write_video(tmp_path / "a.avi", [frame] * 10), None)):
        events = timlcy.watch(colour_classifier(), source, fps=fps, region=(101, 11, 500, 90))
        assert brief(events) == [("changed", "blue")]


def test_snapshots_stay_within_their_bound_across_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOT_BYTES", 4 * 4096)
    (tmp_path / "mine.jpg").write_bytes(b"not a snapshot")
    for _ in range(2):
        events = watched(passing, 10, line=UPRIGHT, snapshots=tmp_path)
    newest = [os.path.basename(event["snapshot"]) for event in events[-4:]]
    assert sorted(os.listdir(tmp_path)) == ["mine.jpg", *newest]
    assert newest[-1] == "snapshot-000000012-left.jpg"
    with Image.open(events[-1]["snapshot"]) as image:
        assert image.size == (128, 96)


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (square_detector, {"only": "red,purple"}, "'purple', but the model has the classes 'red'"),
        (square_detector, {"line": (0, 0.5, 1, 0.5)}, "too short; give its ends in pixels"),
        (square_detector, {"line": (0, 200, 128, 200)}, "outside the frames, which are 128 wide"),
        (square_detector, {"region": (50, 50, 10, 10)}, "has no room"),
        (square_detector, {"region": (1, 2, 3)}, "must be four numbers"),
        (colour_classifier, {"line": UPRIGHT}, "only a detector's boxes can cross"),
        (colour_classifier, {"unknown": True}, "only a model that `teach` made"),
        (
            lambda: timlcy.Network([L.Input((3, 8, 8)), L.Linear(2), L.SquaredErrorCost()]),
            {},
            "gives values",
        ),
    ],
)
def test_what_could_never_give_an_event_is_refused(net, options, message):
    with pytest.raises(timlcy.Error, match=message):
        watched(passing, 1, net=net(), **options)


CLIPS = {
    "car-detection": ({"line": (0, 216, 768, 216)}, 4, ["up", "down", "up", "down"], 4),
    "one-by-one-person-detection": (
        {"line": (600, 0, 600, 432), "only": "person"},
        6,
        ["right"] * 6,
        6,
    ),
    "bottle-detection": ({"only": "bottle"}, 7, [], 4),
}


@pytest.mark.slow
@pytest.mark.parametrize("clip", CLIPS)
def test_real_clips_are_counted_at_two_and_a_half_frames_a_second(clip):
    pytest.importorskip("av")
    net = timlcy.load(
        real("detection/models/yolox_nano.onnx"),
        detector="yolox",
        classes=real("detection/models/coco_classes.txt"),
        threads=1,
    )
    frames = Source(real(f"video/{clip}.mp4")).frames()
    some = (next(group).pixels for _, group in itertools.groupby(frames, lambda f: f.time // 0.4))
    options, appeared, ways, left = CLIPS[clip]
    events = list(timlcy.watch(net, some, fps=2.5, **options))
    kinds = [event["event"] for event in events]
    assert (kinds.count("appeared"), kinds.count("left")) == (appeared, left)
    assert [event["direction"] for event in events if "direction" in event] == ways
