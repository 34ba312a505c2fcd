"""From a net's definition and weights to a Model, or to a list of all that stands in the way."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# These fill KINDS.
from timlcy._formats.caffe import arithmetic, costs, detections, layout, priors, windows  # noqa: F401
from timlcy._formats.caffe.blobs import Weights
from timlcy._formats.caffe.conversion import KINDS, Blocked, Conversion, MixesSamples, Net
from timlcy._formats.caffe.definition import PHASES, layers_in
from timlcy._formats.caffe.inputs import SOURCES, TRANSFORM, InputTop, Supplies
from timlcy._formats.caffe.text import Message
from timlcy._formats.importing import inputs, memory
from timlcy._formats.importing.refusals import Refusal, Refusals
from timlcy._model import pixels
from timlcy._model.model import Model, batch_axis_hint
from timlcy._support import checks
from timlcy._support.errors import Error, FormatError, UnsupportedError
from timlcy._support.files import PathLike
from timlcy._support.text import listed

# They report on a net and compute nothing for it.
OBSERVERS = ("Accuracy", "Silence")

# How and in what precision to compute, never what.
_HINTS = {
    *("engine", "force_nd_im2col", "debug", "cudnn_math_override"),
    *("cudnn_convolution_algo_seeker", "conv_algos_override"),
    *(f"{way}_{what}" for way in ("forward", "backward") for what in ("type", "math")),
}
_NET_FIELDS = {
    *("name", "input", "input_dim", "input_shape", "layer", "layers", "state"),
    *("force_backward", "debug_info", "mem_param", *_HINTS, *(f"default_{h}" for h in _HINTS)),
}
# As in Caffe, a layer pays no heed to the settings of other types.
_LAYER_FIELDS = {
    *("name", "type", "bottom", "top", "include", "exclude", "phase", "param", "loss_weight"),
    *("propagate_down", "transform_param", "accuracy_param", *_HINTS),
    *(kind.block for kind in KINDS.values()),
    *(block for block, _ in SOURCES.values()),
}


_ADVICE = "Remove these, or cut the net before them. docs/caffe.md lists what is supported."


class _CaffeRefusals(Refusals):
    def _worded(self, refusal: Refusal, places: str) -> str:
        kind, feature = refusal.kind, refusal.cause
        what = f"{kind} with {feature}" if feature else f"the layer type {kind}"
        return f"{what}, in {places}" if places else what


@contextmanager
def within(place: object) -> Iterator[None]:
    """Start any error's message with where it arose."""
    try:
        yield
    except Error as error:
        message = str(error)
        raise type(error)(
            message if message.startswith(str(place)) else f"{place}: {message}"
        ) from None


class Importer:
    def __init__(
        self,
        path: PathLike,
        definition: Message,
        weights: PathLike | None,
        constants: inputs.Constants,
        training_state: Message | None = None,
    ) -> None:
        """Prepares to import a net.

        With a `training_state` the net is read in its train phase, for a solver.
        """
        self._path, self._definition, self._constants = path, definition, constants
        self._training = training_state is not None
        with within(path):
            self._phase = "TEST"
            if training_state is not None:
                own = definition.block("state").choice("phase", PHASES, "TRAIN")
                self._phase = training_state.choice("phase", PHASES, own)
            self._layers = self._select(self._phase, training_state)
            if not self._training and all("bottom" in layer for layer in self._layers):
                self._layers = self._select("TRAIN", None)
        self._weights = None if weights is None else Weights(weights)
        self._refusals = _CaffeRefusals()

    def _select(self, phase: str, state: Message | None) -> list[Message]:
        kinds = (*KINDS, *SOURCES, *OBSERVERS)
        return layers_in(self._definition, phase, state or Message(), kinds)

    def build(self, supplies: Supplies) -> tuple[Model, Net]:
        with within(self._path):
            try:
                net, feed = self._convert(supplies, mixes_samples=False)
            except MixesSamples:
                net, feed = self._convert(supplies, mixes_samples=True)
            model = self._model(net, feed)
        memory.spill_if_large(model.store)
        return model, net

    def _convert(self, supplies: Supplies, mixes_samples: bool) -> tuple[Net, InputTop]:
        for field in self._definition.unknown(_NET_FIELDS):
            self._refusals.add(Refusal("the net", None, field, _ADVICE))
        if self._weights:
            self._weights.rewind()
        feeds, labels = self._feeds()
        left = inputs.unfixed([f.declared for f in feeds.values()], self._constants, sorted(labels))
        feed = feeds[left[0].name] if left else None
        net = Net(
            self._weights,
            self._training,
            self._phase,
            feed.batch if feed else 1,
            has_data_layer=feed is not None and feed.kind not in ("Input", "MemoryData"),
            reserved={layer.text("name") for layer in self._layers},
            labels=labels,
        )
        net.graph.mixes_samples = mixes_samples
        net.blobs = dict.fromkeys([*feeds, *labels])
        # A fault may only follow from a refusal, which says more. So the first waits till the end.
        faults: list[Error] = []
        for layer in sorted(
            self._layers, key=lambda layer: not feed or layer is not feed.definition
        ):
            kind, name = layer.text("type"), layer.text("name")
            try:
                with within(f"layer {name!r}"):
                    is_known = self._check_fields(layer)
                    if feed and layer is feed.definition:
                        first = feed.layer(supplies)
                        if first.crop and net.training and net.phase_of(layer) == "TEST":
                            self._refuse(layer, "crop_size in phase TEST while training")
                        first._batch = checks.integer("batch", net.batch if mixes_samples else 1)
                        net.blobs[feed.declared.name] = net.graph.add(first).name
                        self._fix_inputs(net, feeds, feed)
                    elif kind not in SOURCES and kind not in OBSERVERS:
                        self._convert_layer(net, layer, is_known)
            except Error as error:
                faults.append(error)
        if len(left) > 1:
            several = inputs.several(left)
            self._refusals.add(Refusal("the net", None, several, inputs.how_to_fix(left)))
        hint = batch_axis_hint(supplies.shape or (), 3)
        try:
            self._refusals.raise_any()
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}{hint}") from None
        if feed is None:
            raise FormatError("it has no input that a layer uses; declare one with an Input layer")
        if faults:
            raise type(faults[0])(f"{faults[0]}{hint}")
        return net, feed

    def _fix_inputs(self, net: Net, feeds: dict[str, InputTop], image: InputTop) -> None:
        # A data layer may leave its shape open, but never its batch.
        batched = image.declared._replace(shape=(net.batch,))
        for top in (top for top in feeds if top in self._constants):
            values = feeds[top].declared.values(self._constants[top], batched, net.batch)
            if net.batch > 1 and not net.graph.mixes_samples:
                # The graph holds one sample, so every sample must have the same values.
                if values.shape[:1] != (net.batch,) or (values != values[0]).any():
                    raise MixesSamples
                values = values[:1]
            net.blobs[top] = net.constant(values, net.graph.fresh_name(f"{top}/", net.reserved))

    def _feeds(self) -> tuple[dict[str, InputTop], set[str]]:
        """The data layers' tops that the net computes on, and those that are only labels."""
        tops, used = {}, set()
        for layer in self._layers:
            kind, bottoms = layer.text("type"), layer.texts("bottom")
            if kind in SOURCES:
                tops.update({top: InputTop(layer, i) for i, top in enumerate(layer.texts("top"))})
            elif kind.upper().endswith("LOSS"):
                used.update(bottoms[:1])
            elif kind not in OBSERVERS:
                used.update(bottoms)
        return {top: feed for top, feed in tops.items() if top in used}, tops.keys() - used

    def _check_fields(self, layer: Message) -> bool:
        """Refuse the type, or any field of it that no converter reads."""
        kind = layer.text("type")
        if kind in OBSERVERS:
            return True
        if kind not in KINDS and kind not in SOURCES:
            self._refuse(layer, "")
            return False
        block, fields = SOURCES.get(kind) or (KINDS[kind].block, KINDS[kind].fields)
        unknown = layer.unknown(_LAYER_FIELDS) + layer.block(block).unknown({*fields, *_HINTS})
        unknown += layer.block("transform_param").unknown(TRANSFORM) if kind in SOURCES else []
        for specification in layer.blocks("param") if self._training else []:
            unknown += specification.unknown(("name", "share_mode", "lr_mult", "decay_mult"))
        if self._training and not kind.endswith("Loss"):
            unknown += ["loss_weight"] if any(layer.numbers("loss_weight")) else []
        # A loss never passes a gradient to its labels.
        passing = layer.flags("propagate_down")[: 1 if kind.endswith("Loss") else None]
        if self._training and not all(passing):
            unknown.append("propagate_down")
        for field in unknown:
            self._refuse(layer, field)
        return not unknown

    def _convert_layer(self, net: Net, definition: Message, is_known: bool) -> None:
        tops, results = definition.texts("top"), []
        try:
            if definition.text("type") in KINDS:
                layer = Conversion(net, definition)
                least, most = KINDS[layer.kind].bottoms
                if not least <= len(layer.bottoms) <= (most or len(layer.bottoms)):
                    raise FormatError(f"{layer.kind} cannot take {len(layer.bottoms)} bottom(s)")
                if not tops and not layer.kind.endswith("Loss"):
                    raise FormatError("it has no top")
                KINDS[layer.kind].convert(layer)
                layer.close()
                if len(layer.results) != len(layer.tops):
                    raise FormatError(f"it gives {len(layer.results)} top(s), not {len(tops)}")
                tops, results = layer.tops, layer.results if is_known else []
        except UnsupportedError as error:
            self._refuse(definition, str(error))
        except Blocked:
            pass
        finally:
            net.blobs.update(dict.fromkeys(tops) | dict(zip(tops, results)))

    def _refuse(self, layer: Message, feature: str) -> None:
        self._refusals.add(Refusal(layer.text("type"), layer.text("name"), feature, _ADVICE))

    def _outputs(self, net: Net) -> list[str]:
        """The tops that nothing consumes, in the order in which they are produced."""
        waiting: dict[str, None] = {}
        measured = []
        for layer in self._layers:
            kind, bottoms = layer.text("type"), layer.texts("bottom")
            if kind == "Accuracy":
                measured += bottoms[:1]
                continue
            for bottom in bottoms:
                waiting.pop(bottom, None)
            if kind not in SOURCES and kind not in OBSERVERS:
                tops = layer.texts("top") or [layer.text("name") or kind]
                waiting.update(dict.fromkeys(tops))
        nodes = [net.blobs.get(top) for top in waiting if not (net.losses and top in measured)]
        return [node for node in nodes if node]

    def _model(self, net: Net, feed: InputTop) -> Model:
        outputs = net.losses if self._training else self._outputs(net)
        if net.nms:
            read = net.nms.outputs
            if any(read[1] in node.inputs for node in net.graph.nodes.values()):
                raise UnsupportedError(f"a layer reads the top of DetectionOutput. {_ADVICE}")
            outputs = [*read, *(name for name in outputs if name not in read)]
        if not outputs:
            raise FormatError(
                "it has no loss to train; end it with a SoftmaxWithLoss layer"
                if self._training
                else "it has no output: every top is consumed"
            )
        if self._weights and net.unweighted and not (self._training and self._weights.is_used):
            raise FormatError(
                f"{self._weights.path} has no weights for {listed(net.unweighted)}. It may be cut "
                f"off, or belong to another prototxt; its layers are {listed(self._weights.names)}."
            )
        # Crop's second bottom, say, may be a branch that gives a size and nothing else.
        model = Model(net.graph, net.store).with_graph(net.graph.rebuilt(outputs=outputs))
        model.untrained = self._weights is None and bool(net.multipliers)
        if len(net.ignored_labels) == 1:
            (ignored,) = net.ignored_labels
            if ignored is not None:
                model.ignore_label = checks.integer("ignore_label", ignored, -(2**31))
        if self._weights and not feed.prepares_images:
            pixels.settle(model, np.dtype(np.float32))
        # The order of the colours matters once there are weights, or a mean for each colour.
        is_bgr = feed.is_bgr or (feed.has_bgr_mean and not self._training)
        if is_bgr and (self._weights or has_mean_by_channel(model)):
            model.preprocessing["bgr"] = True
        if net.nms:
            net.nms.attach(model)
        return model


def has_mean_by_channel(model: Model) -> bool:
    name = model.graph.input.parameters.get("mean")
    mean = model.store[name].read() if name else None
    return mean is not None and bool((mean != mean[0]).any())
