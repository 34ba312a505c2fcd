"""The statistics that `teach` keeps in a model, so that the next lesson can add to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from timlcy._model.task_record import TaskRecord
from timlcy._support.errors import FormatError

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._model.model import Model
    from timlcy._storage.sources import Source

UNKNOWN = "unknown"  # The answer for an image whose oddness is above 1.
SHARPNESS = 8  # The logit of that answer is this times (oddness - 1).


class Lessons(TaskRecord):
    """Its tensors stay in the model's file, since only the next lesson reads them."""

    key, describes_weights = "lessons", True

    def __init__(
        self,
        features: str,
        oddness: str | None,
        reading: Mapping[str, Any],
        tensors: Mapping[str, Source],
    ) -> None:
        self.features = features  # The layer whose outputs were summed.
        self.oddness = oddness  # The layer that gives an image's oddness. It runs only on demand.
        self.reading = dict(reading)  # The input shape and preprocessing that the images had.
        self.tensors = tensors

    @classmethod
    def from_json(
        cls, model: Model, content: Mapping[str, Any], tensors: Mapping[str, Source]
    ) -> Lessons:
        graph = model.graph
        count = tensors["labels"].size
        if tensors["fingerprints"].shape[:-1] != (count,) or "probe" not in tensors:
            raise FormatError("its list of taught images is not whole")
        oddness = content["oddness"] and graph[content["oddness"]].name
        return cls(graph[content["features"]].name, oddness, content["reading"], tensors)

    def to_json(self) -> Mapping[str, Any]:
        return {"features": self.features, "oddness": self.oddness, "reading": self.reading}

    def images(self, classes: Sequence[str] | None) -> dict[bytes, str]:
        """The name of each learnt image's class, by the image's fingerprint."""
        prints, names = self.tensors["fingerprints"], dict(enumerate(classes or ()))
        joined, size = prints.stored_span(0, prints.size).tobytes(), prints.shape[-1]
        return {
            joined[k * size : (k + 1) * size]: names.get(int(label), str(int(label)))
            for k, label in enumerate(self.tensors["labels"].read().tolist())
        }

    def carried_over(self, old: Graph, new: Graph) -> Lessons | None:
        """Lessons last as long as the head that they made."""
        head = {self.features, self.oddness or self.features, *old.outputs}
        return self if head <= new.nodes.keys() else None


def is_taught(model: Model) -> bool:
    """Whether `teach` made this model, which then knows how odd an image is."""
    lessons = Lessons.of(model)
    return bool(lessons and lessons.oddness)


def images_of(model: Model) -> dict[bytes, str]:
    """The class of each image in the model's sums, by its fingerprint. Empty if it has no sums."""
    lessons = Lessons.of(model)
    return lessons.images(model.classes) if lessons else {}


def reading_of(model: Model) -> dict[str, Any]:
    """The input shape and the preprocessing with which a model reads its images."""
    return {"shape": list(model.input.shape), **model.preprocessing}
