"""What the planner is told of a training run."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._primitives.builder import Builder
    from timlcy._primitives.losses import Loss
    from timlcy._primitives.op import Call
    from timlcy._primitives.views import View
    from timlcy._support.types import Floats


class TrainedOutput(Protocol):
    """How one output of the graph is trained. Each task has such a class."""

    @property
    def skipped_layer(self) -> str | None:
        """A last softmax or sigmoid that the loss includes, and that training leaves out."""

    def loss_input(self, builder: Builder, y: View) -> View:
        """Emit what the forward pass must still do to the output. Its gradient comes free."""

    def loss(self, builder: Builder, x: View, class_weights: Floats | None) -> Loss: ...


class UpdateRule(Protocol):
    """What the planner needs of an optimiser."""

    def _slots(self) -> tuple[str, ...]: ...

    def _can_pack_slots(self) -> bool: ...

    def _update(self, name: str, weights: View, state: dict[str, View], size: int) -> Call: ...


class TrainingSetup(NamedTuple):
    """Without an optimiser, the plan counts feature maps, deltas and labels, but is never run."""

    outputs: Sequence[TrainedOutput]
    optimizer: UpdateRule | None = None
    frozen: Collection[str] = ()
    class_weights: Floats | None = None
    untracked: Collection[str] = ()  # Layers that learn, but keep to their running statistics.

    @property
    def fixed_statistics(self) -> set[str]:
        return {*self.frozen, *self.untracked}

    def fixed_parameters(self, graph: Graph) -> set[str]:
        """Those that get no gradient. Freezing one of two layers that share weights fixes them."""
        frozen = {name for layer in self.frozen for name in graph[layer].parameters.values()}
        return frozen | {name for name, need in graph.parameters.items() if not need.trainable}

    def learning_layers(self, graph: Graph) -> set[str]:
        """The layers that training changes, and all that follow them."""
        fixed, learning = self.fixed_parameters(graph), set[str]()
        untracked = self.fixed_statistics
        for node in graph.nodes.values():
            tracks = node.layer._tracks_statistics and node.name not in untracked
            learns = not fixed.issuperset(node.parameters.values())
            if tracks or learns or not learning.isdisjoint(node.inputs):
                learning.add(node.name)
        return learning
