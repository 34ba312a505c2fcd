"""`open_data`: a folder or file, as parts to train, validate and test on."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from timlcy._data import targets
from timlcy._data.boxes import opening as boxes
from timlcy._data.dataset import Dataset
from timlcy._data.images.decoding import DamagedImageError, check_alike, read_image
from timlcy._data.images.preprocessing import Layout
from timlcy._data.readers import layouts
from timlcy._data.readers.columns import OtherTaskError
from timlcy._data.readers.labels import numbered
from timlcy._data.readers.parts import WHOLE
from timlcy._data.readers.text import read_classes
from timlcy._model.task_table import TASKS
from timlcy._support import checks
from timlcy._support.errors import DataError
from timlcy._support.files import PathLike, as_path
from timlcy._support.log import log
from timlcy._support.text import listed
from timlcy._support.types import Shape

HELD_OUT = 0.2
_PROBED = 8
_OF_LISTS = ("labels", "values")  # The tasks that a list may hold besides classes.


def open_data(
    path: PathLike,
    *,
    classes: PathLike | Sequence[str] | None = None,
    ignore_label: int | None = None,
    seed: int = 0,
    hold_out: float = HELD_OUT,
    task: str | None = None,
) -> Data:
    """Find the images and labels in a folder or file. Images stay on the disk until they are used.

    `classes` are the names of the labels 0, 1, ..., or a file of them, by default the folder's
    classes.txt. `ignore_label` marks pixels or samples that have no class. Data with no val or test
    part holds out the share `hold_out`, which `seed` chooses. `task` says that a list holds
    "labels" or "values", where it could be read as classes.
    """
    source = as_path(path)
    if ignore_label is not None:
        ignore_label = checks.integer("the ignored label", ignore_label, -(2**31))
    seed, hold_out = checks.seed(seed), checks.fraction("the share that is held out", hold_out)
    task = task if task is None else checks.choice("task", task, TASKS)
    if task not in _OF_LISTS and (export := boxes.find(source)):
        given = None if classes is None else class_names(classes)
        return Data(boxes.datasets(export, source, given), seed, export.files, hold_out)
    try:
        parts, files = _read(source, classes, ignore_label, task if task in _OF_LISTS else None)
    except OtherTaskError as evident:
        if task is not None:
            raise
        parts, files = _read(source, classes, ignore_label, evident.task)
    return Data(parts, seed, files, hold_out)


def _read(
    source: str, classes: PathLike | Sequence[str] | None, ignored: int | None, task: str | None
) -> tuple[dict[str, Dataset], Sequence[str]]:
    found = layouts.find(source, task)
    names = found.names if classes is None else class_names(classes, found.texts())
    if task:
        parts = targets.datasets(found.parts, task, names, source)
    else:
        labels, known = numbered(found.parts, names, ignored, source)
        parts = {
            part: Dataset(source, found.parts[part].images, values, used, known, ignored)
            for part, (values, used) in labels.items()
        }
    stacks = [part.images for part in found.parts.values()]
    check_alike([path for images in stacks if isinstance(images, list) for path in images])
    return parts, found.files


def class_names(classes: PathLike | Sequence[str], labels: Collection[str] = ()) -> list[str]:
    if isinstance(classes, str | os.PathLike):
        return read_classes(classes, labels)
    return [str(name) for name in classes]


class Data:
    """What `open_data` returns. `fit` and `evaluate` take it whole, or one of its parts."""

    def __init__(
        self,
        parts: dict[str, Dataset],
        seed: int,
        files: Sequence[str] = (),
        hold_out: float = HELD_OUT,
    ) -> None:
        self._hold_out = hold_out
        self._parts, self._seed, self._lists_and_arrays = parts, seed, files
        self._main = next(parts[part] for part in ("train", WHOLE, "val", "test") if part in parts)
        tests = [parts[part] for part in ("val", "test") if part in parts]
        self._held_out = [part for part in tests if part is not self._main]
        self._used_elsewhere: set[int] = set()  # Labels that other boards of a fleet train on.

    def __repr__(self) -> str:
        sizes = ", ".join(f"{part} {len(samples)}" for part, samples in self._parts.items())
        return f"<Data of {self._main._source}: {len(self.classes)} classes; {sizes}>"

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of a new network's outputs."""
        return list(self._main._classes.names.values())

    @property
    def train(self) -> Dataset:
        return self._main if self._held_out else self._split[0]

    @property
    def val(self) -> Dataset | None:
        """The val part, else the test part, else a share of each class, if that is any."""
        return self._held_out[0] if self._held_out else self._split[1]

    @property
    def test(self) -> Dataset | None:
        """The test part, else `val`."""
        return self._held_out[-1] if self._held_out else self.val

    @property
    def _to_evaluate(self) -> Dataset:
        return self._held_out[-1] if self._held_out else self._main

    @cached_property
    def shape(self) -> Shape:
        """(channels, rows, columns) of the images; the commonest of a few, where they differ."""
        images = self._main._images
        if not isinstance(images, list):
            layout = Layout.of(images.shape[1:]) if len(images.shape) > 2 else None
            return (layout.channels, *layout.size) if layout else images.shape[1:]
        sizes: Counter[Shape] = Counter()
        channels = 1
        for path in images[:: max(len(images) // _PROBED, 1)]:
            with suppress(DamagedImageError):
                image = read_image(path, 1024)
                sizes[image.height, image.width] += 1
                channels = max(channels, len(image.mode))
        if not sizes:
            read_image(images[0])  # Raises, with the cause.
        return (channels, *sizes.most_common(1)[0][0])

    @cached_property
    def _split(self) -> tuple[Dataset, Dataset | None]:
        whole = self._main
        if not self._hold_out:
            return whole, None
        labels = whole._labels
        groups = labels if isinstance(labels, np.ndarray) else np.zeros(len(whole), np.int32)
        order = np.random.default_rng(self._seed).permutation(len(whole))
        order = order[np.argsort(groups[order], kind="stable")]
        held = np.zeros(len(whole), bool)
        for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            count = min(math.floor(len(members) * self._hold_out + 0.5), len(members) - 1)
            held[members[:count]] = True
        if not held.any():
            log.info("%s has too few samples to hold any out for validation", whole._source)
            return whole, None
        log.info(
            "%s is not split into train and val: held out %d of its %d samples, with seed %d",
            *(whole._source, held.sum(), len(whole), self._seed),
        )
        return whole._subset(np.flatnonzero(~held)), whole._subset(np.flatnonzero(held))

    def _all_parts(self) -> list[Dataset]:
        """With those of its own split, if that has been made."""
        return [*self._parts.values(), *filter(None, vars(self).get("_split", ()))]

    def _files(self) -> Iterator[str]:
        """All that the data is read from."""
        yield from self._lists_and_arrays
        for part in self._parts.values():
            yield from part._files()

    def _check_trainable(self) -> None:
        main = self._main
        if main._task in _OF_LISTS:
            return
        labels = main._used | self._used_elsewhere
        used = [main._classes.names[label] for label in labels - {main._ignore_label}]
        if len(used) < 2 and main._task != "boxes":
            only = listed(used) or "the ignored one"
            raise DataError(
                f"{main._source} has only one class to train on, {only}, and a classifier needs "
                "at least two. Add images of another, such as a folder `other`, or name the "
                "folder that holds all of the classes."
            )
        names = main._classes.names
        ends = {min(names), max(names)} - labels - {main._ignore_label}
        if idle := [names[label] for label in sorted(ends)]:
            log.warning(
                "%s has nothing to train on for %s. The first class is %r; if that is a title in "
                "the list of classes, or the labels count from 1, correct it.",
                *(main._source, listed(idle), next(iter(names.values()))),
            )
