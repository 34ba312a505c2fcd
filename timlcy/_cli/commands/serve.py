from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from timlcy._cli import camera_options
from timlcy._cli import options as shared
from timlcy._model.task_table import TASKS
from timlcy._support.errors import InstallError

SUMMARY = "Serve a page on which to watch the camera, collect examples and teach the board."
USAGE = "MODEL [SOURCE] [options]"
EXAMPLES = """\
  timlcy serve hf-hub:timm/mobilenetv3_large_100.ra_in1k /dev/video0 --host 0.0.0.0
  timlcy serve yolox.timlcy rtsp://camera.local/stream --only person"""


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    add = parser.add_argument
    add("source", nargs="?", metavar="SOURCE", help=camera_options.SOURCES)
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="0.0.0.0 lets other machines in")
    add("--port", type=int, default=8080, metavar="N", help="default: 8080")
    add("--data", default="taught", metavar="DIR", help="for the examples (default: taught)")
    add("--out", default="taught.timlcy", metavar="FILE", help="default: taught.timlcy")
    shared.add_forget(parser)
    shared.add_precision(parser)
    camera_options.add(parser)
    parser.set_defaults(may_keep_source=True)


def run(options: Namespace) -> None:
    if missing := [name for name in ("flask", "waitress") if not find_spec(name)]:
        raise InstallError(f"the page needs more packages: `pip install {' '.join(missing)}`")
    from timlcy._camera.sources import Source
    from timlcy._cli import load_options
    from timlcy._page.server import serve
    from timlcy._page.station import Station
    from timlcy._page.teacher import Teacher

    source = None
    if options.source is not None:
        source = Source(options.source, **camera_options.of_source(options))
    # A backbone has no such task until it is taught, so it is opened without.
    lesson_task = options.task if options.task and TASKS[options.task].taught_class else None
    options.task = None if lesson_task else options.task
    teacher = Teacher(
        lambda: load_options.predictor(options),
        options.model,
        options.data,
        options.out,
        task=lesson_task,
        precision=options.precision,
        forget=options.forget,
        overwrite=options.overwrite,
        **load_options.resources(options),
    )
    station = Station(
        teacher,
        source,
        lambda event: print(json.dumps(event), flush=True),
        **camera_options.of_events(options),
    )
    serve(station, options.host, options.port)
