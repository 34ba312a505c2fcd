"""Records in a model how the user says that its pictures are prepared."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlcy._data.images.preprocessing import Layout, input_layout
from timlcy._model import pixels
from timlcy._model.detectors import Detector
from timlcy._model.model import Model
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, ShapeError
from timlcy._support.files import PathLike
from timlcy.layers import Input

Colours = float | Sequence[float]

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
    """A model with these options. Each replaces its part of the recipe, or of the model's own."""
    if not bgr and all(option is None for option in (preprocess, mean, std, resize, crop)):
        return model
    layout = input_layout(model) or Layout(model.input._channels, (1, 1), False)
    if any(option is not None for option in (preprocess, mean, std)):
        model = _scaled_by_user(model)
    if preprocess is not None and checks.choice("preprocess", preprocess, pixels.RECIPES) == "raw":
        model, preprocess = _unscaled(model), None
    settings = dict(model.preprocessing)
    if preprocess is not None:
        means, deviations, first_blue = pixels.RECIPES[preprocess]
        grey = layout.channels == 1
        mean = (float(np.mean(means)) if grey else means) if mean is None else mean
        std = (float(np.mean(deviations)) if grey else deviations) if std is None else std
        settings = _without(settings, "mean", "std", "bgr", "resize", "crop")
        settings["bgr"] = first_blue
        if resize is None and _gives_one_class(model):
            side = min(checks.pair("crop", crop or layout.size))
            settings |= {"resize": round(side * _RESIZE_PER_CROP), "crop": list(layout.size)}
    if bgr and not settings.get("bgr"):
        settings |= {key: settings[key][::-1] for key in ("mean", "std") if key in settings}
        settings["bgr"] = True
    if resize is not None or crop is not None:
        settings = _without(settings, *_LETTERBOX)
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


def _scaled_by_user(model: Model) -> Model:
    """A copy whose scaling the user is about to give. What was only inferred of it is dropped."""
    changed = copy.copy(model)
    changed.scaling_basis = "user"
    if model.scaling_basis in pixels.INFERRED:
        changed.preprocessing = _without(model.preprocessing, "mean", "std", "bgr")
    return changed


def _unscaled(model: Model) -> Model:
    """The model, taking the pixels as they are. An input of int8 takes them less 128."""
    settings = _without(model.preprocessing, "mean", "std")
    if model.input._integers:
        settings |= pixels.byte_scaling(model)
    elif model.input.scale != (1,) or model.graph.input.parameters:
        model = with_scaling(model, 0, 1)
    model.preprocessing = settings
    return model


def _without(settings: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}


def _with_integer_input(
    model: Model, settings: dict[str, Any], mean: Colours | PathLike | None, std: Colours | None
) -> Model:
    """Record the mean and std as a step before `predict`, which goes on taking the file's bytes."""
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
    """Whether a centre crop suits the model. A detector or a segmenter must see the edges too."""
    return not Detector.of(model) and any(not output.size for output in model.outputs)


def with_scaling(model: Model, mean: ArrayLike | None, scale: ArrayLike | None) -> Model:
    """A model whose Input layer has this mean and scale, in its channel order. None keeps one."""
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
    """Read Caffe's mean file, which is in the model's channel order already."""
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
