"""Runs a job of `train` or `finetune`. It checks the files before the work, and then saves."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from timlcy import _formats
from timlcy._cli import load_options, overwriting
from timlcy._cli.printing import print_json
from timlcy._support import plots
from timlcy._support.files import check_writable
from timlcy._support.text import as_typed
from timlcy._training.outcome import Outcome, list_held_out
from timlcy._training.room import Files, check_room

if TYPE_CHECKING:
    from timlcy._training.finetune.stages import Finetuning
    from timlcy._training.train.training import Training

_HISTORY_BYTES, _PLOT_BYTES = 2**12, 2**16


def run(options: Namespace, kind: type[Training | Finetuning]) -> None:
    _check_paths(options)
    job = kind(options.model, options.data, load_options.job_options(options))
    overwriting.check_data(options, job.data.files())
    if options.out is None:  # Another rank saves the results.
        job.run()
        return
    outcome = job.run(_with_room(options, job.file_size(options.out)))
    overwriting.check_lessons(options)  # The file may have been taught during a long run.
    outcome.net.save(options.out)
    if options.history is not None:
        outcome.history.save(options.history)
    if options.plot is not None:
        outcome.history.plot(options.plot)
    if options.list_held_out is not None:
        list_held_out(options.list_held_out, job.data)
    _print(options, outcome)


def _check_paths(options: Namespace) -> None:
    if options.out is not None:
        _formats.check_suffix(options.out)
    for name in ("out", "checkpoint", "history", "plot", "list_held_out"):
        if (path := getattr(options, name)) is not None:
            check_writable(path)
    if options.plot is not None:
        plots.check(options.plot)


def _with_room(options: Namespace, model_bytes: int) -> Files:
    """The results and their sizes, once it is sure that they fit."""
    with_margin = model_bytes + model_bytes // 64 + 2**12  # An export is about as large.
    sizes = {"out": with_margin, "history": _HISTORY_BYTES, "plot": _PLOT_BYTES}
    outputs = [(path, size) for name, size in sizes.items() if (path := getattr(options, name))]
    check_room(outputs)
    return outputs


def _print(options: Namespace, outcome: Outcome) -> None:
    report = outcome.net.report or {}
    if options.json:
        print_json({"out": as_typed(options.out), **report})
        return
    score = f": {outcome.headline} on {report['count']} held-out images" if outcome.headline else ""
    print(f"Saved {options.out}{score}")
    if report["skipped"]:
        print(f"Skipped {report['skipped']} damaged image(s)")
