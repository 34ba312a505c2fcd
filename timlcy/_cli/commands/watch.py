from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

import timlcy
from timlcy._cli import camera_options
from timlcy._cli import options as shared

SUMMARY = "Print a line of JSON for each thing that happens in front of a camera, or in a video."
USAGE = "MODEL SOURCE [options]"
EXAMPLES = """\
  timlcy watch yolox.timlcy street.mp4 --only car,truck --line 0,216,768,216
  timlcy watch mine.timlcy /dev/video0 --snapshots seen | mosquitto_pub -l -t door
  rpicam-vid -n -t 0 --codec mjpeg --flush -o - | timlcy watch mine.timlcy -"""


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_precision(parser)
    parser.add_argument("source", metavar="SOURCE", help=camera_options.SOURCES)
    camera_options.add(parser)


def run(options: Namespace) -> None:
    from timlcy._cli import load_options

    net = load_options.predictor(options)
    settings = camera_options.of_events(options) | camera_options.of_source(options)
    for event in timlcy.watch(net, options.source, **settings):
        print(json.dumps(event), flush=True)
