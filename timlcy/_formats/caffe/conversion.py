"""What a converter of one Caffe layer works with, and the table of converters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from timlcy._formats.caffe import fillers
from timlcy._formats.caffe.blobs import Weights
from timlcy._formats.caffe.definition import PHASES
from timlcy._formats.caffe.text import Message
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._storage.sources import Filler
from timlcy._storage.store import Store
from timlcy._support.errors import FormatError, ShapeError
from timlcy._support.types import Floats, Shape
from timlcy.layers._arithmetic import Arithmetic, Constant
from timlcy.layers._base import Layer, axis_of

Converter = Callable[["Conversion"], None]


class Kind(NamedTuple):
    convert: Converter
    block: str  # The field that holds its settings, such as pooling_param.
    fields: tuple[str, ...]  # Those that `convert` honours. Any other is refused.
    bottoms: tuple[int, int | None]  # The least and the most.


KINDS: dict[str, Kind] = {}


def converts(
    names: str, block: str = "", fields: str = "", bottoms: tuple[int, int | None] = (1, 1)
) -> Callable[[Converter], Converter]:
    def register(convert: Converter) -> Converter:
        for name in names.split():
            KINDS[name] = Kind(convert, block, tuple(fields.split()), bottoms)
        return convert

    return register


class Blocked(Exception):
    """Raised when a bottom comes from a refused layer, so that this layer cannot be checked."""


class MixesSamples(Exception):
    """The net must be built again, at the batch size that it declares."""


class EmbeddedNms(NamedTuple):
    """What is left of a DetectionOutput."""

    outputs: list[str]  # The boxes and the scores.
    attach: Callable[[Model], None]  # Makes the finished model a detector.


@dataclass
class Net:
    """The state of one import."""

    weights: Weights | None
    training: bool  # For a solver, rather than to predict.
    phase: str  # That of each layer that names none itself.
    batch: int  # As the file declares it.
    has_data_layer: bool  # Such a definition is for training, whoever reads it.
    reserved: set[str]  # Layers' names, which helping nodes must not take.
    graph: Graph = field(default_factory=Graph)
    store: Store = field(default_factory=Store)
    blobs: dict[str, str | None] = field(default_factory=dict)  # The node that last wrote each.
    labels: set[str] = field(default_factory=set)
    shared: dict[str, str] = field(default_factory=dict)  # From Caffe's names to the store's.
    multipliers: dict[str, tuple[float, float]] = field(default_factory=dict)
    unweighted: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    targets: set[str] = field(default_factory=set)  # The labels that losses read.
    ignored_labels: set[int | None] = field(default_factory=set)
    nms: EmbeddedNms | None = None

    def phase_of(self, layer: Message) -> str:
        return layer.choice("phase", PHASES, self.phase)

    def constant(self, values: Floats, name: str) -> str:
        node = self.graph.add(Constant(values.shape), [], name)
        self.store[node.parameters["value"]] = values
        return node.name


class Conversion:
    """The state of converting one Caffe layer.

    Converters refuse settings before they look at a bottom, which may be unknown.
    """

    def __init__(self, net: Net, definition: Message) -> None:
        self.net, self.definition = net, definition
        self.kind = definition.text("type")
        self.bottoms, self.tops = definition.texts("bottom"), definition.texts("top")
        self.name = definition.text("name") or (self.tops or [self.kind])[0]
        self.settings = definition.block(KINDS[self.kind].block)
        self.results: list[str] = []
        self.is_transposed = False  # Whether Caffe holds the first blob as (in, out).
        self._blobs = net.weights.peek(self.name) if net.weights else []
        self._stored: dict[int, str] = {}
        self._blobs_used = 0

    def bottom(self, index: int = 0) -> str:
        name = self.bottoms[index]
        if name not in self.net.blobs:
            raise FormatError(f"no earlier layer has the top {name!r}")
        node = self.net.blobs[name]
        if node is None:
            raise Blocked
        return node

    def all_bottoms(self) -> list[str]:
        return [self.bottom(index) for index in range(len(self.bottoms))]

    def shape(self, index: int = 0) -> Shape:
        return self.net.graph[self.bottom(index)].shape

    def axis(self, axis: int) -> int:
        """An axis of the first bottom along which values meet or move."""
        axis = axis_of(axis, self.shape())
        if axis == 0:
            self.mix_samples()
        return axis

    def mix_samples(self) -> None:
        if not self.net.graph.mixes_samples:
            raise MixesSamples

    def step(self, layer: Layer, *inputs: str) -> str:
        """Add a node on the way to this layer's result."""
        return self.net.graph.add(layer, inputs, self._spare_name()).name

    def finish(self, layer: Layer, *inputs: str, **roles: str) -> None:
        """Add the node of the next top. `roles` are as for `weighted`."""
        self.results.append(self.weighted(layer, inputs, roles, self._result_name()))

    def weighted(
        self,
        layer: Layer,
        inputs: Sequence[str],
        roles: dict[str, str],
        name: str | None = None,
        first: int = 0,
    ) -> str:
        """Add a node whose roles, each with its filler's field, are the blobs from `first` on."""
        name = name or self._spare_name()
        stored = {role: self._name_blob(i, role) for i, role in enumerate(roles, first)}
        node = self.net.graph.add(layer, inputs, name, stored)
        for index, role in enumerate(roles, first):
            if role in node.parameters:
                self._fill(index, stored[role], roles[role])
        return name

    def learnt(self, shape: Shape, filler: str, index: int, default: float) -> str:
        """A node that holds blob `index`."""
        node = self.weighted(Constant(shape, True), [], {"value": filler}, first=index)
        if self._stored[index] not in self.net.store:
            self.net.store[self._stored[index]] = Filler(shape, default)
        return node

    def constant(self, values: Floats) -> str:
        return self.net.constant(values, self._spare_name())

    def combine(self, operation: str, *inputs: str) -> str:
        return self.step(Arithmetic(operation), *inputs)

    def blob(self, index: int, shape: Shape) -> Floats | None:
        """The trained values, or None where the layer starts afresh."""
        self._blobs_used = max(self._blobs_used, index + 1)
        if not self._blobs:
            if self.net.weights and self.name not in self.net.unweighted:
                self.net.unweighted.append(self.name)
            return None
        assert self.net.weights
        if index >= len(self._blobs):
            raise FormatError(
                f"it needs more than the {len(self._blobs)} blob(s) that {self.net.weights.path} "
                "has for it. Use the prototxt that these weights were trained with."
            )
        blob = self._blobs[index]
        if _essential(blob.shape) != _essential(shape):
            raise ShapeError(
                f"its blob {index} must have shape {shape}, but {self.net.weights.path} has "
                f"{blob.shape}. Use the prototxt and input size that it was trained with."
            )
        return blob.reshape(shape)

    def close(self) -> None:
        # A ReLU may bear the name of the convolution after it, and must leave it its blobs.
        if self.net.weights and self._blobs and self._blobs_used:
            self.net.weights.advance(self.name)
        if self.net.weights and 0 < self._blobs_used < len(self._blobs):
            raise FormatError(
                f"it uses {self._blobs_used} blob(s), but {self.net.weights.path} has "
                f"{len(self._blobs)} for it. Use the prototxt that these weights were trained with."
            )

    def _specification(self, index: int) -> Message:
        specifications = self.definition.blocks("param")
        return specifications[index] if index < len(specifications) else Message()

    def _name_blob(self, index: int, role: str) -> str:
        if index not in self._stored:
            stem = f"{self.name}.{role}"
            names = itertools.chain([stem], (f"{stem}{count}" for count in itertools.count(2)))
            name = next(name for name in names if name not in self.net.graph.parameters)
            if sharing := self._specification(index).text("name"):
                name = self.net.shared.setdefault(sharing, name)
            self._stored[index] = name
        return self._stored[index]

    def _fill(self, index: int, name: str, filler: str) -> None:
        net, specification = self.net, self._specification(index)
        shape = net.graph.parameters[name].shape
        is_shared = name in net.multipliers
        rate, decay = net.multipliers.get(name, (1, 1))
        rate, decay = (
            specification.number("lr_mult", rate),
            specification.number("decay_mult", decay),
        )
        net.multipliers[name] = rate, decay
        if is_shared and not self._blobs:
            return
        flipped = self.is_transposed and index == 0
        held = shape[::-1] if flipped else shape
        values = self.blob(index, held)
        if values is not None:
            net.store[name] = values.T if flipped else values
        # Caffe would start a layer that has no filler from zeros, from which it cannot learn.
        elif filler in self.settings and (net.training or not net.weights):
            net.store[name] = fillers.initial_values(self.settings.block(filler), held)
            net.store[name].shape = shape

    def _result_name(self) -> str:
        if len(self.tops) > 1 and len(self.results) < len(self.tops):
            name = f"{self.name}/{self.tops[len(self.results)]}"
            return self._spare_name() if self._is_taken(name) else name
        return self._spare_name() if self.name in self.net.graph.nodes else self.name

    def _is_taken(self, name: str) -> bool:
        return name in self.net.reserved or name in self.net.graph.nodes

    def _spare_name(self) -> str:
        return self.net.graph.fresh_name(f"{self.name}/", self.net.reserved)


def _essential(shape: Shape) -> Shape:
    """A blob's shape without the axes of size 1 that only pad it.

    Old files give every blob four axes, and converters put a vector on any of them.
    """
    longer = tuple(size for size in shape if size != 1)
    return longer if len(longer) < 2 else shape[shape.index(longer[0]) :]
