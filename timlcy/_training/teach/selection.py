"""Decides which images of a lesson are new to the model, on one board or over a whole fleet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from timlcy._data.classes import places_of
from timlcy._data.dataset import Dataset
from timlcy._data.fingerprints import fingerprints
from timlcy._support.errors import DataError
from timlcy._support.log import log
from timlcy._support.text import listed
from timlcy._tasks.fitting import Examples, Features
from timlcy._training.fleet.alone import Fleet

Place = tuple[int, int]  # A data set of the fleet, and a sample's index in it.


class Selection:
    """All boards' images count as one folder: a copy once, and one with two classes not at all.

    `known` are the model's classes, and `before` the class of each image that it has learnt.
    A board that has no images has no `samples`.
    """

    def __init__(
        self,
        samples: Dataset | None,
        known: Sequence[str],
        before: Mapping[bytes, str],
        fleet: Fleet,
        *,
        remarks: bool = True,
    ) -> None:
        self._samples, self._before, self._fleet, self._remarks = samples, before, fleet, remarks
        self.images = dict(before)  # After `examples`, all that the result has learnt.
        self.shown: dict[bytes, str] = {}  # Every image of the lesson.
        self.taught = self.corrected = self.repeated = self.damaged = 0
        self._new: dict[Place, tuple[bytes, str]] = {}
        names, mine = self._class_names(known), []
        if samples:
            assert isinstance(samples.labels, np.ndarray)
            for index, key in zip(samples.picks.tolist(), fingerprints(samples)):
                if (name := names.get(int(samples.labels[index]))) is not None:
                    mine.append((index, key.hex() if key else "", name))
        self._choose(fleet.gather_datasets("the fingerprints", mine))

    def _class_names(self, known: Sequence[str]) -> dict[int, str]:
        """The name of each label in use, spelt as the model or an earlier board has it."""
        samples, names = self._samples, dict[int, str]()
        if samples:
            classes = samples.classes
            ignored = {samples.ignore_label} if classes.numbered else set()
            names = {label: classes.names[label] for label in sorted(samples.used - ignored)}
        boards = self._fleet.gather_datasets("the classes", list(names.values()))
        others = [*known, *(name for its in boards if its != list(names.values()) for name in its)]
        only_numbers = bool(names) and all(map(str.isdecimal, names.values()))
        only_words = bool(others) and not any(map(str.isdecimal, others))
        if samples and samples.classes.numbered and only_numbers and only_words:
            raise DataError(
                f"{samples.source} has numbers for labels, and the model has the classes "
                f"{listed(others)}. Say what each number stands for with --classes FILE."
            )
        spellings = list(known)
        for its in boards[: self._fleet.dataset]:
            spellings += [name for name in _spelt(its, spellings) if name not in spellings]
        return dict(zip(names, _spelt(list(names.values()), spellings)))

    def _choose(self, boards: Iterable[Iterable[tuple[int, str, str]]]) -> None:
        first_seen: dict[bytes, tuple[Place, str]] = {}
        for board, images in enumerate(boards):
            for index, digits, name in images:
                here, key = (board, index), bytes.fromhex(digits)
                # A file that cannot be read has no fingerprint. Decoding it will report it.
                there, first_name = (
                    first_seen.setdefault(key, (here, name)) if key else (here, name)
                )
                if first_name != name:
                    self._new.pop(there, None)
                    self._warn_of_two_classes(there, first_name, here, name)
                elif there != here or self._before.get(key) == name:
                    self.repeated += 1
                else:
                    self._new[here] = key, name
        self.shown = {key: name for key, (_, name) in first_seen.items()}
        if self.repeated and self._remarks and not self._fleet.rank:
            log.warning(
                "Passed over %d of the %d images, which were taught already",
                self.repeated,
                self.repeated + len(self._new),
            )

    def _warn_of_two_classes(self, first: Place, first_name: str, other: Place, name: str) -> None:
        def path(place: Place) -> str:
            if self._samples and place[0] == self._fleet.dataset:
                return self._samples.name_of(place[1])
            return f"an image of rank {place[0]}"

        if self._remarks and self._fleet.dataset in (first[0], other[0]):
            message = "Left out %s, which is both %r and, as %s, %r"
            log.warning(message, path(first), first_name, path(other), name)

    def new_samples(self) -> Dataset | None:
        """Those of this board's data whose features are needed."""
        picks = [index for board, index in self._new if board == self._fleet.dataset]
        return self._samples.subset(np.array(picks, np.intp)) if self._samples and picks else None

    def examples(self, features: Features) -> Examples:
        """The new images among this rank's features. One that no rank has was damaged."""
        places = ((self._fleet.dataset, index) for index in features.indices.tolist())
        mine = {row: place for row, place in enumerate(places) if place in self._new}
        ranks = self._fleet.gather("the images that were read", list(mine.values()))
        learnt = dict(self._new[board, index] for its in ranks for board, index in its)
        self.images |= learnt
        self.corrected = len(learnt.keys() & self._before.keys())
        self.taught, self.damaged = len(learnt) - self.corrected, len(self._new) - len(learnt)
        images = [self._new[place] for place in mine.values()]
        indices = [index for _, index in mine.values()]
        return Examples(
            rows=features.rows,
            picks=np.array(list(mine), np.intp),
            names=[name for _, name in images],
            old_names=[self._before.get(key) for key, _ in images],
            samples=self._samples and self._samples.subset(np.array(indices, np.intp)),
        )


def _spelt(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """The names as `known` spells them. Two of them stay two, however alike they are."""
    places = places_of(names, list(known))
    return [
        known[places[name]] if name in places and known[places[name]] not in names else name
        for name in names
    ]
