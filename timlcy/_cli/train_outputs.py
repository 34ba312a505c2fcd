"""The files that `train` and `finetune` write: checked before the work, and saved after it."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict

from timlcy import _formats
from timlcy._cli import held_out, overwriting
from timlcy._cli.printing import as_typed, print_json
from timlcy._data.data import Data
from timlcy._formats import native
from timlcy._model.model import Model
from timlcy._network import Network
from timlcy._support import plots
from timlcy._support.files import check_writable
from timlcy._support.progress import say
from timlcy._tasks.metric import Report
from timlcy._tasks.objective import objective_class
from timlcy._training import balance
from timlcy._training.fleet import joined
from timlcy._training.fleet.alone import Fleet
from timlcy._training.history import History
from timlcy._training.room import Files, check_room

_HISTORY_BYTES, _PLOT_BYTES = 2**12, 2**16


def check(options: Namespace) -> None:
    if options.out is not None:
        _formats.check_suffix(options.out)
    for name in ("out", "checkpoint", "history", "plot", "list_held_out"):
        if (path := getattr(options, name)) is not None:
            check_writable(path, read_back=name == "checkpoint")
    if options.plot is not None:
        plots.check(options.plot)


def with_room(options: Namespace, model: Model) -> Files:
    """The results and their sizes, once it is sure that they fit. An export is about as large."""
    if options.out is None:  # Another rank saves them.
        return []
    size = native.file_size(model, options.out)
    sizes = {"out": size + size // 64 + 2**12, "history": _HISTORY_BYTES, "plot": _PLOT_BYTES}
    outputs = [(path, size) for name, size in sizes.items() if (path := getattr(options, name))]
    check_room(outputs)
    return outputs


def _held_out_and_damaged(fleet: Fleet, data: Data) -> tuple[int, int]:
    """Ranks with the same data may each have met only some of its damaged images."""
    parts = [part for part in (data.train, data.val) if part]
    found = fleet.gather("the damaged images", [sorted(part.damaged) for part in parts])
    if not fleet.is_federated:
        for part, *indices in zip(parts, *found):
            part.damaged.update(*indices)
    count = len(data.val) - len(data.val.damaged) if data.val else 0
    return sum(fleet.counts(count)), sum(fleet.counts(sum(len(part.damaged) for part in parts)))


def save(options: Namespace, net: Network, history: History, data: Data) -> None:
    fleet, task = joined(getattr(options, "fleet", None)), data.train.task
    count, damaged = _held_out_and_damaged(fleet, data)
    commonest = _commonest_share(net, data, fleet) if task in ("classes", "label_map") else None
    if options.out is None:
        return
    overwriting.check_lessons(options)  # The file may have been taught during a long run.
    net.save(options.out)
    if options.history is not None:
        history.save(options.history)
    if options.plot is not None:
        history.plot(options.plot)
    if options.list_held_out is not None:
        held_out.save(options.list_held_out, data.val)
    figures: Report = {"accuracy": history[-1].val_accuracy, "baseline": commonest}
    warning = None
    if commonest and (figures["accuracy"] or 1) <= commonest < 1:
        warning = (
            "The model does no better than always giving the commonest answer, which scores "
            f"{commonest:.4f}. Judge it by each class's recall, which `evaluate` gives."
        ) + ("" if options.balance else " If rare classes matter, train with --balance.")
    if task in ("labels", "values") and data.val:
        # An epoch's one figure says too little of these.
        result = net.evaluate(data.val)
        figures, count = figures | result.metric.report(), result.count
        warning = result.metric.baseline_warning()
    if warning:
        say(warning)
    if options.json:
        print_json(
            {"out": as_typed(options.out), "classes": data.classes, **figures}
            | {"count": count, "skipped": damaged, "history": [asdict(e) for e in history]}
        )
        return
    print(f"Saved {options.out}{_score(figures, objective_class(task).measure, count)}")
    if commonest and (figures["accuracy"] or 0) > commonest:  # Else a remark has named it.
        say(f"Always giving the commonest answer scores {commonest:.4f}")
    if damaged:
        print(f"Skipped {damaged} damaged image(s)")


def _commonest_share(net: Network, data: Data, fleet: Fleet) -> float | None:
    counts = balance.class_counts(net._model, data.val, fleet)
    return float(counts.max() / counts.sum()) if counts.any() else None


def _score(figures: Report, measure: str, count: int) -> str:
    if "rmse" in figures:
        score = f"root mean squared error {figures['rmse']:.4g}"
    elif figures["accuracy"] is not None:
        score = f"{measure} {figures['accuracy']:.4f}"
    else:
        return ""
    # Where most labels are absent, or the units are unknown, a score alone says little.
    baseline = f" (baseline {figures['baseline']:.4g})" if "loss" in figures else ""
    return f": {score} on {count} held-out images{baseline}"
