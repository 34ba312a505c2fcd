"""Pillow 9.0, as in Ubuntu 22.04, reads PGM samples raw where later versions stretch them."""

import numpy as np
import pytest
from PIL import PpmImagePlugin

from timlcy._data.images.decoding import read_image


@pytest.mark.parametrize("maxval", [15, 100, 1023, 4095])
def test_a_pgm_is_scaled_by_its_maxval(monkeypatch, maxval):
    def unstretched(image, parse=PpmImagePlugin.PpmImageFile._open):
        parse(image)
        _, box, offset, _ = tile = image.tile[0]
        raw = "raw", box, offset, ("L" if maxval < 256 else "I;16B", 0, 1)
        image.tile = [getattr(tile, "_make", tuple)(raw)]

    monkeypatch.setattr(PpmImagePlugin.PpmImageFile, "_open", unstretched)
    values = np.arange(256).reshape(16, 16) * maxval // 255
    samples = values.astype(">u2" if maxval > 255 else "u1").tobytes()
    pixels = np.asarray(read_image(b"P5 16 16 %d\n" % maxval + samples))
    assert np.abs(pixels - values * 255 / maxval).max() < 1
