from __future__ import annotations

import json
import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from timlcy._cli import options as shared
from timlcy._cli.printing import as_typed
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.progress import say
from timlcy._support.text import printable

if TYPE_CHECKING:
    from timlcy._cli.answers import Answerer
    from timlcy._runtime.session import Session

SUMMARY = "Say what a model sees in images: classes, boxes, a label for each pixel, or values."
USAGE = "MODEL IMAGE... [options]"
EXAMPLES = """\
  timlcy predict mine.timlcy a.jpg b.jpg
  timlcy predict squeezenet.onnx new_photos --preprocess caffe --classes imagenet.txt --json
  timlcy predict yolox_nano.onnx street.png --detector yolox --classes coco.txt --out drawn
  timlcy predict road.timlcy street.png --out maps
  ffmpeg -i video.mp4 -s 640x360 -f rawvideo -pix_fmt rgb24 - |
      timlcy predict mine.timlcy - --frame-size 640x360 --pixel-format rgb24
  rpicam-vid -n -t 0 --width 640 --height 480 --codec yuv420 -o - |
      timlcy predict mine.timlcy - --frame-size 640x480 --pixel-format yuvj420p"""
_STDIN = "-"


def _frame_size(text: str) -> tuple[int, int]:
    """Rows and columns, from video's order."""
    if not (match := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text)):
        raise ArgumentTypeError(f"expected WIDTHxHEIGHT, as in 640x480; got {text!r}")
    return int(match[2]), int(match[1])


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE", help="image files, folders of them, or - for frames")
    add("--top", type=int, default=5, metavar="K", help="how many classes to give (default: 5)")
    add("--unknown", action="store_true", help='a taught model puts "unknown" first, where it is')
    add("--score", type=float, default=0.25, metavar="X", help="a box's least (default: 0.25)")
    add("--overlap", type=float, default=0.45, metavar="X", help="of two boxes (default: 0.45)")
    add("--out", metavar="DIR", help="for drawn boxes; and label maps and values (default: here)")
    shared.add_classes(parser)
    shared.add_json(parser)
    add = parser.add_argument_group("raw frames from stdin, with a line of JSON each").add_argument
    add("--frame-size", type=_frame_size, metavar="WxH", help="as in 640x480")
    add(
        "--pixel-format",
        metavar="NAME",
        help="as ffmpeg's -pix_fmt: rgb24, bgr24, gray, yuv420p, or for rpicam-vid yuvj420p",
    )
    shared.add_preprocessing(parser)


def run(options: Namespace) -> int:
    from timlcy._cli import load_options
    from timlcy._cli.answers import ANSWERERS
    from timlcy._model.lessons import Lessons
    from timlcy._network import Network
    from timlcy._support import checks

    checks.integer("--top", options.top)
    paths = [] if _reads_frames(options) else _expanded(options.images)
    model = load_options.named_model(options)
    if Lessons.of(model) or options.unknown:
        from timlcy._tasks.taught import with_oddness

        model = with_oddness(model)
    net = Network._of(model, level=3, batch_size=1, **load_options.resources(options))
    answerer = ANSWERERS[model.task](model, options, paths)
    if paths:
        return _answer_files(net._session, answerer, paths, options)
    _answer_frames(net._session, answerer, options)
    return 0


def _reads_frames(options: Namespace) -> bool:
    described = options.frame_size, options.pixel_format
    if _STDIN not in options.images and not any(described):
        return False
    if options.images != [_STDIN] or not all(described):
        raise ArgumentError(
            "to read raw frames from stdin, give - as the only IMAGE, and both their size and "
            "their format, as in `- --frame-size 640x480 --pixel-format rgb24`"
        )
    if options.out is not None:
        raise ArgumentError("no files are written for frames; leave --out out")
    if os.isatty(0):
        raise ArgumentError("stdin is a terminal; pipe the frames in, as --help shows")
    return True


def _answer_frames(session: Session, answerer: Answerer, options: Namespace) -> None:
    from timlcy._data.images.inputs import ImageInputs
    from timlcy._data.images.raw_video import read_frames

    with open(0, "rb", closefd=False) as stdin:
        frames = read_frames(stdin, options.frame_size, options.pixel_format)
        for number, frame in enumerate(frames):
            fill = ImageInputs(session.model, [frame], False, answerer.framed).write
            with session.outputs_of(1, fill) as outputs:
                entry = answerer.answer(_STDIN, outputs).entry
            print(json.dumps({"frame": number, **entry}), flush=True)


def _answer_files(
    session: Session, answerer: Answerer, paths: list[str], options: Namespace
) -> int:
    from timlcy._data.images.decoding import DamagedImageError
    from timlcy._data.images.inputs import ImageInputs

    model, damaged = session.model, 0
    with _json_list() if options.json else nullcontext(lambda entry: None) as add_entry:
        for path in paths:
            name, fill = as_typed(path), ImageInputs(model, path, False, answerer.framed).write
            try:
                with session.outputs_of(1, fill) as outputs:
                    answer = answerer.answer(path, outputs)
            except DamagedImageError as error:
                say(f"timlcy: {error}")
                add_entry({"file": name, **answerer.nothing, "error": str(error)})
                damaged += 1
                continue
            written = {kind: as_typed(file) for kind, file in answer.files.items()}
            add_entry({"file": name, **answer.entry, **written})
            if not options.json:
                print(printable(name) + "".join(f"  -> {printable(f)}" for f in written.values()))
                print(answer.text, flush=True)
    if damaged and len(paths) > 1:
        say(f"timlcy: {damaged} of {len(paths)} images could not be read")
    return int(damaged > 0)


@contextmanager
def _json_list() -> Iterator[Callable[[object], None]]:
    """Prints each entry as it comes. Whatever ends the work, those so far are one document."""
    opened = False

    def add(entry: object) -> None:
        nonlocal opened
        print((", " if opened else "[") + json.dumps(entry), end="")
        opened = True

    try:
        yield add
    finally:
        if opened:
            print("]")


def _expanded(names: list[str]) -> list[str]:
    from timlcy._data.readers.parts import images_under

    paths = [p for name in names for p in (images_under(name) if os.path.isdir(name) else [name])]
    if not paths:
        raise DataError(f"there are no images in {', '.join(names)}")
    return paths
