"""Create ML's JSON, which labelImg and Roboflow write: a list of images with their boxes."""

from __future__ import annotations

import re

from timlcy._data.annotation import Annotation
from timlcy._data.export import Boxes, Entry, Export, expecting, located, rectangle
from timlcy._data.json_stream import json_entries
from timlcy._data.tree import Tree, tidy

SIGN = re.compile(rb'\A\[.*"annotations?"\s*:\s*\[\s*(\]|\{[^{}]*"coordinates")', re.DOTALL)


def read(tree: Tree, paths: list[str]) -> Export:
    entries = []
    for path in paths:
        with expecting(path, "Create ML"):
            for _, image in json_entries(path):
                boxes = Boxes()
                for thing in image["annotations" if "annotations" in image else "annotation"]:
                    x, y, w, h = (thing["coordinates"][k] for k in ("x", "y", "width", "height"))
                    boxes.add(tidy(thing["label"]), rectangle(x - w / 2, y - h / 2, w, h))
                entries.append(
                    Entry(str(image.get("image") or image["imagefilename"]), path, boxes)
                )
    return Export(Annotation.BOXES, located(tree, entries, tree.photos()), paths)
