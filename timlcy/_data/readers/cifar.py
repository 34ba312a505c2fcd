"""CIFAR-10's binary batches: records of a label and three planes of 32 x 32 bytes."""

from __future__ import annotations

import os
import re

import numpy as np

from timlcy._data.annotation import Annotation
from timlcy._data.export import Export
from timlcy._data.rows import Rows
from timlcy._support.errors import DataError
from timlcy._support.files import open_for_reading

_SHAPE = (3, 32, 32)
_RECORD = 1 + 3 * 32 * 32


def is_batch(path: str) -> bool:
    return re.fullmatch(r"(data_batch_\d+|test_batch)(\.bin)?", os.path.basename(path)) is not None


def read(paths: list[str]) -> Export:
    binary = [path for path in paths if path.endswith(".bin")]
    if not binary:
        raise DataError(
            f"{paths[0]} is from CIFAR-10's Python version, a pickle, which can run code when it "
            "is opened. Download the binary version, cifar-10-binary.tar.gz."
        )
    groups: dict[str, list[str]] = {}
    for path in binary:
        groups.setdefault("test" if path.endswith("test_batch.bin") else "train", []).append(path)
    arrays = {split: _join(group) for split, group in groups.items()}
    return Export(Annotation.CLASS, files=binary, arrays=dict(arrays))


def _join(paths: list[str]) -> tuple[Rows, Rows]:
    name = ", ".join(paths)
    images, labels = Rows(name, _SHAPE, np.uint8), Rows(name, (), np.uint8)
    for path in paths:
        with open_for_reading(path) as file:
            size = os.fstat(file.fileno()).st_size
            if not size or size % _RECORD:
                raise DataError(
                    f"{path} is cut off or is no CIFAR-10 batch: expected a whole number of "
                    f"{_RECORD}-byte records, found {size} bytes. Copy it again."
                )
            labels.add(file, 0, size // _RECORD, _RECORD)
            images.add(file, 1, size // _RECORD, _RECORD)
    return images, labels
