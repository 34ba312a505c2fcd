from __future__ import annotations

from argparse import ArgumentParser, Namespace

from timlcy._cli import options as shared
from timlcy._cli import overwriting

SUMMARY = "Save a model in another format, with its preprocessing and class names."
USAGE = "MODEL OUT [options]"
EXAMPLES = """\
  timlcy convert resnet18.onnx resnet18.timlcy --preprocess torch --classes imagenet.txt
  timlcy convert deploy.prototxt net.timlcy --weights net.caffemodel --mean mean.binaryproto --bgr
  timlcy convert mine.timlcy mine.onnx --dtype float16"""


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("out", metavar="OUT", help="a name ending in .timlcy or .onnx")
    parser.add_argument(
        "--dtype",
        choices=("float32", "float16", "int8"),
        help="how the weights are stored (default: as they came); see also `timlcy quantize`",
    )
    shared.add_classes(parser)
    shared.add_preprocessing(parser)
    parser.set_defaults(may_keep_source=True)


def run(options: Namespace) -> None:
    from timlcy import _formats
    from timlcy._cli import load_options
    from timlcy._network import network_of
    from timlcy._support.files import check_writable

    _formats.check_suffix(options.out)
    check_writable(options.out)
    if options.dtype not in (None, "float32") or not options.out.lower().endswith(".timlcy"):
        overwriting.check_source(options)
    overwriting.check_lessons(options, overwriting.taught_images(options.model))
    # Planning proves that the model can run, and within the limit.
    net = network_of(
        load_options.named_model(options), level=3, batch_size=1, **load_options.resources(options)
    )
    net.save(options.out, dtype=options.dtype)
    print(f"Saved {options.out}")
