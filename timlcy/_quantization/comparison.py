"""Measures how well int8 models agree with the float one, with one model in memory at a time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from timlcy._model.model import Model
from timlcy._quantization.runner import Runner
from timlcy._quantization.samples import Samples
from timlcy._storage.sources import Source
from timlcy._storage.store import Store
from timlcy._support.types import Array, Floats
from timlcy._tasks.decoder import Agreement, decoder_of

_LEAST_KEPT = 0.95  # Of the float model's answers.
_ONE_NEAR_TIE = 0.25  # Of one sample's answers, which may be lost besides. It matters among few.
# How far the scores may drift. Eight real classifiers that lose no accuracy in plain int8 measure
# from 0.01 to 0.10. The bound is tighter once layers are in float, because the search stops at
# the first that passes, and so favours those that were lucky on these samples.
MOST_DRIFT, MOST_DRIFT_MENDED = 0.14, 0.1
_VALUES_COMPARED = 2**13  # Of each output, for each sample.


class Verdict(NamedTuple):
    agreement: Agreement  # In the task's own terms, or else from `output_error`.
    output_error: float  # As a share of the outputs' size. It is the mean over the samples.
    samples: int

    def is_within(self, most_drift: float) -> bool:
        kept, drift = self.agreement
        least_kept = _LEAST_KEPT - _ONE_NEAR_TIE / self.samples
        return drift <= most_drift and (kept is None or kept >= least_kept)

    def __str__(self) -> str:
        kept, drift = self.agreement
        if kept is None:
            return f"moves the outputs by {drift:.0%}"
        return f"keeps {kept:.0%} of the answers, and moves their scores by {drift:.0%}"


class Reference:
    """The float model's answers. They wait on the disk, since there may be megabytes of them."""

    def __init__(self, model: Model, samples: Samples, runner: Runner) -> None:
        self._samples, self._runner, self._decoder = samples, runner, decoder_of(model)
        self._expected: list[list[Source]] = []
        sizes = []
        for outputs in self._outputs(model, "running in float"):
            store = Store()
            arrays = [self._decoder.answers(outputs), *map(_some_values, outputs)]
            store.assign({str(index): array for index, array in enumerate(arrays)})
            store.spill()
            self._expected.append(list(store.sources.values()))
            sizes.append([_sum_of_squares(values[np.isfinite(values)]) for values in arrays[1:]])
        # An output that is nearly 0 on one sample is judged by its size on those that excite it.
        self._usual_sizes = np.sort(sizes, 0)[int(0.9 * (len(sizes) - 1))]

    def _outputs(self, model: Model, title: str) -> Iterator[list[Floats]]:
        session = self._runner.session(model)
        for x in self._runner.reporting(title, self._samples.to_compare(), self._samples.compared):
            with session.outputs_of(*session.filling_from(x)) as outputs:
                yield outputs

    def verdict(self, model: Model) -> Verdict:
        errors = []

        def pairs() -> Iterator[tuple[Array, Array]]:
            for outputs, (answers, *values) in zip(
                self._outputs(model, "checking"), self._expected
            ):
                each = list(map(_error, values, outputs, self._usual_sizes))
                errors.append(math.hypot(*each) / math.sqrt(len(each)))
                yield answers.read(), self._decoder.answers(outputs)

        agreement = self._decoder.agreement(unread := pairs())
        deque(unread, 0)
        error = float(np.mean(errors))
        return Verdict(agreement or Agreement(None, error), error, len(errors))


def _some_values(output: Floats) -> Floats:
    """A copy of an output, or of the same scattered part of it each time if it is large."""
    if output.size <= _VALUES_COMPARED:
        return output.flatten()
    return output.flat[np.random.default_rng(0).integers(0, output.size, _VALUES_COMPARED)]


def _sum_of_squares(values: Floats) -> float:
    return float(np.square(values, dtype=float).sum())


def _error(stored: Source, output: Floats, usual_size: float) -> float:
    """How far an output lies from the stored one, as a share of its size, and at most 1."""
    expected = stored.read()
    finite = np.isfinite(expected)
    error = _sum_of_squares(expected[finite] - _some_values(output)[finite])
    size = max(_sum_of_squares(expected[finite]), usual_size)
    return math.sqrt(error / size) if error < size else float(error != 0)
