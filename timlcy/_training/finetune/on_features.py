"""The stage in which a new head trains alone, on features that are computed once."""

from __future__ import annotations

import math
from collections.abc import Mapping

from timlcy._data.dataset import Dataset
from timlcy._model.model import Model
from timlcy._network import batched_network, network_to_train, session_of
from timlcy._runtime.session import Session, Settings
from timlcy._storage.sources import Source
from timlcy._support.errors import DataError
from timlcy._support.text import format_bytes
from timlcy._support.types import Floats
from timlcy._tasks.evaluation import Evaluation
from timlcy._tasks.fitting import CachedHead
from timlcy._tasks.objective import objective_for
from timlcy._training import defaults
from timlcy._training.checkpoint import Checkpoint
from timlcy._training.features import FeatureCache
from timlcy._training.fleet import agreement
from timlcy._training.history import History
from timlcy._training.interruption import Interruption
from timlcy._training.job import Job
from timlcy._training.options import Options
from timlcy._training.trainer import Trainer, learner_of, planned_run

_TITLES = {"train": "features", "val": "val features"}


class FeatureStage:
    """Only a `last` stage is scored, saves its steps, and takes the user's epochs and rate."""

    def __init__(
        self, head: CachedHead, parts: Mapping[str, Dataset], options: Options, last: bool
    ) -> None:
        self._head, self._options, self._last = head, options, last
        self._fleet, self._train = options.ranks, parts["train"]
        self._class_weights = options.class_weights(head.model, self._train)
        self.caches = {
            name: FeatureCache(head.model, part, head.storage)
            for name, part in parts.items()
            if last or part is self._train
        }
        self._counts = self._fleet.gather_datasets("the counts", len(self._train))
        self._trunk: Session | None = None
        self.history = History()
        self.scores: Evaluation | None = None
        agreement.check_job(self._fleet, self.job())

    def _schedule(self, count: int) -> defaults.Schedule:
        """For this many images on this board. Boards that have more take as many epochs."""
        head, options = self._head, self._options
        epochs, size, rate = options.epochs, options.batch_size, options.rate
        if not self._last:
            epochs = size = rate = None
        size, counts = (
            size or head.batch_size,
            self._counts if self._fleet.datasets > 1 else [count],
        )
        return defaults.schedule(
            count,
            batch_size=min(size, count),
            epochs=epochs or head.epochs(math.ceil(max(counts) / size)),
            rate=head.rate() if rate is None else rate,
            weight_decay=head.weight_decay(sum(counts)),
        )

    def plan_trunk(self) -> None:
        trunk = self._head.model.with_graph(self._head.trunk_graph())
        self._trunk = session_of(batched_network(trunk, **self._options.resources))

    def plan_head(self) -> Trainer:
        """Plan the head's trainer for the full number of images."""
        return self._trainer(self._head.alone(None), self._schedule(len(self._train)))

    def _trainer(self, model: Model, schedule: defaults.Schedule) -> Trainer:
        options = self._options
        net = network_to_train(
            model, batch_size=schedule.batch_size, seed=options.seed or 0, **options.resources
        )
        fleet = self._fleet.collectors
        return Trainer(net, schedule.optimizer, class_weights=self._class_weights, fleet=fleet)

    def job(self) -> Job:
        """The job in terms of the model and its images, so that it is known before any feature."""
        model, schedule = self._head.model, self._schedule(len(self._train))
        own = {node.name for node in self._head.layers}
        trunk = (node for node in model.graph.nodes.values() if node.name not in own)
        return Job(
            model=model,
            settings=Settings.checked(1, schedule.batch_size, seed=self._options.seed or 0),
            optimizer=schedule.optimizer,
            feed=self.caches["train"].feed,
            epochs=schedule.epochs,
            steps=schedule.steps,
            frozen=sorted(node.name for node in trunk if node.parameters),
            class_weights=self._class_weights,
            new_parameters=set(self._head.parameters),
            datasets=self._fleet.datasets,
        )

    def state_shapes(self) -> dict[str, Source]:
        """Stand-ins for the most that a checkpoint of this stage holds."""
        head = learner_of(self.plan_head()).state_shapes() if self._last else {}
        return head | {f"features/{k}/values": c.final_shape() for k, c in self.caches.items()}

    def compute_features(self, checkpoint: Checkpoint | None) -> Session:
        """Fill the caches. Returns the trunk, whose memory is freed once the caller drops it."""
        trunk, self._trunk, monitor = self._trunk, None, self._options.monitor
        assert trunk
        if checkpoint:
            checkpoint.hold(self.caches)
        if has_work := not all(cache.is_full for cache in self.caches.values()):
            monitor.say(f"Computing each image's features, in {format_bytes(trunk.memory.total)}")
        with Interruption(wanted=bool(checkpoint)) as interruption:

            def between_batches() -> None:
                if checkpoint and (interruption.is_pending or checkpoint.is_due()):
                    checkpoint.save_features()
                if interruption.is_pending:
                    interruption.deliver()

            try:
                for name, cache in self.caches.items():
                    cache.fill(trunk, self._fleet, monitor, _TITLES[name], between_batches)
            finally:
                if checkpoint and has_work:
                    checkpoint.save_features()
        return trunk

    def train_head(self, checkpoint: Checkpoint | None) -> None:
        """Give the model's head its trained values."""
        store = self._head.model.store
        shapes = {name: store[name].shape for name in self._head.parameters}
        store.assign(self._fleet.from_collectors(lambda: self._trained(checkpoint), shapes))
        if checkpoint:
            checkpoint.hold({})

    def _trained(self, checkpoint: Checkpoint | None) -> dict[str, Floats]:
        head, options = self._head, self._options
        if not all(cache.count for cache in self.caches.values()):
            raise DataError(f"every image in a part of {self._train.source} is damaged")
        features = self.caches["train"].features()
        model, schedule = head.alone(features, options.balance), self._schedule(len(features.rows))
        feeds = {}
        for name, cache in self.caches.items():
            part = cache.feed.dataset
            labelling = objective_for(head.model, part).labelling(part)
            feeds[name] = head.feed(model, cache.features(), labelling, part is self._train)
        trainer = self._trainer(model, schedule)
        run = planned_run(
            trainer,
            feeds["train"],
            validation=feeds.get("val"),
            epochs=schedule.epochs,
            callbacks=options.callbacks if self._last else (),
            monitor=options.monitor if head.reports_epochs else options.monitor.quiet(),
        )
        images, memory = int(self._fleet.total(len(features.rows))), trainer.net.memory.total
        options.monitor.say(f"Training {head.describe(images)}, in {format_bytes(memory)}")
        self.history = run.finish(checkpoint if self._last else None)
        self.scores = run.final_evaluation()
        return head.trained_values(model)
