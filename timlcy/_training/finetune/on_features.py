"""What the stages share in which a new head trains alone, on features that are computed once."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._data.feed import DatasetFeed
from timlcy._data.labelling import Labelling
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._network import Network, batched_network
from timlcy._runtime.session import Settings
from timlcy._storage.sources import Source
from timlcy._support.text import format_bytes
from timlcy._support.types import Floats
from timlcy._tasks.objective import objective_class, objective_for
from timlcy._training import defaults
from timlcy._training.checkpoint import Checkpoint
from timlcy._training.finetune.features import Features, Storage
from timlcy._training.finetune.options import Options
from timlcy._training.fleet import features as shared_features
from timlcy._training.history import History
from timlcy._training.job import Job
from timlcy._training.optimizers import Optimizer
from timlcy._training.trainer import Trainer
from timlcy.layers._base import Node


def layers_from(graph: Graph, first: Node) -> list[Node]:
    """A new head follows all of the trunk, so these are its layers."""
    return list(graph.nodes.values())[list(graph.nodes).index(first.name) :]


def parameters_from(graph: Graph, first: Node) -> list[str]:
    return [name for node in layers_from(graph, first) for name in node.parameters.values()]


class FeatureStage:
    """`head` is the first of the model's new layers. Only a `last` stage is scored."""

    def __init__(self, model: Model, head: Node, data: Data, options: Options, last: bool) -> None:
        self._model, self._head, self._last = model, head, last
        self._head_layers = layers_from(model.graph, head)
        self._new_parameters = parameters_from(model.graph, head)
        own = {"epochs": None, "rate": None, "batch_size": None, "callbacks": ()}
        self._options = options if last else replace(options, **own)  # type: ignore[arg-type]
        self._task = objective_for(model, data.train)
        self._class_weights = options.class_weights(model, data.train)
        parts = {"train": data.train, "val": data.val if last else None}
        self._feeds = {
            name: DatasetFeed(model, part, self._labelling(part))
            for name, part in parts.items()
            if part
        }
        self._features = Features(self._feeds, self._storage)
        self._extractor: Network | None = None
        # Ranks with the same data split the trunk's work, and leave the head to rank 0.
        self._ranks = options.ranks
        self._head_fleet = options.fleet if options.ranks.is_federated else None
        self._counts = options.ranks.counts(self._feeds["train"].count)
        if options.fleet:
            options.ranks.check_same(self.job(), self._schedule(self._feeds["train"].count)[1])

    @classmethod
    def new_model(cls, source: Model, data: Data, options: Options) -> tuple[Model, Node]:
        """The pretrained model with a fresh head for this data, and that head's first layer."""
        return objective_class(data.train.task).new_head(source, data.train)

    @property
    def _storage(self) -> Storage:
        raise NotImplementedError

    def _labelling(self, part: Dataset) -> Labelling:
        """What is kept beside each image's features."""
        return self._task.labelling(part)

    def _trunk_graph(self) -> Graph:
        """Its one output is the features."""
        return self._model.graph.rebuilt(outputs=self._head.inputs)

    def _schedule(self, count: int) -> tuple[int, int, Optimizer]:
        """The batch size, epochs and optimiser for this many images."""
        raise NotImplementedError

    def _batches(self, count: int, usual_size: int) -> int:
        """In an epoch of the rank that has most."""
        counts = self._counts if self._head_fleet else [count]
        return math.ceil(max(counts) / (self._options.batch_size or usual_size))

    def plan_features(self) -> None:
        trunk = self._model.with_graph(self._trunk_graph())
        self._extractor = batched_network(trunk, **self._options.resources)

    def plan_head(self) -> Trainer:
        """As it will be if no image is damaged."""
        raise NotImplementedError

    def _train(self, checkpoint: Checkpoint | None) -> tuple[History, dict[str, Floats]]:
        """Returns the head's parameters too."""
        raise NotImplementedError

    def job(self) -> Job:
        """In terms of the model and its images, so that it is known before any feature is."""
        feed, graph = self._feeds["train"], self._model.graph
        size, epochs, optimizer = self._schedule(feed.count)
        own = {node.name for node in self._head_layers}
        frozen = [n.name for n in graph.nodes.values() if n.parameters and n.name not in own]
        return Job(
            *(self._model, Settings.checked(1, size, seed=self._options.seed), optimizer, feed),
            steps=defaults.steps(feed.count, size, epochs),
            frozen=sorted(frozen),
            class_weights=self._class_weights,
            new_parameters=set(self._new_parameters),
            is_federated=self._ranks.is_federated,
        )

    def state_shapes(self) -> dict[str, Source]:
        """Of the most that a checkpoint of this stage holds."""
        head = self.plan_head()._learner.state_shapes() if self._last else {}
        return head | self._features.final_shapes()

    def run(self, checkpoint: Checkpoint | None) -> History:
        """Give the model's head its trained values. The checkpoint has been told its job."""
        self._compute_features(checkpoint)
        store = self._model.store
        if self._head_fleet or not self._ranks.rank:
            history, values = self._train(checkpoint)
        else:
            history = History()
            values = {k: np.empty(store[k].shape, np.float32) for k in self._new_parameters}
        for name in self._new_parameters:
            self._ranks.from_rank_0(values[name])
        store.assign(values)
        if checkpoint:
            checkpoint.features = None
        return history

    def _compute_features(self, checkpoint: Checkpoint | None) -> None:
        extractor, self._extractor = self._extractor, None  # So that it is freed on return.
        assert extractor
        if self._ranks.shares > 1 and self._ranks.rank:
            return shared_features.follow(self._feeds, extractor._session)
        if checkpoint:
            self._features.keep_in(checkpoint)
        if not self._features.is_whole:
            total = format_bytes(extractor.memory.total)
            self._options.say(f"Computing each image's features, in {total}")
            self._features.compute(extractor._session, checkpoint, self._options)
        if self._ranks.shares > 1:
            shared_features.dismiss()
