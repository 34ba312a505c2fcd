"""Label maps: in a folder beside that of the images, or beside each image as NAME_mask.png."""

from __future__ import annotations

import os
import re

from timlcy._data.annotation import Annotation
from timlcy._data.export import Export, Sample, located, sidecar
from timlcy._data.label_maps import VOID
from timlcy._data.readers.class_list import read_classes
from timlcy._data.tree import IMAGE_FOLDERS, LABEL_FOLDERS, Tree, tidy
from timlcy._support.errors import DataError
from timlcy._support.files import read_text

_VOC_FOLDERS = {"segmentationclass", "segmentationclasspng"}
_SUFFIX = re.compile(r"_mask$", re.IGNORECASE)
_NO_CLASSES = re.compile(r"_gtFine_(?!labelIds)")  # Cityscapes' other maps of each image.
# CVAT's lists of colours: "cat:255,0,0::" for PASCAL VOC, and "255 0 0 cat" for CamVid.
_COLOURED = re.compile(
    r"(?P<a>[^#].*?):(?P<x>\d+,\d+,\d+):.*|(?P<y>\d+\s+\d+\s+\d+)\s+(?P<b>.+)",
)


def read(tree: Tree) -> Export | None:
    maps, photos = _in_folders(tree) or _beside_images(tree)
    if not maps:
        return None
    entries = [sidecar(tree, path, path) for path in maps]
    bare = (_SUFFIX.sub("", e.name).replace("_gtFine_labelIds", "_leftImg8bit") for e in entries)
    entries = [entry._replace(other_name=name) for entry, name in zip(entries, bare)]
    export = Export(Annotation.MAP, located(tree, entries, photos))
    paired = {sample.image for sample in export.samples}
    export.samples += [Sample(path, None) for path in photos if path not in paired]
    if any(f"/{name}/" in maps[0].lower() for name in _VOC_FOLDERS):
        export.void = VOID
    if lists := tree.named("_classes.csv"):  # Roboflow's "Pixel Value, Class".
        export.files, export.names = lists, read_classes(lists[0])
    elif lists := tree.named("labelmap.txt", "label_colors.txt")[:1]:
        export.files = lists
        export.names, export.colours = _colours(lists[0])
    return export


def _in_folders(tree: Tree) -> tuple[list[str], list[str]] | None:
    """The maps and the photos of sibling folders, as images/ and masks/, or val/ and valannot/."""
    folders: dict[str, dict[str, list[str]]] = {}  # By parent, then by name: all images below.
    for path in tree.images:
        names = tree.relative(path).lower().split("/")
        for depth, name in enumerate(names[:-1]):
            folders.setdefault("/".join(names[:depth]), {}).setdefault(name, []).append(path)
    maps, photos = list[str](), list[str]()
    for siblings in folders.values():
        pairs = [(name, name[:-5]) for name in siblings if name.endswith("annot")]
        kinds = LABEL_FOLDERS | _VOC_FOLDERS, IMAGE_FOLDERS
        pairs += zip(*(sorted(kind & siblings.keys())[:1] for kind in kinds))
        for of_maps, of_photos in pairs:
            if of_photos in siblings:
                maps += (path for path in siblings[of_maps] if not _NO_CLASSES.search(path))
                photos += siblings[of_photos]
    return (maps, photos) if maps else None


def _beside_images(tree: Tree) -> tuple[list[str], list[str]]:
    starts = {path: os.path.splitext(path)[0] for path in tree.images}
    photos = {start for start in starts.values() if not _SUFFIX.search(start)}
    maps = [p for p, start in starts.items() if start not in photos and start[:-5] in photos]
    maps = [path for path in maps if path.lower().endswith(".png")]
    if 4 * len(maps) < len(photos):  # A class may have both a face.jpg and a face_mask.jpg.
        return [], []
    return maps, [path for path, start in starts.items() if start in photos]


def _colours(path: str) -> tuple[list[str], dict[tuple[int, ...], int] | None]:
    """The classes of a list, and the number of each colour if it gives them."""
    lines = [line for line in map(_COLOURED.fullmatch, read_text(path).splitlines()) if line]
    if not lines:
        return [name.removesuffix(":::") for name in read_classes(path)], None
    colours = [tuple(map(int, re.findall(r"\d+", line["x"] or line["y"]))) for line in lines]
    if len(set(colours)) < len(colours):
        raise DataError(
            f"{path} gives two classes one colour. Give each its own, and export again."
        )
    names = [tidy(line["a"] or line["b"]) for line in lines]
    return names, {colour: number for number, colour in enumerate(colours)}
