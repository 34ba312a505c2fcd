"""Conversions between floats and bytes, tables, sums and products."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlcy._primitives.builder import Builder
from timlcy._primitives.elementwise import walk
from timlcy._primitives.int8.functions import evaluated
from timlcy._primitives.int8.rounding import fixed_point, weighted_sum
from timlcy._primitives.movement import Copy
from timlcy._primitives.op import Call, Op
from timlcy._primitives.quantization import Quantization
from timlcy._primitives.views import View, broadcast_shape
from timlcy._primitives.window import Window


class Elementwise(Op):
    """One kernel of qelementwise.pyx. `inputs` are its operands by name."""

    window, movable = Window(), True

    def __init__(
        self,
        kernel: str,
        y: View,
        inputs: dict[str, View],
        table: View | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(y, *inputs.values())
        self._kernel, self._roles, self._table, self._settings = (
            kernel,
            tuple(inputs),
            table,
            settings,
        )

    def calls(self) -> list[Call]:
        y, *inputs = walk(self.y, *self.inputs, long_lines=True)
        reads: dict[str, View | None] = dict(zip(self._roles, inputs))
        reads |= {"table": self._table} if self._table else {}
        kernel = f"qelementwise.{self._kernel}"
        return [Call(kernel, {"y": y}, reads, self._settings, in_place=self._roles)]


def quantization_of(x: View) -> Quantization:
    assert x.quantization
    return x.quantization


def from_bytes(builder: Builder, x: View, quantization: Quantization) -> View:
    """A network's input of int8 or uint8, as an int8 map."""
    if x.dtype == "uint8":
        return builder.emit(Copy(builder.new(x.shape, x.order, quantization), x))
    x.buffer.quantization = quantization
    return x


def as_float(builder: Builder, x: View) -> View:
    if not x.quantization:
        return x
    if ("float", x) not in builder.rewrites:
        scale, zero = x.quantization.grid
        op = Elementwise(
            "Dequantize", builder.new(x.shape, x.order), {"x": x}, scale=scale, zero=zero
        )
        builder.rewrites["float", x] = builder.keep(builder.emit(op))
    return builder.rewrites["float", x]


def rounded(builder: Builder, x: View, target: Quantization) -> View:
    """x, of floats or of bytes, as the target's bytes."""
    if not x.quantization:
        y = builder.new(x.shape, x.order, target)
        settings: dict[str, Any] = {"factor": 1 / target.scale, "bounds": target.bounds}
        return builder.emit(Elementwise("Quantize", y, {"x": x}, **settings))
    return x if target.holds(x.quantization) else add(builder, x, x, 0, target)


def _new_result(builder: Builder, a: View, b: View, target: Quantization) -> View:
    shape = broadcast_shape([a.shape, b.shape])
    return builder.new(shape, next((x.order for x in (a, b) if x.shape == shape), None), target)


def add(builder: Builder, a: View, b: View, sign: int, target: Quantization) -> View:
    """a + sign * b."""
    first, second = quantization_of(a), quantization_of(b)
    weights, factor = weighted_sum(first.scale / target.scale, sign * second.scale / target.scale)
    op = Elementwise(
        "Add",
        _new_result(builder, a, b, target),
        {"a": a, "b": b},
        zeros=(first.zero_point, second.zero_point),
        weights=weights,
        factor=factor,
        bounds=target.bounds,
    )
    return builder.emit(op)


def multiply(builder: Builder, a: View, b: View, target: Quantization) -> View:
    first, second = quantization_of(a), quantization_of(b)
    op = Elementwise(
        "Multiply",
        _new_result(builder, a, b, target),
        {"a": a, "b": b},
        zeros=(first.zero_point, second.zero_point),
        factor=fixed_point(first.scale * second.scale / target.scale).tolist(),
        bounds=target.bounds,
    )
    return builder.emit(op)


def look_up(
    builder: Builder, function: str, constants: tuple[float, ...], x: View, target: Quantization
) -> View:
    every = quantization_of(x).real(np.arange(256, dtype=np.uint8).view(np.int8))
    with np.errstate(all="ignore"):
        values = evaluated(function, every.astype(np.float64), constants)
    y, table = builder.new(x.shape, x.order, target), builder.table(target.nearest(values))
    return builder.emit(Elementwise("Lookup", y, {"x": x}, table))
