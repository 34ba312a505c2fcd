"""Choosing the samples to validate on, in data that has no val split of its own."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from contextlib import suppress
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from timlcy._data import near_copies
from timlcy._data.annotation import Annotation
from timlcy._data.dataset import Dataset
from timlcy._data.fingerprints import fingerprints
from timlcy._data.images.decoding import DamagedImageError, read_image
from timlcy._data.images.depth import Levels
from timlcy._support.log import log

Indices = NDArray[np.intp]


def by_content(
    whole: Dataset, share: float, seed: int, learnt: Container[bytes], levels: Levels | None
) -> NDArray[np.bool_]:
    """Which samples are held out. Copies stay together, and none that is `learnt` is held out.

    Each group of near-copies draws a number from its first image's bytes, and is held out if that
    is below `share`. So an image that was trained on stays so as the folder grows.
    """
    keys, images = list(fingerprints(whole)), whole.images
    leaders = np.arange(len(whole))
    if isinstance(images, list):
        is_classified = whole.annotation is Annotation.CLASS
        for members in _strata(whole, leaders.copy()) if is_classified else [leaders.copy()]:
            members = np.array(sorted(members.tolist(), key=images.__getitem__))
            leaders[members] = members[
                near_copies.group_leaders(_thumbnails(images, members, levels))
            ]
    firsts: dict[bytes | None, int] = {}
    for index, key in enumerate(keys):  # Exact copies may be far apart, or in other classes.
        one, other = (_root(leaders, k) for k in (firsts.setdefault(key, index), index))
        leaders[other] = one
    leaders = np.array([_root(leaders, index) for index in range(len(whole))])
    draws = np.array([_draw(keys[leader], seed) for leader in leaders.tolist()])
    draws[np.isin(leaders, leaders[[key is not None and key in learnt for key in keys]])] = 1
    held = np.zeros(len(whole), bool)
    for members in _strata(whole, np.argsort(draws, kind="stable")):
        wanted, own = _count(len(members), share), draws[members]
        if isinstance(images, list):  # Arrays do not grow, so they give exactly their share.
            most = min(max(2 * wanted, len(members) // 2), len(members) - 1)
            wanted = min(
                max(int((own < share).sum()), int((own == own[0]).sum()) * bool(wanted)), most
            )
        # The first sample that is not wanted keeps all of its group in training.
        held[members] = own < own[wanted]
        if own[0] == own[-1] < 1 and _count(len(members), share):
            log.warning(
                "Held out none of the %d images like %s, which are near-copies. Add others.",
                *(len(members), whole.name_of(members[0])),
            )
    return held & ~np.isin(leaders, leaders[~held])


def by_position(whole: Dataset, share: float, seed: int) -> NDArray[np.bool_]:
    """The seeded shuffle with which checkpoints of versions 1 and 2 were made, and so resume."""
    held = np.zeros(len(whole), bool)
    for members in _strata(whole, np.random.default_rng(seed).permutation(len(whole))):
        held[members[: _count(len(members), share)]] = True
    return held


def _root(leaders: Indices, index: int) -> int:
    while leaders[index] != index:
        index = leaders[index]
    return index


def _strata(whole: Dataset, order: Indices) -> Iterator[Indices]:
    """The samples of each class, in this order."""
    labels = whole.labels
    classes = labels if isinstance(labels, np.ndarray) else np.zeros(len(whole), np.int32)
    order = order[np.argsort(classes[order], kind="stable")]
    yield from np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)


def _count(size: int, share: float) -> int:
    return min(math.floor(size * share + 0.5), size - 1)


def _draw(key: bytes | None, seed: int) -> float:
    """A number from 0 up to 1. An unreadable file gets 1, and is never held out."""
    digest = blake2b(b"%d %b" % (seed, key or b""), digest_size=6).digest()
    return int.from_bytes(digest, "little") / 2**48 if key else 1


def _thumbnails(images: list[str], indices: Indices, levels: Levels | None) -> NDArray[np.uint8]:
    found = np.zeros((len(indices), 3 * near_copies.SIDE**2), np.uint8)
    for row, index in zip(found, indices.tolist()):
        with suppress(DamagedImageError):  # The batch loader reports damaged files.
            row[:] = near_copies.thumbnail(read_image(images[index], 4 * near_copies.SIDE, levels))
    return found
