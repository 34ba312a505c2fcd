"""Ranks with the same data split the trunk's work, and rank 0 keeps all of the features."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._support.types import Array, Floats
from timlcy._training.fleet.ranks import world

if TYPE_CHECKING:
    from timlcy._data.feed import DatasetFeed
    from timlcy._runtime.session import Session

# How far it reaches in the feed, and the features and labels of its images that are not damaged.
Computed = tuple[int, Floats, Array]


def lead(name: str, feed: DatasetFeed, trunk: Session, start: int) -> Generator[Computed]:
    """On rank 0: the features of the part of this name, in order. Ranks take a batch each.

    Each is only lent, until the next is asked for. Meanwhile the caller must meet no other rank.
    """
    ranks = world()
    while start < feed.count:
        orders = ranks.gather("features", [[name, start], trunk.inputs_at_once])
        size = min(size for _, size in orders)
        with _computing(feed, trunk, start, size) as own:
            reports = ranks.gather("features that are ready")
            others = (_received(k, reports[k], feed, own[1]) for k in range(1, ranks.size))
            try:
                yield own
                for computed in others:  # noqa: UP028 - `yield from` would close them.
                    yield computed
            finally:
                for _ in others:  # A rank waits until its features are taken.
                    pass
        start += size * ranks.size


def follow(feeds: Mapping[str, DatasetFeed], trunk: Session) -> None:
    """On the other ranks: work for rank 0 until it dismisses them."""
    ranks = world()
    while (orders := ranks.gather("features", [None, trunk.inputs_at_once]))[0]:
        (name, start), size = orders[0][0], min(size for _, size in orders)
        feed = feeds[name]
        with _computing(feed, trunk, start + ranks.rank * size, size) as (reached, values, labels):
            forms = values.shape, labels.shape, labels.dtype.str
            ranks.gather("features that are ready", [reached, forms, sorted(feed.dataset.damaged)])
            with ranks.exchanging():
                ranks.send(values, 0)
                ranks.send(np.ascontiguousarray(labels), 0)


def dismiss() -> None:
    world().gather("features")


@contextmanager
def _computing(feed: DatasetFeed, trunk: Session, start: int, size: int) -> Iterator[Computed]:
    stop = min(start + size, feed.count)
    x, labels = feed.batch(np.arange(start, stop), None) if start < stop else (np.empty(0),) * 2
    if not len(x):
        yield stop, np.empty(0, np.float32), labels
        return
    with trunk.outputs_of(*trunk.filling_from(x)) as (values,):
        yield stop, np.ascontiguousarray(values), labels


def _received(rank: int, report: list[Any], feed: DatasetFeed, room: Floats) -> Computed:
    """Into the trunk's own output, which the plan counts, unless damage made that a short batch."""
    ranks, (reached, (shape, *form), damaged) = world(), report
    values = room[: shape[0]] if shape[0] <= len(room) else np.empty(shape, np.float32)
    labels = np.empty(*form)
    with ranks.exchanging():
        ranks.receive(values, rank)
        ranks.receive(labels, rank)
    feed.dataset.damaged.update(damaged)
    return reached, values, labels
