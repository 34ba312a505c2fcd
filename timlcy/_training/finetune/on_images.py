"""The stage in which the whole model runs on the images at each step."""

from __future__ import annotations

from collections.abc import Mapping

from timlcy._data.dataset import Dataset
from timlcy._network import network_to_train
from timlcy._tasks import heads
from timlcy._tasks.fitting import NewHead
from timlcy._training import defaults
from timlcy._training.epochs import TrainingRun
from timlcy._training.fit import feeds_for
from timlcy._training.options import Options
from timlcy._training.trainer import Trainer, planned_run
from timlcy.layers import BatchNorm

_GENTLE_RATE = 1e-4  # For a trunk, whose weights have been trained.


def run_on_images(head: NewHead, parts: Mapping[str, Dataset], options: Options) -> TrainingRun:
    model, train = head.model, parts["train"]
    usual_rate = _GENTLE_RATE if options.unfreeze else head.rate_on_images
    schedule = defaults.schedule(
        len(train),
        batch_size=options.batch_size or defaults.batch_size(model, train),
        epochs=options.epochs or defaults.EPOCHS,
        rate=usual_rate if options.rate is None else options.rate,
    )
    net = network_to_train(
        model, batch_size=schedule.batch_size, seed=options.seed or 0, **options.resources
    )
    trainer = Trainer(
        net,
        schedule.optimizer,
        fleet=options.ranks,
        freeze=_frozen_layers(head, options.unfreeze),
        class_weights=options.class_weights(model, train),
    )
    feed, validation = feeds_for(model, train, None, parts.get("val"), options.augmentation)
    return planned_run(
        trainer,
        feed,
        validation=validation,
        epochs=schedule.epochs,
        callbacks=options.callbacks,
        monitor=options.monitor,
    )


def _frozen_layers(head: NewHead, unfreeze: int | str) -> list[str]:
    graph = head.model.graph
    weighted = heads.weighted_layers(graph)
    first = 0 if unfreeze == "all" else max(weighted.index(head.first.name) - int(unfreeze), 0)
    start = list(graph.nodes).index(weighted[first])
    # A few images a batch would spoil statistics that were gathered over very many.
    return [
        node.name
        for index, node in enumerate(graph.nodes.values())
        if node.parameters and (index < start or isinstance(node.layer, BatchNorm))
    ]
