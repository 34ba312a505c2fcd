"""Telling a data set's format by a few fixed signs, and calling its reader."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from timlcy._data import splits
from timlcy._data.annotation import Annotation
from timlcy._data.classes import as_number, loosely
from timlcy._data.export import Export
from timlcy._data.finder import steps
from timlcy._data.readers import (
    box_table,
    cifar,
    coco,
    create_ml,
    cvat,
    edge_impulse,
    folders,
    idx,
    kitti,
    label_studio,
    label_table,
    labelme,
    masks,
    npz,
    voc,
    yolo,
)
from timlcy._data.readers.class_list import read_classes
from timlcy._data.tree import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    WHOLE,
    Tree,
    files_under,
    first_bytes,
    split_called,
    split_named_in,
)
from timlcy._support.errors import DataError
from timlcy._support.files import unreadable
from timlcy._support.log import log
from timlcy._support.text import listed


class Format(NamedTuple):
    """A labelling tool's format. Its files have one of the suffixes, and start with the sign."""

    suffixes: tuple[str, ...]
    sign: re.Pattern[bytes]
    read: Callable[[Tree, list[str]], Export]


_YOLO = Format((".txt", ".yaml", ".yml"), yolo.SIGN, yolo.read)
_BOX_CSV = Format((".csv",), box_table.CSV_SIGN, box_table.read_csv)
_FORMATS = (
    Format((".txt",), kitti.SIGN, kitti.read),
    _YOLO,
    Format((".json",), labelme.SIGN, labelme.read),
    Format((".json",), coco.SIGN, coco.read),
    Format((".xml",), cvat.SIGN, cvat.read),
    Format((".xml",), voc.SIGN, voc.read),
    Format((".json", ".csv", ".tsv"), label_studio.SIGN, label_studio.read),
    Format((".json",), create_ml.SIGN, create_ml.read),
    Format((".labels",), edge_impulse.SIGN, edge_impulse.read),
    _BOX_CSV,
    Format((".txt",), box_table.TEXT_SIGN, box_table.read_text_lines),
)
# The labels of VIA, Supervisely, Datumaro, SageMaker, language models, MOT and WIDER Face.
_UNREAD = re.compile(
    rb'"(shape_attributes|geometryType|bbox|category_id|label_id|source-ref)"\s*:|<loc_?\d+>'
)
_CLASS_LISTS = (
    "classes.txt",
    "class_names.txt",
    "classes.json",
    "batches.meta.txt",
    "synset_words.txt",
    "synsets.txt",
    "labels.txt",
)
_EXPECTED = (
    "Expected a folder of images for each class (cats/, dogs/), images with a labels.csv, "
    "a labelling tool's export, images/ and masks/, IDX files, CIFAR-10 batches or an .npz file; "
    "these may lie in train/, val/ and test/."
)


class UnlabelledError(DataError):
    """There are images but no labels, which will do for a job that needs none."""


class NoImagesError(DataError):
    """The folder holds no images at all."""


def read(path: str, asked: Annotation | None, has_names: bool) -> Export:
    """Read a folder or a file. `asked` settles what allows two readings.

    With `has_names`, the caller has a list of classes, and none is looked for.
    """
    try:
        os.stat(path)
    except OSError as error:
        raise unreadable(path, error) from error
    if not os.path.isdir(path):
        return _from_file(os.path.normpath(path), asked, has_names)
    tree = Tree(os.path.normpath(path))
    if export := _from_tools(tree, asked, has_names) or _from_layout(tree, asked, has_names):
        return export
    if tree.images:
        raise UnlabelledError(f"{path} holds images, but nothing gives their classes. {_EXPECTED}")
    raise NoImagesError(f"{path} holds no images. {_EXPECTED}")


def _from_file(path: str, asked: Annotation | None, has_names: bool) -> Export:
    folder = os.path.dirname(path) or "."
    path, beside = (
        os.path.join(folder, os.path.basename(path)),
        Tree(folder, files_under(folder, deep=False)),
    )
    export = _from_arrays([path], beside)
    if not export and (found := _files_by_format([path], asked)):
        if os.path.basename(os.path.abspath(folder)).lower() in LABEL_FOLDERS:
            path = os.path.abspath(path)  # Its images lie beside its folder.
            folder = os.path.dirname(os.path.dirname(path))
        export = next(iter(found)).read(tree := Tree(folder), [path])
        if _YOLO in found:
            splits.assign(tree, export)
    elif not export and path.lower().endswith(label_table.SUFFIXES):
        is_named = has_names or bool(_class_lists(beside))
        export = label_table.read(Tree(folder), [path], asked, is_named)
    if not export or not (export.samples or export.arrays):
        raise DataError(f"{path} is no data set, or has no labels. {_EXPECTED}")
    return export if has_names else _with_class_list(export, beside)


def _files_by_format(paths: list[str], asked: Annotation | None) -> dict[Format, list[str]]:
    found = defaultdict(list)
    # Four numbers in a table are measurements if the user says so.
    usable = [f for f in _FORMATS if f is not _BOX_CSV or asked is not Annotation.VALUES]
    for path in paths:
        if formats := [f for f in usable if path.lower().endswith(f.suffixes)]:
            start = first_bytes(path)
            if own := next((f for f in formats if f.sign.search(start)), None):
                found[own].append(path)
    return {own: found[own] for own in usable if own in found}


def _from_tools(tree: Tree, asked: Annotation | None, has_names: bool) -> Export | None:
    """Label maps, boxes or tags, wherever in the tree their files lie."""
    export = maps = masks.read(tree)
    # PASCAL VOC may have both, and its maps are of fewer images.
    if not maps or asked is Annotation.BOXES or (maps.void and asked is not Annotation.MAP):
        exports = list(_exports(tree, asked))
        boxed = [export for export in exports if export.annotation is Annotation.BOXES]
        export = _merged(boxed) if boxed else maps or next(iter(exports), None)
    if not export:
        for path in tree.files(".json", ".jsonl", ".manifest", "/gt/gt.txt", "_bbx_gt.txt"):
            if path.endswith(".txt") or _UNREAD.search(first_bytes(path)):
                raise DataError(
                    f"{path} has boxes or tags in a format that is not read. Export boxes as YOLO, "
                    "PASCAL VOC or COCO, and tags as class folders; or move that file away."
                )
        return None
    has_boxes = export.annotation is Annotation.BOXES
    if has_boxes and asked is not Annotation.BOXES and _is_mostly_class_folders(tree, export):
        if asked is Annotation.CLASS:
            return None
        raise DataError(
            f"{tree.root} has a folder of images for each class, and boxes for a few of them, as "
            f"in {export.files[0]}. For a classifier, pass --task classes. For a detector, move "
            "the images that have boxes to a folder of their own."
        )
    splits.assign(tree, export)
    return export if has_names else _with_class_list(export, tree, deep=True)


def _exports(tree: Tree, asked: Annotation | None) -> Iterator[Export]:
    for own, paths in _files_by_format(tree.others, asked).items():
        export = own.read(tree, paths)
        if labelled := sum(bool(sample.annotation) for sample in export.samples):
            yield export
            # Beside a data.yaml whose images are labelled, other formats are what it was made from.
            if own is _YOLO and export.background and 2 * labelled > len(export.samples):
                return


def _merged(exports: list[Export]) -> Export:
    """The format that labels the most images, with those that only another format labels."""

    def labelled(export: Export) -> set[str]:
        return {steps(s.image)[0] for s in export.samples if s.annotation is not None}

    main, *others = sorted(exports, key=lambda e: -len(labelled(e))) if exports[1:] else exports
    for other in others:
        if not (extra := labelled(other) - labelled(main)):
            continue
        added = [
            s for s in other.samples if steps(s.image)[0] in extra and s.annotation is not None
        ]
        for export, samples in ((main, main.samples), (other, added)):
            for boxes in filter(None, (sample.annotation for sample in samples)):
                if not export.names and isinstance(boxes.labels[0], int):
                    raise DataError(
                        f"{main.files[-1]} and {other.files[-1]} have boxes in two formats, and no "
                        "classes.txt names the numbers in one. Add it, or save all in one format."
                    )
                names = export.names or []
                boxes.labels = [names[k] if isinstance(k, int) else k for k in boxes.labels]
        images = {sample.image for sample in added}
        main.samples = [s for s in main.samples if s.image not in images] + added
        main.names, main.files = None, main.files + other.files
    return main


def _is_mostly_class_folders(tree: Tree, export: Export) -> bool:
    """Whether under half of the images have boxes, in folders that could be their classes."""
    inner = {name: folder for name, folder in tree.subfolders().items() if folder.images}
    is_plain = not any(
        name.lower() in IMAGE_FOLDERS or split_named_in(name) != WHOLE for name in inner
    )
    return is_plain and len(inner) > 1 and 2 * len(export.samples) < len(tree.images)


def _from_layout(tree: Tree, asked: Annotation | None, has_names: bool) -> Export | None:
    """Arrays, a table or class folders: in this folder, in its splits or in its only folder."""
    subfolders = tree.subfolders()
    inner = {name: folder for name, folder in subfolders.items() if folder.images}
    named = _split_folders(inner or subfolders)
    # Beside images, an archive is more likely a cache than the data.
    export = None if inner or tree.images else _from_arrays(tree.files("", deep=False), tree)
    if not export and (tables := label_table.candidates(tree, only_usual=len(inner) > 1)):
        export = label_table.read(tree, tables, asked, has_names or bool(_class_lists(tree)))
        if export and len(inner) > 1 and not named:
            label_table.check_metadata(export)
        elif not export and len(inner) < 2 and split_called(os.path.basename(tree.root)) != "test":
            raise DataError(
                f"{tables[0]} has no labels, or names no image in {tree.root}. "
                "Expected rows such as `cat1.jpg,cat` or `cat1.jpg 0`."
            )
    if not export and named:
        export = _from_splits(named, inner, asked, has_names)
    if not export and len(inner) > 1 and len(named) < len(inner):
        export = folders.read(inner)
        if loose := tree.loose_images():
            log.warning(
                "Left out %d image(s) in no class's folder: %s", len(loose), listed(loose, 3)
            )
    export = export or _from_arrays(tree.files("", deep=False), tree)
    if not export and len(only := inner or subfolders) == 1:  # As archives unpack.
        export = _from_layout(next(iter(only.values())), asked, has_names)
    is_one_class = len(inner) == 1 and next(iter(inner)).lower() not in IMAGE_FOLDERS
    if not export and is_one_class and not (named or tree.loose_images()):
        export = folders.read(inner)
    return export and (export if has_names else _with_class_list(export, tree))


def _split_folders(inner: dict[str, Tree]) -> dict[str, Tree]:
    """Folders such as train/, or seg_train/ if it holds classes. test_tube/ is a class itself."""
    exact = {split: folder for name, folder in inner.items() if (split := split_called(name))}
    named = {split_named_in(name): tree for name, tree in inner.items() if not tree.loose_images()}
    named = {split: folder for split, folder in named.items() if split != WHOLE} | exact
    return named if "train" in named and len(named) > 1 else exact


def _from_splits(
    named: dict[str, Tree], inner: dict[str, Tree], asked: Annotation | None, has_names: bool
) -> Export | None:
    found: dict[str, Export] = {}
    for split in sorted(named, key=lambda split: split != "train"):
        export = _from_layout(named[split], asked, has_names)
        if export and not _is_unlabelled(export, found.get("train")):
            found[split] = export
            asked = asked or (None if export.annotation is Annotation.CLASS else export.annotation)
    if not found:
        return None  # "train" may be a class among others, such as "bus" and "car".
    first = next(iter(found.values()))
    whole = Export(first.annotation, names=first.names, verbatim=first.verbatim)
    for split, export in found.items():
        if export.annotation is not first.annotation or bool(export.arrays) != bool(first.arrays):
            raise DataError(f"{named[split].root} has another kind of labels than the other splits")
        if export.names and whole.names and export.names != whole.names:
            if export.annotation is Annotation.LABELS:
                whole.names = list(dict.fromkeys(whole.names + export.names))
            elif not export.verbatim and any(map(str.__ne__, export.names, whole.names)):
                raise DataError(
                    f"{export.files[-1]} and {first.files[-1]} have different lists of classes or "
                    "of columns. Keep one for both."
                )
        whole.samples += [sample._replace(split=split) for sample in export.samples]
        whole.files += export.files
        if export.arrays:
            whole.arrays[split] = export.arrays.get(split) or next(iter(export.arrays.values()))
    for name, folder in inner.items():
        if name.lower() == "ground_truth":
            whole.defect_masks = folders.defect_masks(folder, whole.samples)
        elif not any(folder is named[split] for split in found):
            reason = "holds no labelled images" if folder in named.values() else "is no split"
            log.warning("Left out %s, which %s", folder.root, reason)
    return whole


def _is_unlabelled(export: Export, train: Export | None) -> bool:
    """Whether a split has all its images in one folder that is no class, such as test/new/."""
    names = {sample.annotation for sample in export.samples} if export.verbatim else set()
    if len(names) != 1 or not isinstance(name := names.pop(), str):
        return False
    known = {loosely(str(sample.annotation)) for sample in train.samples} if train else set()
    return len(known) > 1 and loosely(name) not in known and as_number(name) is None


def _from_arrays(paths: list[str], beside: Tree) -> Export | None:
    if chosen := list(filter(idx.is_images, paths)):
        return idx.read(chosen, beside.files("", deep=False))
    if chosen := list(filter(cifar.is_batch, paths)):
        return cifar.read(chosen)
    if chosen := [path for path in paths if path.lower().endswith(".npz")]:
        return npz.read(chosen)
    return None


def _class_lists(tree: Tree, deep: bool = False) -> list[str]:
    """A labels.txt that names images is a table of labels, and no list of classes."""
    paths = tree.named(*_CLASS_LISTS, deep=deep)
    return [path for path in paths if not label_table.lists_images(path, True)]


def _with_class_list(export: Export, tree: Tree, deep: bool = False) -> Export:
    has_classes = export.annotation not in (Annotation.BOXES, Annotation.VALUES)
    if has_classes and not export.names and (paths := _class_lists(tree, deep)):
        export.names = read_classes(paths[0], export.texts())
        export.files = [*export.files, paths[0]]
    return export
