"""TensorFlow's SAME padding, which ONNX calls SAME_UPPER."""

from __future__ import annotations

from collections.abc import Sequence

from timlcy._formats.importing.draft import Draft
from timlcy._primitives.window import Window


def shared_out(totals: Sequence[int], more_after: bool = True) -> tuple[int, int, int, int]:
    """Splits the total padding of the rows and of the columns into (top, left, bottom, right)."""
    rows, columns = (max(total, 0) for total in totals)
    top, left = ((total + (not more_after)) // 2 for total in (rows, columns))
    return top, left, rows - top, columns - left


def same_padded(
    draft: Draft, window: Window, extent: Sequence[int], more_after: bool = True
) -> Window:
    """As `with_same_padding`. The padding of a strided window ties the draft to its input size."""
    if window.stride != (1, 1):
        draft.fix_input_size()
    return with_same_padding(window, extent, more_after)


def with_same_padding(window: Window, extent: Sequence[int], more_after: bool = True) -> Window:
    """The window that gives ceil(size / stride) outputs on a map of (rows, columns)."""
    totals = [
        window.reach(axis) - 1 - (size - 1) % window.stride[axis]
        for axis, size in enumerate(extent)
    ]
    return window._replace(pad=shared_out(totals, more_after))
