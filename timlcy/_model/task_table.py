"""The table of tasks: one row for each thing that a model's output can mean.

Each row's code is in the folder of the same name in `timlcy/_tasks`. This module imports nothing
heavy, since the command line reads it as it starts.
"""

from __future__ import annotations

from typing import Literal, NamedTuple


class TaskRow(NamedTuple):
    gives: str  # For messages, as in "the model gives ..." and "the data has ...".
    # What one output scores classes for. None where the task is not read from one output's scores.
    scores_each: Literal["image", "pixel"] | None = None
    taught_class: str | None = None  # For a task that is taught from examples of one kind alone.
    scored_on: str | None = None  # The task whose labels score it, if it has none of its own.
    # Whether a graph that only looks like this task may yet be a classifier.
    may_score_classes: bool = False


RAW = "values"  # The task of an output whose meaning is not known.

TASKS = {
    "classes": TaskRow("one label for each image", "image"),
    "labels": TaskRow("any number of labels for each image", "image", may_score_classes=True),
    "label_map": TaskRow("a label for each pixel", "pixel"),
    "boxes": TaskRow("boxes"),
    "anomaly": TaskRow("a map of oddness", taught_class="good", scored_on="classes"),
    RAW: TaskRow("real numbers", may_score_classes=True),
}
