"""A detector's pictures: how it takes them, and drawing its boxes and their labels on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from timlcy._cli.label_images import OutputNames, class_colours
from timlcy._data.images.decoding import pillow, read_image_and_size
from timlcy._model.detectors import Detector, endings
from timlcy._model.model import Model
from timlcy._support.files import replacing
from timlcy._support.log import log
from timlcy._support.text import printable
from timlcy._tasks.boxes import Detection

if TYPE_CHECKING:
    from PIL.Image import Image

_LARGE = 1024  # A JPEG with sides of twice this or more is drawn smaller.
_PLAIN_SIDE = 640  # Pixels of a picture whose labels are legible at the font's own size.
_LONGEST_LABEL = 32


def remark_on_plain_pixels(model: Model) -> None:
    """A graph with its own suppression needs no family, and so may lack its preprocessing."""
    is_scaled = model.input.scale != (1,) or model.graph.input.parameters
    family = Detector.required(model).family
    if family == endings.FAMILY and not (is_scaled or model.preprocessing or model.input._integers):
        log.warning(
            "The file does not say how it takes its images, so it gets RGB from 0 to 255. If the "
            "boxes are wrong, give its --mean, --std and --bgr, or the --detector that it is like."
        )


class BoxWriter:
    def __init__(self, model: Model, folder: str, paths: list[str]) -> None:
        self._names = OutputNames(folder, paths, ["boxes"])
        self._numbers = {name: number for number, name in enumerate(model.classes or [])}
        self._colours = class_colours(Detector.required(model).reading.classes).tolist()

    def write(self, path: str, found: Sequence[Detection]) -> dict[str, str]:
        image, (rows, columns) = read_image_and_size(path, _LARGE)
        from PIL import ImageDraw

        image, scales = image.convert("RGB"), (image.width / columns, image.height / rows) * 2
        pen, zoom = ImageDraw.Draw(image), max(round(max(image.size) / _PLAIN_SIDE), 1)
        for label, score, box in reversed(found):  # The best lie on top.
            number = self._numbers[label] if isinstance(label, str) else label
            colour = tuple(self._colours[number % len(self._colours)])
            left, top, right, bottom = (round(edge * scale) for edge, scale in zip(box, scales))
            pen.rectangle((left, top, right, bottom), outline=colour, width=2 * zoom)
            tag = _tag(f"{printable(label)[:_LONGEST_LABEL]} {score:.0%}", colour, zoom)
            image.paste(tag, (max(min(left, image.width - tag.width), 0), max(top - tag.height, 0)))
        written = self._names.take(path)["boxes"]
        with replacing(written) as file:
            image.save(file, "PNG", compress_level=1)
        return {"drawn": written}


def _tag(text: str, colour: tuple[int, ...], zoom: int) -> Image:
    from PIL import ImageDraw, ImageFont

    # The one font that every Pillow has knows only these letters.
    font, text = ImageFont.load_default(), text.encode("latin-1", "replace").decode("latin-1")
    tag: Image = pillow().new("RGB", (font.getmask(text).size[0] + 5, 13), colour)
    is_light = 3 * colour[0] + 6 * colour[1] + colour[2] > 1300
    ImageDraw.Draw(tag).text((2, 0), text, "black" if is_light else "white", font)
    return tag.resize((tag.width * zoom, tag.height * zoom))
