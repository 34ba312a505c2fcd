"""All that an importer cannot compute in a file, as one error of a few lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from timlcy._support.errors import Error, FormatError, UnsupportedError
from timlcy._support.text import listed

# What values that contradict the format, and each other, raise in Python and NumPy.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)

_MOST_LINES = 8
_MOST_PLACES = 3
_MOST_KINDS = 20


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Puts a file's name before any error in the block."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{name}: {error}") from None
    except MALFORMED as error:
        raise FormatError(f"{name} does not describe a valid network: {error}") from None


class Refusal(NamedTuple):
    kind: str  # The operator or type of layer, as the file spells it.
    place: str | None  # The node's name.
    cause: str
    advice: str = ""  # Said once, below all causes, however many have it.


class Refusals:
    """Gathers what an importer refuses, so that the user learns all of it from one error."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], list[Refusal]] = {}

    def add(self, refusal: Refusal) -> None:
        # Causes that differ only in sizes are one cause.
        key = refusal.kind, re.sub(r"\d+", "", refusal.cause)
        self._groups.setdefault(key, []).append(refusal)

    def raise_any(self) -> None:
        if not self._groups:
            return
        groups = list(self._groups.values())
        lines = [self._line(group) for group in groups[:_MOST_LINES]]
        if rest := groups[_MOST_LINES:]:
            kinds = listed(dict.fromkeys(group[0].kind for group in rest), _MOST_KINDS)
            lines.append(f"and {len(rest)} more, in {kinds}")
        advice = dict.fromkeys(group[0].advice for group in groups if group[0].advice)
        causes = "".join(f"\n  {line}" for line in lines)
        raise UnsupportedError(
            f"timlcy cannot compute these parts:{causes}\n{' '.join(advice)}".rstrip()
        )

    def _line(self, group: list[Refusal]) -> str:
        places = dict.fromkeys(entry.place for entry in group if entry.place is not None)
        return self._worded(group[0], listed(places, _MOST_PLACES))

    def _worded(self, refusal: Refusal, places: str) -> str:
        return f"{refusal.kind} {places}".strip() + f": {refusal.cause}"
