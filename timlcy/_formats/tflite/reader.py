"""Reading a file: its input, its batch and its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from timlcy._formats.importing import batch, inputs, memory
from timlcy._formats.importing.assemble import assemble
from timlcy._formats.importing.quantized import quantization_of
from timlcy._formats.importing.values import Computed, Value, known
from timlcy._formats.tflite import metadata, selection, tensors
from timlcy._formats.tflite.advice import advice_for
from timlcy._formats.tflite.contents import Contents, TensorInfo, opened
from timlcy._formats.tflite.draft import LiteDraft
from timlcy._formats.tflite.file import ModelFile
from timlcy._formats.tflite.operators.table import Complex, PostProcessOutput
from timlcy._formats.tflite.translate import Translator
from timlcy._model import pixels
from timlcy._model.model import Model
from timlcy._model.passes.batch import single_sample_mixes
from timlcy._model.passes.channels_first import channels_first
from timlcy._support.errors import ArgumentError, FormatError, ShapeError, UnsupportedError
from timlcy._support.files import PathLike
from timlcy._support.text import unused_name
from timlcy._support.types import DType, Shape
from timlcy.layers._input import Input
from timlcy.layers._layout import Identity


def read(
    path: PathLike | ModelFile,
    input_shape: Shape | None = None,
    constants: inputs.Constants | None = None,
    samples: int | None = None,
) -> Model:
    """Imports a model. `samples` replaces the input's first size."""
    file = path if isinstance(path, ModelFile) else ModelFile(path)
    with memory.importing(file.name), opened(file) as contents:
        return _LiteImport(contents, input_shape, constants or {}, samples).model()


def tensor_shapes(file: ModelFile, shape: Shape, constants: inputs.Constants) -> dict[int, Shape]:
    """The shapes of the tensors that are computed from an input of this shape, by index."""
    with memory.importing(file.name), opened(file) as contents:
        return _LiteImport(contents, shape[1:], constants, shape[0]).tensor_shapes()


def declared_inputs(given: Sequence[TensorInfo]) -> list[inputs.DeclaredInput]:
    """Describes the inputs, and gives each a unique name, which a file need not do."""
    declared: dict[str, inputs.DeclaredInput] = {}
    for tensor in given:
        name = unused_name(tensor.name or "input", declared)
        shape = tuple(size if size >= 0 else "?" for size in tensor.signature)
        try:
            tensors.quantization(tensor)
            if (dtype := tensors.stored_type(tensor)).kind == "c":
                raise UnsupportedError("it is complex")
        except UnsupportedError as error:
            raise UnsupportedError(
                f"input {name!r}: {error}. {advice_for('', str(error))}"
            ) from None
        declared[name] = inputs.DeclaredInput(name, shape, dtype)
    return list(declared.values())


def _add_output(draft: LiteDraft, value: Value, name: str) -> None:
    draft.scope = name
    y = draft.computed(value)
    if y.name in (draft.graph.input.name, *draft.graph.outputs):
        y = draft.add(Identity(), y)
    draft.graph.outputs.append(y.name)
    draft.names[y.name] = name


class _LiteImport:
    def __init__(
        self,
        contents: Contents,
        input_shape: Shape | None,
        constants: inputs.Constants,
        samples: int | None,
    ) -> None:
        self.contents, self.constants = contents, constants
        self.graph = graph = contents.subgraph(0)
        if not graph.inputs or not graph.outputs:
            raise FormatError("it lacks an input or an output. Convert the model again.")
        self.tensors = [graph.tensors[index] for index in graph.inputs]
        self.declared = declared_inputs(self.tensors)
        left = inputs.unfixed(self.declared, constants)
        if len(left) > 1:
            raise UnsupportedError(f"it has {inputs.several(left)}. {inputs.how_to_fix(left)}")
        (self.image,) = left
        self.tensor = self.tensors[self.declared.index(self.image)]
        self.cut = selection.cut_of(graph, graph.inputs[self.declared.index(self.image)])
        first, *rest = self._shape(input_shape)
        self.shape = (samples or first, *rest)

    def _shape(self, wanted: Shape | None) -> Shape:
        """The input's shape, with the batch axis. A file gives 1 for each size that is free."""
        shape, subject = self.tensor.shape, f"input {self.image}"
        if not shape:
            raise UnsupportedError(f"{subject} has no axes. Convert it with a fixed input shape.")
        if len(shape) == 1 and wanted and len(wanted) == 1:  # A waveform, with no batch axis.
            return wanted
        free = [size for size, sign in zip(shape[1:], self.tensor.signature[1:]) if sign < 0]
        if wanted is None and 1 in free:
            raise ArgumentError(
                f"{subject} leaves its size open. Pass input_shape (--input-shape), in that "
                "layout and without the batch axis."
            )
        if wanted is not None and len(wanted) != len(shape) - 1:
            raise ShapeError(
                f"for {subject}, input_shape needs {len(shape) - 1} sizes, without the batch "
                f"axis; got {wanted}"
            )
        return shape if wanted is None else (shape[0], *wanted)

    def model(self) -> Model:
        with inputs.blaming_size(self.tensor.signature[1:], self.shape[1:]):
            draft, results, _ = self._draft()
        places = self._add_outputs(draft, results)
        draft.graph = graph = channels_first(draft.graph)
        changes = batch.OneSample({}, {})
        if self.shape[0] > 1:
            split = batch.for_one_sample(draft)
            graph.mixes_samples, changes = split is None, split or changes
        elif self.tensor.signature[0] < 0 or not all(graph[y].shape for y in graph.outputs):
            graph.mixes_samples = single_sample_mixes(graph)
        model = assemble(draft, changes)
        if draft.nms:
            order = [
                y.role if isinstance(y, PostProcessOutput) else places.index(i)
                for i, y in enumerate(results)
            ]
            draft.nms.attach(model, order)
        elif self.cut:
            self.cut.attach(model)
        pixels.settle(model, self.image.dtype)
        metadata.apply(model, self.contents, self.declared.index(self.image), places)
        return model

    def tensor_shapes(self) -> dict[int, Shape]:
        translator = self._draft()[2]
        values = translator.values.items()
        return {index: value.shape for index, value in values if isinstance(value, Value)}

    def _draft(self) -> tuple[LiteDraft, list[Any], Translator]:
        draft = LiteDraft(self.contents)
        translator = Translator(draft)
        x = self._input(draft)
        values = [
            x
            if entry is self.image
            else tensors.real(
                known(entry.values(self.constants[entry.name], self.image, self.shape[0])), tensor
            )
            for entry, tensor in zip(self.declared, self.tensors)
        ]
        if not (cut := self.cut):
            return draft, translator.outputs(self.graph, values), translator
        results = translator.outputs(
            self.graph._replace(outputs=(*cut.outputs, cut.ranked)), values
        )
        if selection.passes_trial(cut, draft, self.graph, results):
            return draft, results[:-1], translator
        self.cut = None
        return self._draft()

    def _add_outputs(self, draft: LiteDraft, results: Sequence[Any]) -> list[int | None]:
        """Adds the outputs, the post-processing's inputs first. Returns their file positions."""
        places: list[int | None] = []
        if draft.nms:
            places += [None, None]
            _add_output(draft, draft.nms.offsets, "offsets")
            _add_output(draft, draft.nms.scores, "scores")
        indices = self.cut.outputs if self.cut else self.graph.outputs
        for place, (index, value) in enumerate(zip(indices, results)):
            name = self.graph.tensors[index].name or "output"
            if isinstance(value, Complex):
                raise UnsupportedError(f"output {name!r} is complex. Give its magnitude.")
            if not isinstance(value, PostProcessOutput):
                places.append(place)
                _add_output(draft, value, name)
        return places

    def _input(self, draft: LiteDraft) -> Computed:
        layer = Input(self.shape[1:], channels_last=self._has_channels_last())
        layer._batch, draft.scope = self.shape[0], self.image.name
        x = draft.add(layer, dtype=tensors.working_type(self.tensor))
        if self.image.dtype in (np.int8, np.uint8):
            layer._integers = cast("DType", self.tensor.type)
            plain = quantization_of(1, 0, self.tensor.type)
            draft.graph.annotate(x.name, tensors.quantization(self.tensor) or plain)
        draft.names[x.name] = self.image.name
        return x

    def _has_channels_last(self) -> bool:
        """Whether the input is NHWC. PyTorch's converters keep it NCHW, and transpose it."""
        return len(self.shape) == 4 and not (self.shape[1] in (1, 3) and self.shape[3] > 4)
