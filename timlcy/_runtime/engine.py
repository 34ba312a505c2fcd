"""Gives a plan its memory, and binds its calls to kernels. Running then allocates nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from timlcy import _kernels
from timlcy._kernels import Machine
from timlcy._planning.arena import Arena, Block, Entry
from timlcy._planning.plan import Plan
from timlcy._primitives.op import Call
from timlcy._primitives.operand import BindingError, Operand, address_of
from timlcy._primitives.persistent import Persistent, TooLargeError
from timlcy._primitives.views import LINE, Buffer, View
from timlcy._runtime import allocation
from timlcy._runtime.packed_weights import PackedWeights
from timlcy._storage.store import Store
from timlcy._support.errors import PrecisionError
from timlcy._support.types import ITEM_BYTES, Array

if TYPE_CHECKING:
    from timlcy._kernels.executor import Program, Step


class CheckedCall(NamedTuple):
    """A prediction of one sample that passed the session's checks, and its arrays in the pool."""

    state: tuple[object, ...]  # All on which those checks depend.
    input: Array
    outputs: list[Array]


class Engine:
    """Predicts. It has no memory until `get_ready`, which must precede every run."""

    def __init__(self, plan: Plan, store: Store, machine: Machine) -> None:
        self.plan, self._store, self._machine = plan, store, machine
        self.is_allocated = False
        self.last_call: CheckedCall | None = None

    def _persistent(self) -> list[Persistent]:
        """A level 1 plan names more than predicting needs."""
        read = {buffer for entry in self.plan.prediction.arena.entries for buffer in entry.reads}
        return [buffer for buffer in self.plan.persistent if buffer in read]

    def get_ready(self) -> None:
        if self.is_allocated and self._weights.is_fresh:
            return
        with allocation.explaining_refusal(self.plan.total(self.plan.workers)):
            if not self.is_allocated:
                self._allocate()
                self._bind()
                self.is_allocated = True
            try:
                self._weights.refresh()
            except TooLargeError as error:
                calls = _calls(self.plan.prediction.arena.entries)
                layer = next(call.layer for call in calls if error.buffer in call.reads)
                raise _too_large(layer, "has a weight") from None

    def _allocate(self) -> None:
        plan = self.plan
        weights = PackedWeights(self._store, self._persistent(), plan.samples)
        size = plan.pool + plan.kernel_scratch(plan.workers)
        allocation.check_room(weights.missing_bytes + size, plan.total(plan.workers))
        weights.allocate()
        working = allocation.allocate(size)
        self._weights, self._pool, self._scratch = (
            weights,
            working[: plan.pool],
            working[plan.pool :],
        )

    def _bind(self) -> None:
        prediction = self.plan.prediction
        self.predictor = self.program(prediction.arena)
        self.input = self.array(prediction.input, prediction.arena)
        self.outputs = [self.array(view, prediction.arena) for view in prediction.outputs]

    def _memory(self, buffer: Buffer, blocks: Mapping[Buffer, Block]) -> Array:
        if isinstance(buffer, Persistent):
            return self._weights.memory(buffer)
        start = blocks[buffer].host.offset
        return self._pool[start : start + blocks[buffer].size]

    def array(self, view: View, arena: Arena | None = None) -> Array:
        """A NumPy view of an input, an output or some state, with the samples as a first axis."""
        memory, item = (
            self._memory(view.buffer, arena.ends if arena else {}),
            ITEM_BYTES[view.dtype],
        )
        strides = tuple(item * stride for stride in (view.sample, *view.strides))
        shape = (self.plan.samples if view.sample else 1, *view.shape)
        return np.ndarray(shape, view.dtype, memory.data, item * view.offset, strides)

    def program(self, arena: Arena, part: slice = slice(None)) -> Program:
        steps, owners = self._steps(arena, part), (self._pool, self._weights)
        return _kernels.load_executor().Program(
            steps,
            address_of(self._scratch),
            self._scratch.nbytes - LINE,
            owners,
            partial(_overflow, arena.entries[part]),
        )

    def _steps(self, arena: Arena, part: slice) -> Iterator[Step]:
        samples = self.plan.samples
        for entry, blocks in zip(arena.entries[part], arena.bindings[part]):
            for call in entry.calls():
                try:
                    operands = {
                        role: view and Operand(view, self._memory(view.buffer, blocks), samples)
                        for role, view in call.operands.items()
                    }
                    step = _kernels.step_class(self._machine.isa_of(call.dtype), call.kernel)
                    yield step(**operands, **call.settings)
                except BindingError as error:
                    raise BindingError(f"layer {call.layer!r}, {call.kernel}: {error}") from None


def _calls(entries: Iterable[Entry]) -> Iterator[Call]:
    return (call for entry in entries for call in entry.calls())


def _overflow(entries: Iterable[Entry], step: int) -> PrecisionError:
    return _too_large(next(islice(_calls(entries), step, None)).layer, "met a value")


def _too_large(layer: str, cause: str) -> PrecisionError:
    return PrecisionError(
        f"layer {layer!r} {cause} too large for float16, which overflows above 65504. Check that "
        'the input is scaled as the model expects, or use precision="float32".'
    )
