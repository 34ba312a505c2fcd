"""Max pooling."""

from __future__ import annotations

from typing import TYPE_CHECKING

from timlcy._primitives import movement
from timlcy._primitives.builder import Builder
from timlcy._primitives.op import Call, Fixed, Float16, Op
from timlcy._primitives.views import NHWC, Buffer, View
from timlcy._primitives.window import Window
from timlcy._support.errors import UnsupportedError
from timlcy._support.types import Shape

if TYPE_CHECKING:
    from timlcy._primitives.tape import Tape


class MaxPool(Op):
    window: Window
    movable = True

    def __init__(self, y: View, x: View, window: Window, records_winners: bool) -> None:
        super().__init__(y, x)
        if records_winners and window.taps >= 2**24:
            raise UnsupportedError(f"a window of {window.size} is too large to train through")
        self.window = window
        # 1 + each winner's tap, or 0 where nothing won.
        winners = Buffer(y.size, "uint8" if window.taps < 256 else "int32")
        self.winners = winners.view(y.shape, NHWC) if records_winners else None

    @property
    def float16(self) -> Float16:
        return Float16.WITH_INPUTS

    def calls(self) -> list[Call]:
        writes = {"y": self.y, "winners": self.winners}
        return [Call("pool.MaxPool", writes, {"x": self.inputs[0]}, {"window": self.window})]

    def backward(self, tape: Tape, dy: View) -> None:
        (x,) = self.inputs
        dx = tape.builder.new(x.shape)
        reads: dict[str, View | None] = {"dy": dy, "winners": self.winners}
        call = Call("pool.MaxPoolGradient", {"dx": dx}, reads, {"window": self.window})
        tape.add(x, tape.builder.emit(Fixed(dx, call)))


def max_pool(builder: Builder, x: View, shape: Shape, window: Window) -> View:
    x, trains = movement.as_nhwc(builder, x), builder.training and builder.rules.learns
    return builder.emit(MaxPool(builder.new(shape), x, window, trains))
