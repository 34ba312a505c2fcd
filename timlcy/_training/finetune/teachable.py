"""Keeps the sums of a fine-tuned model's images in it, so that `teach` can add to its classes."""

from __future__ import annotations

from timlcy._data.dataset import Dataset
from timlcy._model.lessons import Lessons, reading_of
from timlcy._model.model import Model
from timlcy._runtime.session import Session, Settings
from timlcy._support.errors import UnsupportedError
from timlcy._support.log import log
from timlcy._support.text import format_bytes
from timlcy._support.types import Floats
from timlcy._tasks.fitting import Teaching, teaching_class
from timlcy._training.features import FeatureCache
from timlcy._training.options import Options
from timlcy._training.teach import summing
from timlcy._training.teach.selection import Selection

_WITHIN_ANY_LIMIT = 2**20  # Bytes. A limit leaves out as much for images on their way.


class SumsForLater:
    def __init__(
        self, kind: type[Teaching], model: Model, samples: Dataset, options: Options, size: int
    ) -> None:
        self._kind, self._model, self._samples, self._options = kind, model, samples, options
        self.size = size  # That they add to the model's file.
        self._computed: tuple[FeatureCache, Floats] | None = None

    @classmethod
    def of(cls, model: Model, samples: Dataset, options: Options) -> SumsForLater | None:
        """None where `teach` could not use the sums, or where they do not fit the limit."""
        if not (kind := teaching_class(samples.task)):
            return None
        teaching, classes = kind(model), len(kind.classes_of(model))
        try:
            teaching.check()
        except UnsupportedError:
            return None
        limit = Settings.checked(3, 1, **options.resources).memory_limit
        needed = teaching.bytes_to_sum(classes)
        fits = limit is None or needed <= max(limit, _WITHIN_ANY_LIMIT)
        if not all(options.ranks.gather("the room for the sums", fits)):
            log.warning(
                "`teach` will not be able to add to this model, since its sums need a memory "
                "limit of %s",
                format_bytes(needed),
            )
            return None
        size = summing.file_bytes(teaching, classes, len(samples))
        return cls(kind, model, samples, options, size)

    def use(self, cache: FeatureCache, trunk: Session) -> None:
        """Take features that are at hand, from a trunk that will not change."""
        self._computed = cache, summing.probe(trunk)

    def keep(self) -> None:
        """Put the sums in the trained model."""
        model, options = self._model, self._options
        teaching, classes = self._kind(model), self._kind.classes_of(model)
        selection = Selection(self._samples, classes, {}, options.ranks, remarks=False)
        if self._computed:
            features, probe = self._computed[0].features(), self._computed[1]
        else:
            features, probe = summing.computed(teaching, selection, options, "features")
        examples = selection.examples(features)
        tensors = summing.tensors(
            teaching, examples, classes, selection.images, probe, options.ranks
        )
        model.task_record = Lessons(
            teaching.trunk.graph.outputs[0], None, reading_of(model), tensors
        )
