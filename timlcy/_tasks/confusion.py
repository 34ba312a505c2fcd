"""Scores an output that scores classes: accuracy, precision, recall and the confusion matrix."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from timlcy._support import plots
from timlcy._support.text_table import table
from timlcy._tasks.cross_entropy import LEAST_PROBABILITY, CrossEntropy
from timlcy._tasks.metric import LONGEST_NAME, Figures, Metric, Report, figures_table

if TYPE_CHECKING:
    from timlcy._data.labelling import Labelling
    from timlcy._support.files import PathLike
    from timlcy._support.types import Array, Floats

_MOST_PRINTED = 20  # Classes.
_MOST_IN_FULL = 100  # Of more classes, the matrix shows those that occur.
_MOST_DRAWN = 1000  # A plot has no more pixels than this across.


class Tally(NamedTuple):
    """How often one class was given rightly, was the label, and was predicted."""

    hits: int
    true: int
    predicted: int

    @property
    def iou(self) -> float:
        return self.hits / (self.true + self.predicted - self.hits)

    @property
    def mistakes(self) -> int:
        return self.true + self.predicted - 2 * self.hits


class Confusion(Metric):
    """Counts pairs of a true and a predicted class, so absent classes take no room.

    Labels with a mark for each class have no such pairs, and are counted class by class.
    """

    objective: CrossEntropy

    def __init__(self, objective: CrossEntropy, labelling: Labelling | None, top: int) -> None:
        super().__init__(objective, labelling)
        self.decoder, self.top = objective.decoder, top
        self.ignored = getattr(labelling, "ignored", objective.model.ignore_label)
        self.total = self.within_top = 0  # Labels that count, and those among the best `top`.
        self.pairs: Counter[tuple[int, int]] = Counter()
        self.mark_tallies: Array | None = None  # The members of `Tally`, as three rows.
        self.all_marks_right = 0  # Places.

    def add(self, outputs: list[Floats], labels: Array, samples: int) -> None:
        width, done = self.decoder.output.width, 0
        marks = self.objective.multi_hot(labels, samples)
        truth: Array
        if marks is None:
            truth = self.objective.indices(labels, samples, self.ignored).ravel()
        else:
            truth = marks.reshape(-1, width)
        for rows in self.decoder.probabilities(outputs):
            its = truth[done : (done := done + len(rows))]
            if marks is None:
                self._add_classes(rows, its.astype(np.intp))
            else:
                self._add_marks(rows[:, -width:], its)

    def _add_marks(self, rows: Array, marks: Array) -> None:
        self._add_independent_losses(rows, marks)
        self.total += marks.size
        said, true = rows > 0.5, marks > 0.5
        self.within_top += int((said == true).sum())
        self.all_marks_right += int((said == true).all(1).sum())
        self._add_mark_tallies(np.stack([said & true, true, said]).sum(1, np.int64))

    def _add_mark_tallies(self, counts: Array) -> None:
        self.mark_tallies = counts if self.mark_tallies is None else self.mark_tallies + counts

    def _add_classes(self, rows: Array, true: Array) -> None:
        rows, true = rows[true >= 0], true[true >= 0]
        of_true, said = np.take_along_axis(rows, true[:, None], 1), rows.argmax(1)
        if self.decoder.independent and self.decoder.output.width > 1:
            self._add_independent_losses(rows, true[:, None] == np.arange(self.decoder.classes))
        else:
            self.loss_sum -= _log_sum(of_true / rows.sum(1, keepdims=True).clip(LEAST_PROBABILITY))
            self.terms += len(true)
        self.total += len(true)
        self.within_top += int((said == true).sum())
        if self.top > 1:
            missed = said != true
            earlier = np.arange(rows.shape[1]) < true[missed, None]  # These win a tie.
            others, own = rows[missed], of_true[missed]
            ahead = (others > own) | ((others == own) & earlier)
            self.within_top += int((ahead.sum(1) < self.top).sum())
        codes, counts = np.unique(true.astype(np.int64) * rows.shape[1] + said, return_counts=True)
        for code, count in zip(codes.tolist(), counts.tolist()):
            self.pairs[divmod(code, rows.shape[1])] += count

    def _add_independent_losses(self, probabilities: Array, truth: Array) -> None:
        self.loss_sum -= _log_sum(probabilities, truth) + _log_sum(1 - probabilities, 1.0 - truth)
        self.terms += truth.size

    def totals(self) -> dict[str, Any]:
        return super().totals() | {
            "counts": [self.total, self.within_top, self.all_marks_right],
            "pairs": [[*pair, count] for pair, count in self.pairs.items()],
            "mark_tallies": None if self.mark_tallies is None else self.mark_tallies.tolist(),
        }

    def merge(self, totals: Mapping[str, Any]) -> None:
        super().merge(totals)
        total, within_top, all_marks_right = totals["counts"]
        self.total += total
        self.within_top += within_top
        self.all_marks_right += all_marks_right
        self.pairs.update({(true, said): count for true, said, count in totals["pairs"]})
        if totals["mark_tallies"]:
            self._add_mark_tallies(np.array(totals["mark_tallies"], np.int64))

    def tallies(self) -> dict[int, Tally]:
        """For each class that occurs."""
        if self.mark_tallies is not None:
            first = self.decoder.classes - self.decoder.output.width
            rows = enumerate(self.mark_tallies.T.tolist(), first)
            return {label: Tally(*counts) for label, counts in rows if any(counts)}
        counts: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0])
        for (true, said), count in self.pairs.items():
            counts[true][0] += count * (true == said)
            counts[true][1] += count
            counts[said][2] += count
        return {label: Tally(*counts[label]) for label in sorted(counts) if label != self.ignored}

    @property
    def accuracy(self) -> float | None:
        return self.within_top / self.total if self.total else None

    @property
    def hits(self) -> int:
        """How many labels the one best answer got right."""
        if self.mark_tallies is not None:
            return self.within_top
        return sum(tally.hits for tally in self.tallies().values())

    @property
    def baseline(self) -> float | None:
        if self.mark_tallies is not None:
            true, places = self.mark_tallies[1], self.total // self.decoder.output.width
            return float(np.maximum(true, places - true).sum() / self.total)
        counts = [tally.true for tally in self.tallies().values()]
        return max(counts) / self.total if counts else None

    @property
    def mean_iou(self) -> float | None:
        shares = [tally.iou for tally in self.tallies().values()]
        return sum(shares) / len(shares) if self.pairs else None

    def by_class(self) -> dict[int, Figures]:
        return {label: self.class_figures(tally) for label, tally in self.tallies().items()}

    def class_figures(self, tally: Tally) -> Figures:
        """A share of nothing is 0, such as the precision of a class that was never predicted."""
        hits, true, predicted = tally
        return {"precision": hits / max(predicted, 1), "recall": hits / max(true, 1), "count": true}

    def confusion(self) -> Array | None:
        return self._matrix(range(self.decoder.classes)) if self.pairs else None

    def _matrix(self, classes: Sequence[int]) -> Array:
        matrix = np.zeros((len(classes), len(classes)), np.int64)
        for index, row in enumerate(self._matrix_rows(classes)):
            matrix[index] = row
        return matrix

    def _matrix_rows(self, classes: Sequence[int]) -> Iterator[Array]:
        """Yield the rows one by one, as the matrix of 10,000 classes would take a gigabyte."""
        positions = {label: position for position, label in enumerate(classes)}
        guesses: dict[int, list[int]] = defaultdict(list)
        for true, said in self.pairs:
            if said in positions:
                guesses[true].append(said)
        for true in classes:
            row = np.zeros(len(classes), np.int64)
            for said in guesses[true]:
                row[positions[said]] = self.pairs[true, said]
            yield row

    def _shown_classes(self) -> list[int]:
        count = self.decoder.classes
        return list(self.tallies() if count > _MOST_IN_FULL else range(count))

    def report(self) -> Report:
        report = {"accuracy": self.hits / self.total, "loss": self.loss, "baseline": self.baseline}
        more: Report = {"per_class": self.per_class()}
        if self.mark_tallies is not None:
            more["all_right"] = self.all_marks_right / self.count
        if self.objective.useful_top(self.top) > 1:
            more |= {"top": self.top, "top_accuracy": self.accuracy}
        if self.pairs:
            shown = self._shown_classes()
            more["classes"] = list(map(self.name_of, shown))
            more["confusion"] = (row.tolist() for row in self._matrix_rows(shown))
        return report | more

    def headline(self) -> str:
        return f"{self.objective.measure} {self.hits / self.total:.4f}"

    def summary(self) -> list[tuple[str, str]]:
        by_image = not self.decoder.output.size and self.mark_tallies is None
        counted = f"{self.hits} of {self.total}" if by_image else f"{self.count} images"
        lines = [(self.objective.measure, f"{self.hits / self.total:.4f}  ({counted})")]
        report = self.report()
        titles = {"top_accuracy": f"top-{self.top}", "all_right": "all labels right"}
        titles |= {"mean_iou": "mean IoU", "loss": "loss"}
        lines += [(title, f"{report[key]:.4f}") for key, title in titles.items() if key in report]
        return [*lines, ("baseline", f"{self.baseline:.4f}  (always the commonest answer)")]

    def details(self) -> list[str]:
        found, note = self.per_class(), ""
        if len(found) > _MOST_PRINTED:
            worst = sorted(
                found, key=lambda name: (not found[name]["count"], found[name]["recall"])
            )
            note = f"\nThese have the lowest recall of {len(found)}."
            found = {name: found[name] for name in worst[:_MOST_PRINTED]}
        paragraphs, shown = [figures_table(found, ".4f") + note], self._shown_classes()
        if self.pairs and len(shown) <= _MOST_PRINTED:
            names = list(map(self.name_of, shown))
            rows: list[list[object]] = [["true \\ predicted", *(name[:7] for name in names)]]
            rows += [
                [k[:LONGEST_NAME], *row] for k, row in zip(names, self._matrix(shown).tolist())
            ]
            paragraphs.append(table(rows, "<" + ">" * len(names)))
        return paragraphs

    def baseline_warning(self) -> str | None:
        if not self.hits / self.total <= (self.baseline or 0) < 1:
            return None
        return (
            "The model does no better than always giving the commonest answer, which scores "
            f"{self.baseline:.4f}. Judge it by each class's recall, which `evaluate` gives. If "
            "rare classes matter, train with --balance."
        )

    def check_plot(self) -> None:
        pass

    def plot(self, path: PathLike) -> None:
        shown, title = (
            self._shown_classes(),
            f"{self.headline()} on {self.count} images".capitalize(),
        )
        if len(shown) > _MOST_DRAWN:
            title += f": the {_MOST_DRAWN} classes with most mistakes"
            tallies = self.tallies()
            shown = sorted(sorted(tallies, key=lambda k: -tallies[k].mistakes)[:_MOST_DRAWN])
        plots.confusion(self._matrix(shown), list(map(self.name_of, shown)), title, path)


def _log_sum(probabilities: Array, weights: Array | float = 1) -> float:
    logs = np.log(np.maximum(probabilities, LEAST_PROBABILITY))
    return float((weights * logs).sum(dtype=np.float64))
