"""The lists of samples that timlcy writes, such as a model's mistakes, and reads back as data.

A file is listed by its whole path. A sample of an array has no path, so it is listed by its number,
with its data set and its fingerprint in two last columns.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from timlcy._data import tables
from timlcy._data.classes import Classes, in_order
from timlcy._data.dataset import Dataset
from timlcy._data.discovery import NoImagesError
from timlcy._data.fingerprints import fingerprints
from timlcy._data.tree import first_bytes
from timlcy._support.errors import DataError
from timlcy._support.files import PathLike, read_text
from timlcy._support.text import as_typed

_OF_ARRAYS = ["source", "fingerprint"]


@contextmanager
def writing(
    path: PathLike, samples: Dataset, headings: Sequence[str]
) -> Iterator[Callable[..., None]]:
    """Yield a function that takes a sample's index and its cells, and writes its row."""
    images, source = samples.images, as_typed(os.path.abspath(samples.source))
    more = [] if isinstance(images, list) else _OF_ARRAYS
    with tables.writing(path, ["file", *headings, *more]) as write:

        def write_sample(index: int, *cells: str | float) -> None:
            if isinstance(images, list):
                write(as_typed(os.path.abspath(images[index])), *cells)
            else:
                write(str(index), *cells, source, *_digests(samples, [index]))

        yield write_sample


def listed_samples(path: str, splits_of: Callable[[str], Iterable[Dataset]]) -> Dataset | None:
    """The samples of arrays that such a list names, with its labels. None for any other path.

    `splits_of` opens the data set that the list names.
    """
    if not (os.path.isfile(path) and first_bytes(path).startswith(b"file,label,")):
        return None
    rows = (row.cells for row in tables.rows(read_text(path), ","))
    headings, first = next(rows), next(rows, None)
    if first is None:
        raise NoImagesError(f"{path} lists no images")
    if headings[-2:] != _OF_ARRAYS:
        return None
    listed = [first, *rows]
    is_whole = all(len(row) == len(headings) and row[0].isdecimal() for row in listed)
    if is_whole and not first[-2].lower().endswith(".csv"):
        picks, digests = [int(row[0]) for row in listed], [row[-1] for row in listed]
        for split in splits_of(first[-2]):
            if max(picks) < len(split.images) and _digests(split, picks) == digests:
                names = in_order({row[1] for row in listed})
                labels = np.zeros(len(split.images), np.int32)
                labels[picks] = [names.index(row[1]) for row in listed]
                classes = Classes(dict(enumerate(names)), numbered=False)
                source = first[-2]  # A list of these samples must lead to the arrays too.
                whole = Dataset(source, split.images, labels, {*classes.names}, classes, None)
                return whole.subset(np.array(picks, np.intp))
    raise DataError(f"{path} lists samples that its source does not hold. Write the list again.")


def _digests(samples: Dataset, picks: list[int]) -> list[str]:
    return [(key or b"").hex() for key in fingerprints(samples.subset(np.array(picks, np.intp)))]
