"""Caffe's files: a .prototxt with its .caffemodel, a solver, and a mean .binaryproto."""

from __future__ import annotations

import logging

from timlcy._formats.caffe.blobs import read_mean
from timlcy._formats.caffe.importer import Importer, within
from timlcy._formats.caffe.inputs import ImageShape, Supplies
from timlcy._formats.caffe.solver_net import describes_solver, net_of
from timlcy._formats.caffe.text import locate, parse
from timlcy._formats.importing import memory
from timlcy._formats.importing.inputs import Constants
from timlcy._formats.suffixes import is_prototxt
from timlcy._model.model import Model
from timlcy._support.errors import FileError
from timlcy._support.files import PathLike
from timlcy._support.types import Floats, Shape

__all__ = ["is_solver", "read", "read_mean"]

_log = logging.getLogger("timlcy")


def read(
    path: PathLike,
    weights: PathLike | None = None,
    input_shape: Shape | None = None,
    constants: Constants | None = None,
    data_shape: ImageShape | None = None,
) -> Model:
    """The net in its test phase. A solver stands for the net that it names."""

    def mean_from(name: str) -> Floats | None:
        try:
            return read_mean(locate(name, path))
        except FileError:
            if weights is not None:
                raise
            _log.warning("%s was not found, so no mean is subtracted", name)
            return None

    with memory.importing(weights or path):
        definition = parse(path)
        if describes_solver(definition):
            with within(path):
                path, definition = net_of(definition, path)
        supplies = Supplies(input_shape, data_shape, mean_from)
        return Importer(path, definition, weights, constants or {}).build(supplies)[0]


def is_solver(path: PathLike) -> bool:
    return is_prototxt(path) and describes_solver(parse(path))
