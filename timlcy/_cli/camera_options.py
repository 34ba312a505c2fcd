"""The options that `watch` and `serve` share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from timlcy._cli import options as shared

SOURCES = "a video file, /dev/video0, an rtsp:// or http:// address, or - for stdin"


def add(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("events").add_argument
    add("--only", metavar="NAMES", help="the classes that count, with commas between")
    add("--line", type=shared.numbers, metavar="X1,Y1,X2,Y2", help="count what crosses it")
    add("--region", type=shared.numbers, metavar="L,T,R,B", help="watch only this part, in pixels")
    add("--snapshots", metavar="DIR", help="keep a picture of each event, in 256 MiB at most")
    add("--score", type=float, default=0.5, metavar="X", help="of a sure box (default: 0.5)")
    add("--overlap", type=float, default=0.45, metavar="X", help="most of two boxes")
    add("--unknown", action="store_true", help='a taught model may answer "unknown"')
    shared.add_raw_frames(parser)
    shared.add_classes(parser)
    shared.add_preprocessing(parser)


def of_events(options: Namespace) -> dict[str, Any]:
    names = "only", "line", "region", "snapshots", "score", "overlap", "unknown"
    return {name: getattr(options, name) for name in names}


def of_source(options: Namespace) -> dict[str, Any]:
    return {"frame_size": options.frame_size, "pixel_format": options.pixel_format}
