"""The last stage, where features would not do: the whole model runs on the images at each step."""

from __future__ import annotations

from timlcy._data.data import Data
from timlcy._model.detectors import Detector
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._network import Network
from timlcy._tasks import heads
from timlcy._training import defaults
from timlcy._training.epochs import TrainingRun
from timlcy._training.finetune.options import Options
from timlcy._training.trainer import Trainer
from timlcy.layers import BatchNorm
from timlcy.layers._base import Node

_EPOCHS = 10
_GENTLE_RATE = 1e-4  # For weights that have been trained.
_FRESH_HEAD_RATE = 1e-2
_BOX_HEAD_RATE = 1e-3  # It has several layers, and much to learn from augmented images.


def planned_run(
    model: Model, head: Node, data: Data, options: Options, head_is_trained: bool
) -> TrainingRun:
    size = options.batch_size or defaults.batch_size(model, data.train)
    epochs = options.epochs or _EPOCHS
    usual = _GENTLE_RATE if head_is_trained or options.unfreeze else _FRESH_HEAD_RATE
    if Detector.of(model) and not options.unfreeze:
        usual = _BOX_HEAD_RATE
    steps = defaults.steps(len(data.train), size, epochs)
    optimizer = defaults.optimizer("adam", usual if options.rate is None else options.rate, steps)
    net = Network._for_trainer(model, batch_size=size, seed=options.seed, **options.resources)
    frozen = _frozen(model.graph, head, options.unfreeze)
    weights = options.class_weights(model, data.train)
    return TrainingRun(
        Trainer(net, optimizer, freeze=frozen, class_weights=weights, fleet=options.fleet),
        data,
        epochs=epochs,
        augment=options.augment,
        callbacks=options.callbacks,
        progress=options.progress,
    )


def _frozen(graph: Graph, head: Node, unfreeze: int | str) -> list[str]:
    weighted = heads.weighted_layers(graph)
    first = 0 if unfreeze == "all" else max(weighted.index(head.name) - int(unfreeze), 0)
    start = list(graph.nodes).index(weighted[first])
    # A few images a batch would spoil statistics that were gathered over very many.
    return [
        node.name
        for index, node in enumerate(graph.nodes.values())
        if node.parameters and (index < start or isinstance(node.layer, BatchNorm))
    ]
