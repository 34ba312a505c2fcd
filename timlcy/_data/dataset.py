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

from timlcy._data.classes import Classes
from timlcy._data.export import Annotation
from timlcy._data.label_maps import MapFiles
from timlcy._data.rows import Stack, in_pieces
from timlcy._support.log import log

if TYPE_CHECKING:
    from typing_extensions import Self

_SAMPLED_FILES = 64


class Dataset:
    """A part of what `open_data` found, to pass to `Trainer.fit` or `Network.evaluate`."""

    def __init__(
        self,
        source: str,
        images: list[str] | Stack,
        labels: MapFiles | Stack,
        used: set[int],
        classes: Classes,
        ignore_label: int | None,
    ) -> None:
        self._source, self._images, self._labels = source, images, labels
        self._used, self._classes, self._ignore_label = used, classes, ignore_label
        self._picks = np.arange(len(images))
        self._damaged: set[int] = set()
        has_maps = isinstance(labels, MapFiles) or len(labels.shape) > 1
        self._annotation = Annotation.MAP if has_maps else Annotation.CLASS
        self._defect_masks: dict[str, str] = {}  # By image's path, where MVTec's layout has one.
        self._fingerprints: dict[int, bytes | None] = {}  # A cache that all subsets share.

    def __len__(self) -> int:
        return len(self._picks)

    def __repr__(self) -> str:
        return f"<{len(self)} samples of {self._source}>"

    @property
    def _task(self) -> str:
        """The task that these labels are for."""
        return self._annotation.value

    def _subset(self, picks: NDArray[np.intp]) -> Self:
        part = copy.copy(self)
        part._picks, part._damaged = picks, set()
        return part

    @staticmethod
    def _of_images(source: str, images: list[str] | Stack) -> Dataset:
        """Unlabelled images, as a data set of one nameless class."""
        return Dataset(
            source, images, np.zeros(len(images), np.int32), {0}, Classes({0: ""}, True), None
        )

    def _unlabelled(self) -> Dataset:
        same = self._of_images(self._source, self._images)._subset(self._picks)
        same._damaged, same._fingerprints = self._damaged, self._fingerprints
        return same

    def _files(self) -> Iterator[str]:
        for paths in (self._images, self._labels):
            yield from paths if isinstance(paths, list) else ()

    def _name_of(self, index: int) -> str:
        images = self._images
        return images[index] if isinstance(images, list) else f"sample {index} of {self._source}"

    def _pass_over(self, index: int, error: Exception) -> None:
        if index not in self._damaged:
            self._damaged.add(index)
            log.warning("Skipped a damaged image: %s", error)

    def _changed_since(self, index: int, moment: int) -> bool:
        """Whether a sample's files were written to, replaced or locked after these nanoseconds."""
        for paths in (self._images, self._labels):
            with suppress(OSError):
                # A board without a clock sees all files in the future.
                if (
                    isinstance(paths, list)
                    and moment < os.stat(paths[index]).st_ctime_ns <= time.time_ns()
                ):
                    return True
        return False

    def _checksum(self) -> int:
        """A number that tells data sets apart, wherever they lie."""
        return checksum([self._picks.astype("<i4"), self._images, self._labels])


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
