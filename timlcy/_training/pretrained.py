"""Opens the model from which fine-tuning or teaching starts."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlcy import _built_in
from timlcy._data.images.preprocessing import input_layout
from timlcy._model.model import Model
from timlcy._network import Network, copied_model
from timlcy._opening import open_model
from timlcy._support.errors import ArgumentError
from timlcy._support.files import PathLike
from timlcy._training.options import Options

_LEAST_USUAL_CROP = 0.8  # Of the short side. ImageNet's recipes keep from 0.875 to all of it.


def opened(model: PathLike | Network, options: Options, verb: str, **changes: Any) -> Model:
    """A file's model, or a copy of a network's. One that has no weights is refused.

    `changes` replace some of the options by which it is opened.
    """
    _built_in.refuse(model)
    source = copied_model(model) if isinstance(model, Network) else model
    source = open_model(source, **options.opening | changes, **options.preprocessing)
    if source.untrained:
        raise ArgumentError(
            f"this model is a definition without weights, so there is nothing to {verb}. "
            "Give its .caffemodel as the weights, or use `timlcy train`."
        )
    if options.memory_limit is not None:
        source.store.spill()  # Else each stage would have to count the others' weights.
    return source


def use_whole_frame(model: Model, options: Options) -> None:
    """Drop a recipe's centre crop, so that the model sees the sides of a wide frame too.

    A crop stays if the user asks for it now, or if it is so tight that someone chose it.
    """
    settings, layout = model.preprocessing, input_layout(model)
    resize, given = settings.get("resize"), options.preprocessing
    if not (layout and resize) or given["resize"] is not None or given["crop"] is not None:
        return
    crop = settings.get("crop", layout.size)
    if np.min(crop) >= _LEAST_USUAL_CROP * np.min(resize):
        model.preprocessing = {k: v for k, v in settings.items() if k not in ("resize", "crop")}
