"""The base of the one record that a model's task keeps beside the graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._model.model import Model
    from timlcy._storage.sources import Source

R = TypeVar("R", bound="TaskRecord")


class TaskRecord:
    """What a task needs to know and the graph does not show, such as where a detector's boxes are.

    A record never changes, so models may share it. `Model` carries it along and never looks inside.
    """

    key: ClassVar[str]  # Its name in a file.
    # Whether it holds only for the present weights. Training or an export then drops it.
    describes_weights: ClassVar[bool] = False
    task: str | None = None  # The task that reads all outputs together, if the record sets one.
    class_count: int | None = None  # Where no one output shows it.
    tensors: Mapping[str, Source] = {}

    @classmethod
    def of(cls: type[R], model: Model) -> R | None:
        """The model's record, if it is of this kind."""
        record = model.task_record
        return record if isinstance(record, cls) else None

    @classmethod
    def from_json(
        cls, model: Model, content: Mapping[str, Any], tensors: Mapping[str, Source]
    ) -> TaskRecord:
        raise NotImplementedError

    def to_json(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def carried_over(self, old: Graph, new: Graph) -> TaskRecord | None:
        """The record for a changed graph, or None if it does not hold there."""
        raise NotImplementedError
