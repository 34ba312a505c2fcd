"""Finds an int8 model that keeps the float one's answers, with the fewest layers in float."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from timlcy._model.model import Model
from timlcy._quantization.comparison import MOST_DRIFT, MOST_DRIFT_MENDED, Reference, Verdict
from timlcy._quantization.equalising import equalised
from timlcy._quantization.rounding import Calibrated

MOST_IN_FLOAT = 0.5  # Of the weights. Beyond that, float16 makes a smaller file.
# A layer in float costs time, and its weights cost bytes. This share of them weighs as one layer.
_SHARE_OF_A_LAYER = 0.02


class Trial(NamedTuple):
    calibrated: Calibrated
    in_float: Sequence[str]
    drop_outliers: bool
    verdict: Verdict

    @property
    def is_good(self) -> bool:
        return self.verdict.is_within(MOST_DRIFT_MENDED if self.in_float else MOST_DRIFT)

    def model(self) -> Model:
        return self.calibrated.int8_model(self.in_float, self.drop_outliers)


class Search:
    """Tries the cheap cures first, and stops at the first model that is good enough."""

    def __init__(self, reference: Reference, calibrate: Callable[[Model], Calibrated]) -> None:
        self._reference, self._calibrate = reference, calibrate

    def run(self, plain: Calibrated, in_float: Sequence[str]) -> Trial:
        """A good trial, or else the last one. The layers `in_float` stay so in any case."""
        trial = self._with_best_ranges(plain, in_float)
        if not trial.is_good and (model := equalised(plain.model, plain.statistics)):
            trial = self._with_best_ranges(self._calibrate(model), in_float)
        return self._with_fewest_in_float(trial)

    def _with_best_ranges(self, calibrated: Calibrated, in_float: Sequence[str]) -> Trial:
        """An outlier may be the one frame that matters, so only a clear gain gives up its range."""
        wide = self._trial(calibrated, in_float)
        error = wide.verdict.output_error
        if (wide.is_good and error < MOST_DRIFT_MENDED) or not calibrated.has_outliers:
            return wide
        narrow = self._trial(calibrated, in_float, drop_outliers=True)
        is_gain = not wide.is_good or narrow.verdict.output_error < error / 2
        return narrow if narrow.is_good and is_gain else wide

    def _trial(
        self, calibrated: Calibrated, in_float: Sequence[str], drop_outliers: bool = False
    ) -> Trial:
        verdict = self._reference.verdict(calibrated.int8_model(in_float, drop_outliers))
        return Trial(calibrated, in_float, drop_outliers, verdict)

    def _with_fewest_in_float(self, first: Trial) -> Trial:
        """Doubles the count of the worst layers until it is enough, and then bisects."""
        calibrated, given = first.calibrated, first.in_float
        worst = _affordable(calibrated, given)
        too_few, count, best = 0, 0, first
        while not best.is_good:
            if count == len(worst):
                return best
            too_few, count = count, min(max(2 * count, 1), len(worst))
            best = self._trial(calibrated, [*given, *worst[:count]])
        while count - too_few > 1:
            middle = (too_few + count) // 2
            if (trial := self._trial(calibrated, [*given, *worst[:middle]])).is_good:
                count, best = middle, trial
            else:
                too_few = middle
        return best


def _affordable(calibrated: Calibrated, given: Collection[str]) -> list[str]:
    """The layers that may go to float within the budget, in the order in which they should."""
    graph, store = calibrated.model.graph, calibrated.model.store
    sizes = {
        name: store[graph[name].parameters["weight"]].size
        for name in calibrated.errors
        if name not in given
    }
    total, layers = sum(sizes.values()), []
    costs = {name: 1 + size / (_SHARE_OF_A_LAYER * total) for name, size in sizes.items()}
    room = MOST_IN_FLOAT * total
    for name in sorted(sizes, key=lambda name: -(calibrated.errors[name] ** 2) / costs[name]):
        if sizes[name] <= room:
            layers.append(name)
            room -= sizes[name]
    return layers
