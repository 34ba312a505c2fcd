"""Reads an output that scores classes, for each image or for each pixel."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from timlcy._tasks.decoder import Agreement, Decoder, Pairs, not_finite_error

if TYPE_CHECKING:
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.result import Ranking

_SCORES_AT_ONCE = 2**15
_TINY = 1e-9  # Keeps a share of two scores of 0 finite.


class ScoresDecoder(Decoder):
    """The base of the decoders of classes, labels and label maps."""

    @cached_property
    def classes(self) -> int:
        return self.model.class_count(self.output)

    @property
    def independent(self) -> bool:
        """Whether each score is a probability on its own, as a sigmoid's is."""
        return self.output.scores == "sigmoid" or self.output.width == 1

    @property
    def class_stride(self) -> int:
        """How many values lie between one class's score and the next's."""
        axis = self.output.axis
        return 1 if axis is None else math.prod(self.output.shape[axis + 1 :])

    def probabilities(self, outputs: list[Floats]) -> Iterator[Array]:
        """Yield (places, classes), a few places at a time, so that memory grows with neither.

        A place is an image, or one of its pixels.
        """
        width, stride = self.output.width, self.class_stride
        y = outputs[self.position].reshape(-1, width, stride)
        places = max(_SCORES_AT_ONCE // self.classes, 1)
        blocks = max(places // stride, 1)
        for first, start in product(range(0, len(y), blocks), range(0, stride, places)):
            piece = y[first : first + blocks, :, start : start + places]
            yield self._as_probabilities(piece.swapaxes(1, 2).reshape(-1, width))

    def each_place(self, outputs: list[Floats]) -> Iterator[Array]:
        """Yield the probabilities of one place after another."""
        return (row for rows in self.probabilities(outputs) for row in rows)

    def best_classes(self, outputs: list[Floats]) -> Array:
        """The number of the best class at each place."""
        best = [rows.argmax(1).astype(np.int32) for rows in self.probabilities(outputs)]
        return np.concatenate(best)

    def ranking(self, scores: Array, top: int) -> Ranking:
        """The best `top` of one place's scores, each with its class's label."""
        names, best = self.model.classes or [], np.argsort(-scores, kind="stable")[:top].tolist()
        return [(names[i] if i < len(names) else i, float(scores[i])) for i in best]

    def answers(self, outputs: list[Floats]) -> Array:
        return np.concatenate(list(self.probabilities(outputs)), dtype=np.float32)

    def agreement(self, pairs: Pairs) -> Agreement | None:
        """A changed best class keeps as much as the original scored it, beside its own best.

        So a near tie that falls the other way costs little. The drift is the probability moved.
        """
        expected, found = map(np.concatenate, zip(*pairs))
        scores = expected[np.arange(len(found)), found.argmax(1)]
        kept = (scores + _TINY) / (expected.max(1) + _TINY)
        moved = np.abs(expected - found).sum(1) / ((expected + found).sum(1) + _TINY)
        return Agreement(float(kept.mean()), float(moved.mean()))

    def _as_probabilities(self, y: Array) -> Array:
        if not (y < np.inf).all():
            raise not_finite_error()
        if self.output.scores == "indices":
            return y == np.arange(self.classes)
        if self.output.scores == "logits":
            # In doubles, unlikely classes keep their order. A map needs only each pixel's best.
            y = y if self.output.size else y.astype(np.float64)
            y = np.exp(-np.logaddexp(0, -y)) if self.independent else _softmax(y)
        return np.concatenate([1 - y, y], -1) if self.output.width == 1 else y


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)
