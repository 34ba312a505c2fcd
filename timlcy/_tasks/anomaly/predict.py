"""Says whether a part is good, and shows where it is odd."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data.images.decoding import BILINEAR, pillow
from timlcy._data.images.preprocessing import WHOLE_IMAGE, Box, Size
from timlcy._model.lessons import UNKNOWN
from timlcy._support.errors import ArgumentError
from timlcy._tasks import drawing
from timlcy._tasks.decoder import Agreement, Decoder, Pairs, not_finite_error
from timlcy._tasks.result import DRAWN_SIDE, OutputFile, Result, doubt_of

if TYPE_CHECKING:
    from PIL.Image import Image

    from timlcy._data.images.inputs import Picture
    from timlcy._model.model import Model
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.decoder import Options

GOOD = "good"
_GREEN, _RED = (20, 130, 60), (200, 30, 30)
# The tint at each oddness, as RGBA. It is clear where a part is usual, and red from the threshold.
_TINTS = {
    0.75: (255, 230, 0, 0),
    0.99: (255, 200, 0, 70),
    1: (255, 0, 0, 85),
    2: (255, 0, 90, 115),
}
_GOOD_PARTS_SPREAD = 0.25  # How far the usual good part's oddness lies below the threshold.


def enlarged(grid: Floats, size: Size, box: Box = WHOLE_IMAGE) -> Floats:
    """A map of places, or the part of it in a box of shares, at another size."""
    edges = np.multiply(box, grid.shape[::-1] * 2).tolist()
    return np.array(pillow().fromarray(grid).resize(size[::-1], BILINEAR, tuple(edges)))


class AnomalyResult(Result):
    """Its `top` has "good" and "unknown", with the verdict first."""

    oddness: float

    def __init__(self, picture: Picture, grid: Floats, top: int) -> None:
        self._grid, self.oddness = grid, float(grid.max())
        self.unknown, doubt = self.oddness > 1, doubt_of(self.oddness)
        ranking = [(GOOD, 1 - doubt), (UNKNOWN, doubt)][:: -1 if self.unknown else 1]
        super().__init__(picture, list(ranking[:top]))

    @cached_property
    def heat_map(self) -> Floats:
        """The oddness of each pixel of the upright picture. It is 0 where a crop left one out."""
        return self._heat(self.picture.size)

    def _heat(self, size: Size) -> Floats:
        (left, top, right, bottom), box = self.picture.seen_part(size)
        seen = enlarged(self._grid, (bottom - top, right - left), box)
        return np.pad(seen, ((top, size[0] - bottom), (left, size[1] - right)))

    @property
    def _verdict(self) -> str:
        return "unlike the good parts" if self.unknown else GOOD

    def to_dict(self, *, whole: bool = False) -> dict[str, Any]:
        return super().to_dict() | {"oddness": self.oddness, "unknown": self.unknown}

    def __str__(self) -> str:
        return f"  oddness {self.oddness:.2f}: {self._verdict}"

    def draw_on(self, image: Image) -> None:
        highest = max(_TINTS)
        levels = self._heat((image.height, image.width)) * (255 / highest)
        steps = np.linspace(0, highest, 256)
        parts = [np.interp(steps, list(_TINTS), part) for part in zip(*_TINTS.values())]
        colours = np.column_stack(parts).astype(np.uint8)
        tint = pillow().fromarray(colours[levels.clip(0, 255).round().astype(np.uint8)])
        image.paste(tint, mask=tint)
        line = f"{'odd' if self.unknown else GOOD} {self.oddness:.2f}"
        drawing.caption(image, [line], [_RED if self.unknown else _GREEN])

    def files(self, *, asked: bool, as_json: bool) -> dict[str, OutputFile]:
        return {"drawn": OutputFile.png("heat", lambda: self.draw(DRAWN_SIDE))} if asked else {}


class AnomalyDecoder(Decoder):
    """The output is a map of each place's distance, as a share of the threshold."""

    name, gives_oddness = "anomaly", True

    @classmethod
    def attach(cls, model: Model) -> None:
        if model.task != cls.name:
            raise ArgumentError(
                "this model has not learnt what good parts look like. Teach it first, with "
                "`timlcy teach MODEL --task anomaly --data GOOD_PHOTOS --out FILE`."
            )

    def check_classifies(self) -> None:
        pass

    def grids(self, outputs: list[Floats]) -> Floats:
        """A copy of the oddness of each place, as (images, rows, columns)."""
        if not np.isfinite(outputs[self.position]).all():
            raise not_finite_error()
        return outputs[self.position][:, 0].copy()

    def results(
        self, outputs: list[Floats], pictures: Sequence[Picture], options: Options
    ) -> list[Result]:
        return [AnomalyResult(*pair, options.top) for pair in zip(pictures, self.grids(outputs))]

    def answers(self, outputs: list[Floats]) -> Array:
        return self.grids(outputs).max((1, 2))

    def agreement(self, pairs: Pairs) -> Agreement | None:
        """The drift is the change of the oddness, as a share of a good part's margin."""
        expected, found = map(np.concatenate, zip(*pairs))
        changes = np.abs(found - expected) / np.maximum(expected, 1)
        return Agreement(None, float(changes.mean()) / _GOOD_PARTS_SPREAD)


DECODER = AnomalyDecoder
