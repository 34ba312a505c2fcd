"""A data set's labels, in the terms of one network's output."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from timlcy._data.dataset import Dataset
from timlcy._data.images.augmentation import Move
from timlcy._data.images.decoding import DamagedImageError
from timlcy._data.images.preprocessing import Framing as Framing
from timlcy._data.images.preprocessing import Size, resampled_labels
from timlcy._data.label_maps import MapFiles
from timlcy._support.types import Array


class Labelling:
    """Gives samples' labels as one network's outputs. Each kind of annotation has a subclass."""

    def read(self, indices: Sequence[int], framing: Framing) -> Array:
        """The labels of these samples, one a row. Raises DamagedImageError."""
        raise NotImplementedError

    def follow(self, labels: Array, moves: Sequence[Move]) -> None:
        """Do to these labels, in place, what augmentation did to their images."""


class ClassLabelling(Labelling):
    """Gives each image a position among `width` outputs, whose names may be `known`."""

    def __init__(
        self, dataset: Dataset, known: list[str] | None, width: int, ignored: int | None
    ) -> None:
        self._labels, classes = dataset.labels, dataset.classes
        self.ignored = dataset.ignore_label if ignored is None else ignored
        kept = dataset.used & {self.ignored} if classes.numbered else set()
        classes.check_fits(known, width, self.ignored, dataset.source)
        places = classes.positions(sorted(dataset.used - kept), known, width, dataset.source)
        self.names = {place: classes.names[label] for label, place in places.items()}
        pairs = sorted((places | {label: label for label in kept}).items())
        self._found, self._wanted = np.array(pairs, np.int32).reshape(-1, 2).T

    @classmethod
    def of_own_classes(cls, dataset: Dataset) -> ClassLabelling:
        """The labelling for a network that will get a new head with the data's classes."""
        names = list(dataset.classes.names.values())
        return cls(dataset, names, len(names), None)

    def read(self, indices: Sequence[int], framing: Framing) -> Array:
        return self._wanted[np.searchsorted(self._found, self._stored(indices, framing))]

    def _stored(self, indices: Sequence[int], framing: Framing) -> Array:
        assert not isinstance(self._labels, MapFiles)
        return self._labels[np.array(indices, np.intp)]


class MapLabelling(ClassLabelling):
    """Gives each pixel of an output of this `size` a position among the classes."""

    def __init__(
        self, dataset: Dataset, known: list[str] | None, width: int, ignored: int | None, size: Size
    ) -> None:
        super().__init__(dataset, known, width, ignored)
        self._size = size

    def _stored(self, indices: Sequence[int], framing: Framing) -> Array:
        maps = np.empty((len(indices), *self._size), np.int32)
        for labels, index in zip(maps, indices):
            if isinstance(self._labels, MapFiles):
                found = self._labels.read(index)[0]
                _check_proportions(self._labels[index], found, framing.size)
            else:
                found = self._labels[np.array([index])].squeeze()
            labels[...] = resampled_labels(found, framing.region, self._size)
        return maps

    def follow(self, labels: Array, moves: Sequence[Move]) -> None:
        for label_map, move in zip(labels, moves):
            move.apply(label_map)


def _check_proportions(path: str, labels: Array, image: Size | None) -> None:
    rows, columns = labels.shape
    aspect = image[1] / image[0] if image else columns / rows
    if not math.isclose(columns, rows * aspect, rel_tol=0.02, abs_tol=1 + aspect):
        raise DamagedImageError(
            f"{path} is {columns} x {rows}, which are not the proportions of its image"
        )
