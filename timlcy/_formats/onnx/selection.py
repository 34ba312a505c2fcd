"""Finds and tries the cut of an end-to-end YOLO in an ONNX graph; see `importing.selection`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from timlcy._formats.onnx.wiring import Wiring

if TYPE_CHECKING:
    from timlcy._formats.importing.selection import Role
    from timlcy._formats.importing.values import Known, Value
    from timlcy._formats.onnx.translate import Translator

_VIEWS = b"""
    Identity Cast Reshape Flatten Squeeze Unsqueeze Transpose Split Slice ReduceMax ArgMax
""".split()
_ROLES: dict[bytes, Role] = {b"TopK": "top", b"Shape": "shape", b"Size": "shape"}
_ROLES |= dict.fromkeys(_VIEWS, "view")


class Selection:
    def __init__(self, graph: Any, image: bytes, folder: str) -> None:
        from timlcy._formats.importing.selection import Cut, Step

        wiring = Wiring(graph, folder)
        self._nodes = [_unrounded(node, wiring) for node in graph.node]
        steps = [
            Step(_ROLES.get(node.op_type, "other"), list(node.input), list(node.output))
            for node in self._nodes
        ]
        self.cut = Cut(steps, image, [entry.name for entry in graph.output])

    @classmethod
    def of(cls, graph: Any, image: bytes, folder: str) -> Selection | None:
        """None for a graph whose wiring shows that it picks no such rows."""
        if not any(node.op_type == b"TopK" and node.input for node in graph.node):
            return None
        selection = cls(graph, image, folder)
        return selection if selection.cut.is_worth_a_trial else None

    def passes_trial(
        self, translator: Translator, values: Sequence[Value], scope: Mapping[bytes, Any]
    ) -> bool:
        """`values` are those of the cut's outputs, and then that of what it ranks."""
        cut = self.cut

        def run(tables: list[Known]) -> Value:
            given = {**scope, **dict(zip(cut.tables, tables))}
            rows: Value = translator.outputs([self._nodes[k] for k in cut.trial], cut.rows, given)[
                0
            ]
            return rows

        return cut.passes_trial(values[: len(cut.tables)], values[-1], run)


def _unrounded(node: Any, wiring: Wiring) -> Any:
    """An Identity in place of a node that ends a rounding, since scores may not survive that."""
    rounding = node.op_type == b"DequantizeLinear" and wiring.maker(
        node.input[0], b"QuantizeLinear"
    )
    if not rounding:
        return node
    return type(node)(op_type=b"Identity", input=[rounding.input[0]], output=list(node.output))
