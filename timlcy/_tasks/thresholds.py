"""Sets the threshold of oddness from good images alone, by cross-validation.

A model scores its own training images too low. So each image is scored by a model that was fitted
without its fold, and the threshold is a quantile of those held-out scores. The frames of a burst
must share a fold, or each would be scored by a model that knows its twins.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from timlcy._data.dataset import Dataset
from timlcy._data.images.decoding import BILINEAR, read_image
from timlcy._data.images.preprocessing import Layout, from_frame
from timlcy._data.near_copies import is_near_copy
from timlcy._storage.sources import InMemory, Source
from timlcy._support.errors import DataError
from timlcy._support.text import as_typed
from timlcy._support.types import Array
from timlcy._tasks.fitting import Examples, LessonOptions, Teaching

_FALSE_ALARMS = 0.05
_LEAST_IMAGES = 10  # Different ones, to set a threshold from.
_SIDE = 16  # Of a thumbnail.
_KEPT = 256  # Held-out scores that a model keeps for the next lesson.
_NAMED = 5  # The oddest images of a lesson.
_NOISE = 4  # Grey levels by which a sensor's noise moves a thumbnail's pixel.
# Two images are twins if their features lie nearer than this share of the lower quartile of the
# distances. On the inspection sets, frames shaken by a pixel lie at 0.4 to 0.8 of it.
_TWINS = 0.8
# Twins count as one image if the distances jump by this factor: less where their pixels agree.
_JUMPS = {False: 1.6, True: 1.25}
_LARGEST_BURST = 1 / 8  # Of the images.


class Folds(NamedTuple):
    """For each image, its fold and its weight. All frames of a burst together weigh 1."""

    numbers: Array
    weights: Array

    @classmethod
    def of(cls, sketches: Array, thumbnails: Array, folds: int) -> Folds:
        """`sketches` keep the distances between the images' features. They are centred in place."""
        count = len(sketches)
        groups, bursts = np.arange(count), np.arange(count)
        sketches -= sketches.sum(0) / max(count, 1)
        squares = np.einsum("ij,ij->i", sketches, sketches)
        for index in range(1, count):
            distances = np.sqrt(
                (squares + squares[index] - 2 * (sketches @ sketches[index])).clip(0)
            )
            twin, others = int(distances[:index].argmin()), np.sort(np.delete(distances, index))
            # A burst ends in a jump of the sorted distances. Parts that vary smoothly have none.
            jumps = others[1:] / (others[:-1] + 1e-30) * (others[:-1] >= distances[twin])
            largest_burst = int(count * _LARGEST_BURST)
            is_still = is_near_copy(thumbnails[index], thumbnails[twin], _NOISE)
            if jumps[: None if is_still else largest_burst].max(initial=0) > _JUMPS[is_still]:
                groups[index], bursts[index] = groups[twin], bursts[twin]
            # A larger group is more likely a kind of part, which must not be held out whole.
            elif (groups == groups[twin]).sum() < largest_burst:
                is_near = distances[twin] < _TWINS * others[count // 4]
                groups[index] = groups[twin] if is_near else index
        # Folds are consecutive, since light and batches of parts drift with time.
        sizes = np.bincount(groups, minlength=1)
        numbers = (sizes.cumsum() - sizes) * folds // max(count, 1)
        return cls(numbers[groups], 1 / np.bincount(bursts, minlength=1)[bursts])


class HeldOut(NamedTuple):
    """The held-out score of each of some good images, with its weight and its thumbnail."""

    scores: Array
    weights: Array
    thumbnails: Array

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Source]) -> HeldOut:
        scores, weights = tensors["held_out"].read()
        stored = tensors["thumbnails"]
        thumbnails = stored.stored_span(0, stored.size).view(np.uint8)
        return cls(scores, weights, thumbnails.reshape(len(scores), _SIDE**2))

    def tensors(self) -> dict[str, Source]:
        few = self._thinned()
        return {
            "held_out": InMemory(np.array([few.scores, few.weights])),
            "thumbnails": InMemory(few.thumbnails.view(np.int8), "int8"),
        }

    def to_json(self) -> list[Any]:
        """A sample of them, which can travel to another rank."""
        return [values.tolist() for values in self._thinned()]

    @classmethod
    def joined(cls, parts: Sequence[Sequence[Any]]) -> HeldOut:
        scores, weights, thumbnails = zip(*parts)
        rows = [np.array(each, np.uint8).reshape(-1, _SIDE**2) for each in thumbnails]
        return cls(np.concatenate(scores), np.concatenate(weights), np.concatenate(rows))

    def _thinned(self) -> HeldOut:
        """At most `_KEPT` of them, at even steps of their order, with the same quantiles."""
        if len(self.scores) <= _KEPT:
            return self
        order, total = np.argsort(self.scores), self.weights.sum()
        steps = (np.arange(_KEPT) + 0.5) * total / _KEPT
        picks = order[np.searchsorted(self.weights[order].cumsum(), steps)]
        return HeldOut(self.scores[picks], np.full(_KEPT, total / _KEPT), self.thumbnails[picks])

    @property
    def images(self) -> int:
        """How many different images they stand for."""
        return round(float(self.weights.sum()))

    def after(self, earlier: HeldOut) -> HeldOut:
        """These scores with those of the lessons before, whose images are gone."""
        are_old = [is_near_copy(x, earlier.thumbnails, _NOISE) for x in self.thumbnails]
        is_new = ~np.array(are_old, bool)
        new = HeldOut(*(values[is_new] for values in self))
        if new.images >= _LEAST_IMAGES:
            # A model of more images scores all of them lower, and the new scores show how much.
            ratio = min(np.median(new.scores) / (np.median(earlier.scores) or 1), 1)
            share = new.images / (new.images + earlier.images)
            earlier = earlier._replace(scores=earlier.scores * ratio**share)
        return HeldOut.joined([earlier, new])

    def threshold(self, false_alarms: float) -> float:
        """The score that this share of fresh good images is expected to exceed."""
        order = np.argsort(self.scores)
        scores, ranks = self.scores[order].clip(1e-12), self.weights[order].cumsum()
        # One or two far outliers are more likely bad parts, and may lift it only to Tukey's fence.
        # Whoever asks for fewer false alarms than usual wants such images passed.
        low, high = np.interp([ranks[-1] / 4, ranks[-1] * 3 / 4], ranks, scores)
        fence = high * (high / low) ** 3
        if self.weights[self.scores > fence].sum() < 2.5 and false_alarms >= _FALSE_ALARMS:
            scores = scores.clip(max=fence)
        # A fresh score is equally likely to fall in each of the gaps that n scores leave.
        expected = false_alarms * (ranks[-1] + 1)
        if expected >= 1:
            return float(np.interp(ranks[-1] + 1 - expected, ranks, scores))
        # With too few scores to reach that far, their logarithms' tail is taken as exponential.
        upper = np.log(scores[len(scores) // 2 :])
        return float(scores[-1] * expected ** -np.mean(upper - upper[0]))


class Calibration(NamedTuple):
    """A lesson's threshold. It is None while there are too few images."""

    held_out: HeldOut
    false_alarms: float
    threshold: float | None
    report: dict[str, Any]

    def tensors(self) -> dict[str, Source]:
        tensors = self.held_out.tensors() if len(self.held_out.scores) else {}
        if self.threshold:
            tensors["threshold"] = InMemory(np.array([self.threshold, self.false_alarms]))
        return tensors


def saved_threshold(tensors: Mapping[str, Source]) -> float:
    return float(tensors["threshold"].read()[0])


def calibrate(
    teaching: Teaching,
    examples: Examples,
    sketches: Array,
    fold_count: int,
    scores_without: Callable[[Array], Sequence[float]],
) -> Calibration:
    """The threshold from all ranks' examples, and from those of the earlier lessons.

    `scores_without` scores some examples, by their numbers, with a model that lacks them.
    """
    options, saved = teaching.options, teaching.earlier.tensors if teaching.earlier else {}
    thumbnails = np.array(list(_thumbnails(examples.samples)), np.uint8).reshape(-1, _SIDE**2)
    folds, scores = Folds.of(sketches, thumbnails, fold_count), np.zeros(len(sketches))
    with options.monitor.stage("setting the threshold", len(scores)) as advance:
        for number in np.unique(folds.numbers):
            fold = np.flatnonzero(folds.numbers == number)
            scores[fold] = scores_without(fold)
            advance(int((folds.numbers <= number).sum()))
    mine = HeldOut(scores, folds.weights, thumbnails)
    held_out = HeldOut.joined(options.gather("the held-out scores", mine.to_json()))
    if "held_out" in saved:
        held_out = held_out.after(HeldOut.from_tensors(saved))
    earlier_rate = float(f"{saved['threshold'].read()[1]:g}") if "threshold" in saved else None
    rate = options.false_alarms or earlier_rate or _FALSE_ALARMS
    if held_out.images < _LEAST_IMAGES:
        return Calibration(held_out, rate, None, {})
    threshold = held_out.threshold(rate)
    named: list[dict[str, Any]] = [
        {
            "file": as_typed(samples.name_of(samples.picks[k])),
            "oddness": float(scores[k]) / threshold,
        }
        for k in np.argsort(-scores)[:_NAMED].tolist()
        if (samples := examples.samples)
    ]
    named = [entry for its in options.gather("the oddest images", named) for entry in its]
    oddest = sorted(named, key=lambda entry: -entry["oddness"])[:_NAMED]
    return Calibration(held_out, rate, threshold, {"false_alarms": rate, "oddest": oddest})


def bytes_needed(options: LessonOptions, sketch: int) -> int:
    """The memory for each image's sketch of so many numbers, and for its thumbnail."""
    return len(options.data.main) * (4 * sketch + 4 * _SIDE**2) if options.data else 0


def check_enough(different: int, images: int = 0) -> None:
    """Refuse to set a threshold from too few. `images` counts the near-copies too."""
    if different < _LEAST_IMAGES:
        copies = f", since the others of the {images} are near-copies" * (images > different)
        raise DataError(
            f"a threshold needs at least {_LEAST_IMAGES} images of different good parts, and there "
            f"are {different}{copies}. Add more; 50 or more give a far better model."
        )


def _thumbnails(samples: Dataset | None) -> Iterator[Array]:
    """A small grey copy of each image. Samples that are no pictures get noise, and so no twins."""
    for index in samples.picks.tolist() if samples else ():
        assert samples
        if isinstance(samples.images, list):
            image = read_image(samples.images[index], 4 * _SIDE)
        else:
            sample = samples.images[np.array([index])]
            if sample.dtype != np.uint8 or not (layout := Layout.of(sample.shape[1:])):
                yield np.random.default_rng(zlib.crc32(sample.tobytes())).integers(0, 256, _SIDE**2)
                continue
            image = from_frame(layout.frames(sample)[0])
        yield np.asarray(image.convert("L").resize((_SIDE, _SIDE), BILINEAR)).ravel()
