"""Average precision as COCO defines it, in memory that does not grow with the boxes found."""

from __future__ import annotations

import base64
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from timlcy._data.boxes.dataset import CLASS, CORNERS, KIND
from timlcy._data.export import COUNTED
from timlcy._support.temporary import temporary_file
from timlcy._support.types import Array
from timlcy._tasks.boxes.decoding import Found, first_of_each_class, kernels
from timlcy._tasks.decoder import SCORE

RECALLS = np.linspace(0, 1, 101)
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_MOST_BOXES = 100  # Of one class in one image.
_WRONG, _RIGHT, _PASSED_OVER = range(3)
# What is kept of a found box: its place in the order of finding, and its verdict at each IoU.
_VERDICT = np.dtype(
    [("label", "<i4"), ("score", "<f4"), ("number", "<u4"), ("at", "i1", len(_OVERLAPS))]
)
_HELD_BYTES = _VERDICT.itemsize * 2**14  # Of verdicts on boxes that match nothing.


class ClassScore(NamedTuple):
    labelled: int
    precisions: Array  # For each least IoU from 0.5 up, at each of the RECALLS.
    sure_right: int  # Boxes that have `detect`'s default score, judged at an IoU of 0.5.
    sure_wrong: int


class AveragePrecision:
    """Most boxes that a detector finds match no labelled one. Those go to a temporary file.

    Precision changes only at a box that matches, so it is enough to count the others between them.
    """

    def __init__(self) -> None:
        self._labelled: Counter[int] = Counter()
        self._matched, self._unmatched = bytearray(), bytearray()
        self._spilled: BinaryIO | None = None
        self._found = 0
        self._scores: dict[int, ClassScore] | None = None

    def add(self, found: Found, truth: Array) -> None:
        """Add one image's boxes. A row of `truth` is a class, a kind and four corners."""
        rows = np.flatnonzero((found.boxes[:, 2:] > found.boxes[:, :2]).all(1))
        found = found.picked(first_of_each_class(rows, found.classes, _MOST_BOXES))
        classes, kinds = (truth[:, column].astype(np.int32) for column in (CLASS, KIND))
        corners = np.ascontiguousarray(truth[:, CORNERS], np.float32)
        self._labelled.update(classes[kinds == COUNTED].tolist())
        # A box without a partner has -1, and so takes the last outcome.
        outcomes = np.append(np.where(kinds == COUNTED, _RIGHT, _PASSED_OVER), _WRONG)
        verdicts = np.empty(len(found.scores), _VERDICT)
        verdicts["label"], verdicts["score"] = found.classes, found.scores
        verdicts["number"], partners = np.arange(len(verdicts)), np.empty(len(verdicts), np.int32)
        for column, least in enumerate(_OVERLAPS):
            kernels().match(found.boxes, found.classes, corners, classes, kinds, least, partners)
            verdicts["at"][:, column] = outcomes[partners]
        self._keep(verdicts)

    def _keep(self, verdicts: Array) -> None:
        verdicts["number"] += self._found
        self._found, self._scores = self._found + len(verdicts), None
        matches = (verdicts["at"] != _WRONG).any(1)
        self._matched += verdicts[matches].tobytes()
        self._unmatched += verdicts[~matches].tobytes()
        if len(self._unmatched) > _HELD_BYTES:
            if self._spilled is None:
                self._spilled, _ = temporary_file("the boxes that were found")
                weakref.finalize(self, self._spilled.close)
            self._spilled.seek(0, 2)
            self._spilled.write(self._unmatched)
            self._unmatched.clear()

    def _unmatched_pieces(self) -> Iterator[bytes]:
        if file := self._spilled:
            file.seek(0)
            yield from iter(lambda: file.read(_HELD_BYTES), b"")
        yield bytes(self._unmatched)

    def totals(self) -> dict[str, Any]:
        verdicts = b"".join([self._matched, *self._unmatched_pieces()])
        labelled = list(self._labelled.items())
        return {"labelled": labelled, "verdicts": base64.b64encode(verdicts).decode()}

    def merge(self, totals: Mapping[str, Any]) -> None:
        self._labelled.update(dict(totals["labelled"]))
        self._keep(np.frombuffer(base64.b64decode(totals["verdicts"]), _VERDICT).copy())

    def by_class(self) -> dict[int, ClassScore]:
        if self._scores is None:
            self._scores = self._worked_out()
        return self._scores

    def _worked_out(self) -> dict[int, ClassScore]:
        matched = _ranked_by_class(bytes(self._matched))
        matched = {k: matched.get(k, np.empty(0, _VERDICT)) for k in sorted(self._labelled)}
        ranks = {label: _ranks(verdicts) for label, verdicts in matched.items()}
        # For each class, the unmatched boxes that rank just before each matched one, or last.
        gaps = {label: np.zeros(len(verdicts) + 1, np.int64) for label, verdicts in matched.items()}
        sure: Counter[int] = Counter()
        for piece in self._unmatched_pieces():
            for label, verdicts in _ranked_by_class(piece).items():
                if label in matched:
                    np.add.at(gaps[label], np.searchsorted(ranks[label], _ranks(verdicts)), 1)
                    sure[label] += int((verdicts["score"] >= SCORE).sum())
        return {
            label: _class_score(verdicts, gaps[label].cumsum()[:-1], sure[label], count)
            for (label, verdicts), count in zip(matched.items(), map(self._labelled.get, matched))
            if count
        }


def _ranks(verdicts: Array) -> Array:
    """Keys that sort boxes by falling score, and then in the order in which they were found."""
    # The bits of positive floats sort as the floats do.
    falling = ~verdicts["score"].copy().view("<u4")
    return falling.astype(np.uint64) << np.uint64(32) | verdicts["number"]


def _ranked_by_class(stored: bytes) -> dict[int, Array]:
    verdicts = np.frombuffer(stored, _VERDICT)
    verdicts = verdicts[np.lexsort((_ranks(verdicts), verdicts["label"]))]
    labels, starts = np.unique(verdicts["label"], return_index=True)
    return dict(zip(labels.tolist(), np.split(verdicts, starts[1:])))


def _class_score(
    matched: Array, unmatched_before: Array, sure_unmatched: int, labelled: int
) -> ClassScore:
    precisions = np.empty((len(_OVERLAPS), len(RECALLS)))
    for row, outcomes in zip(precisions, matched["at"].T):
        counted = outcomes != _PASSED_OVER
        right = np.cumsum(outcomes[counted] == _RIGHT)
        curve = np.append(right / (np.arange(1, len(right) + 1) + unmatched_before[counted]), 0)
        # At each recall, the best precision that any recall from there on has.
        envelope = np.maximum.accumulate(curve[::-1])[::-1]
        row[:] = envelope[np.searchsorted(right / labelled, RECALLS)]
    sure = matched["at"][matched["score"] >= SCORE, 0]
    sure_right, sure_wrong = (int((sure == kind).sum()) for kind in (_RIGHT, _WRONG))
    return ClassScore(labelled, precisions, sure_right, sure_wrong + sure_unmatched)
