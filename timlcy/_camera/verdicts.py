"""The events of a model that gives a whole picture one answer: that answer has changed."""

from __future__ import annotations

from collections.abc import Container

from timlcy._camera.things import Event
from timlcy._tasks.result import Label

_HOLD = 0.5  # Seconds for which a new answer must hold, so that a flicker is no event.


class VerdictEvents:
    def __init__(self, only: Container[Label] | None) -> None:
        self._only = only
        self._reported: Label | None = None
        self._candidate: Label | None = None
        self._since = 0.0

    def update(self, time: float, label: Label, score: float) -> list[Event]:
        if label != self._candidate:
            self._candidate, self._since = label, time
        if label == self._reported or time - self._since < _HOLD:
            return []
        previous, self._reported = self._reported, label
        if self._only is not None and label not in self._only:
            return []
        about = {"label": label, "score": round(score, 3), "previous": previous}
        return [{"time": self._since, "event": "changed", **about}]
