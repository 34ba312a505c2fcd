"""Trains and scores a regression, which gives a few named numbers for each image."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data.targets import TargetLabelling
from timlcy._support.errors import DataError
from timlcy._tasks.metric import Figures, Metric, Report, Row, figures_table
from timlcy._tasks.squared_error import MeanSquaredError, SquaredError

if TYPE_CHECKING:
    from timlcy._data.dataset import Dataset
    from timlcy._data.labelling import Labelling
    from timlcy._model.model import Model
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.objective import Objective


class RegressionMetric(MeanSquaredError):
    """Keeps each number's errors, and the mean and spread of its true values."""

    def __init__(self, objective: SquaredError, labelling: Labelling) -> None:
        super().__init__(objective, labelling)
        self._rows = 0
        # For each number: summed absolute and squared errors; the truth's mean, and its summed
        # squared deviations.
        self._moments = np.zeros((4, math.prod(objective.output.shape[1:])))

    def _predicted(self, outputs: list[Floats], labels: Array) -> Array:
        return outputs[self.objective.decoder.position].reshape(labels.shape)

    def add(self, outputs: list[Floats], labels: Array, samples: int) -> None:
        super().add(outputs, labels, samples)
        truth = labels.astype(np.float64)
        errors = self._predicted(outputs, labels) - truth
        moments = [abs(errors).sum(0), (errors**2).sum(0), truth.mean(0), truth.var(0) * len(truth)]
        self._add_moments(len(truth), np.array(moments))

    def _add_moments(self, rows: int, moments: Array) -> None:
        """Chan's update of a mean and a variance, in which large numbers do not cancel out."""
        share, shift = rows / (self._rows + rows), moments[2] - self._moments[2]
        self._moments[:2] += moments[:2]
        self._moments[2] += share * shift
        self._moments[3] += moments[3] + self._rows * share * shift**2
        self._rows += rows

    def totals(self) -> dict[str, Any]:
        return super().totals() | {"rows": self._rows, "moments": self._moments.tolist()}

    def merge(self, totals: Mapping[str, Any]) -> None:
        super().merge(totals)
        if totals["rows"]:
            self._add_moments(totals["rows"], np.array(totals["moments"]))

    def by_class(self) -> dict[int, Figures]:
        """`baseline` is the root mean squared error of always answering the mean."""
        return {
            position: {"mae": mae, "rmse": mse**0.5, "baseline": variance**0.5}
            for position, (mae, mse, _, variance) in enumerate(
                (self._moments.T / self._rows).tolist()
            )
        }

    @property
    def baseline(self) -> float:
        return math.sqrt(self._moments[3].mean() / self._rows)

    @property
    def mae(self) -> float:
        return float(self._moments[0].mean() / self._rows)

    @property
    def rmse(self) -> float:
        return math.sqrt(self.loss_sum / self.terms)

    def report(self) -> Report:
        figures = {"mae": self.mae, "rmse": self.rmse, "loss": self.loss, "baseline": self.baseline}
        return {**figures, "per_value": self.per_class()}

    def headline(self) -> str:
        return f"root mean squared error {self.rmse:.4g}"

    def summary(self) -> list[tuple[str, str]]:
        return [
            ("mean absolute error", f"{self.mae:.4g}"),
            ("root mean squared error", f"{self.rmse:.4g}"),
            *super().summary(),
            ("baseline", f"{self.baseline:.4g}  (always the mean)"),
        ]

    def details(self) -> list[str]:
        return [figures_table(self.per_class(), ".4g")]

    def baseline_warning(self) -> str | None:
        if not self.rmse >= self.baseline > 0:
            return None
        return (
            "The model does no better than always answering the mean, whose root mean squared "
            f"error is {self.baseline:.4g}. Add images, or check the numbers."
        )

    def mistake_headings(self) -> list[str]:
        names = map(self.name_of, range(self._moments.shape[1]))
        return [kind + name for name in names for kind in ("", "predicted ", "error of ")]

    def mistakes(self, outputs: list[Floats], labels: Array) -> Iterator[Row]:
        for said, true in zip(self._predicted(outputs, labels), labels):
            yield np.stack([true, said, said - true], 1).ravel().tolist()


class ValuesObjective(SquaredError):
    name = "values"
    needs_every_column = True

    @classmethod
    def for_data(cls, model: Model, dataset: Dataset) -> Objective:
        first, *others = model.outputs
        # A graph that ends in a linear layer does not show whether it is a regression.
        may_be_regression = not others and first.scores == "logits" and not model.classes
        if model.is_regression or may_be_regression:
            return cls(model, first)
        return super().for_data(model, dataset)

    def labelling(self, dataset: Dataset) -> Labelling:
        return TargetLabelling(dataset, self.model.classes, math.prod(self.output.shape[1:]))

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        return RegressionMetric(self, labelling) if labelling else super().metric(top)

    @classmethod
    def take_names(cls, model: Model, dataset: Dataset) -> None:
        if not model.is_regression:  # Its loss is planned already.
            raise DataError(
                f"{dataset.source} has real numbers, but the model is not known to give them. Use "
                "`timlcy finetune`; or end it in SquaredErrorCost, or pass --task values."
            )
        if len(names := dataset.classes.names) == math.prod(model.outputs[0].shape[1:]):
            model.classes = model.classes or list(names.values())


OBJECTIVE = ValuesObjective
