from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from timlcy._cli import fleet, overwriting
from timlcy._cli import options as shared
from timlcy._cli.printing import as_typed, print_json, table

if TYPE_CHECKING:
    from timlcy._training.teach.lesson import Lesson

SUMMARY = "Add classes or corrections in one pass, without the earlier images."
USAGE = "MODEL --data DIR --out FILE [options]"
EXAMPLES = """\
  timlcy teach hf-hub:timm/resnet18.a1_in1k --data monday --out mine.timlcy
  timlcy teach mine.timlcy --data tuesday --out mine.timlcy"""
_MOST_PRINTED = 40  # Classes.


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_data(parser, "labelled images; or one class's folder, or one image in it")
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="the taught model, .timlcy; it may be MODEL"
    )
    shared.add_json(parser)
    fleet.add_option(parser)
    shared.add_preprocessing(parser)
    parser.set_defaults(may_keep_source=True)


def run(options: Namespace) -> None:
    from timlcy._support.files import check_writable
    from timlcy._support.lock import locked

    if options.out is None:  # Another rank saves the result.
        planned(options).sums(progress=True)
        return
    check_writable(options.out)
    with locked(options.out):  # Else a lesson that ran meanwhile would be lost.
        lesson = planned(options)
        lesson.finish(lesson.sums(progress=True)).save(options.out)
    report(options, lesson)


def planned(options: Namespace) -> Lesson:
    from timlcy._cli import load_options
    from timlcy._data.fingerprints import fingerprints
    from timlcy._model.lessons import Lessons
    from timlcy._support.errors import ArgumentError
    from timlcy._support.files import check_writable
    from timlcy._training.fleet import joined
    from timlcy._training.teach.in_fleet import lesson_for
    from timlcy._training.teach.lesson import open_lesson

    saves = options.out is not None
    if saves and not options.out.lower().endswith(".timlcy"):
        raise ArgumentError(
            f"{options.out}: only a .timlcy file keeps what was taught. Save one, and export it "
            "with `timlcy convert`."
        )
    data = open_lesson(options.data, classes=options.classes, ignore_label=options.ignore_label)
    overwriting.check_data(options, data.files())
    model = load_options.model_file(options)
    if not (earlier := Lessons.of(model)):
        overwriting.check_source(options)
    kept = earlier.images(model.classes) if earlier else {}
    overwriting.check_lessons(options, kept, {*filter(None, fingerprints(data.main))})
    lesson = lesson_for(joined(options.fleet), model, data, **load_options.resources(options))
    if saves:
        check_writable(options.out, lesson.file_size)
    return lesson


def report(options: Namespace, lesson: Lesson) -> None:
    counts = {"taught": lesson.taught, "corrected": lesson.corrected}
    counts |= {"repeated": lesson.repeated, "skipped": lesson.damaged}
    if options.json:
        classes = {"classes": list(lesson.counts), "images": list(lesson.counts.values())}
        print_json({"out": as_typed(options.out), **classes, **counts})
        return
    if len(lesson.counts) <= _MOST_PRINTED:
        rows = [(k, n, "" if k in lesson.known else "new") for k, n in lesson.counts.items()]
        print(table([("class", "images", ""), *rows], "<><"), end="\n\n")
    moved = f", and moved {lesson.corrected} to another class" if lesson.corrected else ""
    print(f"Saved {options.out}: taught {lesson.taught} new image(s){moved}")
    if lesson.damaged:
        print(f"Skipped {lesson.damaged} damaged image(s)")
