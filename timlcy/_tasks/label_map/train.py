"""Trains and scores a segmentation network."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from timlcy._data.labelling import Labelling, MapLabelling
from timlcy._storage.sources import Filler
from timlcy._support.errors import DataError
from timlcy._tasks import heads
from timlcy._tasks.confusion import Confusion, Tally
from timlcy._tasks.cross_entropy import CrossEntropy
from timlcy.layers import Conv, Resize, SoftmaxCost

if TYPE_CHECKING:
    from timlcy._data.dataset import Dataset
    from timlcy._model.model import Model
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.metric import Figures, Metric, Report, Row
    from timlcy.layers._base import Node


class LabelMapMetric(Confusion):
    def class_figures(self, tally: Tally) -> Figures:
        return super().class_figures(tally) | {"iou": tally.iou}

    def report(self) -> Report:
        return super().report() | ({"mean_iou": self.mean_iou} if self.pairs else {})

    def mistake_headings(self) -> list[str]:
        return ["pixel accuracy", "most missed"]

    def mistakes(self, outputs: list[Floats], labels: Array) -> Iterator[Row]:
        for said, true in zip(self.decoder.best_classes(outputs).reshape(labels.shape), labels):
            counted = true != (-1 if self.ignored is None else self.ignored)
            missed = true[counted & (said != true)]
            share = 1 - len(missed) / max(counted.sum(), 1)
            yield [share, self.name_of(int(np.bincount(missed).argmax()))] if len(missed) else []


class LabelMapObjective(CrossEntropy):
    name = "label_map"
    measure, largest_batch = "pixel accuracy", 4

    def labelling(self, dataset: Dataset) -> Labelling:
        model, (rows, columns) = self.model, self.output.size
        return MapLabelling(
            dataset, model.classes, self.decoder.classes, model.ignore_label, (rows, columns)
        )

    def metric(self, top: int, labelling: Labelling | None = None) -> Metric:
        return LabelMapMetric(self, labelling, top)

    @classmethod
    def new_head(cls, model: Model, dataset: Dataset) -> tuple[Model, Node]:
        """The new head is a convolution like the old one, enlarged to the old output's size."""
        output = model.scored_output()
        old = heads.old_head(model, output)
        if not output.size or old is None or not isinstance(old.layer, Conv):
            raise DataError(
                "the data has a label for each pixel, but this model does not end in a convolution "
                "that gives a map. Fine-tune a segmentation model, or use `timlcy train scene`."
            )
        trunk = heads.without_labels(model, model.graph.rebuilt(outputs=old.inputs))
        graph, classes = trunk.graph.rebuilt(), len(dataset.classes.names)
        settings = old.layer._settings() | {"channels": classes, "groups": 1, "bias": True}
        head = heads.append(graph, old.layer._from_settings(settings), "head")
        if old.shape[2:] != output.size:
            heads.append(
                graph, Resize((output.size[0], output.size[1]), None, "bilinear"), "resize"
            )
        heads.append(graph, SoftmaxCost(), "softmaxcost")
        joined, weight = trunk.with_graph(graph), graph[head].parameters["weight"]
        # It starts at zero: random weights would give huge logits on features of unknown size.
        joined.store[weight] = Filler(graph.parameters[weight].shape)
        joined.classes, joined.ignore_label = dataset.classes.to_record(), dataset.ignore_label
        return joined, graph[head]


OBJECTIVE = LabelMapObjective
