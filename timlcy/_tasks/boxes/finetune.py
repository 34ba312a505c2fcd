"""A detector's new head. It trains alone, on the trunk's maps, which are kept as bytes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from timlcy._data.boxes.dataset import BoxDataset
from timlcy._data.dataset import Dataset, checksum
from timlcy._data.feed import Batch, Feed, Indices, Random
from timlcy._data.images.preprocessing import Preprocessing
from timlcy._data.labelling import Framing, Labelling
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._support.lazy_rows import LazyRows
from timlcy._support.types import Array, Floats, Shape
from timlcy._tasks.boxes.head import Sizes, with_box_head
from timlcy._tasks.fitting import CachedHead, Features, Storage, Total, mean_over_boards
from timlcy.layers import Concat, Flatten, Input
from timlcy.layers._layout import Reshape, Slice, Transpose

_LEAST_EPOCHS, _LEAST_STEPS = 12, 500
_DROPOUT, _ENOUGH_CHANNELS = 0.2, 32
_RATE, _DECAY = 4e-3, 1e-4


class ByteMaps(Storage):
    """Maps with their channels last. Each channel of each image has 256 steps over its own range.

    A row starts with those ranges: for each map the middles, then the steps, as float32.
    """

    dtype = "int8"

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes = shapes
        self.values = sum(map(math.prod, shapes))
        self._ranges = 8 * sum(shape[0] for shape in shapes)
        super().__init__(self._ranges + self.values)

    def _maps(self, values: Array, row: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield views of one image's maps: each one's floats, bytes, middles and steps."""
        start, first, ranges = 0, 0, row[: self._ranges].view(np.float32)
        for shape in self.shapes:
            place, count = slice(start, start := start + math.prod(shape)), shape[0]
            middles, steps = ranges[first : (first := first + 2 * count)].reshape(2, count)
            floats, integers = (k[place].reshape(-1, count) for k in (values, row[self._ranges :]))
            yield floats, integers, middles, steps

    def encode(self, values: Floats) -> Array:
        rows = np.empty((len(values), self.width), np.int8)
        for image, row in zip(values, rows):
            for floats, integers, middles, steps in self._maps(image, row):
                low = floats.min(0)
                steps[:] = np.maximum((floats.max(0) - low) / 255, 1e-30)
                middles[:] = low + 128 * steps
                levels = floats - low
                levels /= steps
                np.subtract(np.rint(levels, out=levels), 128, out=integers, casting="unsafe")
        return rows

    def decode(self, row: Array, values: Floats, random: Random | None = None) -> None:
        """With `random`, whole channels drop out, or the head would learn few images by heart."""
        for floats, integers, middles, steps in self._maps(values, row):
            if random and len(steps) >= _ENOUGH_CHANNELS:
                kept = (random.random(len(steps)) >= _DROPOUT) / np.float32(1 - _DROPOUT)
                middles, steps = middles * kept, steps * kept
            np.multiply(integers, steps, out=floats)
            floats += middles


class _MapFeed(Feed):
    """Batches of kept maps. They are decoded straight into the network's input."""

    def __init__(
        self, features: Features, storage: ByteMaps, labelling: Labelling, trains: bool
    ) -> None:
        super().__init__(("dropout",) if trains else ())
        self._rows, self._indices = features
        self._storage, self._labelling, self.count = storage, labelling, len(self._rows)

    def checksum(self) -> int:
        return checksum([self._indices])

    def batch(self, picks: Indices, random: Random | None) -> Batch:
        def write(place: int, values: Array) -> None:
            self._storage.decode(
                self._rows[picks[place : place + 1]][0], values.reshape(-1), random
            )

        labels = self._labelling.read(self._indices[picks].tolist(), Framing())
        return Batch(LazyRows(len(picks), write), labels)


class BoxHead(CachedHead):
    batch_size = 8
    rate_on_images = 1e-3  # It has several layers, and much to learn from augmented images.
    storage: ByteMaps

    def __init__(self, source: Model, samples: Dataset, total: Total, keeps_size: bool) -> None:
        assert isinstance(samples, BoxDataset)
        sizes = mean_over_boards(total, np.array(Sizes.of(samples)), len(samples))
        self._classes = len(samples.classes.names)
        self.model, self.first = with_box_head(
            source, self._classes, Sizes(*sizes.tolist()), keeps_size
        )
        self.model.classes = samples.classes.to_record()
        own = {node.name for node in self.layers}
        names = (name for node in self.layers for name in node.inputs if name not in own)
        self._taps = [self.model.graph[name] for name in names]  # The trunk's maps that it reads.
        self.storage = ByteMaps([tap.shape[1:] for tap in self._taps])

    def trunk_graph(self) -> Graph:
        graph = self.model.graph.rebuilt(outputs=[tap.name for tap in self._taps])
        turned = [graph.add(Transpose((0, 2, 3, 1)), [name]).name for name in graph.outputs]
        flat = [graph.add(Flatten(), [name]).name for name in turned]
        graph.outputs = [graph.add(Concat(), flat).name] if len(flat) > 1 else flat
        return graph

    def epochs(self, steps_an_epoch: int) -> int:
        return max(_LEAST_EPOCHS, math.ceil(_LEAST_STEPS / steps_an_epoch))

    def rate(self) -> float:
        return _RATE

    def weight_decay(self, images: int) -> float:
        return _DECAY

    def alone(self, features: Features | None, balanced: bool = False) -> Model:
        """It takes the trunk's maps one after another, in a vector."""
        graph, start = Graph(), 0
        x = graph.add(Input((self.storage.values,)), name="boxes.features").name
        for tap in self._taps:
            stop, (_, channels, *sides) = start + math.prod(tap.shape[1:]), tap.shape
            flat = graph.add(Slice(1, start, stop), [x], f"{tap.name}.flat").name
            turned = graph.add(Reshape((1, *sides, channels)), [flat], f"{tap.name}.turned").name
            graph.add(Transpose((0, 3, 1, 2)), [turned], tap.name)
            start = stop
        for node in self.layers:
            graph.add(node.layer, node.inputs, node.name, node.parameters)
        graph.outputs = self.model.graph.outputs
        model = Model(graph, self.model.store.copy(graph.parameters.keys()))
        model.task_record, model.classes = self.model.task_record, self.model.classes
        return model

    def feed(self, alone: Model, features: Features, labelling: Labelling, trains: bool) -> Feed:
        return _MapFeed(features, self.storage, labelling, trains)

    def describe(self, images: int) -> str:
        rows, columns = Preprocessing(self.model).layout.size
        return (
            f"a head for {self._classes} class(es) of boxes, whose accuracy is the mAP at 0.5, on "
            f"{images} images at {columns}x{rows}"
        )


HEAD = BoxHead
