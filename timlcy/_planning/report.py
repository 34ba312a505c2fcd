"""What `Network.memory` gives."""

from __future__ import annotations

from typing import NamedTuple

from timlcy._model.graph import Graph
from timlcy._storage.store import Store
from timlcy._support.text import format_bytes


class LayerMemory(NamedTuple):
    """A layer's nominal bytes at the maximum batch size, before any sharing."""

    name: str
    forward: int
    backward: int
    params: int


class Memory:
    """A plan's bytes, leaving out Python itself and the caller's data. Printing gives a table.

    `notes` has a sentence for each way in which the plan changes the result to fit its limit.
    """

    def __init__(
        self, params: int, pool: int, scratch: int, layers: list[LayerMemory], notes: list[str]
    ) -> None:
        self.params, self.pool, self.scratch, self.layers = params, pool, scratch, layers
        self.notes = notes

    @property
    def total(self) -> int:
        return self.params + self.pool + self.scratch

    def __repr__(self) -> str:
        width = max(len(name) for name in ("scratch", *(layer.name for layer in self.layers)))
        rows = [("layer", "forward", "backward", "params")]
        rows += [(layer.name, *map(format_bytes, layer[1:])) for layer in self.layers]  # type: ignore[misc]
        lines = [
            name.ljust(width) + "".join(f"{cell:>12}" for cell in cells) for name, *cells in rows
        ]
        totals = [
            f"{name:<{width}}{format_bytes(getattr(self, name)):>12}  {meaning}".rstrip()
            for name, meaning in (
                ("params", "weights as held, labels, gradients and optimiser state"),
                ("pool", "feature maps and deltas as placed"),
                ("scratch", "the kernels' working space, and a very long plan itself"),
                ("total", ""),
            )
        ]
        return "\n".join([*lines, "-" * len(lines[0]), *totals, *self.notes])


def layer_memory(graph: Graph, store: Store, level: int, batch_size: int) -> list[LayerMemory]:
    batch, layers = max(batch_size // graph.input.shape[0], 1), []
    for node in graph.nodes.values():
        forward, backward, labels = node.layer._nominal_bytes(node.shape, batch, level)
        weights = sum(store[name].nbytes for name in node.parameters.values())
        layers.append(LayerMemory(node.name, forward, backward, labels + weights))
    return layers
