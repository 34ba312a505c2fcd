"""A new head that is one linear layer on a vector of features."""

from __future__ import annotations

import math

import numpy as np

from timlcy._data.dataset import Dataset
from timlcy._data.feed import ArrayFeed, Feed
from timlcy._data.labelling import Framing, Labelling
from timlcy._data.rows import Rows, in_pieces
from timlcy._model.from_layers import model_of
from timlcy._model.model import Model
from timlcy._storage.sources import PIECE, Filler
from timlcy._support.errors import DataError
from timlcy._support.types import Array, Floats
from timlcy._tasks import heads
from timlcy._tasks.fitting import CachedHead, Features, Storage, Total, mean_over_boards
from timlcy.layers import Input, Layer, Linear

_LEAST_EPOCHS, _LEAST_STEPS = 10, 300
PRIOR = 5  # Weight decay is this over the number of images, since few images need more of it.


class LinearHead(CachedHead):
    """It trains on features that are centred and scaled, so one rate suits any trunk."""

    batch_size, reports_epochs = 32, False
    rate_on_images = 1e-4  # By then it has been trained on the features.
    outputs_are: str  # For messages, as in "3 classes".

    def __init__(self, source: Model, samples: Dataset, total: Total, keeps_size: bool) -> None:
        self.samples, self.total = samples, total
        self.names = list(samples.classes.names.values())
        trunk = heads.trunk(source)
        self.model, self.first = heads.with_linear_head(trunk, len(self.names), self.last_layer())
        self.storage = Storage(math.prod(self.model.graph[self.first.inputs[0]].shape[1:]))
        self.name_outputs(self.model)

    def last_layer(self) -> Layer:
        """The layer that follows the linear one."""
        raise NotImplementedError

    def name_outputs(self, model: Model) -> None:
        """Record what the head's outputs mean, in a model that ends in it."""
        model.classes = self.names

    def first_bias(self) -> Array | None:
        """A start that suits the labels. At this rate, the bias would not get there by itself."""
        return None

    def epochs(self, steps_an_epoch: int) -> int:
        return max(_LEAST_EPOCHS, _LEAST_STEPS // steps_an_epoch)

    def rate(self) -> float:
        return 1 / self.storage.width

    def alone(self, features: Features | None, balanced: bool = False) -> Model:
        mean, spread = np.zeros(self.storage.width), 1.0
        if features:
            mean, spread = self._mean_and_spread(features.rows)
        linear = Linear(len(self.names), name="head")
        model = model_of([Input(mean.shape, mean, 1 / spread), linear, self.last_layer()])
        self.name_outputs(model)
        model.store["head.weight"] = Filler(model.store["head.weight"].shape)
        if features and not balanced and (bias := self.first_bias()) is not None:
            model.store["head.bias"] = bias
        return model

    def _mean_and_spread(self, rows: Rows) -> tuple[Array, float]:
        count = len(rows)
        mean = np.asarray(sum(piece.sum(0, np.float64) for piece in in_pieces(rows)) / count)
        mean = mean_over_boards(self.total, mean, count)
        variance = sum(np.square(piece - mean).mean(1).sum() for piece in in_pieces(rows)) / count
        if not (spread := math.sqrt(mean_over_boards(self.total, np.asarray(variance), count))):
            raise DataError(
                "the model gives the same features for every image. Check the images, and give "
                "the preprocessing that it was trained with."
            )
        return mean, spread

    def feed(self, alone: Model, features: Features, labelling: Labelling, trains: bool) -> Feed:
        return ArrayFeed(alone, features.rows, labelling.read(features.indices.tolist(), Framing()))

    def trained_values(self, alone: Model) -> dict[str, Floats]:
        """Fold the centring and the scaling into the weight and the bias."""
        store, names = alone.store, self.first.parameters
        weight = store["head.weight"].read() * np.float32(alone.input.scale[0])
        mean = store["input.mean"].read()
        step = max(PIECE // len(mean), 1)
        shifts = [
            (weight[k : k + step] * mean).sum(1, np.float64) for k in range(0, len(weight), step)
        ]
        bias = (store["head.bias"].read() - np.concatenate(shifts)).astype(np.float32)
        return {names["weight"]: weight, names["bias"]: bias}

    def describe(self, images: int) -> str:
        outputs, width = f"{len(self.names)} {self.outputs_are}", self.storage.width
        return f"a head for {outputs} on {images} images' {width} features"
