"""Options that several commands share, so that all spell them alike."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError

from timlcy._model.family_table import FAMILIES
from timlcy._model.task_table import TASKS
from timlcy._support.types import PRECISIONS

BUILT_IN = "lenet, cifar10_quick, alexnet, vgg16, squeezenet, mobilenet_v2, resnet18, scene"
FILES = "hf-hub:timm/NAME, or a .timlcy, .tflite, .onnx or .prototxt file"


def _numbers(text: str, separators: str = "") -> list[str]:
    return [part for part in re.split(rf"[\s,()\[\]{separators}]+", text) if part]


def _shape(text: str) -> tuple[int, ...]:
    parts = _numbers(text, "xX")
    if not parts or not all(part.isdecimal() and int(part) for part in parts):
        raise ArgumentTypeError(f"expected sizes above 0, as in 3,224,224; got {text!r}")
    return tuple(map(int, parts))


def _size(text: str) -> int | tuple[int, ...]:
    sides = _shape(text)
    return sides[0] if len(sides) == 1 else sides


def _colours(text: str) -> list[float]:
    try:
        return [float(part) for part in _numbers(text) or [text]]
    except ValueError:
        raise ArgumentTypeError(f"expected one number or R,G,B; got {text!r}") from None


def numbers(text: str) -> list[float]:
    try:
        return list(map(float, _numbers(text)))
    except ValueError:
        raise ArgumentTypeError(f"expected numbers with commas between; got {text!r}") from None


def _frame_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text)):
        raise ArgumentTypeError(f"expected WIDTHxHEIGHT, as in 640x480; got {text!r}")
    return int(match[1]), int(match[2])


def _mean(text: str) -> list[float] | str:
    return text if text.lower().endswith(".binaryproto") else _colours(text)


def _constant(text: str) -> tuple[str, list[float]]:
    name, _, values = text.rpartition("=")
    try:
        if name and (found := list(map(float, _numbers(values)))):
            return name, found
    except ValueError:
        pass
    raise ArgumentTypeError(
        f"expected an input's name and its values, as in scale=1,1; got {text!r}"
    )


def add_model(parser: ArgumentParser, kinds: str = FILES) -> None:
    parser.add_argument("model", metavar="MODEL", help=kinds)
    add = parser.add_argument_group("opening the model").add_argument
    add("--weights", metavar="FILE", help="the .caffemodel for a .prototxt")
    add("--input-shape", type=_shape, metavar="C,H,W", help="set or change the input's size")
    add("--task", choices=TASKS, help="what the output or the labels mean, where it does not show")
    add(
        "--detector",
        choices=FAMILIES,
        metavar="NAME",
        help=f"a detector's family: {', '.join(FAMILIES)}",
    )
    add(
        "--constant",
        type=_constant,
        action="append",
        default=[],
        metavar="NAME=1,1",
        help="the values of an input besides the image; once for each",
    )
    add("--threads", type=int, metavar="N", help="default: all cores, or OMP_NUM_THREADS")
    add("--memory-limit", metavar="SIZE", help="the most that the network may take, as in 64MiB")


def add_precision(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="float32",
        help="float16 is faster and smaller on CPUs that have it (default: float32)",
    )


def add_preprocessing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "preprocessing, in place of what the model records"
    ).add_argument
    add(
        "--preprocess",
        choices=("torch", "caffe", "tf", "raw"),
        help="one of the usual ImageNet recipes; or raw, for pixels of 0..255 as they are",
    )
    add("--mean", type=_mean, metavar="R,G,B", help="subtracted from 0..255; or a .binaryproto")
    add("--std", type=_colours, metavar="R,G,B", help="then divided by; 255 gives pixels of 0..1")
    add("--bgr", action="store_true", help="the model takes blue first")
    add("--resize", type=_size, metavar="N", help="the short side, or ROWS,COLUMNS")
    add("--crop", type=_size, metavar="N", help="the centre that is then taken, or ROWS,COLUMNS")


def add_classes(parser: ArgumentParser) -> None:
    parser.add_argument("--classes", metavar="FILE", help="the names of the classes, one a line")


def add_data(
    parser: ArgumentParser,
    what: str = "labelled images: a folder, list or .npz",
    required: bool = True,
) -> None:
    add = parser.add_argument
    add("--data", required=required, metavar="DIR", help=what)
    add("--ignore-label", type=int, metavar="N", help="the label of what has no class")
    add_classes(parser)


def add_raw_frames(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("raw frames from stdin").add_argument
    add("--frame-size", type=_frame_size, metavar="WxH", help="as in 640x480")
    add(
        "--pixel-format",
        metavar="NAME",
        help="as ffmpeg's -pix_fmt: rgb24, bgr24, gray, yuv420p, or for rpicam-vid yuvj420p",
    )


def add_forget(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--forget", action="store_true", help="keep only the model's trunk, and none of its classes"
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def add_batch_size(parser: ArgumentParser, default: int | None = None) -> None:
    usual = default or "by the data and the model"
    parser.add_argument(
        "--batch-size", type=int, default=default, metavar="N", help=f"default: {usual}"
    )


def add_training(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="the trained model, .timlcy or .onnx")
    add("--epochs", type=int, metavar="N", help="passes over the data (default: usually 10)")
    add_batch_size(parser)
    add("--rate", type=float, metavar="X", help="the peak of the learning rate")
    add(
        "--augment",
        nargs="?",
        const=True,
        default=(),
        metavar="KINDS",
        help="some of crop,flip,brightness; alone, all three",
    )
    add("--balance", action="store_true", help="make each class count alike, however rare it is")
    add(
        "--hold-out",
        type=float,
        default=0.2,
        metavar="SHARE",
        help="of data with no val part, to validate on (default: 0.2); 0 trains on all",
    )
    add("--list-held-out", metavar="FILE", help="save the images that are validated on as CSV")
    add("--seed", type=int, metavar="N", help="fixes the whole run (default: 0)")
    add("--checkpoint", metavar="FILE", help="keep the run's state here, and resume from it")
    add("--checkpoint-every", type=float, default=60, metavar="SECONDS", help="default: 60")
    add("--history", metavar="FILE", help="save each epoch's figures as CSV")
    add("--plot", metavar="FILE", help="draw loss and accuracy")
    add_json(parser)
