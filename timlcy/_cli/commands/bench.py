from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

import timlcy
from timlcy._cli import options as shared
from timlcy._cli.printing import print_json
from timlcy._support.text import format_bytes
from timlcy._support.text_table import shape_text, table

SUMMARY = "Time a prediction, layer by layer."
USAGE = "MODEL [options]"
EXAMPLES = """\
  timlcy bench mine.timlcy --threads 1
  timlcy bench mobilenet_v2 --memory-limit 16MiB --json > my_board.json"""


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser, f"{shared.FILES}, or one of {shared.BUILT_IN}")
    shared.add_precision(parser)
    shared.add_batch_size(parser, 1)
    parser.add_argument("--repeats", type=int, metavar="N", help="default: a second's worth")
    shared.add_json(parser)


def run(options: Namespace) -> None:
    from timlcy._cli import load_options
    from timlcy._network import network_of

    model = load_options.any_model(options)
    model.untrained = False  # Initial weights take as long as any others.
    net = network_of(
        model, level=3, batch_size=options.batch_size, **load_options.to_predict(options)
    )
    report = {"model": options.model} | timlcy.bench(net, repeats=options.repeats)
    (print_json if options.json else _print)(report)


def _print(report: dict[str, Any]) -> None:
    whole = sum(layer["seconds"] for layer in report["layers"]) or 1
    rows = [("layer", "kernel", "type", "ms", "share", "GFLOP/s")]
    for layer in report["layers"]:
        speed = f"{layer['gflops']:.1f}" if layer["multiply_adds"] else ""
        took = layer["seconds"]
        times = f"{1e3 * took:.3f}", f"{took / whole:.1%}"
        rows.append((layer["name"], layer["kernel"], layer["type"], *times, speed))
    print(table(rows, "<<<>>>"))
    print(
        f"\n{1e3 * report['seconds']:.3f} ms for {report['batch_size']} of "
        f"{shape_text(report['input_shape'])} (median of {report['repeats']}), "
        f"{report['gflops']:.1f} GFLOP/s, in {format_bytes(report['memory'])}\n"
        f"{report['machine']['cpu']}, {report['machine']['kernels']} kernels, "
        f"{report['threads']} thread(s), {report['precision']}"
    )
