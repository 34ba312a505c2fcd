"""Keeps a command's outputs from replacing its inputs, each other, or a model's lessons."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Container, Iterable, Iterator, Mapping

from timlcy._support.errors import ArgumentError, FormatError
from timlcy._support.files import identity

_OUTPUTS = ("out", "checkpoint", "history", "plot", "mistakes", "list_held_out")
_INPUTS = {
    "model": "the model",
    "weights": "the weights",
    "classes": "the list of classes",
    "data": "the data",
    "mean": "the mean image",
}
_WAY_OUT = "Name another file, or pass --overwrite."


def add_option(parser: ArgumentParser) -> None:
    """Add --overwrite to a command that saves a model."""
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="let the result replace its source model, or a file that holds other lessons",
    )


def check_options(options: Namespace) -> None:
    """Refuse, before any work, an output that would destroy something."""
    outputs: dict[object, str] = {}
    for name, path in _outputs(options):
        if (other := outputs.setdefault(identity(path), name)) != name:
            raise ArgumentError(f"--{other} and --{name} are both {path}; give each its own file")
    for name, what in _INPUTS.items():
        given = getattr(options, name, None)
        if isinstance(given, str) and os.path.isfile(given):
            output = outputs.get(identity(given))
            if output and (output, name) != ("out", "model"):
                raise _replaces(output, given, what)
    for name, path in _outputs(options):
        if name != "out" and taught_images(path):
            raise _replaces(name, path, "a taught model")
    # A command whose result can keep its source makes these two checks when it knows that result.
    if hasattr(options, "overwrite") and not getattr(options, "may_keep_source", False):
        check_source(options)
        check_lessons(options)


def is_in_place(options: Namespace) -> bool:
    """Whether --out is the file of the source model."""
    source = getattr(options, "model", "")
    return (
        bool(options.out) and os.path.isfile(source) and identity(options.out) == identity(source)
    )


def check_source(options: Namespace) -> None:
    """Refuse to replace the source model, for a result from which it cannot be had back."""
    if is_in_place(options) and not options.overwrite:
        raise ArgumentError(
            f"the result of `{options.command}` would replace {options.model}, which could not be "
            f"had back from it. {_WAY_OUT}"
        )


def check_lessons(
    options: Namespace, kept: Mapping[bytes, str] = {}, shown: Container[bytes] = ()
) -> None:
    """Refuse to replace a taught model, unless the result knows all of that model's images.

    `kept` is the class of each image that the result's source was taught, by its fingerprint.
    `shown` are the images of the present lesson, whose classes outrank all earlier ones.
    """
    if options.overwrite or not options.out:
        return
    images = taught_images(options.out)
    if lost := [name for key, name in images.items() if key not in shown and kept.get(key) != name]:
        advice = f"To add to it, run `timlcy teach {options.out}`. " * (options.command == "teach")
        raise ArgumentError(
            f"{options.out} was taught {len(lost)} image(s), as of the class {lost[0]!r}, that "
            f"this result would not keep. {advice}{_WAY_OUT}"
        )


def taught_images(path: str) -> dict[bytes, str]:
    """The class of each image that `teach` taught the model in this file, if it is one."""
    if not (path.lower().endswith(".timlcy") and os.path.isfile(path)):
        return {}
    from timlcy._formats import native
    from timlcy._model.lessons import images_of, is_taught

    try:
        model = native.read(path)
    except FormatError:  # No lesson can be had from a damaged file.
        return {}
    # A fine-tuned model's sums have no oddness. They came from one folder, and can be made again.
    return images_of(model) if is_taught(model) else {}


def check_data(options: Namespace, files: Iterable[str]) -> None:
    """Refuse to replace any of the data's files, which the options name only by their folder."""
    existing = {identity(path): name for name, path in _outputs(options) if os.path.isfile(path)}
    for path in files if existing else ():
        if output := existing.get(identity(path)):
            raise _replaces(output, path, "part of the data")


def _outputs(options: Namespace) -> Iterator[tuple[str, str]]:
    """Each output's option and path. The command itself refuses a path that cannot be a file."""
    for name in _OUTPUTS:
        path = getattr(options, name, None)
        if path and "\0" not in path and (os.path.isfile(path) or not os.path.exists(path)):
            yield name.replace("_", "-"), path


def _replaces(option: str, path: str, what: str) -> ArgumentError:
    return ArgumentError(f"--{option} would replace {path}, which is {what}; name another file")
