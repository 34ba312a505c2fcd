"""A detector's events: each thing appears, crosses the line and leaves, once."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from timlcy._camera.geometry import Line, Region
from timlcy._camera.motion import Scene
from timlcy._camera.tracker import Box, Sighting, Track, Tracker
from timlcy._tasks.result import Label

Event = dict[str, Any]
# A centre must get this many box sizes past a line or out of a region, so that jitter is no event.
_CLEAR = 0.08
_GONE_AT_END = 0.5  # Seconds. When a recording ends, what was missing for so long has left.


class _Visit:
    """What has been reported of one confirmed track."""

    def __init__(self) -> None:
        self.id: int | None = None  # It gets one when it appears, and loses it when it leaves.
        self.has_crossed = False
        self.side = 0.0  # Of the line: the sign of its distance when it was last clear of it.
        self.last: Sighting | None = None
        self.passage: Sighting | None = None  # Where and when its centre last met the line.


class ThingEvents:
    def __init__(self, sure_score: float, only: Container[Label] | None) -> None:
        self._tracker, self._only = Tracker(sure_score), only
        self._visits: dict[Track, _Visit] = {}
        self._ids = count(1)
        self._line: Line | None = None

    @property
    def is_settled(self) -> bool:
        return self._tracker.is_settled

    def present(self) -> list[Event]:
        """The things that have appeared and not left."""
        return [_about(track, visit) for track, visit in self._visits.items() if visit.id]

    def update(
        self,
        time: float,
        boxes: Sequence[Box],
        scene: Scene,
        line: Line | None,
        region: Region | None,
    ) -> list[Event]:
        """The events that one frame's boxes bring."""
        if line != self._line:
            self._line = line
            for visit in self._visits.values():
                visit.side, visit.passage, visit.has_crossed = 0, None, False
        wanted = [box for box in boxes if self._only is None or box.label in self._only]
        others = [box for box in boxes if self._only is not None and box.label not in self._only]
        events = [*self._left(self._tracker.update(time, wanted, others, scene))]
        for track in self._tracker.tracks:
            if track.is_confirmed:
                visit = self._visits.setdefault(track, _Visit())
                # A thing often crosses while its boxes are still weak, so its whole path counts.
                events += self._along_path(track, visit, region)
        return events

    def finish(self, time: float) -> list[Event]:
        """The last events of a recording. What is still there has not left."""
        gone = [t for t in self._visits if t.misses and time - t.last.time >= _GONE_AT_END]
        return list(self._left(gone))

    def _left(self, tracks: Sequence[Track]) -> Iterator[Event]:
        for track in tracks:
            if (visit := self._visits.pop(track)).id:
                yield _event(track.last.time, "left", track, visit)

    def _along_path(self, track: Track, visit: _Visit, region: Region | None) -> Iterator[Event]:
        sightings = list(track.path) or [track.last]
        track.path.clear()
        for seen in sightings:
            if not visit.id and (region is None or region.holds(seen.centre)):
                visit.id, visit.has_crossed = next(self._ids), False
                yield _event(seen.time, "appeared", track, visit)
            crossing = self._line and _crossing(visit, seen, self._line)
            if self._line and crossing and visit.id and not visit.has_crossed:
                visit.has_crossed = True
                direction = self._line.direction(visit.side)
                yield _event(crossing.time, "crossed", track, visit) | {"direction": direction}
            if visit.id and region and not region.holds(seen.centre, 2 * _CLEAR * seen.size):
                yield _event(seen.time, "left", track, visit)
                visit.id = None
            visit.last = seen


def _crossing(visit: _Visit, seen: Sighting, line: Line) -> Sighting | None:
    """Note a thing's side of the line. If that has changed, return where and when it crossed."""
    distance = line.distance(seen.centre)
    if visit.last and (before := line.distance(visit.last.centre)) * distance <= 0 != before:
        share = before / (before - distance)
        time, centre, _ = visit.last
        visit.passage = Sighting(
            time + share * (seen.time - time), centre + share * (seen.centre - centre), seen.size
        )
    if abs(distance) <= _CLEAR * np.abs(line.normal) @ seen.size:
        return None
    has_changed, visit.side = visit.side * distance < 0, np.sign(distance)
    passage = visit.passage
    return passage if has_changed and passage and line.spans(passage.centre) else None


def _about(track: Track, visit: _Visit) -> Event:
    box = [round(edge, 1) for edge in track.box.edges]
    return {"label": track.label, "score": round(track.best_score, 3), "id": visit.id, "box": box}


def _event(time: float, kind: str, track: Track, visit: _Visit) -> Event:
    return {"time": time, "event": kind, **_about(track, visit)}
