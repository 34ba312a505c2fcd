"""Reading a file: its input, its batch and its outputs."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from timlcy._formats import protobuf
from timlcy._formats.importing import batch, inputs, memory
from timlcy._formats.importing.assemble import assemble
from timlcy._formats.importing.refusals import blaming
from timlcy._formats.importing.values import Computed, Value, known
from timlcy._formats.onnx import schema, suppression, tensors
from timlcy._formats.onnx.draft import OnnxDraft
from timlcy._formats.onnx.record import Record
from timlcy._formats.onnx.schema import text
from timlcy._formats.onnx.selection import Selection
from timlcy._formats.onnx.translate import Translator, standard_opset
from timlcy._model import pixels
from timlcy._model.detectors import ultralytics
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._model.passes.batch import single_sample_mixes
from timlcy._support.errors import (
    ArgumentError,
    Error,
    FormatError,
    ShapeError,
    UnsupportedError,
)
from timlcy._support.files import PathLike, as_path, changed_while_read, content_stamp
from timlcy._support.types import Shape
from timlcy.layers._base import Effect
from timlcy.layers._conv import Conv
from timlcy.layers._cost import Softmax
from timlcy.layers._layout import Identity, Transpose

_PIXEL_RANGES = {
    "nominalrange_0_255": pixels.RAW,
    "normalized_0_1": pixels.UNIT,
    "normalized_1_1": pixels.TF,
}


def read(
    path: PathLike, input_shape: Shape | None = None, constants: inputs.Constants | None = None
) -> Model:
    return OnnxFile(path).model(input_shape, constants or {})


class OnnxFile:
    """A parsed file, or its bytes, which can be imported at any number of sizes."""

    def __init__(self, source: PathLike | bytes) -> None:
        kind, what = schema.messages.ModelProto, "an ONNX model"
        self.name = name = "the model's bytes" if isinstance(source, bytes) else as_path(source)
        self.folder = os.path.realpath("" if isinstance(source, bytes) else os.path.dirname(name))
        with memory.importing(name):
            if isinstance(source, bytes):
                self.message = message = protobuf.parse(kind, source, name, what)
            else:
                self.message = message = protobuf.read(kind, source, what)
        if not message.graph.output:
            raise FormatError(
                f"{name} is cut off or not an ONNX model: it has no graph with outputs. "
                "Copy or download it again."
            )
        # The opset follows the graph, so a file that is cut there would pass for the oldest kind.
        if message.ir_version >= 3 and not message.opset_import:
            raise FormatError(f"{name} is cut off: it names no opset. Copy or download it again.")
        paths = (os.path.join(self.folder, location) for location in _external_files(message.graph))
        self._stamps = {path: content_stamp(path) for path in paths}
        self.output_types: dict[bytes, np.dtype[Any]] = {}  # By name, once it has been imported.

    def model(
        self, input_shape: Shape | None, constants: inputs.Constants, samples: int | None = None
    ) -> Model:
        """Imports the model.

        `samples` replaces the input's first size. The constants are then taken as they are.
        """
        with memory.importing(self.name), blaming(self.name):
            work = _OnnxImport(self.message, self.folder, input_shape, constants, samples)
            model = work.model()
            for path, stamp in self._stamps.items():
                if content_stamp(path) != stamp:
                    raise changed_while_read(path)
        self.output_types.update(work.output_types)
        return model

    def close(self) -> None:
        """Frees the message, which holds a copy of the weights."""
        self.message = None


def _external_files(graph: Any) -> set[str]:
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    return {os.fsdecode(entry.value) for entry in entries if entry.key == b"location"}


class _OnnxImport:
    def __init__(
        self,
        message: Any,
        folder: str,
        input_shape: Shape | None,
        constants: inputs.Constants,
        samples: int | None,
    ) -> None:
        self.message, self.graph, self.folder = message, message.graph, folder
        self.record, self.constants = Record(message), constants
        self.metadata = {text(entry.key): text(entry.value) for entry in message.metadata_props}
        self.nms = suppression.embedded_nms(self.graph, folder)
        # An input that is also an initializer has that as its default.
        defaults = {tensor.name for tensor in self.graph.initializer}
        defaults |= {sparse.values.name for sparse in self.graph.sparse_initializer}
        declared = {
            entry.name: _declared(entry)
            for entry in self.graph.input
            if entry.name not in defaults or text(entry.name) in constants
        }
        left = inputs.unfixed(list(declared.values()), constants)
        if not left:
            raise UnsupportedError("it has no input. Export it with the image as its input.")
        if len(left) > 1:
            raise UnsupportedError(f"it has {inputs.several(left)}. {inputs.how_to_fix(left)}")
        (self.image,) = left
        self.fixed = {name: entry for name, entry in declared.items() if entry is not self.image}
        (self.input_name,) = declared.keys() - self.fixed.keys()
        is_whole = not (self.nms or self.record.present)  # An export of timlcy's is cut already.
        self.selection = Selection.of(self.graph, self.input_name, folder) if is_whole else None
        self.dtype = self.image.dtype
        if self.dtype.kind != "f" and self.dtype.itemsize > 2 and not self._is_cast_to_float():
            raise UnsupportedError(
                f"its input is {self.dtype}, which float32 cannot hold exactly. "
                "Export it with a float or uint8 input."
            )
        self.batch, self.shape = self._sizes(input_shape)
        if samples:
            self.batch = samples
            self.fixed = {name: entry._replace(shape=None) for name, entry in self.fixed.items()}
        self.output_types: dict[bytes, np.dtype[Any]] = {}

    def _is_cast_to_float(self) -> bool:
        """Whether all that reads the input rounds it as `predict` does, as for TF Hub's pixels."""
        readers = [node for node in self.graph.node if self.input_name in node.input]
        return bool(readers) and all(
            node.op_type == b"Cast" and any(a.name == b"to" and a.i == 1 for a in node.attribute)
            for node in readers
        )

    def _sizes(self, wanted: Shape | None) -> tuple[int | None, Shape]:
        """The batch, or None if it is free, and the shape of one sample."""
        dims, subject = self.image.shape or (), f"input {self.image.name!r}"
        sizes = [size if isinstance(size, int) else 0 for size in dims]
        shown = ", ".join(map(str, dims))
        if wanted is None and len(sizes) == 4 and sizes[1] and not all(sizes[2:]):
            wanted = ultralytics.input_shape(self.metadata, sizes[1])
        if wanted is None and not (sizes and all(sizes[1:])):
            raise ArgumentError(
                f"{subject} has the shape ({shown}), which leaves its size open. Pass input_shape "
                "(--input-shape), in that layout and without the batch axis."
            )
        if wanted is not None and sizes and len(wanted) != len(sizes) - 1:
            raise ShapeError(
                f"{subject} has the shape ({shown}), so input_shape needs {len(sizes) - 1} sizes, "
                f"without the batch axis; got {wanted}"
            )
        return (sizes[0] or None) if sizes else None, tuple(sizes[1:] if wanted is None else wanted)

    def model(self) -> Model:
        with inputs.blaming_size((self.image.shape or ())[1:], self.shape):
            draft = self._draft(self.batch or 1)
        changes = batch.OneSample({}, {})
        if self.batch is None:
            mixes = self._free_batch_mixes(draft)
        elif self.batch == 1:
            mixes = single_sample_mixes(draft.graph)
        else:
            split = batch.for_one_sample(draft)
            mixes, changes = split is None, split or changes
        draft.graph.mixes_samples = mixes
        if not self.record.present and _has_channels_last(draft.graph):
            layer = changes.layers.get(draft.graph.input.name, draft.graph.input.layer)
            changes.layers[draft.graph.input.name] = layer._changed(channels_last=True)
        model = self.record.applied_to(assemble(draft, changes))
        if not self.record.present:
            pixels.settle(model, self.dtype)
            _apply_image_metadata(model, self.metadata)
        if self.nms:
            suppression.check_scale_factor(self.constants)
            self.nms.attach(model, draft.limits, draft.producer)
        elif self.selection:
            self.selection.cut.attach(model)
        ultralytics.apply_metadata(model, self.metadata)
        return model

    def _free_batch_mixes(self, single: OnnxDraft) -> bool:
        try:
            double = self._draft(2)
        except Error:
            # Many files call the batch free, and yet work for one sample only.
            return single_sample_mixes(single.graph)
        return not batch.is_repetition(double, single)

    def _draft(self, samples: int) -> OnnxDraft:
        draft = OnnxDraft(standard_opset(self.message, 1), text(self.message.producer_name))
        draft.samples_apart = self.batch in (None, 1)
        translator = Translator(draft, self.message.functions, self.folder)
        scope = translator.initializers(self.graph)
        for name, entry in self.fixed.items():
            scope[name] = known(entry.values(self.constants[entry.name], self.image, samples))
            scope[name].name = entry.name
        start = self.record.input_layer(self.graph, self.input_name, self.shape, scope)
        start.layer._batch = samples
        dtype = "float32" if start.quantization else self.dtype
        scope[start.output] = x = draft.add(start.layer, dtype=dtype, mean=start.mean)
        draft.graph.annotate(x.name, start.quantization)
        draft.names[x.name] = text(self.input_name)

        names, more = [entry.name for entry in self.graph.output], []
        if self.nms:
            names, more = self.nms.outputs, self.nms.limits
        elif self.selection:
            names, more = self.selection.cut.outputs, [self.selection.cut.ranked]
        values = translator.outputs(start.nodes, names + more, scope)
        if self.selection and not self.selection.passes_trial(translator, values, scope):
            self.selection = None
            return self._draft(samples)
        draft.limits = values[len(names) :]
        for name, value in zip(names, values):
            if not isinstance(value, Value):
                raise UnsupportedError(f"output {text(name)!r} is a sequence, not a tensor")
            draft.scope, self.output_types[name] = text(name), value.dtype
            y = _with_plain_softmax(draft, draft.computed(value))
            if y.name in (x.name, *draft.graph.outputs):
                y = draft.add(Identity(), y)
            draft.graph.outputs.append(y.name)
            draft.names = {k: v for k, v in draft.names.items() if v != text(name)}
            draft.names[y.name] = text(name)
        return draft


def _apply_image_metadata(model: Model, metadata: dict[str, str]) -> None:
    """Apply the keys with which the ONNX standard describes an image, as Custom Vision writes."""
    given = {key.lower(): value.lower() for key, value in metadata.items()}
    if recipe := _PIXEL_RANGES.get(given.get("image.nominalpixelrange", "")):
        is_bgr = given.get("image.bitmappixelformat", "").startswith("bgr")
        model.preprocessing = recipe._replace(bgr=is_bgr).settings()
        model.scaling_basis = "metadata"


def _declared(entry: Any) -> inputs.DeclaredInput:
    kind = entry.type.tensor_type
    shape = tuple(max(dim.dim_value, 0) or text(dim.dim_param) or "?" for dim in kind.shape.dim)
    try:
        dtype = tensors.working_type(kind.elem_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"input {text(entry.name)!r}: {error}") from None
    return inputs.DeclaredInput(text(entry.name), shape if kind.HasField("shape") else None, dtype)


def _with_plain_softmax(draft: OnnxDraft, y: Computed) -> Computed:
    """Moves a last Softmax past the reshape or transpose after it, where training looks for it."""
    outer = draft.layer_of(y)
    if not (isinstance(outer, Transpose) or outer._effect is Effect.RESHAPE) or len(y.shape) < 2:
        return y
    if draft.graph[y.name].quantization:
        return y
    softmax = draft.layer_of(probabilities := draft.source_of(y))
    if not isinstance(softmax, Softmax):
        return y
    logits = draft.source_of(probabilities)
    if isinstance(outer, Transpose):
        axis = outer.axes.index(softmax.axis)
        same = axis == 1 or (axis, len(y.shape)) == (3, 4)
    else:
        axis, table = 1, (logits.shape[0], logits.shape[softmax.axis])
        same = softmax.axis > 0 and y.shape[:2] == table and set(y.shape[2:]) <= {1}
    return draft.add(Softmax(axis, log=softmax.log), draft.add(outer, logits)) if same else y


def _has_channels_last(graph: Graph) -> bool:
    """Whether the input is NHWC, judged by its first layers or else by its shape."""
    shape = graph.input.shape
    if len(shape) != 4:
        return False
    unchanged = {graph.input.name}
    for node in graph.nodes.values():
        if unchanged.intersection(node.inputs) and len(node.shape) == 4:
            if isinstance(node.layer, Conv):
                return False
            if isinstance(node.layer, Transpose):
                if node.layer.axes == (0, 3, 1, 2):
                    return True
            elif node.layer._effect is not Effect.RESHAPE:
                unchanged.add(node.name)
    return shape[3] <= 4 < shape[1]
