"""The model that `train` starts from, fitted to the data."""

from __future__ import annotations

import functools
import logging
from argparse import Namespace
from typing import TYPE_CHECKING

import numpy as np

from timlcy import _formats
from timlcy._cli import load_options
from timlcy._data.data import Data
from timlcy._data.feed import DatasetFeed
from timlcy._data.images import recipes
from timlcy._model.detectors import Detector
from timlcy._model.model import Model
from timlcy._opening import name_classes, open_model
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.types import Shape
from timlcy._training.fleet import joined
from timlcy._training.fleet.alone import Fleet

if TYPE_CHECKING:
    from timlcy._training.caffe_solver import Solver

# The longest side that is kept as it is, and the size that larger photos are given.
_SIDES = {"lenet": (64, 64), "cifar10_quick": (64, 64)}
_USUAL_SIDES = 256, 224
_LONGEST_MAP_SIDE = 480
_SAMPLED_VALUES = 2**20
_log = logging.getLogger("timlcy")


def model_and_data(options: Namespace) -> tuple[Model, Data, Solver | None]:
    data = load_options.data(options, seed=options.seed or 0)
    fleet = joined(options.fleet)
    fleet.share_classes(data)
    data.check_trainable()
    solver, lacks_mean = None, False
    if load_options.is_built_in(options):
        shape = options.input_shape or _input_shape(options, data)
        model = load_options.built_in(options.model, shape, len(data.classes))
        model.untrained = True
    elif _formats.is_prototxt(options.model):
        model, solver, lacks_mean = _from_caffe(options, data)
    else:
        model = _from_file(options, data)
    if data.train.task == "boxes" and not Detector.of(model):
        raise DataError(
            f"{data.main.source} has boxes, and {options.model} is no detector. "
            "`timlcy finetune` puts a detection head on a pretrained classifier."
        )
    task = load_options.declared_task(model)
    reads_otherwise = task in ("labels", "values") and task != data.train.task
    if reads_otherwise or (options.ignore_label is None and model.ignore_label is not None):
        data = load_options.data(options, model.ignore_label, options.seed or 0, task)
        fleet.share_classes(data)
    model.ignore_label = data.main.ignore_label
    unscaled = model.untrained and (load_options.is_built_in(options) or recipes.is_raw(model))
    model = open_model(model, **load_options.preprocessing(options))
    data.record_levels(model)
    if lacks_mean:  # Only now are the size and the channel order of its images settled.
        mean = fleet.mean_over_data(_sample(model, data).mean(0, np.float64), len(data.train))
        model = recipes.with_scaling(model, mean, None)
    if unscaled and not solver and (options.preprocess, options.mean, options.std) == (None,) * 3:
        model = _centred(model, data, fleet)
    if model.untrained and not model.classes and not data.main.classes.numbered:
        _check_width(model, data, options.model)
    if options.classes:
        name_classes(model, data.classes, options.classes)
    if data.train.task == "label_map" and model.ignore_label is None and "255" in data.classes[2:]:
        _log.warning(
            "255 counts as a class. If it marks unlabelled pixels, pass --ignore-label 255."
        )
    if solver:
        solver.fix_parameters(model)
    return model, data, solver


def _check_width(model: Model, data: Data, name: str) -> None:
    """A definition cannot be fine-tuned, so here the way out is to edit it."""
    width, count = model.class_count(model.scored_output()), len(data.classes)
    if width != count and not all(map(str.isdecimal, data.classes)):
        raise DataError(
            f"{data.main.source} has {count} classes, but the net of {name} has {width}. "
            f"Set its last num_output to {count}."
        )


def _from_caffe(options: Namespace, data: Data) -> tuple[Model, Solver | None, bool]:
    """The model, its solver, and whether the data's mean must stand in for a missing file."""
    from timlcy._formats import caffe
    from timlcy._formats.caffe.importer import has_mean_by_channel
    from timlcy._training.caffe_solver import read_solver

    source = options.model, options.weights, options.input_shape
    data_shape = functools.partial(_input_shape, options, data)
    solver, constants = None, dict(options.constant)
    missing: list[str] = []
    if caffe.is_solver(options.model):
        solver = read_solver(
            *source, constants=constants, data_shape=data_shape, on_missing_mean=missing.append
        )
        model = solver.model
    else:
        model = caffe.read(*source, constants=constants, data_shape=data_shape)
    if options.task:
        model.set_task(options.task)

    crop, (channels, *size) = model.input.crop, model.input.shape or (1,)
    if crop and 2 * max(crop) < min(size) and not options.input_shape:
        _log.warning(
            "crop_size %d cuts a small window from images of %dx%d. To shrink them first, as "
            "Caffe's convert_imageset can, pass --resize.",
            *(crop[0], *size),
        )
    if (options.preprocess, options.mean) != (None, None):
        return model, solver, False
    if missing:
        _log.warning("%s was not found, so the data's own mean is used", missing[0])
    is_rgb = channels == 3 and not (options.bgr or model.preprocessing.get("bgr"))
    if is_rgb and has_mean_by_channel(model):
        _log.warning(
            "The net's mean is taken as red, green, blue. If it is for a database made by "
            "Caffe's convert_imageset, which puts blue first, pass --bgr."
        )
    return model, solver, bool(missing)


def _from_file(options: Namespace, data: Data) -> Model:
    """A file that leaves its input's size open takes the data's."""
    read = functools.partial(load_options.read_model, options)
    try:
        return read(options.input_shape)
    except ArgumentError:
        if options.input_shape:
            raise
    return read(_input_shape(options, data))


def _input_shape(options: Namespace, data: Data, window: int = 0) -> Shape:
    """`window` is the side of a crop that the model itself takes from the images."""
    if len(data.shape) != 3:
        return data.shape
    channels, rows, columns = data.shape
    if options.crop or options.resize:
        return (channels, *checks.pair("the size", options.crop or options.resize))
    images = data.main.images
    if not isinstance(images, list):
        with_alpha = images.dtype == np.uint8 and images.shape[3:] == (4,) == (channels,)
        channels = 3 if with_alpha else channels
    if window or not isinstance(images, list):
        return (channels, max(rows, window), max(columns, window))
    if data.main.task == "label_map":
        shrink = min(_LONGEST_MAP_SIDE / max(rows, columns), 1)
        return (channels, max(round(rows * shrink), 1), max(round(columns * shrink), 1))
    longest, side = _SIDES.get(options.model, _USUAL_SIDES)
    return data.shape if max(rows, columns) <= longest else (channels, side, side)


def _sample(model: Model, data: Data) -> np.ndarray:
    """Some training images from all over the set, as the model is given them."""
    samples = data.train.unlabelled()
    count = min(len(samples), max(_SAMPLED_VALUES // int(np.prod(model.input.shape)), 16))
    feed = DatasetFeed(model, samples)
    x = feed.batch(np.arange(count) * (len(samples) // count), None).x
    if not len(x):
        raise DataError(f"the images of {samples.source} are damaged")
    return x


def _centred(model: Model, data: Data, fleet: Fleet) -> Model:
    x = _sample(model, data)
    if not np.isfinite(x).all():
        raise DataError(
            f"{data.train.source} holds values that are not finite; remove those samples"
        )
    # A short number is the same on every CPU, where a checkpoint may be resumed.
    mean = float(f"{fleet.mean_over_data(x.mean(dtype=np.float64), len(data.train)):.3g}")
    ends = [0, 255] if x.dtype == np.uint8 else [float(x.min()), float(x.max())]
    spread = float(np.ptp(fleet.gather("the range of the pixels", ends)))
    return recipes.with_scaling(model, mean, 1 / (spread or 1))
