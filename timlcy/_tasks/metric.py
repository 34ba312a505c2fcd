"""The base of the running totals by which an output is scored."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from timlcy._model.task_table import TASKS
from timlcy._support.errors import ArgumentError
from timlcy._support.text_table import table

if TYPE_CHECKING:
    from timlcy._data.labelling import Labelling
    from timlcy._support.files import PathLike
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.objective import Objective

Report = dict[str, Any]  # JSON values. A large table may be an iterator of its rows.
Figures = dict[str, float]
Row = Sequence[str | float]
LONGEST_NAME = 24  # Letters of a class's name in a table.


class Metric:
    """It is given batch after batch, and then reports on all. Its loss is the one that trains."""

    def __init__(self, objective: Objective, labelling: Labelling | None) -> None:
        self.objective = objective
        # The model's names for its classes, or else the data's.
        own = dict(enumerate(objective.model.classes or []))
        self.names: Mapping[int, str] = own or getattr(labelling, "names", {})
        self.loss_sum, self.terms = 0.0, 0
        self.count = 0  # Images. The caller of `add` keeps this.

    def add(self, outputs: list[Floats], labels: Array, samples: int) -> None:
        raise NotImplementedError

    # A fleet's ranks each score some of the images, and then add their totals up.

    def totals(self) -> dict[str, Any]:
        """All that `add` has gathered, as JSON values."""
        return {"loss_sum": self.loss_sum, "terms": self.terms, "count": self.count}

    def merge(self, totals: Mapping[str, Any]) -> None:
        """Add the `totals` of another metric of this kind."""
        self.loss_sum += totals["loss_sum"]
        self.terms += totals["terms"]
        self.count += totals["count"]

    # Figures. Those that a task does not have are None.

    @property
    def loss(self) -> float:
        return self.objective.weight * self.loss_sum / max(self.terms, 1)

    @property
    def accuracy(self) -> float | None:
        return None

    @property
    def baseline(self) -> float | None:
        """What the best constant answer would score."""
        return None

    @property
    def mean_iou(self) -> float | None:
        return None

    def confusion(self) -> Array | None:
        return None

    def by_class(self) -> dict[int, Figures]:
        """Figures for each class, or for each number of a regression, by its position."""
        return {}

    def name_of(self, position: int) -> str:
        return self.names.get(position, str(position))

    def per_class(self) -> dict[str, Figures]:
        """`by_class` by name. A name that is taken already is followed by its position."""
        found: dict[str, Figures] = {}
        for position, figures in self.by_class().items():
            name = self.name_of(position)
            found[f"{name} ({position})" if name in found else name] = figures
        return found

    # Reports.

    def report(self) -> Report:
        """The task's own keys in the JSON of `evaluate`."""
        return {"loss": self.loss}

    def headline(self) -> str:
        """The main figure with its name, such as "accuracy 0.9410"."""
        return f"loss {self.loss:.4g}"

    def summary(self) -> list[tuple[str, str]]:
        """The first lines of the text of `evaluate`, each a title and a figure."""
        return [("loss", f"{self.loss:.4g}")]

    def details(self) -> list[str]:
        """The paragraphs that follow the summary."""
        return []

    def baseline_warning(self) -> str | None:
        """What to tell the user if the model does no better than the baseline."""
        return None

    def check_plot(self) -> None:
        """Raise if `plot` would have nothing to draw."""
        gives = TASKS[self.objective.name].gives
        raise ArgumentError(f"there is no confusion to draw for {gives}; leave --plot out")

    def plot(self, path: PathLike) -> None:
        raise NotImplementedError

    def mistake_headings(self) -> list[str]:
        """The columns of the list of mistakes. Raises if the task has no such list."""
        raise NotImplementedError

    def mistakes(self, outputs: list[Floats], labels: Array) -> Iterator[Row]:
        """Yield a row for each image of a batch. It is empty if the answer was right."""
        raise NotImplementedError


def figures_table(per_class: Mapping[str, Figures], number_format: str) -> str:
    """A row for each class, and a column for each of its figures."""
    keys = list(next(iter(per_class.values()), ()))
    rows: list[list[object]] = [["", *(key.replace("iou", "IoU") for key in keys)]]
    for name, own in per_class.items():
        cells = (own[key] if key == "count" else format(own[key], number_format) for key in keys)
        rows.append([name[:LONGEST_NAME], *cells])
    return table(rows, "<" + ">" * len(keys))
