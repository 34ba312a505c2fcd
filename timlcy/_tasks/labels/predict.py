"""Finds all the labels that apply to an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._tasks import drawing
from timlcy._tasks.decoder import Agreement, Pairs
from timlcy._tasks.result import Label, Ranking, Result, label_text
from timlcy._tasks.scores import ScoresDecoder

if TYPE_CHECKING:
    from PIL.Image import Image

    from timlcy._data.images.inputs import Picture
    from timlcy._support.types import Floats
    from timlcy._tasks.decoder import Options

PRESENT = 0.5  # A label applies if its score is above this.


class LabelsResult(Result):
    def __init__(self, picture: Picture, ranking: Ranking, top: int) -> None:
        super().__init__(picture, ranking[:top])
        self._present = [(label, score) for label, score in ranking if score > PRESENT]
        self.labels = [label for label, _ in self._present]

    @property
    def verdict(self) -> tuple[Label, float]:
        """All the labels that apply, as one name."""
        scores = [score for _, score in self._present] or [1 - self.top[0][1]]
        return ", ".join(sorted(map(str, self.labels))) or "no label", min(scores)

    def to_dict(self, *, whole: bool = False) -> dict[str, Any]:
        return super().to_dict() | {"labels": self.labels}

    def draw_on(self, image: Image) -> None:
        lines = [f"{label_text(label)} {score:.0%}" for label, score in self._present]
        drawing.caption(image, lines or ["no label"])


class LabelsDecoder(ScoresDecoder):
    name = "labels"

    @property
    def independent(self) -> bool:
        return True

    def agreement(self, pairs: Pairs) -> Agreement | None:
        """Over the labels that apply by either model. One that is lost counts by its margin."""
        expected, found = map(np.concatenate, zip(*pairs))
        applies = np.maximum(expected, found) > PRESENT
        if not applies.any():
            return None
        expected, found = expected[applies], found[applies]
        lost = (np.minimum(expected, found) <= PRESENT) * np.abs(expected - PRESENT) / PRESENT
        return Agreement(1 - float(lost.mean()), float(np.abs(expected - found).mean()))

    def check_classifies(self) -> None:
        pass

    def results(
        self, outputs: list[Floats], pictures: Sequence[Picture], options: Options
    ) -> list[Result]:
        return [
            LabelsResult(picture, self.ranking(scores, self.classes), options.top)
            for picture, scores in zip(pictures, self.each_place(outputs))
        ]


DECODER = LabelsDecoder
