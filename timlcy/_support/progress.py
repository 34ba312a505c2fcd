"""How a long job reports its progress, and how it is stopped from another thread."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

from timlcy._support.errors import ArgumentError, StoppedError
from timlcy._support.text import printable, printable_lines


@dataclass(frozen=True)
class Progress:
    """One report to a job's `progress` callback: `done` of the `total` images of a stage."""

    stage: str  # Such as "teaching" or "epoch 2 of 5".
    done: int
    total: int
    message: str = ""  # Such as the loss so far, or the line that sums up an epoch.


ProgressOption: TypeAlias = bool | Callable[[Progress], object] | None


class Monitor:
    """Carries out a job's `progress=` and `stop=` arguments.

    `progress` is a callback, or True for bars and lines on stderr. Once `stop` is set, the job
    raises StoppedError the next time that it advances.
    """

    def __init__(self, progress: ProgressOption = None, stop: threading.Event | None = None):
        if stop is not None and not hasattr(stop, "is_set"):
            raise ArgumentError(f"stop must be a threading.Event, got {stop!r}")
        self._callback = progress if callable(progress) else None
        self._prints = bool(progress) and not callable(progress)
        self._stop = stop
        self._last = Progress("starting", 0, 0)

    def quiet(self) -> Monitor:
        """A monitor that calls back and stops as this one does, but prints nothing."""
        return Monitor(self._callback, self._stop)

    def unstoppable(self) -> Monitor:
        """A monitor that reports as this one does, for work that must not be cut off."""
        return Monitor(self._callback or self._prints)

    def check(self) -> None:
        """Raise StoppedError if the job has been asked to stop."""
        if self._stop is not None and self._stop.is_set():
            raise StoppedError("the job was stopped before it finished")

    @contextmanager
    def stage(self, title: str, total: int, start: int = 0) -> Iterator[Callable[..., None]]:
        """Yield `advance(done, message="")`, which reports and then checks for a stop."""
        with progress_bar(title, total, self._prints, start) as move_bar:

            def advance(done: int, message: str = "") -> None:
                move_bar(done, message)
                self._report(Progress(title, done, total, message))
                self.check()

            advance(start)
            yield advance

    def say(self, line: str) -> None:
        """Report a line of text, such as the result of a stage."""
        if self._prints:
            say(line)
        self._report(replace(self._last, message=line))

    def _report(self, progress: Progress) -> None:
        self._last = progress
        if self._callback:
            self._callback(progress)


@contextmanager
def progress_bar(
    title: str, total: int, shown: bool, start: int = 0
) -> Iterator[Callable[..., None]]:
    """Draw a bar if stderr is a terminal. Yields a function that moves it to a count of images."""
    if not (shown and sys.stderr and sys.stderr.isatty()):
        yield lambda done, remark="": None
        return
    from tqdm import tqdm

    title = printable(title)
    with tqdm(desc=title, total=total, initial=start, unit=" images", leave=False) as meter:

        def advance(done: int, remark: str = "") -> None:
            meter.set_postfix_str(remark, refresh=False)
            meter.update(done - meter.n)

        yield advance


def say(line: str) -> None:
    """Print a line on stderr, clear of any bar."""
    line = printable_lines(line)
    if "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.write(line, file=sys.stderr)
    else:
        print(line, file=sys.stderr, flush=True)
