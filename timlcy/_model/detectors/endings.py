"""Graphs that end in their own suppression, which an importer cuts off and describes here.

For example, with SSD's offsets in output 0 and its scores, the background's first, in output 1:

    level = Level(Columns(1, cells, classes).part(1), Columns(0, cells, 4), anchors=priors)
    rules = Suppression(score=0.01, overlap=0.45, most=100, every_class=True)
    adopt_suppression(model, Reading([level], "offsets", size, first_class=1, suppression=rules))

Boxes that are decoded already have the coding "corners" or "centres", and no anchors. If they are
final too, the rules have an overlap of 1, and the level names the column of their `classes`.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from timlcy._model.detectors.listing import Listing
from timlcy._model.detectors.outputs import Outputs
from timlcy._model.detectors.reading import Coding, Columns, Level, Reading, Suppression
from timlcy._support import checks
from timlcy._support.errors import FormatError

FAMILY = "graph"


def settings(reading: Reading, listing: Listing | None) -> dict[str, Any]:
    """The settings of a detector that is read so, as its files keep them.

    With a `listing`, `predict` gives that in place of the graph's outputs.
    """
    (level,) = reading.levels
    record = reading._asdict() | {"suppression": reading.suppression._asdict()}
    del record["levels"]
    columns = {role: c._asdict() for role, c in level._asdict().items() if isinstance(c, Columns)}
    anchors = level.anchors if level.anchors is None else np.asarray(level.anchors, "<f4").tobytes()
    text = anchors and base64.b64encode(anchors).decode()
    whole = {"family": FAMILY, "reading": record, "columns": columns, "anchors": text}
    return whole | ({"listing": listing._asdict()} if listing else {})


def layout(outputs: Outputs, record: Mapping[str, Any]) -> Reading:
    columns: dict[str, Any] = {role: Columns(**its) for role, its in record["columns"].items()}
    level = Level(**columns)
    if record["anchors"]:
        anchors = np.frombuffer(base64.b64decode(record["anchors"]), "<f4")
        level = level._replace(anchors=anchors.reshape(level.boxes.cells, 4))
    reading = Reading([level], **record["reading"])
    rules = Suppression(**record["reading"]["suppression"])
    reading = reading._replace(size=(reading.size[0], reading.size[1]), suppression=rules)
    checks.choice("the coding of boxes", reading.coding, get_args(Coding))
    _check(rules)
    if "listing" in record:
        Listing(**record["listing"]).check(len(outputs.shapes), rules)
    fits = reading.size == outputs.size and all(
        (c.cells, c.cells * c.width) == (level.boxes.cells, math.prod(outputs.shapes[c.output]))
        and c.length
        for c in columns.values()
    )
    if not fits:
        raise FormatError(
            f"its suppression was worked out for other outputs, or for an input of {reading.size}. "
            "Import the original file again."
        )
    return reading


def _check(rules: Suppression) -> None:
    for name in ("score", "overlap"):
        checks.number(f"the suppression's {name}", getattr(rules, name) or 0)
    for name in ("candidates", "most", "candidates_of_a_class", "most_of_a_class"):
        if name.endswith("class") and getattr(rules, name) is None:
            continue
        checks.integer(f"the suppression's {name}", getattr(rules, name))
