"""What every reader returns: samples, each with an image, its annotation and its split."""

from __future__ import annotations

import math
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from timlcy._data.annotation import Annotation
from timlcy._data.finder import Finder
from timlcy._data.rows import Stack
from timlcy._data.tree import WHOLE, Tree, split_named_in, tidy
from timlcy._support.errors import DataError, Error
from timlcy._support.log import log
from timlcy._support.text import listed

COUNTED, DIFFICULT, CROWD = range(3)  # What a labelled box is. Scores pass over the last two.
Point = Sequence[float]


@dataclass(slots=True)
class Boxes:
    """One image's boxes as a tool wrote them, packed so that a million fit a board."""

    size: tuple[float, float] | None = None  # The width and height that the labels declare.
    labels: list[str | int] = field(default_factory=list)
    # For each box: its kind, 1 if it is in shares of the picture, and left, top, right, bottom.
    rows: array[float] = field(default_factory=lambda: array("d"))

    def add(
        self, label: str | int, points: Iterable[Point], kind: int = COUNTED, shares: bool = False
    ) -> None:
        """Add the upright box around these points."""
        x, y = zip(*((float(x), float(y)) for x, y in points))
        if not math.isfinite(sum(x) + sum(y)):
            raise ValueError("a corner is no number")
        self.labels.append(label)
        self.rows.extend((kind, shares, min(x), min(y), max(x), max(y)))

    def __len__(self) -> int:
        return len(self.labels)


def rectangle(
    left: Any, top: Any, width: Any, height: Any, degrees: Any = 0, pivot: float = 0.5
) -> list[Point]:
    """The corners of a rectangle, turned clockwise about its middle or, at 0, its top left."""
    left, top, width, height = map(float, (left, top, width, height))
    if not (angle := math.radians(float(degrees or 0))):
        return [(left, top), (left + width, top + height)]
    centre = complex(left + pivot * width, top + pivot * height)
    corners = (complex(x, y) for x in (left, left + width) for y in (top, top + height))
    turn = complex(math.cos(angle), math.sin(angle))
    return [(z.real, z.imag) for z in (centre + (corner - centre) * turn for corner in corners)]


class Sample(NamedTuple):
    image: str
    annotation: Any  # As `Annotation` says. None for an image that is not labelled.
    split: str = WHOLE


@dataclass
class Export:
    """All that a reader found. Formats that hold arrays fill `arrays` in place of `samples`."""

    annotation: Annotation
    samples: list[Sample] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # All that was read, but for the images.
    names: list[str] | None = None  # The classes or measurements, where the format lists them.
    arrays: dict[str, tuple[Stack, Stack | list[str]]] = field(default_factory=dict)  # By split.
    verbatim: bool = False  # Whether labels are names even where they look like numbers.
    # Up to this share of images without labels is background. More are not labelled yet.
    background: float = 0
    colours: dict[tuple[int, ...], int] | None = None  # The classes of label maps in colour.
    void: int | None = None  # The format's label for pixels with no class.
    defect_masks: dict[str, str] = field(default_factory=dict)  # By image, as MVTec has them.

    def texts(self) -> set[str]:
        """The class labels that were given as text."""
        lists = [labels for _, labels in self.arrays.values() if isinstance(labels, list)]
        if self.annotation is Annotation.CLASS:
            lists.append([sample.annotation for sample in self.samples])
        return {label for labels in lists for label in labels if label}


class Entry(NamedTuple):
    """What a file of labels says about one image, which is yet to be found."""

    name: str
    file: str
    annotation: Any
    split: str = WHOLE
    other_name: str = ""  # Tried if `name` finds nothing.


def sidecar(tree: Tree, path: str, annotation: Any, other_name: str = "") -> Entry:
    """The entry of a file that is named after its image, as a.xml is after a.jpg."""
    return Entry(os.path.splitext(tree.relative(path))[0], path, annotation, WHOLE, other_name)


def located(tree: Tree, entries: list[Entry], images: list[str] | None = None) -> list[Sample]:
    """A sample for each entry whose image is there. An image can have only one annotation."""
    finder = Finder(tree, (entry.name for entry in entries), images)
    firsts: dict[str, Entry] = {}
    found: dict[tuple[str, str], Any] = {}
    missing = []
    for entry in entries:
        names = filter(None, (entry.name, entry.other_name))
        paths = (finder.find(name, entry.file, entry.split) for name in names)
        if not (image := next(filter(None, paths), None)):
            missing.append(entry)
            continue
        if (other := firsts.setdefault(image, entry)).annotation != entry.annotation:
            raise DataError(
                f"{image} has two different labels: those of {other.name!r} in {other.file}, and "
                f"of {entry.name!r} in {entry.file}. Keep one, or copy any folder that is missing. "
                "If an image has several labels in a table, pass --task labels."
            )
        found[image, entry.split] = entry.annotation
    if missing and not found:
        raise DataError(
            f"none of the images that {missing[0].file} labels, such as {missing[0].name!r}, is in "
            f"{tree.root} or below it. Export the images too, or copy the folder that is missing."
        )
    if missing:
        log.warning(
            "Left out the labels of %d image(s) that are not in %s: %s",
            *(len(missing), tree.root, listed((entry.name for entry in missing), 5)),
        )
    return [Sample(image, annotation, split) for (image, split), annotation in found.items()]


def boxes_or_tags(tree: Tree, entries: list[Entry], names: list[str] | None = None) -> Export:
    """The export of a tool whose entries each hold `Boxes` and a list of tags. Boxes come first."""
    export = Export(Annotation.BOXES, files=list(dict.fromkeys(entry.file for entry in entries)))
    annotations: list[Any] = [entry.annotation[0] for entry in entries]
    if any(annotations):
        export.names = names
    else:
        tags = [tuple(tidy(str(tag)) for tag in entry.annotation[1]) for entry in entries]
        is_single = all(len(some) < 2 for some in tags)
        export.annotation = Annotation.CLASS if is_single else Annotation.LABELS
        annotations = [(some[0] if is_single else some) if some else None for some in tags]
    if any(annotations):
        entries = [e._replace(annotation=found) for e, found in zip(entries, annotations)]
        export.samples = located(tree, entries, tree.photos())
    return export


@contextmanager
def expecting(path: str, form: str) -> Iterator[None]:
    """Turn a missing key or a value of the wrong type into a refusal that names the file."""
    try:
        yield
    except Error:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        raise DataError(
            f"{path} is no valid {form} file ({error!r}). Correct it, or export it again."
        ) from None


def one_file_a_split(paths: Iterable[str]) -> dict[str, str]:
    """Files such as train.csv and test.csv, by the split that each one's name gives."""
    chosen: dict[str, str] = {}
    for path in paths:
        if (other := chosen.setdefault(split_named_in(path), path)) != path:
            raise DataError(
                f"both {other} and {path} could be the data. Name the file that you mean in "
                "place of its folder, or move the other away."
            )
    return chosen
