"""Teaches the page's examples, and saves the result."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from timlcy._model.lessons import Lessons, images_of, is_taught
from timlcy._model.task_table import TASKS
from timlcy._network import Network, load
from timlcy._page.examples import Examples
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.files import identity
from timlcy._support.lock import locked
from timlcy._support.progress import Progress
from timlcy._training.teach import teach


class Teacher:
    """`open_start` opens the model that the user named, from which all can be taught afresh."""

    def __init__(
        self,
        open_start: Callable[[], Network],
        start_path: str,
        folder: str,
        out: str,
        *,
        task: str | None,
        precision: str,
        forget: bool,
        overwrite: bool,
        **resources: Any,
    ) -> None:
        """`task` is that of the first lesson, if it is not the model's own."""
        self.out, self.stop = out, threading.Event()
        self._open_start, self._is_in_place = open_start, identity(out) == identity(start_path)
        self._task, self._overwrite, self._resources = task, overwrite, resources
        self._precision, self._forget, self._has_saved = precision, forget, False
        if not out.lower().endswith(".timlcy"):
            raise ArgumentError(f"{out}: only a .timlcy file keeps what was taught; name one")
        if os.path.lexists(folder) and not os.path.isdir(folder):
            raise ArgumentError(f"{folder} is a file; --data names the folder for the examples")
        self.examples = Examples(folder)

    def first(self) -> Network:
        """The network to start with, once it is sure that teaching would destroy nothing."""
        net = self.newest()
        if self._is_in_place and not self._overwrite and not Lessons.of(net._model):
            raise ArgumentError(
                f"teaching would replace {self.out}, which could not be had back from the result. "
                "Name another --out, or pass --overwrite."
            )
        if self._task not in (None, net.task) and self._taught() and not self._overwrite:
            raise ArgumentError(
                f"{self.out} was taught another task, whose lessons would be lost. Name another "
                "--out, or pass --overwrite."
            )
        self.examples.only_class = TASKS[self._task or net.task].taught_class
        if self.examples.only_class:  # A lesson that starts afresh must know its task too.
            self._task = self._task or net.task
        return net

    def newest(self) -> Network:
        """The taught model if there is one, from an earlier run too, and else the first."""
        return self._taught() or self._open_start()

    def _taught(self) -> Network | None:
        if not os.path.isfile(self.out):
            return None
        net = load(self.out, precision=self._precision, **self._resources)
        return net if is_taught(net._model) else None

    def knows_all(self, net: Network) -> bool:
        """Whether a model was taught the examples just as they now are."""
        present, known = self.examples.fingerprints(), images_of(net._model)
        deleted = self.examples.deleted() - present.keys()
        return present.items() <= known.items() and deleted.isdisjoint(known)

    def teach(self, progress: Callable[[Progress], object]) -> None:
        """The caller keeps the examples from changing meanwhile."""
        if not self.examples.listing():
            raise DataError("there are no examples yet; collect some first")
        with locked(self.out):
            source, is_start = self._source()
            teach(
                source,
                self.examples.folder,
                task=self._task,
                forget=self._forget and is_start,
                progress=progress,
                stop=self.stop,
                **self._resources,
            ).save(self.out)
        self._has_saved = True
        self.examples.forget_deleted()

    def _source(self) -> tuple[Network, bool]:
        """The model to add the examples to, and whether that is the one that the user named.

        Adding to the taught one is quick, and keeps lessons from elsewhere. But it cannot forget.
        """
        if not (taught := self._taught()):
            return self._open_start(), True
        start = None if self._is_in_place else self._open_start()
        absent = images_of(taught._model).keys() - self.examples.fingerprints().keys()
        absent -= images_of(start._model).keys() if start and not self._forget else set()
        to_forget = absent & self.examples.deleted()
        from_elsewhere = set() if self._overwrite else absent - to_forget
        if not to_forget and (from_elsewhere or self._has_saved or not start):
            return taught, False
        if from_elsewhere or not start:
            raise ArgumentError(
                f"to forget the deleted examples, {self.out} would have to be taught afresh, and "
                "would lose its other lessons. Serve the first model with another --out, or with "
                "--overwrite."
            )
        return start, True
