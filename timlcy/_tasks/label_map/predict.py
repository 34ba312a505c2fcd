"""Gives each pixel of a picture its best class."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from timlcy._data.images.decoding import pillow
from timlcy._data.images.preprocessing import Size, resampled_labels
from timlcy._support.errors import UnsupportedError
from timlcy._tasks import drawing
from timlcy._tasks.decoder import Agreement, Pairs
from timlcy._tasks.result import DRAWN_SIDE, OutputFile, Result
from timlcy._tasks.scores import ScoresDecoder

if TYPE_CHECKING:
    from PIL.Image import Image

    from timlcy._data.images.inputs import Picture
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.decoder import Options

UNSEEN = -1  # The label of a pixel that the model's crop left out.
_RARE = 0.002  # A class with a smaller share of the pixels is too noisy to compare.


class LabelMapResult(Result):
    """Its `top` has the commonest classes, each with its share of the pixels."""

    def __init__(self, picture: Picture, best: Array, decoder: LabelMapDecoder, top: int) -> None:
        self._best, self._decoder = best, decoder  # `best` is at the size of the model's output.
        _, source = picture.seen_part((1, 1))
        rows, columns = best.shape
        size = round((source[3] - source[1]) * rows), round((source[2] - source[0]) * columns)
        in_picture = resampled_labels(best, source, (max(size[0], 1), max(size[1], 1)))
        shares = np.bincount(in_picture.ravel(), minlength=decoder.classes) / in_picture.size
        super().__init__(picture, [pair for pair in decoder.ranking(shares, top) if pair[1]])

    @cached_property
    def label_map(self) -> Array:
        """The number of each pixel's class, at the upright picture's size."""
        (left, top, right, bottom), labels = self._seen(self.picture.size)
        if labels.shape == self.picture.size:
            return labels
        whole = np.full(self.picture.size, UNSEEN, labels.dtype)
        whole[top:bottom, left:right] = labels
        return whole

    def _seen(self, size: Size) -> tuple[tuple[int, int, int, int], Array]:
        """The rectangle that the model saw of the picture at this size, and its labels."""
        (left, top, right, bottom), source = self.picture.seen_part(size)
        labels = resampled_labels(self._best, source, (bottom - top, right - left))
        return (left, top, right, bottom), labels

    def draw_on(self, image: Image) -> None:
        place, labels = self._seen((image.height, image.width))
        tint = pillow().fromarray(self._decoder.colours[labels])
        image.paste(pillow().blend(image.crop(place), tint, 0.5), place)

    def files(self, *, asked: bool, as_json: bool) -> dict[str, OutputFile]:
        """Both files cover the part of the picture that the model saw."""

        @cache
        def overlay() -> tuple[Image, Array]:
            image = self.draw(DRAWN_SIDE)
            place, labels = self._seen((image.height, image.width))
            return image.crop(place), labels

        return {
            "labels": OutputFile.png("labels", lambda: self._decoder.label_image(overlay()[1])),
            "overlay": OutputFile.png("overlay", lambda: overlay()[0]),
        }


class LabelMapDecoder(ScoresDecoder):
    name = "label_map"

    def check_classifies(self) -> None:
        raise UnsupportedError(
            "this model labels every pixel, so an image has no one class. Use Network.stream, "
            "or `timlcy predict`, which writes label maps."
        )

    def label_maps(self, outputs: list[Floats]) -> Array:
        """The best class of each pixel, as (images, rows, columns)."""
        return self.best_classes(outputs).reshape(-1, *self.output.size)

    def results(
        self, outputs: list[Floats], pictures: Sequence[Picture], options: Options
    ) -> list[Result]:
        return [
            LabelMapResult(picture, best, self, options.top)
            for picture, best in zip(pictures, self.label_maps(outputs))
        ]

    def answers(self, outputs: list[Floats]) -> Array:
        return self.best_classes(outputs).astype(np.float32)

    def agreement(self, pairs: Pairs) -> Agreement | None:
        """The share of pixels that keep their class. The drift is what the average class loses.

        The background is often most of a picture, and would hide the loss of all the rest.
        """
        pixels, kept = np.zeros((2, self.classes))
        for expected, found in pairs:
            classes = expected.astype(np.intp)
            pixels += np.bincount(classes, minlength=self.classes)
            kept += np.bincount(classes[expected == found], minlength=self.classes)
        counted = pixels >= min(_RARE * pixels.sum(), pixels.max())
        drift = 1 - np.mean(kept[counted] / pixels[counted])
        return Agreement(float(kept.sum() / pixels.sum()), float(drift))

    @cached_property
    def colours(self) -> Array:
        return np.array([drawing.class_colour(k) for k in range(self.classes)], np.uint8)

    def label_image(self, labels: Array) -> Image:
        """An image whose pixels hold their class's number. A palette makes the numbers visible."""
        # Where the training maps held sparse numbers, such as 0 and 255, so do these.
        names = self.model.classes or []
        is_sparse = names and all(name.isdecimal() and int(name) < 2**16 for name in names)
        numbers = np.array(list(map(int, names))) if is_sparse else np.arange(self.classes)
        is_wide = numbers.max() > 255
        image: Image = pillow().fromarray(
            numbers.astype(np.uint16 if is_wide else np.uint8)[labels]
        )
        if not is_wide:
            palette = np.zeros((256, 3), np.uint8)
            palette[numbers] = self.colours
            image.putpalette(palette.tobytes())
        return image


DECODER = LabelMapDecoder
