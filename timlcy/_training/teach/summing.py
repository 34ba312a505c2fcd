"""Turns a lesson's images into the tensors that a model keeps of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from timlcy._data import fingerprints
from timlcy._data.rows import Rows
from timlcy._network import batched_network, session_of
from timlcy._runtime import allocation
from timlcy._runtime.session import Session
from timlcy._storage.sources import InMemory, Source
from timlcy._storage.store import Store
from timlcy._support.errors import ArgumentError
from timlcy._support.types import Floats
from timlcy._tasks.fitting import Examples, Features, Teaching
from timlcy._training.features import FeatureCache
from timlcy._training.fleet.alone import Fleet
from timlcy._training.options import Options
from timlcy._training.teach.selection import Selection

_DRIFT = 0.05  # The most by which rounding, as to float16, may move the features.


def other_features_error() -> ArgumentError:
    return ArgumentError(
        "this model's input size, preprocessing or weights are not those with which it was "
        "taught, so its old sums would not add to new ones. Teach the file that `teach` or "
        "`finetune` saved, with no --input-shape and no preprocessing options."
    )


def probe(trunk: Session) -> Floats:
    """The features of a fixed pattern, which show later whether the trunk is still the same."""
    shape = trunk.model.input.shape
    pattern = np.arange(math.prod(shape), dtype=np.int32) % 509 // 4
    return trunk.predict_array(pattern.reshape(1, *shape))[0].ravel()


def computed(
    teaching: Teaching,
    selection: Selection,
    options: Options,
    title: str,
    old_probe: Source | None = None,
) -> tuple[Features, Floats]:
    """The new images' features, and the probe's. The trunk's memory is free again on return."""
    trunk = session_of(batched_network(teaching.trunk, **options.resources))
    ours, storage = probe(trunk), teaching.storage
    if old_probe:
        theirs = old_probe.read()
        if theirs.shape != ours.shape or not (
            np.square(ours - theirs).sum() <= _DRIFT**2 * np.square(theirs).sum()
        ):
            raise other_features_error()
    if not (samples := selection.new_samples()):
        return Features(Rows("no features", (storage.width,), storage.dtype), np.empty(0)), ours
    cache = FeatureCache(teaching.trunk, samples, storage)
    cache.fill(trunk, options.ranks, options.monitor, title)
    return cache.features(), ours


def tensors(
    teaching: Teaching,
    examples: Examples,
    classes: Sequence[str],
    images: Mapping[bytes, str],
    probe: Floats,
    fleet: Fleet,
) -> dict[str, Source]:
    """The task's statistics, with the list of `images` and the probe. They are put on a disk."""
    needed = teaching.bytes_to_sum(len(classes))
    allocation.check_room(needed, needed)
    places, keys = {name: place for place, name in enumerate(classes)}, sorted(images)
    prints = np.frombuffer(b"".join(keys), np.int8).reshape(-1, fingerprints.BYTES)
    kept = Store()
    kept.assign(
        teaching.statistics(examples, classes, fleet.add_up)
        | {
            "labels": InMemory(np.array([places[images[key]] for key in keys])),
            "fingerprints": InMemory(prints, "int8"),
            "probe": InMemory(probe),
        }
    )
    kept.spill()
    return dict(kept.sources)


def file_bytes(teaching: Teaching, classes: int, images: int) -> int:
    """The size of `tensors`."""
    per_image = fingerprints.BYTES + 4
    return teaching.bytes_kept(classes) + 4 * teaching.storage.width + per_image * images
