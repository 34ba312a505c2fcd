"""Trains an output that scores classes, by softmax or sigmoid cross-entropy."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data.labelling import Framing, Labelling
from timlcy._primitives import losses
from timlcy._primitives.elementwise import binary, unary
from timlcy._runtime.training_engine import Targets
from timlcy._support import checks
from timlcy._support.errors import DataError, ShapeError, UnsupportedError
from timlcy._tasks.objective import Objective, same_but_for_ones
from timlcy.layers import Sigmoid, Softmax, SoftmaxCost
from timlcy.layers._layout import Transpose, _Reshaping

if TYPE_CHECKING:
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.views import View
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.scores import ScoresDecoder

LEAST_PROBABILITY = 1e-37  # Of which a logarithm is taken. Kernels flush smaller ones to zero.


class CrossEntropy(Objective):
    """The base of the objectives of classes, labels and label maps."""

    decoder: ScoresDecoder
    takes_class_weights = True

    @cached_property
    def skipped_layer(self) -> str | None:
        """The loss is more exact on logits, so it takes them where the graph has them."""
        graph = self.model.graph
        readers = [*graph.outputs, *(name for node in graph.nodes.values() for name in node.inputs)]
        node = graph[self.output.name]
        while isinstance(node.layer, _Reshaping | Transpose) and readers.count(node.name) == 1:
            node = graph[node.inputs[0]]
        kind = Sigmoid if self.decoder.independent else Softmax | SoftmaxCost
        return node.name if isinstance(node.layer, kind) and readers.count(node.name) == 1 else None

    def count_labels(self, labelling: Labelling, indices: list[int]) -> Array:
        """How often each class is among these samples' labels."""
        labels = labelling.read(indices, Framing()).ravel()
        labels = labels[labels != getattr(labelling, "ignored", None)]
        return np.bincount(labels, minlength=self.decoder.classes).astype(np.float64)

    def loss_input(self, builder: Builder, y: View) -> View:
        """Logits. They are worked out again from probabilities that were resized or averaged."""

        def log(p: View) -> View:
            return unary(builder, "log", unary(builder, "clip", p, LEAST_PROBABILITY, math.inf))

        if self.output.scores == "indices":
            raise UnsupportedError(
                f"layer {self.output.name!r} gives the best class and no scores, so no gradient "
                "can pass it. Export the model without its ArgMax, or use `timlcy finetune`."
            )
        if self.output.scores == "logits" or self.skipped_layer:
            return y
        if self.decoder.independent:
            return binary(builder, "subtract", log(y), log(unary(builder, "affine", y, -1, 1)))
        return log(y)

    def loss(self, builder: Builder, x: View, class_weights: Floats | None) -> losses.Loss:
        if self.decoder.independent or self.output.axis is None:
            return losses.sigmoid_cross_entropy(builder, x)
        return losses.cross_entropy(builder, x, self.output.axis, class_weights)

    def check_trainable(self, class_weights: Floats | None) -> None:
        name, classes = self.output.name, self.decoder.classes
        ends_in_softmax = isinstance(self.model.graph[name].layer, Softmax | SoftmaxCost)
        if self.output.width == 1 and ends_in_softmax:
            raise ShapeError(
                f"layer {name!r} gives one class, from which cross-entropy learns nothing; "
                "give it two or more, or end the network in SquaredErrorCost"
            )
        if class_weights is not None and class_weights.shape != (classes,):
            raise ShapeError(
                f"layer {name!r} expects {classes} class_weights, got {class_weights.shape}"
            )

    def indices(self, labels: Array, samples: int, ignored: int | None) -> Array:
        """Class numbers as (samples, places) of int32, with -1 for the label that is ignored."""
        shape, axis, classes = self.output.shape, self.output.axis, self.decoder.classes
        hint = " Give class numbers, not one-hot rows." if labels.shape[1:] == shape[1:] else ""
        places = tuple(size for index, size in enumerate(shape) if index != axis)
        values = self.in_rows(labels, places, samples, hint)
        counted = np.ones(values.shape, bool) if ignored is None else values != ignored
        wrong = counted & ((values < 0) | (values >= classes))
        if values.dtype.kind == "f":
            wrong |= values != np.floor(values)
        if wrong.any():
            raise DataError(
                f"layer {self.output.name!r} expects labels that are whole numbers from 0 to "
                f"{classes - 1}, got {values[wrong][0]}. Give it more classes or, if that "
                "marks what has no class, set net.ignore_label."
            )
        indices = values.astype(np.int32)
        indices[~counted] = -1
        return indices

    def multi_hot(self, labels: Array, samples: int) -> Array | None:
        """Labels with a mark for each class, as (samples, places, classes). None for numbers."""
        shape, axis, width = self.output.shape, self.output.axis, self.output.width
        whole = (samples * shape[0], *shape[1:])
        if not self.decoder.independent or not same_but_for_ones(labels.shape, whole):
            return None
        if width == 1 and (labels.dtype.kind != "f" or not (labels % 1).any()):
            return None  # These are the numbers of its two classes.
        if not ((labels >= 0) & (labels <= 1)).all():
            raise DataError(
                f"layer {self.output.name!r} expects a class number for each image, or a mark "
                f"from 0 to 1 for each class; got marks from {labels.min()} to {labels.max()}"
            )
        marks = labels.reshape(samples, *shape)
        marks = marks if axis is None else np.moveaxis(marks, axis + 1, -1)
        return marks.reshape(samples, -1, width)

    def targets(self, labels: Any, samples: int, class_weights: Floats | None) -> Targets:
        labels, width = checks.real_array("labels", labels), self.output.width
        classes, independent = self.decoder.classes, self.decoder.independent
        by_class = np.ones(classes, np.float32) if class_weights is None else class_weights
        if (truth := self.multi_hot(labels, samples)) is not None:
            weights = np.broadcast_to(by_class[-width:], truth.shape)
        else:
            indices = self.indices(labels, samples, self.model.ignore_label)
            if class_weights is None and not independent:
                return Targets([indices], self._loss_factor(np.count_nonzero(indices >= 0)))
            weights = np.append(by_class, np.float32(0))[indices]  # The last is the ignored one's.
            if independent:
                truth = indices[..., None] == np.arange(classes)[-width:]
                weights = np.broadcast_to(weights[..., None], truth.shape)
        arrays = [indices] if truth is None else [self._as_output(truth), self._as_output(weights)]
        return Targets(arrays, self._loss_factor(weights.sum(dtype=np.float64)))

    def _loss_factor(self, total_weight: Any) -> float:
        """The factor that turns the summed loss into a weighted mean."""
        return self.weight / float(total_weight) if total_weight else 0.0

    def _as_output(self, values: Array) -> Array:
        """From (samples, places, classes) to a row for each sample, in the output's own order."""
        parted = values.reshape(len(values), -1, self.decoder.class_stride, self.output.width)
        return parted.swapaxes(2, 3).reshape(len(values), -1)
