from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from typing import Any

from timlcy._cli import options as shared
from timlcy._cli.printing import print_json
from timlcy._support.text import format_bytes, listed
from timlcy._support.text_table import table

SUMMARY = "Make an int8 model, with a quarter of the bytes, from sample images."
USAGE = "MODEL OUT --data DIR [options]"
EXAMPLES = """\
  timlcy quantize mine.timlcy small.timlcy --data photos
  timlcy quantize resnet18.onnx small.onnx --preprocess torch --data frames --keep-float 2"""
_PRINTED_LAYERS = 5


def _layers_or_count(text: str) -> int | list[str]:
    return int(text) if text.isdecimal() else [name for name in text.split(",") if name]


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("out", metavar="OUT", help="a name ending in .timlcy or .onnx")
    shared.add_data(parser, "images like those that the model will see; labels are optional")
    parser.add_argument(
        "--keep-float",
        type=_layers_or_count,
        default=(),
        metavar="N|NAMES",
        help="the N layers that lose most, or those named, with commas between, stay in float",
    )
    shared.add_json(parser)
    shared.add_preprocessing(parser)


def run(options: Namespace) -> None:
    from timlcy import _formats
    from timlcy._cli import load_options, overwriting
    from timlcy._network import network_of
    from timlcy._quantization import samples
    from timlcy._quantization.quantize import naming_least_limit, quantize
    from timlcy._support.files import check_writable

    _formats.check_suffix(options.out)
    model = load_options.named_model(options)
    weights = sum(model.store[name].nbytes for name in model.graph.parameters)
    check_writable(options.out, weights // 4)
    ignored = model.ignore_label if options.ignore_label is None else options.ignore_label
    data = samples.opened(options.data, model, classes=options.classes, ignore_label=ignored)
    overwriting.check_data(options, data.files())
    with naming_least_limit(model):
        net = network_of(model, level=3, batch_size=1, **load_options.resources(options))
    small = quantize(net, data, keep_float=options.keep_float, progress=True)
    report = {"out": options.out, **(small.report or {})}
    # The report has the sizes of .timlcy files, and these two may be of other formats.
    if os.path.isfile(source := options.weights or options.model):
        report["before"]["size"] = max(os.path.getsize(source), weights)
    small.save(options.out)
    report["after"]["size"] = os.path.getsize(options.out)
    (print_json if options.json else _print)(report)


def _print(report: dict[str, Any]) -> None:
    before, after, count = report["before"], report["after"], report["count"]
    rows = [("", "before", "after")]
    rows += [
        (key, format_bytes(before[key]), format_bytes(after[key])) for key in ("size", "memory")
    ]
    if "accuracy" in before:
        rows.append(("accuracy", f"{before['accuracy']:.4f}", f"{after['accuracy']:.4f}"))
    print(table(rows, "<>>"), end="\n\n")
    if report["agreement"] is not None:
        print(f"The two agree on {report['agreement']:.1%} of their answers for {count} images.")
    print(f"Their outputs differ by {report['output_error']:.1%}, as root mean squares.")
    worst = [(layer["name"], f"{layer['error']:.1%}") for layer in report["layers"]]
    print(table([("layers that lose most", "error"), *worst[:_PRINTED_LAYERS]], "<>"), end="\n\n")
    if kept := report["kept_in_float"]:
        print(f"Kept {len(kept)} in float: {listed(kept)}")
    print(f"Saved {report['out']}, calibrated on {report['calibration_samples']} images")
