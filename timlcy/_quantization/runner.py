"""Runs one model after another, within one memory limit."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator

from timlcy._model.model import Model
from timlcy._planning.plan import LimitTooLowError
from timlcy._runtime.session import Session, Settings
from timlcy._support.progress import Monitor
from timlcy._support.types import Array

# Bytes of a limit that plans leave free if they can, for the statistics and the models' graphs.
_HEADROOM = 5 * 2**20


class Runner:
    def __init__(self, settings: Settings, monitor: Monitor) -> None:
        # Int8 is calibrated and judged against float32, however the network predicts.
        self._settings = settings._replace(level=3, batch_size=1, precision="float32")
        self.monitor = monitor

    def session(self, model: Model) -> Session:
        """A session that predicts. The caller must have dropped the one before."""
        if (limit := self._settings.memory_limit) is None:
            return self._planned(model, None)
        gc.collect()  # A plan has cycles, which would keep its memory for a while.
        try:
            return self._planned(model, max(limit - _HEADROOM, limit // 2))
        except LimitTooLowError as error:
            least = error.least
        return self._planned(model, min(least, limit))

    def _planned(self, model: Model, limit: int | None) -> Session:
        session = Session(model, self._settings._replace(memory_limit=limit))
        session.plan_for(None)
        return session

    def reporting(self, title: str, batches: Iterable[Array], count: int) -> Iterator[Array]:
        """The batches, with their progress reported as a stage of the job."""
        with self.monitor.stage(title, count) as advance:
            for done, batch in enumerate(batches, 1):
                yield batch
                advance(min(done, count))
