"""Where the scores, boxes, keypoints and masks lie in a detector's outputs, and what they mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from timlcy._support.types import Array, Floats


class Columns(NamedTuple):
    """An output as a matrix with a row for each cell, or some of that matrix's columns."""

    output: int
    cells: int
    width: int  # Of the whole matrix.
    cells_last: bool = False  # Whether the output holds it transposed.
    start: int = 0
    stop: int | None = None

    @property
    def length(self) -> int:
        return len(range(self.width)[self.start : self.stop])

    def part(self, start: int, stop: int | None = None) -> Columns:
        """Some of these columns, counted as in a slice."""
        kept = range(self.width)[self.start : self.stop][start:stop]
        return self._replace(start=kept.start, stop=kept.stop)

    def transposed(self) -> Columns:
        return Columns(self.output, self.width, self.cells, not self.cells_last)

    def of(self, outputs: Sequence[Floats], image: int) -> Floats:
        """A view of (cells, columns), for one image of a batch."""
        y = outputs[self.output]
        if self.cells_last:
            return y.reshape(-1, self.width, self.cells)[image, self.start : self.stop].T
        return y.reshape(-1, self.cells, self.width)[image, :, self.start : self.stop]


class Level(NamedTuple):
    """The cells of one stride, or of all where an output joins them."""

    scores: Columns  # Probabilities, or logits.
    boxes: Columns
    objectness: Columns | None = None  # A factor of each of the cell's scores.
    anchors: Array | None = None  # For each cell x, y, width and height, in the input's pixels.
    classes: Columns | None = None  # For final boxes, which have one score: its class's number.
    points: Columns | None = None  # For each keypoint x, y and perhaps a score.
    mask_weights: Columns | None = None  # One for each of the prototypes.


class Suppression(NamedTuple):
    """Which of the cells become boxes. A graph that ended in its own suppression brings its own."""

    score: float = 0  # The least.
    overlap: float | None = None  # In place of the caller's.
    candidates: int = 4096  # Only so many of the best are decoded and compared.
    most: int = 4096  # That are kept.
    every_class: bool = False  # A cell gives a box for each class, and not only for its best.
    across_classes: bool = False  # A box suppresses those of other classes too.
    candidates_of_a_class: int | None = None
    most_of_a_class: int | None = None
    clips: bool = False  # Boxes are clipped to the input before they are compared.
    votes: bool = False  # A kept box becomes the mean of those like it, which cancels their errors.


class PointFormat(NamedTuple):
    """What the numbers of a cell's keypoints are."""

    width: int = 2  # The numbers of one point. With 3, the last is its score.
    # A point lies at anchor + (number * gain + shift) * the anchor's size. Without a gain, the
    # numbers are the position itself.
    gain: float | None = None
    shift: float = 0


class Prototypes(NamedTuple):
    """The maps of which each instance's mask is a weighted sum. They cover the whole input."""

    maps: Columns
    size: tuple[int, int]  # Rows and columns.


# What the numbers of a cell's box are:
#   corners    left, top, right and bottom
#   centres    the centre's x and y, the width and the height
#   offsets    the centre from the anchor's, and the size's logarithm, in the anchor's sizes
#   shifts     the same, but with the size itself
#   sides      for each side, its distance from the anchor, in the anchor's sizes
#   distances  for each side, the logarithm of that distance
#   bins       for each side, logits of that distance being 0, 1, 2...
#   pose       there are none: the one detection is the box around its sure keypoints
Coding = Literal["corners", "centres", "offsets", "shifts", "sides", "distances", "bins", "pose"]


class BoxFormat(NamedTuple):
    """How a detector's outputs are read. A layout leaves None where exports differ.

    `conventions.settled` fills those in once, and the model's record keeps them.
    """

    levels: list[Level]
    coding: Coding
    size: tuple[int, int]  # The input's rows and columns.
    normalised: bool | None = False  # Whether boxes are shares of the input, and not pixels.
    y_first: bool = False  # Whether each y comes before its x, and the height before the width.
    order_is_open: bool = False  # `y_first` then holds only if the cells' corners do not show it.
    variances: tuple[float, float, float, float] = (1, 1, 1, 1)  # Factors of the offsets.
    first_class: int = 0  # The number of the first column of scores, after any background's.
    logits: bool | None = None  # Whether the scores are logits, and not probabilities.
    rooted: bool = False  # A score is the square root of its product with the objectness.
    stretches: bool = False  # Unlike the rest of its family, it takes stretched pictures.
    suppression: Suppression = Suppression()
    class_count: int | None = None  # Where the levels have `classes`, and so do not show it.
    points: PointFormat | None = None
    normalised_points: bool | None = False
    point_logits: bool | None = None
    prototypes: Prototypes | None = None

    @property
    def classes(self) -> int:
        """How many classes there are, with the background if that has a number."""
        return self.first_class + (self.class_count or self.levels[0].scores.length)

    @property
    def point_count(self) -> int:
        columns = self.levels[0].points
        return columns.length // self.points.width if self.points and columns else 0
