from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from typing import Any

from timlcy._cli import options as shared
from timlcy._cli.printing import print_json
from timlcy._support.text import format_bytes, listed
from timlcy._support.text_table import shape_text, table

SUMMARY = "Show a model's layers, and the memory that it needs at each level."
USAGE = "MODEL [options]"
EXAMPLES = """\
  timlcy inspect mine.timlcy
  timlcy inspect model.tflite --data labelled_photos
  timlcy inspect resnet18.onnx --level 1 --batch-size 16
  timlcy inspect mobilenet_v2 --memory-limit 16MiB --plot pool.png"""
_LEVELS = {1: "train with Adam", 2: "read every map", 3: "predict"}
_SIZES = "params", "pool", "scratch", "total"


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser, f"{shared.FILES}, or one of {shared.BUILT_IN}")
    shared.add_precision(parser)
    shared.add_batch_size(parser, 1)
    add = parser.add_argument
    add("--level", type=int, choices=(1, 2, 3), help="show this level's memory layer by layer")
    add("--plot", metavar="FILE", help="draw the pool of --level, or else of level 3")
    shared.add_data(parser, "labelled photos, on which to find the preprocessing", required=False)
    shared.add_json(parser)


def run(options: Namespace) -> None:
    from timlcy._cli import load_options
    from timlcy._reports import description
    from timlcy._support import plots

    if options.plot is not None:
        plots.check(options.plot)
    model = load_options.any_model(options)
    settings = {"batch_size": options.batch_size} | load_options.to_predict(options)
    net = description.planned(model, options.level or 3, **settings)
    report = description.describe(model, {net.level: net}, **settings)
    if options.data is not None:
        report["recipes"] = _recipes(options)
    if options.json:
        print_json(report)
    else:
        _print(report, str(net.memory) if options.level else None)
        if options.data is not None:
            _print_recipes(report["recipes"])
    if options.plot is not None:
        description.plot_pool(net, options.plot)


def _recipes(options: Namespace) -> dict[str, Any]:
    from timlcy._cli import load_options
    from timlcy._reports import recipes

    model = load_options.read_model(options, options.input_shape, classes=options.classes)
    data = load_options.data(options, model.ignore_label)
    return recipes.compare(model, data, **load_options.to_predict(options))


def _print_recipes(found: dict[str, Any]) -> None:
    rows = [(s["options"], f"{s['accuracy']:.3f}", f"{s['loss']:.4g}") for s in found["scores"]]
    print(
        "\n" + table([(f"on {found['count']} photos", "accuracy", "loss"), *rows], "<>>"),
        end="\n\n",
    )
    if found["background_first"]:
        print("The model's class 0 is a background, which the data's labels do not count.")
    if found["best"]:
        print(f"Best: {found['best']}")
    else:
        print("No recipe does better than chance. Check that the labels are the model's classes.")


def _print(report: dict[str, Any], by_layer: str | None) -> None:
    from timlcy._model.pixels import BASES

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
        "precision": report["precision"],
        "parameters": f"{report['parameters']:,}" + ("" if report["trained"] else ", not trained"),
        "preprocessing": "; ".join(steps) or "none recorded",
        "pixels' scale": BASES[report["scaling_basis"]] or None,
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
    notes = [note for found in plans for note in found.get("notes", ())]
    return "\n".join([table(rows, "<>>>>>"), *notes, *refusals])
