"""Ranks the classes of an image. A taught model also says how odd the image is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from timlcy._model.lessons import UNKNOWN
from timlcy._tasks.result import Ranking, Result, doubt_of
from timlcy._tasks.scores import ScoresDecoder

if TYPE_CHECKING:
    from timlcy._data.images.inputs import Picture
    from timlcy._support.types import Floats
    from timlcy._tasks.decoder import Options


class TaughtResult(Result):
    """The ranking of a taught model, with how far the image lies from all that was taught."""

    oddness: float

    def __init__(self, picture: Picture, top: Ranking, oddness: float) -> None:
        super().__init__(picture, top)
        self.oddness, self.unknown = oddness, oddness > 1

    def to_dict(self, *, whole: bool = False) -> dict[str, Any]:
        return super().to_dict() | {"oddness": self.oddness, "unknown": self.unknown}

    def __str__(self) -> str:
        verdict = ": unlike all that was taught" if self.unknown else ""
        return f"{super().__str__()}\n  oddness {self.oddness:.2f}{verdict}"


class ClassesDecoder(ScoresDecoder):
    name = "classes"

    def check_classifies(self) -> None:
        pass

    def results(
        self, outputs: list[Floats], pictures: Sequence[Picture], options: Options
    ) -> list[Result]:
        rankings = [self.ranking(scores, options.top) for scores in self.each_place(outputs)]
        if len(outputs) == len(self.model.outputs):
            return list(map(Result, pictures, rankings))
        # The one further output is the oddness.
        oddness = outputs[-1].ravel().tolist()
        # A model of one class has "unknown" as its second answer already.
        if options.unknown and self.output.width > 1:
            rankings = [_with_unknown(r, odd)[: options.top] for r, odd in zip(rankings, oddness)]
        return list(map(TaughtResult, pictures, rankings, oddness))


def _with_unknown(ranking: Ranking, oddness: float) -> Ranking:
    """Put "unknown" first if the image is odd. The other scores shrink to make room for it."""
    if oddness <= 1:
        return ranking
    doubt = doubt_of(oddness)
    scores = {label: score * (1 - doubt) for label, score in ranking}
    return [(UNKNOWN, doubt + scores.pop(UNKNOWN, 0)), *scores.items()]  # It may be a class too.


DECODER = ClassesDecoder
