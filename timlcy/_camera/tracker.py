"""Follows a detector's boxes from frame to frame, so that each thing keeps one identity.

All is measured in seconds and in box sizes, since a board answers only a few frames a second. As in
ByteTrack, weak boxes carry a track on but cannot vouch for it. The constants were chosen on
clips of cars, people and bottles, also reversed and mirrored, at 2 to 30 frames a second.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from timlcy._camera.motion import Scene
from timlcy._support.types import Array
from timlcy._tasks.result import Label

WEAK_SCORE = 0.1  # Boxes below this are not looked at.
_MOST_BOXES = 200  # Of one frame. They bound the time that a frame takes.
_SAME_THING = 0.55  # The IoU above which two boxes are of one thing, whatever their classes.
_PART_OF = 0.8  # The share of a box that lies within another, if it shows part of that thing.
_HIDDEN = 0.6  # The same, if that other thing may be hiding it.
_SURE_SECONDS = 0.3  # Sure boxes for so long make a track a thing.
_PATIENCE, _TENTATIVE_PATIENCE = 1.5, 0.5  # Seconds without a box, after which a track ends.
_HIDDEN_PATIENCE = 4  # The same while another thing stands in front of it.
_LEAST_MISSES = 2  # And so many frames, however slow the board is.
_STILL = 0.1  # If at most this share of a box's pixels has changed, its thing is still there.
_PATH_SECONDS = 3  # Of a track's path from before it was sure.
# How far a box may lie from where it was expected, in box sizes: at once, and for each second.
_REACH, _DRIFT, _UNKNOWN_SPEED, _FARTHEST = 0.45, 0.9, 3.5, 1.8
_OTHER_CLASS = 0.25  # Added to that distance for a class that the track has never had.


class Box(NamedTuple):
    label: Label
    score: float
    edges: Sequence[float]  # Left, top, right and bottom, in pixels.


class Sighting(NamedTuple):
    time: float
    centre: Array
    size: Array


class Track:
    """One thing that may be there."""

    def __init__(self, time: float, box: Box, scene: Scene) -> None:
        self.is_confirmed = False
        self.misses = self.sure_boxes = 0
        self.first_sure = self.last_sure = time
        self.velocity: Array | None = None  # Pixels a second.
        self.path = deque[Sighting]()  # What has been seen and not yet reported.
        self._votes: dict[Label, float] = {}
        self._first_box, self._first_scene = box, scene
        self._largest, self.best_score = np.zeros(2), 0.0
        self._note(time, box, scene)

    @property
    def label(self) -> Label:
        """The class that its boxes have voted for. A detector's choice changes between frames."""
        return max(self._votes, key=self._votes.__getitem__)

    def has_been(self, label: Label) -> bool:
        return label in self._votes

    def is_background(self, box: Box, scene: Scene) -> bool:
        """Whether a box shows what was there already while this thing was somewhere else."""
        was_elsewhere = _share_within(box.edges, self._first_box.edges) < 1 - _PART_OF
        return was_elsewhere and scene.change_from(self._first_scene, box.edges) <= _STILL

    def _note(self, time: float, box: Box, scene: Scene) -> None:
        start, stop = np.reshape(box.edges, (2, 2))
        self.box, self.scene, self.misses = box, scene, 0
        self.last = Sighting(time, (start + stop) / 2, stop - start)
        self._votes[box.label] = self._votes.get(box.label, 0) + box.score**2
        self._largest = np.maximum(self._largest, self.last.size)
        self.best_score = max(self.best_score, box.score)
        self.path.append(self.last)
        while self.path[0].time < time - _PATH_SECONDS and len(self.path) > 2:
            self.path.popleft()

    def follow(self, time: float, box: Box, scene: Scene) -> None:
        """Move on to this box."""
        before = self.last
        if not self.is_confirmed:  # Else a long run of faint boxes would outvote the thing itself.
            fading = 0.5 ** (time - before.time)
            self._votes = {label: fading * votes for label, votes in self._votes.items()}
        self._note(time, box, scene)
        if (elapsed := time - before.time) > 0:
            # The velocity is smoothed over a third of a second, whatever the frame rate.
            old = np.zeros(2) if self.velocity is None else self.velocity
            share = min(elapsed / 0.3, 1)
            self.velocity = old + share * ((self.last.centre - before.centre) / elapsed - old)

    def stay(self, time: float) -> None:
        """Count the thing as seen where it was, though the detector gave no box for it."""
        self.last, self.misses, self.velocity = self.last._replace(time=time), 0, np.zeros(2)

    def way_out(self) -> Array:
        """For x and y: 1 or -1 if the thing is slipping out of the picture that way, and else 0."""
        if self.velocity is None:
            return np.zeros(2)
        way = np.sign(self.velocity)
        edge = self.last.centre + way * self.last.size / 2
        gap = np.where(way > 0, self.scene.size[::-1] - edge, edge)
        is_cut_off = (gap < 0.05 * self._largest) & (self.last.size < 0.7 * self._largest)
        return np.where(is_cut_off & (np.abs(self.velocity) > 0.3 * self._largest), way, 0)

    def expected_box(self, time: float) -> list[float]:
        moved = np.zeros(2) if self.velocity is None else self.velocity * (time - self.last.time)
        return list(self.box.edges + np.tile(moved, 2))

    def distances(self, time: float, centres: Array, sizes: Array) -> Array:
        """How far each box is from the one expected now, as a share of the farthest allowed."""
        elapsed = min(time - self.last.time, _HIDDEN_PATIENCE)
        moved = 0 if self.velocity is None else self.velocity * elapsed
        # A thing may stop or turn, so any place on the way to the expected one is nearly as good.
        scale = np.maximum(sizes, self.last.size)
        ahead, behind = (
            np.hypot(*((centres - self.last.centre - share * moved) / scale).T)
            for share in (1, 0.3)
        )
        growth = np.abs(np.log(sizes / self.last.size)).sum(1)
        speed = _UNKNOWN_SPEED if self.velocity is None else _DRIFT
        reach = min(_REACH + speed * elapsed, _FARTHEST)
        distances = (np.minimum(ahead, behind + 0.15) + 0.25 * growth) / reach
        # What comes in where a thing has just gone out is another thing.
        comes_back = ((self.last.centre - centres) * self.way_out() > 0.02 * self._largest).any(1)
        return np.where(comes_back, math.inf, distances)


class Tracker:
    def __init__(self, sure_score: float) -> None:
        self.tracks: list[Track] = []
        self._sure_score = sure_score

    @property
    def is_settled(self) -> bool:
        """Whether no track waits for more boxes to begin or to end."""
        return not any(
            track.misses if track.is_confirmed else track.box.score >= self._sure_score
            for track in self.tracks
        )

    def update(
        self, time: float, boxes: Sequence[Box], others: Sequence[Box], scene: Scene
    ) -> list[Track]:
        """Take a frame's boxes, best first, and return the confirmed tracks that have ended.

        `others` are the boxes of classes that are not tracked. They can still hide a thing.
        """
        boxes = _one_for_each_thing(boxes[:_MOST_BOXES])
        matches = self._matches(time, boxes, scene)
        for track, index in matches.items():
            track.follow(time, boxes[index], scene)
        in_front = [box for box in (*boxes, *others) if box.score >= self._sure_score]
        ended = [
            track
            for track in self.tracks
            if track not in matches and self._has_ended(track, time, in_front, scene)
        ]
        taken = set(matches.values())
        new = [Track(time, box, scene) for index, box in enumerate(boxes) if index not in taken]
        self.tracks = [track for track in self.tracks if track not in ended] + new
        for track in (*matches, *new):
            self._weigh(track, time)
        return [track for track in ended if track.is_confirmed]

    def _matches(self, time: float, boxes: Sequence[Box], scene: Scene) -> dict[Track, int]:
        """Pair tracks with boxes, the nearest first. Confirmed tracks and sure boxes go first."""
        if not boxes:
            return {}
        start, stop = np.array([box.edges for box in boxes]).reshape(-1, 2, 2).swapaxes(0, 1)
        pairs: list[tuple[float, int, Track, int]] = []
        for track in self.tracks:
            distances = track.distances(time, (start + stop) / 2, stop - start)
            for index in np.flatnonzero(distances < 1).tolist():
                box = boxes[index]
                distance = distances[index] + _OTHER_CLASS * (not track.has_been(box.label))
                is_weak = box.score < self._sure_score
                doubts = is_weak + (not track.is_confirmed) + bool(track.misses)
                if distance < 1 and not (is_weak and track.is_background(box, scene)):
                    pairs.append((distance + 0.25 * doubts, len(pairs), track, index))
        matches: dict[Track, int] = {}
        for *_, track, index in sorted(pairs):
            if track not in matches and index not in matches.values():
                matches[track] = index
        return matches

    def _has_ended(self, track: Track, time: float, in_front: Sequence[Box], scene: Scene) -> bool:
        """Note that a track got no box in this frame, and say whether it is over."""
        edges = track.box.edges
        if track.is_confirmed and scene.change_from(track.scene, edges) <= _STILL:
            track.stay(time)
            return False
        track.misses += 1
        if not track.is_confirmed:
            return time - track.last.time > _TENTATIVE_PATIENCE and track.misses >= _LEAST_MISSES
        expected = track.expected_box(time)
        is_hidden = any(_share_within(expected, box.edges) > _HIDDEN for box in in_front)
        patience = 0 if track.way_out().any() else _HIDDEN_PATIENCE if is_hidden else _PATIENCE
        return time - track.last.time > patience and track.misses >= _LEAST_MISSES

    def _weigh(self, track: Track, time: float) -> None:
        """Confirm a track that has just got a box, once its sure boxes have lasted long enough."""
        if track.is_confirmed:
            return
        if track.box.score >= self._sure_score and not self._is_part(track):
            if not track.sure_boxes or time - track.last_sure > _PATIENCE:
                track.sure_boxes, track.first_sure = 0, time
            track.sure_boxes, track.last_sure = track.sure_boxes + 1, time
        lasted = track.last_sure - track.first_sure >= _SURE_SECONDS
        # A fast thing may get only one sure box. It counts if the track then goes on.
        went_on = track.sure_boxes and time > track.first_sure and _has_travelled(track)
        track.is_confirmed = bool(lasted or went_on)

    def _is_part(self, track: Track) -> bool:
        """Whether a track's box lies within a confirmed one of its class, or holds one."""
        return any(
            other.is_confirmed
            and not other.misses
            and other.label == track.label
            and _share_within(*sorted((track.box.edges, other.box.edges), key=_area)) > _PART_OF
            for other in self.tracks
        )


def _has_travelled(track: Track) -> bool:
    """Whether a track has moved by its own size, as a detector's mistakes do not."""
    steps = (track.last.centre - track.path[0].centre) / track.last.size
    return len(track.path) > 2 and math.hypot(*steps) > 1


def _one_for_each_thing(boxes: Sequence[Box]) -> list[Box]:
    """Suppress across classes, since one thing often gets a box from each of two."""
    kept: list[Box] = []
    for box in boxes:
        if not any(_iou(box.edges, better.edges) > _SAME_THING for better in kept):
            kept.append(box)
    return kept


def _area(box: Sequence[float]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _overlap(a: Sequence[float], b: Sequence[float]) -> float:
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    return max(width, 0) * max(height, 0)


def _iou(a: Sequence[float], b: Sequence[float]) -> float:
    overlap = _overlap(a, b)
    return overlap and overlap / (_area(a) + _area(b) - overlap)


def _share_within(inner: Sequence[float], outer: Sequence[float]) -> float:
    return _overlap(inner, outer) / _area(inner)
