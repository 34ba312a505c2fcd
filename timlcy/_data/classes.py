"""The classes of a data set, and which of a network's outputs each one is."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from timlcy._model.class_names import UNUSED
from timlcy._support.errors import DataError
from timlcy._support.text import listed

_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d{1,2}|\.\d*)?(?:[eE][+-]?\d+)?")
_REAL = re.compile(r"([+-]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?) ?%?")
# Numbers up to this are positions among the outputs, even if few of them are used.
_ALWAYS_POSITIONS = 32


def as_number(label: str) -> int | None:
    """A label as a whole number. Spreadsheets, pandas and NumPy write 3 as 3.0, 3,00 or 3e+00."""
    value = float(label.replace(",", ".")) if _NUMBER.fullmatch(label) else 0.5
    return int(value) if value.is_integer() and abs(value) < 2**31 else None


def as_real(label: str) -> float | None:
    """A label as a measurement, with a point or a comma, and perhaps a percent sign."""
    match = _REAL.fullmatch(label)
    return float(match[1].replace(",", ".")) if match else None


def loosely(name: str) -> str:
    """A name without what differs as people type it. Single letters keep their case."""
    plain = unicodedata.normalize("NFKC", name).rstrip(".").replace("_", " ")
    return plain.casefold() if len(plain) > 1 else name


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct names, sorted. Names that are all numbers are sorted as such."""
    distinct = set(names)
    digits = all(map(str.isdecimal, distinct))
    return sorted(distinct, key=lambda name: (len(name) if digits else 0, name))


class Classes(NamedTuple):
    """The names of a data set's labels."""

    names: dict[int, str]  # By the number that the data holds, in the order of a new network.
    numbered: bool  # The data gave these numbers; else they only count its names.

    @classmethod
    def of_numbers(
        cls, used: Collection[int], names: list[str] | None, ignored: int | None, source: str
    ) -> Classes:
        """The classes of labels that are numbers. `names` are for the numbers 0, 1 and so on."""
        numbers = sorted(set(used) - {ignored})
        if names is not None:
            if names and all(map(str.isdecimal, names)) and {*map(str, numbers)} <= {*names}:
                return cls({int(name): name for name in names}, True)
            named = {number: name for number, name in enumerate(names) if name != UNUSED}
            if beyond := [number for number in numbers if number not in named]:
                raise DataError(
                    f"{source} has the label {beyond[0]}, which none of its {len(named)} class "
                    "names is for. Count from 0, complete the list, or ignore it with "
                    f"--ignore-label {beyond[0]}."
                )
            return cls(named, True)
        sparse = numbers and (
            numbers[0] < 0 or numbers[-1] > max(2 * len(numbers), _ALWAYS_POSITIONS)
        )
        if not sparse:
            numbers = list(range(max(numbers, default=-1) + 1))
        elif ignored is not None and 0 <= ignored <= len(numbers):
            numbers.insert(ignored, ignored)  # No class may take the ignored position.
        return cls({number: str(number) for number in numbers}, True)

    def to_record(self) -> list[str] | None:
        """The names for a network to keep, unless they are only the positions of its outputs."""
        names = list(self.names.values())
        return None if self.numbered and names == list(map(str, range(len(names)))) else names

    def check_fits(
        self, known: list[str] | None, width: int, ignored: int | None, source: str
    ) -> None:
        """Refuse a list with more names than the model has classes, as a title makes it."""
        names = [name for label, name in self.names.items() if label != ignored]
        by_number = all(name == str(label) for label, name in self.names.items())
        too_long = self.numbered and not by_number and len(names) > width
        if too_long and not places_of(names[:1], known or []):
            raise DataError(
                f"the list of classes for {source} has {len(names)} names, from {names[0]!r} to "
                f"{names[-1]!r}, but the model has {width} classes. List each once, with no "
                "title; for new classes, use `timlcy finetune`."
            )

    def positions(
        self, used: Collection[int], known: list[str] | None, width: int, source: str
    ) -> dict[int, int]:
        """For each label in use, its place among `width` outputs whose names may be `known`."""
        names = list(self.names.values())
        in_order = {label: place for place, label in enumerate(self.names)}
        if known == names:
            return in_order
        by_name = places_of(names, known or [])
        strangers = [self.names[label] for label in used if self.names[label] not in by_name]
        if not strangers:
            return {label: by_name[self.names[label]] for label in used}
        # Numbers can stand for a model's names, but not for other numbers.
        if not known or not all(map(str.isdecimal, known)):
            numbers = {k: k if self.numbered else as_number(self.names[k]) for k in used}
            if known and not all(map(str.isdecimal, names)):
                shift = self._shift(by_name, len(names) == width) if self.numbered else None
                numbers = {k: None if shift is None else k + shift for k in used}
            fitting = {k: n for k, n in numbers.items() if n is not None and 0 <= n < width}
            if len(fitting) == len(numbers):
                return fitting
            if not known and len(names) == width:
                return in_order
            if self.numbered and None not in numbers.values():
                label = next(label for label in used if label not in fitting)
                raise DataError(
                    f"{source} has the label {label}, but the model's {width} classes are 0 to "
                    f"{width - 1}. If it marks what has no class, pass --ignore-label {label}; "
                    "for new classes, use `timlcy finetune`."
                )
        has = f"the classes {listed(known)}" if known else f"{width} classes without names"
        raise DataError(
            f"{source} has the classes {listed(strangers)}, but the model has {has}. Name the "
            "model's classes with --classes FILE, or teach it yours with `timlcy finetune`."
        )

    def _shift(self, by_name: dict[str, int], is_as_long: bool) -> int | None:
        """How far the model's numbers are from the data's, going by the names that both have.

        None if these show another order. A model may have a background class first, and lists of
        ImageNet's classes spell a few of them differently.
        """
        shifts = Counter(by_name[name] - k for k, name in self.names.items() if name in by_name)
        if not shifts or 2 * shifts.total() < len(self.names):
            return 0 if is_as_long and shifts.keys() <= {0} else None
        shift, count = shifts.most_common(1)[0]
        return shift if count >= 0.9 * shifts.total() and (is_as_long or shift == 1) else None


def places_of(names: Iterable[str], known: list[str]) -> dict[str, int]:
    """The position of each name that means exactly one of `known`.

    It may be typed differently, or be one of the synonyms in "tench, Tinca tinca".
    """
    exact, typed, synonyms = (defaultdict[str, set[int]](set) for _ in range(3))
    for place, name in enumerate(known):
        exact[name].add(place)
        typed[loosely(name)].add(place)
        for synonym in re.split(r", |(?<=^n\d{8}) ", name):
            synonyms[loosely(synonym)].add(place)
    found = {name: exact[name] or typed[loosely(name)] or synonyms[loosely(name)] for name in names}
    return {name: min(places) for name, places in found.items() if len(places) == 1}
