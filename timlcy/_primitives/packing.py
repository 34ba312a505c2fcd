"""A convolution's weights and bias as its kernels read them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._primitives.persistent import Persistent, Sources
from timlcy._storage.sources import PIECE
from timlcy._support.types import DType, Floats, Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Per-channel steps folded into a convolution: (operation, parameter), or
# ("normalise", mean, variance, epsilon).
Affine = tuple[tuple[Any, ...], ...]

_PIECE = PIECE // 4  # Values packed at a time. The heap keeps that much after they are gone.


def _names_in(affine: Affine) -> tuple[str, ...]:
    return tuple(part for stage in affine for part in stage[1:] if isinstance(part, str))


def scale_and_shift(affine: Affine, channels: int, sources: Sources) -> NDArray[np.float64]:
    both = np.zeros((2, channels))
    both[0] = 1
    for operation, name, *more in affine:
        values = sources[name].read().ravel().astype(np.float64)
        if operation == "multiply":
            both *= values
        elif operation == "divide":
            both /= values
        else:
            both[1] += values if operation == "add" else -values
        if operation == "normalise":
            both /= np.sqrt(sources[more[0]].read().astype(np.float64) + more[1])
    return both


class FoldedBias(Persistent):
    def __init__(self, channels: int, affine: Affine, dtype: DType) -> None:
        super().__init__(channels, (channels, affine), _names_in(affine), dtype)
        self.affine = affine

    def fill(self, array: Floats, sources: Sources) -> None:
        with np.errstate(all="ignore"):
            self.write(array, scale_and_shift(self.affine, self.size, sources)[1])


class Panels(Persistent):
    """OIHW weights as [group][panel][tap][input][output], with `width` outputs to a panel."""

    def __init__(
        self, name: str, shape: Shape, groups: int, width: int, affine: Affine, dtype: DType
    ) -> None:
        self.outputs, self.inputs, self.taps = shape[0] // groups, shape[1], shape[2] * shape[3]
        self.groups, self.width = groups, width
        self.depth, self.panels = self.inputs * self.taps, -(-self.outputs // width)
        self.affine = tuple(stage for stage in affine if stage[0] not in ("add", "subtract"))
        key = (name, shape, groups, width, self.affine)
        size = groups * self.panels * self.depth * width
        super().__init__(size, key, (name, *_names_in(self.affine)), dtype)
        self.parameter = name if dtype == "float32" and not self.affine else None

    def _blocks(self, array: Floats, first: int, rows: range) -> Iterator[tuple[int, int, Floats]]:
        """Cut these outputs into pieces: (start, stop, their place as [output][input][tap]).

        The array begins at panel `first`, counted over all groups.
        """
        panels = array.reshape(-1, self.taps, self.inputs, self.width).transpose(0, 3, 2, 1)
        # Fewer than 16 outputs at a time would write each cache line more than once.
        most, start = max(_PIECE // self.depth, min(4 * PIECE // self.depth, 16), 1), rows.start
        while start < rows.stop:
            group, within = divmod(start, self.outputs)
            panel, lane = divmod(within, self.width)
            panel += group * self.panels - first
            count = min(most, rows.stop - start, self.outputs - within)
            if lane or count < self.width:
                count = min(count, self.width - lane)
                yield start, start + count, panels[panel : panel + 1, lane : lane + count]
            else:
                count -= count % self.width
                yield start, start + count, panels[panel : panel + count // self.width]
            start += count

    def fill(self, array: Floats, sources: Sources) -> None:
        self.fill_panels(array, sources, range(self.groups * self.panels))

    def _first_output(self, panel: int) -> int:
        return panel // self.panels * self.outputs + panel % self.panels * self.width

    def fill_panels(self, array: Floats, sources: Sources, panels: range) -> None:
        rows = range(self._first_output(panels.start), self._first_output(panels.stop))
        with np.errstate(all="ignore"):
            scale = scale_and_shift(self.affine, self.groups * self.outputs, sources)[0]
            for start, stop, place in self._blocks(array, panels.start, rows):
                values = sources[self.names[0]].span(start * self.depth, stop * self.depth)
                if self.affine:
                    values = values.reshape(-1, self.depth) * scale[start:stop, None].astype("f4")
                self.write(place, values.reshape(place.shape))
                del values  # Before the next piece is read.

    def unpack(self, array: Floats, start: int, stop: int) -> Floats:
        rows = range(start // self.depth, -(-stop // self.depth))
        values = np.empty((len(rows), self.depth), np.float32)
        for first, last, place in self._blocks(array, 0, rows):
            values[first - rows.start : last - rows.start].reshape(place.shape)[...] = place
        return values.reshape(-1)[start - rows.start * self.depth :][: stop - start]
