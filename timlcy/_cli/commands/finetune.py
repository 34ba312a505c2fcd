from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from timlcy._cli import fleet
from timlcy._cli import options as shared

SUMMARY = "Give a pretrained model a new head for your own classes or boxes."
USAGE = "MODEL --data DIR --out FILE [options]"
EXAMPLES = """\
  timlcy finetune hf-hub:timm/mobilenetv3_large_100.ra_in1k --data photos --out mine.timlcy
  timlcy finetune resnet18.onnx --preprocess torch --data photos --out mine.timlcy
  timlcy finetune squeezenet.onnx --preprocess caffe --data photos --out mine.timlcy \\
      --unfreeze 3 --augment crop,flip --memory-limit 96MiB"""


def _layers(text: str) -> int | str:
    if text != "all" and not text.isdecimal():
        raise ArgumentTypeError(f"expected a number of layers, or all; got {text!r}")
    return text if text == "all" else int(text)


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_data(parser)
    parser.add_argument(
        "--unfreeze",
        type=_layers,
        default=0,
        metavar="N|all",
        help="also train the last N convolution and linear layers before the head",
    )
    shared.add_training(parser)
    fleet.add_option(parser)
    shared.add_preprocessing(parser)


def run(options: Namespace) -> None:
    from timlcy._cli import train_outputs
    from timlcy._training.finetune.stages import Finetuning

    train_outputs.run(options, Finetuning)
