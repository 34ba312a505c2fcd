from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from timlcy._cli import options as shared
from timlcy._cli.printing import print_json, table
from timlcy._support.progress import progress_bar

if TYPE_CHECKING:
    from timlcy._support.types import Array
    from timlcy._tasks.evaluation import Evaluation
    from timlcy._tasks.metrics import Confusion

SUMMARY = "Score a model on the data's test or val part, or else on all of it."
USAGE = "MODEL --data DIR [options]"
EXAMPLES = """\
  timlcy evaluate mine.timlcy --data more_photos --plot confusion.png --mistakes wrong.csv
  timlcy evaluate lenet.prototxt --weights lenet.caffemodel --std 256 --data mnist --json"""
_MOST_PRINTED = 20  # Classes.
_MOST_IN_FULL = 100  # Of more classes, the matrix shows those that occur.
_MOST_DRAWN = 1000  # A plot has no more pixels than this across.


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_data(parser)
    shared.add_batch_size(parser)
    add = parser.add_argument
    add("--top", type=int, default=5, metavar="K", help="also score the best K (default: 5)")
    add("--plot", metavar="FILE", help="draw the confusion matrix, or precision against recall")
    add("--mistakes", metavar="FILE", help="list the images that it got wrong, as CSV")
    shared.add_json(parser)
    shared.add_preprocessing(parser)


def run(options: Namespace) -> None:
    from timlcy._cli import load_options, mistakes, reports
    from timlcy._data.feed import DatasetFeed
    from timlcy._support import checks, plots
    from timlcy._support.errors import ArgumentError
    from timlcy._tasks import evaluation, task_for
    from timlcy._training import defaults

    if options.plot is not None:
        plots.check(options.plot)
    model = load_options.named_model(options)
    data = load_options.data(options, model.ignore_label, task=load_options.declared_task(model))
    samples = data._to_evaluate
    model.ignore_label = samples._ignore_label
    net = defaults.predictor(
        model, batch_size=options.batch_size, **load_options.resources(options)
    )
    task = task_for(model, samples)
    feed = DatasetFeed(model, samples, task.labelling(samples))
    if options.plot is not None and samples._task in ("labels", "values"):
        raise ArgumentError(f"there is no confusion to draw for {task.gives}; leave --plot out")
    if options.mistakes is not None and model.task == "boxes":
        raise ArgumentError("--mistakes is not for boxes; `timlcy predict --out` draws them")
    learnt = reports.remark_on_learnt_images(model, samples)
    if model.task == "boxes":
        from timlcy._cli import box_report

        return box_report.evaluate(net._session, feed, options)
    top = checks.integer("--top", options.top)
    top = top if samples._task == "classes" and top < model.class_count(task.output) else 1
    with (
        mistakes.listing(options.mistakes, task, feed) as listener,
        progress_bar("evaluating", feed.count, shown=True) as advance,
    ):
        result = evaluation.measure(net._session, feed, top, advance, listener=listener)
    report = reports.figures(result) | {"trained_on": learnt}
    if not options.json:
        print(reports.text(report, result))
    if result._confusion:
        _show_confusion(options, report, result, result._confusion)
    elif options.json:
        print_json(report)
    reports.remark_on_baseline(report)


def _show_confusion(
    options: Namespace, report: dict[str, Any], result: Evaluation, counts: Confusion
) -> None:
    from timlcy._support import plots

    task = counts.task
    shown = list(counts.by_class() if task.classes > _MOST_IN_FULL else range(task.classes))
    names = list(map(result._name, shown))
    if options.json:
        _print_json(report | {"classes": names}, counts.rows(shown))
    elif len(names) <= _MOST_PRINTED:
        rows: list[list[object]] = [["true \\ predicted", *(name[:7] for name in names)]]
        rows += [[name[:24], *row] for name, row in zip(names, counts.matrix(shown).tolist())]
        print("\n" + table(rows, "<" + ">" * len(names)))
    if options.plot is not None:
        title = f"{task.measure} {report['accuracy']:.4f} on {result.count} images".capitalize()
        if len(shown) > _MOST_DRAWN:
            title += f": the {_MOST_DRAWN} classes with most mistakes"
            shown = counts.most_confused(_MOST_DRAWN)
        plots.confusion(counts.matrix(shown), list(map(result._name, shown)), title, options.plot)


def _print_json(report: dict[str, Any], confusion: Iterable[Array]) -> None:
    """A row at a time, as the matrix of 10,000 classes would take a gigabyte."""
    print(json.dumps(report)[:-1] + ', "confusion": [', end="")
    for index, row in enumerate(confusion):
        print(", " * (index > 0) + json.dumps(row.tolist()), end="")
    print("]}")
