"""Listing the files of a data set, and reading what their names say."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property

from timlcy._data.images.opening import Listed
from timlcy._support.files import open_for_reading, unreadable

# Phones' formats are listed, although Pillow may not read them, so that they are not lost unseen.
IMAGE_SUFFIX = r"\.(?:jpe?g|jpe|jfif|png|bmp|tiff?|p[bgpn]m|gif|webp|heic|heif|avif)"
_IMAGE_NAME = re.compile(IMAGE_SUFFIX + "$", re.IGNORECASE)
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"}

WHOLE = "all"  # The split of data that names none.
_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val"}
_SPLITS |= {"validation": "val", "test": "test", "testing": "test", "t10k": "test"}

# The names that tools give their folders, in lower case.
IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "image_2", "leftimg8bit"}
LABEL_FOLDERS = {"labels", "label", "masks", "mask", "annotations", "semantic", "gtfine"}
_DRAWINGS = re.compile(r"\w*(visuali[sz]ation|preview)s?|segmentation(class|object)\w*|masks?")


class Tree:
    """All files below a folder, listed once, when they are first asked for."""

    def __init__(self, root: str, paths: Iterable[str] | None = None) -> None:
        self.root, self._prefix = root, os.path.join(root, "")
        self._given = paths

    @cached_property
    def _paths(self) -> list[str]:
        return list(files_under(self.root) if self._given is None else self._given)

    @cached_property
    def images(self) -> list[str]:
        return list(filter(is_image, self._paths))

    @cached_property
    def others(self) -> list[str]:
        return [path for path in self._paths if not is_image(path)]

    def relative(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def files(self, *suffixes: str, deep: bool = True) -> list[str]:
        """The files with these endings. Without `deep`, only those in the root itself."""
        found = (path for path in self.others if path.lower().endswith(suffixes))
        return [path for path in found if deep or "/" not in self.relative(path)]

    def named(self, *names: str, deep: bool = True) -> list[str]:
        """The files with these lower-case names: the shallowest first, and then in this order."""
        found = [p for p in self.files(*names, deep=deep) if os.path.basename(p).lower() in names]
        return sorted(found, key=lambda p: (p.count("/"), names.index(os.path.basename(p).lower())))

    def photos(self) -> list[str]:
        """The images, without the previews and masks that tools save under the same names."""
        beside: set[str] = set()  # The folders that hold a folder such as images/.
        drawings: dict[str, str] = {}  # The same for each image in a folder of drawings.
        for path in self.images:
            names = self.relative(path).lower().split("/")[:-1]
            for depth, name in enumerate(names):
                if name in IMAGE_FOLDERS:
                    beside.add("/".join(names[:depth]))
                    break
                if _DRAWINGS.fullmatch(name):
                    drawings[path] = "/".join(names[:depth])
                    break
        # With no folder of images beside it, mask/ may hold photos of masks.
        return [path for path in self.images if drawings.get(path) not in beside]

    def subfolders(self) -> dict[str, Tree]:
        """A tree for each folder in the root that holds any file, by its name."""
        paths: dict[str, list[str]] = {}
        for path in self._paths:
            name, slash, _ = self.relative(path).partition("/")
            if slash:
                paths.setdefault(name, []).append(path)
        return {name: Tree(self._prefix + name, paths[name]) for name in sorted(paths)}

    def loose_images(self) -> list[str]:
        return [path for path in self.images if "/" not in self.relative(path)]

    def split_of(self, path: str) -> str:
        """The split that the innermost name on this path speaks of, as train2017 does."""
        names = reversed(self.relative(path).split("/"))
        return next((split for split in map(split_named_in, names) if split != WHOLE), WHOLE)


def files_under(
    folder: str, deep: bool = True, _above: frozenset[str] = frozenset()
) -> Iterator[str]:
    """The files that a person put here, in a fixed order. Hidden and system files are skipped."""
    if (real := os.path.realpath(folder)) in _above:  # A link may lead back up.
        return
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as listing:
            for entry in listing:
                if entry.name.startswith((".", "~$")) or entry.name in _SYSTEM_FOLDERS:
                    continue
                if entry.is_symlink() and not os.path.exists(entry.path):
                    files.append(entry.path)  # The batch loader reports it as damaged.
                elif entry.is_dir():
                    folders.append(entry.path)
                elif entry.is_file():  # Reading a pipe would wait for ever.
                    files.append(Listed(entry.path))
    except OSError as error:
        raise unreadable(folder, error) from error
    yield from sorted(files)
    for inner in sorted(folders) if deep else ():
        yield from files_under(inner, deep, _above | {real})


def images_under(folder: str) -> Iterator[str]:
    return filter(is_image, files_under(folder))


def first_bytes(path: str, size: int = 2**14) -> bytes:
    """The start of a file, to tell its format by. UTF-16's zeros are dropped."""
    with open_for_reading(path) as file:
        return file.read(size).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def split_called(word: str) -> str | None:
    return _SPLITS.get(word.lower())


def split_named_in(path: str) -> str:
    """The split that any word of a file's or folder's name stands for, or WHOLE."""
    return next(filter(None, map(split_called, words(os.path.basename(path)))), WHOLE)


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+(?:10k)?", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_image(name: str) -> bool:
    return _IMAGE_NAME.search(name) is not None


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def folder_name(path: str) -> str:
    """The name of the folder that holds a file, in lower case."""
    return os.path.basename(os.path.dirname(path)).lower()


def tidy(text: str) -> str:
    """Give text that looks the same one spelling. macOS, for one, stores accents apart."""
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")  # File names.
    return unicodedata.normalize("NFC", " ".join(text.replace("\u200b", "").split()))
