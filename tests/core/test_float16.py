"""precision="float16": its plans on any CPU, and its kernels on those that have them."""

import pickle

import numpy as np
import pytest
from layer_check import chain, randomise
from random_networks import random_case
from reference_network import Twin, as_tuple
from support import assert_close, normal, real

import timlcy
from timlcy import _kernels
from timlcy import layers as L
from timlcy._kernels import cores
from timlcy._primitives import winograd
from timlcy.layers._arithmetic import Reduce

pytestmark = pytest.mark.arm

HAS_FLOAT16 = _kernels.machine("float16").precision == "float16"
needs_float16 = pytest.mark.skipif(not HAS_FLOAT16, reason="this CPU has no float16 arithmetic")
TOLERANCE = 4e-3  # Of the largest value, after a few layers. One rounding is 5e-4 of its own.
ENDINGS = [[], [L.ReLU], [lambda: L.Clip(0, 1)], [lambda: L.Clip(-1, 1e30)]]


def network(shape, *layers, precision="float16", level=3, batch_size=1, threads=1, **settings):
    outputs = chain(L.Input(shape), *layers)
    net = timlcy.Network(as_tuple(outputs), level=3, batch_size=batch_size, threads=threads, seed=0)
    randomise(net, np.random.default_rng(0))
    return net.clone(precision=precision, level=level, **settings)


def calls(net):
    return [call for entry in net._session.plan.prediction.arena.entries for call in entry.calls()]


def types_of(net):
    """The types of each layer's kernels, leaving out copies."""
    copies = ("Copy", "Narrow", "Widen")
    return {call.layer: call.dtype for call in calls(net) if not call.kernel.endswith(copies)}


def check(shape, *layers, tolerance=TOLERANCE, **settings):
    net = network(shape, *layers, **settings)
    assert "float16" in types_of(net).values()
    x = normal(net.batch_size, *shape)
    # Lanes past a map's end read what lies there, which must not be taken for an overflow.
    engine = net._session.ready()
    for memory in (engine._pool, engine._scratch):
        memory.view(np.float16)[:] = 65504
    for got, expected in zip(as_tuple(net.predict(x)), Twin(net).predict(x), strict=True):
        assert got.dtype == np.float32
        assert_close(got, expected, tolerance, what=str(shape), floor=1)
    return net


def with_residual(channels, *layers):
    return lambda x: chain(x, *layers) + L.Conv(channels, 1)(x)


def ending(index):
    return [make() for make in ENDINGS[index % len(ENDINGS)]]


@pytest.fixture
def planning_float16(monkeypatch):
    """Any CPU can make the plan, as long as it is not run."""
    monkeypatch.setattr(cores, "_float16_isa", lambda: "neon_fp16")


def test_a_cpu_without_float16_predicts_in_float32(monkeypatch):
    if HAS_FLOAT16:
        monkeypatch.setattr(cores, "_float16_isa", lambda: None)
    net, x = network((3, 9, 9), L.Conv(8, 3), L.ReLU(), L.Linear(4)), normal(1, 3, 9, 9)
    assert net.precision == "float32"
    np.testing.assert_array_equal(net.predict(x), net.clone(precision="float32").predict(x))


def test_the_setting_is_checked_and_kept(planning_float16):
    net = network((4,), L.Linear(3))
    assert net.precision == net.clone(batch_size=2).precision == "float16"
    assert pickle.loads(pickle.dumps(net)).precision == "float16"
    assert net.clone(level=1).precision == net.clone(precision="float32").precision == "float32"
    with pytest.raises(timlcy.Error, match=r"precision.*float32.*float16.*half"):
        net.clone(precision="half")


def test_weights_and_maps_are_halved(planning_float16, tmp_path):
    layers = [L.Conv(64, 1), L.ReLU(), L.Conv(64, 3, pad=1, groups=64), L.Conv(256, 1)]
    network((3, 16, 16), *layers, L.GlobalAveragePool(), L.Linear(64)).save(tmp_path / "m.timlcy")
    half, full = (timlcy.load(tmp_path / "m.timlcy", precision=p) for p in ("float16", "float32"))
    assert (2 * half.memory.params, 2 * half.memory.pool) == (full.memory.params, full.memory.pool)
    limit = int(0.6 * full.memory.total)
    assert half.clone(memory_limit=limit).memory.total <= limit


def test_commands_say_which_precision_runs(cli, tmp_path):
    path = tmp_path / "m.timlcy"
    network((3, 6, 6), L.Conv(8, 3), L.ReLU(), L.Linear(4), L.SoftmaxCost()).save(path)
    runs = "float16" if HAS_FLOAT16 else "float32"
    facts = cli(f"inspect {path} --precision float16 --json")
    assert facts["precision"] == runs
    assert [layer["type"] for layer in facts["layers"]] == ["float32", runs, runs, runs, "float32"]
    assert runs in cli(f"bench {path} --precision float16 --repeats 1").splitlines()[-1]


def test_what_needs_range_or_digits_stays_in_float32(planning_float16):
    def branches(x):
        x = L.SiLU(name="silu")(L.Conv(8, 1, name="first")(x))
        x = L.Conv(8, 1, name="last")(L.AveragePool(2, name="pool")(x))
        bins = L.Conv(1, 1, name="bins")(L.SoftmaxCost(name="softmax")(x))
        total = Reduce("sum", [2, 3], name="sum")(x)
        return bins, total, L.Sigmoid(name="score")(x), L.InstanceNorm(name="norm")(x)

    types = types_of(network((3, 8, 8), branches))
    in_float16 = {name for name, dtype in types.items() if dtype == "float16"}
    assert in_float16 == {"first", "silu", "pool", "last"}
    assert {"softmax", "bins", "sum", "score", "norm"} <= set(types)


@needs_float16
@pytest.mark.parametrize("core", ["cortex-a55", "cortex-a76"])
def test_register_tiles_of_every_height_and_depth(core, monkeypatch):
    monkeypatch.setenv("TIMLCY_CORE", core)
    for index, rows in enumerate([*range(2, 14), 23, 29]):
        channels, depth = (19, 29, 32)[index % 3], 3 + index + index // 3 * 4
        layer = L.Conv(channels, 1, bias=index % 5 > 0)
        layer = with_residual(channels, layer) if index % 4 > 1 else layer
        check((depth, 1, rows), layer, *ending(index))


@needs_float16
@pytest.mark.parametrize(("window", "stride"), [(3, 1), (3, 2), (5, 1), (7, 1)])
def test_depthwise_rows_of_every_length(window, stride):
    for index, outputs in enumerate([1, 4, 7, 9, 15]):
        channels = (16, 11)[index % 2]
        layer = L.Conv(channels, window, stride, window // 2, channels, bias=index != 2)
        check((channels, 4, outputs * stride), layer, *ending(index))


@needs_float16
@pytest.mark.parametrize(("window", "stride", "size"), [(3, 1, 4), (3, 1, 6), (5, 1, 6), (7, 2, 6)])
def test_winograd_tiles_that_overhang_the_map(window, stride, size, monkeypatch):
    monkeypatch.setattr(winograd, "candidates", lambda p, _: [size * (p.window.taps > 1), 0])
    side = size + 1 - -(-window // stride)
    for spare in range(min(side, 3)):
        layer = L.Conv(19, window, stride, window // 2)
        shape = ((9, 16, 3)[spare], (2 * side - spare) * stride, (side + spare + 1) * stride)
        layer = with_residual(19, layer) if stride == 1 and spare != 1 else layer
        check(shape, layer, *ending((0, 1, 3)[spare]), tolerance=1e-2)


BETWEEN = {
    "pools": lambda: [L.MaxPool(3, 2, 1), L.AveragePool(2, 1), L.Resize(scale=2, mode="bilinear")],
    "functions": lambda: [L.HardSwish(), L.SiLU(), L.Tanh(), L.PReLU(), L.Scale(), L.LeakyReLU()],
    "float32": lambda: [L.ReLU(), L.BatchNorm(), L.LRN(3), L.InstanceNorm()],
    "gate": lambda: [lambda x: x * chain(x, L.GlobalAveragePool(), L.Conv(11, 1), L.Sigmoid())],
    "joins": lambda: [lambda x: L.Concat()(L.Conv(5, 1)(x), L.LRN(3)(x), x), L.Pad(1, value=2)],
    "transposed": lambda: [L.ConvTranspose(7, 3, 2), L.ConvTranspose(7, 2, 3, groups=7)],
    "groups": lambda: [L.Conv(12, 3, 2, dilation=2), L.Conv(9, 1, groups=3)],
}


@needs_float16
@pytest.mark.parametrize("kind", BETWEEN)
def test_layers_between_convolutions(kind):
    for settings in ({}, {"batch_size": 3, "threads": 2}):
        check((3, 9, 7), L.Conv(11, 3, pad=1), *BETWEEN[kind](), L.Conv(6, 1), **settings)


@needs_float16
def test_feature_maps_and_bands():
    layers = [L.Conv(24, 3, pad=1, name="map"), L.ReLU(), L.Conv(24, 3, pad=1, groups=24)]
    layers += [L.Conv(2, 1)]
    net = check((3, 40, 16), *layers, level=2)
    exact = net.clone(precision="float32")
    exact.predict(normal(1, 3, 40, 16))
    assert net.feature_map("map").dtype == np.float32
    assert_close(net.feature_map("map"), exact.feature_map("map"), TOLERANCE)
    whole = net.clone(level=3)
    lean = check((3, 40, 16), *layers, memory_limit=whole._session.least_memory())
    assert lean.memory.pool < whole.memory.pool / 2


@needs_float16
@pytest.mark.parametrize("batch_size", [1, 2])
def test_long_sums_keep_their_digits(batch_size):
    """Summed in float16, the mean's terms would overflow, and the layer's stop counting."""
    net = network((2, 48, 48), L.Conv(2, 1), lambda x: (L.GlobalAveragePool()(x), L.Linear(2)(x)))
    net = net.clone(batch_size=batch_size)
    net.parameters["linear1.weight"] = np.abs(net.parameters["linear1.weight"]) / 10
    x = 100 + normal(batch_size, 2, 48, 48)
    for got, expected in zip(net.predict(x), Twin(net).predict(x)):
        assert_close(got, expected, 1e-2)


@needs_float16
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "layer",
    [
        lambda: L.Conv(16, 1, name="big"),
        lambda: L.Conv(16, 3, pad=1, name="big"),
        lambda: L.Conv(16, 3, pad=1, groups=16, name="big"),
        lambda: L.Scale(name="big"),
    ],
)
def test_an_overflow_names_its_layer_even_if_a_clamp_hides_it(layer, threads):
    layers = [L.Conv(16, 1), L.ReLU(), layer(), L.Clip(0, 6), L.Linear(2)]
    net = network((4, 32, 32), *layers, threads=threads)
    net.parameters["big.weight"] = np.full_like(net.parameters["big.weight"], 100)
    x = np.zeros((1, 4, 32, 32), np.float32)
    before = net.predict(x)
    x[0, :, -1, -1] = 3000
    with pytest.raises(timlcy.Error, match=r"layer 'big' met a value too large.*float32"):
        net.predict(x)
    np.testing.assert_array_equal(net.predict(0 * x), before)


@needs_float16
def test_inputs_results_and_weights_that_do_not_fit_are_refused():
    net = network((64,), L.Linear(2, name="summed"))
    net.parameters["summed.weight"] = np.ones((2, 64))
    with pytest.raises(OverflowError, match="layer 'summed' met a value"):
        net.predict(np.full((1, 64), 2000))
    net = network((3, 4, 4), L.Conv(8, 1, name="only"))
    with pytest.raises(OverflowError, match="layer 'only' met a value"):
        net.predict(np.full((1, 3, 4, 4), 7e4))
    for name in ("only.weight", "only.bias"):
        changed = net.clone()
        changed.parameters[name] = np.full_like(net.parameters[name], -7e4)
        with pytest.raises(OverflowError, match="layer 'only' has a weight"):
            changed.predict(normal(1, 3, 4, 4))


@needs_float16
@pytest.mark.parametrize("seed", range(20))
def test_a_random_network(seed):
    case = random_case(seed)
    exact = case.network(3)
    x = normal(case.batch, *exact.input_shape)
    for level in (2, 3):
        outputs = exact.clone(precision="float16", level=level).predict(x)
        for got, expected in zip(as_tuple(outputs), as_tuple(exact.predict(x))):
            assert_close(got, expected, 2e-2)


@needs_float16
@pytest.mark.parametrize("name", ["mnist_8", "vww_96", "yunet"])
def test_real_models_stay_within_two_percent(name):
    case = np.load(real(f"expected/{name}.npz"))
    x = case["input"]
    net = timlcy.load(real(f"onnx/{name}.onnx"), input_shape=x.shape[1:], precision="float16")
    for index, got in enumerate(as_tuple(net.predict(x))):
        assert_close(got, case[f"output_{index}"], 2e-2)
