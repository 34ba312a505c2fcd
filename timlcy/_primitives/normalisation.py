"""Batch normalisation, and the sums over channels that local response normalisation needs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from timlcy._primitives import movement
from timlcy._primitives.builder import Builder
from timlcy._primitives.elementwise import along_channels
from timlcy._primitives.op import NO_CLAMP, Call, Clamp, Fixed, Op, Tracking
from timlcy._primitives.persistent import State
from timlcy._primitives.views import NHWC, Buffer, View, innermost

if TYPE_CHECKING:
    from timlcy._primitives.tape import Tape


def _matrix(x: View) -> dict[str, int]:
    return {"rows": x.size // x.shape[1], "channels": x.shape[1]}


class BatchNorm(Op):
    """With a momentum it uses the batch's statistics, and tracks them; else the running ones."""

    clamp: Clamp = NO_CLAMP
    undoes_clamp = cheap_to_repeat = True

    def __init__(
        self, y: View, x: View, values: dict[str, View], epsilon: float, momentum: float | None
    ) -> None:
        super().__init__(y, x)
        self.epsilon, self.momentum = epsilon, momentum
        self.affine = {role: values.get(role) for role in ("weight", "bias")}
        self.running: dict[str, View | None] = {role: values[role] for role in ("mean", "variance")}
        # The batch's statistics must last until the update, which a prediction may precede.
        self.state = (Buffer if momentum is None else State)(
            4 * x.shape[1], per_sample=False
        ).view()
        self.scratch = (4 * 9 * (2 * x.shape[1] + 16), 0)  # Eight partial sums, and their total.

    def parameters(self) -> list[View]:
        return [view for view in self.affine.values() if view]

    def calls(self) -> list[Call]:
        (x,) = self.inputs
        prepare = Call(
            "norm.Prepare",
            {"state": self.state},
            {"x": None if self.momentum is None else x, **self.affine, **self.running},
            {**_matrix(x), "epsilon": self.epsilon},
            scratch=self.scratch,
        )
        reads: dict[str, View | None] = {"x": x, "state": self.state}
        settings = {**_matrix(x), "clamp": self.clamp}
        return [prepare, Call("norm.Normalise", {"y": self.y}, reads, settings, in_place=("x",))]

    def backward(self, tape: Tape, dy: View) -> None:
        (x,) = self.inputs
        dx = dy.on(Buffer(x.size)) if tape.wants(x) else None
        measured = self.momentum is not None
        call = Call(
            "norm.Gradient",
            {"y": dx, **{role: tape.slot(view) for role, view in self.affine.items()}},
            {"x": x, "dy": dy, "state": self.state},
            {**_matrix(x), "clamp": self.clamp, "epsilon": self.epsilon, "measured": measured},
            in_place=("dy",),
            scratch=self.scratch,
        )
        tape.builder.emit(Fixed(dx or self.state, call))
        if dx:
            tape.add(x, dx)

    def tracking(self, in_groups: bool) -> Tracking | None:
        if self.momentum is None:
            return None
        state, matrix, before, after = self.state, _matrix(self.y), [], []
        if in_groups:
            state = State(self.state.size).view()
            before = [Call("optimizer.Clear", {"y": state}, {}, {"size": state.size})]
            after = [Call("norm.Accumulate", {"totals": state}, {"state": self.state}, matrix)]
        settings = {**matrix, "momentum": self.momentum, "accumulated": in_groups}
        return Tracking(before, after, Call("norm.Track", self.running, {"state": state}, settings))


def batch_norm(
    builder: Builder, x: View, names: dict[str, str], epsilon: float, momentum: float | None
) -> View:
    op = builder.producer(x) if builder.rules.folds else None
    stage = ("normalise", names["mean"], names["variance"], epsilon)
    if op and along_channels(x, op, 1) and op.absorb_affine(stage):
        for role, operation in (("weight", "multiply"), ("bias", "add")):
            if role in names:
                op.absorb_affine((operation, names[role]))
        return x
    order = innermost(1, len(x.shape))
    x = movement.dense(builder, x, order)
    values = {role: builder.parameter(name, (x.shape[1],)) for role, name in names.items()}
    return builder.emit(BatchNorm(builder.new(x.shape, order), x, values, epsilon, momentum))


class SumChannels(Op):
    def __init__(self, y: View, x: View, before: int, after: int) -> None:
        super().__init__(y, x)
        self.before, self.after = min(before, x.shape[1]), min(after, x.shape[1])

    def calls(self) -> list[Call]:
        (x,) = self.inputs
        settings = {**_matrix(x), "before": self.before, "after": self.after}
        scratch = (0, 4 * 2 * (self.before + x.shape[1] + self.after + 32))
        return [
            Call(
                "norm.SumChannels",
                {"y": self.y},
                {"x": x},
                settings,
                in_place=("x",),
                scratch=scratch,
            )
        ]

    def backward(self, tape: Tape, dy: View) -> None:
        op = SumChannels(tape.builder.new(dy.shape), dy, self.after, self.before)
        tape.add(self.inputs[0], tape.builder.emit(op))


def sum_channels(builder: Builder, x: View, size: int) -> View:
    x = movement.dense(builder, x, NHWC)
    return builder.emit(SumChannels(builder.new(x.shape), x, (size - 1) // 2, size // 2))
