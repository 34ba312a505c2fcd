"""Scores an inspection model on good and defective parts. It is taught, and never trained."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data.images.decoding import read_image
from timlcy._data.images.preprocessing import Box, Framing, Preprocessing, resampled_labels
from timlcy._data.labelling import Labelling
from timlcy._support import plots
from timlcy._support.errors import DataError, UnsupportedError
from timlcy._support.text import listed
from timlcy._tasks.anomaly.predict import GOOD, AnomalyDecoder, enlarged
from timlcy._tasks.metric import Figures, Metric, Report, Row, figures_table
from timlcy._tasks.objective import Objective

if TYPE_CHECKING:
    from timlcy._data.dataset import Dataset
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.losses import Loss
    from timlcy._primitives.views import View
    from timlcy._support.files import PathLike
    from timlcy._support.types import Array, Floats

_GOOD_NAMES = (GOOD, "ok", "normal")
# Pixels are counted in bins of oddness / (oddness + 1), so memory does not grow with the data.
_BINS = 2048


def good_labels(dataset: Dataset) -> set[int]:
    """The labels of the classes whose names say that their parts are good."""
    names = dataset.classes.names
    if good := {label for label in dataset.used if names[label].lower() in _GOOD_NAMES}:
        return good
    raise DataError(
        f"{dataset.source} has the classes {listed([names[k] for k in sorted(dataset.used)])}, "
        f"which do not show which parts are good. Put those in a folder named {GOOD}."
    )


class DefectLabelling(Labelling):
    """An image's label is its index in the data set, and then the region that the model sees."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.good, self.names = dataset, good_labels(dataset), dataset.classes.names

    def read(self, indices: Sequence[int], framing: Framing) -> Array:
        return np.array([(index, *framing.region) for index in indices]).reshape(-1, 5)

    def classes_of(self, labels: Array) -> list[int]:
        return np.asarray(self.dataset.labels[labels[:, 0].astype(np.intp)]).tolist()


class AnomalyMetric(Metric):
    objective: AnomalyObjective

    def __init__(self, objective: AnomalyObjective, labelling: Labelling | None) -> None:
        """Without a `labelling`, the label 0 is good, and any other is a defect."""
        super().__init__(objective, labelling)
        self._labelling = labelling if isinstance(labelling, DefectLabelling) else None
        self._good = self._labelling.good if self._labelling else {0}
        self.names = self._labelling.names if self._labelling else {0: GOOD}
        self._classes: list[int] = []
        self._oddness: list[float] = []
        self._pixels = np.zeros((2, _BINS), np.int64)  # Of sound pixels, and of defective ones.

    def _classes_of(self, labels: Array) -> list[int]:
        return self._labelling.classes_of(labels) if self._labelling else [*map(int, labels.flat)]

    def add(self, outputs: list[Floats], labels: Array, samples: int) -> None:
        grids, classes = self.objective.decoder.grids(outputs), self._classes_of(labels)
        self._classes += classes
        self._oddness += grids.max((1, 2)).tolist()
        self.terms += len(grids)
        if self._labelling and (masks := self._labelling.dataset.defect_masks):
            for grid, (index, *region), label in zip(grids, labels.tolist(), classes):
                mask = masks.get(self._labelling.dataset.name_of(int(index)))
                if mask or label in self._good:
                    self._add_pixels(grid, mask, tuple(region))

    def _add_pixels(self, grid: Floats, mask: str | None, region: Box) -> None:
        """Count the heat map's pixels, at the size of the model's input."""
        heat = enlarged(grid, Preprocessing(self.objective.model).layout.size)
        bins = np.minimum(heat / (heat + 1) * _BINS, _BINS - 1).astype(np.intp)
        if mask:
            grey = np.asarray(read_image(mask).convert("L"))
            marks = resampled_labels(grey, region, heat.shape) > grey.max() / 2
            bins += _BINS * marks
        self._pixels += np.bincount(bins.ravel(), minlength=2 * _BINS).reshape(2, _BINS)

    def totals(self) -> dict[str, Any]:
        own = {"classes": self._classes, "oddness": self._oddness, "pixels": self._pixels.tolist()}
        return super().totals() | own

    def merge(self, totals: Mapping[str, Any]) -> None:
        super().merge(totals)
        self._classes += totals["classes"]
        self._oddness += totals["oddness"]
        self._pixels += totals["pixels"]

    def _groups(self) -> tuple[Array, Array]:
        """The oddness of the good images, and that of the defective ones."""
        oddness, is_good = np.array(self._oddness), np.isin(self._classes, list(self._good))
        return oddness[is_good], oddness[~is_good]

    @property
    def accuracy(self) -> float:
        good, defective = self._groups()
        return float((good <= 1).sum() + (defective > 1).sum()) / max(self.terms, 1)

    def by_class(self) -> dict[int, Figures]:
        classes, flagged = np.array(self._classes), np.array(self._oddness) > 1
        return {
            label: {"flagged": float(flagged[own].mean()), "count": int(own.sum())}
            for label in sorted(set(self._classes))
            if (own := classes == label).any()
        }

    def report(self) -> Report:
        good, defective = self._groups()
        values = np.unique(self._oddness)
        counts = (
            np.bincount(values.searchsorted(x), minlength=len(values)) for x in (good, defective)
        )
        report = {
            "accuracy": self.accuracy,
            "auroc": _auroc(*counts),
            "false_alarms": float(np.mean(good > 1)) if len(good) else None,
            "misses": float(np.mean(defective <= 1)) if len(defective) else None,
            "per_class": self.per_class(),
        }
        return report | ({"pixel_auroc": _auroc(*self._pixels)} if self._pixels[1].any() else {})

    def headline(self) -> str:
        auroc = self.report()["auroc"]
        return f"accuracy {self.accuracy:.4f}" if auroc is None else f"AUROC {auroc:.4f}"

    def summary(self) -> list[tuple[str, str]]:
        (good, defective), report = self._groups(), self.report()
        areas = {"AUROC": report["auroc"], "pixel AUROC": report.get("pixel_auroc")}
        return [
            *((title, f"{area:.4f}") for title, area in areas.items() if area is not None),
            ("false alarms", f"{(good > 1).sum()} of {len(good)} good images"),
            ("misses", f"{(defective <= 1).sum()} of {len(defective)} defective images"),
        ]

    def details(self) -> list[str]:
        return [figures_table(self.per_class(), ".3f")]

    def check_plot(self) -> None:
        pass

    def plot(self, path: PathLike) -> None:
        plots.two_groups(*self._groups(), self.headline(), path)

    def mistake_headings(self) -> list[str]:
        return ["label", "oddness"]

    def mistakes(self, outputs: list[Floats], labels: Array) -> Iterator[Row]:
        for grid, label in zip(self.objective.decoder.grids(outputs), self._classes_of(labels)):
            is_right = (grid.max() <= 1) == (label in self._good)
            yield [] if is_right else [self.name_of(label), float(grid.max())]


def _auroc(good: Array, defective: Array) -> float | None:
    """The chance that a defective sample outscores a good one, from their counts by score."""
    pairs = float(good.sum()) * float(defective.sum())
    return float((defective * (good.cumsum() - good / 2)).sum() / pairs) if pairs else None


class AnomalyObjective(Objective):
    name = AnomalyDecoder.name
    decoder: AnomalyDecoder

    def loss(self, builder: Builder, x: View, class_weights: Floats | None) -> Loss:
        raise UnsupportedError(
            "an inspection model is not trained. Give it more good parts with `timlcy teach`."
        )

    def labelling(self, dataset: Dataset) -> Labelling:
        return DefectLabelling(dataset)

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        return AnomalyMetric(self, labelling)


OBJECTIVE = AnomalyObjective
