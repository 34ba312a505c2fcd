"""One lesson: its images go through the trunk once, and their sums join the model's."""

from __future__ import annotations

import math
import os
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from timlcy._data.classes import Classes, in_order, places_of
from timlcy._data.data import Data, read_data
from timlcy._data.dataset import Dataset
from timlcy._data.discovery import UnlabelledError
from timlcy._data.feed import DatasetFeed
from timlcy._data.fingerprints import fingerprints
from timlcy._data.rows import Rows
from timlcy._data.tree import WHOLE, images_under, is_image, tidy
from timlcy._model.lessons import Lessons
from timlcy._model.model import Model
from timlcy._model.task_table import TASKS
from timlcy._network import Network, batched_network
from timlcy._planning.plan import LimitTooLowError
from timlcy._runtime import allocation
from timlcy._runtime.session import Session, Settings
from timlcy._storage.sources import InMemory
from timlcy._storage.store import Store
from timlcy._support.errors import ArgumentError, DataError, UnsupportedError
from timlcy._support.files import PathLike, as_path
from timlcy._support.log import log
from timlcy._support.progress import progress_bar
from timlcy._support.text import listed
from timlcy._support.types import Floats
from timlcy._tasks import heads
from timlcy._tasks.stream import with_oddness
from timlcy._training import pretrained
from timlcy._training.teach import discriminant, head
from timlcy._training.teach.sums import Moments, Sums, check_saved, saved_images

_MOST_FEATURES = 4096  # VGG's. The sums grow with the square.
_DRIFT = 0.05  # The most by which rounding, as to float16, may move the features.
_AT_ONCE = 32  # Images whose features are added in one step.


def open_lesson(data: PathLike | Data, **options: Any) -> Data:
    """As `open_data`, but loose images, or just one, are of the class that their folder names."""
    if isinstance(data, Data):
        return data
    source = as_path(data)
    if os.path.isfile(source) and is_image(source):
        folder, images = os.path.dirname(source), [source]
    else:
        try:
            return read_data(source, task="classes", **options)
        except UnlabelledError:
            folder, images = source, list(images_under(source))
    name = tidy(os.path.basename(os.path.abspath(folder)))
    log.info("Took the folder's name, %r, for the class of %s", name, source)
    part = Dataset.of_images(source, images)
    part.classes = Classes({0: name}, numbered=False)
    return Data({WHOLE: part}, 0)


class Lesson:
    """Making one plans it, and allocates nothing. Call `sums`, and then `finish`."""

    def __init__(self, source: Model, data: Data, **resources: Any) -> None:
        """`resources` are the threads and the memory limit."""
        self._samples, self._resources = data.main, resources
        _check_kind(self._samples)
        data.record_levels(source)
        self._earlier = Lessons.of(source)
        self.known = head.taught_classes(source)
        data.check_classes(self.known)
        if not self._earlier:
            pretrained.check(source, "teach")
            _warn_of_forgetting(source)
        limit = Settings.checked(3, 1, **resources).memory_limit
        if limit is not None:
            source.store.spill()
        self._trunk = heads.trunk(source)
        self.width = _width(self._trunk)
        if self._earlier:
            check_saved(len(self.known), self.width, self._earlier.tensors)
        self._names = _class_names(self._samples, self.known)
        self.taught = self.corrected = self.repeated = self.damaged = 0
        if not self._names:
            raise DataError(f"every label of {self._samples.source} is the ignored one")
        self._plan(limit)

    def _plan(self, limit: int | None) -> None:
        """The trunk, the sums and the result are in memory one after another."""
        classes = sorted({*self.known, *self._names.values()})
        self._bytes_for_sums = discriminant.bytes_needed(self.width, len(classes))
        blank = head.Head(self._trunk, classes).model
        images = len(self._samples) + (self._earlier.tensors["labels"].size if self._earlier else 0)
        kept = 2 * self.width * (self.width + 3 + 2 * len(classes)) + 12 * images
        self.file_size = sum(source.nbytes for source in blank.store.sources.values()) + kept
        if limit is None:
            return
        sessions = (
            Session(model, Settings.checked(3, 1, **self._resources))
            for model in (self._trunk, with_oddness(blank))
        )
        least = self._bytes_for_sums
        for session in sessions:
            try:
                session.plan_for(None)
            except LimitTooLowError as error:
                least = max(least, error.least)
        if least > limit:
            raise LimitTooLowError.of(limit, least)

    def sums(self, progress: bool = False) -> Sums:
        """Of this lesson alone."""
        before = saved_images(self.known, self._earlier.tensors) if self._earlier else {}
        news = self._news(before)
        features = self._features(list(news), progress)
        damaged = self._samples.damaged
        images = [image for index, image in news.items() if index not in damaged]
        self.damaged = len(news) - len(images)
        allocation.check_room(self._bytes_for_sums, self._bytes_for_sums)
        sums = Sums(self.width)
        for first in range(0, len(images), _AT_ONCE):
            keys, names = zip(*images[first : first + _AT_ONCE])
            values = head.unit(features[np.arange(first, first + len(keys))].astype(np.float64))
            moves = np.array([key in before for key in keys])
            sums.count_in(names, values)
            sums.count_in([before[key] for key in keys if key in before], values[moves], -1)
            sums.add_products(values[~moves], values[~moves])
            sums.images.update(zip(keys, names))
        self.corrected = sum(key in before for key, _ in images)
        self.taught = len(images) - self.corrected
        return sums

    def _news(self, before: dict[bytes, str]) -> dict[int, tuple[bytes, str]]:
        """The fingerprint and class of each sample that the model does not know as such."""
        samples, found = self._samples, dict[bytes, tuple[int, str]]()
        news: dict[int, tuple[bytes, str]] = {}
        assert isinstance(samples.labels, np.ndarray)
        for index, key in zip(samples.picks.tolist(), fingerprints(samples)):
            if (name := self._names.get(int(samples.labels[index]))) is None:
                continue
            first, its_name = found.setdefault(key, (index, name)) if key else (index, name)
            if its_name != name:
                log.warning(
                    "Left out %s, which is both %r and, as %s, %r",
                    *(samples.name_of(first), its_name, samples.name_of(index), name),
                )
                news.pop(first, None)
            elif first != index or (key and before.get(key) == name):
                self.repeated += 1
            else:
                news[index] = key or b"", name
        if self.repeated:
            log.warning(
                "Passed over %d of the %d images of %s, which were taught already",
                *(self.repeated, len(samples), samples.source),
            )
        return news

    def _features(self, picks: list[int], progress: bool) -> Rows:
        """They go to a disk, so that the trunk's memory is free before the sums take theirs."""
        session = batched_network(self._trunk, **self._resources)._session
        self._probe = _probe(session)
        self._check_same_features()
        samples = self._samples.subset(np.array(picks, np.intp)).unlabelled()
        samples.damaged = self._samples.damaged
        rows = Rows("the features", (self.width,), np.float32)
        pieces = _through(session, DatasetFeed(self._trunk, samples), progress)
        with closing(pieces):
            rows.add_pieces(pieces, len(picks) * rows.row_bytes)
        return rows

    def _check_same_features(self) -> None:
        if not self._earlier:
            return
        theirs = self._earlier.tensors["probe"].read()
        moved = np.square(self._probe - theirs).sum() > _DRIFT**2 * np.square(theirs).sum()
        if moved or self._earlier.reading != head.reading(self._trunk):
            raise ArgumentError(
                "this model's input size, preprocessing or weights are not those with which it was "
                "taught, so its old sums would not add to new ones. Teach the file that `teach` "
                "saved, with no --input-shape and no preprocessing options."
            )

    def finish(self, sums: Sums) -> Network:
        """`sums` are this lesson's, perhaps with other boards'. They are used up."""
        if self._earlier:
            sums.add_saved(self.known, self._earlier.tensors)
        self.counts = {name: int(n) for name, n in zip(sums.classes, sums.counts) if n > 0}
        if not self.counts:
            raise DataError(f"{self._samples.source} has no image that can be taught")
        listing = list(self._samples.classes.names.values())
        sums.arrange(_in_order(list(self.counts), listing))
        self.counts = {name: self.counts[name] for name in sums.classes}
        moments = Moments(sums)
        found, kept = discriminant.solve(moments), Store()
        kept.assign(moments.tensors() | {"probe": InMemory(self._probe)})
        del moments, sums.products
        kept.spill()
        new = head.Head(self._trunk, sums.classes)
        new.fill(found, kept.sources)
        return Network._of(new.model, level=3, batch_size=1, **self._resources)


def _check_kind(samples: Dataset) -> None:
    if samples.task != "classes":
        raise DataError(
            f"{samples.source} has {TASKS[samples.task].gives}, and `teach` takes one label for "
            "each image. Use `timlcy finetune`."
        )


def _warn_of_forgetting(source: Model) -> None:
    if source.classes:
        log.warning(
            "The model's classes, %s, did not come from `teach`, so the result knows only what "
            "is taught from now on. To keep them, teach their images once.",
            listed(source.classes, 4),
        )


def _width(trunk: Model) -> int:
    width = math.prod(trunk.graph[trunk.graph.outputs[0]].shape[1:])
    if width > _MOST_FEATURES:
        raise UnsupportedError(
            f"this model's head reads {width} features, and `teach` keeps sums for at most "
            f"{_MOST_FEATURES}. Use `timlcy finetune`, or a model that pools before its head."
        )
    return width


def _class_names(samples: Dataset, known: list[str]) -> dict[int, str]:
    """For each label in use, spelt as the model has it."""
    classes = samples.classes
    ignored = {samples.ignore_label} if classes.numbered else set()
    names = {label: classes.names[label] for label in samples.used - ignored}
    only_numbers = classes.numbered and all(map(str.isdecimal, names.values()))
    if only_numbers and known and not any(map(str.isdecimal, known)):
        raise DataError(
            f"{samples.source} has numbers for labels, and the model has the classes "
            f"{listed(known)}. Say what each number stands for with --classes FILE."
        )
    places = places_of(names.values(), known)
    # Two of the data's own classes stay two, however alike their names are.
    taken = set(names.values())
    return {
        label: known[places[name]] if name in places and known[places[name]] not in taken else name
        for label, name in names.items()
    }


def _in_order(classes: list[str], listing: list[str]) -> list[str]:
    """As the data lists them if it lists them all, and else as `open_data` would sort them."""
    return sorted(classes, key=listing.index) if {*classes} <= {*listing} else in_order(classes)


def _probe(trunk: Session) -> Floats:
    """The features of a fixed pattern, which show later whether the trunk is still the same."""
    shape = trunk.model.input.shape
    pattern = np.arange(math.prod(shape), dtype=np.int32) % 509 // 4
    return trunk.predict_array(pattern.reshape(1, *shape))[0].ravel()


def _through(trunk: Session, feed: DatasetFeed, progress: bool) -> Generator[bytes]:
    batches = feed.batches(trunk.inputs_at_once, room_to_prefetch=trunk.room_to_prefetch)
    with closing(batches), progress_bar("teaching", feed.count, progress) as advance:
        for reached, (x, _) in batches:
            if len(x):
                with trunk.outputs_of(*trunk.filling_from(x)) as (values,):
                    if not np.isfinite(values).all():
                        raise DataError(
                            "the model gives features that are not finite. Check the images, and "
                            "give the preprocessing that it was trained with."
                        )
                    piece = values.tobytes()
                yield piece
            advance(reached)
