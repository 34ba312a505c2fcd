"""A plan: every call that a network makes, and every byte that it needs for them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from timlcy._planning.arena import Arena
from timlcy._primitives.op import Call
from timlcy._primitives.persistent import Persistent
from timlcy._primitives.views import LINE, Buffer, View, whole_lines
from timlcy._support.errors import MemoryLimitError
from timlcy._support.text import format_bytes

if TYPE_CHECKING:
    from timlcy._primitives.losses import Loss

# Plans are compared with scratch for this many threads, so that the real count never chooses one.
NOMINAL_WORKERS = 2
# The plan itself is Python objects. These are the process's growth for each layer, call and
# persistent buffer of networks of 1,000 and 5,000 layers, planned at their least limit and run.
_LAYER_BYTES, _CALL_BYTES, _BUFFER_BYTES = 3584, 3072, 1024
_STEP_BYTES = 384  # For each call in bands, which exists only as a bound step.
_UNCOUNTED_BYTES = 5 * 2**19  # Enough to predict with some 400 layers, or to train 100.


def counted_bookkeeping(nbytes: int) -> int:
    """What a limit must leave for a plan's own objects, which take `nbytes` on a 64-bit CPU."""
    return max((nbytes if sys.maxsize > 2**32 else nbytes * 5 // 8) - _UNCOUNTED_BYTES, 0)


class Prediction(NamedTuple):
    arena: Arena
    input: View
    outputs: list[View]
    feature_maps: dict[str, View]
    layers: int = 0
    last_level_cache: int = sys.maxsize  # Bytes of maps beyond which it waits for main memory.


class Savings(NamedTuple):
    """The ways to train in less memory that change the result, and so are the last resort."""

    packed_moments: bool = False  # Adam's two moments take 2 bytes a weight, in place of 8.
    group: int | None = None  # Batch statistics are those of so many samples at a time.

    def notes(self) -> list[str]:
        """A sentence on each, for the user."""
        moments = "Adam's moments are kept in 16 bits a weight, which rounds each update a little."
        groups = (
            f"Batch normalisation takes its statistics over groups of {self.group} samples, not "
            "over the whole batch. That changes the result."
        )
        return [groups] * bool(self.group) + [moments] * self.packed_moments


class Training(NamedTuple):
    """The arena's entries clear the sums, run both passes, take the gradient's norm, and update."""

    arena: Arena
    input: View
    losses: list[Loss]  # For each output.
    gradients: dict[Persistent, View]  # For each parameter that learns.
    state: dict[str, View]  # The gradient and the optimiser's slots, which all lie alike.
    norm: View
    clears: int  # How many of the first entries clear the sums.
    updates: int  # How many of the last entries are the update.
    savings: Savings


class Plan:
    """A network's calls and bytes. `uncounted` buffers belong to a plan that is only shown."""

    def __init__(
        self,
        samples: int,
        prediction: Prediction,
        training: Training | None = None,
        uncounted: Collection[Buffer] = (),
    ) -> None:
        self.samples, self.prediction, self.training = samples, prediction, training
        self.workers = 1
        arenas = [prediction.arena, *([training.arena] if training else [])]
        entries = [entry for arena in arenas for entry in arena.entries]
        touched = dict.fromkeys(b for entry in entries for b in entry.reads + entry.writes)
        self.persistent = [b for b in touched if isinstance(b, Persistent) and b not in uncounted]
        self.params = sum(whole_lines(buffer.nbytes(samples)) for buffer in self.persistent)
        self.pool = max(arena.place() for arena in arenas)
        # How many samples to predict together. Feature maps are kept for a whole batch.
        parts = 1 if prediction.feature_maps else -(-self.pool // self.comfortable_pool)
        self.at_once = max(samples // parts, 1) if parts and not training else samples
        self._scratch = {call.scratch for entry in entries for call in entry.distinct_calls}
        in_bands = sum(entry.count for entry in entries if not isinstance(entry, Call))
        self.bookkeeping = counted_bookkeeping(
            _LAYER_BYTES * prediction.layers
            + _CALL_BYTES * sum(len(entry.distinct_calls) for entry in entries)
            + _BUFFER_BYTES * len(self.persistent)
            + _STEP_BYTES * in_bands
        )

    @property
    def comfortable_pool(self) -> int:
        """The pool above which cutting work saves more traffic in maps than it adds in weights."""
        return max(self.prediction.last_level_cache, self.params)

    def kernel_scratch(self, workers: int) -> int:
        most = max((shared + each * workers for shared, each in self._scratch), default=0)
        return whole_lines(most) + LINE

    def scratch(self, workers: int) -> int:
        return self.kernel_scratch(workers) + self.bookkeeping

    def total(self, workers: int = NOMINAL_WORKERS) -> int:
        return self.params + self.pool + self.scratch(workers)


def choose(
    candidates: Callable[[int], Iterable[Plan]], limit: int | None, reserved: int, threads: int
) -> Plan:
    """The first of the candidates that fits beside `reserved` bytes, with scratch for its threads.

    `candidates(room)` goes from fast to lean. It may pass over plans that cannot fit the room, but
    must come to the leanest whatever the room, so that the least limit it names can be met.
    """
    room = 2**63 if limit is None else limit - reserved
    best: Plan | None = None
    least = 2**63
    for plan in candidates(room):
        # One that fits only with a single worker is the last resort.
        if plan.total() <= room or plan.total(1) <= min(room, least - 1):
            best = plan
        # A very long plan could not be kept beside the next within the limit.
        if plan.total() <= room or (best and best.bookkeeping):
            break
        least = min(least, plan.total(1))
        del plan  # Before the next is made.
    if best is None:
        assert limit is not None
        raise LimitTooLowError.of(limit, least + reserved)
    best.workers = max(count for count in range(1, threads + 1) if best.total(count) <= room)
    return best


class LimitTooLowError(MemoryLimitError):
    limit = least = 0

    @classmethod
    def of(cls, limit: int, least: int, note: str = "") -> LimitTooLowError:
        error = cls(
            f"the memory limit is {limit} bytes ({format_bytes(limit)}), but the least that this "
            f"job can run in is {least} bytes ({format_bytes(least)}){note}. Raise the limit, or "
            "use a smaller input or batch, level 3 to predict, or more frozen layers to train."
        )
        error.limit, error.least = limit, least
        return error


def halvings(samples: int) -> Sequence[int]:
    """Sizes of parts into which a batch can be cut, from the whole down to one."""
    return [samples, *halvings(-(-samples // 2))] if samples > 1 else [1]
