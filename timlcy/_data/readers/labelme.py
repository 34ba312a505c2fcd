"""LabelMe: a JSON file for each image, with its shapes, or with flags that say its class."""

from __future__ import annotations

import math
import re

from timlcy._data.export import Boxes, Export, boxes_or_tags, expecting, sidecar
from timlcy._data.json_stream import json_entries
from timlcy._data.tree import Tree, tidy

SIGN = re.compile(rb'\A\{.*"(shapes|imageData|imagePath)"\s*:', re.DOTALL)
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def read(tree: Tree, paths: list[str]) -> Export:
    entries = []
    for path in paths:
        boxes, fields = Boxes(), {}
        with expecting(path, "LabelMe"):
            for key, value in json_entries(path):
                if key != "shapes":
                    fields[key] = value
                elif value.get("shape_type") not in _WITHOUT_AREA:
                    points = value["points"]
                    if value.get("shape_type") == "circle":  # Its centre, and a point on it.
                        (x, y), radius = points[0], math.dist(*points)
                        points = [(x - radius, y - radius), (x + radius, y + radius)]
                    if (label := tidy(value["label"])) != "__ignore__":
                        boxes.add(label, points)
            if fields.get("imageWidth") and fields.get("imageHeight"):
                boxes.size = float(fields["imageWidth"]), float(fields["imageHeight"])
            flags = fields.get("flags") or {}
            tags = [name for name, is_set in flags.items() if is_set and name != "__ignore__"]
            entries.append(sidecar(tree, path, (boxes, tags), str(fields.get("imagePath") or "")))
    return boxes_or_tags(tree, entries)
