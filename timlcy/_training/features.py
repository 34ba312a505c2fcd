"""The feature cache: each image goes through a trunk once, and its features are kept on a disk."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import cached_property

import numpy as np

from timlcy._data.dataset import Dataset
from timlcy._data.feed import DatasetFeed
from timlcy._data.labelling import Framing, Labelling
from timlcy._data.rows import Rows
from timlcy._model.model import Model
from timlcy._runtime.session import Session
from timlcy._storage.sources import Filler, InFile, OpenFile, Source
from timlcy._support.errors import DataError, FileError
from timlcy._support.log import log
from timlcy._support.progress import Monitor
from timlcy._support.temporary import is_in_memory, temporary_file
from timlcy._support.types import ITEM_BYTES, Array, Floats
from timlcy._tasks.fitting import Features, Storage
from timlcy._training.fleet.alone import Computed, Fleet
from timlcy._training.job import Document


class _SampleIndices(Labelling):
    """Labels each image with its own index, so that a batch shows which images were damaged."""

    def read(self, indices: Sequence[int], framing: Framing) -> Array:
        return np.array(indices, np.int32)


class FeatureCache:
    """The features of the first `reached` of some samples. Those that are damaged have none."""

    def __init__(self, trunk: Model, samples: Dataset, storage: Storage) -> None:
        self.feed, self._storage = DatasetFeed(trunk, samples, _SampleIndices()), storage
        self.reached = self.count = self._crc = 0
        self._indices = np.empty(self.feed.count, np.int32)

    @property
    def is_full(self) -> bool:
        return self.reached == self.feed.count

    def fill(
        self,
        trunk: Session,
        fleet: Fleet,
        monitor: Monitor,
        title: str,
        between_batches: Callable[[], None] = lambda: None,
    ) -> None:
        """Compute the features that it lacks. Of a fleet, only the `collectors` receive them."""

        def compute(order: Array, size: int) -> Generator[Computed]:
            return _computed(self.feed, trunk, self._storage, order, size)

        samples = range(self.reached, self.feed.count)
        with (
            closing(fleet.collect(compute, samples, trunk.inputs_at_once)) as batches,
            monitor.stage(title, self.feed.count, self.reached) as advance,
        ):
            for length, values, indices in batches:
                self._add(length, values, indices)
                advance(self.reached)
                between_batches()

    def _add(self, length: int, values: Floats, indices: Array) -> None:
        """Add a batch of `length` samples. The cache can be saved, wherever this is cut off."""
        crc, count = self._crc, self.count + len(indices)
        if len(indices):
            if not np.isfinite([values.min(), values.max()]).all():
                raise DataError(
                    "the model gives features that are not finite. Check the images, and give the "
                    "preprocessing that it was trained with."
                )
            rows = self._storage.encode(values)
            self._write(rows, self.count * self._storage.width)
            self._indices[self.count : count], crc = indices, zlib.crc32(rows.data, crc)
        if len(indices) < length:  # Another rank may have met the damage.
            batch = self.feed.dataset.picks[self.reached : self.reached + length]
            self.feed.dataset.damaged.update(np.setdiff1d(batch, indices).tolist())
        self._crc, self.count, self.reached = crc, count, self.reached + length

    @cached_property
    def _file(self) -> OpenFile:
        size = ITEM_BYTES[self._storage.dtype] * self._storage.width * self.feed.count
        file, folder = temporary_file("the features", size, or_memory=True)
        if is_in_memory(folder):
            log.warning(
                "Keeping the features in %s, which takes memory. "
                "Set TMPDIR to a folder on a disk or card.",
                folder,
            )
        with file:
            return OpenFile(file, f"the features' temporary file in {folder}")

    def _write(self, values: Array, place: int) -> None:
        try:
            with open(self._file.descriptor, "wb", closefd=False) as file:
                file.seek(values.itemsize * place)
                file.write(values.data)
        except OSError as error:
            raise FileError(
                f"cannot write {self._file.name}: {error.strerror}. "
                "Set TMPDIR to a folder that has room."
            ) from error

    def features(self) -> Features:
        rows = Rows("the features", (self._storage.width,), self._storage.dtype)
        if self.count:
            with open(self._file.descriptor, "rb", closefd=False) as file:
                rows.add(file, 0, self.count)
        return Features(rows, self._indices[: self.count])

    # What a checkpoint keeps.

    @cached_property
    def _data_checksum(self) -> int:
        return self.feed.checksum()

    def record(self) -> Document:
        picks = self.feed.dataset.picks[: self.reached]
        damaged = np.setdiff1d(picks, self._indices[: self.count]).tolist()
        return {"data": self._data_checksum, "reached": self.reached, "damaged": damaged}

    def values(self) -> Source:
        shape = self.count, self._storage.width
        return InFile(self._file, 0, shape, self._storage.dtype, self._crc)

    def final_shape(self) -> Source:
        """A stand-in for `values` once the cache is full."""
        stand_in = Filler((self.feed.count, self._storage.width))
        stand_in.dtype = self._storage.dtype
        return stand_in

    def restore(self, record: Document, values: Source) -> None:
        """Take saved features, unless they are of other images. A job's val images may change."""
        picks = self.feed.dataset.picks[: record["reached"]]
        indices = picks[~np.isin(picks, record["damaged"])]
        if (record["data"], values.shape) != (
            self._data_checksum,
            (len(indices), self._storage.width),
        ):
            return
        place = 0
        for piece in values.stored_pieces():
            self._write(piece, place)
            self._crc, place = zlib.crc32(piece.data, self._crc), place + piece.size
        self.count, self.reached = len(indices), len(picks)
        self._indices[: self.count] = indices
        self.feed.dataset.damaged.update(record["damaged"])


def _computed(
    feed: DatasetFeed, trunk: Session, storage: Storage, order: Array, size: int
) -> Generator[Computed]:
    """Run the trunk on these samples. A batch's features last until the next is asked for."""
    batches, start = feed.batches(size, order, room_to_prefetch=trunk.room_to_prefetch), 0
    with closing(batches):
        for reached, (x, indices) in batches:
            if len(x):
                with storage.computed(trunk, x) as values:
                    yield Computed(reached - start, values, indices)
            else:
                yield Computed(reached - start, np.empty(0, np.float32), indices)
            start = reached
