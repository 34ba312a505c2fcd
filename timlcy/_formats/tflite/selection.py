"""Finds and tries the cut of an end-to-end YOLO in a .tflite; see `importing.selection`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from timlcy._formats.tflite.contents import Subgraph
from timlcy._formats.tflite.translate import Translator

if TYPE_CHECKING:
    from timlcy._formats.importing.selection import Cut, Role
    from timlcy._formats.importing.values import Known, Value
    from timlcy._formats.tflite.draft import LiteDraft

_VIEWS = (
    *("CAST", "QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"),
    *("SPLIT_V", "SLICE", "STRIDED_SLICE", "REDUCE_MAX", "ARG_MAX"),
)
_ROLES: dict[str, Role] = {"TOPK_V2": "top", "SHAPE": "shape"}
_ROLES |= dict.fromkeys(_VIEWS, "view")


def cut_of(graph: Subgraph, image: int) -> Cut | None:
    """None for a graph whose wiring shows that it picks no such rows. `image` is its input."""
    if not any(op.kind == "TOPK_V2" and op.inputs for op in graph.operations):
        return None
    from timlcy._formats.importing.selection import Cut, Step

    steps = [Step(_ROLES.get(op.kind, "other"), op.inputs, op.outputs) for op in graph.operations]
    cut = Cut(steps, image, graph.outputs)
    return cut if cut.is_worth_a_trial else None


def passes_trial(cut: Cut, draft: LiteDraft, graph: Subgraph, values: Sequence[Value]) -> bool:
    """`values` are those of the cut's outputs, and then that of what it ranks."""
    operations, tensors = [graph.operations[k] for k in cut.trial], list(graph.tensors)
    # The trial is in floats, since its made-up values would not survive the file's rounding.
    for index in (*cut.tables, *(index for op in operations for index in op.outputs)):
        if len(tensors[index].scales):
            tensors[index] = tensors[index]._replace(type="float32", scales=np.empty(0, np.float32))
    tail = Subgraph(tensors, tuple(cut.tables), tuple(cut.rows), operations)

    def run(tables: list[Known]) -> Value:
        rows: Value = Translator(draft).outputs(tail, tables)[0]
        return rows

    return cut.passes_trial(values[: len(cut.tables)], values[-1], run)
