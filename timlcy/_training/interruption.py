"""Holds back Ctrl-C and SIGTERM until a checkpoint can be saved."""

from __future__ import annotations

import signal
import threading
import time
from typing import Any

# When each signal came that is being held back. A rank that waits for a frozen one reads this.
held_signals: list[float] = []


class Interrupted(Exception):
    """Unwinds a run from between two steps."""


class Interruption:
    """Holds back signals. On leaving, it lets the first do what it would have done.

    Later ones are dropped, since `timeout` and service managers often send a signal twice.
    """

    def __init__(self, wanted: bool) -> None:
        # Only the main thread may set handlers, or ever runs them.
        self._wanted = wanted and threading.current_thread() is threading.main_thread()
        self._handlers: dict[int, Any] = {}
        self._received: int | None = None

    def __enter__(self) -> Interruption:
        for number in (signal.SIGINT, signal.SIGTERM) if self._wanted else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._hold)
        return self

    def _hold(self, number: int, frame: object) -> None:
        self._received = self._received or number
        held_signals.append(time.monotonic())

    @property
    def is_pending(self) -> bool:
        return self._received is not None

    def check(self) -> None:
        if self._received:
            raise Interrupted

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._received:
            held_signals.clear()
            signal.raise_signal(self._received)
