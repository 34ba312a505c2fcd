"""Finds how a model takes its pixels, by scoring each usual recipe on some labelled photos."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data.images.preprocessing import input_layout
from timlcy._data.images.recipes import with_preprocessing
from timlcy._model import class_names, pixels
from timlcy._network import batched_network
from timlcy._support.errors import DataError, DivergedError
from timlcy._support.progress import progress_bar

if TYPE_CHECKING:
    from timlcy._data.data import Data
    from timlcy._data.dataset import Dataset
    from timlcy._model.model import Model

_RECORDED = "no options"  # The model as it is, where it knows its scaling.
_PHOTOS, _VALUES = 64, 2**20  # So many photos are scored, or more while they hold so many values.
_CHANCE = 0.05  # A difference in accuracy that so few photos do not show to be real.
# Each recipe, by the options that give it.
_RECIPES = {f"--preprocess {name}": recipe for name, recipe in pixels.RECIPES.items()}
_RECIPES["--std 255"] = pixels.UNIT
_IN_COLOUR = {
    f"{options} --bgr": recipe._replace(bgr=True)
    for options, recipe in _RECIPES.items()
    if not recipe.bgr
} | {"--mean 123,117,104": pixels.CAFFE._replace(bgr=False)}


def compare(model: Model, data: Data, **resources: Any) -> dict[str, Any]:
    """Each recipe's score, best first. `best` is None if none beats always giving one answer."""
    samples = data.to_evaluate
    count = min(len(samples), max(_PHOTOS, _VALUES // math.prod(model.input.shape)))
    samples = samples.subset(samples.picks[np.arange(count) * len(samples) // count])
    report = _compared(model, samples, resources)
    if not report["best"] and (shifted := _with_background_first(model, data)):
        again = _compared(shifted, samples, resources)
        return again | {"background_first": True} if again["best"] else report
    return report


def _compared(model: Model, samples: Dataset, resources: dict[str, Any]) -> dict[str, Any]:
    layout = input_layout(model)
    is_colour = bool(layout and layout.channels == 3)
    recipes: dict[str, pixels.Recipe | None] = {**_RECIPES, **(_IN_COLOUR if is_colour else {})}
    if not pixels.is_unknown(model):
        recipes[_RECORDED] = None
    scores: list[dict[str, Any]] = []
    baseline = 0.0
    with progress_bar("trying recipes", len(recipes), shown=True) as advance:
        for done, (options, recipe) in enumerate(recipes.items(), 1):
            net = batched_network(
                _taking(model, recipe, is_colour) if recipe else model, **resources
            )
            try:
                result = net.evaluate(samples)
            except DivergedError:  # Pixels on the wrong scale may overflow.
                continue
            if result.accuracy is None:
                raise DataError("recipes are compared by accuracy, so give photos with classes")
            scores.append({"options": options, "accuracy": result.accuracy, "loss": result.loss})
            baseline = result.baseline or 0
            advance(done)
    # Near recipes differ by a photo or two, which is chance. Among those the loss says more.
    near = max((score["accuracy"] for score in scores), default=0) - _CHANCE
    scores.sort(
        key=lambda s: (-min(s["accuracy"], near), float(f"{s['loss']:.4g}"), -s["accuracy"])
    )
    best = scores[0]["options"] if scores and scores[0]["accuracy"] > baseline + _CHANCE else None
    return {"count": len(samples), "scores": scores, "best": best, "background_first": False}


def _taking(model: Model, recipe: pixels.Recipe, is_colour: bool) -> Model:
    """The model with this recipe's colours. Its framing stays, so that only they are compared."""
    plain = copy.copy(model)
    plain.preprocessing = {k: v for k, v in model.preprocessing.items() if k != "bgr"}
    mean, std = (values if is_colour else float(np.mean(values)) for values in recipe[:2])
    return with_preprocessing(plain, mean=mean, std=std, bgr=recipe.bgr and is_colour)


def _with_background_first(model: Model, data: Data) -> Model | None:
    """The model with a background as its class 0, if it has ImageNet's classes and one more."""
    count = model.class_count(model.scored_output())
    numbers = data.classes if len(data.classes) == count - 1 else map(str, range(count - 1))
    if model.classes or not (names := class_names.fitted(list(numbers), count)):
        return None
    shifted = model.with_graph(model.graph)
    shifted.classes = names
    return shifted
