"""Trains a built-in model, a model file or a Caffe solver."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from timlcy._data.data import HELD_OUT
from timlcy._data.images import recipes
from timlcy._data.public import OpenedData
from timlcy._network import Network
from timlcy._support.files import PathLike
from timlcy._support.progress import ProgressOption
from timlcy._training.epochs import Callback
from timlcy._training.options import Options
from timlcy._training.train.training import Training

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def train(
    model: PathLike | Network,
    data: PathLike | OpenedData,
    *,
    weights: PathLike | None = None,
    input_shape: Sequence[int] | None = None,
    task: str | None = None,
    detector: str | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    preprocess: str | None = None,
    mean: recipes.Colours | PathLike | None = None,
    std: recipes.Colours | None = None,
    bgr: bool = False,
    resize: int | tuple[int, int] | None = None,
    crop: int | tuple[int, int] | None = None,
    classes: PathLike | Sequence[str] | None = None,
    ignore_label: int | None = None,
    hold_out: float = HELD_OUT,
    epochs: int | None = None,
    rate: float | None = None,
    batch_size: int | None = None,
    augment: bool | str | Iterable[str] = (),
    balance: bool = False,
    callbacks: Iterable[Callback] = (),
    checkpoint: PathLike | None = None,
    checkpoint_every: float = 60,
    optimizer: str | None = None,
    weight_decay: float | None = None,
    clip_norm: float | None = None,
    freeze: Iterable[str] = (),
    seed: int | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: ProgressOption = False,
    stop: threading.Event | None = None,
    fleet: str | None = None,
) -> Network:
    """Train `model`, which may be the name of a built-in one, and return it at level 1.

    The options are those of `timlcy train`, and the result's `report` is what `--json`
    prints. A network that is given as `model` stays as it is.
    """
    options = Options.of(locals())
    with options.ranks.together():
        return Training(model, data, options).run().net
