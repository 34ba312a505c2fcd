"""What `train` and `finetune` have found, once they have finished."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

from timlcy._data import sample_lists
from timlcy._data.data import Data
from timlcy._network import Network
from timlcy._support.files import PathLike
from timlcy._support.log import log
from timlcy._tasks.evaluation import Evaluation
from timlcy._training.history import History
from timlcy._training.options import Options


class Outcome(NamedTuple):
    net: Network  # Its `report` is what `--json` prints.
    history: History
    headline: str | None  # The main figure on the held-out images, such as "accuracy 0.9410".


def concluded(
    net: Network, history: History, scores: Evaluation | None, data: Data, options: Options
) -> Outcome:
    """Give the network its report, and say how it compares with a constant answer."""
    fleet, parts = options.ranks, filter(None, (data.train, data.val))
    # Ranks with the same data may each have met only some of its damaged images.
    mine = [(fleet.dataset, k, index) for k, part in enumerate(parts) for index in part.damaged]
    damaged = {tuple(image) for rank in fleet.gather("the damaged images", mine) for image in rank}
    report: dict[str, Any] = {"accuracy": None, "baseline": None, "count": 0}
    if scores:
        figures = scores.metric.report().items()
        report |= {"accuracy": scores.accuracy, "count": scores.count}
        report |= {name: value for name, value in figures if not isinstance(value, Iterator)}
    report |= {"classes": data.classes, "skipped": len(damaged)}
    net.report = fleet.gather("the report", report | {"history": list(map(asdict, history))})[0]
    if scores and not fleet.rank:
        if warning := scores.metric.baseline_warning():
            log.warning("%s", warning)
        elif baseline := dict(scores.metric.summary()).get("baseline"):
            options.monitor.say(f"The baseline scores {' '.join(baseline.split())}")
    return Outcome(net, history, scores.metric.headline() if scores else None)


def list_held_out(path: PathLike, data: Data) -> None:
    """Write the images that were validated on as CSV, in a form that `open_data` reads."""
    samples = data.val or data.train.subset(data.train.picks[:0])
    columns = samples.label_columns()
    with sample_lists.writing(path, samples, list(columns)) as write:
        for row in zip(samples.picks.tolist(), *columns.values()):
            write(*row)
