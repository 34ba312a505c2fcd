"""Finds the boxes in a picture, and draws them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from timlcy._model.detectors import Detector
from timlcy._support.errors import UnsupportedError
from timlcy._support.text_table import table
from timlcy._tasks import drawing
from timlcy._tasks.boxes.decoding import Found, decode
from timlcy._tasks.boxes.listing import listed
from timlcy._tasks.decoder import Decoder
from timlcy._tasks.result import DRAWN_SIDE, Label, OutputFile, Result, label_text

if TYPE_CHECKING:
    from PIL.Image import Image

    from timlcy._data.images.inputs import Picture
    from timlcy._model.model import Model
    from timlcy._model.outputs import Output
    from timlcy._support.types import Floats, Shape
    from timlcy._tasks.decoder import Options


class Detection(NamedTuple):
    label: Label
    score: float
    box: tuple[float, float, float, float]  # Left, top, right and bottom, in the picture's pixels.


class BoxesResult(Result):
    boxes: list[Detection]

    def __init__(
        self, picture: Picture, found: Found, names: list[str], least_score: float
    ) -> None:
        """Boxes are moved from the network's input to the picture. Those outside it are dropped."""
        super().__init__(picture, [])
        left, top, right, bottom = picture.region
        shares = found.boxes * np.array([right - left, bottom - top] * 2) + [left, top] * 2
        boxes = shares.clip(0, 1) * (picture.size[::-1] * 2)
        inside = (boxes[:, 2:] > boxes[:, :2]).all(1)
        self._classes, self._least_score = found.classes[inside].tolist(), least_score
        rows = zip(self._classes, found.scores[inside].tolist(), boxes[inside].tolist())
        self.boxes = [
            Detection(names[number] if number < len(names) else number, score, tuple(box))
            for number, score, box in rows
        ]

    def to_dict(self, *, whole: bool = False) -> dict[str, Any]:
        boxes = [{"label": k, "score": score, "box": list(box)} for k, score, box in self.boxes]
        return super().to_dict() | {"boxes": boxes}

    def __str__(self) -> str:
        rows = [
            ("", f"{score:6.1%}", label_text(label), *(f"{edge:.0f}" for edge in box))
            for label, score, box in self.boxes
        ]
        return table(rows, "<><>>>>") or f"  nothing scores {self._least_score:g} or more"

    def draw_on(self, image: Image) -> None:
        from PIL import ImageDraw

        rows, columns = self.picture.size
        scales = (image.width / columns, image.height / rows) * 2
        pen, zoom = ImageDraw.Draw(image), drawing.zoom_for(image)
        # The best are drawn last, and so lie on top.
        for number, (label, score, box) in zip(self._classes[::-1], self.boxes[::-1]):
            colour = drawing.class_colour(number)
            left, top, right, bottom = (round(edge * scale) for edge, scale in zip(box, scales))
            pen.rectangle((left, top, right, bottom), outline=colour, width=2 * zoom)
            tag = drawing.tag(f"{label} {score:.0%}", colour, zoom)
            image.paste(tag, (max(min(left, image.width - tag.width), 0), max(top - tag.height, 0)))

    def files(self, *, asked: bool, as_json: bool) -> dict[str, OutputFile]:
        return {"drawn": OutputFile.png("boxes", lambda: self.draw(DRAWN_SIDE))} if asked else {}


class BoxesDecoder(Decoder):
    """It reads all of the model's outputs together, as the model's `Detector` record says."""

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
        return decode(self.detector.reading, outputs, image, score, overlap)

    def results(
        self, outputs: list[Floats], pictures: Sequence[Picture], options: Options
    ) -> list[Result]:
        names, score, overlap = self.model.classes or [], options.score, options.overlap
        return [
            BoxesResult(picture, self.found(outputs, image, score, overlap), names, score)
            for image, picture in enumerate(pictures)
        ]

    def file_outputs(self, outputs: list[Floats]) -> list[Floats]:
        return listed(self.model, outputs) if self.detector.listing else outputs

    def file_output_shapes(self) -> list[Shape]:
        if listing := self.detector.listing:
            return listing.shapes(self.model.graph, self.detector.reading.suppression)
        return super().file_output_shapes()


DECODER = BoxesDecoder
