"""Batches for one network, from the caller's arrays or from a data set."""

from __future__ import annotations

import math
import time
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlcy._data.dataset import Dataset, checksum
from timlcy._data.images import augmentation
from timlcy._data.images.decoding import DamagedImageError, pillow
from timlcy._data.images.preprocessing import (
    Layout,
    Preprocessing,
    from_frame,
    input_layout,
)
from timlcy._data.labelling import ClassLabelling, Framing, Labelling
from timlcy._data.rows import Rows, Stack
from timlcy._model.model import Model
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, DataError, ShapeError
from timlcy._support.lazy_rows import LazyRows

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Indices = NDArray[np.intp]
Random = np.random.Generator


class Batch(NamedTuple):
    x: Any  # An array, or LazyRows.
    labels: Any  # One array, or a tuple with one for each output.


class Feed:
    """What a batch holds depends only on its samples and its key, so a run can start anywhere."""

    count: int
    _decoded_bytes = 0  # Of each sample, where samples must be decoded or resized.

    def __init__(self, augment: Sequence[str]) -> None:
        self.augment = augment

    def batches(
        self,
        size: int,
        order: Indices | None = None,
        start: int = 0,
        key: Sequence[int] = (),
        room_to_prefetch: float = 0,
    ) -> Generator[tuple[int, Batch]]:
        """Each batch, after the place in `order` that it reaches. Damaged images are left out.

        Where a second batch fits these bytes, another thread makes it while the first is used.
        """
        samples = np.arange(self.count) if order is None else order

        def make(first: int) -> tuple[int, Batch]:
            picks = samples[first : first + size]
            random = np.random.default_rng([*key, first]) if self.augment else None
            return first + len(picks), self.batch(picks, random)

        firsts = range(start, len(samples), size)
        worker = _started_worker() if 0 < size * self._decoded_bytes <= room_to_prefetch else None
        if worker is None:
            yield from map(make, firsts)
            return
        # Pillow and the kernels both release the GIL.
        with worker:
            coming = [worker.submit(make, first) for first in firsts[:1]]
            for first in firsts:
                coming[0].result()
                if first + size < len(samples):
                    coming.append(worker.submit(make, first + size))
                yield coming.pop(0).result()

    def refuse_new_damage(self) -> None:
        """From now on, an image that was sound, or has been changed, is never passed over."""

    def checksum(self) -> int:
        raise NotImplementedError

    def batch(self, picks: Indices, random: Random | None) -> Batch:
        raise NotImplementedError


def _started_worker() -> ThreadPoolExecutor | None:
    from concurrent.futures import ThreadPoolExecutor

    worker = ThreadPoolExecutor(1)
    try:
        worker.submit(int)
    except RuntimeError:  # The system allows no more threads, or has no memory for one.
        return None
    return worker


class ArrayFeed(Feed):
    """Arrays that go to the network as they are."""

    def __init__(self, model: Model, x: Any, labels: Any, augment: Sequence[str] = ()) -> None:
        super().__init__(augment)
        if labels is None:
            raise ArgumentError(
                f"expected images and their labels, or data from timlcy.open_data(path); "
                f"got {type(x).__name__} and no labels"
            )
        self._x: Stack = x if isinstance(x, Rows) else checks.real_array("the images", x)
        outputs = len(model.graph.outputs)
        # As in Trainer.step, one array may serve every output.
        self._several = outputs > 1 and isinstance(labels, tuple) and len(labels) == outputs
        groups = labels if self._several else [labels]
        self._labels = [checks.real_array("the labels", group) for group in groups]
        for group in self._labels:
            if not group.ndim or not len(group) or group.shape[:1] != self._x.shape[:1]:
                raise ShapeError(
                    f"expected at least one sample and a label for each, got images of shape "
                    f"{self._x.shape} and labels of shape {group.shape}"
                )
        self.count = len(self._x)
        self._layout = input_layout(model)
        if augment:
            fitting = self._layout and self._x.shape[1:] == model.input.shape
            if not fitting or self._several or self._labels[0].ndim not in (1, 3):
                raise ArgumentError(
                    f"augmentation needs images of the input's shape {model.input.shape}, "
                    "each with one label or one label map"
                )

    def checksum(self) -> int:
        return checksum([self._x, *self._labels])

    def batch(self, picks: Indices, random: Random | None) -> Batch:
        x, labels = self._x[picks], [group[picks] for group in self._labels]
        if random and self._layout:
            x, maps = np.ascontiguousarray(x), labels[0] if labels[0].ndim == 3 else None
            moves = augmentation.change(self.augment, self._layout.frames(x), random)
            for label_map, move in zip(() if maps is None else maps, moves):
                move.apply(label_map)
        return Batch(x, tuple(labels) if self._several else labels[0])


class DatasetFeed(Feed):
    """A data set, through the model's preprocessing, with its labels as the model's outputs."""

    # Whether pixels that need a mean and a std get them only as they enter the plan, as LazyRows.
    # A batch of floats would take four times their memory.
    normalises_late = False

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        labelling: Labelling | None = None,
        augment: Sequence[str] = (),
    ) -> None:
        """Without a `labelling`, the labels count the data's own classes."""
        super().__init__(augment)
        self.dataset, self.count, self._shape = dataset, len(dataset), model.input.shape
        self.labelling = labelling or ClassLabelling.of_own_classes(dataset)
        self._was_read = np.zeros(len(dataset.images), bool)
        self._strict_since: int | None = None
        images = dataset.images
        self._stored = None if isinstance(images, list) else Layout.of(images.shape[1:])
        layout = input_layout(model)
        # Arrays that are no images, such as a sensor's, can only be taken as they are.
        self._as_stored = (
            not isinstance(images, list)
            and images.shape[1:] == self._shape
            and not (layout and layout.channels in (1, 3))
        )
        if self._as_stored:
            if augment:
                raise ArgumentError(f"samples of shape {self._shape} cannot be augmented")
            return
        self._preprocessing = Preprocessing(
            model, isinstance(images, list) or images.dtype == np.uint8
        )
        if self._stored and self._preprocessing.fits(self._stored):
            return
        pillow()
        self._decoded_bytes = math.prod(self._shape)
        resizable = self._stored is not None and self._stored.channels <= 4
        if not isinstance(images, list) and not (resizable and images.dtype == np.uint8):
            raise ShapeError(
                f"{dataset.source} holds {images.dtype} samples of shape {images.shape[1:]}, "
                f"and the model takes {self._shape}. Only uint8 images are resized."
            )

    def checksum(self) -> int:
        return self.dataset.checksum()

    def batch(self, picks: Indices, random: Random | None) -> Batch:
        picks = self.dataset.picks[picks]
        images = self.dataset.images
        if self._decoded_bytes:
            x, labels = self._decoded(picks, random)
            changes = [kind for kind in self.augment if kind != "crop"]
        else:
            assert not isinstance(images, list)
            x, changes = self._rearranged(images[picks]), list(self.augment)
            labels = self.labelling.read(picks.tolist(), Framing())
        if random:
            moves = augmentation.change(changes, self._preprocessing.layout.frames(x), random)
            self.labelling.follow(labels, moves)
        return Batch(x if self._as_stored else self._normalised(x), labels)

    def _normalised(self, x: NDArray[Any]) -> NDArray[Any] | LazyRows:
        normalised = self._preprocessing.normalised
        if not (self.normalises_late and self._preprocessing.normalises):
            return normalised(x)
        return LazyRows(len(x), lambda k, row: normalised(x[k : k + 1], out=row))

    def _rearranged(self, stored: NDArray[Any]) -> NDArray[Any]:
        if self._as_stored or not self._stored:
            return stored
        x = np.empty(
            (len(stored), *self._shape), np.uint8 if stored.dtype == np.uint8 else np.float32
        )
        preprocessing = self._preprocessing
        preprocessing.layout.frames(x)[...] = preprocessing.ordered(self._stored.frames(stored))
        return x

    def _decoded(self, picks: Indices, random: Random | None) -> tuple[NDArray[Any], NDArray[Any]]:
        preprocessing, images = self._preprocessing, self.dataset.images
        x = np.empty((len(picks), *self._shape), np.uint8)
        labels = [self.labelling.read([], Framing())]
        frames, done = preprocessing.layout.frames(x), 0
        for index in picks.tolist():
            try:
                if isinstance(images, list):
                    image = preprocessing.read(images[index])
                else:
                    assert self._stored
                    image = from_frame(self._stored.frames(images[np.array([index])])[0])
                box = preprocessing.region((image.height, image.width))
                if random and "crop" in self.augment:
                    box = augmentation.random_box(box, random)
                labels.append(
                    self.labelling.read([index], Framing(box, (image.height, image.width)))
                )
            except DamagedImageError as error:
                self._pass_over(index, error)
                continue
            self._was_read[index] = True
            frames[done] = preprocessing.ordered(preprocessing.pixels(image, box))
            done += 1
        return x[:done], np.concatenate(labels).view(type(labels[0]))

    def refuse_new_damage(self) -> None:
        self._strict_since = time.time_ns()

    def _pass_over(self, index: int, error: DamagedImageError) -> None:
        since = self._strict_since
        if since and (self._was_read[index] or self.dataset.changed_since(index, since)):
            raise DataError(
                f"the data changed while it was in use: {error}. Put it back as it was, and run "
                "again to resume from the checkpoint."
            )
        self.dataset.pass_over(index, error)
