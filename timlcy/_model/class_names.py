"""Fits a list of names to a model's classes, where the two count them in the usual other ways."""

from __future__ import annotations

from collections.abc import Sequence

UNUSED = "???"  # How TensorFlow's label files name a number that is no class.
_BACKGROUND = "background"
_IMAGENET = 1000  # TensorFlow's classifiers of these have one more class first, the background.


def fitted(names: Sequence[str], count: int, first_class: int = 0) -> list[str] | None:
    """A name for each of `count` classes, or None if the list is for others.

    `first_class` is 1 for a detector whose class 0 is the background.
    """
    names = list(names)
    used = [name for name in names if name != UNUSED]
    if len(names) == count:
        return names
    if len(names) == count + 1 and names[0].strip("_").lower() in (_BACKGROUND, UNUSED):
        return names[1:]
    if len(names) + 1 == count and (first_class or len(names) == _IMAGENET):
        return [_BACKGROUND, *names]
    # COCO has 80 classes with numbers up to 90. Many detectors count them without the gaps.
    return [_BACKGROUND] * first_class + used if len(used) + first_class == count else None
