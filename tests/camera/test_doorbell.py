"""The example for a Raspberry Pi, with stand-ins for its camera and its pin."""

import runpy
import sys
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from scenes import square_detector, squares
from support import ROOT


def test_the_pin_is_high_while_a_person_is_there(tmp_path, monkeypatch):
    net, levels = square_detector(), []
    net.classes = ["person", "cat"]
    net.save(tmp_path / "m.timlcy")

    class Pin:
        def __init__(self, number):
            pass

        value = property(fset=lambda self, level: levels.append(level))

    def capture():
        time.sleep(0.02)
        if len(levels) == 2:
            raise EOFError
        return squares(("green", 90, 40), *[("red", 40, 40)] * (not levels))[..., ::-1]

    picamera2 = SimpleNamespace(Picamera2=lambda: Mock(capture_array=capture))
    monkeypatch.setitem(sys.modules, "picamera2", picamera2)
    monkeypatch.setitem(sys.modules, "gpiozero", SimpleNamespace(DigitalOutputDevice=Pin))
    monkeypatch.setattr(sys, "argv", ["doorbell.py", str(tmp_path / "m.timlcy")])
    with pytest.raises(EOFError):
        runpy.run_path(str(ROOT / "examples" / "doorbell.py"))
    assert levels == [True, False]
