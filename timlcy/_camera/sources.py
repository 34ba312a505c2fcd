"""Where frames come from: a recording, of which each counts, or a live source's newest."""

from __future__ import annotations

import os
import re
import stat
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from timlcy._camera.video import Video, pixels_of
from timlcy._data.images.frames import Bytes, Yuv420
from timlcy._data.images.inputs import checked_frame
from timlcy._data.images.raw_video import read_frames
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.files import as_path, open_for_reading
from timlcy._support.log import log
from timlcy._support.text import without_secrets

STDIN = "-"
_FIRST_RETRY, _LAST_RETRY = 0.5, 8  # Seconds between tries to reach a source that has dropped.
_FASTEST_CAMERA = 300  # Frames a second.
Pixels = Bytes | Yuv420
Pending = Callable[[], Pixels]  # A frame whose pixels are worked out only if it is answered.


class Frame(NamedTuple):
    time: float  # Seconds since the source's first frame.
    pixels: Pixels
    arrived: float  # When it was read, by `time.monotonic`.


class Source:
    """A file, a camera, an address, stdin or the caller's own frames. It opens when it is read."""

    def __init__(
        self,
        given: Any,
        *,
        fps: float | None = None,
        frame_size: tuple[int, int] | None = None,
        pixel_format: str | None = None,
    ) -> None:
        """`frame_size` is (width, height)."""
        is_named = isinstance(given, str | os.PathLike)
        self._given = as_path(given) if is_named else given
        self.name = without_secrets(self._given) if is_named else "the frames"
        self.state = "connecting"  # Then "live", "recording", "reconnecting" or "ended".
        self._fps = None if fps is None else checks.number("fps", fps, 1e-3, 1e6)
        self._size = None if frame_size is None else checks.pair("frame_size", frame_size)[::-1]
        self._pixel_format, self._closed = pixel_format, threading.Event()
        is_stdin = is_named and self._given == STDIN
        if not is_named and not isinstance(given, Iterable):
            raise ArgumentError(
                "the source must be a video file, a camera such as /dev/video0, an address, or an "
                f"iterator of frames; got {type(given).__name__}"
            )
        if (is_named and fps is not None) or (
            isinstance(given, Sized) and not is_named and not fps
        ):
            raise ArgumentError(
                "fps says how many frames a second a list or an iterator of recorded frames has. "
                "Give it for those, and not for a file or a camera."
            )
        if (frame_size or pixel_format) and not (is_stdin and frame_size and pixel_format):
            raise ArgumentError(
                "raw frames come from stdin. Give - as the source, and both their size and their "
                "format, as in `- --frame-size 640x480 --pixel-format rgb24`."
            )
        if is_stdin:
            self.name = "stdin"
            if os.isatty(0):
                raise ArgumentError("stdin is a terminal; pipe the video in, as --help shows")

    def frames(self) -> Generator[Frame]:
        try:
            yield from self._opened()
        finally:
            self._closed.set()
            self.state = "ended"

    def _opened(self) -> Iterator[Frame]:
        given = self._given
        if not isinstance(given, str):
            if self._fps:
                return self._recording((k / self._fps, _as_frame(f)) for k, f in enumerate(given))
            return self._newest(_copies(map(_as_frame, given)))
        if self._size:
            return self._newest(_copies(self._raw_frames(self._size)))
        if given == STDIN and stat.S_ISREG(os.fstat(0).st_mode):  # As after `< clip.mp4`.
            return self._whole(Video("file:/dev/stdin", self.name, live=False))
        if given == STDIN:
            return self._newest(_pending(Video("pipe:0", self.name, live=True)))
        if re.match(r"[a-zA-Z][\w+.-]*://", given):
            connect = partial(Video, given, self.name, live=True)
        elif stat.S_ISCHR(mode := _mode_of(given)):
            connect = partial(Video, given, self.name, live=True, kind="video4linux2")
        else:
            # Without the prefix, FFmpeg would take a colon in the name for a protocol.
            video = Video(f"file:{given}", self.name, live=stat.S_ISFIFO(mode))
            return self._newest(_pending(video)) if stat.S_ISFIFO(mode) else self._whole(video)
        video = connect()
        if video.has_end:  # A file on a web server. Trying it again would count all twice.
            return self._whole(video)
        return self._newest(self._reconnecting(video, connect))

    def _raw_frames(self, size: tuple[int, int]) -> Iterator[Pixels]:
        # It is unbuffered, since Python cannot exit while another thread holds a buffer's lock.
        with open(0, "rb", buffering=0, closefd=False) as stdin:
            yield from read_frames(stdin, size, self._pixel_format or "")  # type: ignore[arg-type]

    def _whole(self, video: Video) -> Iterator[Frame]:
        with closing(video):
            frames = video.frames(forgiving=False)
            yield from self._recording((seconds, pixels_of(frame)) for seconds, frame in frames)

    def _recording(self, frames: Iterable[tuple[float, Pixels]]) -> Iterator[Frame]:
        for seconds, pixels in frames:
            self.state = "recording"
            yield Frame(seconds, pixels, time.monotonic())
        if self.state != "recording":
            raise DataError(f"there is no frame in {self.name}")

    def _reconnecting(self, first: Video, connect: Callable[[], Video]) -> Iterator[Pending]:
        """Yield a camera's frames for ever. When it drops, say so, and try until it is back."""
        video: Video | None = first
        pause: float = _FIRST_RETRY
        while True:
            try:
                for frame in _pending(video or connect()):
                    if self.state == "reconnecting":
                        log.warning("%s is back.", self.name)
                    pause = _FIRST_RETRY
                    yield frame
                cause = f"{self.name} has stopped"
            except DataError as error:
                cause = str(error)
            if self.state != "reconnecting":
                log.warning("%s. Trying again until it is back.", cause)
            self.state, video = "reconnecting", None
            if self._closed.wait(pause):
                return
            pause = min(2 * pause, _LAST_RETRY)

    def _newest(self, frames: Iterator[Pending]) -> Iterator[Frame]:
        """Read in another thread, and yield whichever frame is the newest when one is asked for."""
        latest, first, taken = _Latest(), None, 0

        def read() -> None:
            try:
                for frame in frames:
                    if self._closed.is_set():
                        break
                    self.state = "live"
                    latest.put(frame)
                latest.end()
            except BaseException as error:
                latest.end(error)

        threading.Thread(target=read, name="timlcy source", daemon=True).start()
        while item := latest.take():
            arrived, pending = item
            first, taken = first or arrived, taken + 1
            yield Frame(arrived - first, pending(), arrived)
        if first is None:
            raise DataError(f"no frame came from {self.name}")
        if latest.count - taken > _FASTEST_CAMERA * (arrived - first):
            log.warning(
                "The frames came faster than a camera's, and %d of the %d were dropped. If they "
                "are a recording, name its file, or in Python give its fps, so that each counts.",
                *(latest.count - taken, latest.count),
            )


class _Latest:
    """Hands frames from one thread to another. A newer one replaces one that is still waiting."""

    def __init__(self) -> None:
        self.count = 0
        self._changed = threading.Condition()
        self._item: tuple[float, Pending] | None = None
        self._has_ended = False
        self._error: BaseException | None = None

    def put(self, frame: Pending) -> None:
        with self._changed:
            self._item, self.count = (time.monotonic(), frame), self.count + 1
            self._changed.notify()

    def end(self, error: BaseException | None = None) -> None:
        with self._changed:
            self._has_ended, self._error = True, error
            self._changed.notify()

    def take(self) -> tuple[float, Pending] | None:
        """Wait for a frame, and return it with its time of arrival. None comes after the last."""
        with self._changed:
            self._changed.wait_for(lambda: self._item or self._has_ended)
            item, self._item = self._item, None
        if item is None and self._error:
            raise self._error
        return item


def _pending(video: Video) -> Iterator[Pending]:
    with closing(video):
        for _, frame in video.frames(forgiving=True):
            yield partial(pixels_of, frame)


def _copies(frames: Iterable[Pixels]) -> Iterator[Pending]:
    """Copy each frame, since a camera may write the next into the same memory."""
    for frame in frames:
        copied = np.array(frame, order="C") if isinstance(frame, np.ndarray) else deepcopy(frame)
        yield partial(lambda pixels: pixels, copied)


def _as_frame(image: Any) -> Pixels:
    is_pillow = hasattr(image, "getbands")
    return checked_frame(np.asarray(image.convert("RGB")) if is_pillow else image)


def _mode_of(path: str) -> int:
    """The kind of file at a path. One that cannot be read raises the usual error."""
    if not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path):
        open_for_reading(path).close()
    return os.stat(path).st_mode
