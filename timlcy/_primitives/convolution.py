"""Convolution and its transpose, each of which is the other's data gradient."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from timlcy._primitives import gemm, movement, winograd
from timlcy._primitives.builder import Builder
from timlcy._primitives.elementwise import scalar
from timlcy._primitives.gemm import Problem
from timlcy._primitives.op import NO_CLAMP, Call, Clamp, Fixed, Float16, Op, Tiled
from timlcy._primitives.packing import Affine, FoldedBias, Panels
from timlcy._primitives.persistent import Plain
from timlcy._primitives.views import NHWC, Buffer, View
from timlcy._primitives.window import Window
from timlcy._support.types import Shape

if TYPE_CHECKING:
    from timlcy._primitives.tape import Tape


class Filter(NamedTuple):
    weight: str
    shape: Shape  # OIHW
    groups: int
    bias: str | None = None

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.shape[0] > 1 == self.shape[1]


class _Filtering(Op):
    """What a convolution and its transpose share. A second input, if any, is a residual to add."""

    def __init__(self, builder: Builder, y: View, x: View, filter: Filter) -> None:
        super().__init__(y, x)
        self.machine, self.samples, self.filter = builder.machine, builder.samples, filter
        self.learning, self.may_transform = builder.rules.learns, builder.winograd

    @property
    def float16(self) -> Float16:
        # One output gains nothing from wide vectors. A detector's is often the sum of a box's bins.
        return Float16.ALWAYS if self.y.shape[1] > 1 else Float16.BETWEEN_CONVOLUTIONS

    def use_float16(self) -> None:
        self.machine = self.machine.in_float16()

    def _panels(self, affine: Affine = (), width: int = 0) -> Panels:
        """The packed weights, by default in the register tile's panels."""
        filter, machine = self.filter, self.machine
        groups, width = filter.groups, width or machine.panel
        if filter.is_depthwise:
            # In float16, zero weights keep the lanes past the last channel from overflowing.
            width = gemm.round_up(groups, machine.lanes if machine.dtype == "float16" else 1)
            groups, width = (
                1,
                width if self.learning else gemm.depthwise_spacing(width, machine.dtype),
            )
        return Panels(filter.weight, filter.shape, groups, width, affine, machine.dtype)

    def _bias(self, affine: Affine = ()) -> View | None:
        name, channels, dtype = self.filter.bias, self.y.shape[1], self.machine.dtype
        if affine or (name and dtype != "float32"):
            own = (("add", name),) if name else ()
            return FoldedBias(channels, own + affine, dtype).view((1, channels, 1, 1))
        return Plain(name, channels).view((1, channels, 1, 1)) if name else None

    @property
    def weights(self) -> View:
        return self._panels().view()

    @property
    def bias(self) -> View | None:
        return self._bias()

    def parameters(self) -> list[View]:
        return [view for view in (self.weights, self.bias) if view]

    def _problem(self, x: View, y: View, window: Window) -> Problem:
        return Problem(self.machine, self.samples, x, y, window, self.filter.groups)

    def _tile_sizes(self, problem: Problem, learning: bool) -> list[int]:
        return winograd.candidates(problem, learning) if self.may_transform else [0]

    def _add_to_inputs(self, other: View) -> bool:
        if len(self.inputs) > 1 or self.filter.is_depthwise:
            return False
        if other.shape != self.y.shape or not other.is_nhwc:
            return False
        self.inputs.append(other)
        return True

    def _backward(self, tape: Tape, dy: View, direction: Problem, opposite: Op) -> None:
        """`direction` is the plain convolution between x and dy, whichever way that runs."""
        for added in (self.bias, *self.inputs[1:]):
            if added:
                tape.add(added, dy)
        if slot := tape.slot(self.weights):
            if self.may_transform and winograd.gradient_pays(direction):
                calls = [winograd.weight_gradient(direction, slot)]
            else:
                calls = gemm.weight_gradient(direction, slot, self.filter.is_depthwise)
            tape.builder.emit(Fixed(slot, *calls))
        if tape.wants(self.inputs[0]):
            tape.add(self.inputs[0], tape.builder.emit(opposite), opposite)


class Convolution(_Filtering, Tiled):
    window: Window
    clamp: Clamp = NO_CLAMP
    movable = True

    def __init__(self, builder: Builder, y: View, x: View, filter: Filter, window: Window) -> None:
        super().__init__(builder, y, x, filter)
        self.window = window
        self.affine: Affine = ()
        self._choose_tile()

    def use_float16(self) -> None:
        super().use_float16()
        self._choose_tile()

    def _choose_tile(self) -> None:
        self.tile_sizes = self._tile_sizes(self.problem, self.learning)
        self.tile_size = self.tile_sizes[0]

    def cycles_with(self, size: int) -> float:
        return winograd.cycles(self.problem, size)

    def weight_bytes_with(self, size: int) -> int:
        each_tap = self.weights.buffer.nbytes() // self.window.taps
        return each_tap * winograd.weights_for_each_pair(self.window, size)

    @property
    def problem(self) -> Problem:
        return self._problem(self.inputs[0], self.y, self.window)

    @property
    def rows_at_once(self) -> int:  # type: ignore[override]
        return winograd.outputs_of(self.problem, self.tile_size) if self.tile_size else 1

    def absorb_sum(self, other: View) -> bool:
        return self.clamp == NO_CLAMP and self._add_to_inputs(other)

    def absorb_affine(self, stage: tuple[Any, ...]) -> bool:
        linear = stage[0] in ("add", "subtract", "multiply", "divide", "normalise")
        if not linear or self.clamp != NO_CLAMP or len(self.inputs) > 1:
            return False
        self.affine += (stage,)
        return True

    def calls(self) -> list[Call]:
        filter, bias, size = self.filter, self._bias(self.affine), self.tile_size
        residual = self.inputs[1] if len(self.inputs) > 1 else None
        problem = self.problem._replace(bias=bias, residual=residual, clamp=self.clamp)
        panels = self._panels(self.affine)
        if filter.is_depthwise:
            return [
                gemm.depthwise(problem, panels.view(), panels.width, 0, (self.window.size[1], 1))
            ]
        if size and self.learning:
            return winograd.convolve_learning(problem, panels.view(), size)
        if size:
            weights = winograd.Transformed(self.machine, panels, self.window, size)
            return [winograd.convolve(problem, weights.view(), size)]
        lone = problem.x.shape[2:] == (1, 1) and problem.pixels == filter.groups == 1
        if lone and self.window == Window() and not (residual or self.learning):
            strips = self._panels(self.affine, gemm.strip_width(problem.outputs))
            return [gemm.matrix_vector(problem, strips.view())]
        return [gemm.direct(problem, panels.view())]

    def backward(self, tape: Tape, dy: View) -> None:
        builder, x = tape.builder, self.inputs[0]
        dy, filter = movement.as_nhwc(builder, dy), self.filter._replace(bias=None)
        opposite = Transposed(builder, builder.new(x.shape), dy, filter, self.window)
        self._backward(tape, dy, self._problem(x, dy, self.window), opposite)


class _Phase(NamedTuple):
    """Along one axis, the outputs of a transposed convolution that use the same taps."""

    outputs: range
    taps: range  # Last first.
    pad: int
    dilation: int


def _phases(window: Window, axis: int, extent: int) -> Iterator[_Phase]:
    size, stride, pad, dilation = (part[axis] for part in window)
    step = stride // math.gcd(stride, dilation)
    for last in range(size - 1, max(size - 1 - step, -1), -1):
        first = (last * dilation - pad) % stride
        if first < extent:
            shift = (last * dilation - pad - first) // stride
            yield _Phase(
                range(first, extent, stride),
                range(last, -1, -step),
                shift,
                step * dilation // stride,
            )


class Transposed(_Filtering):
    """Runs as one convolution of stride 1 for each phase, on weights repacked for it."""

    def __init__(self, builder: Builder, y: View, x: View, filter: Filter, window: Window) -> None:
        super().__init__(builder, y, x, filter)
        self.geometry = window

    def absorb_sum(self, other: View) -> bool:
        return self.geometry.stride == (1, 1) and self._add_to_inputs(other)

    def calls(self) -> list[Call]:
        down, across = (list(_phases(self.geometry, a, self.y.shape[2 + a])) for a in (0, 1))
        reached = [sum(len(phase.outputs) for phase in phases) for phases in (down, across)]
        calls = []
        if tuple(reached) != self.y.shape[2:]:
            calls += movement.Copy(self.y, self.bias or scalar(0)).calls()
        for rows in down:
            for columns in across:
                calls += self._phase_calls(rows, columns)
        return calls

    def _phase_calls(self, rows: _Phase, columns: _Phase) -> list[Call]:
        size, width = (len(rows.taps), len(columns.taps)), self.geometry.size[1]
        window = Window(
            size, (1, 1), (rows.pad, columns.pad, 0, 0), (rows.dilation, columns.dilation)
        )
        y = self.y.slice(2, rows.outputs).slice(3, columns.outputs)
        residual = self.inputs[1] if len(self.inputs) > 1 else None
        problem = self._problem(self.inputs[0], y, window)._replace(
            bias=self.bias, residual=residual
        )
        first = rows.taps[0] * width + columns.taps[0]
        steps = (
            rows.taps.step * width if size[0] > 1 else 0,
            columns.taps.step if size[1] > 1 else 0,
        )
        if self.filter.is_depthwise:
            return [gemm.depthwise(problem, self.weights, self._panels().width, first, steps)]

        floats = problem.groups * gemm.round_up(problem.outputs, self.machine.panel) * problem.depth
        panels = Buffer(floats, self.machine.dtype, per_sample=False).view()
        shape = (problem.groups, problem.inputs, problem.outputs, self.geometry.taps)
        reverse = Call(
            "conv_gradient.ReverseWeights",
            {"result": panels},
            {"weights": self.weights},
            {"shape": shape, "size": size, "first": first, "steps": steps},
        )
        # Weights that are transformed in every run would lose too many digits in float16.
        if self.machine.dtype == "float32" and (tile := self._tile_sizes(problem, True)[0]):
            return [reverse, *winograd.convolve_learning(problem, panels, tile)]
        return [reverse, gemm.direct(problem, panels)]

    def backward(self, tape: Tape, dy: View) -> None:
        builder, x = tape.builder, self.inputs[0]
        dy, filter = movement.as_nhwc(builder, dy), self.filter._replace(bias=None)
        opposite = Convolution(builder, builder.new(x.shape), dy, filter, self.geometry)
        self._backward(tape, dy, self._problem(dy, x, self.geometry), opposite)


def convolve(
    builder: Builder, x: View, shape: Shape, names: dict[str, str], window: Window, groups: int
) -> View:
    weights = (shape[1], x.shape[1] // groups, *window.size)
    filter = Filter(names["weight"], weights, groups, names.get("bias"))
    x = movement.as_nhwc(builder, x)
    return builder.emit(Convolution(builder, builder.new(shape), x, filter, window))


def convolve_transposed(
    builder: Builder, x: View, shape: Shape, names: dict[str, str], window: Window, groups: int
) -> View:
    weights = (x.shape[1], shape[1] // groups, *window.size)
    filter = Filter(names["weight"], weights, groups, names.get("bias"))
    x = movement.as_nhwc(builder, x)
    return builder.emit(Transposed(builder, builder.new(shape), x, filter, window))


def connect_fully(builder: Builder, x: View, width: int, names: dict[str, str]) -> View:
    """A 1x1 convolution on one pixel. A map is read as it lies, and its weights packed to match."""
    images, depth = x.shape[0], x.size // x.shape[0]
    weights = (width, *x.shape[1:]) if x.is_nhwc else (width, depth, 1, 1)
    x = x.transpose(NHWC) if x.is_nhwc else x
    pixel = movement.as_nhwc(builder, movement.reshape(builder, x, (images, depth, 1, 1)))
    filter = Filter(names["weight"], weights, 1, names.get("bias"))
    y = builder.new((images, width, 1, 1))
    return builder.emit(Convolution(builder, y, pixel, filter, Window())).reshape((images, width))
