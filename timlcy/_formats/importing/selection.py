"""The end of an end-to-end YOLO, which picks its best rows. It is cut off, to run after the plan.

Exporters spell that step in many ways. So the cut is found from the wiring alone, and then tried.
The file's own nodes are worked out on made-up cells, and must give the rows that `best_rows` does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from timlcy._formats.importing.values import Computed, Known, Value, known
from timlcy._model.detectors import attach
from timlcy._model.detectors.box_format import BoxFormat, Coding, Columns, Level, Suppression
from timlcy._model.detectors.file_outputs import ROWS, FileOutputs, best_rows
from timlcy._model.detectors.layouts.embedded import described, with_extras
from timlcy._model.detectors.outputs import input_size
from timlcy._support.errors import Error

if TYPE_CHECKING:
    from timlcy._model.model import Model
    from timlcy._support.types import Array

Name = Any  # Of a tensor: its bytes in ONNX, and its number in a .tflite.
# A node that ranks values, one that only rearranges them or finds their largest, one that reads
# only a shape, and any other.
Role = Literal["top", "view", "shape", "other"]
_FIRST_COLUMNS = 6  # Of a row: the box, the score and the class.
_GOLDEN = 0.6180339887498949  # Its multiples, less their whole part, are all different.


class Step(NamedTuple):
    role: Role
    inputs: Sequence[Name]
    outputs: Sequence[Name]


class Cut:
    """Where a graph would be cut, if what follows turns out to pick an end-to-end YOLO's rows."""

    def __init__(self, steps: Sequence[Step], image: Name, outputs: Sequence[Name]) -> None:
        """`steps` are the graph's nodes, in an order that can run, and one is of the role "top"."""
        top = next(step for step in steps if step.role == "top")
        self._makers = {name: step for step in steps for name in step.outputs}
        self._of_image, picked = _following(steps, [image]), _following(steps, top.outputs)
        read = [x for step in steps if picked.intersection(step.outputs) for x in step.inputs]
        self.ranked = top.inputs[0]  # It has a value for each cell.
        # The tensors that hold all cells, from which the rows are picked.
        self.tables = list(
            dict.fromkeys(self._source(x) for x in read if x in self._of_image - picked)
        )
        self.rows = [name for name in outputs if name in picked]
        self._order: list[str | int] = []
        self.outputs = list(self.tables)  # What the graph gives instead.
        for name in outputs:
            self._order.append(ROWS if name in picked else len(self.outputs))
            self.outputs += [] if name in picked else [name]
        before = self._of_image - _following(steps, self.tables).difference(self.tables)
        # The places of the steps that lead from the tables to the rows.
        self.trial = [k for k, step in enumerate(steps) if before.isdisjoint(step.outputs)]
        self._found: tuple[BoxFormat, list[float]] | None = None

    @property
    def is_worth_a_trial(self) -> bool:
        """Whether one output is picked from at most the boxes, the scores and further columns."""
        return len(self.rows) == 1 and len(self.tables) in (1, 2, 3)

    def _source(self, name: Name) -> Name:
        while (step := self._makers.get(name)) and step.role == "view":
            name = step.inputs[0]
        return name

    def passes_trial(
        self, tables: Sequence[Value], ranked: Value, run: Callable[[list[Known]], Value]
    ) -> bool:
        """Whether the rows are a YOLO's. `run` works them out from values for the tables."""
        if self._found:
            return True
        if not all(isinstance(x, Computed) and len(x.shape) > 1 for x in tables):
            return False
        cells, scores = math.prod(ranked.shape) // tables[0].shape[0], self._source(self.ranked)
        shapes = [[size for size in x.shape[1:] if size > 1] for x in tables]
        if scores not in self.tables or any(cells not in s or len(s) > 2 for s in shapes):
            return False
        for if_square in (True, False) if [cells, cells] in shapes else (True,):
            columns = [
                Columns(
                    k,
                    cells,
                    math.prod(s) // cells,
                    if_square if s == [cells] * 2 else s[0] != cells,
                )
                for k, s in enumerate(shapes)
            ]
            values = [_made_up(x.shape, its) for x, its in zip(tables, columns)]
            try:
                rows = run([known(array) for array in values])
            except Error:
                return False
            if isinstance(rows, Known) and len(rows.shape) == 3:
                self._found = _explaining(rows.array[0], values, columns, self.tables.index(scores))
            if self._found:
                break
        return bool(self._found)

    def attach(self, model: Model) -> None:
        """Make the model, whose graph gives `outputs`, a detector that picks the same rows."""
        assert self._found
        form, factors = self._found
        (level,) = form.levels
        form = form._replace(levels=[level._replace(points=None)], size=input_size(model.graph))
        form = with_extras(form, level.points, model) if level.points else form
        attach(model, described(form, FileOutputs(self._order, factors=factors)))


def _following(steps: Sequence[Step], names: Sequence[Name]) -> set[Name]:
    """These tensors, and all whose values depend on theirs."""
    found = set(names)
    for step in steps:
        if step.role != "shape" and found.intersection(step.inputs):
            found.update(step.outputs)
    return found


def _made_up(shape: Sequence[int], columns: Columns) -> Array:
    """Values of 0 to 1 that all differ. The first cell's are the highest, in every column."""
    values = np.arange(1, math.prod(shape[1:]) + 1, dtype=np.float64)
    values *= _GOLDEN
    values %= 1
    table = values.astype(np.float32).reshape(1, *shape[1:])
    table *= 0.75
    first = columns.of([table] * (columns.output + 1), 0)[0]
    first[...] = first / 4 + 0.8
    return np.broadcast_to(table, shape)


def _explaining(
    rows: Array, values: list[Array], columns: list[Columns], of_scores: int
) -> tuple[BoxFormat, list[float]] | None:
    """The format that gives these rows, and the factor by which each of their columns differs."""
    if not (level := _level(columns, of_scores, rows.shape[1] - _FIRST_COLUMNS)):
        return None
    codings: tuple[Coding, ...] = ("corners", "centres")
    for every_class, coding in product((True, False), codings):
        rules = Suppression(overlap=1, most=len(rows), every_class=every_class)
        form = BoxFormat([level], coding, (1, 1), None, suppression=rules)
        ours = best_rows(form, values, 0).astype(float)
        if ours.shape != rows.shape:
            return None
        factors = (ours * rows).sum(0) / np.square(ours).sum(0).clip(1e-9)
        factors[4:_FIRST_COLUMNS] = 1
        if np.allclose(ours * factors, rows, 1e-4, 1e-5 * np.abs(factors)):
            return form, [float(f"{factor:.6g}") for factor in factors]
    return None


def _level(columns: list[Columns], of_scores: int, extras: int) -> Level | None:
    """The boxes, the scores and any further columns, whether one table joins them or not."""
    scores, others = columns[of_scores], columns[:of_scores] + columns[of_scores + 1 :]
    boxes = next((table for table in others if table.width == 4), None)
    rest = next((table for table in others if table != boxes), None)
    if not boxes:
        boxes, scores = scores.part(0, 4), scores.part(4)
    if extras > 0 and not rest:
        scores, rest = scores.part(0, -extras), scores.part(-extras)
    return Level(scores, boxes, points=rest) if scores.length else None
