"""A lesson on several boards. Each sums its own images, or its share, and the sums are added."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlcy._data.data import Data
from timlcy._formats import native
from timlcy._model.model import Model
from timlcy._support.log import log
from timlcy._training.fleet import agreement
from timlcy._training.fleet.alone import Fleet
from timlcy._training.fleet.ranks import world
from timlcy._training.job import checksum
from timlcy._training.teach.lesson import Lesson
from timlcy._training.teach.sums import Sums

_MOST_AT_ONCE = 2**15  # Values in a message.
News = dict[int, tuple[bytes, str]]


def lesson_for(fleet: Fleet, source: Model, data: Data, **resources: Any) -> Lesson:
    if fleet.mode:
        return _SharedLesson(fleet, source, data, **resources)
    return Lesson(source, data, **resources)


class _SharedLesson(Lesson):
    def __init__(self, fleet: Fleet, source: Model, data: Data, **resources: Any) -> None:
        self._fleet, samples = fleet, data.main
        job = {
            "data": None if fleet.is_federated else samples.checksum(),
            "network": native.describe(source)["layers"],
            "preprocessing": sorted(source.preprocessing.items()),
            "starting weights": checksum(source.store.sources, source.graph.parameters),
            "classes": source.classes,
        }
        agreement.check_same(fleet.gather("the lesson", job))
        fleet.share_classes(data)
        samples.used = samples.used | data.used_elsewhere  # The plan must count all classes.
        super().__init__(source, data, **resources)

    def _news(self, before: dict[bytes, str]) -> News:
        news, fleet = super()._news(before), self._fleet
        if fleet.is_federated:
            return self._not_on_another_board(news)
        return dict(list(news.items())[fleet.rank :: fleet.size])

    def _not_on_another_board(self, news: News) -> News:
        """As in one folder, a copy counts once, and an image with two classes not at all."""
        mine = {key.hex(): name for key, name in news.values() if key}
        boards, kept = self._fleet.gather("the fingerprints", mine), News()
        for index, (key, name) in news.items():
            holders = {k: board[key.hex()] for k, board in enumerate(boards) if key.hex() in board}
            if others := sorted(set(holders.values()) - {name}):
                log.warning(
                    "Left out %s, which is %r here and %r on another rank",
                    *(self._samples.name_of(index), name, others[0]),
                )
            elif min(holders, default=self._fleet.rank) < self._fleet.rank:
                self.repeated += 1
            else:
                kept[index] = key, name
        return kept

    def sums(self, progress: bool = False) -> Sums:
        """Of all ranks."""
        fleet = self._fleet
        sums = super().sums(progress and not fleet.rank)
        repeated = self.repeated if fleet.is_federated or not fleet.rank else 0
        counts = [self.taught, self.corrected, repeated, self.damaged]
        images = {key.hex(): name for key, name in sums.images.items()}
        all_counts, classes, all_images = zip(
            *fleet.gather("the classes that were taught", [counts, sums.classes, images])
        )
        self.taught, self.corrected, self.repeated, self.damaged = map(sum, zip(*all_counts))
        sums.images = {bytes.fromhex(k): name for board in all_images for k, name in board.items()}
        sums.arrange(sorted({name for board in classes for name in board}))
        _add_up(fleet, sums)
        return sums


def _add_up(fleet: Fleet, sums: Sums) -> None:
    """Its buffers fit in the room that the plan keeps for solving, which comes later."""
    total = np.empty(min(sums.width**2 // 16 + sums.width, _MOST_AT_ONCE))
    fleet.gather("the sums")
    with world().exchanging():
        for values in (array.reshape(-1) for array in sums.arrays()):
            for start in range(0, values.size, total.size):
                piece = values[start : start + total.size]
                world().add_up(piece, total[: piece.size])
                piece[:] = total[: piece.size]
