"""Edge Impulse: bounding_boxes.labels and info.labels, which are JSON."""

from __future__ import annotations

import re
from typing import Any

from timlcy._data.export import Boxes, Entry, Export, boxes_or_tags, expecting, rectangle
from timlcy._data.json_stream import json_entries
from timlcy._data.tree import WHOLE, Tree, split_called, tidy

SIGN = re.compile(rb'\A\{.*"(boundingBoxes|files)"\s*:', re.DOTALL)


def read(tree: Tree, paths: list[str]) -> Export:
    """An export repeats its labels in each folder, and its boxes in both kinds of file."""
    entries, of_boxes = [], []
    for path in paths:
        with expecting(path, "Edge Impulse"):
            for key, item in json_entries(path):
                if key == "boundingBoxes":
                    split = tree.split_of(path)
                    of_boxes += [Entry(k, path, (_boxes(v), ()), split) for k, v in item.items()]
                elif key == "files":
                    label = item.get("label") or {}
                    tags = [label["label"]] if label.get("type") == "label" else []
                    split = split_called(item.get("category", "")) or WHOLE
                    boxes = _boxes(item.get("boundingBoxes") or ())
                    entries.append(Entry(str(item["path"]), path, (boxes, tags), split))
    return boxes_or_tags(tree, of_boxes if any(e.annotation[0] for e in of_boxes) else entries)


def _boxes(things: Any) -> Boxes:
    boxes = Boxes()
    for thing in things:
        corners = rectangle(thing["x"], thing["y"], thing["width"], thing["height"])
        boxes.add(tidy(str(thing["label"])), corners)
    return boxes
