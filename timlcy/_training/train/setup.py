"""The model that `train` starts from, fitted to the data."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy import _built_in, _formats
from timlcy._data.data import Data
from timlcy._data.feed import DatasetFeed
from timlcy._data.images import recipes
from timlcy._data.public import OpenedData
from timlcy._model.model import Model
from timlcy._network import Network, copied_model
from timlcy._opening import declared_task, name_classes, open_model
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.files import PathLike, as_path
from timlcy._support.log import log
from timlcy._support.types import Array, Shape
from timlcy._tasks.fitting import mean_over_boards
from timlcy._tasks.objective import objective_class, objective_for
from timlcy._training.fleet.alone import Fleet
from timlcy._training.options import Options

if TYPE_CHECKING:
    from timlcy._training.caffe_solver import Solver

# The longest side that is kept as it is, and the size that larger photos are given.
_SIDES = {"lenet": (64, 64), "cifar10_quick": (64, 64)}
_USUAL_SIDES = 256, 224
_SAMPLED_VALUES = 2**20


class Setup:
    """Making one opens the model and the data. `fit_to` then completes the model."""

    solver: Solver | None = None
    _lacks_mean = False  # Whether the data's mean must stand in for a Caffe net's missing file.

    def __init__(
        self, model: PathLike | Network, data: PathLike | OpenedData, options: Options
    ) -> None:
        self._options, self._name = options, "" if isinstance(model, Network) else as_path(model)
        self._source = data
        self._is_built_in = bool(self._name) and _built_in.is_built_in(self._name, options.opening)
        self.model = self._opened(model)  # This opens the data too, if it needs the images' size.
        if not self._is_built_in:
            self.data = self._read(declared_task(self.model), self.model.ignore_label)
        self.data.check_trainable()

    @cached_property
    def data(self) -> Data:
        return self._read(None, None)

    def _read(self, task: str | None, ignored: int | None) -> Data:
        """Open the data as a model with this task and this ignored label reads it."""
        options = self._options
        data = options.read_data(self._source, task=options.task or task, ignore_label=ignored)
        options.ranks.share_classes(data)
        return data

    def _opened(self, model: PathLike | Network) -> Model:
        options = self._options
        if isinstance(model, Network):
            return open_model(copied_model(model), **options.opening)
        if self._is_built_in:
            shape = tuple(options.input_shape or self._input_shape())
            built = _built_in.built(self._name, shape, len(self.data.classes))
            built.untrained = True
            return built
        if _formats.is_prototxt(self._name):
            return self._from_caffe()
        try:
            return open_model(model, **options.opening)
        except ArgumentError:  # A file that leaves its input's size open takes the data's.
            if options.input_shape:
                raise
        opening: dict[str, Any] = options.opening | {"input_shape": self._input_shape()}
        return open_model(model, **opening)

    def _from_caffe(self) -> Model:
        # Other jobs are spared the time and the memory of importing Caffe's reader.
        from timlcy._formats import caffe
        from timlcy._formats.caffe.importer import has_mean_by_channel
        from timlcy._training.caffe_solver import read_solver

        options, given = self._options, self._options.preprocessing
        shape = checks.integers("input_shape", options.input_shape) if options.input_shape else None
        supplies: dict[str, Any] = {"constants": options.constants, "data_shape": self._input_shape}
        source, missing = (self._name, options.weights, shape), list[str]()
        if caffe.is_solver(self._name):
            self.solver = read_solver(*source, **supplies, on_missing_mean=missing.append)
        model = self.solver.model if self.solver else caffe.read(*source, **supplies)
        if options.task:
            model.set_task(options.task)
        crop, (channels, *size) = model.input.crop, model.input.shape or (1,)
        if crop and 2 * max(crop) < min(size) and not options.input_shape:
            log.warning(
                "crop_size %d cuts a small window from images of %dx%d. To shrink them first, as "
                "Caffe's convert_imageset can, pass --resize.",
                crop[0],
                *size,
            )
        if given["preprocess"] is not None or given["mean"] is not None:
            return model
        if missing:
            log.warning("%s was not found, so the data's own mean is used", missing[0])
        self._lacks_mean = bool(missing)
        is_rgb = channels == 3 and not (given["bgr"] or model.preprocessing.get("bgr"))
        if is_rgb and has_mean_by_channel(model):
            log.warning(
                "The net's mean is taken as red, green, blue. If it is for a database made by "
                "Caffe's convert_imageset, which puts blue first, pass --bgr."
            )
        return model

    def _input_shape(self, window: int = 0) -> Shape:
        """The size that suits the data. `window` is the side of a crop that the model takes."""
        data, given = self.data, self._options.preprocessing
        if len(data.shape) != 3:
            return data.shape
        channels, rows, columns = data.shape
        if size := given["crop"] or given["resize"]:
            return (channels, *checks.pair("the size", size))
        images = data.main.images
        if not isinstance(images, list):
            with_alpha = images.dtype == np.uint8 and images.shape[3:] == (4,) == (channels,)
            channels = 3 if with_alpha else channels
        if window or not isinstance(images, list):
            return (channels, max(rows, window), max(columns, window))
        if longest := objective_class(data.main.task).longest_side:
            shrink = min(longest / max(rows, columns), 1)
            return (channels, max(round(rows * shrink), 1), max(round(columns * shrink), 1))
        longest, side = _SIDES.get(self._name, _USUAL_SIDES)
        return data.shape if max(rows, columns) <= longest else (channels, side, side)

    def fit_to(self, data: Data) -> Model:
        """The model with the preprocessing and the class names for this split of the data."""
        model, options, given = self.model, self._options, self._options.preprocessing
        model.ignore_label = data.main.ignore_label
        is_unscaled = model.untrained and (self._is_built_in or recipes.is_raw(model))
        model = open_model(model, **given)
        data.record_levels(model)
        if self._lacks_mean:  # Only now are the size and the channel order of its images settled.
            mean = _sample(model, data).mean(0, np.float64)
            mean = mean_over_boards(options.ranks.total, mean, len(data.train))
            model = recipes.with_scaling(model, mean, None)
        has_scaling = any(given[name] is not None for name in ("preprocess", "mean", "std"))
        if is_unscaled and not self.solver and not has_scaling:
            model = _centred(model, data, options.ranks)
        objective_for(model, data.train)  # Refuses labels of a kind that the model does not give.
        if model.untrained and not model.classes and not data.main.classes.numbered:
            _check_width(model, data, self._name)
        if options.classes is not None:
            name_classes(model, data.classes, options.classes)
        if self.solver:
            self.solver.fix_parameters(model)
        return model


def _check_width(model: Model, data: Data, name: str) -> None:
    """Refuse a definition with another number of classes. It cannot be fine-tuned, only edited."""
    width, count = model.class_count(model.scored_output()), len(data.classes)
    if width != count and not all(map(str.isdecimal, data.classes)):
        raise DataError(
            f"{data.main.source} has {count} classes, but the net of {name} has {width}. "
            f"Set its last num_output to {count}."
        )


def _sample(model: Model, data: Data) -> Array:
    """Some training images from all over the set, as the model is given them."""
    samples = data.train.unlabelled()
    count = min(len(samples), max(_SAMPLED_VALUES // math.prod(model.input.shape), 16))
    x = DatasetFeed(model, samples).batch(np.arange(count) * (len(samples) // count), None).x
    if not len(x):
        raise DataError(f"the images of {samples.source} are damaged")
    return np.asarray(x)


def _centred(model: Model, data: Data, fleet: Fleet) -> Model:
    """The model with a mean and a scale that bring the data's values to a range of 1 about 0."""
    x = _sample(model, data)
    if not np.isfinite(x).all():
        raise DataError(
            f"{data.train.source} holds values that are not finite; remove those samples"
        )
    mean = mean_over_boards(fleet.total, np.asarray(x.mean(dtype=np.float64)), len(data.train))
    ends = [0, 255] if x.dtype == np.uint8 else [float(x.min()), float(x.max())]
    spread = float(np.ptp(fleet.gather("the range of the pixels", ends)))
    # A short number is the same on every CPU, where a checkpoint may be resumed.
    return recipes.with_scaling(model, float(f"{mean:.3g}"), 1 / (spread or 1))
