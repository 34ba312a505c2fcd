"""The kinds of label that a data set can have."""

from __future__ import annotations

from enum import Enum


class Annotation(Enum):
    """What a data set says about each image. The values are those of `open_data(task=)`."""

    CLASS = "classes"  # One name or number.
    LABELS = "labels"  # A tuple of names.
    VALUES = "values"  # A tuple of measurements.
    MAP = "label_map"  # The path of a label map.
    BOXES = "boxes"  # `Boxes`.
