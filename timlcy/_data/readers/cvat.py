"""CVAT's own XML: one annotations.xml, for images or for a video's frames."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from timlcy._data.export import Boxes, Entry, Export, boxes_or_tags, expecting, rectangle
from timlcy._data.json_stream import check_export_size
from timlcy._data.tree import Tree, first_bytes, split_named_in, tidy
from timlcy._support import limits
from timlcy._support.errors import DataError
from timlcy._support.files import open_for_reading

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

SIGN = re.compile(rb"<annotations[\s>]")


def read(tree: Tree, paths: list[str]) -> Export:
    entries, names = [], dict[str, None]()
    for path in paths:
        frames: dict[int, Boxes] = defaultdict(Boxes)
        with expecting(path, "CVAT"):
            for element in _top_elements(path):
                if element.tag == "meta":
                    labels = element.findall(".//labels/label")
                    drawn = (label for label in labels if label.findtext("type") != "tag")
                    names |= {tidy(label.findtext("name") or ""): None for label in drawn}
                elif element.tag == "image":
                    entries.append(_image(element, path, tree.split_of(path)))
                elif element.tag == "track":
                    for shape in element.findall("*[@outside='0']"):
                        _add_box(frames[int(shape.attrib["frame"])], element.attrib["label"], shape)
        entries += [Entry(f"frame_{k:06}", path, (boxes, ())) for k, boxes in frames.items()]
    export = boxes_or_tags(tree, entries, list(names) or None)
    # The file lists every image of the task, whether or not anyone has looked at it.
    export.samples = [s._replace(annotation=s.annotation or None) for s in export.samples]
    export.background = 0.5
    return export


def _top_elements(path: str) -> Iterator[Element]:
    """Each child of the root. It is dropped afterwards, so that memory does not follow the file."""
    from xml.etree import ElementTree  # Most data sets have no XML.

    if not re.match(rb"(<\?.*?\?>|<!--.*?-->|\s)*<annotations", first_bytes(path), re.DOTALL):
        raise DataError(f"{path} has a DOCTYPE, whose entities can expand without end. Remove it.")
    with open_for_reading(path) as file:
        check_export_size(path, file)
        depth = held = 0
        try:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if not depth:
                    root = element
                depth, held = (depth + 1, held + 1) if event == "start" else (depth - 1, held)
                if held > limits.XML_MARKS:
                    raise DataError(f"{path} has an entry past the limit of {held - 1} tags")
                if event == "end" and depth == 1:
                    yield element
                    root.clear()
                    held = 0
        except ElementTree.ParseError as error:
            raise DataError(f"{path} is no valid XML: {error}. Export it again.") from None


def _image(image: Element, path: str, split: str) -> Entry:
    size = float(image.get("width", 0)), float(image.get("height", 0))
    boxes = Boxes(size if all(size) else None)
    for shape in image:
        _add_box(boxes, shape.get("label", ""), shape)
    tags = [tag.attrib["label"] for tag in image.findall("tag")]
    # A project's export has a folder for each subset.
    subset = image.get("subset", "")
    name = f"{subset}/{image.attrib['name']}" if subset else image.attrib["name"]
    return Entry(name, path, (boxes, tags), split_named_in(subset) if subset else split)


def _add_box(boxes: Boxes, label: str, shape: Element) -> None:
    """Points, lines and tags have no box."""

    def numbers(names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names.split()]

    label, degrees = tidy(label), shape.get("rotation")
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl ytl xbr ybr")
        boxes.add(label, rectangle(left, top, right - left, bottom - top, degrees))
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx cy rx ry")
        if degrees:  # The box of a turned ellipse reaches as far as both half axes together.
            a, b = (rectangle(0, 0, w, h, degrees, 0)[-1] for w, h in ((across, 0), (0, down)))
            across, down = (abs(complex(*pair)) for pair in zip(a, b))
        boxes.add(label, [(x - across, y - down), (x + across, y + down)])
    elif shape.tag == "mask":
        left, top, width, height = numbers("left top width height")
        boxes.add(label, rectangle(left, top, width, height))
    elif shape.tag == "polygon":
        points = shape.attrib["points"].split(";")
        boxes.add(label, [list(map(float, point.split(","))) for point in points])
