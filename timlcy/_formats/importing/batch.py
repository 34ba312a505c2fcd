"""Cuts a draft for several samples down to one, so that it can be repeated over any number."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from timlcy._formats.importing.draft import Draft
from timlcy._formats.importing.values import Known, known
from timlcy._model.passes.batch import crosses, needed_nodes
from timlcy._support.types import Array, Shape
from timlcy.layers._arithmetic import Constant
from timlcy.layers._base import Effect, Layer, Node
from timlcy.layers._layout import (
    Concat,
    Expand,
    Reshape,
)


class _Mixes(Exception):
    pass


class _SampleAxis(NamedTuple):
    """Entry i along `axis` belongs to sample i // run % batch."""

    axis: int
    run: int


class OneSample(NamedTuple):
    """What must be replaced in a draft for it to take one sample."""

    layers: dict[str, Layer]
    weights: dict[str, dict[str, Known]]


def for_one_sample(draft: Draft) -> OneSample | None:
    """The changes that leave one sample, or None if the samples mix or are not in the outputs."""
    try:
        return _Splitter(draft).split()
    except _Mixes:
        return None


def is_repetition(double: Draft, single: Draft) -> bool:
    """Whether a file's draft for two samples is its draft for one, run twice."""
    shapes = [
        [draft.graph[name].shape for name in draft.graph.outputs] for draft in (double, single)
    ]
    return (
        for_one_sample(double) is not None
        and all(two == (2 * one[0], *one[1:]) if one else False for two, one in zip(*shapes))
        # A model may compute with the batch size itself.
        and [_distinct(values) for values in double.measures]
        == [_distinct(values) for values in single.measures]
    )


def _distinct(values: Array) -> bytes:
    return np.unique(values).tobytes()


class _Splitter:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.graph = draft, draft.graph
        self.batch = self.graph.input.shape[0]
        self.places = {self.graph.input.name: _SampleAxis(0, 1)}
        single = self.graph.input.layer._changed(batch=1)
        self.result = OneSample({self.graph.input.name: single}, {})

    def split(self) -> OneSample:
        for node in needed_nodes(self.graph):
            if not any(name in self.places for name in node.inputs):
                self._follow_constants(node)
            if any(name in self.places for name in node.inputs):
                reshapes = node.layer._effect is Effect.RESHAPE
                self.places[node.name] = (self._reshape if reshapes else self._pass_through)(node)
        for name in self.graph.outputs:
            shape = self.graph[name].shape
            if not shape or shape[0] % self.batch:
                raise _Mixes
            end_to_end = _SampleAxis(0, shape[0] // self.batch)
            if name not in self.places:
                self._shrink_constant(self.graph[name], end_to_end)
            elif self.places[name] != end_to_end:
                raise _Mixes
        return self.result

    def _follow_constants(self, node: Node) -> None:
        """Shrinks the constants that a layer reads, if they repeat for each sample."""
        for source in (self.graph[name] for name in node.inputs):
            if source.shape[:1] == (self.batch,):
                with suppress(_Mixes):
                    self._shrink_constant(source, _SampleAxis(0, 1))
                    self.places[source.name] = _SampleAxis(0, 1)

    def _single(self, shape: Shape, place: _SampleAxis) -> Shape:
        return tuple(
            size // self.batch if i == place.axis else size for i, size in enumerate(shape)
        )

    def _reshape(self, node: Node) -> _SampleAxis:
        x, before = self.graph[node.inputs[0]].shape, self.places[node.inputs[0]]
        run = before.run * math.prod(x[before.axis + 1 :])
        for axis in range(len(node.shape)):
            inner = math.prod(node.shape[axis + 1 :])
            if run % inner == 0 and inner * node.shape[axis] % (run * self.batch) == 0:
                place = _SampleAxis(axis, run // inner)
                break
        else:
            raise _Mixes
        if isinstance(node.layer, Reshape):
            old, new = self._single(x, before), self._single(node.shape, place)
            sizes = [
                given if given == -1 or (given == 0 and old[i] == new[i]) else new[i]
                for i, given in enumerate(node.layer.shape)
            ]
            self.result.layers[node.name] = Reshape(sizes)
        return place

    def _pass_through(self, node: Node) -> _SampleAxis:
        found = set()
        for name in set(node.inputs) & self.places.keys():
            x, (axis, run) = self.graph[name].shape, self.places[name]
            if crosses(node, x, axis):
                raise _Mixes
            found.add(_SampleAxis(node.layer._axis_after(axis, x, node.shape), run))
        if len(found) > 1:
            raise _Mixes
        (place,) = found
        from_end = place.axis - len(node.shape)
        for name in set(node.inputs) - self.places.keys():
            shape = self.graph[name].shape
            spans = len(shape) >= -from_end and shape[from_end] > 1
            if spans or isinstance(node.layer, Concat):
                self._shrink_constant(
                    self.graph[name], _SampleAxis(len(shape) + from_end, place.run)
                )
        if isinstance(node.layer, Expand) and len(node.layer.shape) >= -from_end:
            sizes = list(node.layer.shape)
            sizes[from_end] = 1
            self.result.layers[node.name] = Expand(sizes)
        return place

    def _shrink_constant(self, node: Node, place: _SampleAxis) -> None:
        """Cuts a constant down to one sample's part, which must be the same for all samples."""
        if not isinstance(node.layer, Constant) or node.shape[place.axis] % (
            self.batch * place.run
        ):
            raise _Mixes
        run = place.run * math.prod(node.shape[place.axis + 1 :])
        parts = self.draft.weights[node.name]["value"].array.reshape(-1, self.batch, run)
        if not (parts == parts[:, :1]).all():
            raise _Mixes
        shape = self._single(node.shape, place)
        self.result.layers[node.name] = Constant(shape, node.layer.trainable)
        self.result.weights[node.name] = {"value": known(parts[:, 0].reshape(shape))}
