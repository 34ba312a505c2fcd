"""All that the page shows and does. One thread answers frames, and the server's threads call in."""

from __future__ import annotations

import gc
import io
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from timlcy._camera.sources import Frame, Source
from timlcy._camera.things import Event
from timlcy._camera.watcher import Sight, Watcher
from timlcy._model.lessons import is_taught
from timlcy._model.task_table import TASKS
from timlcy._page.examples import checked_upload
from timlcy._page.teacher import Teacher
from timlcy._support.errors import Error, UnsupportedError
from timlcy._support.progress import Progress

if TYPE_CHECKING:
    from PIL.Image import Image

_RECENT_EVENTS, _RECENT_FRAMES = 30, 20
_PICTURE_SECONDS = 0.1  # A picture is encoded at most so often, however many people are looking.


class NotNowError(Error):
    """A request that is sound, but cannot be served in the present state."""


class Station:
    def __init__(
        self,
        teacher: Teacher,
        source: Source | None,
        on_event: Callable[[Event], object],
        **watching: Any,
    ) -> None:
        """`watching` are the options of a `Watcher`."""
        self.teacher, self.examples = teacher, teacher.examples
        self._source, self._on_event = source, on_event
        net = teacher.first()
        self._watcher = Watcher(net, **watching)
        self._pauses_to_teach = net.memory_limit is not None
        self._can_teach = is_taught(net._model) or not (
            self._watcher.finds_boxes or TASKS[net.task].scores_each == "pixel"
        )
        self._model: dict[str, Any] = {}
        self._taught_version = self.examples.version if teacher.knows_all(net) else None
        self._note_model()
        self._frames, self._lag = 0, 0.0
        self._answer_times: deque[float] = deque(maxlen=_RECENT_FRAMES)
        self._events: deque[Event] = deque(maxlen=_RECENT_EVENTS)
        self._counts: Counter[str] = Counter()
        self._present = 0
        self._progress: Progress | None = None
        self._pictures: dict[bool, tuple[float, Sight, bytes]] = {}
        self._queue, self._lock, self._teaching, self._encoding = (
            threading.Lock() for _ in range(4)
        )

    def _note_model(self) -> None:
        net = self._watcher.net
        assert net
        self._model = {"task": net.task, "classes": net.classes, "is_taught": is_taught(net._model)}

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Hold the watcher. The queue keeps the thread of the frames from taking every turn."""
        with self._queue:
            self._lock.acquire()
        try:
            yield
        finally:
            self._lock.release()

    # The thread of the frames.

    def watch(self) -> None:
        """Answer the source's frames until it ends. A recording plays at its own speed."""
        if not self._source:
            return
        start = None
        with closing(self._source.frames()) as frames:
            for frame in frames:
                if self._source.state == "recording":
                    start = start or time.monotonic()
                    time.sleep(max(start + frame.time - time.monotonic(), 0))
                    with self._teaching:  # Each frame counts, so none passes unanswered.
                        self._answer(frame._replace(arrived=time.monotonic()))
                else:
                    self._answer(frame)
        with self._turn():
            self._publish(self._watcher.finish())

    def _answer(self, frame: Frame) -> None:
        with self._turn():
            self._publish(self._watcher.see(frame))
            if self._watcher.net:
                self._answer_times.append(now := time.monotonic())
                self._frames, self._lag = self._frames + 1, now - frame.arrived

    def _publish(self, events: list[Event]) -> None:
        self._present = len(self._watcher.present())
        for event in events:
            self._events.append(event)
            self._counts[f"{event['event']} {event.get('direction', '')}".strip()] += 1
            self._on_event(event)

    # The server's threads. Reading takes no turn, so that no viewer can delay an answer.

    @property
    def has_saved_model(self) -> bool:
        return bool(self._model["is_taught"]) and os.path.isfile(self.teacher.out)

    def state(self) -> dict[str, Any]:
        watcher, source, progress = self._watcher, self._source, self._progress
        sight, times = watcher.sight, list(self._answer_times)
        span = time.monotonic() - times[0] if len(times) > 1 else 0
        return {
            "frames": self._frames,
            "result": sight.result.to_dict() if sight and sight.result else None,
            "rate": (len(times) - 1) / span if span else 0,
            "lag": self._lag,
            "source": source and {"name": source.name, "state": source.state},
            "size": sight and list(sight.size[::-1]),
            "line": watcher.line,
            "region": watcher.region,
            "finds_boxes": watcher.finds_boxes,
            "present": self._present,
            "counts": dict(self._counts),
            "events": list(self._events),
            "model": self._model,
            "has_saved_model": self.has_saved_model,
            "can_teach": self._can_teach,
            "only_class": self.examples.only_class,
            "examples_version": self.examples.version,
            "is_up_to_date": self._taught_version == self.examples.version,
            "teaching": progress and asdict(progress),
        }

    def _sight(self) -> Sight:
        if sight := self._watcher.sight:
            return sight
        raise NotNowError(
            "no frame has come yet" if self._source else "there is no camera; send photos instead"
        )

    def picture(self, with_answer: bool) -> bytes:
        """The newest frame as a JPEG."""
        with self._encoding:
            sight, now = self._sight(), time.monotonic()
            made, shown, content = self._pictures.get(with_answer, (0, None, b""))
            if shown is not sight and not (with_answer and now - made < _PICTURE_SECONDS):
                content = as_jpeg(sight.image(with_answer=with_answer))
                self._pictures[with_answer] = now, sight, content
            return content

    def set_geometry(self, line: Sequence[float] | None, region: Sequence[float] | None) -> None:
        with self._turn():
            self._watcher.set_geometry(line, region)
            self._counts.clear()

    def predict(self, content: bytes) -> dict[str, Any]:
        checked_upload(content)
        # Under a memory limit, the network is gone until the lesson ends.
        with self._teaching if self._pauses_to_teach else nullcontext(), self._turn():
            return self._watcher.result_for(content).to_dict()

    @contextmanager
    def changing_examples(self) -> Iterator[None]:
        if not self._can_teach:
            raise UnsupportedError(
                "the page teaches classes and good parts, and this model has another task. "
                "Use `timlcy finetune`."
            )
        if self._progress:
            raise NotNowError("a lesson is under way; try again when it has ended")
        with self.examples.lock:
            yield

    def keep_frame(self, label: object) -> str | None:
        with self.changing_examples():
            label = self.examples.class_named(label)
            return self.examples.add_frame(label, self._sight().image(only_part=True))

    def teach(self) -> None:
        """Teach all examples, and return once the new model answers."""
        with self.changing_examples(), self._teaching:
            self._progress = Progress("starting", 0, 0)
            try:
                if self._pauses_to_teach:  # The limit has room for one of the two.
                    with self._turn():
                        self._watcher.use(None)
                    gc.collect()
                self.teacher.teach(lambda progress: setattr(self, "_progress", progress))
                self._taught_version = self.examples.version
            finally:
                self._progress = None
                self._answer_with_newest()

    def _answer_with_newest(self) -> None:
        with self._turn():
            sight = self._watcher.sight
            self._watcher.use(None)
            gc.collect()
            self._watcher.use(self.teacher.newest())
            self._note_model()
            if sight:
                self._publish(self._watcher.see(sight.frame))


def as_jpeg(image: Image) -> bytes:
    image.save(encoded := io.BytesIO(), "JPEG", quality=80)
    return encoded.getvalue()
