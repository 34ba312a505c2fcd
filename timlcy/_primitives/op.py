"""An Op is one primitive of a network; a Call is one kernel with the buffers that it touches."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from timlcy._primitives.views import View
from timlcy._primitives.window import Window

if TYPE_CHECKING:
    from timlcy._primitives.tape import Tape

Clamp = tuple[float, float]
NO_CLAMP: Clamp = (-math.inf, math.inf)


class Float16(Enum):
    """When an op runs in float16, in a network that predicts in that precision."""

    NEVER = auto()
    WITH_INPUTS = auto()  # If its inputs are float16 already.
    # The same, if a convolution follows. Arithmetic after the last one decodes boxes and scores.
    BETWEEN_CONVOLUTIONS = auto()
    ALWAYS = auto()


class Call:
    """One kernel to run. `kernel` names a step class, which takes the operands and settings."""

    def __init__(
        self,
        kernel: str,
        writes: dict[str, View | None],
        reads: dict[str, View | None],
        settings: dict[str, Any],
        *,
        in_place: tuple[str, ...] = (),
        scratch: tuple[int, int] = (0, 0),
        cycles: float = 0,
        multiply_adds: int = 0,
        detail: str = "",
    ) -> None:
        self.kernel, self.operands, self.settings = kernel, writes | reads, settings
        self.writes = [view.buffer for view in writes.values() if view]
        self.reads = [view.buffer for view in reads.values() if view]
        self.scratch = scratch  # Bytes that all threads share, and bytes for each.
        self.cycles = cycles  # An estimate for all samples; 0 if it only streams its operands.
        self.multiply_adds = multiply_adds  # For each sample, as a direct computation counts them.
        self.detail = detail
        self.layer = ""
        # The buffers in whose place "y" may be written, if this call is the last to read them.
        y = writes.get("y")
        self.overwritable = [
            view.buffer
            for name in in_place
            if (view := reads[name])
            and y
            and y.size == y.buffer.size == view.buffer.size
            and y.dtype == view.dtype
            and all(
                role in in_place and other.lies_like(y)
                for role, other in reads.items()
                if other and other.buffer is view.buffer
            )
        ]

    @property
    def dtype(self) -> str:
        """The element type of its kernel, which picks the instruction set. `bench` shows it."""
        types = {buffer.dtype for buffer in self.reads + self.writes}
        return "int8" if "int8" in types else "float16" if "float16" in types else "float32"

    # A timeline holds calls, and chains in bands that stand for many calls. Both have these two.
    def calls(self) -> Iterable[Call]:
        return (self,)

    @property
    def distinct_calls(self) -> Sequence[Call]:
        return (self,)


class Tracking(NamedTuple):
    """The calls that keep an op's running statistics."""

    before_batch: list[Call]
    after_group: list[Call]  # After each group of the batch, if it runs in groups.
    update: Call  # Once the step is accepted.


class Op:
    """Computes y from its inputs. Several ops may each write a part of one buffer."""

    # Set where it can compute any band of y's rows. The first input is read through this window,
    # and the others row for row.
    window: Window | None = None
    rows_at_once = 1
    # Set where it can clamp its result, and so take in a ReLU that follows.
    clamp: Clamp | None = None
    # Whether its backward pass accounts for that clamp. If not, the tape does.
    undoes_clamp = False
    # Whether y may be moved into part of a wider map, as concatenation in place does.
    movable = False
    # Whether one cheap pass over its input, which the backward pass reads anyway, makes y again.
    cheap_to_repeat = False
    layer = ""

    def __init__(self, y: View, *inputs: View) -> None:
        self.y, self.inputs = y, list(inputs)

    @property
    def float16(self) -> Float16:
        return Float16.NEVER

    def use_float16(self) -> None:
        """Called once its operands have been turned to float16."""

    def parameters(self) -> list[View]:
        """The parameters that can get a gradient and are not among the inputs."""
        return []

    def calls(self) -> list[Call]:
        raise NotImplementedError

    def backward(self, tape: Tape, dy: View) -> None:
        """Emit the ops that compute each wanted gradient, and hand their results to the tape."""
        raise NotImplementedError

    def tracking(self, in_groups: bool) -> Tracking | None:
        """The calls for its running statistics, if it uses the batch's and so mixes samples."""
        return None

    def absorb_sum(self, other: View) -> bool:
        return False

    def absorb_affine(self, stage: tuple[Any, ...]) -> bool:
        return False


class Tiled(Op):
    """A convolution that can run faster on larger weights, in Winograd tiles of some size."""

    tile_sizes: list[int]  # Those that pay, from the fastest to 0, which is direct convolution.
    tile_size: int

    def with_tile(self, size: int) -> Tiled:
        op = copy.copy(self)
        op.tile_size = size
        return op

    def cycles_with(self, size: int) -> float:
        raise NotImplementedError

    def weight_bytes_with(self, size: int) -> int:
        raise NotImplementedError


class Fixed(Op):
    """Calls that need no gradient of their own: mostly parts of a backward pass."""

    def __init__(self, y: View, *calls: Call) -> None:
        super().__init__(y)
        self._calls = list(calls)

    def calls(self) -> list[Call]:
        return self._calls


def calls_of(ops: Iterable[Op]) -> Iterator[Call]:
    """Each call, labelled with its layer."""
    for op in ops:
        for call in op.calls():
            call.layer = op.layer
            yield call
