"""Softmax along one axis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from timlcy._primitives import movement
from timlcy._primitives.builder import Builder
from timlcy._primitives.elementwise import binary, unary
from timlcy._primitives.op import Call, Op
from timlcy._primitives.reduction import reduce
from timlcy._primitives.views import View, innermost

if TYPE_CHECKING:
    from timlcy._primitives.tape import Tape


class Softmax(Op):
    def __init__(self, y: View, x: View, axis: int, log: bool) -> None:
        super().__init__(y, x)
        self.axis, self.log = axis, log

    def calls(self) -> list[Call]:
        (x,), classes = self.inputs, self.y.shape[self.axis]
        settings = {"rows": x.size // classes, "classes": classes, "log": self.log}
        return [Call("softmax.Softmax", {"y": self.y}, {"x": x}, settings, in_place=("x",))]

    def backward(self, tape: Tape, dy: View) -> None:
        builder = tape.builder
        shares = unary(builder, "exp", self.y) if self.log else self.y
        terms = dy if self.log else binary(builder, "multiply", dy, self.y)
        spread = binary(builder, "multiply", shares, reduce(builder, "sum", terms, [self.axis]))
        tape.add(self.inputs[0], binary(builder, "subtract", terms, spread))


def softmax(builder: Builder, x: View, axis: int, log: bool) -> View:
    order = innermost(axis, len(x.shape))
    x = movement.dense(builder, x, order)
    return builder.emit(Softmax(builder.new(x.shape, order), x, axis, log))
