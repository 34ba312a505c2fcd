from __future__ import annotations

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING

from timlcy._cli import options as shared
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.progress import say
from timlcy._support.text import as_typed, printable

if TYPE_CHECKING:
    from timlcy._tasks.result import Result

    Stream = Callable[[Iterable[object]], Iterator[Result]]

SUMMARY = "Say what a model sees in images: classes, boxes, a label for each pixel, or values."
USAGE = "MODEL IMAGE... [options]"
EXAMPLES = """\
  timlcy predict mine.timlcy a.jpg b.jpg
  timlcy predict squeezenet.onnx new_photos --preprocess caffe --classes imagenet.txt --json
  timlcy predict yolox_nano.onnx street.png --detector yolox --classes coco.txt --out drawn
  timlcy predict road.timlcy street.png --out maps
  ffmpeg -i video.mp4 -s 640x360 -f rawvideo -pix_fmt rgb24 - |
      timlcy predict mine.timlcy - --frame-size 640x360 --pixel-format rgb24
  rpicam-vid -n -t 0 --width 640 --height 480 --codec yuv420 --flush -o - |
      timlcy predict mine.timlcy - --frame-size 640x480 --pixel-format yuvj420p"""
_STDIN = "-"


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_precision(parser)
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE", help="image files, folders of them, or - for frames")
    add("--top", type=int, default=5, metavar="K", help="how many classes to give (default: 5)")
    add("--unknown", action="store_true", help='a taught model puts "unknown" first, where it is')
    add("--score", type=float, default=0.25, metavar="X", help="least of a box (default: 0.25)")
    add(
        "--overlap", type=float, default=0.45, metavar="X", help="most of two boxes (default: 0.45)"
    )
    add("--out", metavar="DIR", help="for drawn boxes; and label maps and values (default: here)")
    shared.add_classes(parser)
    shared.add_json(parser)
    shared.add_raw_frames(parser)
    shared.add_preprocessing(parser)


def run(options: Namespace) -> int:
    from timlcy._cli import load_options

    paths = [] if _reads_frames(options) else _expanded(options.images)
    net = load_options.predictor(options)
    names = "top", "unknown", "score", "overlap"
    stream = partial(net.stream, **{name: getattr(options, name) for name in names})
    if paths:
        return _answer_files(stream, net.task, paths, options)
    _answer_frames(stream, options)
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


def _answer_frames(stream: Stream, options: Namespace) -> None:
    from timlcy._data.images.raw_video import read_frames

    with open(0, "rb", closefd=False) as stdin:
        frames = read_frames(stdin, options.frame_size[::-1], options.pixel_format)
        for number, result in enumerate(stream(frames)):
            if not number and (advice := result.advice):
                say(advice)
            print(json.dumps({"frame": number, **result.to_dict(whole=True)}), flush=True)


def _answer_files(stream: Stream, task: str, paths: list[str], options: Namespace) -> int:
    """Print each file's result. A damaged file is reported, and the others are still done."""
    from timlcy._cli.output_names import OutputNames
    from timlcy._data.images.decoding import DamagedImageError
    from timlcy._support.files import replacing
    from timlcy._tasks.decoder import decoder_class

    output_names, damaged = cache(lambda: OutputNames(options.out or ".", paths)), 0

    def write_files(path: str, result: Result) -> dict[str, str]:
        files = result.files(asked=options.out is not None, as_json=options.json)
        targets = output_names().take(path, [f.suffix for f in files.values()]) if files else []
        for target, output in zip(targets, files.values()):
            with replacing(target) as file:
                output.write(file)
        return dict(zip(files, map(as_typed, targets)))

    with _json_list(options.json) as add_entry:
        for number, path in enumerate(paths):
            name = as_typed(path)
            try:
                (result,) = stream([path])
                written = write_files(path, result)
            except DamagedImageError as error:
                say(f"timlcy: {error}")
                add_entry({"file": name, **decoder_class(task).empty_entry, "error": str(error)})
                damaged += 1
                continue
            if number == damaged and (advice := result.advice):  # The first that was answered.
                say(advice)
            if options.json:
                add_entry({"file": name, **result.to_dict(), **written})
            else:
                print(printable(name) + "".join(f"  -> {printable(f)}" for f in written.values()))
                print(result, flush=True)
    if damaged and len(paths) > 1:
        say(f"timlcy: {damaged} of {len(paths)} images could not be read")
    return int(damaged > 0)


@contextmanager
def _json_list(is_wanted: bool) -> Iterator[Callable[[object], None]]:
    """Yield a function that prints an entry at once. However the work ends, the list is closed."""
    opened = False

    def add(entry: object) -> None:
        nonlocal opened
        if is_wanted:
            print((", " if opened else "[") + json.dumps(entry), end="")
            opened = True

    try:
        yield add
    finally:
        if opened:
            print("]")


def _expanded(names: list[str]) -> list[str]:
    from timlcy._data.tree import images_under

    paths = [p for name in names for p in (images_under(name) if os.path.isdir(name) else [name])]
    if not paths:
        raise DataError(f"there are no images in {', '.join(names)}")
    return paths
