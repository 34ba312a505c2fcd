"""A segmentation network's new head. Its maps are too large to keep, so it trains on the images."""

from __future__ import annotations

from timlcy._data.dataset import Dataset
from timlcy._model.model import Model
from timlcy._storage.sources import Filler
from timlcy._support.errors import DataError
from timlcy._tasks import heads
from timlcy._tasks.fitting import NewHead, Total
from timlcy.layers import Conv, Resize, SoftmaxCost


class PixelHead(NewHead):
    """A convolution like the old one, enlarged to the old output's size."""

    def __init__(self, source: Model, samples: Dataset, total: Total, keeps_size: bool) -> None:
        output = source.scored_output()
        old = heads.old_head(source, output)
        if not output.size or old is None or not isinstance(old.layer, Conv):
            raise DataError(
                "the data has a label for each pixel, but this model does not end in a convolution "
                "that gives a map. Fine-tune a segmentation model, or use `timlcy train scene`."
            )
        trunk = heads.without_labels(source, source.graph.rebuilt(outputs=old.inputs))
        graph, classes = trunk.graph.rebuilt(), len(samples.classes.names)
        settings = old.layer._settings() | {"channels": classes, "groups": 1, "bias": True}
        head = heads.append(graph, old.layer._from_settings(settings), "head")
        if old.shape[2:] != output.size:
            rows, columns = output.size
            heads.append(graph, Resize((rows, columns), None, "bilinear"), "resize")
        heads.append(graph, SoftmaxCost(), "softmaxcost")
        self.model, self.first = trunk.with_graph(graph), graph[head]
        # It starts at zero: random weights would give huge logits on features of unknown size.
        weight = self.first.parameters["weight"]
        self.model.store[weight] = Filler(graph.parameters[weight].shape)
        self.model.classes = samples.classes.to_record()
        self.model.ignore_label = samples.ignore_label


HEAD = PixelHead
