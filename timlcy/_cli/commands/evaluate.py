from __future__ import annotations

from argparse import ArgumentParser, Namespace

from timlcy._cli import options as shared
from timlcy._cli.printing import print_json
from timlcy._support.progress import say

SUMMARY = "Score a model on the data's test or val part, or else on all of it."
USAGE = "MODEL --data DIR [options]"
EXAMPLES = """\
  timlcy evaluate mine.timlcy --data more_photos --plot confusion.png --mistakes wrong.csv
  timlcy evaluate lenet.prototxt --weights lenet.caffemodel --std 256 --data mnist --json"""


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_precision(parser)
    shared.add_data(parser)
    shared.add_batch_size(parser)
    add = parser.add_argument
    add("--top", type=int, default=5, metavar="K", help="also score the best K (default: 5)")
    add("--plot", metavar="FILE", help="draw the confusion matrix, or precision against recall")
    add("--mistakes", metavar="FILE", help="list the images that it got wrong, as CSV")
    shared.add_json(parser)
    shared.add_preprocessing(parser)


def run(options: Namespace) -> None:
    from timlcy._cli import load_options
    from timlcy._network import batched_network
    from timlcy._opening import declared_task

    model = load_options.named_model(options)
    data = load_options.data(options, model.ignore_label, task=declared_task(model))
    net = batched_network(model, batch_size=options.batch_size, **load_options.to_predict(options))
    if options.ignore_label is not None:
        net.ignore_label = options.ignore_label
    result = net.evaluate(
        data, top=options.top, mistakes=options.mistakes, plot=options.plot, progress=True
    )
    if options.json:
        print_json(result.report())
    else:
        print(result)
    for warning in result.warnings:
        say(warning)
