"""Turns a prediction's ops to float16, after they have been lowered and fused in float32.

Convolutions compute in float16. An op that is safe in it follows its inputs. Every other op stays
in float32, as do the network's input and outputs, and copies convert between the two.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from timlcy._primitives.movement import Copy
from timlcy._primitives.op import Float16, Op
from timlcy._primitives.views import Buffer, View
from timlcy._support.types import DType


def in_float16(ops: Sequence[Op], ends: Collection[Buffer]) -> list[Op]:
    """The ops with their conversions. The buffers in `ends` stay float32; others are retyped."""
    narrow_ops, wide = _choose(ops, ends)
    for op in narrow_ops:
        if op.y.buffer not in wide:
            op.y.buffer.dtype = "float16"
    constants: list[Op] = []  # Their conversions go first, where they break no chain of bands.
    result: list[Op] = []
    converted: dict[View, View] = {}
    for op in ops:
        if isinstance(op, Copy):  # It converts as it copies.
            result.append(op)
            continue
        dtype: DType = "float16" if op in narrow_ops else "float32"
        for index, x in enumerate(op.inputs):
            if _is_float(x) and x.dtype != dtype:
                if x not in converted:
                    converted[x] = _new_like(x, dtype)
                    conversions = result if x.buffer.per_sample else constants
                    conversions.append(_copy(converted[x], x, op))
                op.inputs[index] = converted[x]
        result.append(op)
        if op in narrow_ops:
            if op.y.dtype != dtype:
                y, op.y = op.y, _new_like(op.y, dtype)
                result.append(_copy(y, op.y, op))
            op.use_float16()
    return constants + result


def _choose(ops: Sequence[Op], ends: Collection[Buffer]) -> tuple[set[Op], set[Buffer]]:
    """The ops that run in float16, and the buffers that must be float32."""
    readers: defaultdict[Buffer, list[Op]] = defaultdict(list)
    before_convolutions: set[Buffer] = set()
    for op in reversed(ops):
        for x in op.inputs:
            readers[x.buffer].append(op)
            if op.float16 is Float16.ALWAYS or op.y.buffer in before_convolutions:
                before_convolutions.add(x.buffer)
    narrow: set[Op] = set()
    wide = set(ends)
    halves: set[Buffer] = set()  # Those that a float16 op writes.
    for op in ops:
        maps = [x.buffer for x in op.inputs if x.buffer.per_sample]
        follows = bool(maps) and all(x in halves and x not in wide for x in maps)
        if isinstance(op, Copy) and not maps and op.inputs[0].size == 1:
            continue  # It fills a padded map, whose type the copy of the inside decides.
        if isinstance(op, Copy) and _is_float(op.y):
            runs = follows or {r.float16 for r in readers[op.y.buffer]} == {Float16.ALWAYS}
        elif op.float16 is Float16.BETWEEN_CONVOLUTIONS:
            runs = follows and op.y.buffer in before_convolutions
        else:
            runs = op.float16 is Float16.ALWAYS or (follows and op.float16 is Float16.WITH_INPUTS)
        if runs:
            narrow.add(op)
        (halves if runs else wide).add(op.y.buffer)
    return narrow, wide


def _is_float(x: View) -> bool:
    return x.dtype in ("float32", "float16")


def _new_like(x: View, dtype: DType) -> View:
    """A dense view of a new buffer, which lies as x does if x is dense too."""
    buffer = Buffer(x.size, dtype)
    return x.on(buffer) if x.covers else buffer.view(x.shape, x.order)


def _copy(y: View, x: View, served: Op) -> Op:
    op = Copy(y, x)
    op.layer = served.layer
    return op
