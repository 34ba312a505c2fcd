"""What each of a model's outputs means. It is inferred once, saved, and open to override."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from timlcy._model.graph import Graph
from timlcy._model.task_table import RAW, TASKS
from timlcy._support import checks
from timlcy._support.errors import ArgumentError
from timlcy._support.types import Shape
from timlcy.layers._base import Effect
from timlcy.layers._conv import Conv, Linear
from timlcy.layers._cost import _Cost
from timlcy.layers._layout import Gather, Slice

SCORES = ("logits", "softmax", "sigmoid", "indices")
_COARSE = 1.5  # The stride from which a map is no longer of the image's own size.
# Without a softmax, these many numbers are more often coordinates than scores: 2 or 3 for each of
# the 21 points of a hand, or of the 68, 98, 106, 468 or 478 of a face. So is an embedding's width.
_LANDMARK_WIDTHS = (42, 63, 136, 204, 196, 212, 1404, 1434)
_NARROWEST_EMBEDDING = 128
_PLACE_AXES = {"image": 0, "pixel": 2}


class Output(NamedTuple):
    """One of a model's outputs, with the `task` by which it is read.

    Where that is only a guess it counts as "values", until names for its classes, or labels to
    train or score it on, show that the guess was meant.
    """

    name: str
    shape: Shape  # Whole, with the batch axis.
    batch: int
    task: str
    scores: str  # Logits; probabilities from a softmax or a sigmoid; or the best classes' indices.
    axis: int | None  # Of the classes, in `shape`. None where each place has a single number.
    basis: str  # "graph", "guess" or "user".

    @property
    def width(self) -> int:
        """How many numbers the output has for each image or pixel."""
        return 1 if self.axis is None else self.shape[self.axis]

    @property
    def size(self) -> Shape:
        """The places that one image has a class for, such as (rows, columns); () for just one."""
        others = [size for axis, size in enumerate(self.shape) if axis != self.axis]
        if others and self.axis != 0:
            # An exporter may have merged the batch axis with the next.
            others[:1] = [others[0] // self.batch] if others[0] > self.batch else []
        return tuple(others) if math.prod(others) > 1 else ()

    def fits(self, task: str) -> bool:
        if task == RAW:
            return True
        by_image = math.prod(self.shape) % (self.batch * self.width) == 0
        return by_image and len(self.size) == _PLACE_AXES.get(TASKS[task].scores_each or "")

    def as_task(self, task: str) -> Output:
        if not self.fits(task):
            raise ArgumentError(
                f"the task {task} needs scores for each {TASKS[task].scores_each}, but the output "
                f"{self.name!r} has the shape {self.shape[1:]}. Choose another task."
            )
        return self._replace(task=task, basis="user")

    def record(self) -> dict[str, Any]:
        return {"task": self.task, "scores": self.scores, "axis": self.axis, "basis": self.basis}

    @classmethod
    def from_record(cls, graph: Graph, name: str, record: Mapping[str, Any]) -> Output:
        shape, axis = graph[name].shape, record["axis"]
        return cls(
            name,
            shape,
            graph.input.shape[0],
            checks.choice("an output's task", record["task"], TASKS),
            checks.choice("an output's scores", record["scores"], SCORES),
            None if axis is None else checks.integer("an output's axis", axis, 0, len(shape) - 1),
            checks.choice("an output's basis", record["basis"], ("graph", "guess", "user")),
        )


def infer(graph: Graph) -> list[Output]:
    from timlcy._model.passes.scores import trace_scores

    traces, outputs = trace_scores(graph), []
    for name in graph.outputs:
        trace, shape = traces[name], graph[name].shape
        output = Output(name, shape, graph.input.shape[0], "", trace.scores, trace.axis, "graph")
        several = trace.scores == "sigmoid" and output.width > 1
        task = "label_map" if output.size else "labels" if several else "classes"
        if trace.kind == "values" or not shape or math.prod(shape) % (output.batch * output.width):
            output = output._replace(task=RAW)
        else:
            plain = trace.kind == "log_softmax" or _is_plain(graph, output)
            settled = trace.kind != "other" and output.fits(task) and plain
            settled = settled and _stands_for_all(graph, output)
            output = output._replace(task=task, basis="graph" if settled else "guess")
        outputs.append(output)
    return outputs


def _is_plain(graph: Graph, output: Output) -> bool:
    """Whether scores of this kind can only be those of classes."""
    if output.scores == "softmax":
        return True
    if output.scores == "indices":
        return bool(output.size)
    if not output.size:
        is_embedding = output.width >= _NARROWEST_EMBEDDING and output.width.bit_count() == 1
        return not is_embedding and output.width not in _LANDMARK_WIDTHS
    if (output.scores, output.width) == ("sigmoid", 1):
        return True
    # A coarser map may be heat maps of joints, or features. One or three channels of the image's
    # own size are the picture that a denoiser or an upscaler gives.
    return output.width not in (1, 3) and max(graph.input.shape) < _COARSE * max(output.size)


def _stands_for_all(graph: Graph, output: Output) -> bool:
    """Whether no other output says something else, such as a box, which a task would then drop."""
    if len(graph.outputs) == 1 or isinstance(graph[output.name].layer, _Cost):
        return True
    ours, depth = _weighted_layers(graph, output.name), len(graph.ancestors([output.name]))
    for name in set(graph.outputs) - {output.name}:
        theirs = _weighted_layers(graph, name)
        # An auxiliary head, as in GoogLeNet and FCN, repeats the answer from a shallower layer.
        is_auxiliary = graph[name].shape == output.shape and len(graph.ancestors([name])) != depth
        # Otherwise, one of the two must be a step on the way to the other, as features are.
        if not (
            is_auxiliary or theirs < ours or ours < theirs or _repeats(graph, name, output.name)
        ):
            return False
    return True


def _weighted_layers(graph: Graph, output: str) -> set[str]:
    names = graph.ancestors([output])
    return {name for name in names if graph[name].layer._effect is Effect.MULTIPLY}


def _repeats(graph: Graph, first: str, second: str) -> bool:
    """Whether two outputs are forms of the same scores, such as logits and the best class."""
    apart = graph.ancestors([first]) ^ graph.ancestors([second])
    return not any(isinstance(graph[name].layer, Conv | Linear | Slice | Gather) for name in apart)


def carried_over(old: Sequence[Output], graph: Graph) -> list[Output]:
    """A changed graph's outputs, with what was known of each that is still there and fits."""
    known, outputs = {output.name: output for output in old}, []
    for output in infer(graph):
        if (before := known.get(output.name)) and len(before.shape) == len(output.shape):
            kept = Output.from_record(graph, output.name, before.record())
            if before.shape == output.shape or (before.basis == "user" and kept.fits(kept.task)):
                output = kept
        outputs.append(output)
    return outputs
