"""The names of the files that `predict` writes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from timlcy._data.tree import stem, tidy
from timlcy._support.files import identity, make_folder

_LONGEST_STEM = 220  # Bytes, of the 255 that a name may have.


class OutputNames:
    """Names such as scan.labels.png, which are never given twice and never replace an image.

    A second scan.png gets scan.2.labels.png, or scan.3.labels.png if there is a scan.2.png too.
    """

    def __init__(self, folder: str, paths: list[str]) -> None:
        """`paths` are all the images that will be answered."""
        self._folder = folder
        self._inputs = set(map(identity, paths))
        self._stems = {self._key(self._stem(path)) for path in paths}
        self._tries: Counter[str] = Counter()
        make_folder(folder)

    def take(self, path: str, suffixes: Sequence[str]) -> list[str]:
        """New paths for an image's files, one with each suffix."""
        own = self._stem(path)
        while True:
            self._tries[self._key(own)] += 1
            number = self._tries[self._key(own)]
            name = f"{own}.{number}" if number > 1 else own
            start = os.path.join(self._folder, name)
            paths = [os.path.normpath(f"{start}.{suffix}") for suffix in suffixes]
            taken = number > 1 and self._key(name) in self._stems
            if not taken and self._inputs.isdisjoint(map(identity, paths)):
                return paths

    @staticmethod
    def _stem(path: str) -> str:
        name = stem(path)
        while len(os.fsencode(name)) > _LONGEST_STEM:
            name = name[:-1]
        return name

    @staticmethod
    def _key(name: str) -> str:
        return tidy(name).casefold()  # A memory card's FAT does not tell Scan from scan.
