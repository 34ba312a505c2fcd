"""Boxes in a table: a CSV with a row for each box, or Keras's text with a line for each image."""

from __future__ import annotations

import re
from collections import defaultdict

from timlcy._data.annotation import Annotation
from timlcy._data.classes import as_real
from timlcy._data.export import Boxes, Entry, Export, expecting, located
from timlcy._data.readers.class_list import read_classes
from timlcy._data.tables import read_table
from timlcy._data.tree import IMAGE_SUFFIX, WHOLE, Tree, split_named_in
from timlcy._support.errors import DataError
from timlcy._support.files import read_text

_IMAGE = IMAGE_SUFFIX.encode()
# Headings that speak of boxes, or RetinaNet's rows of a path, four corners and a class.
CSV_SIGN = re.compile(
    rb"(^|[,;\t|])[ \"]*(x_?min|bbox\w*|x1\W+y1|left\W+top|x\W+y\W+w(idth)?\W+h(eight)?|x_?center)"
    rb"[ \"]*([,;\t|\r]|$)|\A[^\n]*%b(,[\d.-]*){4},[^,\n]*[a-z][^,\n]*$" % _IMAGE,
    re.IGNORECASE | re.MULTILINE,
)
TEXT_SIGN = re.compile(rb"%b ([\d.-]+,){4}\d+(\s|$)" % _IMAGE, re.IGNORECASE)
_CORNERS = (
    ("xmin", "x1", "left"),
    ("ymin", "y1", "top"),
    ("xmax", "x2", "right"),
    ("ymax", "y2", "bottom"),
)
_CLASSES = ("class", "classname", "label", "labelname", "category", "name")


def read_csv(tree: Tree, paths: list[str]) -> Export:
    entries = []
    for path in paths:
        table, images = read_table(path, tree), defaultdict[tuple[str, str], Boxes](Boxes)
        headings = [heading.lower().replace("_", "") for heading in table.headings]
        headings = headings or ["", "x1", "y1", "x2", "y2", "class"]
        wanted = (*_CORNERS, _CLASSES, ("width",), ("height",))
        columns = [next((headings.index(h) for h in hs if h in headings), None) for hs in wanted]
        if None in columns[:5] or not table.text:
            raise DataError(
                f"{path} seems to hold boxes, but names no image here, or lacks one of the columns "
                "class, xmin, ymin, xmax and ymax. If these are measurements, pass --task values."
            )
        for row in table.rows():
            *corners, label, width, height = ("" if c is None else row(c) for c in columns)
            boxes = images[row(table.image_column), table.split_of(row)]
            if (across := as_real(width)) and (down := as_real(height)):
                boxes.size = across, down
            if any(corners):  # A row without them stands for a picture of nothing.
                with expecting(f"{path}, line {row.line},", "box"):
                    left, top, right, bottom = (float(c.replace(",", ".")) for c in corners)
                    if not label:
                        raise ValueError("the class is empty")
                    boxes.add(label, [(left, top), (right, bottom)])
        entries += [Entry(name, path, boxes, split) for (name, split), boxes in images.items()]
    if any(entry.split == "train" for entry in entries):  # The splits were cut from the rest.
        entries = [entry for entry in entries if entry.split != WHOLE]
    return Export(Annotation.BOXES, located(tree, entries, tree.photos()), paths)


def read_text_lines(tree: Tree, paths: list[str]) -> Export:
    """Each line is an image's name, and then `left,top,right,bottom,class` for each box."""
    entries, lists = [], tree.named("_classes.txt", "classes.txt")[:1]
    for path in paths:
        with expecting(path, "Keras YOLO"):
            for line in filter(str.strip, read_text(path).splitlines()):
                name, *things = re.split(r" (?=[\d.-]+,)", line.strip())
                entries.append(Entry(name, path, boxes := Boxes(), split_named_in(path)))
                for thing in things:
                    left, top, right, bottom, label = map(float, thing.split(","))
                    boxes.add(int(label), [(left, top), (right, bottom)])
    names = read_classes(lists[0], headed=False) if lists else None
    return Export(Annotation.BOXES, located(tree, entries, tree.photos()), paths + lists, names)
