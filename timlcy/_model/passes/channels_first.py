"""Takes the transposes out from between the layers of a graph that has its channels last.

Convolutions take NCHW, so such a graph has a transpose on either side of each. They copy nothing,
but a sum or a concatenation between two of them neither fuses nor runs in bands. So each transpose
to NHWC is deferred for as long as layers can do without it, and mostly cancels the next.
"""

from __future__ import annotations

from collections.abc import Sequence

from timlcy._model.graph import Graph
from timlcy._primitives.views import NHWC
from timlcy.layers._arithmetic import ArgMax
from timlcy.layers._base import Effect, Layer, Node
from timlcy.layers._cost import Softmax
from timlcy.layers._layout import (
    NCHW,
    Identity,
    Reshape,
    Transpose,
)


def channels_first(graph: Graph) -> Graph:
    """A graph that gives the same outputs from the same parameters, at this input size alone."""
    if not any(_is_transpose(node, NHWC) for node in graph.nodes.values()):
        return graph
    return _Rewriter(graph).rewritten()


def _is_transpose(node: Node, axes: Sequence[int]) -> bool:
    return isinstance(node.layer, Transpose) and node.layer.axes == axes


class _Rewriter:
    def __init__(self, old: Graph) -> None:
        self._old, self._new = old, Graph()
        # For each old layer, the new ones that hold its output: as it was, and transposed to NCHW.
        self._original: dict[str, str] = {}
        self._as_nchw: dict[str, str] = {}
        self._deferred: set[str] = set()  # Old layers whose NCHW form is the one to go on with.

    def rewritten(self) -> Graph:
        old, new = self._old, self._new
        for node in old.nodes.values():
            self._rewrite(node)
            if node.name in old.outputs and (source := self._as_original(node.name)) != node.name:
                new.add(Identity(), [source], node.name)
        new.outputs, new.resizable, new.mixes_samples = old.outputs, False, old.mixes_samples
        return new

    def _rewrite(self, node: Node) -> None:
        name, layer = node.name, node.layer
        deferred = not self._deferred.isdisjoint(node.inputs)
        if _is_transpose(node, NHWC):
            self._as_nchw[name] = self._rounded(node, self._as_original(node.inputs[0]))
            self._deferred.add(name)
        elif deferred and _is_transpose(node, NCHW):
            self._original[name] = self._rounded(node, self._nchw(node.inputs[0]))
        elif deferred and self._takes_maps(node) and (moved := layer._on_nchw()):
            self._as_nchw[name] = self._add(node, moved, [*map(self._nchw, node.inputs)], True)
            self._deferred.add(name)
        elif deferred and (direct := self._without_transpose(node)):
            self._original[name] = self._add(node, direct, [self._nchw(node.inputs[0])])
        else:
            self._original[name] = self._add(node, layer, [*map(self._as_original, node.inputs)])
            if getattr(layer, "channels_last", False) and len(node.shape) == 4:
                self._deferred.add(name)

    def _takes_maps(self, node: Node) -> bool:
        # Training looks for a softmax at the very end.
        is_last = isinstance(node.layer, Softmax) and node.name in self._old.outputs
        return not is_last and all(len(self._old[name].shape) == 4 for name in node.inputs)

    def _without_transpose(self, node: Node) -> Layer | None:
        """A layer that gives the node's own output from its input in NCHW, if there is one."""
        layer, shape = node.layer, self._old[node.inputs[0]].shape
        if layer._effect is Effect.RESHAPE and node.inputs[0] in self._as_nchw:
            return Reshape(node.shape) if shape[1:3] == (1, 1) or shape[3] == 1 else None
        if isinstance(layer, ArgMax) and layer.axis in (3, -1):
            return layer._changed(axis=1)
        return None

    def _add(self, node: Node, layer: Layer, inputs: list[str], is_nchw: bool = False) -> str:
        name = node.name
        if is_nchw and name in self._old.outputs:  # That name is for the output in its own layout.
            name = self._new.fresh_name(f"{name}/{layer._stem()}", self._old.nodes)
        self._new.add(layer, inputs, name, node.parameters)
        self._new.annotate(name, node.quantization, node.int8_weights)
        return name

    def _rounded(self, node: Node, source: str) -> str:
        """Keeps the rounding of a transpose that is left out."""
        return self._add(node, Identity(), [source], True) if node.quantization else source

    def _as_original(self, name: str) -> str:
        if name not in self._original:
            self._original[name] = self._transposed(name, self._as_nchw[name], NHWC)
        return self._original[name]

    def _nchw(self, name: str) -> str:
        if name not in self._as_nchw:
            self._as_nchw[name] = self._transposed(name, self._original[name], NCHW)
        return self._as_nchw[name]

    def _transposed(self, name: str, source: str, axes: Sequence[int]) -> str:
        if axes == NCHW or name in self._new.nodes:
            name = self._new.fresh_name(f"{name}/transpose", self._old.nodes)
        return self._new.add(Transpose(axes), [source], name).name
