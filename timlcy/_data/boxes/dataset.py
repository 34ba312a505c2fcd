"""Data with boxes, as parts to train and score on, and its labels in a network's terms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from timlcy._data.annotation import Annotation
from timlcy._data.classes import Classes
from timlcy._data.dataset import Dataset, checksum
from timlcy._data.export import COUNTED
from timlcy._data.images.augmentation import Move
from timlcy._data.labelling import Framing, Labelling
from timlcy._support.types import Array, Floats

# A labelled box is a row of its class, its kind, and its left, top, right and bottom as shares.
CLASS, KIND, CORNERS, ROW = 0, 1, slice(2, 6), 6


class LabelledBoxes(np.ndarray):
    """A batch's boxes. The type keeps them from being taken for an array of targets."""


class BoxDataset(Dataset):
    """Images with their rows of `boxes`. `aspect` is the usual picture's width over height."""

    def __init__(
        self,
        source: str,
        images: list[str],
        boxes: Sequence[Floats],
        classes: Classes,
        aspect: float,
    ) -> None:
        self.rows = np.concatenate([np.empty((0, ROW), np.float32), *boxes])
        ends = np.cumsum([0, *map(len, boxes)], dtype=np.int32)
        self.spans = np.stack([ends[:-1], ends[1:]], 1)
        self.aspect = aspect
        used = set(map(int, np.unique(self.rows[:, CLASS])))
        # A split keeps the share of the images that start with each class, and of the empty ones.
        firsts = np.array([its[0, CLASS] if len(its) else -1 for its in boxes], np.int32)
        super().__init__(source, images, firsts, used, classes, None)
        self.annotation = Annotation.BOXES

    def boxes_of(self, index: int) -> Floats:
        return self.rows[slice(*self.spans[index])]

    def counted_boxes(self) -> Floats:
        rows = np.concatenate([self.rows[:0], *map(self.boxes_of, self.picks.tolist())])
        return rows[rows[:, KIND] == COUNTED]

    def checksum(self) -> int:
        return checksum([self.picks.astype("<i4"), self.images, self.spans, self.rows])


class BoxLabelling(Labelling):
    """Gives each image a row for the picture itself, then its boxes, then rows of class -1.

    All are in shares of the network's input, and not clipped to it. `places` gives the model's
    number for each of the data's classes.
    """

    def __init__(self, dataset: BoxDataset, places: dict[int, int]) -> None:
        self._dataset, names = dataset, dataset.classes.names
        self.names = {place: names[label] for label, place in places.items()}
        self._places = np.array([places.get(label, -1) for label in range(max(names) + 1)])
        self._most = int(np.diff(dataset.spans).max(initial=0))

    def read(self, indices: Sequence[int], framing: Framing) -> Array:
        labels = np.zeros((len(indices), 1 + self._most, ROW), np.float32)
        labels[..., CLASS], labels[:, 0, CORNERS] = -1, (0, 0, 1, 1)
        for rows, index in zip(labels, indices):
            boxes = self._dataset.boxes_of(index)
            rows[1 : 1 + len(boxes)] = boxes
            rows[1 : 1 + len(boxes), CLASS] = self._places[boxes[:, CLASS].astype(np.intp)]
        left, top, right, bottom = framing.region
        labels[..., CORNERS] -= (left, top) * 2
        labels[..., CORNERS] /= (right - left, bottom - top) * 2
        return labels.view(LabelledBoxes)

    def follow(self, labels: Array, moves: Sequence[Move]) -> None:
        for corners, move in zip(labels[..., CORNERS], moves):
            if move.shift:
                corners -= move.shift[::-1] * 2
            if move.flipped:
                corners[:, [0, 2]] = 1 - corners[:, [2, 0]]
