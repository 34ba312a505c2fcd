"""The first stage: each image goes through the trunk once, and its features are kept on a disk."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from functools import cached_property, partial

import numpy as np

from timlcy._data.feed import DatasetFeed
from timlcy._data.labelling import Framing
from timlcy._data.rows import Rows
from timlcy._runtime.session import Session
from timlcy._storage.sources import Filler, InFile, InMemory, OpenFile, Source
from timlcy._support.errors import DataError, FileError
from timlcy._support.log import log
from timlcy._support.progress import progress_bar
from timlcy._support.temporary import is_in_memory, temporary_file
from timlcy._support.types import ITEM_BYTES, Array, DType, Floats
from timlcy._training.checkpoint import Checkpoint
from timlcy._training.finetune.options import Options
from timlcy._training.fleet import features as shared_features
from timlcy._training.interruption import Interrupted, Interruption
from timlcy._training.job import Document

_TITLES = {"train": "features", "val": "val features"}


class Storage:
    """How an image's features are kept: as a row of `width` numbers of this type."""

    dtype: DType = "float32"

    def __init__(self, width: int) -> None:
        self.width = width

    def stored(self, values: Floats) -> Array:
        return np.ascontiguousarray(values)


class _Part:
    """The features and labels of a feed's first `reached` images, less those that are damaged."""

    def __init__(self, feed: DatasetFeed, storage: Storage) -> None:
        self.feed, self._storage, self._width = feed, storage, storage.width
        self.reached = self.count = self._crc = 0
        no_labels = feed.labelling.read([], Framing())
        self._labels = np.empty((feed.count, *no_labels.shape[1:]), no_labels.dtype)

    @cached_property
    def _file(self) -> OpenFile:
        size = ITEM_BYTES[self._storage.dtype] * self._width * self.feed.count
        file, folder = temporary_file("the features", size, or_memory=True)
        if is_in_memory(folder):
            log.warning(
                "Keeping the features in %s, which takes memory. "
                "Set TMPDIR to a folder on a disk or card.",
                folder,
            )
        with file:
            return OpenFile(file, f"the features' temporary file in {folder}")

    @cached_property
    def _data_checksum(self) -> int:
        return self.feed.checksum()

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

    def add(self, values: Floats, labels: Array, reached: int) -> None:
        """It is whole at every moment, so it can be saved whatever ends the work."""
        rows, count = self._storage.stored(values), self.count + len(labels)
        self._write(rows, self.count * self._width)
        self._labels[self.count : count] = labels
        self._crc, self.count, self.reached = zlib.crc32(rows.data, self._crc), count, reached

    def samples(self) -> tuple[Rows, Array]:
        if not self.count:
            raise DataError(f"every image in a part of {self.feed.dataset.source} is damaged")
        values = Rows("the features", (self._width,), self._storage.dtype)
        with open(self._file.descriptor, "rb", closefd=False) as file:
            values.add(file, 0, self.count)
        return values, self._labels[: self.count]

    def record(self) -> Document:
        damaged = sorted(self.feed.dataset.damaged)
        return {"data": self._data_checksum, "reached": self.reached, "damaged": damaged}

    def shapes(self) -> dict[str, Source]:
        """Stand-ins for its tensors, once it is whole."""
        values = Filler((self.feed.count, self._width))
        values.dtype = self._storage.dtype
        return {"values": values, "labels": Filler(self._labels.shape)}

    def tensors(self) -> dict[str, Source]:
        if not self.count:
            return {}
        values = InFile(self._file, 0, (self.count, self._width), self._storage.dtype, self._crc)
        return {"values": values, "labels": InMemory(self._labels[: self.count])}

    def restore(self, record: Document, values: Source, labels: Source) -> None:
        """A job may go on with other validation images, whose features are then computed anew."""
        if record["data"] != self._data_checksum or values.shape[1] != self._width:
            return
        place = 0
        for piece in values.stored_pieces():
            self._write(piece, place)
            self._crc, place = zlib.crc32(piece.data, self._crc), place + piece.size
        self.count, self.reached = values.shape[0], record["reached"]
        self._labels[: self.count] = labels.read()
        self.feed.dataset.damaged.update(record["damaged"])


class Features:
    """`feeds` has the "train" images, and perhaps the "val" ones."""

    def __init__(self, feeds: Mapping[str, DatasetFeed], storage: Storage) -> None:
        self.width = storage.width
        self._parts = {name: _Part(feed, storage) for name, feed in feeds.items()}

    def samples(self, part: str) -> tuple[Rows, Array] | None:
        return self._parts[part].samples() if part in self._parts else None

    @property
    def is_whole(self) -> bool:
        return all(part.reached == part.feed.count for part in self._parts.values())

    def record(self) -> Document:
        return {name: part.record() for name, part in self._parts.items()}

    def tensors(self) -> dict[str, Source]:
        return {
            f"features/{name}/{key}": source
            for name, part in self._parts.items()
            for key, source in part.tensors().items()
        }

    def final_shapes(self) -> dict[str, Source]:
        return {
            f"features/{name}/{key}": stand_in
            for name, part in self._parts.items()
            for key, stand_in in part.shapes().items()
        }

    def keep_in(self, checkpoint: Checkpoint) -> None:
        """Take the features that it holds, and be part of it from now on."""
        checkpoint.features = self
        for name, part in self._parts.items():
            part.feed.refuse_new_damage()
            saved = [checkpoint.tensors.pop(f"features/{name}/{k}", None) for k in part.shapes()]
            if saved[0] and saved[1]:
                part.restore(checkpoint.saved["features"][name], saved[0], saved[1])
        if (
            done := sum(part.reached for part in self._parts.values())
        ) and not checkpoint.has_steps:
            log.info("Resuming from %s, after the features of %d images", checkpoint.path, done)

    def compute(self, trunk: Session, checkpoint: Checkpoint | None, options: Options) -> None:
        # Features alone must not take the place of steps that were taken on them.
        checkpoint = None if checkpoint is None or checkpoint.has_steps else checkpoint
        while not self.is_whole:
            with Interruption(wanted=checkpoint is not None) as interruption:

                def between_batches() -> None:
                    interruption.check()
                    if options.ranks.is_federated:  # Others meet after every batch anyway.
                        options.ranks.check()
                    if checkpoint and checkpoint.is_due():
                        checkpoint.save_features()

                try:
                    with suppress(Interrupted):
                        for name, part in self._parts.items():
                            _complete(name, part, trunk, options, between_batches)
                finally:
                    if checkpoint and self.tensors():
                        checkpoint.save_features()


def _complete(
    name: str, part: _Part, trunk: Session, options: Options, between_batches: Callable[[], None]
) -> None:
    compute = partial(shared_features.lead, name) if options.ranks.shares > 1 else _computed
    with (
        closing(compute(part.feed, trunk, part.reached)) as batches,
        progress_bar(_TITLES[name], part.feed.count, options.progress, part.reached) as advance,
    ):
        for reached, values, labels in batches:
            if len(values):
                part.add(values, labels, reached)
            part.reached = reached
            advance(reached)
            between_batches()


def _computed(feed: DatasetFeed, trunk: Session, start: int) -> Generator[shared_features.Computed]:
    """The features are only lent, until the next are asked for."""
    room = trunk.room_to_prefetch
    with closing(feed.batches(trunk.inputs_at_once, None, start, (), room)) as batches:
        for reached, (x, labels) in batches:
            if not len(x):
                yield reached, x, labels
                continue
            with trunk.outputs_of(*trunk.filling_from(x)) as (values,):
                yield reached, values, labels
