"""SSD's DetectionOutput. The graph stops before it, and `detect` decodes and suppresses."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from timlcy._formats.caffe.conversion import Conversion, EmbeddedNms, Net, converts
from timlcy._formats.caffe.text import Message
from timlcy._formats.importing.values import reserve
from timlcy._model import pixels
from timlcy._support import checks
from timlcy._support.errors import FormatError, ShapeError, UnsupportedError
from timlcy._support.types import Array
from timlcy.layers._arithmetic import Constant
from timlcy.layers._layout import Concat, Reshape, _Reshaping

if TYPE_CHECKING:
    from timlcy._model.detectors.box_format import Suppression
    from timlcy._model.model import Model

_CODE_TYPES = ("", "CORNER", "CENTER_SIZE", "CORNER_SIZE")


@converts(
    "DetectionOutput",
    "detection_output_param",
    "num_classes share_location background_label_id nms_param code_type keep_top_k clip "
    "confidence_threshold variance_encoded_in_target normalized_bbox "
    "visualize visualize_threshold save_file save_output_param",  # These only report.
    bottoms=(3, 4),  # A fourth is the image, to draw on.
)
def _detection_output(layer: Conversion) -> None:
    from timlcy._model.detectors import attach
    from timlcy._model.detectors.box_format import BoxFormat, Coding, Columns, Level
    from timlcy._model.detectors.layouts.embedded import described
    from timlcy._model.detectors.outputs import input_size

    settings, net = layer.settings, layer.net
    classes, background = (
        settings.integer("num_classes"),
        settings.integer("background_label_id", 0),
    )
    rules = _rules(settings)
    if 0 < background < classes - 1:
        raise UnsupportedError("a background_label_id between other classes")
    if net.nms or net.training:
        raise UnsupportedError("a solver" if net.training else "another before it")
    if len(layer.bottoms) == 4 and layer.bottom(3) != net.graph.input.name:
        raise UnsupportedError("a fourth bottom that is not the image")
    corners, variances = _priors(net, layer.bottom(2))
    cells, batch = len(corners), net.graph.input.shape[0]
    if [math.prod(layer.shape(i)) for i in (0, 1)] != [batch * cells * n for n in (4, classes)]:
        raise ShapeError(
            f"offsets {layer.shape(0)} and scores {layer.shape(1)} are not those of {cells} prior "
            f"boxes and {classes} classes"
        )

    boxes, sizes = (
        layer.step(Reshape((0, cells, 4)), layer.bottom(0)),
        corners[:, 2:] - corners[:, :2],
    )
    factors = np.ones_like(variances) if settings.flag("variance_encoded_in_target") else variances
    code = settings.choice("code_type", _CODE_TYPES, "CORNER")
    factors = factors * np.tile(sizes, 2) if code == "CORNER_SIZE" else factors
    coding: Coding = "offsets" if code == "CENTER_SIZE" else "corners"
    x, y, w, h = factors[0].tolist()
    if coding == "corners" or (factors != factors[0]).any():
        boxes, x, y, w, h = layer.combine("multiply", boxes, layer.constant(factors)), 1, 1, 1, 1
    if coding == "corners":
        boxes = layer.combine("add", boxes, layer.constant(corners))
    layer.finish(Reshape((0, cells, classes)), layer.bottom(1))

    size, first = input_size(net.graph), int(background == 0)
    anchors = np.concatenate([corners[:, :2] + sizes / 2, sizes], 1) * (size[::-1] * 2)
    scores = Columns(1, cells, classes).part(first, -1 if 0 < background == classes - 1 else None)
    level = Level(scores, Columns(0, cells, 4), anchors=anchors if coding == "offsets" else None)
    form = BoxFormat(
        [level],
        coding,
        size,
        normalised=coding == "corners",
        variances=(x, y, w, h),
        first_class=first,
        suppression=rules,
    )
    transform = layer.definition.block("transform_param")
    preprocessing = _preprocessing(transform)

    def make_detector(model: Model) -> None:
        attach(model, described(form))
        if model.input._channels == 3:  # SSD's data layer decodes its images with OpenCV.
            model.preprocessing["bgr"] = True
        if preprocessing and not model.graph.input.parameters and model.input.scale == (1,):
            pixels.take_normalisation(model, **preprocessing)

    net.nms = EmbeddedNms([boxes, layer.results[0]], make_detector)


def _rules(settings: Message) -> Suppression:
    from timlcy._model.detectors.box_format import Suppression

    nms = settings.block("nms_param")
    refused = [
        name for name in ("share_location", "normalized_bbox") if not settings.flag(name, True)
    ]
    if refused:
        raise UnsupportedError(f"{refused[0]}: false")
    if unknown := nms.unknown(("nms_threshold", "top_k", "eta")) + ["eta"] * (
        nms.number("eta", 1) < 1
    ):
        raise UnsupportedError(unknown[0])
    top_k, keep_top_k = nms.integer("top_k", -1), settings.integer("keep_top_k", -1)
    rules = Suppression(
        settings.number("confidence_threshold", 0),
        checks.number("nms_threshold", nms.number("nms_threshold", 0.3), 0),
        every_class=True,
        candidates_of_a_class=top_k if top_k > 0 else None,
        clips=settings.flag("clip"),
    )
    return rules._replace(most=keep_top_k) if keep_top_k > 0 else rules


def _priors(net: Net, name: str) -> Array:
    """The corners of each prior box, and their variances."""
    node = net.graph[name]
    if len(node.shape) < 3 or node.shape[1] != 2 or math.prod(node.shape[2:]) % 4:
        raise FormatError(f"its third bottom, of shape {node.shape}, does not hold prior boxes")
    return _constant(net, name, {})[0].reshape(2, -1, 4)


def _constant(net: Net, name: str, seen: dict[str, Array]) -> Array:
    node = net.graph[name]
    if name in seen:
        return seen[name]
    if isinstance(node.layer, Constant) and node.parameters["value"] in net.store:
        return net.store[node.parameters["value"]].read()
    if not isinstance(node.layer, Concat | _Reshaping):
        raise UnsupportedError("prior boxes that do not come from PriorBox layers")
    reserve(node.shape)
    parts = [_constant(net, source, seen) for source in node.inputs]
    seen[name] = np.concatenate(parts, getattr(node.layer, "axis", 0)).reshape(node.shape)
    return seen[name]


def _preprocessing(transform: Message) -> dict[str, list[float]]:
    """The mean and std with which the net takes its images. Caffe undoes them to draw on one."""
    if not (mean := transform.numbers("mean_value")):
        return {}
    return {"mean": mean, "std": [1 / checks.number("scale", transform.number("scale", 1), 1e-9)]}
