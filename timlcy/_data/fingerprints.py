"""Knowing an image again by its bytes, under any name and in any folder."""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import blake2b

import numpy as np

from timlcy._data.dataset import Dataset

BYTES = 8
_PIECE = 2**18


def fingerprints(dataset: Dataset) -> Iterator[bytes | None]:
    """A hash of each sample's bytes. None for a file that cannot be read."""
    images, known = dataset.images, dataset.fingerprints
    for index in dataset.picks.tolist():
        if isinstance(images, list):
            if index not in known:
                known[index] = of_file(images[index])
            yield known[index]
        else:
            yield blake2b(images[np.array([index])].tobytes(), digest_size=BYTES).digest()


def of_file(path: str) -> bytes | None:
    digest = blake2b(digest_size=BYTES)
    try:
        with open(path, "rb") as file:
            while piece := file.read(_PIECE):
                digest.update(piece)
    except OSError:
        return None
    return digest.digest()
