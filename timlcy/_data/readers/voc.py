"""PASCAL VOC: an XML file for each image, beside it or in a folder such as Annotations."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING

from timlcy._data.export import (
    COUNTED,
    DIFFICULT,
    Annotation,
    Boxes,
    Export,
    expecting,
    located,
    rectangle,
    sidecar,
)
from timlcy._data.tree import Tree, tidy
from timlcy._support.documents import parse_xml, read_bytes
from timlcy._support.errors import DataError

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

SIGN = re.compile(rb"<annotation[\s>]")


def read(tree: Tree, paths: list[str]) -> Export:
    entries = []
    for path in paths:
        root = parse_xml(read_bytes(path, DataError), path, DataError)
        with expecting(path, "PASCAL VOC"):
            width, height = (_number(root, f"size/{side}", "0") for side in ("width", "height"))
            boxes = Boxes((width, height) if width > 0 and height > 0 else None)
            for thing in root.findall("object"):
                _add_box(boxes, thing, path)
        # People rename both files, and the name inside stays as it was.
        entries.append(sidecar(tree, path, boxes, _text(root, "filename")))
    return Export(Annotation.BOXES, located(tree, entries, tree.photos()), paths)


def _add_box(boxes: Boxes, thing: Element, path: str) -> None:
    name, outline = sys.intern(_text(thing, "name")), thing.findall("polygon/pt")
    if not name or (thing.find("bndbox") is None and not outline):
        raise DataError(
            f"{path}: each object needs a name, and a bndbox with xmin, ymin, xmax and ymax. "
            "Correct or remove it."
        )
    if thing.find("bndbox") is None:  # The XML of the web LabelMe, which CVAT exports too.
        boxes.add(name, [(_number(point, "x"), _number(point, "y")) for point in outline])
        return
    left, top, right, bottom = (
        _number(thing, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")
    )
    degrees = _number(thing, "attributes/attribute[name='rotation']/value", "0")
    kind = DIFFICULT if _text(thing, "difficult").lower() in ("1", "true") else COUNTED
    boxes.add(name, rectangle(left, top, right - left, bottom - top, degrees), kind)


def _text(element: Element, path: str) -> str:
    return tidy(element.findtext(path) or "")


def _number(element: Element, path: str, default: str = "") -> float:
    return float((_text(element, path) or default).replace(",", "."))
