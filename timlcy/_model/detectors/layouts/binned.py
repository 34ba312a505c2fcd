"""NanoDet and PicoDet, which give each side of a box as logits of a few distances."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from timlcy._model.detectors.box_format import BoxFormat, Columns, Level
from timlcy._model.detectors.outputs import Outputs

Record = Mapping[str, Any]
_USUAL_BINS = 8


def nanodet(outputs: Outputs, record: Record) -> BoxFormat | None:
    """For each stride (cells, classes) and (cells, 4 x bins). NanoDet-Plus joins them all."""
    if len(outputs.shapes) > 1:
        return _binned(outputs, 0.5, -0.5)
    plus = _binned(outputs, 0, 0)
    return plus and plus._replace(stretches=True)


def picodet(outputs: Outputs, record: Record) -> BoxFormat | None:
    """As NanoDet; or decoded, but not yet suppressed: (cells, 4) and (classes, cells)."""
    levels = list(outputs.by_cells().values())
    if len(levels) == 1 and len(levels[0]) == 2:
        boxes, scores = sorted(levels[0], key=lambda m: (m.width != 4, outputs.sigmoids(m)))
        if boxes.width == 4:
            return BoxFormat([Level(scores, boxes)], "corners", outputs.size)
    return _binned(outputs, 0.5, 0) if len(outputs.shapes) > 1 else None


def _binned(outputs: Outputs, offset: float, shift: float) -> BoxFormat | None:
    levels = []
    for cells, matrices in outputs.by_cells().items():
        if not (pair := _scores_and_bins(outputs, matrices)):
            return None
        levels.append(Level(*pair, None, outputs.anchors(outputs.strides[cells], offset, shift)))
    if len({(level.scores.length, level.boxes.length) for level in levels}) != 1:
        return None
    return BoxFormat(levels, "bins", outputs.size)


def _scores_and_bins(outputs: Outputs, level: list[Columns]) -> tuple[Columns, Columns] | None:
    if len(level) == 1:
        (whole,) = level
        classes = outputs.sigmoids(whole) or whole.width - 4 * _USUAL_BINS
        is_map = len(outputs.shapes[whole.output]) == 3
        if classes < 1 or outputs.ends_in_arithmetic(whole) or (is_map and len(outputs.shapes) < 2):
            return None
        level = [whole.part(0, classes), whole.part(classes)]
    elif len(level) == 2:
        level = sorted(
            level, key=lambda m: (not outputs.sigmoids(m), not m.width % 4, m.width == 32)
        )
    fits = len(level) == 2 and level[1].length % 4 == 0 and level[1].length > 4
    return (level[0], level[1]) if fits else None
