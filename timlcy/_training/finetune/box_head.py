"""The second stage for boxes: the detection head trains alone, on maps that are kept as bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from timlcy._data.boxes.dataset import BoxDataset
from timlcy._data.data import Data
from timlcy._data.dataset import Dataset, checksum
from timlcy._data.feed import Batch, Feed, Indices, Random
from timlcy._data.images.preprocessing import Preprocessing
from timlcy._data.labelling import Framing, Labelling
from timlcy._data.rows import Rows
from timlcy._model.detectors import Detector
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._network import Network
from timlcy._support.errors import DataError
from timlcy._support.text import format_bytes
from timlcy._support.types import Array, Floats, Shape
from timlcy._tasks.boxes.head import Sizes, with_box_head
from timlcy._training import defaults
from timlcy._training.checkpoint import Checkpoint
from timlcy._training.epochs import TrainingRun
from timlcy._training.finetune.features import Storage
from timlcy._training.finetune.on_features import FeatureStage
from timlcy._training.finetune.options import Options
from timlcy._training.history import History
from timlcy._training.optimizers import Optimizer
from timlcy._training.trainer import Trainer
from timlcy.layers import Concat, Flatten, Input
from timlcy.layers._base import Node
from timlcy.layers._layout import Reshape, Slice, Transpose

_BATCH = 8
_LEAST_EPOCHS, _LEAST_STEPS = 12, 500
_DROPOUT, _ENOUGH_CHANNELS = 0.2, 32
_RATE, _DECAY = 4e-3, 1e-4


class _Bytes(Storage):
    """Maps with their channels last. Each channel of each image has 256 steps over its own range.

    A row starts with those ranges: for each map the middles, then the steps, as float32.
    """

    dtype = "int8"

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes = shapes
        self.values = sum(map(math.prod, shapes))
        self._ranges = 8 * sum(shape[0] for shape in shapes)
        super().__init__(self._ranges + self.values)

    def _parts(self, values: Array, rows: Array) -> list[tuple[Array, Array, Array, Array]]:
        """Of one image, views of each map's floats and bytes, and of its middles and steps."""
        parts, start, first, ranges = [], 0, 0, rows[: self._ranges].view(np.float32)
        for shape in self.shapes:
            place, count = slice(start, start := start + math.prod(shape)), shape[0]
            middles, steps = ranges[first : (first := first + 2 * count)].reshape(2, count)
            maps = (flat[place].reshape(-1, count) for flat in (values, rows[self._ranges :]))
            parts.append((next(maps), next(maps), middles, steps))
        return parts

    def stored(self, values: Floats) -> Array:
        rows = np.empty((len(values), self.width), np.int8)
        for image, row in zip(values, rows):
            for floats, integers, middles, steps in self._parts(image, row):
                low, high = floats.min(0), floats.max(0)
                if not np.isfinite(high - low).all():
                    raise DataError(
                        "the model gives infinite features. Check the images, and give the "
                        "preprocessing that it was trained with."
                    )
                steps[:] = np.maximum((high - low) / 255, 1e-30)
                middles[:] = low + 128 * steps
                integers[...] = np.rint((floats - low) / steps) - 128
        return rows

    def restored(self, row: Array, values: Floats, random: Random | None = None) -> None:
        """With `random`, whole channels drop out, or the head would learn few images by heart."""
        for floats, integers, middles, steps in self._parts(values, row):
            if random and len(steps) >= _ENOUGH_CHANNELS:
                kept = (random.random(len(steps)) >= _DROPOUT) / np.float32(1 - _DROPOUT)
                middles, steps = middles * kept, steps * kept
            np.multiply(integers, steps, out=floats)
            floats += middles


class _Indices(Labelling):
    """The boxes are in memory already, so features need only say whose they are."""

    def read(self, indices: Sequence[int], framing: Framing) -> Array:
        return np.array(indices, np.int32)


class _MapFeed(Feed):
    def __init__(
        self, samples: tuple[Rows, Array], storage: _Bytes, labelling: Labelling, trains: bool
    ) -> None:
        super().__init__(("dropout",) if trains else ())
        self._rows, self._indices = samples
        self._storage, self._labelling, self.count = storage, labelling, len(self._rows)

    def checksum(self) -> int:
        return checksum([self._indices])

    def batch(self, picks: Indices, random: Random | None) -> Batch:
        x = np.empty((len(picks), self._storage.values), np.float32)
        for place, values in enumerate(x):
            self._storage.restored(self._rows[picks[place : place + 1]][0], values, random)
        return Batch(x, self._labelling.read(self._indices[picks].tolist(), Framing()))


class BoxHeadStage(FeatureStage):
    @classmethod
    def new_model(cls, source: Model, data: Data, options: Options) -> tuple[Model, Node]:
        dataset = data.train
        assert isinstance(dataset, BoxDataset)
        sizes = options.ranks.mean_over_data(np.array(Sizes.of(dataset)), len(dataset))
        classes = len(dataset.classes.names)
        model, head = with_box_head(source, classes, Sizes(*sizes.tolist()), options.keeps_size)
        model.classes = dataset.classes.to_record()
        return model, head

    @cached_property
    def _taps(self) -> list[Node]:
        """The trunk's maps that the head reads."""
        own = {node.name for node in self._head_layers}
        names = (name for node in self._head_layers for name in node.inputs if name not in own)
        return [self._model.graph[name] for name in names]

    @cached_property
    def _storage(self) -> _Bytes:
        return _Bytes([tap.shape[1:] for tap in self._taps])

    def _labelling(self, part: Dataset) -> Labelling:
        return _Indices()

    def _trunk_graph(self) -> Graph:
        graph = self._model.graph.rebuilt(outputs=[tap.name for tap in self._taps])
        turned = [graph.add(Transpose((0, 2, 3, 1)), [name]).name for name in graph.outputs]
        flat = [graph.add(Flatten(), [name]).name for name in turned]
        graph.outputs = [graph.add(Concat(), flat).name] if len(flat) > 1 else flat
        return graph

    def _schedule(self, count: int) -> tuple[int, int, Optimizer]:
        options = self._options
        size = min(options.batch_size or _BATCH, count)
        enough = math.ceil(_LEAST_STEPS / self._batches(count, _BATCH))
        epochs = options.epochs or max(_LEAST_EPOCHS, enough)
        rate, steps = (
            _RATE if options.rate is None else options.rate,
            defaults.steps(count, size, epochs),
        )
        return size, epochs, defaults.optimizer("adam", rate, steps, _DECAY)

    def plan_head(self) -> Trainer:
        return self._trainer(self._feeds["train"].count)

    def _trainer(self, count: int) -> Trainer:
        """For the head alone, which takes the trunk's maps one after another in a vector."""
        graph, start = Graph(), 0
        x = graph.add(Input((self._storage.values,)), name="boxes.features").name
        for tap in self._taps:
            stop, (_, channels, *sides) = start + math.prod(tap.shape[1:]), tap.shape
            flat = graph.add(Slice(1, start, stop), [x], f"{tap.name}.flat").name
            turned = graph.add(Reshape((1, *sides, channels)), [flat], f"{tap.name}.turned").name
            graph.add(Transpose((0, 3, 1, 2)), [turned], tap.name)
            start = stop
        for node in self._head_layers:
            graph.add(node.layer, node.inputs, node.name, node.parameters)
        graph.outputs = self._model.graph.outputs
        small = Model(graph, self._model.store.copy(graph.parameters.keys()))
        small.task_record = Detector(small.graph, Detector.required(self._model).settings)
        size, _, optimizer = self._schedule(count)
        settings = {"batch_size": size, "seed": self._options.seed, **self._options.resources}
        return Trainer(Network._for_trainer(small, **settings), optimizer, fleet=self._head_fleet)

    def _feed(self, part: str) -> _MapFeed | None:
        if not (samples := self._features.samples(part)):
            return None
        labelling = self._task.labelling(self._feeds[part].dataset)
        return _MapFeed(samples, self._storage, labelling, trains=part == "train")

    def _train(self, checkpoint: Checkpoint | None) -> tuple[History, dict[str, Floats]]:
        feed, validation = self._feed("train"), self._feed("val")
        assert feed
        trainer = self._trainer(feed.count)
        run = TrainingRun(
            trainer,
            feed,
            epochs=self._schedule(feed.count)[1],
            validation=validation and (validation, None),
            callbacks=self._options.callbacks,
            progress=self._options.progress,
        )
        rows, columns = Preprocessing(self._model).layout.size
        self._options.say(
            f"Training a head for {len(self._model.classes or [])} class(es) of boxes on "
            f"{feed.count} images at {columns}x{rows}, in "
            f"{format_bytes(trainer.net.memory.total)}. Its accuracy is the mAP at 0.5."
        )
        if checkpoint and self._last:
            run.resume(checkpoint)
        return run.finish(), {name: trainer.net.parameters[name] for name in self._new_parameters}
