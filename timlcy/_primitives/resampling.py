"""Each output along one axis as a weighted sum of a few inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from timlcy._primitives import movement
from timlcy._primitives.builder import Builder
from timlcy._primitives.op import Call, Float16, Op
from timlcy._primitives.operand import BindingError
from timlcy._primitives.persistent import ConstantTable
from timlcy._primitives.views import View
from timlcy._support import limits
from timlcy._support.errors import UnsupportedError
from timlcy._support.types import Array

if TYPE_CHECKING:
    from timlcy._primitives.tape import Tape


def check_table_size(outputs: int, taps: int) -> None:
    if outputs * taps > limits.TABLE_ENTRIES:
        raise UnsupportedError(
            f"it needs {outputs} outputs of {taps} taps along one axis, "
            f"and the limit is {limits.TABLE_ENTRIES} taps in all"
        )


class Resample(Op):
    """y[outputs[i]] += weights[i] * x[sources[i]]. Exchanging the two gives the gradient."""

    def __init__(
        self, y: View, x: View, axis: int, outputs: Array, sources: Array, weights: Array
    ) -> None:
        super().__init__(y, x)
        self.axis, self.outputs, self.sources, self.weights = axis, outputs, sources, weights

    @property
    def float16(self) -> Float16:
        return Float16.WITH_INPUTS

    def calls(self) -> list[Call]:
        (x,), y = self.inputs, self.y
        old, new = x.shape[self.axis], y.shape[self.axis]
        inner = (x if old > 1 else y).strides[self.axis]
        order = np.argsort(self.outputs, kind="stable")
        starts = np.searchsorted(self.outputs[order], np.arange(new + 1))
        # A spare tap keeps the tables from being empty where every window lies in the padding.
        reads: dict[str, View | None] = {
            "x": x,
            "starts": ConstantTable(starts.astype(np.int32)).view(),
            "sources": ConstantTable(np.append(self.sources[order], 0).astype(np.int32)).view(),
            "weights": ConstantTable(np.append(self.weights[order], np.float32(0))).view(),
        }
        settings = {"shape": (y.size // (new * inner), old, new, inner)}
        return [Call("resample.Resample", {"y": y}, reads, settings)]

    def backward(self, tape: Tape, dy: View) -> None:
        (x,) = self.inputs
        dx = x.on(tape.builder.new(x.shape).buffer)
        op = Resample(dx, dy, self.axis, self.sources, self.outputs, self.weights)
        tape.add(x, tape.builder.emit(op))


def resample(builder: Builder, x: View, axis: int, taps: Array, weights: Array) -> View:
    """Taps and weights are (outputs, taps of each). A tap of weight 0 is never read."""
    order = x.order
    x = movement.dense(builder, x, order)
    y = builder.new((*x.shape[:axis], len(taps), *x.shape[axis + 1 :]), order)
    used = np.nonzero(weights)
    sources = taps[used].astype(np.int32)
    if sources.size and not 0 <= sources.min() <= sources.max() < x.shape[axis]:
        raise BindingError(f"a tap lies outside the {x.shape[axis]} entries of axis {axis}")
    return builder.emit(Resample(y, x, axis, used[0], sources, weights[used].astype(np.float32)))


def pick(builder: Builder, x: View, axis: int, indices: Array) -> View:
    return resample(builder, x, axis, indices[:, None], np.ones((len(indices), 1)))
