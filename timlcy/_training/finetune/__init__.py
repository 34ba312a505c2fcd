"""Gives a pretrained model a new head for the user's data."""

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
from timlcy._training.finetune.stages import Finetuning
from timlcy._training.options import Options

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def finetune(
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
    unfreeze: int | str = 0,
    seed: int = 0,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: ProgressOption = False,
    stop: threading.Event | None = None,
    fleet: str | None = None,
) -> Network:
    """Make a level 3 network for the classes of `data`.

    Only the new head learns, unless `unfreeze` is a number of the convolution and linear layers
    before it, or "all".

    The options are those of `timlcy finetune`, and the result's `report` is what `--json`
    prints. A network that is given as `model` stays as it is.
    """
    options = Options.of(locals())
    with options.ranks.together():
        return Finetuning(model, data, options).run().net
