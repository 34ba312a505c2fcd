"""Teaches what good parts look like at each place, and sets the threshold from them alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._model.lessons import UNKNOWN, Lessons, reading_of
from timlcy._model.model import Model
from timlcy._storage.sources import InMemory, Source
from timlcy._support.errors import FormatError
from timlcy._support.types import Array, Floats
from timlcy._tasks import maps, thresholds
from timlcy._tasks.anomaly import head
from timlcy._tasks.anomaly.gaussians import Gaussians
from timlcy._tasks.anomaly.predict import GOOD
from timlcy._tasks.anomaly.train import good_labels
from timlcy._tasks.anomaly.views import VIEWS, ShakenViews
from timlcy._tasks.fitting import AddUp, Examples, LessonOptions, Teaching

_AT_ONCE = 6  # Images whose features are in memory together.
# With fewer folds, the threshold of a small set is too high, since each fold's model lacks more.
_FOLDS = 16
_SKETCH = 512  # Numbers that stand for an image's features, to tell its near-copies.


class AnomalyTeaching(Teaching):
    labels = "classes"

    def __init__(
        self, source: Model, earlier: Lessons | None = None, options: LessonOptions | None = None
    ) -> None:
        super().__init__(source, earlier, options)
        self.storage, self._shape = ShakenViews(self.trunk), head.cell_shape(self.trunk.graph)

    def first_trunk(self, source: Model) -> Model:
        trunk = head.feature_model(source, self._aspect())
        if not self.options.keeps_frame:
            maps.stretch_pictures(trunk)
        return trunk

    def _aspect(self) -> float | None:
        """The pictures' columns for each row, over all boards, unless the user chose a size."""
        data = self.options.data
        shape = data.shape if data and not self.options.keeps_size else ()
        mine = shape[2] / shape[1] if len(shape) == 3 else None
        aspects = sorted(filter(None, self.options.gather("the pictures' proportions", mine)))
        return aspects[len(aspects) // 2] if aspects else None

    @staticmethod
    def classes_of(model: Model) -> list[str]:
        return [GOOD]

    @classmethod
    def samples_of(cls, data: Data) -> Dataset:
        """The images of the only class, or else of the one that is named good."""
        samples = super().samples_of(data)
        good = samples.used if len(samples.used) == 1 else good_labels(samples)
        is_good = np.isin(np.asarray(samples.labels)[samples.picks], list(good))
        part = samples.subset(samples.picks[is_good])
        part.used, part.ignore_label = set(good), None
        part.classes = samples.classes._replace(names=dict.fromkeys(good, GOOD), numbered=False)
        return part

    def check(self) -> None:
        cells, width, _ = self._shape
        shapes = {"mean": self._shape, "factors": (cells, width * (width + 1) // 2)}
        saved = self.earlier.tensors if self.earlier else None
        if saved is not None and any(k not in saved or saved[k].shape != shapes[k] for k in shapes):
            raise FormatError("what this model was taught does not fit its layers. Teach it anew.")

    def bytes_to_sum(self, classes: int) -> int:
        """The scatter, that of a fold, the factors in float16, and some images' features."""
        cells, width, _ = self._shape
        arrays = 9 * cells * width**2 + 4 * (2 * _AT_ONCE + 4) * self.storage.width
        return arrays + thresholds.bytes_needed(self.options, _SKETCH)

    def bytes_to_solve(self, classes: int) -> int:
        cells, width, _ = self._shape
        return 5 * cells * width**2

    def bytes_kept(self, classes: int) -> int:
        cells, width, _ = self._shape
        return cells * width * (width + 1) + 4 * math.prod(self._shape)

    def statistics(
        self, examples: Examples, classes: Sequence[str], add_up: AddUp
    ) -> dict[str, Source]:
        def blocks(images: Array) -> Iterator[Floats]:
            for first in range(0, len(images), _AT_ONCE):
                self.options.monitor.check()
                rows = examples.rows[examples.picks[images[first : first + _AT_ONCE]]]
                yield rows.reshape(-1, VIEWS, *self._shape)

        everyone = np.arange(len(examples.picks))
        count, total = np.array([float(len(everyone))]), np.zeros(self._shape)
        sketches = np.empty((len(everyone), _SKETCH), np.float32)
        for first, images in zip(everyone[::_AT_ONCE], blocks(everyone)):
            total += images.sum((0, 1), float) / VIEWS
            sketches[first : first + _AT_ONCE] = _sketches(images[:, 0])
        add_up([count, total])
        saved = self.earlier.tensors if self.earlier else {}
        before = saved["labels"].size if saved else 0
        total += before * saved["mean"].read() if saved else 0
        count += before
        thresholds.check_enough(round(count[0]))

        gaussians = Gaussians(count[0], (total / count[0]).astype(np.float32))
        for images in blocks(everyone):
            gaussians.add(images)
        for scatter in gaussians.scatter:
            add_up([wide := scatter.astype(np.float64)])
            scatter[...] = wide
        if saved:
            gaussians.add_saved(before, saved["mean"].read(), saved["factors"])

        def scores_without(fold: Array) -> list[float]:
            return list(gaussians.without(len(fold), blocks(fold)).into_scores(blocks(fold)))

        calibration = thresholds.calibrate(self, examples, sketches, _FOLDS, scores_without)
        thresholds.check_enough(calibration.held_out.images, round(count[0]))
        self.report = calibration.report
        own = {"mean": InMemory(gaussians.mean), "factors": gaussians.factors()}
        return own | calibration.tensors()

    def blank(self, classes: Sequence[str]) -> Model:
        return self._model(np.zeros(self._shape, np.float32), None, {})

    def solve(self, classes: Sequence[str], tensors: Mapping[str, Source]) -> Model:
        count, mean = tensors["labels"].size, tensors["mean"].read()
        gaussians = Gaussians(count, mean)
        gaussians.add_saved(count, mean, tensors["factors"])
        whitening = gaussians.into_whitening()
        whitening /= thresholds.saved_threshold(tensors)
        return self._model(mean, whitening, tensors)

    def _model(self, mean: Floats, whitening: Floats | None, kept: Mapping[str, Source]) -> Model:
        model = head.with_scoring(self.trunk, mean, whitening)
        model.classes = [GOOD, UNKNOWN]
        (features,), (oddness,) = self.trunk.graph.outputs, model.graph.outputs
        model.task_record = Lessons(features, oddness, reading_of(self.trunk), kept)
        return model


def _sketches(features: Floats) -> Floats:
    """Short vectors that keep the distances between features: their sums with random signs."""
    flat = features.reshape(len(features), -1)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), flat.shape[1])
    sketches = np.zeros((len(flat), _SKETCH), np.float32)
    for first in range(0, flat.shape[1], _SKETCH - 1):  # An odd step mixes the channels.
        part = slice(first, first + _SKETCH - 1)
        sketches[:, : len(signs[part])] += flat[:, part] * signs[part]
    return sketches


TEACHING = AnomalyTeaching
