"""Finding the image that a label means: by its path as written, or else by a unique ending."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from urllib.parse import unquote

from timlcy._data.images.opening import Listed
from timlcy._data.tree import IMAGE_FOLDERS, LABEL_FOLDERS, WHOLE, Tree, is_image, tidy
from timlcy._support.errors import DataError

_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts this before a file's name.
_ROLES = IMAGE_FOLDERS | LABEL_FOLDERS


def steps(name: str) -> list[str]:
    """A path backwards from its stem, without regard to case, Unicode form, suffix or system."""
    if "?" in name:  # An address, such as /data/local-files/?d=a.jpg or /a.jpg?token=1.
        name = name.replace("?d=", "/").partition("?")[0]
    path = unquote(name.rpartition(".")[0] if is_image(name) else name)
    found = tidy(path).casefold().replace(" ", "_").replace("\\", "/").split("/")
    return [step for step in found[::-1] if step not in ("", ".", "..")] or [""]


class Finder:
    """Looks images up in a tree, for labels that may hold the paths of another machine.

    With `images`, only those are found. `names` are all that will be looked for. They show which
    folders the labels tell apart, so that those of an absent yard/1.jpg never go to gate/1.jpg.
    """

    def __init__(self, tree: Tree, names: Iterable[str], images: list[str] | None = None) -> None:
        self._tree, self._names, self._given = tree, names, images
        self._indexes: dict[str, list[tuple[str, str]]] = {}

    def find(self, name: str, by: str, split: str = WHOLE) -> str | None:
        """The image that the file `by` calls `name`. The nearest folder with that name is used."""
        folder = os.path.dirname(by)
        if path := self._as_written(os.path.join(folder, name.replace("\\", "/"))):
            return path
        wanted = steps(name)
        while True:
            for own in dict.fromkeys([wanted[0], _PREFIX.sub("", wanted[0])]):
                if found := self._ending_like([own, *wanted[1:]], folder):
                    found = [path for path in found if not self._is_another(wanted[1:], path)]
                    return self._only(name, by, split, found)
            if len(folder) <= len(self._tree.root):
                return None
            folder = os.path.dirname(folder)

    def _as_written(self, path: str) -> str | None:
        """The image at this very path, spelt as the tree spells it."""
        if not (is_image(path) and os.path.isfile(path)):
            return None
        inner = os.path.relpath(path, self._tree.root)
        path = (
            os.path.normpath(path)
            if inner.startswith("../")
            else os.path.join(self._tree.root, inner)
        )
        if self._given is not None and path not in self._allowed:
            return None
        return Listed(path)

    def _ending_like(self, wanted: list[str], folder: str) -> list[str]:
        """The images below a folder whose paths share the longest ending with these steps."""
        index, alike, span = self._index(folder), 0, [0, 0]
        while alike < len(wanted):
            key = "/".join(wanted[: alike + 1])  # "0" is the character after "/".
            narrower = [bisect_left(index, (key + end,)) for end in "/0"]
            if narrower[0] == narrower[1]:
                break
            alike, span = alike + 1, narrower
        return [path for _, path in index[span[0] : span[1]]]

    def _index(self, folder: str) -> list[tuple[str, str]]:
        """The images below a folder, sorted by their steps, so that like endings lie together."""
        if folder not in self._indexes:
            first, last = (bisect_left(self._images, folder.rstrip("/") + end) for end in "/0")
            keys = (("/".join([*self._steps(p), ""]), p) for p in self._images[first:last])
            self._indexes[folder] = sorted(
                (key, path) for whole, path in keys for key in {whole, _PREFIX.sub("", whole)}
            )
        return self._indexes[folder]

    def _steps(self, path: str) -> list[str]:
        return steps(self._tree.relative(path))

    @cached_property
    def _images(self) -> list[str]:
        return sorted(self._tree.images if self._given is None else self._given)

    @cached_property
    def _allowed(self) -> set[str]:
        return set(self._images)

    @cached_property
    def _written(self) -> set[str]:
        """The names of the folders that the labels speak of."""
        return {step for name in self._names for step in steps(name)[1:]} - _ROLES

    @cached_property
    def _present(self) -> set[str]:
        """The names of the folders that hold images."""
        folders = {os.path.dirname(self._tree.relative(path)) for path in self._images}
        return {step for folder in folders for step in steps(folder)} - _ROLES

    def _is_another(self, written: list[str], path: str) -> bool:
        """Whether an image lies in another folder than the written one, and not a renamed one."""
        ours, theirs = (
            [s for s in some if s not in _ROLES] for some in (written, self._steps(path)[1:])
        )
        alike = len(list(takewhile(bool, map(str.__eq__, ours, theirs))))
        if not (unmatched := ours[alike:]):
            return False
        splits = {self._tree.split_of("/".join(some[::-1])) for some in (ours, theirs)} - {WHOLE}
        is_spoken_of = not self._written.isdisjoint({*theirs[alike:]} - {*ours})
        return unmatched[0] in self._present or is_spoken_of or len(splits) > 1

    def _only(self, name: str, by: str, split: str, found: list[str]) -> str | None:
        """The one of these namesakes that is meant."""
        splits = {path: self._tree.split_of(os.path.dirname(path) + "/") for path in found}
        found = [path for path in found if splits[path] == split] or found
        written = re.split(r"[/\\]", name)[-1]
        found = [p for p in found if f"{os.path.basename(p)}.".startswith(f"{written}.")] or found
        if len(found) > 1:
            raise DataError(
                f"{by}: {name!r} could be {found[0]} or {found[1]}. Write its whole path, or "
                "rename or remove one of them."
            )
        return found[0] if found else None
