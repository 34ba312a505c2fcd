"""What each of a model's outputs means. It is inferred once, saved, and open to override."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from timlcy._model.graph import Graph
from timlcy._model.scores import trace_scores
from timlcy._model.task_table import RAW, TASKS
from timlcy._support import checks
from timlcy._support.errors import ArgumentError
from timlcy._support.types import Shape

SCORES = ("logits", "softmax", "sigmoid", "indices")
# Raw scores on a map much coarser than the image are more often features, or a detector's grid.
_COARSEST_STRIDE = 8
_PLACE_AXES = {"image": 0, "pixel": 2}


class Output(NamedTuple):
    """`task` is how the output is read.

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
        """The numbers for each place."""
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
            output = output._replace(task=task, basis="graph" if settled else "guess")
        outputs.append(output)
    return outputs


def _is_plain(graph: Graph, output: Output) -> bool:
    """Whether scores of this kind, in this company, can only be those of classes."""
    if output.scores == "softmax" or (output.scores == "sigmoid" and not output.size):
        return True
    if output.scores == "indices":
        return bool(output.size)
    if len({graph[name].shape for name in graph.outputs}) > 1:
        return False  # They may be boxes, landmarks or features.
    if not output.size:
        return True
    # A denoiser or an upscaler gives a colour image, or a grey one that no sigmoid has bounded.
    stride = max(graph.input.shape) / max(output.size)
    if output.width == 3 and stride <= 1:
        return False
    return output.scores == "sigmoid" or (output.width > 1 and stride <= _COARSEST_STRIDE)


def carried_over(old: Sequence[Output], graph: Graph) -> list[Output]:
    """For a changed graph: what was known of each output that is still there, and still fits."""
    known, outputs = {output.name: output for output in old}, []
    for output in infer(graph):
        if (before := known.get(output.name)) and len(before.shape) == len(output.shape):
            kept = Output.from_record(graph, output.name, before.record())
            if before.shape == output.shape or (before.basis == "user" and kept.fits(kept.task)):
                output = kept
        outputs.append(output)
    return outputs
