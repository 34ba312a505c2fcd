"""The table of detectors' families: how each takes its pictures, and which layout its outputs have.

To add a family, add a row here, and a function to `detectors/layouts` if none fits. This module
imports nothing heavy, since the command line reads it as it starts.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Family(NamedTuple):
    layout: str  # A module of `detectors/layouts`, and a function in it.
    framing: Mapping[
        str, Any
    ] = {}  # How a picture is fitted to the input. Without, it is stretched.
    colours: Mapping[str, Any] = {}  # The mean and the std are in the model's channel order.


_YOLO = {"fit": "centre", "pad": 114}, {"mean": [0], "std": [255]}
_CENTRED, _TOP_LEFT = {"fit": "centre", "pad": 0}, {"fit": "top_left", "pad": 0}
_PIXELS = {"mean": [0], "std": [1]}
_BGR_PIXELS = {"bgr": True} | _PIXELS
_IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
_BGR_IMAGENET = {"bgr": True} | {key: values[::-1] for key, values in _IMAGENET.items()}

# Those that a user can name.
FAMILIES = {
    "yolov5": Family("yolo.yolov5", *_YOLO),
    "yolov8": Family("yolo.yolov8", *_YOLO),
    "yolov8-pose": Family("yolo.yolov8_pose", *_YOLO),
    "yolov8-seg": Family("yolo.yolov8_seg", *_YOLO),
    "yolox": Family("yolo.yolox", _TOP_LEFT | {"pad": 114}, _BGR_PIXELS),
    "nanodet": Family("binned.nanodet", _CENTRED, _BGR_IMAGENET),
    "picodet": Family("binned.picodet", {}, _IMAGENET),
    "yunet": Family("faces.yunet", _TOP_LEFT, _BGR_PIXELS),
    "ultraface": Family("faces.ultraface", {}, {"mean": [127], "std": [128]}),
    "scrfd": Family("faces.scrfd", _TOP_LEFT, {"mean": [127.5], "std": [128]}),
    "blazeface": Family("faces.blazeface", _CENTRED, {"mean": [127.5], "std": [127.5]}),
    "movenet": Family("movenet.movenet", _CENTRED, _PIXELS),
}
OWN = "timlcy"  # The family of the heads that `finetune` makes.
EMBEDDED = "graph"  # That of any graph that picked its own boxes, as its importer describes it.
ALL_FAMILIES = FAMILIES | {OWN: Family("own.own"), EMBEDDED: Family("embedded.embedded")}
