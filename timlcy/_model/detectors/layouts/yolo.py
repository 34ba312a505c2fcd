"""YOLOv5, YOLOX, and YOLOv8 and its successors, with their keypoints and masks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from timlcy._model.detectors.box_format import (
    BoxFormat,
    Coding,
    Columns,
    Level,
    PointFormat,
    Prototypes,
)
from timlcy._model.detectors.conventions import follow_boxes
from timlcy._model.detectors.outputs import Outputs
from timlcy._support.types import Array

Record = Mapping[str, Any]
_FEWEST_CELLS = 2  # A classifier's scores are a matrix of one row.
_BINS = 4 * 16  # The columns of a box that is not yet decoded.
_NANODET_BINS = 4 * 8
_POINTS_FROM_BINS, _POINTS_FROM_SIDES = (2, -0.5), (1, 0)  # Gain and shift, before and in YOLO26.


def prototypes_of(outputs: Outputs) -> Prototypes | None:
    """The masks' prototypes are the finest map, which is unlike the outputs of any other stride."""
    matrices = outputs.matrices()
    maps = sorted((m for m in matrices if outputs.is_map(m)), key=lambda m: -m.cells)
    if not maps or len(matrices) < 2 or sum(m.cells == maps[0].cells for m in matrices) > 1:
        return None
    if len(maps) == len(matrices) and len({m.width for m in maps}) == 1:
        return None
    return Prototypes(maps[0], outputs.grid(outputs.strides[maps[0].cells][0]))


def _lone_list(outputs: Outputs, prototypes: Prototypes | None) -> Columns | None:
    """The one output that lists all cells. Older exports also give each stride's raw maps."""
    places = [
        index
        for index, shape in enumerate(outputs.shapes)
        if len(shape) != 4 and not (prototypes and index == prototypes.maps.output)
    ]
    shape = outputs.shapes[places[0]] if len(places) == 1 else ()
    return Columns(places[0], *shape) if len(shape) == 2 and min(shape) >= _FEWEST_CELLS else None


def _with_objectness(whole: Columns, classes: int, anchors: Array | None = None) -> Level:
    return Level(whole.part(5, 5 + classes), whole.part(0, 4), whole.part(4, 5), anchors)


def _has_three_anchors(outputs: Outputs, cells: int) -> bool:
    return cells % 3 == 0 and cells // 3 in outputs.strides and cells not in outputs.strides


def _is_decoded_without_exp(outputs: Outputs, whole: Columns) -> bool:
    return outputs.ends_in_arithmetic(whole) and not outputs.ends_in("exp", whole)


def yolov5(outputs: Outputs, record: Record) -> BoxFormat | None:
    """(3 x cells, 5 + classes), decoded. Any weights of masks follow."""
    prototypes = prototypes_of(outputs)
    if not (whole := _lone_list(outputs, prototypes)):
        return None
    masks = prototypes.maps.width if prototypes else 0
    classes = record.get("classes", whole.width - 5 - masks)
    if whole.cells in outputs.strides:  # Only one anchor, unless it is YOLOX's.
        fits = _is_decoded_without_exp(outputs, whole)
    else:
        fits = _has_three_anchors(outputs, whole.cells) or whole.cells > whole.width
    if not (fits and 0 < classes <= whole.width - 5 - masks):
        return None
    level = _with_objectness(whole, classes)
    level = level._replace(mask_weights=whole.part(-masks) if masks else None)
    return BoxFormat([level], "centres", outputs.size, normalised=None, prototypes=prototypes)


def yolox(outputs: Outputs, record: Record) -> BoxFormat | None:
    """(cells, 5 + classes). The graph decodes the boxes only if it was exported so."""
    if len(matrices := outputs.matrices()) != 1 or len(outputs.shapes) != 1:
        return None
    (whole,) = matrices
    if whole.cells not in outputs.strides or whole.width < 6 or len(outputs.shapes[0]) != 2:
        return None
    if outputs.ends_in("exp", whole):
        return BoxFormat([_with_objectness(whole, whole.width - 5)], "centres", outputs.size)
    if whole.cells_last and outputs.ends_in_arithmetic(whole):
        return None
    if outputs.sigmoids(whole) == whole.width - _NANODET_BINS:  # NanoDet-Plus.
        return None
    level = _with_objectness(whole, whole.width - 5, outputs.anchors(outputs.strides[whole.cells]))
    return BoxFormat([level], "offsets", outputs.size)


def yolov8(outputs: Outputs, record: Record) -> BoxFormat | None:
    """For each cell a box and the classes' scores, in one output or in several."""
    return _anchor_free(outputs, record, "masks" if prototypes_of(outputs) else None)


def yolov8_pose(outputs: Outputs, record: Record) -> BoxFormat | None:
    """As YOLOv8, and then x, y and perhaps a score for each keypoint."""
    return None if prototypes_of(outputs) else _anchor_free(outputs, record, "points")


def yolov8_seg(outputs: Outputs, record: Record) -> BoxFormat | None:
    """As YOLOv8, and then a weight for each map of one more output, the prototypes."""
    return _anchor_free(outputs, record, "masks") if prototypes_of(outputs) else None


class _Head(NamedTuple):
    """The columns of one level."""

    boxes: Columns
    scores: Columns
    rest: Columns | None  # Keypoints, or weights of masks.


def _anchor_free(
    outputs: Outputs, record: Record, extra: Literal["points", "masks"] | None
) -> BoxFormat | None:
    prototypes = prototypes_of(outputs)
    masks = prototypes.maps.width if prototypes else 0
    groups = _groups(outputs, prototypes)
    heads = [_head(outputs, record, blocks, masks, extra == "points") for blocks in groups]
    whole = [head for head in heads if head]
    kinds = {(h.boxes.length, h.scores.length, h.rest and h.rest.length) for h in whole}
    if len(whole) < len(heads) or len(kinds) != 1:
        return None
    boxes, scores, rest = whole[0]
    # Metadata that counts the classes vouches for columns of which it says no more.
    if (extra and not rest) or (rest and not extra and "classes" not in record):
        return None
    if (rest and masks and rest.length != masks) or outputs.ends_in("cos", scores):
        return None  # A cosine turns a rotated box, which would be wrong without its angle.
    coding = _coding(outputs, record, boxes)
    is_decoded = coding in ("corners", "centres")
    levels = [
        Level(
            head.scores,
            head.boxes,
            anchors=None if is_decoded else outputs.anchors(outputs.strides[head.boxes.cells], 0.5),
            points=head.rest if extra == "points" else None,
            mask_weights=head.rest if masks else None,
        )
        for head in whole
    ]
    form = BoxFormat(levels, coding, outputs.size, None if is_decoded else False)
    if not (rest and extra == "points"):
        return form._replace(prototypes=prototypes)
    if not (width := point_width(outputs, record, boxes, rest)):
        return None
    if is_decoded:
        return form._replace(points=PointFormat(width), normalised_points=None)
    steps = _POINTS_FROM_BINS if coding == "bins" else _POINTS_FROM_SIDES
    return form._replace(points=PointFormat(width, *steps))


def _groups(outputs: Outputs, prototypes: Prototypes | None) -> list[list[Columns]]:
    """The outputs of each stride, or of all strides together, but for the prototypes."""
    if whole := _lone_list(outputs, prototypes):
        if whole.cells in outputs.strides and whole.cells > whole.width:
            return [[whole]] if _is_decoded_without_exp(outputs, whole) else []
        whole = whole.transposed()
        is_grid = whole.cells in outputs.strides and not _has_three_anchors(outputs, whole.width)
        return [[whole]] if is_grid or whole.cells > whole.width else []
    groups = [g for g in outputs.by_cells().values() if not prototypes or g != [prototypes.maps]]
    return groups if sum(map(len, groups)) > 1 else []


def _head(
    outputs: Outputs, record: Record, blocks: list[Columns], masks: int, has_points: bool
) -> _Head | None:
    """Tell apart the outputs of one level, and cut those that join several roles."""
    classes, others = record.get("classes"), sorted(blocks, key=lambda m: m.width == masks)
    alone = [m for m in others if m.width in (4, _BINS) and len(blocks) > 1]
    if alone:
        boxes = min(alone, key=lambda m: (outputs.sigmoids(m) == m.width, -m.width))
        others.remove(boxes)
        if not has_points:  # Rockchip's exports add the sum of the scores, which says nothing new.
            others = [m for m in others if m is others[0] or m.width > 1]
        others.sort(key=lambda m: (m.width != classes, outputs.sigmoids(m) != m.width))
        if has_points and not classes:
            others.sort(key=lambda m: m.width)
    else:
        joined = others.pop(0)
        is_bare = outputs.is_map(joined) and not outputs.ends_in_arithmetic(joined)
        is_raw = joined.cells in outputs.strides and (is_bare or outputs.is_raw(joined))
        boxes = joined.part(0, _BINS if is_raw else 4)
        others.insert(0, joined.part(boxes.length))
    if len(others) != 1:
        fits = len(others) == 2 and others[0].length == (classes or others[0].length) > 0
        return _Head(boxes, *others) if fits else None
    (rest,) = others
    classes = classes or _class_count(outputs, boxes, rest, masks, has_points)
    if not 0 < classes <= rest.length:
        return None
    return _Head(
        boxes, rest.part(0, classes), rest.part(classes) if classes < rest.length else None
    )


def _class_count(
    outputs: Outputs, boxes: Columns, rest: Columns, masks: int, has_points: bool
) -> int:
    """How many of the columns that follow the box are scores. 0 if the graph does not show it."""
    if has_points and boxes.length == _BINS:
        return 1  # Raw maps do not show it, and nearly every model of poses has one class.
    positions = _are_positions(outputs, boxes, rest) if boxes.length == 4 else np.zeros(1, bool)
    if has_points:
        return int(positions.argmax()) if positions.any() else 0
    classes = rest.length - masks
    return 0 if positions[:classes].any() or 0 < outputs.sigmoids(rest) < classes else classes


def _are_positions(outputs: Outputs, boxes: Columns, others: Columns) -> Array:
    blank = outputs.blank(others)
    is_in_pixels = (blank.max(0) > 2) & (
        blank.mean(0) > 0
    )  # A detector's logits are mostly below 0.
    return np.asarray(follow_boxes(outputs, boxes, others) | is_in_pixels)


def point_width(outputs: Outputs, record: Record, boxes: Columns, points: Columns) -> int:
    """3 if each keypoint has a score, 2 if it has none, and 0 if the columns fit neither."""
    if width := record.get("point_width"):
        return int(width) if width in (2, 3) and points.length % width == 0 else 0
    fitting = [width for width in (3, 2) if points.length % width == 0]
    if len(fitting) == 2 and boxes.length == 4 and _are_positions(outputs, boxes, points)[2]:
        return 2
    return fitting[0] if fitting else 0


def _coding(outputs: Outputs, record: Record, boxes: Columns) -> Coding:
    if boxes.length == _BINS:
        return "bins"
    if boxes.width == 4 and boxes.cells in outputs.strides and outputs.is_raw(boxes):
        return "sides"
    # A right or a bottom edge moves with its cell, and a width or a height does not.
    if record.get("coding") in ("corners", "centres"):
        return "corners" if record["coding"] == "corners" else "centres"
    return "corners" if follow_boxes(outputs, boxes, boxes.part(2)).all() else "centres"
