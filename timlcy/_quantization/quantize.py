"""The `quantize` job."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from timlcy._data.data import Data
from timlcy._data.dataset import Dataset
from timlcy._data.public import unwrapped
from timlcy._formats import native
from timlcy._model.graph import Graph
from timlcy._model.lessons import Lessons
from timlcy._model.model import Model
from timlcy._network import Network, network_of
from timlcy._planning.plan import LimitTooLowError
from timlcy._quantization import probes
from timlcy._quantization.comparison import Reference
from timlcy._quantization.folding import folded
from timlcy._quantization.rounding import Calibrated
from timlcy._quantization.runner import Runner
from timlcy._quantization.samples import Samples, opened
from timlcy._quantization.search import MOST_IN_FLOAT, Search, Trial
from timlcy._runtime.allocation import explaining_no_memory
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, DataError, ShapeError, UnsupportedError
from timlcy._support.log import log
from timlcy._support.progress import Monitor, ProgressOption
from timlcy._support.text import listed
from timlcy._tasks.evaluation import feed_for, measure
from timlcy._tasks.heads import weighted_layers

_NAMED_LAYERS = 3


@explaining_no_memory("quantising")
def quantize(
    net: Network,
    data: Any,
    *,
    keep_float: int | Iterable[str] = (),
    progress: ProgressOption = None,
    stop: threading.Event | None = None,
) -> Network:
    """A new int8 network that takes what `net` does and gives the same answers, or an error.

    `data` is an array like `predict`'s, a path or opened data, and needs no labels. `keep_float`
    names layers that stay in float, or says how many of those that lose most do. More stay if the
    answers need it. The result's `report` says how well the two agree.
    """
    if not isinstance(net, Network):
        raise ArgumentError(f"expected a Network, as from timlcy.load; got {type(net).__name__}")
    session = net._session
    if session.model.untrained:
        raise ArgumentError(
            "this network is a definition without weights, so there is nothing to quantise. "
            "Load it with its .caffemodel as the weights, or train it first."
        )
    runner = Runner(session.settings, Monitor(progress, stop))
    with session.lock:
        count, kept = _float_choice(session.model.graph, keep_float)
        session.release_memory()
        if net.memory_limit is not None:
            session.model.store.spill()
        model, layers = _prepared(session.model)
    data = opened(data, model) if isinstance(data, str | os.PathLike) else unwrapped(data)
    samples = Samples(session, data.main if isinstance(data, Data) else data, runner.monitor)
    names = [
        name for name in model.graph.nodes if model.graph[name].parameters.get("weight") in kept
    ]
    trial = _best_trial(model, layers, count, names, samples, runner)

    result = network_of(trial.model(), **net._settings())
    result.report = _report(net, result, trial) | {"calibration_samples": len(samples)}
    result.report["count"] = samples.compared
    if isinstance(data, Data):
        _add_accuracies(result.report, model, result._model, data.to_evaluate, runner)
    worst = [f"{name} ({error:.1%})" for name, error in trial.calibrated.errors.items()]
    if not progress:  # Else the caller shows the report.
        log.info("The layers that lose most in int8 are %s", ", ".join(worst[:_NAMED_LAYERS]))
    return result


@contextmanager
def naming_least_limit(source: Model) -> Iterator[None]:
    """Quantising takes several plans. A refusal of one names the limit that suits them all."""
    try:
        yield
    except LimitTooLowError as error:
        model, layers = _prepared(source)
        least = error.least
        for each in (model, probes.with_probes(model, layers)) if layers else ():
            try:
                network_of(each, level=3, batch_size=1, memory_limit=least)
            except LimitTooLowError as other:
                least = other.least
        raise LimitTooLowError.of(error.limit, least) from None


def _float_choice(graph: Graph, keep_float: int | Iterable[str]) -> tuple[int, set[str]]:
    """A count of layers, and the names of weights. Folding may rename layers, but no weights."""
    if not isinstance(keep_float, Iterable):
        return checks.integer("keep_float", keep_float, 0), set()
    names = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    choices = weighted_layers(graph)
    for name in names:
        if graph[name].name not in choices:
            raise ArgumentError(
                f"layer {name!r} is no convolution or linear layer, and only those can be kept in "
                f"float: {listed(choices)}"
            )
    return 0, {graph[name].parameters["weight"] for name in names}


def _prepared(source: Model) -> tuple[Model, list[str]]:
    """A folded float copy, and its layers that may compute in int8.

    The head that `teach` made stays in float, since its distances are small differences of large
    sums. It can then still answer "unknown". A fine-tuned model's sums are dropped: they can be
    made again, and would outweigh the int8 weights.
    """
    lessons = Lessons.of(source)
    kept = [lessons.features, lessons.oddness] if lessons and lessons.oddness else []
    model = folded(source.with_graph(source.graph.in_float(source.graph.nodes)), kept)
    if lessons and not kept:
        model.task_record = None
    trunk = model.graph.ancestors(kept[:1] or model.graph.outputs)
    nodes = model.graph.nodes.values()
    return model, [n.name for n in nodes if n.layer._has_integer_weights and n.name in trunk]


def _calibrated(
    model: Model, layers: Sequence[str], samples: Samples, runner: Runner
) -> Calibrated:
    session = runner.session(probes.with_probes(model, layers))
    batches = runner.reporting("calibrating", samples.to_calibrate(), len(samples))
    return Calibrated(model, layers, probes.measure(session, batches))


def _best_trial(
    model: Model,
    layers: list[str],
    count: int,
    names: list[str],
    samples: Samples,
    runner: Runner,
) -> Trial:
    """The layers in `names`, or the worst `count` of them, stay in float in any case."""
    if len(set(layers) - set(names)) <= count:
        raise ArgumentError(
            "there is no convolution or linear layer left to quantise"
            + ("; keep fewer in float" if layers else "")
        )
    calibrate = partial(_calibrated, layers=layers, samples=samples, runner=runner)
    with naming_least_limit(model):
        plain = calibrate(model)
        search = Search(Reference(model, samples, runner), calibrate)
        trial = search.run(plain, names or list(plain.errors)[:count])
    if not trial.is_good:
        worst = [name for name in trial.calibrated.errors if name not in trial.in_float]
        raise UnsupportedError(
            f"int8 changes this model's answers. Even with up to {MOST_IN_FLOAT:.0%} of its "
            f"weights in float, it {trial.verdict}. The layers that still lose most are "
            f"{listed(worst[:_NAMED_LAYERS])}. Keep them in float with keep_float= (--keep-float), "
            "or halve the file with `timlcy convert --dtype float16`."
        )
    return trial


def _report(before: Network, after: Network, trial: Trial) -> dict[str, Any]:
    nodes = after._model.graph.nodes.values()
    sides = {
        key: {"size": native.file_size(net._model, "the model"), "memory": net.memory.total}
        for key, net in (("before", before), ("after", after))
    }
    return sides | {
        "agreement": trial.verdict.agreement.kept,
        "drift": trial.verdict.agreement.drift,
        "output_error": trial.verdict.output_error,
        "kept_in_float": [
            n.name for n in nodes if n.layer._has_integer_weights and not n.int8_weights
        ],
        "layers": [{"name": name, "error": e} for name, e in trial.calibrated.errors.items()],
    }


def _add_accuracies(
    report: dict[str, Any], before: Model, after: Model, part: Dataset, runner: Runner
) -> None:
    """Scores both models on the data's labels, if those are the models' own."""
    for key, model in (("before", before), ("after", after)):
        try:
            feed = feed_for(model, part)
        except (DataError, ShapeError, UnsupportedError) as error:
            log.info("The labels are not used, since %s", error)
            return
        with runner.monitor.stage(f"evaluating {key}", feed.count) as advance:
            evaluation = measure(runner.session(model), feed, 1, advance)
        if evaluation.accuracy is None:
            return
        report[key] |= {"accuracy": evaluation.accuracy, "count": evaluation.count}
