"""Each integer kernel, on each instruction set, against NumPy."""

import numpy as np
import numpy_reference
import pytest
from int8_graphs import (
    Int8Graph,
    bytes_of,
    grid,
    integer_sums,
    kernels_of,
    random_bytes,
    requantized,
)
from support import assert_close, normal

import timlcy
from timlcy import layers as L
from timlcy._kernels import cores, int8
from timlcy._primitives.int8 import winograd
from timlcy.layers._activation import Function
from timlcy.layers._arithmetic import ArgMax, Arithmetic
from timlcy.layers._layout import Identity, Slice, Transpose

pytestmark = pytest.mark.arm

SOURCE = grid(0.05, -7)


@pytest.fixture(autouse=True, params=int8.available())
def int8_isa(request):
    int8._use(request.param)
    yield request.param
    int8._use(None)


@pytest.fixture(params=["cortex-a15", "cortex-a7"])
def core(request):
    cores._use_core(request.param)
    yield request.param
    cores._use_core(None)


def check_filter(
    layer, shape, *, weights=None, zero_points=0, factor=None, clip=None, x=None, **settings
):
    """Three samples in batches of two must give exactly the reference's bytes."""
    outputs = getattr(layer, "channels", None) or layer.width
    if weights is None:
        is_conv = isinstance(layer, L.Conv)
        inner = (shape[0] // layer.groups, *layer.window) if is_conv else (np.prod(shape),)
        weights = random_bytes(outputs, *inner, low=-127)
    x = random_bytes(3, *shape) if x is None else x
    zero_points = np.broadcast_to(zero_points, outputs)
    sums = integer_sums(layer, x, SOURCE.zero_point, weights, zero_points)
    bias = 9 * random_bytes(outputs, seed=1).astype(int)
    sums += numpy_reference.per_channel(bias, sums)
    scales = np.float32(np.linspace(0.01, 0.02, outputs))
    units = np.float64(scales) * SOURCE.scale
    target = grid(units.max() / (factor or 150 / np.abs(sums).max()), 11)

    graph = Int8Graph(shape, SOURCE)
    graph.add_filter(layer, None if clip else target, weights, scales, zero_points, bias * units)
    bounds = (-128, 127)
    if clip:
        graph.add(L.Clip(*(target.scale * (edge - 11) for edge in clip)), target)
        bounds = clip
    net = graph.network(**settings)
    expected = requantized(sums, units / target.scale, 11, *bounds)
    np.testing.assert_array_equal(bytes_of(net.predict(x), target), expected)
    return net


CONVOLUTIONS = {
    "one value": (L.Conv(1, 1), (1, 1, 1)),
    "pointwise": (L.Conv(16, 1), (32, 4, 6)),
    "pointwise tails": (L.Conv(37, 1), (13, 5, 3)),
    "pointwise stride": (L.Conv(9, 1, 2), (20, 5, 7)),
    "first layer": (L.Conv(8, 3, 2, (0, 0, 1, 1)), (3, 10, 14)),
    "wide first layer": (L.Conv(18, 7, 2, 3), (3, 9, 23)),
    "sound": (L.Conv(16, (10, 4), 2, (4, 1, 5, 1)), (1, 13, 10)),
    "dilated": (L.Conv(5, 3, 1, 2, dilation=2), (6, 5, 6)),
    "groups": (L.Conv(21, (2, 3), (1, 2), 1, groups=3), (6, 4, 7)),
    "multiplier": (L.Conv(8, 3, pad=1, groups=2), (2, 4, 5)),
    "padding beyond the window": (L.Conv(3, 2, pad=3), (4, 2, 2)),
    "dilated beyond the map": (L.Conv(4, 3, 2, 7, dilation=6), (3, 4, 3)),
    "wider than the map": (L.Conv(16, 5, pad=2), (7, 3, 2)),
    "several blocks": (L.Conv(8, 1), (4, 17, 19)),
    "linear": (L.Linear(35), (3, 2, 5)),
    "linear on a vector": (L.Linear(7), (70,)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name):
    check_filter(*CONVOLUTIONS[name])


@pytest.mark.parametrize("name", ["pointwise", "pointwise tails", "groups", "linear"])
def test_weights_with_zero_points(name, core):
    layer, shape = CONVOLUTIONS[name]
    check_filter(layer, shape, zero_points=73)
    check_filter(layer, shape, zero_points=-128, clip=(-20, 45))
    outputs = getattr(layer, "channels", None) or layer.width
    check_filter(layer, shape, zero_points=random_bytes(outputs))


@pytest.mark.parametrize("depth", [4, 8, 12, 16, 20, 28, 36])
def test_every_depth_and_height_of_a_tile(depth, core):
    check_filter(L.Conv(16, 1), (depth, 1, 4 + depth // 4), batch_size=1)


DEPTHWISE = {
    "3x3": (L.Conv(16, 3, pad=1, groups=16), (16, 6, 11)),
    "3x3 tail": (L.Conv(21, 3, pad=1, groups=21), (21, 3, 5)),
    "3x3 unpadded": (L.Conv(8, 3, groups=8), (8, 5, 10)),
    "3x3 narrow": (L.Conv(8, 3, pad=1, groups=8), (8, 2, 1)),
    "3x3 stride": (L.Conv(24, 3, 2, 1, groups=24), (24, 7, 13)),
    "3x3 stride, padded after": (L.Conv(35, 3, 2, (0, 0, 1, 1), groups=35), (35, 6, 12)),
    "3x3 padded twice": (L.Conv(8, 3, pad=2, groups=8), (8, 3, 4)),
    "5x5": (L.Conv(9, 5, pad=2, groups=9), (9, 6, 13)),
    "5x5 stride": (L.Conv(16, 5, 2, 2, groups=16), (16, 7, 21)),
    "dilated": (L.Conv(10, 3, pad=2, groups=10, dilation=2), (10, 5, 6)),
    "3x3 in strips": (L.Conv(256, 3, pad=1, groups=256), (256, 2, 18)),
    "3x3 stride in strips": (L.Conv(256, 3, 2, 1, groups=256), (256, 2, 19)),
    "dilated rows": (L.Conv(16, 3, (3, 1), 1, groups=16, dilation=(2, 1)), (16, 9, 6)),
    "oblong": (L.Conv(3, (2, 4), (2, 3), 1, groups=3), (3, 5, 9)),
}


@pytest.mark.parametrize("name", DEPTHWISE)
def test_depthwise(name):
    check_filter(*DEPTHWISE[name])
    check_filter(*DEPTHWISE[name], zero_points=-100)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("pad", [(1, 1, 1, 1), (0, 0, 1, 1), (1, 1, 0, 0), (0, 0, 0, 0)])
def test_every_length_of_a_depthwise_row(stride, pad):
    """Four outputs are computed at once, and the first and last columns may be padding."""
    for outputs in (1, 2, 3, 4, 5, 10):
        columns = (outputs - 1) * stride + 3 - pad[1] - pad[3]
        check_filter(L.Conv(19, 3, stride, pad, groups=19), (19, 3, columns))


EACH_KERNEL = {
    "product": (L.Conv(16, 1), (16, 3, 3)),
    "depthwise": (L.Conv(8, 3, pad=1, groups=8), (8, 4, 7)),
    "3x3": (L.Conv(16, 3, pad=1), (16, 8, 8)),
}


@pytest.mark.parametrize("name", EACH_KERNEL)
@pytest.mark.parametrize("weight", [-128, -127, 127])
def test_the_largest_products_do_not_saturate(name, weight):
    layer, shape = EACH_KERNEL[name]
    weights = np.full((layer.channels, shape[0] // layer.groups, *layer.window), weight, np.int8)
    x = np.stack([np.full(shape, value, np.int8) for value in (-128, 127)])
    x = np.concatenate([x, np.where(random_bytes(1, *shape) < 0, x[0], x[1])])
    check_filter(layer, shape, weights=weights, x=x)


@pytest.mark.parametrize("name", EACH_KERNEL)
@pytest.mark.parametrize("factor", [1e-11, 0.49, 0.75, 3, 5000])
def test_any_multiplier(name, factor):
    layer, shape = EACH_KERNEL[name]
    x = random_bytes(3, *shape, low=-8, high=-6)
    check_filter(layer, shape, factor=factor, x=x)


@pytest.mark.parametrize("name", EACH_KERNEL)
def test_a_clamp_is_part_of_the_rounding(name, core):
    net = check_filter(*EACH_KERNEL[name], clip=(-20, 45))
    assert sum("Convolve" in kernel for kernel in kernels_of(net)) == 1
    assert not {"qelementwise.Add", "qelementwise.Lookup"} & set(kernels_of(net))


@pytest.mark.parametrize("name", [*EACH_KERNEL, "linear"])
def test_a_bias_that_dwarfs_its_weights(name):
    """As in a dead channel. In units of the sum, it is far beyond 32 bits."""
    layer, shape = (EACH_KERNEL | CONVOLUTIONS)[name]
    graph, target = Int8Graph(shape, SOURCE), grid(0.1, 0)
    _, outputs, *_ = layer._shape((1, *shape))
    weights, bias = layer._parameters((1, *shape))["weight"].shape, np.arange(outputs) * 0.3 - 2
    graph.add_filter(layer, target, random_bytes(*weights), np.float32(1e-12), 0, bias)
    y = graph.network().predict(random_bytes(2, *shape))
    assert_close(y, np.broadcast_to(numpy_reference.per_channel(bias, y), y.shape), 1e-6)


@pytest.mark.parametrize("zero_points", [0, 30])
def test_the_last_weights_give_floats(zero_points, core):
    layer, x, weights = L.Conv(19, 3), random_bytes(2, 5, 4, 5), random_bytes(19, 5, 3, 3)
    graph = Int8Graph(x.shape[1:], SOURCE)
    graph.add_filter(layer, None, weights, np.float32(0.01), zero_points, np.zeros(19))
    graph.add(L.ReLU())
    sums = integer_sums(layer, x, SOURCE.zero_point, weights, np.full(19, zero_points))
    assert_close(graph.network().predict(x), np.maximum(sums * 0.01 * SOURCE.scale, 0), 1e-6)


def assert_nearest(y, exact, target, slack=1e-3):
    """Each byte is the nearest to the exact value, or next to a tie."""
    wanted = (exact / target.scale + target.zero_point).clip(-128, 127)
    assert y.shape == wanted.shape
    assert np.abs(bytes_of(y, target) - wanted).max() <= 0.5 + slack


def check_rounded(layer, shape, target, kernel, slack=1e-3):
    graph, x = Int8Graph(shape, SOURCE), random_bytes(3, *shape)
    graph.add(layer, target)
    net = graph.network()
    exact = numpy_reference.LAYERS[type(layer).__name__](layer, {}, np.float64(SOURCE.real(x)))
    assert_nearest(net.predict(x), exact, target, slack)
    assert any(name.startswith(kernel) for name in kernels_of(net)), kernels_of(net)


ROUNDED = {
    "max 2": (L.MaxPool(2), (35, 4, 6), "qpool.MaxPool"),
    "max 3": (L.MaxPool(3, 2, 1, ceil=True), (16, 7, 10), "qpool.MaxPool"),
    "max dilated": (L.MaxPool((2, 4), 1, dilation=2), (3, 5, 9), "qpool.MaxPool"),
    "global max": (L.GlobalMaxPool(), (67, 3, 2), "qpool.MaxPool"),
    "average": (L.AveragePool(3, 2, 1, ceil=True), (19, 6, 7), "qpool.AveragePool"),
    "average inside": (L.AveragePool(3, 1, 1, count_pad=False), (8, 4, 5), "qpool.AveragePool"),
    "global average": (L.GlobalAveragePool(), (41, 7, 7), "qpool.AveragePool"),
    "wide average": (L.GlobalAveragePool(), (8, 18, 17), "qpool.AveragePool"),
    "nearest": (L.Resize(scale=2), (5, 3, 4), "qpool.Interpolate"),
    "reflect": (L.Pad((1, 2), "reflect"), (9, 3, 4), "qpool.Interpolate"),
    "pad": (L.Pad((1, 0, 2, 3), value=0.8), (21, 3, 4), "qelementwise.Copy"),
    "sigmoid": (L.Sigmoid(), (5, 7, 9), "qelementwise.Lookup"),
    "hard swish": (L.HardSwish(), (5, 7, 9), "qelementwise.Lookup"),
    "leaky": (L.LeakyReLU(0.1), (259,), "qelementwise.Lookup"),
    "gelu": (Function("gelu"), (259,), "qelementwise.Lookup"),
    "in float": (L.Softmax(), (11, 2, 3), "qelementwise.Quantize"),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_layers_without_weights(name):
    layer, shape, kernel = ROUNDED[name]
    check_rounded(layer, shape, SOURCE, kernel)
    check_rounded(layer, shape, grid(0.0171, 30), kernel)


@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners"])
def test_bilinear_resizing(coordinates):
    layer = L.Resize((7, 5), mode="bilinear", coordinates=coordinates)
    # Each of the four weights has 14 bits, and meets up to 255 steps.
    check_rounded(layer, (18, 3, 8), SOURCE, "qpool.Interpolate", slack=2 * 255 / 2**14)


@pytest.mark.parametrize("operation", ["add", "subtract", "multiply"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 3, 5), (32, 3, 2)])
@pytest.mark.parametrize("other", ["a map", "transposed", "by channel"])
def test_two_maps(operation, shape, other):
    shape = (*shape[:2], shape[1]) if other == "transposed" else shape
    graph, second, target = Int8Graph(shape, SOURCE), grid(0.031, 20), grid(0.07, -3)
    layers = {"a map": Slice(3, None, None, -1), "transposed": Transpose((0, 1, 3, 2))}
    graph.add(layers.get(other, L.GlobalMaxPool()))
    b = graph.add(Identity(), second)
    net = graph.network(graph.add(Arithmetic(operation), target, "input", b), b)
    x = random_bytes(3, *shape)
    y, b = net.predict(x)
    assert_nearest(y, getattr(np, operation)(np.float64(SOURCE.real(x)), b), target)


@pytest.mark.parametrize("channels", [1, 2, 21, 300])
def test_the_first_of_the_largest_channels(channels):
    graph, x = Int8Graph((channels, 5, 3), SOURCE), random_bytes(3, channels, 5, 3)
    x[0, :, 0], x[0, :, 1] = -128, 127
    graph.add(ArgMax(1, keep=False), None)
    net = graph.network()
    np.testing.assert_array_equal(net.predict(x), x.argmax(1))
    assert "qpool.ArgMax" in kernels_of(net)


def test_concatenation_rescales_each_part():
    graph, target, x = Int8Graph((5, 3, 4), SOURCE), grid(0.04, 9), random_bytes(3, 5, 3, 4)
    other = graph.add(L.Tanh(), grid(1 / 128, 0))
    y, other = graph.network(graph.add(L.Concat(), target, "input", other), other).predict(x)
    assert_nearest(y, np.concatenate([np.float64(SOURCE.real(x)), other], 1), target)


@pytest.mark.parametrize("shape", [(1,), (67,), (3, 5, 7), (1, 4, 9), (4, 2, 17)])
def test_floats_become_the_nearest_bytes(shape):
    x, target = 40 * normal(3, *shape), grid(0.5, 3)
    x.ravel()[::4] = np.rint(x.ravel()[::4]) + 0.25  # Ties, which go to the even step.
    x.ravel()[1] = 1e30
    is_map = len(shape) == 3  # A layer that reads it as NHWC.
    net = timlcy.Network([L.Input(shape), L.MaxPool(1) if is_map else Identity()], level=3)
    net._model.graph.annotate("input", target)
    y = net.clone(batch_size=2).predict(x)
    np.testing.assert_array_equal(bytes_of(y, target), (np.rint(2.0 * x) + 3).clip(-128, 127))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_convolutions(seed):
    random = np.random.default_rng(seed)

    def pick(low, high):
        return int(random.integers(low, high + 1))

    inputs, window = pick(1, 40), [(3, 3), (3, 3), (1, 1), (pick(1, 5), pick(1, 5))][seed % 4]
    groups = inputs if seed % 3 == 0 else 1
    outputs, pad = inputs if groups > 1 else pick(1, 70), tuple(pick(0, 2) for _ in range(4))
    layer = L.Conv(outputs, window, pick(1, 2), pad, groups)
    shape, zero_points = (inputs, pick(5, 24), pick(5, 24)), pick(-99, 99) * (seed % 5 == 0)
    check_filter(layer, shape, zero_points=zero_points, threads=pick(1, 3))


WINOGRAD = {
    "whole tiles": (L.Conv(32, 3, pad=1), (32, 12, 12)),
    "tails": (L.Conv(37, 3, pad=1), (21, 9, 18)),
    "unpadded": (L.Conv(16, 3), (16, 7, 23)),
    "padded widely": (L.Conv(8, 3, pad=(7, 0, 2, 3)), (10, 2, 9)),
    "several blocks": (L.Conv(8, 3, pad=1), (8, 22, 27)),
    "deep": (L.Conv(11, 3, pad=1), (453, 3, 5)),
}


@pytest.fixture
def winograd_always(monkeypatch):
    monkeypatch.setattr(winograd, "pays", lambda problem: True)


@pytest.mark.usefixtures("winograd_always")
class TestWinograd:
    @pytest.mark.parametrize("name", WINOGRAD)
    def test_it_gives_the_same_bits(self, name):
        net = check_filter(*WINOGRAD[name], clip=(-100, 90))
        assert "qwinograd.Convolve F(4,3)" in kernels_of(net)

    @pytest.mark.parametrize("channels", [224, 260])
    @pytest.mark.parametrize("weight", [-128, 127])
    def test_the_largest_sums_are_exact(self, channels, weight):
        x = np.stack([np.full((channels, 4, 4), value, np.int8) for value in (-128, 127)])
        weights = np.full((2, channels, 3, 3), weight, np.int8)
        check_filter(L.Conv(2, 3, pad=1), x.shape[1:], weights=weights, x=x)

    def test_a_large_multiplier(self):
        x = random_bytes(3, 8, 6, 6, low=-8, high=-6)
        check_filter(L.Conv(16, 3, pad=1), x.shape[1:], factor=0.75, x=x)

    @pytest.mark.slow
    @pytest.mark.parametrize("shape", [(64, 8, 8), (16, 40, 44)])
    def test_threads(self, shape):
        check_filter(L.Conv(200, 3, pad=1), shape, threads=3, batch_size=1)
