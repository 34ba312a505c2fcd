"""Finds the boxes in a picture, with any keypoints and masks, and draws them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from timlcy._model.detectors import Detector
from timlcy._support.errors import UnsupportedError
from timlcy._support.text_table import table
from timlcy._tasks import drawing
from timlcy._tasks.boxes.agreement import box_agreement
from timlcy._tasks.boxes.decoding import Found, decode
from timlcy._tasks.boxes.file_outputs import as_in_file
from timlcy._tasks.boxes.keypoints import are_sure, draw_keypoints
from timlcy._tasks.boxes.masks import Mask
from timlcy._tasks.decoder import OVERLAP, SCORE, Agreement, Decoder, Pairs
from timlcy._tasks.result import DRAWN_SIDE, Label, OutputFile, Result, label_text

if TYPE_CHECKING:
    from PIL.Image import Image

    from timlcy._data.images.inputs import Picture
    from timlcy._model.model import Model
    from timlcy._model.outputs import Output
    from timlcy._support.types import Array, Floats, Shape
    from timlcy._tasks.decoder import Options


class _Fields(NamedTuple):
    label: Label
    score: float
    box: tuple[float, float, float, float]  # Left, top, right and bottom, in the picture's pixels.


class Detection(_Fields):
    """One thing that was found. It unpacks as `label, score, box`."""

    keypoints: Floats | None = None  # For each point x and y in the picture's pixels, and a score.
    small_mask: Mask | None = None

    @property
    def mask(self) -> Array | None:
        """Booleans of the picture's size. They are made anew each time, and are not kept."""
        return self.small_mask.array() if self.small_mask else None

    def to_dict(self) -> dict[str, Any]:
        entry = {"label": self.label, "score": self.score, "box": list(self.box)}
        if self.keypoints is not None:
            entry["keypoints"] = self.keypoints.tolist()
        return entry | ({"area": self.small_mask.area()} if self.small_mask else {})


class BoxesResult(Result):
    boxes: list[Detection]

    def __init__(
        self, picture: Picture, boxes: list[Detection], classes: list[int], least_score: float
    ) -> None:
        """`classes` has the number of each box's class."""
        super().__init__(picture, [])
        self.boxes, self._classes, self._least_score = boxes, classes, least_score

    def at_least(self, score: float) -> Result:
        count = sum(found.score >= score for found in self.boxes)  # The best come first.
        return BoxesResult(self.picture, self.boxes[:count], self._classes[:count], score)

    def to_dict(self, *, whole: bool = False) -> dict[str, Any]:
        return super().to_dict() | {"boxes": [found.to_dict() for found in self.boxes]}

    def __str__(self) -> str:
        rows = [_cells_of_text(found) for found in self.boxes]
        return table(rows, "<><>>>><") or f"  nothing scores {self._least_score:g} or more"

    def draw_on(self, image: Image) -> None:
        from PIL import ImageDraw

        rows, columns = self.picture.size
        scales = (image.width / columns, image.height / rows)
        pen, zoom = ImageDraw.Draw(image), drawing.zoom_for(image)
        # The best are drawn last, and so lie on top. No mask hides a line.
        coloured = list(zip(map(drawing.class_colour, self._classes), self.boxes))[::-1]
        for colour, found in coloured:
            if found.small_mask:
                found.small_mask.draw(image, colour)
        for colour, found in coloured:
            left, top, right, bottom = (round(a * b) for a, b in zip(found.box, scales * 2))
            pen.rectangle((left, top, right, bottom), outline=colour, width=2 * zoom)
            tag = drawing.tag(f"{label_text(found.label)} {found.score:.0%}", colour, zoom)
            image.paste(tag, (max(min(left, image.width - tag.width), 0), max(top - tag.height, 0)))
            if found.keypoints is not None:
                draw_keypoints(pen, found.keypoints * (*scales, 1), colour, zoom)

    def files(self, *, asked: bool, as_json: bool) -> dict[str, OutputFile]:
        return {"drawn": OutputFile.png("boxes", lambda: self.draw(DRAWN_SIDE))} if asked else {}


def _cells_of_text(found: Detection) -> tuple[str, ...]:
    more = f"{found.small_mask.area()} pixels" if found.small_mask else ""
    if (points := found.keypoints) is not None:
        more = f"{are_sure(points).sum()} of {len(points)} keypoints"
    edges = (f"{edge:.0f}" for edge in found.box)
    return "", f"{found.score:6.1%}", label_text(found.label), *edges, more


class BoxesDecoder(Decoder):
    """Reads all of the model's outputs together, as the model's `Detector` record says."""

    name = "boxes"
    empty_entry: ClassVar[dict[str, Any]] = {"top": [], "boxes": []}

    def __init__(self, model: Model, output: Output) -> None:
        super().__init__(model, output)
        self.detector = Detector.required(model)

    @classmethod
    def attach(cls, model: Model) -> None:
        Detector.required(model)

    def check_classifies(self) -> None:
        raise UnsupportedError("this model finds boxes, not one class. Use Network.detect.")

    def found(self, outputs: list[Floats], image: int, score: float, overlap: float) -> Found:
        """The boxes of one image of a batch, as shares of the network's input."""
        return Found(*decode(self.detector, outputs, image, score, overlap).arrays()[:3])

    def results(
        self, outputs: list[Floats], pictures: Sequence[Picture], options: Options
    ) -> list[Result]:
        return [self._result(outputs, k, picture, options) for k, picture in enumerate(pictures)]

    def _result(
        self, outputs: list[Floats], image: int, picture: Picture, options: Options
    ) -> BoxesResult:
        """Move what was found from the input to the picture, and drop what lies outside that."""
        form, names = self.detector.format, self.model.classes or []
        found = decode(self.detector, outputs, image, options.score, options.overlap)
        rows = found.in_picture(picture.region, picture.size)
        boxes = [Detection(names[k] if k < len(names) else k, score, box) for k, score, box in rows]
        if boxes and form.points:
            points = found.keypoints(picture.region, picture.size)
            for row, detection in enumerate(boxes):
                detection.keypoints = points[row]
        if boxes and form.prototypes:
            maps = form.prototypes.maps.of(outputs, image).reshape(*form.prototypes.size, -1)
            for detection, weights in zip(boxes, found.mask_weights()):
                detection.small_mask = Mask(maps, weights, detection.box, picture)
        return BoxesResult(picture, boxes, [row[0] for row in rows], options.score)

    def answers(self, outputs: list[Floats]) -> Array:
        found = self.found(outputs, 0, SCORE, OVERLAP)
        return np.column_stack([found.classes, found.scores, found.boxes]).astype(np.float32)

    def agreement(self, pairs: Pairs) -> Agreement | None:
        return box_agreement(pairs)

    def file_outputs(self, outputs: list[Floats]) -> list[Floats]:
        wanted = self.detector.file_outputs
        return as_in_file(self.detector.format, wanted, outputs) if wanted else outputs

    def file_output_shapes(self) -> list[Shape]:
        if wanted := self.detector.file_outputs:
            return wanted.shapes(self.model.graph, self.detector.format)
        return super().file_output_shapes()


DECODER = BoxesDecoder
