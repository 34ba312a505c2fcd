"""Reading label maps, and checking that their numbers mean the same in every one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlcy._data.images.decoding import read_image, read_label_map_and_palette
from timlcy._support.errors import DataError

_FEW_CLASSES = 32  # Numbers up to this are classes, however thin their shapes are.
VOID = 255
_VOC_VOID: dict[tuple[int, ...], int] = {(224, 224, 192): VOID}


class MapFiles(list[str]):
    """The paths of label maps."""

    colours: dict[tuple[int, ...], int] | None = None  # Each colour's class, for maps in colour.

    def read(self, index: int) -> tuple[NDArray[Any], list[tuple[int, ...]]]:
        """A map's class numbers, and its palette if that is not among the `colours`."""
        if not self.colours:
            return read_label_map_and_palette(self[index])
        image = read_image(self[index])
        if image.mode == "L" and image.getextrema()[1] < len(self.colours):  # type: ignore[operator]
            return np.asarray(image), []
        codes = np.asarray(image.convert("RGB")) @ np.array([2**16, 2**8, 1], np.int32)
        distinct, places = np.unique(codes, return_inverse=True)
        found = [tuple(code.to_bytes(3, "big")) for code in distinct.tolist()]
        known = {**_VOC_VOID, **self.colours}
        if strange := [colour for colour in found if colour not in known]:
            raise DataError(
                f"{self[index]} has the colour {strange[0]}, which its list of classes lacks. "
                "Save label maps as PNG, with no smoothing."
            )
        return np.array([known[colour] for colour in found])[places].reshape(codes.shape), []


class Survey:
    """Looks at each map of a data set, and then refuses what cannot be class numbers."""

    def __init__(self) -> None:
        self._used: set[int] = set()
        self._solid: set[int] = set()  # Labels that fill 3 x 3 pixels somewhere.
        self._richest = 0, ""  # The most labels in one map, and its name.
        self._foregrounds: dict[int, str] = {}  # A map for each greatest label.
        self._mixes_1_and_255 = False
        self._numbers: dict[tuple[int, ...], tuple[int, str]] = {}  # By colour.

    def add(
        self, values: NDArray[Any], used: list[int], name: str, palette: Sequence[tuple[int, ...]]
    ) -> None:
        """Look at one map, whose distinct values are `used`, in order."""
        self._used.update(used)
        self._richest = max(self._richest, (len(used), name))
        self._foregrounds.setdefault(used[-1], name)
        self._mixes_1_and_255 |= {1, 255}.issubset(used)
        if not self._solid.issuperset(used):
            across = (values[:, :-2] == values[:, 1:-1]) & (values[:, 2:] == values[:, 1:-1])
            down = (values[:-2] == values[1:-1]) & (values[2:] == values[1:-1])
            inside = across[:-2] & across[1:-1] & across[2:] & down[:, 1:-1]
            self._solid.update(np.unique(values[1:-1, 1:-1][inside]).tolist())
        repeats = Counter(palette)
        for number in used:
            if number < len(palette) and repeats[palette[number]] == 1:
                known, other = self._numbers.setdefault(palette[number], (number, name))
                if known != number:
                    raise DataError(
                        f"the colour {palette[number]} is class {known} in {other}, but {number} "
                        f"in {name}. Save all label maps with one palette, or as grey PNG."
                    )

    @property
    def has_void(self) -> bool:
        """Whether 255 stands beside classes that count up. By convention, it is then no class."""
        return self._used >= {1, VOID} and max(self._used - {VOID}) < 200

    def check(self, names: Collection[str] | None, ignored: int | None) -> None:
        labels = self._used - {ignored}
        if names is None or len(names) < len(labels):
            self._check_sharp(labels)
        if labels == {0, 1, 255} and 1 in self._foregrounds and not self._mixes_1_and_255:
            raise DataError(
                f"{self._foregrounds[1]} marks its shapes with 1, and {self._foregrounds[255]} "
                "with 255. If they are one class, save all label maps alike. If 255 marks pixels "
                "with no class, pass --ignore-label 255."
            )

    def _check_sharp(self, labels: set[int]) -> None:
        """Refuse smoothed masks, which have many values that only line the shapes' edges."""
        count, name = self._richest
        top = max(labels, default=0)
        numbered = top < min(len(labels) + _FEW_CLASSES, 254) or 255 < top <= len(labels)
        thin = [label for label in labels - self._solid if label > _FEW_CLASSES]
        lined = 0 < len(self._solid) < len(thin) and len(thin) > 2
        if not numbered and (lined or (top == 255 and count > 128)):
            raise DataError(
                f"{name} has {count} different values, as a mask with smoothed edges has; "
                "expected each pixel's class number. Threshold such masks, and resize them by "
                "nearest neighbour. If each value is a class, list them all in a classes.txt."
            )
