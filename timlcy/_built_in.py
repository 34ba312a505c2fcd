"""The built-in models, where a job or a command is given one's name in place of a file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from timlcy import _formats, models
from timlcy._model.from_layers import model_of
from timlcy._model.model import Model
from timlcy._support.errors import ArgumentError
from timlcy._support.types import Shape


def is_built_in(name: str, options: Mapping[str, Any]) -> bool:
    """Whether this is a built-in model's name. `options` are those of `open_model`."""
    if name in models.NAMES:
        if options["weights"]:
            raise ArgumentError(f"{name} is built in; --weights goes with a .prototxt")
        if options["task"] or options["detector"] or options["constants"]:
            raise ArgumentError(
                f"{name} is built in; --task, --detector and --constant go with a file"
            )
        return True
    if not (os.path.splitext(name)[1] or os.path.isfile(name) or _formats.is_from_hub(name)):
        raise ArgumentError(f"{name} is no model file, nor one of {', '.join(models.NAMES)}")
    return False


def built(name: str, shape: Shape, classes: int) -> Model:
    if len(shape) == 3 and shape[2] in (1, 3) and shape[0] > 4:
        raise ArgumentError(
            f"{name} takes its channels first; for this size, pass "
            f"--input-shape {shape[2]},{shape[0]},{shape[1]}"
        )
    return model_of(models.build(name, shape, classes))


def refuse(model: object) -> None:
    """Refuse a built-in model's name where trained weights are needed."""
    if isinstance(model, str) and model in models.NAMES:
        raise ArgumentError(
            f"the built-in {model} has no trained weights. Give a model file, "
            f"or make one with `timlcy train {model}`."
        )
