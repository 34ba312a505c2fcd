"""YOLO text: for each image a file with a line for each box, and a data.yaml or a list of names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from timlcy._data.annotation import Annotation
from timlcy._data.classes import as_number
from timlcy._data.export import Boxes, Export, Sample, located, rectangle, sidecar
from timlcy._data.finder import steps
from timlcy._data.readers.class_list import read_classes
from timlcy._data.splits import listed_images
from timlcy._data.tree import Tree, files_under, first_bytes, images_under, split_called, tidy
from timlcy._support.documents import parse_yaml
from timlcy._support.errors import DataError
from timlcy._support.files import read_text
from timlcy._support.log import log

# A class and four numbers. DOTA's lines start so too, and are refused.
_BOX = re.compile(rb"\A(?![^\n]*\.[a-zA-Z]{3})\S+([ \t]+[-+]?[\d.,]+(e-?\d+)?){4}(\s|\Z)")
SIGN = re.compile(_BOX.pattern + rb"|^names ?:", re.MULTILINE)
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_LARGEST_SHARE = 2  # A box may reach over the edge, but anything larger is in pixels.
_BACKGROUND = 0.25  # Ultralytics lets a background have no file, and advises a tenth at most.


def read(tree: Tree, paths: list[str]) -> Export:
    """`paths` are the YAML files that have names, and the text files that start with a box."""
    described = [path for path in paths if not path.lower().endswith(".txt")]
    path = min(described, key=lambda p: (p.count("/"), "data." not in p), default="")
    description = parse_yaml(read_text(path), path, DataError) if path else {}
    lists = [] if path else tree.named(*_NAME_LISTS)
    names = _names(description, path) if path else _listed_names(lists, paths)
    outlines = "kpt_shape" not in description  # Numbers after a pose's box are its points.
    export = Export(Annotation.BOXES, files=[path] if path else lists, names=names)
    listed = list(_listed_images(tree, description, path))
    if texts := _label_files([image for image, _ in listed]):
        for image, split in listed:
            boxes = _boxes(texts[image], names, outlines) if image in texts else None
            export.samples.append(Sample(image, boxes, split))
        export.files, export.background = [path, *texts.values()], _BACKGROUND
        return export

    with_boxes = {text for text in tree.files(".txt") if _BOX.search(first_bytes(text, 256))}
    folders, stems = set(map(os.path.dirname, with_boxes)), {steps(p)[0] for p in tree.images}

    def is_labels(text: str) -> bool:
        signs = os.path.dirname(text) in folders, steps(text[:-4])[0] in stems
        return text in with_boxes or all(signs) or (any(signs) and not first_bytes(text))

    found = list(filter(is_labels, tree.files(".txt")))
    entries = [sidecar(tree, text, _boxes(text, names, outlines)) for text in found]
    splits = dict(listed)
    samples = located(tree, entries, list(splits) or tree.photos())
    export.samples = [s._replace(split=splits.get(s.image, s.split)) for s in samples]
    export.files += found
    return export


def _label_files(images: list[str]) -> dict[str, str]:
    """YOLO's own rule: an image's file is in its place under labels/, or else beside it."""
    by_folder: dict[str, dict[str, str]] = {}
    found = {}
    for image in images:
        if (folder := os.path.dirname(image)) not in by_folder:
            places = [folder, "/labels/".join(f"/{folder}/".rsplit("/images/", 1))[1:]]
            files = (p for k in filter(os.path.isdir, places) for p in files_under(k, deep=False))
            texts = (path for path in files if path.lower().endswith(".txt"))
            by_folder[folder] = {steps(path[:-4])[0]: path for path in texts}
        if text := by_folder[folder].get(steps(image)[0]):
            found[image] = text
    return found


def _names(description: Any, path: str) -> list[str]:
    names = description.get("names") if isinstance(description, dict) else None
    if isinstance(names, dict):
        by_number = {as_number(number): name for number, name in names.items()}
        names = [by_number.get(number) for number in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(n, str) for n in names)):
        raise DataError(
            f"{path}: expected names such as [cat, dog], or `0: cat` and `1: dog` on a line each"
        )
    if as_number(str(description.get("nc", len(names)))) != len(names):
        raise DataError(
            f"{path} has {len(names)} names, but nc is {description['nc']}. Correct it."
        )
    return list(map(tidy, names))


def _listed_names(lists: list[str], paths: list[str]) -> list[str] | None:
    """labelImg writes a list into each folder, and each must number the classes alike."""
    folders = set(map(os.path.dirname, paths))
    beside = {os.path.dirname(p): p for p in reversed(lists) if os.path.dirname(p) in folders}
    found = {p: read_classes(p, headed=False) for p in list(beside.values()) or lists[:1]}
    longest = max(found, key=lambda path: len(found[path]), default="")
    for path, names in found.items():
        if names != found[longest][: len(names)]:
            raise DataError(
                f"{path} and {longest} number the classes differently. Give all labels one "
                "numbering, or save them as PASCAL VOC, which holds the names."
            )
    return found.get(longest)


def _listed_images(tree: Tree, description: dict[str, Any], path: str) -> Iterator[tuple[str, str]]:
    """Each image that the description puts in a split, with that split."""
    for key, given in description.items():
        if not (split := split_called(key)) or given in ("", "null", "None", "~"):
            continue
        for name in map(str, given if isinstance(given, list) else [given]):
            place = _located(name, str(description.get("path", "")), os.path.dirname(path))
            if place:
                images = (
                    images_under(place)
                    if os.path.isdir(place)
                    else listed_images(tree, [place])[place]
                )
                yield from ((image, split) for image in images)
            elif split == "train":
                raise DataError(f"{path} has the training images in {name!r}, which is not there")
            elif split == "val":  # Roboflow names a test split whether or not there is one.
                log.warning("%s has the val images in %r, which is not there", path, name)


def _located(name: str, base: str, folder: str) -> str | None:
    """The longest ending of a path that lies in the folder, since it may be another machine's."""
    whole = name if os.path.isabs(name) else f"{base}/{name}"
    names = [step for step in re.split(r"[/\\]", whole) if step not in ("", ".")]
    near = [os.path.join(folder, *names[k:]) for k in range(len(names)) if ".." not in names[k:]]
    # The last name alone, as "images", may be another split's.
    places = [*near[:-1], os.path.join(folder, base, name).removesuffix("/."), *near[-1:]]
    return next(filter(os.path.exists, places), None)


def _boxes(path: str, names: list[str] | None, outlines: bool) -> Boxes:
    boxes = Boxes()
    for number, line in enumerate(read_text(path).replace(",", ".").splitlines(), 1):
        if not (fields := line.split()):
            continue
        where, label = f"{path}, line {number}", as_number(fields[0])
        try:
            values = list(map(float, fields[1:]))
            x, y, width, height = values[:4]
            if label is None or label < 0:
                raise ValueError
            is_outline = outlines and len(values) > 5 and len(values) % 2 == 0
            box = rectangle(x - width / 2, y - height / 2, width, height)
            boxes.add(label, zip(values[::2], values[1::2]) if is_outline else box, shares=True)
        except ValueError:
            raise DataError(
                f"{where}: expected a box as its class's number, the centre's x and y, the width "
                f"and the height, as in `0 0.5 0.5 0.2 0.3`; got {line[:80]!r}"
            ) from None
        if names and label >= len(names):
            raise DataError(
                f"{where} has the class {label}, but the {len(names)} names are for 0 to "
                f"{len(names) - 1}. Count from 0, or complete the list."
            )
        if max(boxes.rows[-4:]) > _LARGEST_SHARE:
            raise DataError(
                f"{where} seems to be in pixels: {line[:80]!r}. Divide by the picture's width and "
                "height, to get numbers from 0 to 1."
            )
    return boxes
