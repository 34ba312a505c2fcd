"""Data whose images each have several labels, or measurements: a row of numbers, by name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from timlcy._data.annotation import Annotation
from timlcy._data.classes import Classes, places_of
from timlcy._data.dataset import Dataset, checksum
from timlcy._data.labelling import Framing, Labelling
from timlcy._data.rows import Stack
from timlcy._support.errors import DataError
from timlcy._support.text import listed
from timlcy._support.types import Array, Floats


class TargetDataset(Dataset):
    """Samples with a row of targets each, and a column for each class: 0 and 1, or values."""

    def __init__(
        self,
        source: str,
        images: list[str] | Stack,
        targets: Floats,
        classes: Classes,
        kind: Annotation,
    ) -> None:
        self.targets = targets
        used, groups = set(range(targets.shape[1])), np.zeros(len(targets), np.int32)
        if kind is Annotation.LABELS:  # A split keeps the share of each image's rarest label.
            counts = targets.sum(0)
            used = set(np.flatnonzero(counts).tolist())
            rarest = np.where(targets > 0, counts, np.inf).argmin(1)
            groups = np.where(targets.any(1), rarest, -1).astype(np.int32)
        super().__init__(source, images, groups, used, classes, None)
        self.annotation = kind

    def label_columns(self) -> dict[str, list[str]]:
        columns = zip(self.classes.names.values(), self.targets[self.picks].T)
        return {k: [np.format_float_positional(x, trim="-") for x in its] for k, its in columns}

    def checksum(self) -> int:
        return checksum([self.picks.astype("<i4"), self.images, self.targets])


class TargetLabelling(Labelling):
    """Gives each image a row of `width` numbers, whose names may be `known`."""

    def __init__(self, dataset: Dataset, known: list[str] | None, width: int) -> None:
        assert isinstance(dataset, TargetDataset)
        self._targets, self._width, classes = dataset.targets, width, dataset.classes
        if dataset.annotation is Annotation.LABELS:
            self._places = classes.positions(sorted(dataset.used), known, width, dataset.source)
        else:
            self._places = _matched_columns(dataset, known, width)
        self.names = {place: classes.names[label] for label, place in self._places.items()}

    def read(self, indices: Sequence[int], framing: Framing) -> Array:
        rows = np.zeros((len(indices), self._width), np.float32)
        stored = self._targets[np.array(indices, np.intp)]
        rows[:, list(self._places.values())] = stored[:, list(self._places)]
        return rows


def _matched_columns(dataset: Dataset, known: list[str] | None, width: int) -> dict[int, int]:
    names = dataset.classes.names
    by_name = places_of(names.values(), known or [])
    if len(set(by_name.values())) == width:
        return {label: by_name[name] for label, name in names.items() if name in by_name}
    if len(names) == width and (width == 1 or not known):
        return dict(zip(names, range(width)))
    gives = listed(known) if known else f"{width} number(s)"
    raise DataError(
        f"{dataset.source} has the columns {listed(names.values())}, but the model gives {gives}. "
        "Give each of its outputs a column of that name."
    )
