"""The kernel that resizes camera frames, against Pillow and against the filter's definition."""

import numpy as np
import pytest
from PIL import Image

import timlcy
from timlcy import layers as L
from timlcy._data.images.frames import Yuv420
from timlcy._data.images.inputs import ImageInputs

pytestmark = pytest.mark.arm


def network(shape, channels_last=False, **preprocessing):
    net = timlcy.Network([L.Input(shape, channels_last=channels_last), L.ReLU()], level=3)
    net._model.preprocessing = preprocessing
    return net


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def triangle(old, new):
    """The filter as a matrix, in doubles."""
    centres, radius = (np.arange(new) + 0.5) * old / new, max(old / new, 1)
    weights = (1 - np.abs(np.arange(old) + 0.5 - centres[:, None]) / radius).clip(0)
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_it_is_the_triangle_filter_rounded_once(isa, channels):
    """Up, down and neither; rows too short for a vector; and more rows than 16 bits can sum."""
    sizes = [(1, 1, 3, 4), (5, 7, 9, 20), (9, 33, 9, 5), (40, 65, 7, 65), (150, 131, 2, 3)]
    for rows, columns, *size in sizes:
        frame = noise(rows, columns, channels)
        frame[:, : columns // 2] |= 0xFE
        down, across = triangle(rows, size[0]), triangle(columns, size[1])
        lines = np.einsum("ri,ijc->crj", down, frame[..., :3].astype(float))
        found = network((min(channels, 3), *size)).preprocess(frame)[0]
        assert np.abs(found - np.einsum("crj,kj->crk", lines, across)).max() < 0.501


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bgr": True},
        {"resize": 20, "crop": [12, 17]},
        {"crop": [12, 17]},
        {"fit": "centre", "pad": 114},
        {"fit": "top_left", "pad": 3, "bgr": True},
    ],
    ids=str,
)
def test_frames_are_within_a_level_of_pillow(isa, settings):
    for shape, last in [((3, 12, 17), False), ((12, 17, 3), True), ((1, 12, 17), False)]:
        net = network(shape, last, **settings)
        for frame in (noise(45, 130, 3), noise(70, 31, 3), noise(9, 8)):
            expected = net.preprocess(Image.fromarray(frame))
            allowed = 2 if shape[0] == 1 else 1  # Pillow also rounds the grey before it resizes.
            assert np.abs(net.preprocess(frame) - expected).max() <= allowed


def test_views_give_what_their_copies_do():
    net, whole = network((3, 10, 10)), noise(50, 60, 4)
    rgb = whole[..., :3].copy()
    views = [rgb[5:-3, 7:], rgb[::-1], rgb[:, ::-1], rgb[::2, ::3], rgb[..., ::-1], whole[..., :3]]
    for view in [*views, rgb.transpose(1, 0, 2), rgb[..., 1], np.broadcast_to(rgb[:1], rgb.shape)]:
        np.testing.assert_array_equal(net.preprocess(view), net.preprocess(view.copy()))
    swapped = np.concatenate([rgb[..., ::-1], whole[..., 3:]], 2)
    np.testing.assert_array_equal(net.preprocess(swapped, bgr=True), net.preprocess(rgb))


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_the_mean_and_std_follow_the_resize(isa, dtype):
    frame, mean, std = noise(40, 90, 3), [128, 120, 131], [1, 2, 4]
    box = {"fit": "centre", "pad": 9, "bgr": True}
    pixels = network((3, 8, 9), **box).preprocess(frame)
    expected = (pixels - np.reshape(mean, (3, 1, 1))) / np.reshape(std, (3, 1, 1))
    found = np.empty((1, 3, 8, 9), dtype)
    model = network((3, 8, 9), mean=mean, std=std, **box)._model
    ImageInputs(model, frame, False).write(found, 0)
    np.testing.assert_array_equal(found, expected.astype(dtype))


# The bytes of 75% colour bars, as ITU-R BT.601 and BT.709 give them: yellow, cyan, red and blue.
BARS = [(191, 191, 0), (0, 191, 191), (191, 0, 0), (0, 0, 191)]
YUV_BARS = {
    (9, 161): [(162, 44, 142), (131, 156, 44), (65, 100, 212), (35, 212, 114)],
    (2, 1280): [(168, 44, 136), (145, 147, 44), (51, 109, 212), (28, 212, 120)],
}


@pytest.mark.parametrize("size", YUV_BARS)
def test_yuv_takes_the_standard_of_its_size(isa, size):
    planes = []
    for index, levels in enumerate(np.array(YUV_BARS[size], np.uint8).T):
        rows, columns = (-(-side // 2) for side in size) if index else size
        planes.append(np.tile(levels[np.arange(columns) * 4 // columns, None], (rows, 1, 1)))
    colours = network((3, 3, 20)).preprocess([Yuv420(*planes, False)])[0, :, 1, 2::5].T
    assert np.abs(colours - BARS).max() <= 2
    grey = network((1, 3, 20)).preprocess([Yuv420(*planes, False)])[0, 0, 1, 2::5]
    assert np.abs(grey - np.dot(BARS, (0.299, 0.587, 0.114))).max() <= 1
