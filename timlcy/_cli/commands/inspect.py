from __future__ import annotations

import copy
import math
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from timlcy._cli import options as shared
from timlcy._cli.printing import print_json, shape_text, table
from timlcy._support.errors import Error

if TYPE_CHECKING:
    from timlcy._model.model import Model
    from timlcy._network import Network

SUMMARY = "Show a model's layers, and the memory that it needs at each level."
USAGE = "MODEL [options]"
EXAMPLES = """\
  timlcy inspect mine.timlcy
  timlcy inspect resnet18.onnx --level 1 --batch-size 16
  timlcy inspect mobilenet_v2 --memory-limit 16MiB --plot pool.png"""
_LEVELS = {1: "train with Adam", 2: "read every map", 3: "predict"}
_SIZES = "params", "pool", "scratch", "total"


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser, f"{shared.FILES}, or one of {shared.BUILT_IN}")
    shared.add_batch_size(parser, 1)
    add = parser.add_argument
    add("--level", type=int, choices=(1, 2, 3), help="show this level's memory layer by layer")
    add("--plot", metavar="FILE", help="draw the pool of --level, or else of level 3")
    shared.add_json(parser)


def run(options: Namespace) -> None:
    from timlcy._cli import load_options
    from timlcy._support import plots
    from timlcy._support.text import format_bytes

    if options.plot is not None:
        plots.check(options.plot)
    model = load_options.any_model(options)
    chosen = options.level or 3
    net = planned(model, chosen, options.batch_size, **load_options.resources(options))
    levels = [plan(net) if level == chosen else _other(model, level, options) for level in _LEVELS]
    report = _describe(model) | {"batch_size": net.batch_size, "levels": levels}
    if options.json:
        print_json(report)
    else:
        _print(report, str(net.memory) if options.level else None)
    if options.plot is not None:
        title = f"Level {chosen}, batch size {net.batch_size}: {format_bytes(net.memory.pool)}"
        chosen_plan = net._session.plan
        blocks = (chosen_plan.training or chosen_plan.prediction).arena.blocks
        placements = [(b.layer, b.offset, b.size, b.first, b.last) for b in blocks]
        plots.pool(placements, title, options.plot)


def planned(model: Model, level: int, batch_size: int, **limits: Any) -> Network:
    """Level 1 is planned as `train` would, with the optimiser's state."""
    from timlcy import Adam, Network, Trainer

    if level == 1:
        model = copy.copy(model)  # A trainer returns an int8 model's layers to float.
        return Trainer(Network._for_trainer(model, batch_size=batch_size, **limits), Adam()).net
    return Network._of(model, level=level, batch_size=batch_size, **limits)


def plan(net: Network) -> dict[str, Any]:
    sizes = {name: getattr(net.memory, name) for name in _SIZES}
    return {"level": net.level, **sizes, "least_limit": net._session.least_memory()}


def _other(model: Model, level: int, options: Namespace) -> dict[str, Any]:
    """A level that cannot be had says why, and hides no other."""
    from timlcy._cli import load_options

    try:
        return plan(planned(model, level, options.batch_size, **load_options.resources(options)))
    except Error as error:
        return {"level": level, "error": str(error)}


def _describe(model: Model) -> dict[str, Any]:
    from timlcy import _kernels
    from timlcy._planning.lowering import layer_types

    graph = model.graph
    counts = {name: math.prod(need.shape) for name, need in graph.parameters.items()}
    types = layer_types(graph, _kernels.machine())
    layers = [
        {
            "name": node.name,
            "kind": type(node.layer).__name__,
            "type": types[node.name],
            "weights": next((model.store[name].dtype for name in node.parameters.values()), None),
            "inputs": node.inputs,
            "shape": node.shape[1:],
            "parameters": sum(counts[name] for name in node.parameters.values()),
        }
        for node in graph.nodes.values()
    ]
    mean = model.store[name].read() if (name := graph.input.parameters.get("mean")) else None
    scaling = {"mean": "an image" if mean.ndim > 1 else mean.tolist()} if mean is not None else {}
    scaling |= {"scale": list(model.input.scale)} if model.input.scale != (1,) else {}
    lessons = model.task_record.tensors if model.task_record else {}
    return {
        "input_shape": model.input.shape,
        "outputs": {name: graph[name].shape[1:] for name in graph.outputs},
        "parameters": sum(counts.values()),
        "trained": not model.untrained,
        "preprocessing": model.preprocessing | scaling,
        "task": model.task,
        "classes": model.classes,
        "ignore_label": model.ignore_label,
        "taught_images": labels.size if (labels := lessons.get("labels")) else None,
        "layers": layers,
    }


def _print(report: dict[str, Any], by_layer: str | None) -> None:
    from timlcy._support.text import listed

    rows = [("layer", "kind", "type", "output", "parameters")]
    for layer in report["layers"]:
        count = f"{layer['parameters']:,}" if layer["parameters"] else ""
        stored = (
            "" if layer["weights"] in (None, layer["type"]) else f", {layer['weights']} weights"
        )
        kind, shape = layer["kind"], shape_text(layer["shape"])
        rows.append((layer["name"], kind, layer["type"] + stored, shape, count))
    outputs = [f"{name} {shape_text(shape)}" for name, shape in report["outputs"].items()]
    steps = [f"{key} {_brief(value)}" for key, value in report["preprocessing"].items() if value]
    classes = report["classes"]
    facts = {
        "input": shape_text(report["input_shape"]),
        "output": ", ".join(outputs),
        "task": report["task"],
        "parameters": f"{report['parameters']:,}" + ("" if report["trained"] else ", not trained"),
        "preprocessing": "; ".join(steps) or "none recorded",
        "classes": classes and f"{len(classes)}: {listed([name[:20] for name in classes], 5)}",
        "ignored label": report["ignore_label"],
        "taught images": report["taught_images"],
    }
    print(table(rows, "<<<>>"), end="\n\n")
    print(table([fact for fact in facts.items() if fact[1] is not None], "<<"), end="\n\n")
    if by_layer:
        print(by_layer, end="\n\n")
    print(f"Memory at batch size {report['batch_size']}\n{levels_table(report['levels'])}")


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_brief, value))
    return f"{value:.6g}" if isinstance(value, float) else "" if value is True else str(value)


def levels_table(plans: list[dict[str, Any]]) -> str:
    from timlcy._support.text import format_bytes

    rows = [["level", *_SIZES, "least limit"]]
    for found in plans:
        if "error" not in found:
            # Rounded up, so that it can be given as the limit.
            least = found["least_limit"]
            unit, name = (2**20, "MiB") if least >= 2**20 else (2**10, "KiB")
            sizes = [format_bytes(found[size]) for size in _SIZES]
            title = f"{found['level']}: {_LEVELS[found['level']]}"
            rows.append([title, *sizes, f"{math.ceil(10 * least / unit) / 10} {name}"])
    refusals = [f"level {found['level']}: {found['error']}" for found in plans if "error" in found]
    return "\n".join([table(rows, "<>>>>>"), *refusals])
