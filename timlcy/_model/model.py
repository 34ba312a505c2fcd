"""All that a model file holds. Formats turn a file into a Model, or back."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from timlcy._model.graph import Graph
from timlcy._model.outputs import Output, carried_over, infer
from timlcy._model.task_record import TaskRecord
from timlcy._model.task_table import RAW, TASKS
from timlcy._storage.sources import Source
from timlcy._storage.store import Store
from timlcy._support import checks
from timlcy._support.errors import ShapeError, UnsupportedError
from timlcy._support.types import Array, Shape
from timlcy.layers._arithmetic import ArgMax
from timlcy.layers._input import Input


class TrainedOn(NamedTuple):
    """The data set of the last training."""

    images: int
    fingerprints: bytes  # Of all of them or of a sample, one after another.


class _Labels:
    """What the weights were trained to say, and so is shared wherever they are."""

    classes: list[str] | None = None
    ignore_label: int | None = None
    trained_on: TrainedOn | None = None
    trained_since_record = False  # A task record that describes the weights is then out of date.


class Model:
    def __init__(self, graph: Graph, store: Store) -> None:
        self.graph, self.store = graph, store
        # How an image becomes an input, as JSON values. Mean and scale are the Input layer's.
        self.preprocessing: dict[str, Any] = {}
        self.scaling_basis = "default"  # How it is known what the pixels become; see `pixels`.
        self._labels = _Labels()
        self._outputs: list[Output] | None = None
        self._task_record: TaskRecord | None = None

    @property
    def classes(self) -> list[str] | None:
        return self._labels.classes

    @classes.setter
    def classes(self, names: list[str] | None) -> None:
        self._labels.classes = names

    @property
    def ignore_label(self) -> int | None:
        return self._labels.ignore_label

    @ignore_label.setter
    def ignore_label(self, label: int | None) -> None:
        self._labels.ignore_label = label

    @property
    def task_record(self) -> TaskRecord | None:
        """What the task keeps beside the graph, such as a detector's family or taught sums."""
        record = self._task_record
        is_outdated = record and record.describes_weights and self._labels.trained_since_record
        return None if is_outdated else record

    @task_record.setter
    def task_record(self, record: TaskRecord | None) -> None:
        if self._task_record and self._task_record.task:
            self._outputs = None
        self._task_record = record
        if record and record.describes_weights:
            self._labels.trained_since_record = False
        if record and record.task:  # The first output then stands for all.
            first, *others = (output.as_task(RAW) for output in self.outputs)
            self._outputs = [first._replace(task=record.task), *others]

    @property
    def trained_on(self) -> TrainedOn | None:
        return self._labels.trained_on

    @trained_on.setter
    def trained_on(self, data: TrainedOn | None) -> None:
        self._labels.trained_on = data

    @property
    def outputs(self) -> list[Output]:
        if self._outputs is None:
            self._outputs = infer(self.graph)
        return self._outputs

    @outputs.setter
    def outputs(self, outputs: list[Output]) -> None:
        self._outputs = outputs

    def class_count(self, output: Output) -> int:
        """How many classes an output tells apart. A single score is that of the second of two."""
        record = self.task_record
        if record and record.class_count and output.task == record.task:
            return record.class_count
        node = self.graph[output.name]
        while output.scores == "indices" and node.inputs:
            source = self.graph[node.inputs[0]]
            if isinstance(node.layer, ArgMax):
                return source.shape[node.layer.axis]
            node = source
        return max(output.width, 2)

    def task_of(self, output: Output) -> str:
        """An output's task. A guessed one counts only once its classes have names."""
        named = self.classes and len(self.classes) == self.class_count(output)
        settled = output.basis != "guess" or (named and output.fits(output.task))
        return output.task if settled else RAW

    def main_output(self, *, guessing: bool = False) -> Output | None:
        """The output that says what an image shows, if any does."""
        usable = [output for output in self.outputs if self.task_of(output) != RAW]
        if guessing and not usable and len({output.shape for output in self.outputs}) == 1:
            usable = [o for o in self.outputs if o.task != RAW and o.fits(o.task)]
        return max(usable, key=self._rank, default=None)

    @property
    def task(self) -> str:
        output = self.main_output()
        return output.task if output else RAW

    @property
    def is_regression(self) -> bool:
        """Whether it has one output, and that is known to be real numbers."""
        return [output.task for output in self.outputs] == [RAW]

    def scored_output(self) -> Output:
        """The main output, for a caller whose labels or names say that there is one."""
        if output := self.main_output(guessing=True):
            return output
        raise self.not_scores_error()

    def not_scores_error(self) -> UnsupportedError:
        shapes = ", ".join(str(output.shape[1:] or output.shape) for output in self.outputs)
        return UnsupportedError(
            f"this model's outputs, of shape {shapes}, are not scores of classes, as far as its "
            "graph shows. If they are, say so with task= (--task). Otherwise use Network.predict, "
            "and read them as the model's makers say."
        )

    def _rank(self, output: Output) -> tuple[bool, bool, bool, int]:
        # Auxiliary heads, as in GoogLeNet and FCN, branch off before the deepest one.
        depth = len(self.graph.ancestors([output.name])) if len(self.outputs) > 1 else 0
        # Sigmoids beside a softmax are more often a box, or attributes.
        return not output.size, output.scores != "indices", output.scores != "sigmoid", depth

    def set_task(self, task: str) -> None:
        """Say what the main output means. No other output then outranks it."""
        if (record := self.task_record) and record.task:
            if record.task == task:
                return
            self.task_record = None
        outputs = self.outputs
        if checks.choice("task", task, TASKS) == RAW:
            self._outputs = [output.as_task(task) for output in outputs]
            return
        fitting = [output for output in outputs if output.fits(task)] or outputs
        main = max(fitting, key=lambda o: (o.basis != "guess", self._rank(o))).as_task(task)
        self._outputs = [
            main
            if o.name == main.name
            else o._replace(basis="guess")
            if self._rank(o) >= self._rank(main)
            else o
            for o in outputs
        ]

    def mark_trained(self) -> None:
        """Note that the weights were trained. That also settles each output's guessed task."""
        self.store.untrained, self._labels.trained_since_record = False, True
        if any(output.basis == "guess" for output in self.outputs):
            self._outputs = [
                o._replace(basis="user") if o.basis == "guess" and o.fits(o.task) else o
                for o in self.outputs
            ]

    def on_graph(self, graph: Graph) -> Model:
        """A model with this graph on the same weights, and with all that still holds for it."""
        model, record = copy.copy(self), self.task_record
        model.graph = graph
        model._outputs = self._outputs and carried_over(self._outputs, graph)
        model.task_record = record and record.carried_over(self.graph, graph)
        return model

    @property
    def untrained(self) -> bool:
        """A definition without weights can be inspected and trained, but predicts nothing."""
        return self.store.untrained

    @untrained.setter
    def untrained(self, value: bool) -> None:
        self.store.untrained = value

    @property
    def input(self) -> Input:
        layer = self.graph.input.layer
        assert isinstance(layer, Input)
        return layer

    def fill_missing(self) -> None:
        """Give initial values to parameters that the store lacks, and check the others."""
        rectified = {
            source
            for node in self.graph.nodes.values()
            if node.layer._rectifies
            for source in node.inputs
        }
        for node in self.graph.nodes.values():
            for name in node.parameters.values():
                need = self.graph.parameters[name]
                if name not in self.store:
                    self.store[name] = need.initial_values(node.name in rectified)
                elif self.store[name].shape != need.shape:
                    raise ShapeError(
                        f"layer {node.name!r} needs {name!r} of shape {need.shape}, "
                        f"but the model holds {self.store[name].shape}"
                    )

    def with_graph(self, graph: Graph, values: Mapping[str, Source | Array] = {}) -> Model:
        """A model with this graph, and the parameters that it names: `values`, or else copies."""
        model = self.on_graph(graph)
        model._labels = copy.deepcopy(self._labels)
        model.store = self.store.copy(graph.parameters.keys() - values.keys())
        for name, value in values.items():
            model.store[name] = value
        model.fill_missing()
        return model

    def stored_as(self, dtype: str | None) -> Model:
        """The same, with the weights of its convolutions and linear layers in this type.

        Biases and statistics are few and their range is wide, so they stay as they are. So do
        weights that int8 would ruin.
        """
        if dtype is None:
            return self
        from timlcy._model.passes.weight_noise import ruined_by_int8
        from timlcy._storage import narrow

        dtype = checks.choice("dtype", dtype, ("float32", "float16", "int8"))
        model = copy.copy(self)
        model.store = Store()
        model.untrained = self.untrained
        ruined = ruined_by_int8(self.graph, self.store) if dtype == "int8" else set()
        for name, need in self.graph.parameters.items():
            source = self.store[name]
            if dtype == "float32":
                source = narrow.AsFloat32(source)
            elif need.fan_in and source.dtype != "int8" and name not in ruined:
                source = (narrow.as_int8 if dtype == "int8" else narrow.AsFloat16)(source, name)
            model.store[name] = source
        if dtype == "float32":
            model.graph = self.graph.in_float(self.graph.nodes)
        return model

    def with_input(self, layer: Input) -> Model:
        """A model with another Input layer, whose mean replaces the present one."""
        node = self.graph.input
        model = copy.copy(self)
        model.store = self.store.copy(self.store.sources.keys() - node.parameters.values())
        return model.with_graph(self.graph.rebuilt({node.name: layer}))

    def resized(self, shape: Shape) -> Model:
        """A model for another input size, on the same store."""
        if shape == self.input.shape:
            return self
        if not self.graph.resizable:
            raise UnsupportedError(
                f"this model's arithmetic on shapes was worked out for input {self.input.shape} "
                f"when it was imported; import the original file with input_shape={shape}"
            )
        layer = Input._from_settings(self.input._settings() | {"shape": shape})
        try:
            model = self.on_graph(self.graph.rebuilt({self.graph.input.name: layer}))
            model.fill_missing()
        except ShapeError as error:
            raise ShapeError(
                f"the input cannot change from {self.input.shape} to {shape}: {error}"
                + batch_axis_hint(shape, len(self.input.shape))
            ) from None
        return model


def batch_axis_hint(shape: Shape, axes: int) -> str:
    """For an error that a shape with one more than the usual `axes` may have caused."""
    if len(shape) != axes + 1:
        return ""
    return f"\nGive the input's shape without the batch axis, as in {shape[1:]}."
