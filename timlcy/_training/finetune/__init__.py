"""A pretrained model, with a new head for the user's classes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from timlcy._data.data import Data, read_data
from timlcy._data.images import recipes
from timlcy._data.public import OpenedData, unwrapped
from timlcy._network import Network
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support.files import PathLike
from timlcy._training import pretrained
from timlcy._training.epochs import Callback
from timlcy._training.finetune.options import Options
from timlcy._training.finetune.stages import Finetuning
from timlcy._training.fleet import joined


@explaining_no_memory("fine-tuning")
def finetune(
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
    unfreeze: int | str = 0,
    epochs: int | None = None,
    rate: float | None = None,
    batch_size: int | None = None,
    augment: bool | str | Iterable[str] = (),
    balance: bool = False,
    callbacks: Iterable[Callback] = (),
    checkpoint: PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool = False,
    fleet: str | None = None,
) -> Network:
    """A new level 3 network for the classes of `data`. The options are `timlcy finetune`'s.

    Only the new head learns, unless `unfreeze` is a number of the convolution and linear layers
    before it, or "all". A network that is given as `model` stays as it is.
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
        options = Options(
            unfreeze=unfreeze,
            epochs=epochs,
            rate=rate,
            batch_size=batch_size,
            augment=augment,
            balance=bool(balance),
            checkpoint=ranks.checkpoint_path(checkpoint),
            seed=seed,
            threads=threads,
            memory_limit=memory_limit,
            progress=progress,
            callbacks=callbacks,
            fleet=fleet,
            keeps_size=input_shape is not None,
        )
        given = unwrapped(data)
        opened = given if isinstance(given, Data) else read_data(ranks.own_path(given), seed=seed)
        return Finetuning(source, opened, options).run()[0]
