"""Numbering the classes of any reader's samples, and making a data set of each split."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlcy._data import splits
from timlcy._data.annotation import Annotation
from timlcy._data.boxes.cleaning import Cleaner
from timlcy._data.boxes.dataset import BoxDataset
from timlcy._data.classes import Classes, as_number, as_real, in_order, loosely, places_of
from timlcy._data.dataset import Dataset
from timlcy._data.export import CROWD, Export, Sample
from timlcy._data.images.decoding import DamagedImageError
from timlcy._data.label_maps import VOID, MapFiles, Survey
from timlcy._data.rows import Stack, in_pieces
from timlcy._data.targets import TargetDataset
from timlcy._model.class_names import UNUSED
from timlcy._support.errors import DataError
from timlcy._support.log import log
from timlcy._support.text import listed

Columns = dict[str, tuple[list[str] | Stack, Any]]  # By split: the images, and their annotations.


def datasets(
    export: Export,
    asked: Annotation | None,
    given: list[str] | None,
    ignored: int | None,
    source: str,
) -> dict[str, Dataset]:
    """A data set for each split. `given` are the user's names for the classes."""
    grouped = {} if export.arrays else splits.grouped(export, source)
    if export.annotation is Annotation.BOXES:
        return _with_boxes(grouped, export.names, given, source)
    columns: Columns = dict(export.arrays)
    for split, samples in grouped.items():
        columns[split] = [s.image for s in samples], [s.annotation for s in samples]
    if empty := [split for split, (images, _) in columns.items() if not len(images)]:
        raise DataError(f"{source} holds no samples in its split {empty[0]!r}; add some")
    names = given or export.names
    lists = export.samples if export.annotation is Annotation.LABELS else []
    if asked is Annotation.CLASS and {len(sample.annotation or ()) for sample in lists} == {1}:
        columns = {k: (images, [row[0] for row in rows]) for k, (images, rows) in columns.items()}
        export.annotation = asked
    if asked in (Annotation.LABELS, Annotation.VALUES) and asked is not export.annotation:
        columns = {
            k: (images, _as_rows(labels, export, asked, source))
            for k, (images, labels) in columns.items()
        }
        export.annotation, export.names = asked, ["value"]
    if export.annotation is Annotation.VALUES:
        classes = Classes(dict(enumerate(export.names or ())), numbered=False)
        return {
            split: TargetDataset(
                source, images, np.array(rows, np.float32), classes, Annotation.VALUES
            )
            for split, (images, rows) in columns.items()
        }
    if export.annotation is Annotation.LABELS:
        return _with_several_labels(columns, names, source)
    return _with_classes(
        columns, export, names, export.void if ignored is None else ignored, source
    )


def _numbered(
    counts: Counter[str], names: list[str] | None, verbatim: bool, ignored: int | None, source: str
) -> tuple[Classes, dict[str, int]]:
    """The classes of these labels, and the number of each label among them."""
    numbers = {text: number for text in counts if (number := as_number(text)) is not None}
    if len(numbers) == len(counts):
        if names:  # A list may hold the labels themselves, such as 001 or 2.0.
            are_names = {*counts} <= {*names} and any(t != str(n) for t, n in numbers.items())
        else:
            are_names = verbatim or any(
                len(t) > 1 and t[0] == "0" and t.isdecimal() for t in counts
            )
        if not are_names:
            return Classes.of_numbers(numbers.values(), names, ignored, source), numbers
    elif not (names or verbatim) and 2 * sum(map(counts.__getitem__, numbers)) > counts.total():
        words = [text for text in counts if as_real(text) is None]
        if words and all(counts[word] == 1 for word in words):  # One slip would make all names.
            raise DataError(
                f"the labels of {source} are whole numbers, except for {listed(words)}. "
                "Correct that or, if it is a class, list all of the names in a classes.txt."
            )
    meant = {text: text for text in counts} if names else _one_spelling(counts, source)
    names = [name for name in names if name != UNUSED] if names else in_order(meant.values())
    places = places_of(meant.values(), names)
    if missing := sorted(set(meant.values()) - places.keys()):
        raise DataError(
            f"{source} has {listed(missing)}, which its list of classes lacks or has twice: "
            f"{listed(names)}. Spell them alike, or complete the list."
        )
    return Classes(dict(enumerate(names)), False), {t: places[name] for t, name in meant.items()}


def _one_spelling(counts: Counter[str], source: str) -> dict[str, str]:
    """What each typed label means: "Cat" and "cat." are slips for the commoner "cat"."""
    usual: dict[str, str] = {}
    meant = {}
    for text in sorted(counts, key=lambda t: (-counts[t], len(t.encode()), t.swapcase())):
        meant[text] = usual.setdefault(loosely(text), text)
        if meant[text] != text:
            log.warning("Took the label %r in %s for %r", text, source, meant[text])
    return meant


def _with_classes(
    columns: Columns, export: Export, names: list[str] | None, ignored: int | None, source: str
) -> dict[str, Dataset]:
    """Data sets with one class for each image, or for each pixel."""
    labels = {split: found for split, (_, found) in columns.items()}
    classes, survey = None, Survey()
    if export.annotation is Annotation.MAP:
        for split, paths in labels.items():
            labels[split] = MapFiles(paths)
            labels[split].colours = export.colours
    elif texts := [found for found in labels.values() if isinstance(found, list)]:
        if len(texts) < len(labels):
            raise DataError(f"the splits of {source} have labels of different kinds")
        counts = Counter(text for found in texts for text in found)
        if export.verbatim and not names:  # Folders side by side stay apart, however alike.
            first = list({*labels.get("train", texts[0])})
            others = counts.keys() - places_of(counts, first).keys()
            names = in_order([*first, *others]) if {*map(as_number, counts)} == {None} else None
        classes, numbers = _numbered(counts, names, export.verbatim, ignored, source)
        labels = {split: np.array([numbers[t] for t in found]) for split, found in labels.items()}
    scanned = {split: _scanned(found, source, survey) for split, found in labels.items()}
    survey.check(names, ignored)
    used = {label for _, some in scanned.values() for label in some}
    if ignored is None and survey.has_void:
        ignored = VOID
        log.info("Took 255 in the label maps of %s for pixels with no class", source)
    classes = classes or Classes.of_numbers(used, names, ignored, source)
    return {k: Dataset(source, columns[k][0], *scanned[k], classes, ignored) for k in columns}


def _scanned(labels: Any, source: str, survey: Survey) -> tuple[MapFiles | Stack, set[int]]:
    """The labels as a data set keeps them, and those that are in use."""
    used: set[int] = set()
    if isinstance(labels, MapFiles):
        for index, path in enumerate(labels):
            with suppress(DamagedImageError):  # The batch loader reports damaged files.
                values, palette = labels.read(index)
                used.update(found := _distinct(values, path))
                survey.add(values, found, path, palette)
        return labels, used
    sizes = [size for size in labels.shape[1:] if size > 1]
    if len(sizes) not in (0, 2):
        raise DataError(
            f"the labels of {source} have shape {labels.shape}; expected one for each image, "
            "or a map of (rows, columns) for each"
        )
    for piece in in_pieces(labels):
        used.update(_distinct(piece, source))
        for values in piece if sizes else ():
            survey.add(values.squeeze(), _distinct(values, source), f"a map in {source}", ())
    return labels if sizes else labels[np.arange(len(labels))].astype(np.int32).ravel(), used


def _distinct(labels: NDArray[Any], source: str) -> list[int]:
    values = np.unique(labels).tolist()
    for value in values:
        if not isinstance(value, int | float) or not abs(value) < 2**31 or value % 1:
            raise DataError(f"{source} has the label {value!r}; expected a class's whole number")
    return [int(value) for value in values]


def _as_rows(labels: Any, export: Export, asked: Annotation, source: str) -> list[tuple[Any]]:
    """Folders' names or an array's numbers, as one label or one measurement for each image."""
    if not isinstance(labels, list) and labels.shape[1:] in ((), (1,)):
        labels = [f"{label:.9g}" for label in labels[np.arange(len(labels))].ravel().tolist()]
    if export.annotation is not Annotation.CLASS or not isinstance(labels, list):
        raise DataError(f"{source} has label maps or lists, which do not suit {asked.value}")
    if asked is Annotation.LABELS:
        return [(label,) for label in labels]
    if words := sorted({label for label in labels if as_real(label) is None}):
        raise DataError(f"the task values needs numbers, but {source} has {listed(words)}")
    return [(as_real(label),) for label in labels]


def _with_several_labels(
    columns: Columns, names: list[str] | None, source: str
) -> dict[str, Dataset]:
    counts = Counter(name for _, rows in columns.values() for row in rows for name in row)
    if not counts:
        raise DataError(f"no image of {source} has a label")
    classes, numbers = _numbered(counts, names, True, None, source)
    places = {label: place for place, label in enumerate(classes.names)}
    classes = Classes(dict(enumerate(classes.names.values())), numbered=False)
    made: dict[str, Dataset] = {}
    for split, (images, rows) in columns.items():
        multi_hot = np.zeros((len(rows), len(places)), np.float32)
        for marks, row in zip(multi_hot, rows):
            marks[[places[numbers[name]] for name in row]] = 1
        made[split] = TargetDataset(source, images, multi_hot, classes, Annotation.LABELS)
    return made


def _with_boxes(
    grouped: dict[str, list[Sample]], own: list[str] | None, given: list[str] | None, source: str
) -> dict[str, Dataset]:
    def all_samples() -> Iterable[Sample]:
        return (sample for samples in grouped.values() for sample in samples)

    counts = Counter(label for sample in all_samples() for label in sample.annotation.labels)
    if all(kind == CROWD for s in all_samples() for kind in s.annotation.rows[::6]):
        raise DataError(f"every box of {source} is marked as a crowd. Set their iscrowd to 0.")
    texts = {label: str(label) for label in counts}
    if own and given and isinstance(next(iter(counts)), int):
        # The user's list gives the format's own names another order, or else replaces them.
        named = {label: own[label] for label in counts}
        if len(given) != len(own) or places_of(named.values(), given).keys() == {*named.values()}:
            texts = named
    are_numbers = all(isinstance(label, int) for label in counts) and not (given or own)
    by_text = Counter({texts[label]: count for label, count in counts.items()})
    if own and not given and all(isinstance(label, int) for label in counts):
        if max(counts) >= len(own):
            raise DataError(f"{source} has the class {max(counts)}, and no name for it")
        classes, numbers = Classes(dict(enumerate(own)), False), {k: k for k in counts}
    else:
        classes, by_name = _numbered(by_text, given or own, not are_numbers, None, source)
        classes = classes._replace(numbered=are_numbers)
        numbers = {label: by_name[text] for label, text in texts.items()}
    made: dict[str, Dataset] = {}
    for split, samples in grouped.items():
        samples.sort(key=lambda sample: sample.image)
        cleaner = Cleaner(samples)
        boxes = [cleaner.cleaned(s.image, s.annotation, numbers) for s in samples]
        cleaner.report()
        sizes = [picture.upright for picture in cleaner.pictures.values() if picture]
        aspect = float(np.median([width / height for width, height in sizes] or 1))
        made[split] = BoxDataset(source, [s.image for s in samples], boxes, classes, aspect)
    return made
