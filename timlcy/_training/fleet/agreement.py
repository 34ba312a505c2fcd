"""Before they start, ranks make sure that they have one job and one starting point."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from timlcy._runtime.session import Session
from timlcy._storage.sources import Filler
from timlcy._support.errors import ArgumentError
from timlcy._training.fleet.alone import Fleet
from timlcy._training.job import Document, Job, first_causes, same

_OF_OWN_DATA = {"data", "batch size", "learning rate", "class weights"}  # These follow the data.
_SHOWN = ("seed", "batch size", "epochs", "ignored label")
_ADVICE = {
    "data": "With sync, each needs a copy of the same data; for data of their own, use average.",
    "kind of labels": "Give all the same kind; if a list can be read in two ways, pass --task.",
    "epochs": "Give all the same --epochs.",
    "starting weights": "Copy the same model file to each.",
    "random numbers": "Their versions of NumPy draw different ones; install the same.",
}


def take_seed(session: Session, seed: int) -> None:
    """Give a network that has no seed of its own this one, and the fresh weights that it draws."""
    old, store = session.settings.seed, session.model.store
    if session.settings.seed_given:
        return
    session.settings = session.settings._replace(seed=seed)
    for name, source in list(store.sources.items()):
        if isinstance(source, Filler) and source.seed[:1] == (old,) != (seed,):
            store[name] = fresh = copy.copy(source)
            fresh.seed = (seed, *source.seed[1:])


def check_job(fleet: Fleet, job: Job) -> None:
    """Refuse ranks whose training jobs differ."""
    check_traits(fleet, lambda: _traits_of(job))


def check_traits(fleet: Fleet, describe: Callable[[], Document]) -> None:
    """Refuse ranks whose traits differ. A rank that is alone is spared the work of `describe`."""
    if fleet.size > 1:
        own = _OF_OWN_DATA if fleet.datasets > 1 else ()
        traits = {name: value for name, value in describe().items() if name not in own}
        check_same(fleet.gather("the job", traits))


def _traits_of(job: Job) -> Document:
    """The traits that a checkpoint compares, and those that it takes for granted."""
    drawn = {
        name: [source.a, source.b, source.normal, source.seed if source.b else None]
        for name, source in job.model.store.sources.items()
        if isinstance(source, Filler) and name not in job.new_parameters
    }
    random = np.random.default_rng(0)
    sample = (
        random.permutation(999).astype("<i4").tobytes() + random.random(9, np.float32).tobytes()
    )
    # A trainer that has taken steps has weights of its own, until the ranks next merge them.
    start = None if job.steps_before else [job.traits["starting weights"], sorted(drawn.items())]
    return job.traits | {
        "classes": job.model.classes,
        "starting weights": start,
        "epochs": job.epochs,
        "learning rate": job.rates(job.steps_before, job.steps),
        "random numbers": zlib.crc32(sample),
    }


def check_same(traits: Sequence[Document]) -> None:
    """Refuse the first rank whose traits are not rank 0's."""
    first = traits[0]
    for rank, other in enumerate(traits):
        if found := first_causes(name for name in first if not same(first[name], other.get(name))):
            words = ", ".join(_in_words(name, first[name], other.get(name)) for name in found)
            advice = _ADVICE.get(found[0], "Give all ranks the same model and options.")
            raise ArgumentError(f"ranks 0 and {rank} differ in {words}. {advice}")


def _in_words(name: str, first: Any, other: Any) -> str:
    return f"{name} ({first} and {other})" if name in _SHOWN else name
