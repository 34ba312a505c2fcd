"""A detector's figures, and their report."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data.boxes.dataset import CLASS, CORNERS
from timlcy._support import plots
from timlcy._support.errors import ArgumentError
from timlcy._support.text_table import table
from timlcy._tasks.boxes.average_precision import RECALLS, AveragePrecision
from timlcy._tasks.decoder import OVERLAP, SCORE
from timlcy._tasks.metric import LONGEST_NAME, Figures, Metric, Report

if TYPE_CHECKING:
    from timlcy._data.labelling import Labelling
    from timlcy._support.files import PathLike
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.boxes.predict import BoxesDecoder
    from timlcy._tasks.objective import Objective

_LEAST_SCORE = 0.01  # Of a box that counts.


class BoxesMetric(Metric):
    """Its `accuracy` is the mAP at an IoU of 0.5. Classes without a labelled box count nowhere."""

    def __init__(
        self,
        objective: Objective,
        labelling: Labelling | None,
        decoder: BoxesDecoder,
        image_loss: Callable[[list[Floats], int, Array], float],
    ) -> None:
        super().__init__(objective, labelling)
        self.names = getattr(labelling, "names", self.names)
        self._decoder, self._image_loss = decoder, image_loss
        self._precision = AveragePrecision()

    def add(self, outputs: list[Floats], labels: Array, samples: int) -> None:
        for image, rows in enumerate(np.asarray(labels)):
            found = self._decoder.found(outputs, image, _LEAST_SCORE, OVERLAP)
            picture, truth = rows[0, CORNERS], rows[rows[:, CLASS] >= 0]
            boxes = found.boxes.clip(np.tile(picture[:2], 2), np.tile(picture[2:], 2))
            self._precision.add(found._replace(boxes=boxes), truth)
            self.loss_sum += self._image_loss(outputs, image, rows)
            self.terms += len(truth)

    def totals(self) -> dict[str, Any]:
        return super().totals() | self._precision.totals()

    def merge(self, totals: Mapping[str, Any]) -> None:
        super().merge(totals)
        self._precision.merge(totals)

    def by_class(self) -> dict[int, Figures]:
        return {
            label: {
                "map50": float(score.precisions[0].mean()),
                "map": float(score.precisions.mean()),
                "precision": score.sure_right / max(score.sure_right + score.sure_wrong, 1),
                "recall": score.sure_right / score.labelled,
                "count": score.labelled,
            }
            for label, score in self._precision.by_class().items()
        }

    def _mean(self, key: str) -> float:
        return float(np.mean([figures[key] for figures in self.by_class().values()] or 0))

    @property
    def accuracy(self) -> float:
        return self._mean("map50")

    def report(self) -> Report:
        return {"map50": self.accuracy, "map": self._mean("map"), "per_class": self.per_class()}

    def headline(self) -> str:
        return f"{self.objective.measure} {self.accuracy:.4f}"

    def summary(self) -> list[tuple[str, str]]:
        return [
            ("mAP at 0.5", f"{self.accuracy:.4f}  ({self.count} images)"),
            ("mAP at 0.5 to 0.95", f"{self._mean('map'):.4f}"),
        ]

    def details(self) -> list[str]:
        rows: list[list[object]] = [
            ["class", "AP at 0.5", "0.5 to 0.95", "precision", "recall", "boxes"]
        ]
        for name, figures in self.per_class().items():
            *shares, count = figures.values()
            rows.append([name[:LONGEST_NAME], *(f"{share:.4f}" for share in shares), count])
        note = f"Precision and recall are of the boxes that score {SCORE} or more."
        return [table(rows, "<>>>>>"), note]

    def check_plot(self) -> None:
        pass

    def plot(self, path: PathLike) -> None:
        title = f"mAP {self.accuracy:.4f} at an IoU of 0.5, on {self.count} images"
        scores = self._precision.by_class().values()
        curves = {name: score.precisions[0] for name, score in zip(self.per_class(), scores)}
        plots.precision_and_recall(RECALLS, curves, title, path)

    def mistake_headings(self) -> list[str]:
        raise ArgumentError("--mistakes is not for boxes; `timlcy predict --out` draws them")
