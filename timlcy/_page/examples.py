"""The page's examples, which are ordinary images in a folder for each class."""

from __future__ import annotations

import io
import os
import shutil
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from timlcy._data import near_copies
from timlcy._data.fingerprints import of_file
from timlcy._data.images.decoding import DamagedImageError, read_image
from timlcy._data.images.opening import opened
from timlcy._data.tree import WHOLE, is_image, split_named_in, tidy
from timlcy._support import limits
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.files import make_folder, replacing
from timlcy._support.text import as_typed

if TYPE_CHECKING:
    from PIL.Image import Image

_DELETED = ".deleted"  # Deleted examples wait in this hidden folder until the model forgets them.
_LONGEST_NAME = 60  # Letters. Four bytes for each still make a file's name.
_PREVIEW_SIDE = 160
_SUFFIXES = {"JPEG": "jpg", "MPO": "jpg"}  # Other formats go by their own names.


class Examples:
    """Every change is one rename of a whole file, so a kill at any moment loses nothing."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.only_class: str | None = None  # For a task that learns from one kind of example.
        self.version = 0  # It counts the changes, so that the page knows when to list them again.
        self.lock = threading.RLock()
        self._thumbnails: dict[str, near_copies.Thumbnail] = {}  # By path.

    def listing(self) -> dict[str, list[str]]:
        """The names of each class's files, the oldest first."""
        if not os.path.isdir(self.folder):
            return {}
        folders = sorted(e.name for e in os.scandir(self.folder) if e.is_dir() and e.name[0] != ".")
        return {label: names for label in folders if (names := self._names(label))}

    def _names(self, label: str) -> list[str]:
        with suppress(FileNotFoundError):
            names = os.listdir(os.path.join(self.folder, label))
            return sorted(name for name in names if is_image(name) and name[0] != ".")
        return []

    def _paths(self, label: str) -> list[str]:
        return [os.path.join(self.folder, label, name) for name in self._names(label)]

    def _existing(self, label: object, name: object) -> str:
        """The path of an example. Only what is listed is found, so no name leads elsewhere."""
        if not isinstance(label, str) or name not in self.listing().get(label, ()):
            raise FileNotFoundError("there is no such example")
        return os.path.join(self.folder, label, str(name))

    def class_named(self, given: object) -> str:
        """The folder's name for a class: that of an existing one, whatever its letter case."""
        if not isinstance(given, str) or not (name := tidy(given)):
            raise ArgumentError('name a class, as in {"label": "cat"}')
        classes = list(self.listing())
        if same := [label for label in classes if tidy(label).casefold() == name.casefold()]:
            name = same[0]
        elif (
            len(name) > _LONGEST_NAME
            or not name.isprintable()
            or name[0] == "."
            or {*"/\\"} & {*name}
        ):
            raise ArgumentError(
                f"a class's name becomes a folder's, so it has at most {_LONGEST_NAME} letters, no "
                "slash, and no full stop at its start"
            )
        elif split_named_in(name) != WHOLE:
            raise ArgumentError(
                f"a folder called {name!r} is read as a split of the data; rename the class"
            )
        elif len(classes) >= limits.PAGE_CLASSES:
            raise ArgumentError(f"the page keeps at most {limits.PAGE_CLASSES} classes")
        if self.only_class and name.casefold() != self.only_class:
            raise ArgumentError(f"this model learns only from examples of {self.only_class!r}")
        return name

    def add_frame(self, label: object, image: Image) -> str | None:
        # The colours keep their full size, so that the file differs little from a live frame.
        image.save(encoded := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return self.add_photo(label, encoded.getvalue())

    def add_photo(self, label: object, content: bytes) -> str | None:
        """Keep an image file's bytes. Returns its name, or None if the class has a near-copy."""
        suffix = checked_upload(content)
        thumbnail = near_copies.thumbnail(read_image(content, _PREVIEW_SIDE))
        with self.lock:
            label, listing = self.class_named(label), self.listing()
            known = [t for path in self._paths(label) if (t := self._thumbnail(path)) is not None]
            if known and near_copies.is_near_copy(thumbnail, np.array(known)):
                return None
            if sum(map(len, listing.values())) >= limits.PAGE_EXAMPLES:
                raise ArgumentError(f"the page keeps at most {limits.PAGE_EXAMPLES} examples")
            # The very same image in another class was a mistake, which this corrects.
            for other, names in listing.items():
                for path in (os.path.join(self.folder, other, name) for name in names):
                    if _has_content(path, content):
                        return self._move(path, label)
            path = self._free_path(label, f"{time.strftime('%Y%m%d-%H%M%S')}.{suffix}")
            with replacing(path) as file:
                file.write(content)
            self._thumbnails[path], self.version = thumbnail, self.version + 1
            return os.path.basename(path)

    def _thumbnail(self, path: str) -> near_copies.Thumbnail | None:
        with suppress(DamagedImageError):
            if path not in self._thumbnails:
                self._thumbnails[path] = near_copies.thumbnail(read_image(path, _PREVIEW_SIDE))
        return self._thumbnails.get(path)

    def _free_path(self, label: str, name: str) -> str:
        make_folder(folder := os.path.join(self.folder, label))
        (stem, suffix), number = os.path.splitext(name), 1
        while os.path.lexists(path := os.path.join(folder, name)):
            name, number = f"{stem}_{number:03}{suffix}", number + 1
        return path

    def _move(self, path: str, label: str) -> str:
        os.rename(path, target := self._free_path(label, os.path.basename(path)))
        self._thumbnails.pop(path, None)
        self.version += 1
        with suppress(OSError):  # An empty folder would be a class with no image.
            os.rmdir(os.path.dirname(path))
        return os.path.basename(target)

    def relabel(self, label: object, name: object, new_label: object) -> None:
        with self.lock:
            path, target = self._existing(label, name), self.class_named(new_label)
            if target != label:
                self._move(path, target)

    def delete(self, label: object, name: object) -> None:
        with self.lock:
            self._move(self._existing(label, name), _DELETED)

    def preview(self, label: object, name: object) -> Image:
        image = read_image(self._existing(label, name), _PREVIEW_SIDE)
        image.thumbnail((2 * _PREVIEW_SIDE, _PREVIEW_SIDE))
        return image

    def fingerprints(self) -> dict[bytes, str]:
        """The class of each example, by the fingerprint under which a model remembers it."""
        found = {of_file(path): label for label in self.listing() for path in self._paths(label)}
        return {key: as_typed(label) for key, label in found.items() if key}

    def deleted(self) -> set[bytes]:
        """The fingerprints of the examples that were deleted since the last lesson."""
        return set(filter(None, map(of_file, self._paths(_DELETED))))

    def forget_deleted(self) -> None:
        shutil.rmtree(os.path.join(self.folder, _DELETED), ignore_errors=True)


def checked_upload(content: bytes) -> str:
    """Refuse an image that would take too much memory to decode. Returns its format's suffix."""
    with opened(content, 1024) as found:
        width, height = found.image.size
        if width * height > limits.UPLOAD_PIXELS:
            raise DataError(
                f"the image has {width}x{height} pixels, and the page decodes at most "
                f"{limits.UPLOAD_PIXELS}. Make it smaller, or save it as a JPEG."
            )
        kind = str(found.image.format)
    return _SUFFIXES.get(kind, kind.lower())


def _has_content(path: str, content: bytes) -> bool:
    if os.path.getsize(path) != len(content):
        return False
    with open(path, "rb") as file:
        return file.read() == content
