"""Holds back Ctrl-C and SIGTERM until a checkpoint can be saved."""

from __future__ import annotations

import signal
import threading
import time
from typing import Any

# When each signal came that is being held back. A rank that waits for a frozen one reads this.
held_signals: list[float] = []


class Interruption:
    """Holds back signals, until `deliver` or the end of its block lets the first one act.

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

    def deliver(self) -> None:
        """Let the pending signal act. This returns only if the program's own handler does."""
        self.__exit__()
        self.__enter__()

    def __exit__(self, *error: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        number, self._received = self._received, None
        if number:
            held_signals.clear()
            signal.raise_signal(number)
