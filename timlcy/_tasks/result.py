"""The base of what `Network.stream` yields for one image."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from timlcy._model.lessons import SHARPNESS
from timlcy._support.text_table import table
from timlcy._tasks import drawing

if TYPE_CHECKING:
    from PIL.Image import Image

    from timlcy._data.images.inputs import Picture
    from timlcy._support.types import Array

Label = str | int  # A class's name, or its number if it has none.
Ranking = list[tuple[Label, float]]
DRAWN_SIDE = 1024  # A JPEG with sides of twice this or more is drawn smaller in a file.


class OutputFile(NamedTuple):
    """A file that `timlcy predict` writes for an image."""

    suffix: str  # What follows the image's stem in its name, such as "boxes.png".
    write: Callable[[BinaryIO], object]

    @classmethod
    def png(cls, kind: str, draw: Callable[[], Image]) -> OutputFile:
        return cls(f"{kind}.png", lambda file: draw().save(file, "PNG", compress_level=1))


class Result:
    """A model's answer for one image. The members that belong to other tasks are None."""

    boxes: list[Any] | None = None
    values: dict[str, Any] | None = None
    oddness: float | None = None

    def __init__(self, picture: Picture, top: Ranking) -> None:
        self.picture, self.top = picture, top

    @property
    def label_map(self) -> Array | None:
        return None

    @property
    def heat_map(self) -> Array | None:
        return None

    @property
    def verdict(self) -> tuple[Label, float] | None:
        """The one answer for the whole picture, with its score, if the task has such a thing."""
        return self.top[0] if self.top else None

    def at_least(self, score: float) -> Result:
        """The same without the boxes that score less."""
        return self

    @property
    def advice(self) -> str | None:
        """What the user could say of the model to get a better answer, if anything."""
        return None

    def to_dict(self, *, whole: bool = False) -> dict[str, Any]:
        """The answer as JSON values. Large arrays are left out, unless `whole` is set."""
        return {"top": [{"label": label, "score": score} for label, score in self.top]}

    def __str__(self) -> str:
        return table([("", f"{score:6.1%}", label_text(label)) for label, score in self.top], "<><")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.to_dict()}>"

    def draw(self, side: int | None = None) -> Image:
        """The upright picture, with the answer on it.

        With a `side`, a large picture may come smaller, with sides of at least that many pixels.
        """
        image = self.picture.upright(side)
        self.draw_on(image)
        return image

    def draw_on(self, image: Image) -> None:
        """Draw the answer on an RGB image of the picture, which may be at another scale."""
        drawing.caption(image, [f"{label_text(k)} {score:.0%}" for k, score in self.top[:1]])

    def files(self, *, asked: bool, as_json: bool) -> dict[str, OutputFile]:
        """The files to write for this image, by their key in the JSON.

        `asked` says that the user named a folder for them, and `as_json` that the answer is
        shown by `to_dict` and not as text.
        """
        return {}


def doubt_of(oddness: float) -> float:
    """The score of the answer "unknown", which passes one half where the oddness passes 1."""
    return 1 / (1 + math.exp(SHARPNESS * (1 - oddness)))


def label_text(label: Label) -> str:
    return label if isinstance(label, str) else f"class {label}"
