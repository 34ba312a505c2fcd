"""NumPy's .npz archives, with the names that people give their arrays."""

from __future__ import annotations

import zipfile

import numpy as np
from numpy.lib import format as npy

from timlcy._data.annotation import Annotation
from timlcy._data.export import Export, one_file_a_split
from timlcy._data.rows import Rows, Stack, in_pieces
from timlcy._data.tree import WHOLE, split_called, split_named_in, words
from timlcy._support.errors import DataError, Error, MemoryLimitError
from timlcy._support.files import is_disk_failure, open_for_reading, unreadable
from timlcy._support.log import log
from timlcy._support.text import listed

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "imgs", "data", "inputs", "features"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "masks"), "labels"),
}
_CLASS_LISTS = {"classes", "class_names", "label_names", "target_names"}
_UNNAMED = {"arr_0": "images", "arr_1": "labels"}


def read(paths: list[str]) -> Export:
    export = Export(Annotation.CLASS, files=paths)
    for path in one_file_a_split(paths).values():
        with open_for_reading(path) as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    found = _read_archive(archive, path)
            except Error:
                raise
            except MemoryError:
                raise MemoryLimitError(f"out of memory while reading {path}. Free some.") from None
            except Exception as error:  # zipfile and NumPy's header parser raise many kinds.
                if isinstance(error, OSError) and is_disk_failure(error):
                    raise unreadable(path, error) from error
                raise DataError(
                    f"{path} is cut off or is no .npz file: {error}. Save it with numpy.savez."
                ) from None
        export.arrays |= found.arrays
        export.names = export.names or found.names
    return export


def _read_archive(archive: zipfile.ZipFile, path: str) -> Export:
    keys = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    roles: dict[str, dict[str, str]] = {}
    for key in keys:
        split = split_named_in(path) if split_named_in(key) == WHOLE else split_named_in(key)
        said = [word for word in words(_UNNAMED.get(key, key)) if not split_called(word)]
        role = _ROLES.get(" ".join(said))
        if role and (other := roles.setdefault(split, {}).setdefault(role, key)) != key:
            raise DataError(f"{path}: {other!r} or {key!r} could be the {role}; keep one")
    splits = {
        split: _pair(_array(archive, found["images"], path), _array(archive, found["labels"], path))
        for split, found in roles.items()
        if len(found) == 2
    }
    if not splits:
        raise DataError(
            f"{path} holds {listed(keys) or 'no arrays'}; expected images and labels, x and y, "
            "or x_train, y_train, x_test and y_test"
        )
    if lone := [key for found in roles.values() if len(found) == 1 for key in found.values()]:
        log.warning("Left out %s in %s, for lack of labels or of images", listed(lone), path)
    lists = [_whole(_array(archive, key, path)) for key in keys if key in _CLASS_LISTS]
    names = lists[0].astype(str).ravel().tolist() if lists else None
    return Export(Annotation.CLASS, names=names, arrays=splits)


def _array(archive: zipfile.ZipFile, key: str, path: str) -> Rows:
    name = f"array {key!r} of {path}"
    with archive.open(f"{key}.npy") as stream:
        early = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if early else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        if dtype.kind not in "biufSU" or not shape or not shape[0]:
            raise DataError(
                f"{name} has dtype {dtype} and shape {shape}; expected samples of numbers or "
                "text. Make it with numpy.stack from images of one size."
            )
        rows = Rows(name, shape[1:], dtype)
        rows.add_stream(stream, shape[0])
    if fortran_order:  # No sample's values lie together, so it is turned round in memory.
        values = _whole(rows).reshape(shape[::-1]).T
        rows = Rows(name, shape[1:], dtype)
        rows.add_pieces(piece.tobytes() for piece in in_pieces(values))
    return rows


def _whole(stack: Stack) -> np.ndarray:
    return stack[np.arange(len(stack))]


def _pair(images: Rows, labels: Rows) -> tuple[Stack, Stack | list[str]]:
    if len(images) != len(labels) or len(images.shape) < 2 or images.dtype.kind in "SU":
        raise DataError(
            f"{images.name} is {images.dtype} of shape {images.shape} and the labels have shape "
            f"{labels.shape}; expected numbers with the samples first, and a label for each"
        )
    if labels.dtype.kind in "SU" and labels.row_bytes == labels.dtype.itemsize:
        return images, _whole(labels).astype(str).ravel().tolist()
    if len(labels.shape) == 2 and labels.shape[1] > 1:
        return images, np.concatenate([_hot(p, labels.name) for p in in_pieces(labels)])
    return images, labels


def _hot(rows: np.ndarray, name: str) -> np.ndarray:
    if not ((rows == 1).sum(1) == 1).all() or np.count_nonzero(rows) != len(rows):
        raise DataError(f"{name} has several values a sample; expected one class, or one-hot rows")
    return rows.argmax(1)
