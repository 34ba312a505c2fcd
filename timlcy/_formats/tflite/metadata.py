"""How a model takes its images and what its classes are called, as far as its file says.

The description is a second FlatBuffer, and the files that it names are in a zip after the model.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from timlcy._formats.tflite.contents import Contents
from timlcy._formats.tflite.file import AppendedFiles
from timlcy._formats.tflite.flatbuffer import BYTE, FlatBuffer, Table
from timlcy._model import class_names, pixels
from timlcy._model.detectors import Detector, ultralytics
from timlcy._model.model import Model
from timlcy._support import documents, limits
from timlcy._support.errors import FormatError
from timlcy._support.log import log

_NORMALIZATION = 1  # Among the kinds of process unit.
_LABELS = (2, 3)  # Among the types of file: for the entries of an axis, and for values.
_ULTRALYTICS = ("metadata.json", "TFLITE_ULTRALYTICS_METADATA.json", "temp_meta.txt", "meta.txt")


def apply(model: Model, contents: Contents, image: int, sources: Sequence[int | None]) -> None:
    """Give the model the scaling and the class names that its file's metadata has.

    `image` is the input's place in the file, and `sources` is that of each of the outputs.
    """
    description = contents.entry("TFLITE_METADATA")
    subgraphs = FlatBuffer.of(description).root.tables(3) if description[4:8] == b"M001" else []
    inputs, outputs = (subgraphs[0].tables(field) if subgraphs else [] for field in (2, 3))
    input_ = contents.subgraph(0).tensors[contents.subgraph(0).inputs[image]]
    # Plain bytes go to a graph that does its own arithmetic on pixels.
    if inputs[image:] and (input_.type.startswith("float") or input_.scales.any()):
        _apply_normalisation(model, inputs[image])

    files = AppendedFiles(contents.file)
    if name := next((name for name in _ULTRALYTICS if name in files.names), None):
        ultralytics.apply_metadata(model, _record(files.text(name), name))
    lists = {place: name for place, entry in enumerate(outputs) if (name := _label_file(entry))}
    if model.classes or not lists:
        return
    if detector := Detector.of(model):
        _name_classes(model, files, next(iter(lists.values())), detector.format.classes)
    for output, source in zip(model.outputs, sources):
        if source in lists and not detector and output == model.main_output(guessing=True):
            _name_classes(model, files, lists[source], model.class_count(output))


def _apply_normalisation(model: Model, tensor: Table) -> None:
    channels = model.input._channels
    for unit in tensor.tables(4):
        if unit.number(0, BYTE) == _NORMALIZATION and (options := unit.table(1)):
            mean, std = (options.array(field, "<f4").tolist() for field in (0, 1))
            if not all(len(set(part)) == 1 or len(part) == channels for part in (mean, std)):
                raise FormatError(
                    f"its metadata gives {len(mean)} means and {len(std)} deviations for "
                    f"{channels} channel(s). Write the metadata again."
                )
            pixels.take_normalisation(model, mean, std)
            return


def _record(text: str, name: str) -> dict[str, Any]:
    """Parses Ultralytics' notes, in JSON or as a Python literal. Other text gives no notes."""
    try:
        record = documents.parse_json(text, name)
    except FormatError:
        record = documents.parse_literal(text, name)
    return record if isinstance(record, dict) else {}


def _label_file(tensor: Table) -> str:
    """The name of an output's first file of labels. Later ones are translations."""
    files = (file for file in tensor.tables(6) if file.number(2, BYTE) in _LABELS)
    return next((file.text(0) for file in files), "")


def _name_classes(model: Model, files: AppendedFiles, name: str, count: int) -> None:
    """Name the classes by the lines of an appended file, of which empty ones count too."""
    if name not in files.names:
        log.warning("The model's labels, %s, are missing from its end. Classes go by number.", name)
        return
    labels = [line.strip() for line in files.text(name).rstrip().split("\n", limits.CLASS_NAMES)]
    if (len(labels), count) == (1, 2):  # One score, as of a mask, tells two classes apart.
        labels.insert(0, "background")
    if not (names := class_names.fitted(labels, count)):
        log.warning(
            "The model has %d classes, and its %s lists %d. Classes go by number.",
            *(count, name, len(labels)),
        )
        return
    model.classes = [label or str(number) for number, label in enumerate(names)]
