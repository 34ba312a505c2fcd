"""The task of a detector: any number of boxes for each image, each with a class and a score."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from timlcy._model.detectors import Detector
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support import checks
from timlcy._support.errors import UnsupportedError
from timlcy._tasks.values import Values

if TYPE_CHECKING:
    from timlcy._data.dataset import Dataset
    from timlcy._data.images.preprocessing import Framing
    from timlcy._data.labelling import Labelling
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.losses import Loss
    from timlcy._primitives.views import View
    from timlcy._runtime.session import Session
    from timlcy._runtime.training_engine import Targets
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.boxes.decoding import Found
    from timlcy._tasks.metrics import Metric

SCORE, OVERLAP = 0.25, 0.45


class Detection(NamedTuple):
    label: str | int
    score: float
    box: tuple[float, float, float, float]  # Left, top, right and bottom, in the picture's pixels.


class Boxes(Values):
    """It reads all of the model's outputs. Only timlcy's own head can be trained on boxes.

    Given arrays as their targets, the outputs of another family are still real numbers.
    """

    name, gives = "boxes", "boxes"
    measure, largest_batch = "mAP at 0.5", 8

    @property
    def _is_own(self) -> bool:
        from timlcy._model.detectors import OWN

        return Detector.required(self.model).family == OWN

    def loss(self, builder: Builder, x: View, class_weights: Floats | None) -> Loss:
        from timlcy._primitives import losses

        return losses.box_loss(builder, x) if self._is_own else super().loss(builder, x, None)

    def targets(self, labels: Any, samples: int, class_weights: Floats | None) -> Targets:
        from timlcy._data.boxes.dataset import LabelledBoxes
        from timlcy._runtime.training_engine import Targets
        from timlcy._tasks.boxes.targets import dense_targets

        if isinstance(labels, LabelledBoxes) != self._is_own:
            raise UnsupportedError(
                "this detector is trained on data with boxes, from timlcy.open_data, not on arrays"
                if self._is_own
                else "only a detector that `timlcy finetune` made can be trained on boxes. That "
                "puts a new head on this model's trunk."
            )
        if not self._is_own:
            return super().targets(labels, samples, class_weights)
        targets, count = dense_targets(labels, self.output.shape[1:])
        return Targets([targets.reshape(samples, -1)], 1 / max(count, 1), is_blank=not count)

    def image_loss(self, outputs: list[Floats], image: int, labels: Array) -> float:
        """Summed over its boxes. 0 for another family, whose loss is not known."""
        from timlcy._tasks.boxes.decoding import loops
        from timlcy._tasks.boxes.targets import dense_targets

        if not self._is_own:
            return 0
        y, targets = outputs[0][image], dense_targets(labels[None], self.output.shape[1:])[0]
        cells = y.reshape(len(y), -1).T
        return float(loops("box_loss").loss_of(cells, targets.reshape(len(cells), -1)))

    def labelling(self, dataset: Dataset) -> Labelling:
        from timlcy._data.boxes.dataset import BoxDataset, BoxLabelling

        if not isinstance(dataset, BoxDataset):
            raise self._other_labels_error(dataset)
        reading, known = Detector.required(self.model).reading, self.model.classes
        first = reading.first_class  # The data has no class for the background.
        places = dataset._classes.positions(
            sorted(dataset._used), known and known[first:], reading.classes - first, dataset._source
        )
        return BoxLabelling(dataset, {label: first + place for label, place in places.items()})

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        from timlcy._tasks.boxes.precision import AveragePrecision

        return AveragePrecision(self) if labelling or self._is_own else super().metric(top)

    def found(self, outputs: list[Floats], image: int, score: float, overlap: float) -> Found:
        from timlcy._tasks.boxes.decoding import decode

        return decode(Detector.required(self.model).reading, outputs, image, score, overlap)

    def detections(
        self, outputs: list[Floats], image: int, framing: Framing, score: float, overlap: float
    ) -> list[Detection]:
        """Those of one image of the batch, but for any that lie wholly outside its picture."""
        assert framing.size
        found, names = self.found(outputs, image, score, overlap), self.model.classes or []
        left, top, right, bottom = framing.region
        shares = found.boxes * np.array([right - left, bottom - top] * 2) + [left, top] * 2
        boxes = shares.clip(0, 1) * (framing.size[::-1] * 2)
        rows = zip(found.classes.tolist(), found.scores.tolist(), boxes.tolist())
        return [
            Detection(names[number] if number < len(names) else number, value, tuple(box))
            for number, value, box in rows
            if box[2] > box[0] and box[3] > box[1]
        ]


@explaining_no_memory("detecting")
def detect(
    session: Session, images: Any, bgr: bool, score: float, overlap: float
) -> list[list[Detection]]:
    from timlcy._tasks.answers import answers

    score, overlap = checks.number("score", score, 0, 1), checks.number("overlap", overlap, 0, 1)
    model, framings = session.model, deque["Framing"]()
    Detector.required(model)  # Refuses a model that is no detector, before it is run.
    task = Boxes(model, model.outputs[0])

    def read(outputs: list[Floats]) -> list[list[Detection]]:
        count = len(framings)
        return [
            task.detections(outputs, k, framings.popleft(), score, overlap) for k in range(count)
        ]

    return answers(session, images, bgr, read, framings.append)
