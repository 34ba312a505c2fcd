"""One split of a data set: images and their labels, read when they are needed."""

from __future__ import annotations

import copy
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from timlcy._data.annotation import Annotation
from timlcy._data.classes import Classes
from timlcy._data.label_maps import MapFiles
from timlcy._data.rows import Stack, in_pieces
from timlcy._support.log import log

if TYPE_CHECKING:
    from typing_extensions import Self

_SAMPLED_FILES = 64


class Dataset:
    """The samples of one split: those of `images` and `labels` whose indices are in `picks`."""

    def __init__(
        self,
        source: str,
        images: list[str] | Stack,
        labels: MapFiles | Stack,
        used: set[int],
        classes: Classes,
        ignore_label: int | None,
    ) -> None:
        self.source, self.images, self.labels = source, images, labels
        self.used, self.classes, self.ignore_label = used, classes, ignore_label
        self.picks = np.arange(len(images))
        self.damaged: set[int] = set()
        has_maps = isinstance(labels, MapFiles) or len(labels.shape) > 1
        self.annotation = Annotation.MAP if has_maps else Annotation.CLASS
        self.defect_masks: dict[str, str] = {}  # By image's path, where MVTec's layout has one.
        self.fingerprints: dict[int, bytes | None] = {}  # A cache that all subsets share.

    def __len__(self) -> int:
        return len(self.picks)

    def __repr__(self) -> str:
        return f"<{len(self)} samples of {self.source}>"

    @property
    def task(self) -> str:
        """The task that these labels are for."""
        return self.annotation.value

    def subset(self, picks: NDArray[np.intp]) -> Self:
        part = copy.copy(self)
        part.picks, part.damaged = picks, set()
        return part

    @staticmethod
    def of_images(source: str, images: list[str] | Stack) -> Dataset:
        """Unlabelled images, as a data set of one nameless class."""
        return Dataset(
            source, images, np.zeros(len(images), np.int32), {0}, Classes({0: ""}, True), None
        )

    def unlabelled(self) -> Dataset:
        same = self.of_images(self.source, self.images).subset(self.picks)
        same.damaged, same.fingerprints = self.damaged, self.fingerprints
        return same

    def label_columns(self) -> dict[str, list[str]]:
        """Its samples' labels as the columns of a list, if a list can hold them."""
        if self.annotation is not Annotation.CLASS or isinstance(self.labels, MapFiles):
            return {}
        labels = self.labels[self.picks].tolist()
        return {"label": [self.classes.names.get(label, str(label)) for label in labels]}

    def files(self) -> Iterator[str]:
        for paths in (self.images, self.labels):
            yield from paths if isinstance(paths, list) else ()

    def name_of(self, index: int) -> str:
        images = self.images
        return images[index] if isinstance(images, list) else f"sample {index} of {self.source}"

    def pass_over(self, index: int, error: Exception) -> None:
        if index not in self.damaged:
            self.damaged.add(index)
            log.warning("Skipped a damaged image: %s", error)

    def changed_since(self, index: int, moment: int) -> bool:
        """Whether a sample's files were written to, replaced or locked after these nanoseconds."""
        for paths in (self.images, self.labels):
            with suppress(OSError):
                # A board without a clock sees all files in the future.
                if (
                    isinstance(paths, list)
                    and moment < os.stat(paths[index]).st_ctime_ns <= time.time_ns()
                ):
                    return True
        return False

    def checksum(self) -> int:
        """A number that tells data sets apart, wherever they lie."""
        return checksum([self.picks.astype("<i4"), self.images, self.labels])


def checksum(stacks: Iterable[list[str] | Stack]) -> int:
    """A CRC of all values in arrays, and of the sizes of files and the bytes of a few."""
    total = 0
    for stack in stacks:
        pieces = _file_traits(stack) if isinstance(stack, list) else in_pieces(stack)
        for piece in pieces:
            if not isinstance(piece, bytes):
                # NumPy's usual integer has 32 bits on a board and 64 on a PC.
                piece = (piece.astype(np.int32) if piece.dtype == np.int64 else piece).tobytes()
            total = zlib.crc32(piece, total)
    return total


def _file_traits(paths: list[str]) -> Iterable[Any]:
    step = max(len(paths) // _SAMPLED_FILES, 1)
    for index, path in enumerate(paths):
        with suppress(OSError):  # Decoding the file will report it.
            yield os.path.getsize(path).to_bytes(8, "little")
            if index % step == 0:
                with open(path, "rb") as file:
                    yield from iter(lambda: file.read(2**18), b"")
