from __future__ import annotations

from argparse import ArgumentParser, Namespace

from timlcy._cli import fleet
from timlcy._cli import options as shared

SUMMARY = "Train a built-in model, a model file or a Caffe solver."
USAGE = "MODEL --data DIR --out FILE [options]"
EXAMPLES = """\
  timlcy train lenet --data mnist --epochs 5 --out digits.timlcy
  timlcy train scene --data camvid --epochs 20 --ignore-label 11 --out road.timlcy
  timlcy train lenet_solver.prototxt --data mnist --out lenet.timlcy --checkpoint run.ckpt
  mpiexec -n 4 timlcy train lenet --data 'mnist-{rank}' --fleet average --out digits.timlcy"""


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def add_options(parser: ArgumentParser) -> None:
    shared.add_model(parser, f"{shared.FILES}, a Caffe solver, or one of {shared.BUILT_IN}")
    shared.add_data(parser)
    shared.add_training(parser)
    fleet.add_option(parser)
    add = parser.add_argument
    add("--optimizer", choices=("adam", "sgd"), help="default: adam; sgd has momentum 0.9")
    add("--weight-decay", type=float, metavar="X", help="default: 0")
    add("--clip-norm", type=float, metavar="X", help="the largest norm of all gradients")
    add(
        "--freeze",
        type=_names,
        default=(),
        metavar="NAMES",
        help="layers to leave as they are, with commas",
    )
    shared.add_preprocessing(parser)


def run(options: Namespace) -> None:
    from timlcy._cli import train_outputs
    from timlcy._training.train.training import Training

    train_outputs.run(options, Training)
