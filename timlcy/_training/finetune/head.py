"""The second stage: a linear head trains alone, on features that are computed once."""

from __future__ import annotations

import math

import numpy as np

from timlcy._data.labelling import Framing
from timlcy._data.rows import Rows, in_pieces
from timlcy._model.from_layers import model_of
from timlcy._model.model import Model
from timlcy._network import Network
from timlcy._storage.sources import PIECE, Filler
from timlcy._support.errors import DataError
from timlcy._support.types import Array, Floats
from timlcy._training import balance, defaults
from timlcy._training.checkpoint import Checkpoint
from timlcy._training.epochs import TrainingRun
from timlcy._training.finetune.features import Storage
from timlcy._training.finetune.on_features import FeatureStage
from timlcy._training.fleet.alone import Fleet
from timlcy._training.history import History
from timlcy._training.job import Job
from timlcy._training.optimizers import Optimizer
from timlcy._training.trainer import Trainer
from timlcy.layers import Input, Linear

_BATCH = 32
_LEAST_EPOCHS, _LEAST_STEPS = 10, 300
_PRIOR = 5  # Weight decay is this over the number of images: few need more of it.
_PRIOR_OF_VALUES = 0.5  # For each feature. A squared error never stops fitting the noise.


class HeadStage(FeatureStage):
    """For a head that is a Linear layer, which reads a vector of features."""

    @property
    def _storage(self) -> Storage:
        return Storage(math.prod(self._model.graph[self._head.inputs[0]].shape[1:]))

    def plan_head(self) -> Trainer:
        return self._trainer(self._feeds["train"].count, np.zeros(self._features.width), 1)

    def _schedule(self, count: int) -> tuple[int, int, Optimizer]:
        options = self._options
        size = min(options.batch_size or _BATCH, count)
        counts = self._counts if self._head_fleet else [count]
        epochs = options.epochs or max(_LEAST_EPOCHS, _LEAST_STEPS // self._batches(count, _BATCH))
        rate = 1 / self._features.width if options.rate is None else options.rate
        steps = defaults.steps(count, size, epochs)
        # The loss of labels or values is a mean over the outputs, each of which has its own prior.
        outputs = 1 if self._task.name == "classes" else self._head.shape[1]
        prior = _PRIOR_OF_VALUES * self._features.width if self._task.name == "values" else _PRIOR
        decay = prior / sum(counts) / outputs
        return size, epochs, defaults.optimizer("adam", rate, steps, decay)

    def _trainer(self, count: int, mean: Array, scale: float, bias: Array | None = None) -> Trainer:
        after = [node.layer for node in self._head_layers[1:]]
        first, linear = Input(mean.shape, mean, scale), Linear(self._head.shape[1], name="head")
        small = model_of([first, linear, *after])
        small.ignore_label = self._model.ignore_label
        small.store["head.weight"] = Filler(small.store["head.weight"].shape)
        if bias is not None:
            small.store["head.bias"] = bias
        size, _, optimizer = self._schedule(count)
        settings = {"batch_size": size, "seed": self._options.seed, **self._options.resources}
        net, weights = Network._for_trainer(small, **settings), self._class_weights
        return Trainer(net, optimizer, class_weights=weights, fleet=self._head_fleet)

    def _first_bias(self) -> Array | None:
        """How rare each class or label is. At this rate, the bias would not get there by itself."""
        feed = self._feeds["train"]
        if self._task.name == "values" or self._options.balance:
            return None
        if self._task.name == "classes":
            counts = balance.class_counts(self._model, feed.dataset, self._ranks) + 0.5
            logs = np.log(counts / counts.max())
            return np.asarray(logs - logs.mean())
        marks = feed.labelling.read(feed.dataset.picks.tolist(), Framing())
        share = self._ranks.mean_over_data((marks.sum(0) + 0.5) / (len(marks) + 1), len(marks))
        return np.log(share / (1 - share))

    def _train(self, checkpoint: Checkpoint | None) -> tuple[History, dict[str, Floats]]:
        samples = self._features.samples("train")
        assert samples
        count, width = samples[0].shape
        mean, spread = _mean_and_spread(samples[0], self._ranks)
        trainer = self._trainer(count, mean, 1 / spread, self._first_bias())
        run = TrainingRun(
            trainer,
            *samples,
            epochs=self._schedule(count)[1],
            validation=self._features.samples("val"),
            callbacks=self._options.callbacks,
        )
        outputs, count = self._head.shape[1], sum(self._ranks.counts(count))
        self._options.say(
            f"Training a head for {outputs} {self._task.name} on {count} images' {width} features"
        )
        if checkpoint and self._last:
            if knows_only_features(checkpoint):
                _check_by_features(checkpoint, run.job(), mean, spread)
            run.resume(checkpoint)
        history, names = run.finish(), self._head.parameters
        return history, dict(zip((names["weight"], names["bias"]), _folded(trainer.net._model)))


def _mean_and_spread(values: Rows, ranks: Fleet) -> tuple[Array, float]:
    """Centred and brought to one spread, any model's features train well at one rate."""
    mean = sum(piece.sum(0, np.float64) for piece in in_pieces(values)) / len(values)
    mean = ranks.mean_over_data(np.asarray(mean), len(values))
    variance = sum(np.square(piece - mean).mean(1).sum() for piece in in_pieces(values))
    spread = math.sqrt(ranks.mean_over_data(np.asarray(variance / len(values)), len(values)))
    if not math.isfinite(spread) or not spread:
        raise DataError(
            f"the model gives {'the same' if spread == 0 else 'infinite'} features for every "
            "image. Check the images, and give the preprocessing that it was trained with."
        )
    return mean, spread


def _folded(head: Model) -> tuple[Floats, Floats]:
    """The head's weight and bias for features as the trunk gives them."""
    store = head.store
    weight, mean = (
        store["head.weight"].read() * np.float32(head.input.scale[0]),
        store["input.mean"].read(),
    )
    rows = max(PIECE // len(mean), 1)
    shifts = [(weight[k : k + rows] * mean).sum(1, np.float64) for k in range(0, len(weight), rows)]
    return weight, (store["head.bias"].read() - np.concatenate(shifts)).astype(np.float32)


def knows_only_features(checkpoint: Checkpoint) -> bool:
    """Version 1 described a head's job by the features that it read, and not by their images."""
    return checkpoint.version == 1 and {"input.mean", "head.weight"} <= checkpoint.tensors.keys()


def _check_by_features(checkpoint: Checkpoint, job: Job, mean: Array, spread: float) -> None:
    """Other kernels round features differently, so their mean and spread must stand for them."""
    saved, ours, their_mean = checkpoint.saved, job.record, checkpoint.tensors["input.mean"].read()
    first = saved["job"]["network"]["layers"][0]["settings"]
    if (
        (saved["job"]["data"][0], their_mean.shape) == (job.feed.count, mean.shape)
        and math.isclose(first["scale"][0] * spread, 1, rel_tol=1e-4)
        and np.allclose(their_mean, mean, rtol=1e-4, atol=1e-4 * spread)
    ):
        first["scale"], saved["origin"] = [1 / spread], ours["origin"]
        saved["job"]["data"] = ours["job"]["data"]
    checkpoint.check_job(job)
