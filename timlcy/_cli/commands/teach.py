from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from timlcy._cli import fleet, overwriting
from timlcy._cli import options as shared
from timlcy._cli.printing import print_json
from timlcy._support.errors import ArgumentError
from timlcy._support.files import check_writable
from timlcy._support.text import as_typed
from timlcy._support.text_table import table

if TYPE_CHECKING:
    from timlcy._training.teach.lesson import Lesson

SUMMARY = "Add classes or corrections in one pass, without the earlier images."
USAGE = "MODEL --data DIR --out FILE [options]"
EXAMPLES = """\
  timlcy teach hf-hub:timm/mobilenetv3_large_100.ra_in1k --data monday --out mine.timlcy
  timlcy teach mine.timlcy --data tuesday --out mine.timlcy
  timlcy teach hf-hub:timm/mobilenetv2_100.ra_in1k --task anomaly --data good --out parts.timlcy"""
_MOST_PRINTED = 40  # Classes.


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_data(parser, "labelled images; or one class's folder, or one image in it")
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="the taught model, .timlcy; it may be MODEL"
    )
    shared.add_forget(parser)
    parser.add_argument(
        "--false-alarms",
        type=float,
        metavar="SHARE",
        help="of good images that may be flagged, with --task anomaly or one class (default: 0.05)",
    )
    shared.add_json(parser)
    fleet.add_option(parser)
    shared.add_preprocessing(parser)
    parser.set_defaults(may_keep_source=True)


def run(options: Namespace) -> None:
    from timlcy._support.lock import locked

    if options.out is None:  # Another rank saves the result.
        _planned(options).run()
        return
    if not options.out.lower().endswith(".timlcy"):
        raise ArgumentError(
            f"{options.out}: only a .timlcy file keeps what was taught. Save one, and export it "
            "with `timlcy convert`."
        )
    check_writable(options.out)
    with locked(options.out):  # Else a lesson that ran meanwhile would be lost.
        lesson = _planned(options)
        if not lesson.earlier:
            overwriting.check_source(options)
        overwriting.check_lessons(options, lesson.learnt, lesson.selection.shown)
        check_writable(options.out, lesson.file_size)
        net = lesson.run()
        net.save(options.out)
    _print(options, net.report or {}, lesson.known)


def _planned(options: Namespace) -> Lesson:
    from timlcy._cli import load_options
    from timlcy._training.teach.lesson import Lesson

    lesson = Lesson(options.model, options.data, load_options.job_options(options))
    overwriting.check_data(options, lesson.data.files() if lesson.data else ())
    return lesson


def _print(options: Namespace, report: dict[str, Any], known: list[str]) -> None:
    if options.json:
        print_json({"out": as_typed(options.out), **report})
        return
    if len(report["classes"]) <= _MOST_PRINTED:
        counts = zip(report["classes"], report["images"])
        rows = [(name, count, "" if name in known else "new") for name, count in counts]
        print(table([("class", "images", ""), *rows], "<><"), end="\n\n")
    if oddest := report.get("oddest"):
        scores = [(f"{entry['oddness']:.2f}", entry["file"]) for entry in oddest]
        print(table([("oddness", "oddest images"), *scores], "><"))
        print(f"About {report['false_alarms']:.1%} of good images score above 1. ", end="")
        print("If one of these shows a defect, remove it and teach anew.", end="\n\n")
    moved = f", and moved {report['corrected']} to another class" if report["corrected"] else ""
    print(f"Saved {options.out}: taught {report['taught']} new image(s){moved}")
    if report["skipped"]:
        print(f"Skipped {report['skipped']} damaged image(s)")
