"""Graphs that pick their own boxes. An importer cuts that off, and describes what is left.

For example, with SSD's offsets in output 0 and its scores, the background's first, in output 1:

    level = Level(Columns(1, cells, classes).part(1), Columns(0, cells, 4), anchors=priors)
    rules = Suppression(score=0.01, overlap=0.45, most=100, every_class=True)
    attach(model, described(BoxFormat([level], "offsets", size, first_class=1, suppression=rules)))

Boxes that are decoded already have the coding "corners" or "centres", and no anchors. If they are
final too, the rules have an overlap of 1.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from timlcy._model.detectors.box_format import (
    BoxFormat,
    Coding,
    Columns,
    Level,
    PointFormat,
    Prototypes,
    Suppression,
)
from timlcy._model.detectors.file_outputs import FileOutputs
from timlcy._model.detectors.layouts.yolo import point_width, prototypes_of
from timlcy._model.detectors.outputs import Outputs
from timlcy._model.family_table import EMBEDDED
from timlcy._support import checks
from timlcy._support.errors import FormatError, UnsupportedError

if TYPE_CHECKING:
    from timlcy._model.model import Model


def with_extras(form: BoxFormat, extras: Columns, model: Model) -> BoxFormat:
    """The format, with these further columns of each cell as a mask's weights or as keypoints."""
    outputs, (level,) = Outputs(model.graph, model.store), form.levels
    if (prototypes := prototypes_of(outputs)) and prototypes.maps.width == extras.length:
        return form._replace(levels=[level._replace(mask_weights=extras)], prototypes=prototypes)
    if not (width := point_width(outputs, {}, level.boxes, extras)):
        raise UnsupportedError(
            f"each of its boxes has {extras.length} more number(s), which are neither keypoints "
            "nor a mask's weights. If that is an angle: timlcy does not read rotated boxes."
        )
    levels = [level._replace(points=extras)]
    return form._replace(levels=levels, points=PointFormat(width), normalised_points=None)


def described(form: BoxFormat, file_outputs: FileOutputs | None = None) -> dict[str, Any]:
    """The settings of a detector that is read so, as its files keep them."""
    (level,) = form.levels
    record = form._asdict() | {"suppression": form.suppression._asdict()}
    del record["levels"]
    columns = {role: c._asdict() for role, c in level._asdict().items() if isinstance(c, Columns)}
    anchors = level.anchors if level.anchors is None else np.asarray(level.anchors, "<f4").tobytes()
    text = anchors and base64.b64encode(anchors).decode()
    whole = {"family": EMBEDDED, "format": record, "columns": columns, "anchors": text}
    return whole | ({"file_outputs": file_outputs._asdict()} if file_outputs else {})


def embedded(outputs: Outputs, record: Mapping[str, Any]) -> BoxFormat:
    """The format that `described` recorded, checked."""
    columns: dict[str, Any] = {role: Columns(**its) for role, its in record["columns"].items()}
    level = Level(**columns)
    if record["anchors"]:
        anchors = np.frombuffer(base64.b64decode(record["anchors"]), "<f4")
        level = level._replace(anchors=anchors.reshape(level.boxes.cells, 4))
    form = BoxFormat([level], **record["format"])
    maps = form.prototypes
    form = form._replace(
        size=(form.size[0], form.size[1]),
        suppression=Suppression(**record["format"]["suppression"]),
        points=form.points and PointFormat(*form.points),
        prototypes=maps and Prototypes(Columns(*maps[0]), (maps[1][0], maps[1][1])),
    )
    checks.choice("the coding of boxes", form.coding, get_args(Coding))
    _check(form.suppression)
    fits = form.size == outputs.size and all(
        (c.cells, c.cells * c.width) == (level.boxes.cells, math.prod(outputs.shapes[c.output]))
        and c.length
        for c in columns.values()
    )
    if not fits:
        raise FormatError(
            f"its suppression was worked out for other outputs, or for an input of {form.size}. "
            "Import the original file again."
        )
    return form


def _check(rules: Suppression) -> None:
    for name in ("score", "overlap"):
        checks.number(f"the suppression's {name}", getattr(rules, name) or 0)
    for name in ("candidates", "most", "candidates_of_a_class", "most_of_a_class"):
        if name.endswith("class") and getattr(rules, name) is None:
            continue
        checks.integer(f"the suppression's {name}", getattr(rules, name))
