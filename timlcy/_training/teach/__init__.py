"""Adds classes and corrections to a model, in one pass and without the earlier images."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from timlcy._data.images import recipes
from timlcy._data.public import OpenedData
from timlcy._network import Network
from timlcy._support.files import PathLike
from timlcy._support.progress import ProgressOption
from timlcy._training.options import Options
from timlcy._training.teach.lesson import Lesson

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def teach(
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
    forget: bool = False,
    false_alarms: float | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: ProgressOption = False,
    stop: threading.Event | None = None,
    fleet: str | None = None,
) -> Network:
    """Make a level 3 network that knows `data`, and all that `model` was taught before.

    The options are those of `timlcy teach`, and the result's `report` is what `--json`
    prints. A network that is given as `model` stays as it is.
    """
    options = Options.of(locals())
    with options.ranks.together():
        return Lesson(model, data, options).run()
