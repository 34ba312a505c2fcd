"""Trains timlcy's own detection head on boxes, and scores any detector on them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data.boxes.dataset import BoxDataset, BoxLabelling, LabelledBoxes
from timlcy._model.family_table import OWN
from timlcy._primitives import losses
from timlcy._runtime.training_engine import Targets
from timlcy._support.errors import UnsupportedError
from timlcy._tasks.boxes.decoding import kernels
from timlcy._tasks.boxes.metric import BoxesMetric
from timlcy._tasks.boxes.targets import dense_targets
from timlcy._tasks.squared_error import SquaredError

if TYPE_CHECKING:
    from timlcy._data.dataset import Dataset
    from timlcy._data.labelling import Labelling
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.views import View
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.boxes.predict import BoxesDecoder
    from timlcy._tasks.metric import Metric


class BoxesObjective(SquaredError):
    """Another family's loss is not known, so its outputs train only against arrays of targets."""

    name = "boxes"
    measure, largest_batch = "mAP at 0.5", 8
    decoder: BoxesDecoder

    @property
    def _has_own_head(self) -> bool:
        return bool(self.decoder.detector.family == OWN)

    def loss(self, builder: Builder, x: View, class_weights: Floats | None) -> losses.Loss:
        return losses.box_loss(builder, x) if self._has_own_head else super().loss(builder, x, None)

    def targets(self, labels: Any, samples: int, class_weights: Floats | None) -> Targets:
        if isinstance(labels, LabelledBoxes) != self._has_own_head:
            raise UnsupportedError(
                "this detector is trained on data with boxes, from timlcy.open_data, not on arrays"
                if self._has_own_head
                else "only a detector that `timlcy finetune` made can be trained on boxes. That "
                "puts a new head on this model's trunk."
            )
        if not self._has_own_head:
            return super().targets(labels, samples, class_weights)
        targets, count = dense_targets(labels, self.output.shape[1:])
        return Targets([targets], 1 / max(count, 1), is_blank=not count)

    def _image_loss(self, outputs: list[Floats], image: int, labels: Array) -> float:
        """The loss of one image of a batch, summed over its boxes. 0 for another family."""
        if not self._has_own_head:
            return 0
        cells = outputs[0][image].reshape(self.output.shape[1], -1).T
        targets = np.empty((1, cells.size + len(cells)), np.float32)
        dense_targets(labels[None], self.output.shape[1:])[0].fill(targets, 0)
        return float(kernels("box_loss").loss_of(cells, targets.reshape(len(cells), -1)))

    def labelling(self, dataset: Dataset) -> Labelling:
        assert isinstance(dataset, BoxDataset)
        form, known = self.decoder.detector.format, self.model.classes
        first = form.first_class  # The data has no class for the background.
        places = dataset.classes.positions(
            sorted(dataset.used), known and known[first:], form.classes - first, dataset.source
        )
        return BoxLabelling(dataset, {label: first + place for label, place in places.items()})

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        if labelling or self._has_own_head:
            return BoxesMetric(self, labelling, self.decoder, self._image_loss)
        return super().metric(top)


OBJECTIVE = BoxesObjective
