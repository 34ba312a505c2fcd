"""Spaces out the pixels of maps on which a depthwise convolution would thrash the cache.

That kernel reads one vector from each of some thirty pixels before it reads the next. Where
pixels are a multiple of 1 KiB apart, all of those fall into a few sets of the first-level cache,
and each line is fetched again for each of its vectors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from timlcy._primitives.convolution import Convolution
from timlcy._primitives.gemm import depthwise_spacing
from timlcy._primitives.op import Op
from timlcy._primitives.views import NHWC, Buffer


def space_out_pixels(ops: Sequence[Op], fixed: Collection[Buffer]) -> None:
    """Changes the maps that pass from one convolution straight to others, but for the `fixed`."""
    users: defaultdict[Buffer, list[Op]] = defaultdict(list)
    for op in ops:
        for view in (op.y, *op.inputs):
            users[view.buffer].append(op)
    for buffer, (writer, *readers) in users.items():
        y = writer.y
        convolutions = [op for op in (writer, *readers) if isinstance(op, Convolution)]
        if not any(op.filter.is_depthwise for op in convolutions) or y.buffer is not buffer:
            continue
        images, channels, rows, columns = y.shape if y.is_nhwc and y.covers else (0, 0, 0, 0)
        spacing = depthwise_spacing(channels, y.dtype)
        # A sum is often written in the place of its residual, which needs both to be dense.
        is_private = len(writer.inputs) == 1 and all(op.inputs[0] == y for op in readers)
        is_free = is_private and len(convolutions) == 1 + len(readers) and buffer not in fixed
        if is_free and spacing > channels and rows * columns > 1:
            whole = buffer.like(images * rows * columns * spacing)
            writer.y = whole.view((images, spacing, rows, columns), NHWC).slice(1, range(channels))
            for op in readers:
                op.inputs[0] = writer.y
