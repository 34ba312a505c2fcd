"""Recording in a model how its images are prepared, and what its classes are called."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlcy._data.images.preprocessing import Layout, input_layout
from timlcy._model.detectors import Detector
from timlcy._model.model import Model
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, ShapeError
from timlcy._support.files import PathLike
from timlcy.layers import Input

Colours = float | Sequence[float]

# Mean and standard deviation as R, G, B, and whether the model takes B first.
RECIPES = {
    "torch": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), False),
    "caffe": ((123, 117, 104), (1, 1, 1), True),
    "tf": ((127.5, 127.5, 127.5), (127.5, 127.5, 127.5), False),
}
_RESIZE_PER_CROP = 256 / 224
_LETTERBOX = ("fit", "pad")


def with_preprocessing(
    model: Model,
    *,
    preprocess: str | None = None,
    mean: Colours | PathLike | None = None,
    std: Colours | None = None,
    bgr: bool = False,
    resize: int | tuple[int, int] | None = None,
    crop: int | tuple[int, int] | None = None,
) -> Model:
    """What is given replaces the recipe's part, or else what the model had."""
    if not bgr and all(option is None for option in (preprocess, mean, std, resize, crop)):
        return model
    layout = input_layout(model) or Layout(model.input._channels, (1, 1), False)
    settings = dict(model.preprocessing)
    if preprocess is not None:
        means, deviations, first_blue = RECIPES[checks.choice("preprocess", preprocess, RECIPES)]
        grey = layout.channels == 1
        mean = (float(np.mean(means)) if grey else means) if mean is None else mean
        std = (float(np.mean(deviations)) if grey else deviations) if std is None else std
        settings = {key: settings[key] for key in _LETTERBOX if key in settings}
        settings["bgr"] = first_blue
        if resize is None and _gives_one_class(model):
            side = min(checks.pair("crop", crop or layout.size))
            settings |= {"resize": round(side * _RESIZE_PER_CROP), "crop": list(layout.size)}
    if bgr and not settings.get("bgr"):
        settings |= {key: settings[key][::-1] for key in ("mean", "std") if key in settings}
        settings["bgr"] = True
    if resize is not None or crop is not None:
        settings = {key: value for key, value in settings.items() if key not in _LETTERBOX}
    if resize is not None:
        sides = list(checks.pair("resize", resize))
        settings["resize"] = sides if isinstance(resize, Sequence) else sides[0]
    if crop is not None:
        settings["crop"] = list(checks.pair("crop", crop))
    order = slice(None, None, -1 if settings.get("bgr") else 1)
    if model.input._integers:
        return _with_integer_input(model, settings, mean, std)
    if (mean is not None or std is not None) and settings.keys() & {"mean", "std"}:
        # The Input layer comes after these, so it must take over both.
        usual_std = np.resize(settings.pop("std", 1), layout.channels)
        model = with_scaling(
            model, np.resize(settings.pop("mean", 0), layout.channels), 1 / usual_std
        )
    if isinstance(mean, str | os.PathLike):
        model = with_scaling(model, _mean_image(mean, layout), None)
    elif mean is not None:
        model = with_scaling(model, _colours("mean", mean, layout.channels)[order], None)
    scale = None if std is None else 1 / _colours("std", std, layout.channels)[order]
    model = with_scaling(model, None, scale)
    model.preprocessing = settings
    return model


def _with_integer_input(
    model: Model, settings: dict[str, Any], mean: Colours | PathLike | None, std: Colours | None
) -> Model:
    """`predict` goes on taking the file's own bytes, so pixels are normalised before it."""
    if isinstance(mean, str | os.PathLike):
        raise ArgumentError("a model with an input of integers takes no mean file. Give R,G,B.")
    for key, given in (("mean", mean), ("std", std)):
        if given is not None:
            values = _colours(key, given, model.input._channels).tolist()
            settings[key] = values[::-1] if settings.get("bgr") else values
    model = model.with_graph(model.graph)
    model.preprocessing = settings
    return model


def _gives_one_class(model: Model) -> bool:
    """A centre crop suits a classifier, but a detector or a segmenter must see the edges too."""
    return not Detector.of(model) and any(not output.size for output in model.outputs)


def with_scaling(model: Model, mean: ArrayLike | None, scale: ArrayLike | None) -> Model:
    """The Input layer takes these, in the model's own channel order. None keeps what it had."""
    old, layout = model.input, input_layout(model)
    if mean is None and (name := model.graph.input.parameters.get("mean")):
        mean = model.store[name].read()
    scales = np.ravel(old.scale if scale is None else scale).tolist()
    layer = Input(
        old.shape,
        mean,
        scales[0] if len(set(scales)) == 1 else scales,
        crop=old.crop,
        mirror=old.mirror,
        channels_last=layout.channels_last if layout else old.channels_last,
    )
    layer._batch, layer._integers = old._batch, old._integers
    return model.with_input(layer)


def _colours(what: str, given: Any, channels: int) -> NDArray[np.float64]:
    values = checks.real_array(what, given).astype(np.float64).ravel()
    shown = ",".join(f"{value:g}" for value in values)
    if len(values) not in (1, channels) and len(set(values.tolist())) != 1:
        raise ArgumentError(
            f"the {what} must be one value or one for each of the model's {channels} channel(s), "
            f"got {shown}"
        )
    if not np.isfinite(values).all() or (what == "std" and values.min() <= 0):
        raise ArgumentError(f"the {what} must be finite, and a std above 0; got {shown}")
    if 0 < values.max() < 1 and values.min() >= 0:
        scaled = ",".join(f"{value * 255:g}" for value in values)
        raise ArgumentError(
            f"the {what} {shown} is on the 0..1 scale, but pixels are 0..255 here. Multiply the "
            f"mean and the std by 255 (--{what} {scaled}), or use --preprocess torch."
        )
    return values if len(values) == channels else values[:1]


def _mean_image(path: PathLike, layout: Layout) -> NDArray[Any]:
    """Caffe's mean file, which is in the model's channel order already."""
    from timlcy._formats.caffe import read_mean

    image = read_mean(path)
    if image.size == layout.channels:
        return image.ravel()
    spare = [have - need for have, need in zip(image.shape[-2:], layout.size)]
    if math.prod(image.shape[:-2]) != layout.channels or min(spare) < 0:
        raise ShapeError(
            f"{path} holds a mean of shape {image.shape}, but the model takes "
            f"{layout.channels} channel(s) of {layout.size}. Give the mean as R,G,B."
        )
    rows, columns = (slice(room // 2, room // 2 + need) for room, need in zip(spare, layout.size))
    image = image.reshape(-1, *image.shape[-2:])[:, rows, columns]
    return image.transpose(1, 2, 0) if layout.channels_last else image


def is_raw(model: Model) -> bool:
    """Whether the model would be given pixels of 0..255 as they are."""
    return (
        not model.preprocessing and model.input.scale == (1,) and not model.graph.input.parameters
    )


def name_classes(model: Model, names: list[str], source: object) -> None:
    count = model.class_count(model.scored_output())
    if detector := Detector.of(model):
        background = detector.reading.first_class  # A list may name it or not.
        names = ["background"] * background + names if len(names) == count - background else names
    if len(names) != count:
        raise ArgumentError(
            f"{source} lists {len(names)} classes, from {names[0]!r} to {names[-1]!r}, but the "
            f"model has {count}. List each once, one a line, with no heading."
        )
    model.classes = names
