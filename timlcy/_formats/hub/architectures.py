"""timm's architectures. The tensors give widths, windows and depths; the rest is written here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, takewhile

from timlcy import layers as L
from timlcy._formats.hub.tensors import Tensors
from timlcy._formats.importing.padding import with_same_padding
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._primitives.window import Window
from timlcy._storage.store import Store
from timlcy._support.errors import FormatError
from timlcy._support.text import listed
from timlcy._support.types import Shape

Build = Callable[[L.Input, Tensors], Model]
Activation = Callable[[], L.Layer]
Gate = tuple[Activation, Activation]  # The inner and the last one of squeeze-and-excitation.
_STATISTICS = {"mean": "running_mean", "variance": "running_var"}
_RELU6 = partial(L.Clip, 0, 6)


class _Assembly:
    """Builds a graph from named tensors. A layer that has weights takes timm's name for them.

    Weights that were ported from TensorFlow need its SAME padding and its epsilon.
    """

    def __init__(self, image: L.Input, tensors: Tensors, from_tensorflow: bool = False) -> None:
        self._tensors, self._graph, self._store = tensors, Graph(), Store()
        self._unused, self._from_tensorflow = dict(tensors.shapes), from_tensorflow
        self._graph.resizable = not from_tensorflow  # SAME padding depends on the size.
        self.input = self._graph.add(image).name

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self._tensors.shapes

    def _misfit(self, cause: str) -> FormatError:
        return FormatError(
            f"{self._tensors.path} does not fit the architecture that its config names: {cause}. "
            "Copy both files from one model."
        )

    def _weight_shape(self, name: str, axes: int) -> Shape:
        if len(shape := self._tensors.shapes.get(f"{name}.weight", ())) != axes:
            raise self._misfit(f"it has no tensor '{name}.weight' of {axes} axes")
        return shape

    def blocks(self, stage: str) -> Iterator[str]:
        """The blocks of a stage, of which there is at least one."""
        modules = {".".join(name.split(".")[: stage.count(".") + 2]) for name in self._unused}
        yield f"{stage}.0"
        yield from takewhile(modules.__contains__, (f"{stage}.{index}" for index in count(1)))

    def width(self, x: str) -> int:
        return self._graph[x].shape[1]

    def add(self, layer: L.Layer, *inputs: str, name: str | None = None) -> str:
        node = self._graph.add(layer, inputs, name)
        for role, parameter in node.parameters.items():
            theirs = f"{name}.{_STATISTICS.get(role, role)}"
            shape = self._graph.parameters[parameter].shape
            if self._unused.pop(theirs, None) != shape:
                raise self._misfit(f"it has no tensor {theirs!r} of shape {shape}")
            self._store[parameter] = self._tensors.source(theirs)
        return node.name

    def conv(self, x: str, name: str, stride: int = 1, depthwise: bool = False) -> str:
        channels, _, window, _ = self._weight_shape(name, 4)
        groups, bias = self.width(x) if depthwise else 1, f"{name}.bias" in self._unused
        pad = (window // 2, window // 2, window // 2, window // 2)
        if self._from_tensorflow:
            unpadded = Window((window, window), (stride, stride))
            pad = with_same_padding(unpadded, self._graph[x].shape[2:]).pad
        return self.add(L.Conv(channels, window, stride, pad, groups, bias=bias), x, name=name)

    def norm(self, x: str, name: str, activation: Activation | None = None) -> str:
        x = self.add(L.BatchNorm(1e-3 if self._from_tensorflow else 1e-5), x, name=name)
        return self.add(activation(), x) if activation else x

    def model(self, features: str, head: str) -> Model:
        """Finishes the model with its head, or without if it was saved for its features alone."""
        if self.has(head):
            output = self.add(L.Linear(self._weight_shape(head, 2)[0]), features, name=head)
        else:
            output = self.add(L.Flatten(), features)
        if self._unused:
            raise self._misfit(f"nothing reads its tensors {listed(self._unused, 4)}")
        self._graph.outputs = [output]
        model = Model(self._graph, self._store)
        model.fill_missing()
        return model


def _resnet(image: L.Input, tensors: Tensors) -> Model:
    net = _Assembly(image, tensors)
    x = net.norm(net.conv(net.input, "conv1", 2), "bn1", L.ReLU)
    x = net.add(L.MaxPool(3, 2, 1), x)
    for stage in range(1, 5):
        for index, block in enumerate(net.blocks(f"layer{stage}")):
            x = _residual(net, x, block, 2 if stage > 1 and not index else 1)
    return net.model(net.add(L.GlobalAveragePool(), x), "fc")


def _residual(net: _Assembly, x: str, block: str, stride: int) -> str:
    y, depth = x, 3 if net.has(f"{block}.conv3") else 2
    for step in range(1, depth + 1):
        y = net.conv(y, f"{block}.conv{step}", stride if step == depth - 1 else 1)
        y = net.norm(y, f"{block}.bn{step}", L.ReLU if step < depth else None)
    if net.has(f"{block}.downsample.0"):
        x = net.norm(net.conv(x, f"{block}.downsample.0", stride), f"{block}.downsample.1")
    return net.add(L.ReLU(), net.add(L.Add(), y, x))


def _efficientnet(
    activation: Activation, image: L.Input, tensors: Tensors, from_tensorflow: bool = False
) -> Model:
    """EfficientNet, and MobileNetV2, whose stages it shares."""
    net = _Assembly(image, tensors, from_tensorflow)
    x = net.norm(net.conv(net.input, "conv_stem", 2), "bn1", activation)
    x = _inverted_stages(net, x, (1, 2, 2, 2, 1, 2, 1), [activation] * 7, (activation, L.Sigmoid))
    x = net.norm(net.conv(x, "conv_head"), "bn2", activation)
    return net.model(net.add(L.GlobalAveragePool(), x), "classifier")


def _mobilenet_v3(
    strides: Sequence[int], relu_stages: int, image: L.Input, tensors: Tensors
) -> Model:
    net = _Assembly(image, tensors)
    x = net.norm(net.conv(net.input, "conv_stem", 2), "bn1", L.HardSwish)
    activations = [L.ReLU if stage < relu_stages else L.HardSwish for stage in range(len(strides))]
    x = _inverted_stages(net, x, strides, activations, (L.ReLU, L.HardSigmoid))
    last = f"blocks.{len(strides)}.0"
    x = net.norm(net.conv(x, f"{last}.conv"), f"{last}.bn1", L.HardSwish)
    x = net.conv(net.add(L.GlobalAveragePool(), x), "conv_head")
    return net.model(net.add(L.HardSwish(), x), "classifier")


def _inverted_stages(
    net: _Assembly, x: str, strides: Sequence[int], activations: Sequence[Activation], gate: Gate
) -> str:
    for stage, (stride, activation) in enumerate(zip(strides, activations)):
        for index, block in enumerate(net.blocks(f"blocks.{stage}")):
            x = _inverted_residual(net, x, block, 1 if index else stride, activation, gate)
    return x


def _inverted_residual(
    net: _Assembly, x: str, block: str, stride: int, activation: Activation, gate: Gate
) -> str:
    y, norms = x, (f"{block}.bn{number}" for number in count(1))
    if expands := net.has(f"{block}.conv_pwl"):
        y = net.norm(net.conv(y, f"{block}.conv_pw"), next(norms), activation)
    y = net.norm(net.conv(y, f"{block}.conv_dw", stride, depthwise=True), next(norms), activation)
    if net.has(f"{block}.se.conv_reduce"):
        weights = net.conv(net.add(L.GlobalAveragePool(), y), f"{block}.se.conv_reduce")
        weights = net.conv(net.add(gate[0](), weights), f"{block}.se.conv_expand")
        y = net.add(L.Multiply(), y, net.add(gate[1](), weights))
    y = net.norm(net.conv(y, f"{block}.conv_pwl" if expands else f"{block}.conv_pw"), next(norms))
    return net.add(L.Add(), y, x) if stride == 1 and net.width(y) == net.width(x) else y


def _mobilenet_v4(image: L.Input, tensors: Tensors) -> Model:
    net = _Assembly(image, tensors)
    x = net.norm(net.conv(net.input, "conv_stem", 2), "bn1", L.ReLU)
    for stage, first_stride in enumerate((2, 2, 2, 2, 1)):
        for index, block in enumerate(net.blocks(f"blocks.{stage}")):
            stride = 1 if index else first_stride
            if net.has(f"{block}.conv"):
                x = net.norm(net.conv(x, f"{block}.conv", stride), f"{block}.bn1", L.ReLU)
            else:
                x = _universal_bottleneck(net, x, block, stride)
    x = net.conv(net.add(L.GlobalAveragePool(), x), "conv_head")
    return net.model(net.norm(x, "norm_head", L.ReLU), "classifier")


def _universal_bottleneck(net: _Assembly, x: str, block: str, stride: int) -> str:
    """An inverted residual whose two depthwise convolutions are optional. The last one strides."""
    y, strided = x, "dw_mid" if net.has(f"{block}.dw_mid.conv") else "dw_start"
    steps = {"dw_start": None, "pw_exp": L.ReLU, "dw_mid": L.ReLU, "pw_proj": None}
    for step, activation in steps.items():
        depthwise, name = step.startswith("dw"), f"{block}.{step}"
        if not depthwise or net.has(f"{name}.conv"):
            y = net.conv(y, f"{name}.conv", stride if step == strided else 1, depthwise)
            y = net.norm(y, f"{name}.bn", activation)
    return net.add(L.Add(), y, x) if stride == 1 and net.width(y) == net.width(x) else y


BUILDS: dict[str, Build] = {
    **{f"resnet{depth}": _resnet for depth in (18, 34, 50, 101)},
    **{
        f"mobilenetv2_{size}": partial(_efficientnet, _RELU6)
        for size in ("050", "100", "110d", "120d", "140")
    },
    **{
        f"mobilenetv3_small_{size}": partial(_mobilenet_v3, (2, 2, 2, 1, 2), 2)
        for size in ("050", "075", "100")
    },
    "mobilenetv3_large_100": partial(_mobilenet_v3, (1, 2, 2, 2, 1, 2), 3),
    "mobilenetv4_conv_small": _mobilenet_v4,
    "efficientnet_b0": partial(_efficientnet, L.SiLU),
    "tf_efficientnet_lite0": partial(_efficientnet, _RELU6, from_tensorflow=True),
}
