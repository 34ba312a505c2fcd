"""`Network.stream` and its results, for each task."""

import io
import itertools
import json
import threading

import numpy as np
import pytest
from pictures import noisy, save, small_network
from PIL import Image
from support import ROOT, assert_close, run_python

import timlcy
from timlcy import layers as L
from timlcy._data.images.frames import Yuv420


def made_of(*layers, **options):
    start = L.Input((3, 8, 8), mean=100, scale=1 / 64)
    return timlcy.Network([start, *layers], level=3, seed=0, threads=1, **options)


def by_colour(**options):
    """A model that labels each pixel by its brightest channel."""
    net = made_of(L.Conv(3, 1, bias=False), L.Softmax(), **options)
    net.parameters["conv1.weight"] = np.eye(3).reshape(3, 3, 1, 1)
    return net


NETWORKS = {
    "classes": lambda: small_network(level=3),
    "labels": lambda: made_of(L.Linear(4), L.Sigmoid()),
    "label_map": by_colour,
    "boxes": lambda: timlcy.load(ROOT / "tests" / "files" / "version2_timlcy_detector.timlcy"),
    "values": lambda: made_of(L.Linear(4), L.SquaredErrorCost()),
}
FRAMES = list(np.random.default_rng(0).integers(0, 256, (5, 30, 50, 3), np.uint8))


@pytest.mark.parametrize("task", NETWORKS)
def test_a_result_is_the_commands_entry_and_draws_on_the_upright_picture(task, cli, tmp_path):
    NETWORKS[task]().save("m.timlcy")
    turned = Image.Exif()
    turned[0x0112] = 6
    save(tmp_path / "a.png", FRAMES[0], exif=turned)
    net = timlcy.load("m.timlcy")
    (result,), (entry,) = net.stream("a.png"), cli("predict m.timlcy a.png --json --out drawn")
    written = [key for key, value in entry.items() if str(value).startswith("drawn/")]
    assert net.task == task
    assert result.to_dict() == {k: v for k, v in entry.items() if k not in ("file", *written)}
    assert str(result) in cli("predict m.timlcy a.png")
    drawn = result.draw()
    assert (drawn.size, drawn.mode) == ((30, 50), "RGB")
    assert (np.asarray(drawn) != np.rot90(FRAMES[0], -1)).any()
    present = {
        name for name in ("label_map", "boxes", "values") if getattr(result, name) is not None
    }
    assert present == {task} - {"classes", "labels"}


@pytest.mark.parametrize("task", NETWORKS)
def test_batches_and_a_camera_that_reuses_its_memory_change_no_result(task):
    def camera(memory):
        for memory[...] in FRAMES:
            yield memory

    net = NETWORKS[task]().clone(batch_size=1)
    alone = [result.to_dict() for result in net.stream(FRAMES)]
    results = list(net.clone(batch_size=3).stream(camera(np.empty_like(FRAMES[0]))))

    def rounded(entries):
        return json.loads(json.dumps(entries), parse_float=lambda text: round(float(text), 2))

    assert rounded([result.to_dict() for result in results]) == rounded(alone)


def test_each_result_of_an_endless_source_comes_before_the_next_frame_is_taken():
    net, taken = small_network(level=3, batch_size=1), itertools.count()
    results = net.stream(FRAMES[0] for _ in taken)
    for _ in range(3):
        assert next(results).top == net.classify(FRAMES[0])[0]
    assert next(taken) == 3
    # Between two results, another thread can use the network.
    other = threading.Thread(target=net.classify, args=[FRAMES[0]])
    other.start()
    other.join(60)
    assert not other.is_alive()


def test_a_wrong_option_is_refused_before_any_image_is_asked_for():
    with pytest.raises(timlcy.Error, match="top must be"):
        small_network().stream(FRAMES, top=0)
    with pytest.raises(timlcy.Error, match="only a model that `teach` made"):
        small_network().stream(FRAMES, unknown=True)


def test_a_label_map_lies_in_the_pictures_pixels(tmp_path):
    frame = np.concatenate([noisy("red", (16, 16)), noisy("blue", (16, 16))], 1)
    (result,) = by_colour().stream(frame)
    assert result.label_map.tolist() == [[0] * 16 + [2] * 16] * 16
    assert result.top == [(0, 0.5), (2, 0.5)]
    by_colour().save(tmp_path / "m.timlcy")
    (cropped,) = timlcy.load(tmp_path / "m.timlcy", resize=8, crop=8).stream(frame)
    assert cropped.label_map.tolist() == [[-1] * 8 + [0] * 8 + [2] * 8 + [-1] * 8] * 16
    changed = (np.asarray(cropped.draw()) != frame).any((0, 2))
    assert changed.tolist() == [False] * 8 + [True] * 16 + [False] * 8


def test_every_kind_of_image_is_drawn_in_its_own_colours_and_is_not_changed():
    frame, encoded = np.full((40, 60, 3), (200, 90, 30), np.uint8), io.BytesIO()
    image = Image.fromarray(frame)
    image.save(encoded, "PNG")
    y, u, v = np.asarray(image.convert("YCbCr")).transpose(2, 0, 1)[..., None].copy()
    planes = Yuv420(y, u[:20, :30].copy(), v[:20, :30].copy(), True)
    net = small_network(level=3)
    results = [*net.stream([frame, image, encoded.getvalue(), planes])]
    results += net.stream(frame[..., ::-1].copy(), bgr=True)
    for result in results:
        assert_close(result.draw().getpixel((50, 30)), frame[0, 0], 0.015)
    assert (frame == frame[0, 0]).all() and (np.asarray(image) == frame).all()


def test_large_values_are_listed_only_on_request():
    net = made_of(L.Linear(5000), L.SquaredErrorCost())
    (result,) = net.stream(FRAMES[0])
    (array,) = result.values.values()
    assert_close(array, net.predict(net.preprocess(FRAMES[0]))[0])
    assert result.to_dict() == {"top": []}
    assert list(result.to_dict(whole=True)["values"].values()) == [array.tolist()]


def test_predicting_imports_no_training(tmp_path):
    for task, build in NETWORKS.items():
        build().save(tmp_path / f"{task}.timlcy")
    code = """
        import pathlib, sys, numpy, timlcy
        for path in pathlib.Path(sys.argv[1]).iterdir():
            (result,) = timlcy.load(path).stream(numpy.zeros((8, 8, 3), "uint8"))
            result.to_dict(), result.draw()
        print(*(name for name in sys.modules if name.startswith("timlcy")))
    """
    words = "train", "objective", "metric", "losses", "feed", "dataset"
    assert [m for m in run_python(code, tmp_path).split() if any(k in m for k in words)] == []
