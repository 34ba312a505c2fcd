"""How a model takes its pixels: the usual recipes, and what its file or its training shows.

The numbers are in the model's `preprocessing` and its Input layer. Its `scaling_basis` says where
they came from. That is settled once, as the file is imported, and then saved with the model.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from timlcy._support.errors import ArgumentError

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._model.model import Model
    from timlcy._model.passes.stem import Stem
    from timlcy._primitives.quantization import Quantization
    from timlcy._support.types import Array

# Each basis, and how `inspect` describes it.
BASES = {
    "default": "",  # A network that was built from layers takes what its Input layer says.
    "user": "as it was given",
    "family": "as its family takes them",
    "metadata": "from the file's metadata",
    "type": "from the type of its input",
    "graph": "from the scaling at the start of its graph",
    "range": "from the range of its first quantising step",
    "pixel_arrays": "as it was trained",
    "unit_arrays": "divided by 255, as it was trained on values of 0 to 1",
    "other_arrays": "not known, as it was trained on values that are not pixels",
    "unknown": "not known, as the file does not show it; --data DIR finds it",
}
# These are read off the graph. Options replace them whole, and arrays of floats are not scaled.
INFERRED = ("graph", "range", "unit_arrays")
_CHOICES = (
    "--preprocess tf (-1 to 1, as MobileNets from TensorFlow and Teachable Machine's), "
    "--preprocess torch (PyTorch's ImageNet models), --preprocess caffe (BGR less ImageNet's "
    "mean), --std 255 (0 to 1), --preprocess raw (0 to 255 as they are), or your own --mean and "
    "--std"
)


class Recipe(NamedTuple):
    """The model takes (pixel - mean) / std. Both are given as R, G, B, or as one value for all."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False

    def settings(self) -> dict[str, Any]:
        """As a model's `preprocessing` holds it, in the model's channel order."""
        order = slice(None, None, -1 if self.bgr else 1)
        settings = {"mean": list(self.mean[order]), "std": list(self.std[order])}
        return {} if self == RAW else settings | ({"bgr": True} if self.bgr else {})

    def extent(self) -> tuple[float, float]:
        """The least and the largest value that any pixel becomes."""
        ends = (np.array([[0], [255]]) - self.mean) / self.std
        return float(ends.min()), float(ends.max())


RAW, UNIT = Recipe((0,), (1,)), Recipe((0,), (255,))
TF = Recipe((127.5,), (127.5,))
TORCH = Recipe((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
CAFFE = Recipe((123, 117, 104), (1, 1, 1), bgr=True)
RECIPES = {"torch": TORCH, "caffe": CAFFE, "tf": TF, "raw": RAW}  # By their names in the options.
_BY_RANGE = (RAW, UNIT, TF, TORCH, CAFFE, Recipe((128,), (1,)), Recipe((127.5,), (255,)))
# Calibration images may lack the darkest and the brightest pixels. This share of a recipe's range
# may be missing at each end. Rounding and symmetric grids add a little.
_MOST_MISSING, _MOST_BEYOND = 0.2, 0.02
_LARGEST_NORMALISED = 16  # Normalised values stay below this, and pixels reach above it.
_LARGEST_UNIT = 1.5  # Augmentation may brighten values of 0 to 1.


def is_unknown(model: Model) -> bool:
    return model.scaling_basis in ("unknown", "other_arrays")


def require_known(model: Model) -> None:
    """Refuse to give pictures to a model whose scaling is not known, as it would answer wrongly."""
    if model.scaling_basis == "unknown":
        raise ArgumentError(
            "this model's file does not show how it takes its pixels, and a wrong guess gives "
            f"confident nonsense. Pass one of: {_CHOICES}. For a detector, --detector says it. "
            "`timlcy inspect MODEL --data DIR` finds the right one from labelled photos. In "
            "Python, timlcy.load takes the same options, as in preprocess='tf'."
        )
    if model.scaling_basis == "other_arrays":
        raise ArgumentError(
            "this model was trained on arrays that are neither pixels of 0 to 255 nor of 0 to 1, "
            "so it is not known how a picture becomes one. Give such arrays to Network.predict, or "
            "open the saved model with the --mean and --std (mean=, std=) that made them."
        )


def settle(model: Model, dtype: np.dtype[Any]) -> None:
    """Record what an imported graph shows of its scaling. `dtype` is that of the file's input."""
    basis, recipe = _shown(model, dtype)
    model.scaling_basis = basis
    model.preprocessing |= recipe.settings() if recipe else {}
    if model.input._integers and len(model.input.shape) > 1:
        keeps_recipe = recipe and basis == "range" and not _gives_bytes(model)
        model.preprocessing = model.preprocessing if keeps_recipe else byte_scaling(model)


def take_normalisation(model: Model, mean: list[float], std: list[float]) -> None:
    """Record the mean and the std that a file's metadata names, in the model's channel order."""
    model.preprocessing |= {"mean": mean, "std": std}
    model.scaling_basis = "metadata"
    # Google's runtimes copy the pixels into a uint8 input, whatever the metadata says.
    if model.input._integers == "uint8" and not _gives_bytes(model):
        model.preprocessing |= byte_scaling(model)
        model.scaling_basis = "type"


def byte_scaling(model: Model) -> dict[str, list[float]]:
    """The mean and the std by which uint8 takes the pixels, and int8 the pixels less 128."""
    grid = model.graph.input.quantization
    assert grid
    return {"mean": [grid.zero_point + 128], "std": [float(f"{1 / grid.scale:.6g}")]}


def _gives_bytes(model: Model) -> bool:
    """Whether the recorded mean and std come to `byte_scaling`, within a step."""
    grid, settings = model.graph.input.quantization, model.preprocessing
    assert grid
    with np.errstate(all="ignore"):
        ends = (np.array([[0], [255]]) - settings.get("mean", 0)) / settings.get("std", 1)
    return np.allclose(ends, grid.real(np.array([[-128], [127]])), 0, 1.01 * grid.scale)


def note_training_batch(model: Model, x: Array) -> None:
    """Record which scale a network's training arrays have, so that pictures get the same."""
    if model.scaling_basis not in ("default", "unit_arrays") or _is_made_for_pixels(model):
        return
    low, high = x.min(initial=0), x.max(initial=0)
    if x.dtype == np.uint8 or (low >= 0 and high > _LARGEST_NORMALISED):
        model.scaling_basis = "pixel_arrays"
    elif low < 0 or high > _LARGEST_UNIT:
        model.scaling_basis = "other_arrays"
    elif high > 0:
        model.scaling_basis = "unit_arrays"


def _is_made_for_pixels(model: Model) -> bool:
    """Whether its own mean or scale is one that only pixels of 0 to 255 call for."""
    if model.input._integers or model.preprocessing.keys() & {"mean", "std"}:
        return True
    name = model.graph.input.parameters.get("mean")
    shrinks = max(model.input.scale) < 1 / _LARGEST_NORMALISED
    return shrinks or bool(name and model.store[name].read().max() > _LARGEST_NORMALISED)


def _shown(model: Model, dtype: np.dtype[Any]) -> tuple[str, Recipe | None]:
    if dtype.kind in "iu" and not (dtype.itemsize < 4 and dtype.kind == "i"):
        return "type", RAW
    if dtype == np.int8 and not model.input._integers:
        return "type", Recipe((128,), (1,))
    from timlcy._model.passes.stem import stem_of

    stem = stem_of(model.graph, model.store, model.input)
    if not model.input._integers and (recipe := _by_scaling(stem)):
        return "graph", recipe
    if stem.grid and (recipe := _by_range(stem.grid, model.graph, model.input._channels)):
        return "range", recipe
    if model.input._integers:
        return "type", RAW  # Its 256 values span what the pixels became, whatever that was.
    return "unknown", None


def _by_scaling(stem: Stem) -> Recipe | None:
    """The scale of the values for which the graph's own normalisation was made."""
    centre, spread = stem.centre, stem.spread
    if centre is None or spread is None:
        return None

    def within(values: Array, low: float, high: float) -> bool:
        return bool(low <= values.min() and values.max() <= high)

    divides_pixels = within(centre, -1, 255) and spread.min() > 100
    if divides_pixels or (within(centre, _LARGEST_NORMALISED, 240) and spread.min() > 0.99):
        recipe = RAW
    elif (
        (within(centre, 0.1, 0.7) and spread.max() < 0.6)
        or (within(centre, 0.4, 0.55) and within(spread, 0.99, 1.01))
        or (within(centre, 0, 0.7) and within(255 * spread, 0.99, 1.01))
    ):
        recipe = UNIT
    else:
        return None
    return recipe._replace(bgr=is_imagenet_bgr(centre * recipe.std))


def is_imagenet_bgr(mean: Array) -> bool:
    """Whether these are ImageNet's mean colours with blue first. Its photos have least of blue."""
    return len(mean) == 3 and np.allclose(mean, CAFFE.mean[::-1], 0, 3)


def _by_range(grid: Quantization, graph: Graph, channels: int) -> Recipe | None:
    """The recipe whose values the grid was calibrated on."""
    ends = grid.real(np.array([-128, 127]))
    # A symmetric quantiser gives 0 to 1 the same grid as -1 to 1.
    is_symmetric = not any(
        node.quantization and node.quantization.zero_point for node in graph.nodes.values()
    )
    misses = {}
    for recipe in _BY_RANGE:
        low, high = recipe.extent()
        low, high = (-max(-low, high), max(-low, high)) if is_symmetric else (low, high)
        missing = np.array([ends[0] - low, high - ends[1]]) / (high - low)
        fits = missing.min() > -_MOST_BEYOND and missing.max() < _MOST_MISSING
        if fits and len(recipe.mean) in (1, channels):
            misses[recipe] = round(float(np.abs(missing).sum()), 3)
    best = [recipe for recipe, miss in misses.items() if miss == min(misses.values())]
    if not best and channels == 1 and ends[0] < 0 and not is_symmetric:
        # Grey images are normalised in many ways, but each takes black and white to the two ends.
        return Recipe((grid.zero_point + 128,), (1 / grid.scale,))
    return best[0] if len(best) == 1 else None
