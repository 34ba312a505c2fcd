"""A folder or file, as splits to train, validate and test on."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile

import numpy as np

from timlcy._data import discovery, hold_out, numbering, sample_lists
from timlcy._data.annotation import Annotation
from timlcy._data.classes import as_real
from timlcy._data.dataset import Dataset
from timlcy._data.fingerprints import fingerprints
from timlcy._data.images.decoding import DamagedImageError, common_levels, read_image
from timlcy._data.images.depth import Levels
from timlcy._data.images.preprocessing import Layout
from timlcy._data.readers.class_list import PlainList, read_classes
from timlcy._data.tables import TITLE_LINES
from timlcy._data.tree import WHOLE
from timlcy._model.model import Model
from timlcy._model.task_table import TASKS
from timlcy._support import checks
from timlcy._support.errors import DataError
from timlcy._support.files import PathLike, as_path
from timlcy._support.log import log
from timlcy._support.text import listed
from timlcy._support.types import Shape

HELD_OUT = 0.2
_PROBED = 8
_MANY = 30  # Images, from which on a class for every second one cannot be meant.


def read_data(
    path: PathLike,
    *,
    classes: PathLike | Sequence[str] | None = None,
    ignore_label: int | None = None,
    seed: int = 0,
    hold_out: float = HELD_OUT,
    task: str | None = None,
) -> Data:
    """Open a data set. The arguments are those of `timlcy.open_data`."""
    source = as_path(path)
    if ignore_label is not None:
        ignore_label = checks.integer("the ignored label", ignore_label, -(2**31))
    seed, hold_out = checks.seed(seed), checks.fraction("the share that is held out", hold_out)
    task = task if task is None else checks.choice("task", task, TASKS)
    if part := sample_lists.listed_samples(source, lambda path: read_data(path).splits.values()):
        return Data({WHOLE: part}, seed, [source, part.source], hold_out=0)
    asked = next((annotation for annotation in Annotation if annotation.value == task), None)
    export = discovery.read(source, asked, classes is not None)
    given = None if classes is None else class_names(classes, export.texts())
    splits = numbering.datasets(export, asked, given, ignore_label, source)
    for dataset in splits.values():
        dataset.defect_masks = export.defect_masks
    names = given or export.names
    has_lines = isinstance(names, PlainList) and export.annotation is not Annotation.BOXES
    return Data(splits, seed, export.files, hold_out, names.path if has_lines else "")  # type: ignore[union-attr]


def class_names(classes: PathLike | Sequence[str], labels: Collection[str] = ()) -> list[str]:
    if isinstance(classes, str | os.PathLike):
        return read_classes(classes, labels)
    return [str(name) for name in classes]


class Data:
    """A data set's splits. `main` is the one to train on, before any of it is held out."""

    def __init__(
        self,
        splits: dict[str, Dataset],
        seed: int,
        files: Sequence[str] = (),
        hold_out: float = HELD_OUT,
        class_list: str = "",
    ) -> None:
        """`class_list` is the path of a list of classes whose first line could be a title."""
        self._hold_out, self._class_list = hold_out, class_list
        self.splits, self._seed, self._label_files = splits, seed, files
        self.main = next(splits[name] for name in ("train", WHOLE, "val", "test") if name in splits)
        tests = [splits[name] for name in ("val", "test") if name in splits]
        self.held_out = [split for split in tests if split is not self.main]
        self.used_elsewhere: set[int] = set()  # Labels that other boards of a fleet train on.
        self._chosen: tuple[Dataset, Dataset | None] | None = None
        if self.held_out:
            self._chosen = self.main, self.held_out[0]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(samples)}" for name, samples in self.splits.items())
        return f"<Data of {self.main.source}: {len(self.classes)} classes; {sizes}>"

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of a new network's outputs."""
        return list(self.main.classes.names.values())

    @property
    def train(self) -> Dataset:
        return self._train_and_val()[0]

    @property
    def val(self) -> Dataset | None:
        """The val split, else the test split, else a share of each class, if that is any."""
        return self._train_and_val()[1]

    @property
    def test(self) -> Dataset | None:
        """The test split, else `val`."""
        return self.held_out[-1] if self.held_out else self.val

    @property
    def to_evaluate(self) -> Dataset:
        return self.held_out[-1] if self.held_out else self.main

    @cached_property
    def levels(self) -> Levels | None:
        """Black and white for all of its images, if they have more than 8 bits."""
        images = self.main.images
        return common_levels(images) if isinstance(images, list) else None

    def record_levels(self, model: Model) -> None:
        """Have a model that will learn from these images scale all deep images as it does them."""
        if "levels" not in model.preprocessing and self.levels:
            model.preprocessing = model.preprocessing | {"levels": list(self.levels)}

    @cached_property
    def shape(self) -> Shape:
        """(channels, rows, columns) of the images; the commonest of a few, where they differ."""
        images = self.main.images
        if not isinstance(images, list):
            layout = Layout.of(images.shape[1:]) if len(images.shape) > 2 else None
            return (layout.channels, *layout.size) if layout else images.shape[1:]
        sizes: Counter[Shape] = Counter()
        channels = 1
        for path in images[:: max(len(images) // _PROBED, 1)]:
            with suppress(DamagedImageError):
                image = read_image(path, 1024, self.levels)
                sizes[image.height, image.width] += 1
                channels = max(channels, len(image.mode))
        if not sizes:
            read_image(images[0])  # Raises, with the cause.
        return (channels, *sizes.most_common(1)[0][0])

    def split(self, learnt: Container[bytes] = (), by_position: bool = False) -> Data:
        """A copy that validates on no image whose fingerprint is `learnt` or is trained on.

        `by_position` gives the split with which checkpoints of versions 1 and 2 were made.
        """
        data = copy.copy(self)
        if not self.held_out:
            data._chosen = self._held_apart(learnt, by_position)
        elif not by_position and (learnt or isinstance(self.main.images, list)):
            val, trained = self.held_out[0], set(fingerprints(self.main))
            fresh = [not key or not (key in trained or key in learnt) for key in fingerprints(val)]
            if not any(fresh):
                log.warning("Every val image of %s is trained on, so none is scored", val.source)
                data._chosen = self._held_apart(learnt, False)
            elif not all(fresh):
                log.info("Not validating on %d image(s) that are trained on", fresh.count(False))
                data._chosen = self.main, val.subset(val.picks[fresh])
        return data

    def _train_and_val(self) -> tuple[Dataset, Dataset | None]:
        self._chosen = self._chosen or self._held_apart((), False)
        return self._chosen

    def _held_apart(
        self, learnt: Container[bytes], by_position: bool
    ) -> tuple[Dataset, Dataset | None]:
        whole = self.main
        if not self._hold_out:
            return whole, None
        if by_position:
            held = hold_out.by_position(whole, self._hold_out, self._seed)
        else:
            held = hold_out.by_content(whole, self._hold_out, self._seed, learnt, self.levels)
        if not held.any():
            which = "samples that the model has not learnt" if learnt else "samples"
            log.info("%s has too few %s to hold any out for validation", whole.source, which)
            return whole, None
        log.info(
            "%s is not split into train and val: held out %d of its %d samples, with seed %d",
            *(whole.source, held.sum(), len(whole), self._seed),
        )
        return whole.subset(np.flatnonzero(~held)), whole.subset(np.flatnonzero(held))

    def all_splits(self) -> list[Dataset]:
        """Every split, with train and val once these have been chosen."""
        return list(
            {id(s): s for s in (*self.splits.values(), *(self._chosen or ())) if s}.values()
        )

    def files(self) -> Iterator[str]:
        """The paths of all that the data is read from."""
        yield from self._label_files
        for split in self.splits.values():
            yield from split.files()

    def check_trainable(self) -> None:
        """Refuse data from which no sound new head can be trained."""
        main = self.main
        self.check_classes()
        if main.annotation not in (Annotation.CLASS, Annotation.MAP):
            return
        labels = (main.used | self.used_elsewhere) - {main.ignore_label}
        names = main.classes.names
        if len(labels) < 2:
            only = listed(names[label] for label in labels) or "the ignored one"
            raise DataError(
                f"{main.source} has only one class to train on, {only}, and a classifier needs "
                "at least two. Add images of another, such as a folder `other`, or name the "
                "folder that holds all of the classes."
            )
        unseen = {label for split in self.held_out for label in split.used - labels}
        if unseen and not main.classes.numbered:
            missing = listed(names[label] for label in sorted(unseen))
            raise DataError(
                f"the classes differ: {main.source} has {missing} to score on, but not to train "
                "on. Spell them alike in every split, or add training images."
            )

    def check_classes(self, known: Container[str] = ()) -> None:
        """Refuse a title in the list of classes, and classes that have nothing to learn from.

        A name that the model has `known` already is no title.
        """
        main, names = self.main, self.main.classes.names
        used = {k for split in self.splits.values() for k in split.used} | self.used_elsewhere
        # A title pushes the last names beyond the numbers in use, or is itself a name not in use.
        labels = [*names][:: -1 if main.classes.numbered else 1]
        idle = list(takewhile(lambda label: label not in {*used, main.ignore_label}, labels))
        if self._class_list and 0 < len(idle) <= TITLE_LINES and names[min(names)] not in known:
            raise DataError(
                f"{self._class_list} names {listed(names[label] for label in idle)}, which no "
                f"image has. If its first line, {names[min(names)]!r}, is a title, remove it. Or "
                "number the lines, as in `0,cat`, or remove the classes that are not in use."
            )
        if main.annotation is not Annotation.CLASS or not isinstance(main.images, list):
            return
        is_numeric = not self._class_list and None not in map(as_real, names.values())
        if is_numeric and 2 * len(main.used) > len(main) >= _MANY:
            raise DataError(
                f"{main.source} has {len(main.used)} different numbers for {len(main)} images. "
                "If they are measurements, pass --task values. If not, list them in a classes.txt."
            )
        assert isinstance(main.labels, np.ndarray)
        errors: dict[int, Exception | None] = {}
        for path, label in zip(main.images, main.labels.tolist()):
            if errors.get(label, True) and label != main.ignore_label:
                try:
                    read_image(path, 1, self.levels)
                    errors[label] = None
                except DamagedImageError as error:
                    errors[label] = error
        for label, cause in errors.items():
            if cause:
                raise DataError(
                    f"no image of the class {names[label]!r} can be read ({cause}). Save them as "
                    "JPEG or PNG, or remove the class."
                )
