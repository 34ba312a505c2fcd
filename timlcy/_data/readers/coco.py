"""COCO JSON: a file for each split, which lists its images, their boxes and the classes."""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from typing import Any

from timlcy._data.classes import as_number
from timlcy._data.export import (
    COUNTED,
    CROWD,
    Annotation,
    Boxes,
    Entry,
    Export,
    expecting,
    located,
    rectangle,
)
from timlcy._data.json_stream import json_entries
from timlcy._data.tree import WHOLE, Tree, tidy
from timlcy._support.errors import DataError
from timlcy._support.log import log

SIGN = re.compile(rb'\A\{.*"(annotations|categories|images|licenses)"\s*:\s*\[', re.DOTALL)
_OF_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info", "labels_")


def read(tree: Tree, paths: list[str]) -> Export:
    chosen = [p for p in paths if not os.path.basename(p).startswith(_OF_OTHER_TASKS)] or paths
    splits = {path: tree.split_of(path) for path in chosen}
    names: dict[str, None] = {}
    entries: list[Entry] = []
    for path, split in splits.items():
        if split != WHOLE or "train" not in splits.values():  # The splits were cut from it.
            with expecting(path, "COCO"):
                entries += _entries(path, split, names)
    samples = located(tree, entries, tree.photos())
    return Export(Annotation.BOXES, samples, chosen, list(names), background=0.5)


def _entries(path: str, split: str, all_names: dict[str, None]) -> list[Entry]:
    """One for each image of a file. Its classes are added to `all_names`."""
    images: dict[int | str, tuple[str, Any]] = {}
    categories, from_label_studio = {}, False
    boxes: dict[int | str, Boxes] = defaultdict(Boxes)
    outlines: dict[int | str, set[int]] = defaultdict(set)  # Places among an image's boxes.
    for key, item in json_entries(path):
        if not isinstance(item, dict):
            continue
        if key == "annotations" and ("bbox" in item or "segmentation" in item):
            image = _id(item["image_id"])
            if item.get("segmentation") and "ignore" in item:  # A key of Label Studio's.
                outlines[image].add(len(boxes[image]))
            _add_box(boxes[image], item)
        elif key == "images" and "file_name" in item:
            size: Any = item.get("width"), item.get("height")
            known = item["file_name"], (float(size[0]), float(size[1])) if all(size) else None
            if images.setdefault(_id(item["id"]), known) != known:
                raise DataError(f"{path} gives two images the id {item['id']}. Export it again.")
        elif key == "categories" and "id" in item:
            categories[int(_id(item["id"]))] = item
        elif key == "info":
            from_label_studio = item.get("contributor") == "Label Studio"
    if boxes and not images:
        raise ValueError("no image has a file_name")
    if not images:
        return []
    if strays := boxes.keys() - images.keys():
        log.warning("Left out the boxes of %d image(s) that %s does not list", len(strays), path)

    names = {k: sys.intern(tidy(str(categories[k]["name"]))) for k in sorted(categories)}
    # Roboflow lists the group of all classes as class 0, and some converters the background.
    groups = {c.get("supercategory") for k, c in categories.items() if k}
    is_group = names.get(0) in {*groups, "_background_", "__background__"} - {None}
    if is_group and not any(0 in found.labels for found in boxes.values()):
        del names[0]
    all_names |= dict.fromkeys(names.values())
    entries = []
    for image, (name, size) in images.items():
        if found := boxes.get(image):
            found.labels = [names[int(label)] for label in found.labels]
            # Label Studio draws on the upright picture, but declares the size that is stored.
            found.size = None if from_label_studio else size
            for place in outlines[image] if from_label_studio and size else ():
                _into_shares(found, place, size)  # It scales outlines by that size, too.
        entries.append(Entry(name, path, found, split))
    return entries


def _id(value: Any) -> int | str:
    """Exports that went through pandas write 2 as 2.0 or "2"."""
    number = value if isinstance(value, int) else as_number(str(value))
    return str(value) if number is None else number


def _add_box(boxes: Boxes, item: dict[str, Any]) -> None:
    if item.get("bbox"):
        left, top, width, height = item["bbox"]
        points = rectangle(left, top, width, height, (item.get("attributes") or {}).get("rotation"))
    else:
        points = [point for line in item["segmentation"] for point in zip(line[::2], line[1::2])]
    # CVAT, which always writes attributes, calls every painted mask a crowd.
    is_crowd = int(item.get("iscrowd") or 0) and "attributes" not in item
    boxes.add(_id(item["category_id"]), points, CROWD if is_crowd else COUNTED)


def _into_shares(boxes: Boxes, place: int, size: Any) -> None:
    boxes.rows[6 * place + 1] = 1
    for edge in range(4):
        boxes.rows[6 * place + 2 + edge] /= size[edge % 2]
