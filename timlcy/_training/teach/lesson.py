"""One lesson: its new images go through the trunk once, and their sums join the model's."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection

from timlcy._data.classes import Classes, in_order
from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._data.discovery import NoImagesError, UnlabelledError
from timlcy._data.public import OpenedData, unwrapped
from timlcy._data.tree import WHOLE, images_under, is_image, tidy
from timlcy._formats import native
from timlcy._model.lessons import Lessons, reading_of
from timlcy._model.model import Model
from timlcy._model.task_table import TASKS
from timlcy._network import Network, network_of
from timlcy._planning.plan import LimitTooLowError
from timlcy._runtime import allocation
from timlcy._runtime.session import Session, Settings
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.files import PathLike, as_path
from timlcy._support.log import log
from timlcy._support.text import listed
from timlcy._tasks.fitting import USUAL_LESSON, LessonOptions, Teaching, teaching_class
from timlcy._tasks.stream import with_oddness
from timlcy._training import pretrained
from timlcy._training.fleet import agreement
from timlcy._training.job import Document, checksum
from timlcy._training.options import Options
from timlcy._training.teach import summing
from timlcy._training.teach.selection import Selection


class Lesson:
    """Making one plans the lesson, and allocates nothing. `run` then teaches it."""

    @allocation.explaining_no_memory("planning to teach")
    def __init__(
        self, model: PathLike | Network, data: PathLike | OpenedData, options: Options
    ) -> None:
        self._options = options
        # A model has some tasks only once it has been taught them, so it is opened without.
        is_new = options.task in TASKS and TASKS[options.task].taught_class
        source = pretrained.opened(model, options, "teach", task=None if is_new else options.task)
        kind = _teaching_class(options.task, source)
        keeps = not options.forget and kind is _teaching_class(None, source)
        self.earlier = earlier = Lessons.of(source) if keeps else None
        if not earlier or earlier.reading != reading_of(source):
            pretrained.use_whole_frame(source, options)
        if earlier and earlier.reading != reading_of(source):
            raise summing.other_features_error()
        self.data = _open_lesson(data, kind.labels, options)
        samples = kind.samples_of(self.data) if self.data else None
        if self.data:
            self.data.check_classes(kind.classes_of(source) if earlier else ())
            if not earlier:
                self.data.record_levels(source)
        self._teaching = kind(source, earlier, _lesson_options(self.data, options))
        self._teaching.check()
        agreement.check_traits(options.ranks, lambda: _traits(source, samples))
        self.known = self._teaching.known
        self.learnt = earlier.images(source.classes) if earlier else {}
        self.selection = Selection(samples, self.known, self.learnt, options.ranks)
        classes = {*self.known, *self.selection.shown.values()}
        if not (earlier or options.forget or is_new):
            _check_nothing_is_forgotten(source, kind, classes)
        self._plan(sorted(classes) or [""])

    def _plan(self, classes: list[str]) -> None:
        """The trunk, the sums and the result are in memory one after another."""
        teaching, count = self._teaching, len(classes)
        blank, settings = teaching.blank(classes), Settings.checked(3, 1, **self._options.resources)
        images = len(self.learnt) + len(self.selection.shown)
        self.file_size = sum(source.nbytes for source in blank.store.sources.values())
        self.file_size += summing.file_bytes(teaching, count, images)
        if settings.memory_limit is None:
            return
        least = max(teaching.bytes_to_sum(count), teaching.bytes_to_solve(count))
        for model in (teaching.trunk, with_oddness(blank)):
            try:
                Session(model, settings).plan_for(None)
            except LimitTooLowError as error:
                least = max(least, error.least)
        if least > settings.memory_limit:
            raise LimitTooLowError.of(settings.memory_limit, least)

    @allocation.explaining_no_memory("teaching")
    def run(self) -> Network:
        teaching, selection, options = self._teaching, self.selection, self._options
        old_probe = self.earlier.tensors["probe"] if self.earlier else None
        features, probe = summing.computed(teaching, selection, options, "teaching", old_probe)
        examples = selection.examples(features)
        if not (counts := Counter(selection.images.values())):
            source = self.data.main.source if self.data else "the fleet"
            raise DataError(f"{source} has no image that can be taught")
        classes = self._in_order(counts)
        kept = summing.tensors(teaching, examples, classes, selection.images, probe, options.ranks)
        options.monitor.check()
        needed = teaching.bytes_to_solve(len(classes))
        allocation.check_room(needed, needed)
        net = network_of(teaching.solve(classes, kept), level=3, batch_size=1, **options.resources)
        net.report = {
            "classes": classes,
            "images": [counts[name] for name in classes],
            "taught": selection.taught,
            "corrected": selection.corrected,
            "repeated": selection.repeated,
            "skipped": selection.damaged,
        } | teaching.report
        return net

    def _in_order(self, classes: Collection[str]) -> list[str]:
        """Order the classes as the data lists them if it lists them all, and else sort them."""
        mine = self.data.classes if self.data else []
        for listing in self._options.ranks.gather_datasets("the order of the classes", mine):
            if {*classes} <= {*listing}:
                return sorted(classes, key=listing.index)
        return in_order(classes)


def _lesson_options(data: Data | None, options: Options) -> LessonOptions:
    keeps_frame = any(options.preprocessing[name] is not None for name in ("resize", "crop"))
    return LessonOptions(
        data=data,
        keeps_size=keeps_frame or options.input_shape is not None,
        keeps_frame=keeps_frame,
        false_alarms=options.false_alarms,
        monitor=options.monitor,
        gather=options.ranks.gather,
    )


def _teaching_class(task: str | None, source: Model) -> type[Teaching]:
    """That of the task which the user names, or else of the model's own."""
    names = filter(None, (task, source.task, USUAL_LESSON))
    return next(filter(None, map(teaching_class, names)))


def _open_lesson(data: PathLike | OpenedData, task: str, options: Options) -> Data | None:
    """As `open_data`, but loose images, or just one, are of the class that their folder names.

    It returns None for an empty list of mistakes, and for a fleet's board that has no images.
    """
    if isinstance(given := unwrapped(data), Data):
        return given
    source = as_path(options.ranks.own_path(given))
    if os.path.isfile(source) and is_image(source):
        folder, images = os.path.dirname(source), [source]
    else:
        try:
            return options.read_data(source, task=task)
        except UnlabelledError:
            folder, images = source, list(images_under(source))
        except NoImagesError:
            if options.ranks.datasets == 1 and not os.path.isfile(source):
                raise
            return None
    name = tidy(os.path.basename(os.path.abspath(folder)))
    if not TASKS[options.task or USUAL_LESSON].taught_class:
        log.info("Took the folder's name, %r, for the class of %s", name, source)
    part = Dataset.of_images(source, images)
    part.classes = Classes({0: name}, numbered=False)
    return Data({WHOLE: part}, 0)


def _traits(source: Model, samples: Dataset | None) -> Document:
    """What all ranks must agree on."""
    return {
        "data": samples.checksum() if samples else None,
        "network": native.describe(source)["layers"],
        "preprocessing": sorted(source.preprocessing.items()),
        "starting weights": checksum(source.store.sources, source.graph.parameters),
        "classes": source.classes,
    }


def _check_nothing_is_forgotten(
    source: Model, kind: type[Teaching], classes: Collection[str]
) -> None:
    """A model without sums cannot keep its classes. That matters if the user trained them."""
    own = source.classes or (kind.classes_of(source) if source.trained_on else ())
    if not (lost := [name for name in own if name not in classes]):
        return
    if source.trained_on:
        raise ArgumentError(
            f"this model was trained on {listed(lost, 4)}, but has no sums of their images, so "
            "`teach` would forget those classes. Include their images in this lesson, or pass "
            "--forget to keep only the model's trunk."
        )
    log.info("The result has the classes that are taught, in place of %s", listed(lost, 4))
