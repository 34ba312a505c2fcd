"""Putting the samples of any format into train, val and test."""

from __future__ import annotations

import os
from collections import defaultdict

from timlcy._data.annotation import Annotation
from timlcy._data.export import Boxes, Export, Sample
from timlcy._data.finder import Finder
from timlcy._data.tree import WHOLE, Tree, folder_name, split_called, stem
from timlcy._support.errors import DataError
from timlcy._support.files import read_text
from timlcy._support.log import log
from timlcy._support.text import listed


def assign(tree: Tree, export: Export) -> None:
    """Give a split to samples that lack one: by lists such as train.txt, or else by folder."""
    known = {sample.image for sample in export.samples}
    folders = set(map(os.path.dirname, known))
    if export.annotation is Annotation.BOXES and not export.background:
        # Images beside the labelled ones are waiting for their labels.
        waiting = (p for p in tree.photos() if p not in known and os.path.dirname(p) in folders)
        export.samples += [Sample(path, None) for path in waiting]
    if any(sample.split != WHOLE for sample in export.samples):
        return
    lists = _lists(tree, "segmentation" if export.annotation is Annotation.MAP else "main")
    images = listed_images(tree, list(lists.values()), [s.image for s in export.samples])
    by_image = {sample.image: sample for sample in export.samples}
    chosen = [
        by_image[p]._replace(split=k)
        for k, path in lists.items()
        for p in images[path]
        if p in by_image
    ]
    if chosen:
        if rest := known.difference(sample.image for sample in chosen):
            log.warning(
                "Left out %d image(s) that %s do not list", len(rest), listed(lists.values())
            )
        export.samples, export.files = chosen, [*export.files, *lists.values()]
    else:
        export.samples = [
            s._replace(split=tree.split_of(os.path.dirname(s.image) + "/")) for s in export.samples
        ]


def _lists(tree: Tree, voc_folder: str) -> dict[str, str]:
    """By split: the lists in PASCAL VOC's ImageSets/Main or the like, or else the shallowest."""
    paths = [p for p in tree.files(".txt") if split_called(stem(p)) or stem(p) == "trainval"]
    paths.sort(key=lambda path: (folder_name(path) != voc_folder, path.count("/")))
    by_name = {stem(p): p for p in paths if os.path.dirname(p) == os.path.dirname(paths[0])}
    lists = {split: path for name, path in by_name.items() if (split := split_called(name))}
    return {"train": by_name["trainval"]} | lists if "trainval" in by_name else lists


def listed_images(
    tree: Tree, paths: list[str], images: list[str] | None = None
) -> dict[str, list[str]]:
    """For each list of names, one a line, the images that are there."""
    names = {p: [*filter(None, map(str.strip, read_text(p).splitlines()))] for p in paths}
    finder = Finder(tree, (name for some in names.values() for name in some), images)
    found = {}
    for path, some in names.items():
        pairs = {name: finder.find(name, path, split_called(stem(path)) or WHOLE) for name in some}
        found[path] = list(dict.fromkeys(filter(None, pairs.values())))
        if found[path] and (missing := [name for name, image in pairs.items() if not image]):
            message = "Left out %d image(s) that %s names and that are not there: %s"
            log.warning(message, len(missing), path, listed(missing, 3))
    return found


def grouped(export: Export, source: str) -> dict[str, list[Sample]]:
    """The labelled samples of each split. No image that is trained on is also scored."""
    splits = defaultdict(list)
    for sample in export.samples:
        splits[sample.split].append(sample)
    labelled = {
        k: some for k, some in splits.items() if any(s.annotation is not None for s in some)
    }
    for split in splits.keys() - labelled.keys():
        log.warning(
            "Left out %d image(s) of %s with no labels, in %r", len(splits[split]), source, split
        )
    found = _without_unlabelled(labelled, export)
    if WHOLE in found and "train" in found:
        log.warning(
            "Left out %d image(s) of %s that lie in no split", len(found.pop(WHOLE)), source
        )
    elif WHOLE in found and len(found) > 1:
        found["train"] = found.pop(WHOLE)
    trained = {sample.image for sample in found.get("train", ())}
    tested = {s.image for split in found.keys() - {"train"} for s in found[split]}
    if twice := trained & tested:
        log.info("%s lists %d image(s) both to train and to score on", source, len(twice))
        # Many a data.yaml gives one folder for both, as it must name two.
        if twice == trained:
            found = {
                k: [s for s in v if k == "train" or s.image not in twice] for k, v in found.items()
            }
        else:
            found["train"] = [sample for sample in found["train"] if sample.image not in twice]
    if not (found := {split: samples for split, samples in found.items() if samples}):
        raise DataError(f"no image of {source} has a label")
    return found


def _without_unlabelled(splits: dict[str, list[Sample]], export: Export) -> dict[str, list[Sample]]:
    """Images without labels are background only while they are as few as their format allows."""
    bare = [s.image for samples in splits.values() for s in samples if s.annotation is None]
    is_few = len(bare) <= export.background * sum(map(len, splits.values()))
    if is_few and export.annotation is Annotation.BOXES:
        return {
            k: [s._replace(annotation=s.annotation or Boxes()) for s in v]
            for k, v in splits.items()
        }
    if bare := list(dict.fromkeys(bare)):
        log.warning(
            "Left out %d image(s) that are not labelled yet: %s", len(bare), listed(bare, 3)
        )
    return {k: [s for s in samples if s.annotation is not None] for k, samples in splits.items()}
