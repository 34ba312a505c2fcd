"""Answers frames, and turns the answers into events."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from timlcy._camera.geometry import Line, Region, check_in_frame
from timlcy._camera.motion import Scene
from timlcy._camera.snapshots import Snapshots
from timlcy._camera.sources import Frame, Pixels, Source
from timlcy._camera.things import Event, ThingEvents
from timlcy._camera.tracker import WEAK_SCORE, Box
from timlcy._camera.verdicts import VerdictEvents
from timlcy._data.images.frames import Yuv420, as_image
from timlcy._model.detectors import Detector
from timlcy._model.lessons import UNKNOWN, is_taught
from timlcy._network import Network
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, UnsupportedError
from timlcy._support.files import PathLike
from timlcy._support.text import as_typed, listed
from timlcy._tasks.decoder import OVERLAP, SCORE
from timlcy._tasks.result import Label, Result

if TYPE_CHECKING:
    from PIL.Image import Image

SURE_SCORE = 0.5
_LONGEST_REST = 5  # Seconds after which the model runs although nothing has moved.
_LONGEST_SIDE = 1280  # Of a picture that is shown or kept. A larger frame is made smaller.


def watch(
    net: Network,
    source: PathLike | Iterable[Any],
    *,
    only: str | Iterable[Label] | None = None,
    line: Sequence[float] | None = None,
    region: Sequence[float] | None = None,
    snapshots: PathLike | None = None,
    score: float = SURE_SCORE,
    overlap: float = OVERLAP,
    unknown: bool = False,
    bgr: bool = False,
    fps: float | None = None,
    frame_size: tuple[int, int] | None = None,
    pixel_format: str | None = None,
) -> Generator[Event]:
    """Yield what happens in a video, as `timlcy watch` prints it.

    `source` is what the command takes, or an iterator of a camera's frames. With `fps`, those
    frames are a recording, and each one counts. `bgr` says that they are BGR.
    """
    opened = Source(source, fps=fps, frame_size=frame_size, pixel_format=pixel_format)
    watcher = Watcher(
        net,
        only=only,
        line=line,
        region=region,
        snapshots=snapshots,
        score=score,
        overlap=overlap,
        unknown=unknown,
        bgr=bgr and not isinstance(source, str) and isinstance(source, Iterable),
    )

    net.stream([], unknown=unknown)  # It refuses a model that cannot answer "unknown".

    def events() -> Generator[Event]:
        with closing(opened.frames()) as frames:
            for frame in frames:
                found = watcher.see(frame)
                if not watcher.has_events:
                    raise UnsupportedError(
                        "this model gives values, and no class or box that could make an event. "
                        "Say what they mean with --task or --detector, or read them with "
                        "`timlcy predict` or Network.stream."
                    )
                yield from found
        yield from watcher.finish()

    return events()


class Sight(NamedTuple):
    """A frame, and the answer that holds for it."""

    frame: Frame
    part: tuple[int, int, int, int]  # The rectangle of the frame that the model is given.
    result: Result | None
    bgr: bool

    @property
    def size(self) -> tuple[int, int]:
        return _size_of(self.frame.pixels)

    def image(self, *, with_answer: bool = False, only_part: bool = False) -> Image:
        whole = as_image(self.frame.pixels, self.bgr)
        scale = min(_LONGEST_SIDE / max(whole.size), 1)
        whole.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        left, top, right, bottom = (round(edge * scale) for edge in self.part)
        part = whole.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
        if with_answer and self.result:
            self.result.draw_on(part)
            whole.paste(part, (left, top))
        return part if only_part else whole


class _Run(NamedTuple):
    """The last time that the model ran."""

    time: float
    scene: Scene
    result: Result


class Watcher:
    """It is given one frame after another. The network, line and region may change between two."""

    def __init__(
        self,
        net: Network,
        *,
        only: str | Iterable[Label] | None = None,
        line: Sequence[float] | None = None,
        region: Sequence[float] | None = None,
        snapshots: PathLike | None = None,
        score: float = SURE_SCORE,
        overlap: float = OVERLAP,
        unknown: bool = False,
        bgr: bool = False,
    ) -> None:
        if not isinstance(net, Network):
            raise ArgumentError(f"expected a network from timlcy.load, got {type(net).__name__}")
        self._sure_score, self._bgr = checks.number("score", score, 0, 1), bgr
        self._overlap, self._unknown = checks.number("overlap", overlap, 0, 1), unknown
        self.finds_boxes = Detector.of(net._model) is not None
        wanted = None if only is None else _labels(net, only)
        self._things = ThingEvents(self._sure_score, wanted)
        self._verdicts = VerdictEvents(wanted)
        self.sight: Sight | None = None
        self._last_event = 0.0
        self._run: _Run | None = None
        self.net: Network | None = net
        self.set_geometry(line, region)
        self._snapshots = None if snapshots is None else Snapshots(snapshots)

    def use(self, net: Network | None) -> None:
        """Answer with this network from now on. Without one, frames get no answer."""
        self.net, self._run = net, None
        self.sight = self.sight and self.sight._replace(result=None)

    def set_geometry(self, line: Sequence[float] | None, region: Sequence[float] | None) -> None:
        if line is not None and not self.finds_boxes:
            raise ArgumentError(
                "only a detector's boxes can cross a line, and this model finds none. A region "
                "would make it look at one part of the picture."
            )
        new_line = None if line is None else Line.checked(line)
        new_region = None if region is None else Region.checked(region)
        if self.sight:
            check_in_frame(new_line, self.sight.size)
            check_in_frame(new_region, self.sight.size)
        self.line, self.region, self._run = new_line, new_region, None

    @property
    def has_events(self) -> bool:
        """Whether the newest answer is of a kind that can make events."""
        return bool(self.finds_boxes or (self._run and self._run.result.verdict))

    def present(self) -> list[Event]:
        """The things that have appeared and not left."""
        return self._things.present()

    def see(self, frame: Frame) -> list[Event]:
        """Answer one frame, and return the events that it brings."""
        rows, columns = size = _size_of(frame.pixels)
        for shape in () if self.sight else (self.line, self.region):
            check_in_frame(shape, size)
        # A detector sees the whole frame, since a region's edge would cut things in two.
        region = None if self.finds_boxes else self.region
        part = _part_of(size, region) if region else (0, 0, columns, rows)
        if self.net is None:
            self.sight = Sight(frame, part, None, self._bgr)
            return []
        pixels = _cropped(frame.pixels, part) if region else frame.pixels
        scene = Scene(pixels)
        result = self._answer(frame.time, pixels, scene)
        self.sight = Sight(frame, part, result.at_least(min(SCORE, self._sure_score)), self._bgr)
        events = []
        if result.boxes is not None:
            boxes = [Box(*found) for found in result.boxes]
            events = self._things.update(frame.time, boxes, scene, self.line, self.region)
        elif result.verdict:
            events = self._verdicts.update(frame.time, *result.verdict)
        return self._published(events)

    def result_for(self, image: Any, score: float = SCORE) -> Result:
        """The network's result for any image, whatever came before."""
        assert self.net
        unknown = self._unknown and is_taught(self.net._model)
        (result,) = self.net.stream(
            [image], bgr=self._bgr, unknown=unknown, score=score, overlap=self._overlap
        )
        return result

    def finish(self) -> list[Event]:
        """The last events, once the source has ended."""
        return self._published(self._things.finish(self.sight.frame.time) if self.sight else [])

    def _answer(self, time: float, pixels: Pixels, scene: Scene) -> Result:
        """Run the model, unless its last answer still holds because nothing has moved."""
        run = self._run
        may_rest = run and self._things.is_settled and time - run.time < _LONGEST_REST
        if run is None or not may_rest or scene.change_from(run.scene):
            result = self.result_for(pixels, min(WEAK_SCORE, self._sure_score))
            self._run = run = _Run(time, scene, result)
        return run.result

    def _published(self, events: list[Event]) -> list[Event]:
        """Put events in order of time, which never runs backwards, and save their snapshots."""
        events.sort(key=lambda event: event["time"])
        snapshots, sight = self._snapshots, self.sight
        image = sight.image(with_answer=True) if events and snapshots and sight else None
        for event in events:
            self._last_event = event["time"] = max(round(float(event["time"]), 2), self._last_event)
            if image and snapshots and (path := snapshots.save(image, event["event"])):
                event["snapshot"] = as_typed(path)
        return events


def _labels(net: Network, only: str | Iterable[Label]) -> set[Label]:
    """The model's labels that the user names. A name that it lacks would never give an event."""
    known: list[Label] = list(net.classes or ())
    if isinstance(only, str):
        only = [only] if only in known else only.split(",")
    found: set[Label] = set()
    for name in (str(given).strip() for given in only):
        same = {label for label in (*known, UNKNOWN) if str(label).casefold() == name.casefold()}
        if not same and name.isdecimal() and (not known or int(name) < len(known)):
            same = {known[int(name)] if known else int(name)}
        if not same:
            has = f"has the classes {listed(map(str, known))}" if known else "names no classes"
            way_out = "" if known else " Give their names with --classes, or give a number."
            raise ArgumentError(f"--only names {name!r}, but the model {has}.{way_out}")
        found |= same
    return found


def _size_of(pixels: Pixels) -> tuple[int, int]:
    shape = (pixels.y if isinstance(pixels, Yuv420) else pixels).shape
    return shape[0], shape[1]


def _part_of(size: tuple[int, int], region: Region) -> tuple[int, int, int, int]:
    """The region within the frame. It starts at even pixels, as YUV's colour planes need."""
    rows, columns = size
    left, top = (
        min(max(int(edge), 0), side - 1) // 2 * 2 for edge, side in zip(region, size[::-1])
    )
    return left, top, min(round(region.right), columns), min(round(region.bottom), rows)


def _cropped(pixels: Pixels, part: tuple[int, int, int, int]) -> Pixels:
    left, top, right, bottom = part
    if not isinstance(pixels, Yuv420):
        return pixels[top:bottom, left:right]
    half = slice(top // 2, (bottom + 1) // 2), slice(left // 2, (right + 1) // 2)
    return pixels._replace(y=pixels.y[top:bottom, left:right], u=pixels.u[half], v=pixels.v[half])
