"""KITTI: for each image a text file, with a line of a name and 14 or 15 numbers for each box."""

from __future__ import annotations

import os
import re

from timlcy._data.annotation import Annotation
from timlcy._data.export import Boxes, Export, expecting, located, sidecar
from timlcy._data.tree import Tree, first_bytes, tidy
from timlcy._support.files import read_text

_LINE = r"([^\d\s][^\n]*?)((?: -?[\d.]+(?:e-?\d+)?){14,15}) *"
SIGN = re.compile(rf"\A{_LINE}(\r|\n|\Z)".encode())


def read(tree: Tree, paths: list[str]) -> Export:
    folders, entries = set(map(os.path.dirname, paths)), []
    # An image of nothing has an empty file.
    paths = [
        p for p in tree.files(".txt") if os.path.dirname(p) in folders and not first_bytes(p)
    ] + paths
    for path in paths:
        entries.append(sidecar(tree, path, boxes := Boxes()))
        with expecting(path, "KITTI"):
            for line in filter(str.strip, read_text(path).splitlines()):
                name, numbers = re.findall(f"^{_LINE}$", line)[0]
                left, top, right, bottom = map(float, numbers.split()[3:7])
                if name != "DontCare":
                    boxes.add(tidy(name), [(left, top), (right, bottom)])
    return Export(Annotation.BOXES, located(tree, entries, tree.photos()), paths)
