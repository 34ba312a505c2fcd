"""Detectors that were saved in version 2 of the format still give their boxes."""

import json

import numpy as np
import pytest
from box_reference import assert_same_boxes
from support import ROOT

import timlcy

FILES = ROOT / "tests" / "files"
FRAME = (np.arange(12 * 16 * 3) ** 2 % 251).astype(np.uint8).reshape(12, 16, 3)


@pytest.mark.parametrize("family", ["timlcy", "graph"])
def test_a_saved_detector_gives_its_boxes_and_keeps_them_when_saved_again(family, tmp_path):
    expected = json.loads((FILES / "version2_boxes.json").read_text())[family]
    net = timlcy.load(FILES / f"version2_{family}_detector.timlcy")
    assert_same_boxes(net.detect(FRAME)[0], expected)
    net.save(tmp_path / "again.timlcy")
    assert_same_boxes(timlcy.load(tmp_path / "again.timlcy").detect(FRAME)[0], expected)


def test_a_box_lies_where_it_does_whatever_the_least_score():
    net = timlcy.load(FILES / "version2_timlcy_detector.timlcy")
    (many,), (few,) = (net.detect(FRAME, score=score) for score in (0, 0.5))
    assert few and few == many[: len(few)] != many
