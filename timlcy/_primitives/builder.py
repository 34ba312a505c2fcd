"""Collects the ops into which layers lower themselves, and says when one may take in the next."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from timlcy._kernels import Machine
from timlcy._primitives.op import Op
from timlcy._primitives.persistent import ConstantTable, Plain
from timlcy._primitives.views import Buffer, View, usual_order
from timlcy._support.types import DType, Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from timlcy._primitives.quantization import Quantization


class Rules(NamedTuple):
    """What lowering may do with a layer. The planner sets them, by level and by what learns."""

    fuses: bool  # An op may take in the sum or the clamp that follows it.
    folds: bool  # Nothing reads its map afterwards, so layers may merge into weights or vanish.
    learns: bool  # Its weights change between runs, or a gradient passes through it.


PREDICTING = Rules(fuses=True, folds=True, learns=False)
INSPECTING = Rules(fuses=False, folds=False, learns=False)
LEARNING = Rules(fuses=True, folds=False, learns=True)
DIFFERENTIATING = Rules(fuses=False, folds=False, learns=True)


class Builder:
    """`training` is the phase in which dropout acts, and statistics are the batch's own."""

    def __init__(
        self,
        machine: Machine,
        samples: int,
        rules: Rules,
        *,
        training: bool = False,
        frozen: Collection[str] = (),
        winograd: bool = True,
    ) -> None:
        self.machine, self.samples = machine, samples
        self.training, self.frozen, self.winograd = training, frozen, winograd
        self.layer, self.rules = "", rules  # Of the layer that is being lowered.
        self.ops: dict[Op, None] = {}  # In order.
        self.input: View
        self.integer_layers: set[str] = set()  # Those that needed no float arithmetic.
        # How a copied view was made, so that a later layer can read the original instead.
        self.rewrites: dict[tuple[str, View], Any] = {}
        self._producers: dict[Buffer, Op] = {}
        self._kept: set[Buffer] = set()

    def for_backward_pass(self) -> Builder:
        return Builder(self.machine, self.samples, DIFFERENTIATING, winograd=self.winograd)

    def new(
        self,
        shape: Shape,
        order: Sequence[int] | None = None,
        quantization: Quantization | None = None,
    ) -> View:
        """A map of floats or, given their quantization, of bytes."""
        buffer = Buffer(math.prod(shape), "int8" if quantization else "float32")
        buffer.quantization = quantization
        return buffer.view(shape, order or usual_order(shape))

    def new_input(self, shape: Shape, dtype: DType = "float32") -> View:
        self.input = Buffer(math.prod(shape), dtype).view(shape)
        return self.input

    def parameter(self, name: str, shape: Shape) -> View:
        return Plain(name, math.prod(shape)).view(shape)

    def table(self, values: NDArray[Any]) -> View:
        return ConstantTable(values).view(values.shape)

    def emit(self, op: Op) -> View:
        op.layer = op.layer or self.layer
        self.ops.pop(op, None)
        self.ops[op] = None
        self._producers[op.y.buffer] = op
        return op.y

    def keep(self, x: View) -> View:
        """Note that x has several readers, so that none may change how it is made."""
        self._kept.add(x.buffer)
        return x

    def producer(self, x: View) -> Op | None:
        """The op that makes x, if x's one reader may change that op."""
        op = self._producers.get(x.buffer)
        alone = op and op.y.size == x.buffer.size and x.buffer not in self._kept
        return op if self.rules.fuses and alone else None

    def needed_for(self, results: Collection[View]) -> list[Op]:
        """The ops on which these results depend, in order."""
        wanted, ops = {view.buffer for view in results}, []
        for op in reversed(self.ops):
            if op.y.buffer in wanted:
                wanted.update(view.buffer for view in op.inputs)
                ops.append(op)
        return ops[::-1]
