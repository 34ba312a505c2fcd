"""`timlcy.open_data`, and the thin objects that it hands to programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from timlcy._data.data import HELD_OUT, Data, read_data
from timlcy._data.dataset import Dataset
from timlcy._support.files import PathLike
from timlcy._support.types import Shape


def open_data(
    path: PathLike,
    *,
    classes: PathLike | Sequence[str] | None = None,
    ignore_label: int | None = None,
    seed: int = 0,
    hold_out: float = HELD_OUT,
    task: str | None = None,
) -> OpenedData:
    """Find the images and labels in a folder or file. Images stay on the disk until they are used.

    `classes` are the names of the labels 0, 1, ..., or a file of them, by default the folder's
    classes.txt. `ignore_label` marks pixels or samples that have no class. Data with no val or test
    split holds out about the share `hold_out`, which `seed` chooses. `task` settles what the labels
    are, where they allow two readings.
    """
    return OpenedData(
        read_data(
            path,
            classes=classes,
            ignore_label=ignore_label,
            seed=seed,
            hold_out=hold_out,
            task=task,
        )
    )


class OpenedData:
    """What `open_data` returns. `fit` and `evaluate` take it whole, or one of its splits."""

    def __init__(self, data: Data) -> None:
        self._inner = data

    def __repr__(self) -> str:
        return repr(self._inner)

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of a new network's outputs."""
        return self._inner.classes

    @property
    def shape(self) -> Shape:
        """(channels, rows, columns) of the images; the commonest of a few, where they differ."""
        return self._inner.shape

    @property
    def train(self) -> OpenedSplit:
        return OpenedSplit(self._inner, "train")

    @property
    def val(self) -> OpenedSplit | None:
        """The val split, else the test split, else a share of each class, if that is any."""
        return OpenedSplit(self._inner, "val") if self._inner.val else None

    @property
    def test(self) -> OpenedSplit | None:
        """The test split, else `val`."""
        return OpenedSplit(self._inner, "test") if self._inner.test else None


class OpenedSplit:
    """One split of opened data, to pass to `Trainer.fit` or `Network.evaluate`."""

    def __init__(self, data: Data, name: str) -> None:
        self._data, self._name = data, name
        self._inner: Dataset = getattr(data, name)

    def __len__(self) -> int:
        return len(self._inner)

    def __repr__(self) -> str:
        return repr(self._inner)


def unwrapped(given: Any, by_position: bool = False) -> Any:
    """The `Data` or `Dataset` behind what a program passed. Anything else is returned as it is.

    With `by_position`, a split is the one that `Data.split` gives for an old checkpoint.
    """
    if by_position and isinstance(given, OpenedSplit):
        return getattr(given._data.split(by_position=True), given._name)
    return given._inner if isinstance(given, OpenedData | OpenedSplit) else given
