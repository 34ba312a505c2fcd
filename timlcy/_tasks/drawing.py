"""Colours and labels for drawing results. Pillow is imported only when something is drawn."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from timlcy._support.text import printable

if TYPE_CHECKING:
    from PIL.Image import Image

Colour = tuple[int, ...]
_GOLDEN = 0.618034  # Steps of this much of the colour circle stay apart for longest.
_PLAIN_SIDE = 640  # Pixels of a picture whose labels are legible at the font's own size.
_LONGEST_TAG = 40  # Letters.
_TAG_HEIGHT = 13  # Pixels, before the zoom.
_CAPTION_COLOUR = (32, 32, 32)


def class_colour(number: int) -> Colour:
    """A colour that differs clearly from those of the classes next to it."""
    hue = (0.58 + number * _GOLDEN) % 1
    shade = colorsys.hsv_to_rgb(hue, (0.9, 0.6)[number // 5 % 2], (1, 0.75, 0.9)[number % 3])
    return tuple(int(255 * part) for part in shade)


def zoom_for(image: Image) -> int:
    """How many times to enlarge lines and letters, so that they show in a large picture."""
    return max(round(max(image.size) / _PLAIN_SIDE), 1)


def tag(text: str, colour: Colour, zoom: int) -> Image:
    """A small image of the text on this colour."""
    from PIL import Image, ImageDraw, ImageFont

    # The one font that every Pillow has knows only the letters of Latin-1.
    text = printable(text).encode("latin-1", "replace").decode("latin-1")
    if len(text) > _LONGEST_TAG:  # Its end has the score.
        text = f"{text[: _LONGEST_TAG - 8]}...{text[-5:]}"
    font = ImageFont.load_default()
    image = Image.new("RGB", (font.getmask(text).size[0] + 5, _TAG_HEIGHT), colour)
    is_light = 3 * colour[0] + 6 * colour[1] + colour[2] > 1300
    ImageDraw.Draw(image).text((2, 0), text, "black" if is_light else "white", font)
    return image.resize((image.width * zoom, image.height * zoom))


def caption(image: Image, lines: Sequence[str], colours: Sequence[Colour] = ()) -> None:
    """Write lines in the image's top left corner, each on its colour or else on dark grey."""
    zoom, margin = zoom_for(image), min(image.size) // 40
    for row, line in enumerate(lines):
        colour = colours[row] if colours else _CAPTION_COLOUR
        image.paste(tag(line, colour, zoom), (margin, margin + row * _TAG_HEIGHT * zoom))
