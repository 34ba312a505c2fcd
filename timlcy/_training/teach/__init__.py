"""New classes and corrections, learnt in one pass and without the earlier images."""

from __future__ import annotations

from collections.abc import Sequence

from timlcy._data.data import Data
from timlcy._data.images import recipes
from timlcy._data.public import OpenedData, unwrapped
from timlcy._network import Network
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support.files import PathLike
from timlcy._training import pretrained
from timlcy._training.fleet import joined
from timlcy._training.teach.in_fleet import lesson_for
from timlcy._training.teach.lesson import open_lesson


@explaining_no_memory("teaching")
def teach(
    model: PathLike | Network,
    data: PathLike | OpenedData,
    *,
    weights: PathLike | None = None,
    input_shape: Sequence[int] | None = None,
    preprocess: str | None = None,
    mean: recipes.Colours | PathLike | None = None,
    std: recipes.Colours | None = None,
    bgr: bool = False,
    resize: int | tuple[int, int] | None = None,
    crop: int | tuple[int, int] | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool = False,
    fleet: str | None = None,
) -> Network:
    """A new level 3 network that knows `data`, and all that `model` was taught before.

    The options are `timlcy teach`'s. A network that is given as `model` stays as it is.
    """
    ranks = joined(fleet)
    with ranks.together():
        source = pretrained.opened(
            model,
            weights,
            input_shape=input_shape,
            preprocess=preprocess,
            mean=mean,
            std=std,
            bgr=bgr,
            resize=resize,
            crop=crop,
        )
        given = unwrapped(data)
        opened = open_lesson(given if isinstance(given, Data) else ranks.own_path(given))
        lesson = lesson_for(ranks, source, opened, threads=threads, memory_limit=memory_limit)
        return lesson.finish(lesson.sums(progress))
