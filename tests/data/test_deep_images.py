import numpy as np
import pytest
from image_files import write_pgm, write_tiff
from PIL import Image

import timlcy
from timlcy import layers as L
from timlcy._data.data import read_data
from timlcy._data.images.decoding import DamagedImageError, plain, read_image

RAMP = np.arange(256).reshape(16, 16)
MAX, SMIN, SMAX = 281, 340, 341


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "values, dtype, options",
    [
        (RAMP * 257, "<u2", {}),
        (RAMP * 257, ">u2", {}),
        (RAMP * 16, "<u2", {"bits": 12}),
        (RAMP * 4, "<u2", {"tags": {MAX: 1023}}),
        (RAMP, "<u2", {"tags": {MAX: 255}}),
        (RAMP * 128, "<i2", {}),
        (RAMP * 128, ">i2", {}),
        (RAMP * 4 - 400, "<i2", {"tags": {SMIN: -400.0, SMAX: 620.0}}),
        (RAMP * 16, ">i4", {"tags": {SMAX: 4095.0}}),
        (RAMP / 255, "<f4", {}),
        (RAMP / 255, ">f4", {}),
        (RAMP / 127.5 - 1, "<f4", {"tags": {SMIN: -1.0, SMAX: 1.0}}),
        (RAMP, "<f4", {"tags": {SMAX: 255.0}}),
    ],
)
def test_the_format_and_tags_give_the_range(tmp_path, caplog, values, dtype, options, zipped):
    for rows in (16, 2):  # A dark image stays dark.
        path = write_tiff(tmp_path / "a.tif", values[:rows].astype(dtype), zipped=zipped, **options)
        np.testing.assert_array_equal(read_image(path), RAMP[:rows])
        with Image.open(path) as own:
            np.testing.assert_array_equal(plain(own), RAMP[:rows])
    assert not caplog.text


def test_white_may_be_zero(tmp_path):
    pytest.importorskip("PIL", "9.4")
    path = write_tiff(tmp_path / "a.tif", (RAMP * 257).astype("<u2"), {262: 0})
    np.testing.assert_array_equal(read_image(path), 255 - RAMP)


def test_tags_that_hold_the_extremes_do_not_stretch(tmp_path):
    tags = {SMIN: 0.0, SMAX: 127 / 255}
    path = write_tiff(tmp_path / "a.tif", (RAMP[:8] / 255).astype("f4"), tags)
    np.testing.assert_array_equal(read_image(path), RAMP[:8])


def test_floats_may_overshoot_or_have_gaps(tmp_path, caplog):
    values = np.float32([[1.02, -0.03, np.nan, np.inf, -np.inf, 0.2]])
    assert np.ravel(read_image(write_tiff(tmp_path / "a.tif", values))).tolist() == [
        255,
        0,
        0,
        255,
        0,
        51,
    ]
    assert not caplog.text


def test_a_tag_that_the_pixels_contradict_does_not_hold(tmp_path):
    path = write_tiff(tmp_path / "a.tif", (RAMP * 257).astype("u2"), {MAX: 255})
    np.testing.assert_array_equal(read_image(path), RAMP)


def test_twelve_bit_colours_are_refused(tmp_path):
    tags = {256: 5, 262: 2, 277: 3, MAX: 4095}
    with pytest.raises(timlcy.Error, match="do not fill their 16 bits"):
        read_image(write_tiff(tmp_path / "a.tif", RAMP[:, :15].astype("u2"), tags))


@pytest.mark.parametrize(
    "values",
    [
        (RAMP / 128 - 1).astype("f4"),
        (RAMP * 9 - 1000).astype("i2"),
        np.float32([[1e7]]),
        (RAMP * 16).astype("u2"),
        (RAMP + 29200).astype("u2"),
    ],
)
def test_an_unknown_range_is_refused_and_not_skipped(tmp_path, values):
    with pytest.raises(timlcy.Error, match="which are black and white") as caught:
        read_image(write_tiff(tmp_path / "a.tif", values))
    assert not isinstance(caught.value, DamagedImageError)


def thermal(folder, dtype, base, step):
    """A patch is warmer in half of the frames, and one pixel is dead."""
    random = np.random.default_rng(0)
    for index in range(24):
        values = random.integers(0, 40, (40, 40))
        values[8:20, index : index + 12] += 180 * (index % 2)
        values = (base + step * values).astype(dtype)
        values[0, 0] = 0
        write_tiff(folder / ["cool", "warm"][index % 2] / f"{index}.tif", values)
    return folder


@pytest.mark.parametrize(
    "dtype, base, step", [("u2", 29200, 1), ("u2", 0, 16), ("f4", -5, 0.1), ("i4", 10**6, 100)]
)
@pytest.mark.parametrize("learn", [timlcy.teach, timlcy.finetune])
def test_a_set_has_one_range_which_the_model_records(tmp_path, dtype, base, step, learn):
    folder = thermal(tmp_path / "frames", dtype, base, step)
    layers = [L.Input((1, 40, 40), 128, 1 / 64), L.Conv(4, 3), L.ReLU(), L.GlobalAveragePool()]
    learn(timlcy.Network([*layers, L.Linear(3)], seed=0), folder).save(tmp_path / "m.timlcy")
    net = timlcy.load(tmp_path / "m.timlcy", threads=1)
    cool, warm = net.preprocess([folder / "cool/0.tif", folder / "warm/1.tif"])
    assert cool[0, 1:].max() < 70 and warm[0, 8:20, 1:13].min() > 180
    with Image.open(folder / "warm/1.tif") as own:
        [result] = net.stream([own])
        assert np.asarray(result.draw()).std() > 20
    assert net.evaluate(read_data(folder)).accuracy == 1


def test_a_detector_records_the_range_too(tmp_path):
    for path in list(thermal(tmp_path, "u2", 29200, 1).glob("*/*")):
        path.with_suffix(".txt").write_text("0 0.5 0.35 0.3 0.3")
    strided = [layer for _ in range(5) for layer in (L.Conv(4, 3, 2, 1), L.ReLU())]
    trunk = timlcy.Network([L.Input((1, 64, 64), 128, 1 / 64), *strided, L.Linear(3)], seed=0)
    net = timlcy.finetune(trunk, tmp_path, epochs=1, threads=1, input_shape=(1, 64, 64))
    assert net.task == "boxes" and np.ptp(net.preprocess(tmp_path / "warm/1.tif")) > 150


def test_a_set_that_fills_its_bits_keeps_them(tmp_path):
    assert read_data(thermal(tmp_path, "u2", 0, 200)).levels == (0, 65535)


@pytest.mark.parametrize("maxval", [15, 100, 1023, 4095])
def test_a_pgm_is_scaled_by_its_maxval(tmp_path, maxval):
    values = RAMP * maxval // 255
    pixels = np.asarray(read_image(write_pgm(tmp_path / "a.pgm", values, maxval)))
    assert np.abs(pixels - values * 255 / maxval).max() < 1
