"""All that timlcy asks of MPI.

Every exchange begins with a `gather`. A rank that fails joins the next one with its error in place
of a value, so all ranks raise at the same point, and none is left waiting.
"""

from __future__ import annotations

import atexit
import json
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from timlcy._support.errors import Error, InstallError, StoppedError
from timlcy._support.log import log
from timlcy._support.progress import say
from timlcy._support.types import Array
from timlcy._training.interruption import held_signals

_FAILED, _STOPPED, _LEFT = "failed", "was stopped", "ended before the others"
# Tags. An alarm calls busy ranks to a gather. A ping asks a rank for a pong, to see that it lives.
_ALARM, _ARRAY, _PING, _PONG = 1, 2, 3, 4
# Times, in seconds:
_BUSY_SECONDS, _LONGEST_NAP = 1e-3, 0.02
_TO_ANSWER = 2  # For a pong to come back.
_PATIENCE = 60.0  # Of waiting, before ranks that do not answer are named.
_TO_STOP = 30  # For the others to come and save, after a signal.
_SAME_SIGNAL = 0.3  # Two signals this close are one request, which a launcher has passed on.
_LAUNCHERS = {"OMPI_COMM_WORLD_SIZE": "Open MPI", "PMI_SIZE": "MPICH"}


class RankError(Error, RuntimeError):
    """Another rank of the fleet failed."""


class RankStoppedError(RankError, StoppedError):
    """Another rank was told to stop."""


@cache
def world() -> Ranks:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second if it finds no MPI library.
        raise InstallError(
            f"a fleet needs MPI and mpi4py: {str(error).splitlines()[0]}. On each board run "
            "`sudo apt install python3-mpi4py`, or install an MPI and `pip install timlcy[fleet]`."
        ) from None
    if MPI.COMM_WORLD.size == 1:
        for variable, launcher in _LAUNCHERS.items():
            if os.environ.get(variable, "1") != "1":
                raise InstallError(
                    f"this mpiexec is {launcher}'s, and mpi4py uses {MPI.get_vendor()[0]}, so the "
                    "ranks cannot find each other. Use the mpiexec of mpi4py's own MPI."
                )
        log.warning("The fleet has one rank. To have more, start it with mpiexec -n N.")
    return Ranks(MPI)


class Ranks:
    """This process's connection to the others."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD.Dup()  # Apart from the caller's own messages.
        self.rank: int = self._world.rank
        self.size: int = self._world.size
        self.on_this_board: int = self._world.Split_type(mpi.COMM_TYPE_SHARED).size
        self._is_together = self._is_exchanging = False
        self._stop: KeyboardInterrupt | None = None  # One that came while this rank was waiting.
        self._stop_times: list[float] = []
        self._hosts = [""] * self.size
        self._hosts = [host for _, host in self._meet("the hosts", os.uname().nodename)]
        atexit.register(self._leave)

    def gather(self, topic: str, value: Any = None) -> list[Any]:
        """Wait for all ranks, and return each one's value. Raises if one has failed."""
        self._stop_if_asked()
        topics, values = zip(*self._meet(topic, value))
        for rank, (other, message) in enumerate(zip(topics, values)):
            if other in (_FAILED, _STOPPED, _LEFT):
                self._stop = None  # This rank ends anyway.
                kind = RankStoppedError if other == _STOPPED else RankError
                raise kind(f"rank {rank} {other}{f': {message}' if message else ''}")
        if other := next((other for other in topics if other != topics[0]), None):
            raise RankError(
                f"rank 0 has come to {topics[0]}, but rank {topics.index(other)} to {other}. "
                "Give all ranks the same command, and the same version of timlcy."
            )
        return list(values)

    def check(self) -> None:
        """Raise if another rank has failed. It does not wait."""
        self.answer_pings()
        if self._stop or self._world.Iprobe(tag=_ALARM):
            self.gather("an alarm")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Announce an error within this block to the other ranks.

        Of nested blocks only the outermost does so, since code between the two may catch it.
        """
        if self._is_together:
            yield
            return
        self._is_together = True
        try:
            yield
            self._stop_if_asked()
        except BaseException as error:
            if not isinstance(error, RankError):
                self._announce(error)
            raise
        finally:
            self._is_together, self._stop, self._stop_times = False, None, []

    @contextmanager
    def exchanging(self) -> Iterator[None]:
        """Enclose calls that move arrays. They must follow a gather, with nothing between."""
        self._is_exchanging = True
        yield
        self._is_exchanging = False

    def add_up(self, values: Array, total: Array) -> None:
        # Not in place, for which Open MPI has only a tree, and so sends far more.
        self._wait(self._world.Iallreduce(values, total))

    def broadcast(self, values: Array, sender: int) -> None:
        self._wait(self._world.Ibcast(values, sender))

    def send(self, values: Array, receiver: int) -> None:
        self._wait(self._world.Isend([values, self._mpi.BYTE], receiver, _ARRAY))

    def receive(self, values: Array, sender: int) -> None:
        self._wait(self._world.Irecv([values, self._mpi.BYTE], sender, _ARRAY))

    def _meet(self, topic: str, value: Any) -> list[list[Any]]:
        """Exchange all ranks' topics and values. They travel as JSON, as a pickle can run code."""
        mine = np.frombuffer(json.dumps([topic, value]).encode(), np.uint8)
        length, lengths = np.array([mine.size], np.intc), np.empty(self.size, np.intc)
        with self.exchanging():
            self._wait(self._world.Iallgather(length, lengths))
            text = np.empty(lengths.sum(), np.uint8)
            self._wait(self._world.Iallgatherv(mine, [text, lengths.tolist()]))
            found = [json.loads(part.tobytes()) for part in np.split(text, lengths.cumsum()[:-1])]
            for rank, (other, _) in enumerate(found):
                if other in (_FAILED, _STOPPED) and rank != self.rank:
                    self._wait(self._world.Irecv(bytearray(), rank, _ALARM))
        return found

    def _announce(self, error: BaseException) -> None:
        if self._is_exchanging:  # The others are within a call that this rank can no longer join.
            if not isinstance(error, KeyboardInterrupt):
                traceback.print_exception(error)
            self._world.Abort(1)
        others = (rank for rank in range(self.size) if rank != self.rank)
        alarms = [self._world.Isend(b"", rank, _ALARM) for rank in others]
        if isinstance(error, KeyboardInterrupt | StoppedError):
            self._stop_times.append(time.monotonic())
            self._meet(_STOPPED, None)
        else:
            self._meet(_FAILED, str(error) if isinstance(error, Error | OSError) else repr(error))
        for alarm in alarms:
            self._wait(alarm)

    def _leave(self) -> None:
        """Answer the ranks that go on, which would otherwise wait for this one for ever."""
        while not self._mpi.Is_finalized():
            if all(topic == _LEFT for topic, _ in self._meet(_LEFT, None)):
                return

    def _wait(self, request: Any) -> None:
        """Wait with naps. MPI's own waiting spins, which heats a board and starves other ranks."""
        start, patience, has_warned = time.monotonic(), _PATIENCE, False
        while True:
            try:
                while not request.Test():
                    if (waited := time.monotonic() - start) < _BUSY_SECONDS:
                        continue
                    time.sleep(min(waited / 32, _LONGEST_NAP))
                    self.answer_pings()
                    if waited > _TO_ANSWER and self._must_give_up():
                        self._give_up(request)
                    is_stopping = waited > _TO_ANSWER and bool(self._stop_times or held_signals)
                    if waited > patience or (is_stopping and not has_warned):
                        patience, has_warned = max(patience, 4 * waited), is_stopping
                        if silent := self._silent_ranks(request):
                            advice = "Stop this again" if is_stopping else "Stop this twice"
                            log.warning("Waiting for %s. %s to end the job now.", silent, advice)
                return
            except KeyboardInterrupt as stop:  # A call cannot be left, so it takes effect later.
                self._stop = stop
                self._stop_times.append(time.monotonic())

    def _must_give_up(self) -> bool:
        """Whether this rank was told to stop twice, or long ago."""
        times = sorted(self._stop_times + held_signals)
        if not times:
            return False
        return times[-1] - times[0] > _SAME_SIGNAL or time.monotonic() - times[0] > _TO_STOP

    def _give_up(self, request: Any) -> None:
        """End all ranks at once, unless the wait ends first. The last checkpoints stay whole."""
        silent = self._silent_ranks(request)
        if not request.Test():
            say(f"timlcy: stopped while waiting for {silent or 'the other ranks'}.")
            os._exit(1)  # mpiexec then kills the others. MPICH's Abort would wait for them.

    def _silent_ranks(self, request: Any) -> str:
        """Ping the other ranks, and name those that do not answer while `request` is waiting."""
        silent = set(range(self.size)) - {self.rank}
        self._received(_PONG)  # Late answers to an earlier ping.
        for rank in silent:
            self._world.Isend(b"", rank, _PING).Free()
        deadline = time.monotonic() + _TO_ANSWER
        while silent and time.monotonic() < deadline:
            if request.Test():
                return ""
            time.sleep(_LONGEST_NAP)
            self.answer_pings()
            silent -= self._received(_PONG)
        names = ", ".join(f"rank {rank} on {self._hosts[rank]}" for rank in sorted(silent))
        return names and f"{names}, from which no answer comes"

    def answer_pings(self) -> None:
        """Tell the ranks that have asked that this one is alive."""
        for rank in self._received(_PING):
            self._world.Isend(b"", rank, _PONG).Free()

    def _received(self, tag: int) -> set[int]:
        """Take the empty messages that have come with this tag, and return their senders."""
        senders, status = set(), self._mpi.Status()
        while self._world.Iprobe(tag=tag, status=status):
            self._world.Recv(bytearray(), status.source, tag)
            senders.add(status.source)
        return senders

    def _stop_if_asked(self) -> None:
        if self._stop:
            raise self._stop
