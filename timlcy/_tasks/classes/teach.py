"""Teaches a classifier by linear discriminant analysis of its trunk's features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from timlcy._model.model import Model
from timlcy._storage.sources import Source
from timlcy._support.errors import ArgumentError, FormatError, UnsupportedError
from timlcy._tasks import thresholds
from timlcy._tasks.classes import discriminant, one_class
from timlcy._tasks.classes.sums import Sums, full_matrix, triangle_size
from timlcy._tasks.classes.taught_head import TaughtHead, unit_length
from timlcy._tasks.fitting import AddUp, Examples, Teaching

_MOST_FEATURES = 4096  # VGG's. The sums grow with the square.
_AT_ONCE = 32  # Images whose features are added in one step.


class ClassesTeaching(Teaching):
    labels = "classes"

    @property
    def _width(self) -> int:
        return self.storage.width

    @staticmethod
    def classes_of(model: Model) -> list[str]:
        """A model of one class has a single output, and calls all else unknown."""
        width = model.outputs[0].width
        names = model.classes or list(map(str, range(width)))
        return names[:1] if width == 1 else list(names)

    def check(self) -> None:
        if self._width > _MOST_FEATURES:
            raise UnsupportedError(
                f"this model's head reads {self._width} features, and `teach` keeps sums for at "
                f"most {_MOST_FEATURES}. Use `timlcy finetune`, or a model that pools before its "
                "head."
            )
        count, saved = len(self.known), self.earlier.tensors if self.earlier else None
        shapes = {"counts": (count,), "means": (count, self._width)}
        shapes["scatter"] = (triangle_size(self._width),)
        if saved is not None and any(k not in saved or saved[k].shape != shapes[k] for k in shapes):
            raise FormatError(
                f"what this model was taught does not fit its {count} class name(s) and "
                f"{self._width} features. Give it one name for each class that it was taught."
            )

    def bytes_to_sum(self, classes: int) -> int:
        """The triangle in float64 and in float32, and the vectors that are worked on."""
        if classes == 1:  # Each fold is then solved too.
            return self.bytes_to_solve(1) + 2 * thresholds.bytes_needed(
                self.options, one_class.SKETCH
            )
        return 12 * triangle_size(self._width) + 8 * self._width * (4 * classes + 4 * _AT_ONCE)

    def bytes_to_solve(self, classes: int) -> int:
        return discriminant.bytes_needed(self._width, classes)

    def bytes_kept(self, classes: int) -> int:
        return 4 * (triangle_size(self._width) + classes * (self._width + 1))

    def statistics(
        self, examples: Examples, classes: Sequence[str], add_up: AddUp
    ) -> dict[str, Source]:
        sums = Sums(self._width, classes)
        for first in range(0, len(examples.picks), _AT_ONCE):
            some = slice(first, first + _AT_ONCE)
            features = unit_length(examples.rows[examples.picks[some]].astype(np.float64))
            sums.add_images(features, examples.names[some], examples.old_names[some])
        add_up(sums.arrays())
        if self.earlier:
            sums.add_saved(self.known, self.earlier.tensors)
        tensors = sums.tensors()
        del sums
        if len(classes) == 1:
            calibration = one_class.calibrate(self, examples, tensors)
            tensors, self.report = tensors | calibration.tensors(), calibration.report
            if self.options.false_alarms is not None:
                thresholds.check_enough(calibration.held_out.images)
        elif self.options.false_alarms is not None:
            raise ArgumentError(
                f"--false-alarms sets the threshold of a model of one class, and this one has "
                f"{len(classes)}. Leave it out, and compare the oddness with a number of your own."
            )
        return tensors

    def blank(self, classes: Sequence[str]) -> Model:
        return TaughtHead(self.trunk, list(classes), {}).model

    def solve(self, classes: Sequence[str], tensors: Mapping[str, Source]) -> Model:
        counts, means = (tensors[key].read().astype(np.float64) for key in ("counts", "means"))
        found = discriminant.solve(counts, means, full_matrix(tensors["scatter"], self._width))
        if "threshold" in tensors:
            found = found._replace(reach=np.array([thresholds.saved_threshold(tensors)]))
        head = TaughtHead(self.trunk, list(classes), tensors)
        head.fill(found)
        return head.model


TEACHING = ClassesTeaching
