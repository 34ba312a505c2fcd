"""Each path of the float convolution kernels, forced where the planner would choose another."""

import numpy as np
import pytest
from layer_check import Case, chain, randomise
from reference_network import Twin
from support import assert_close, normal

import timlcy
from timlcy import layers as L
from timlcy._primitives import winograd

pytestmark = pytest.mark.arm

ENDINGS = [[], [L.ReLU], [lambda: L.Clip(0, 1)], [lambda: L.Clip(-1, 1)]]


def check_prediction(shape, *layers, residual=0, ending=0, batch=1):
    """`residual` is the channels of a second branch to add, if any."""
    start = L.Input(shape)
    y = chain(start, *layers)
    y = L.Add()(y, L.Conv(residual, 1)(start)) if residual else y
    y = chain(y, *(make() for make in ENDINGS[ending]))
    net = timlcy.Network([y], level=3, batch_size=batch, threads=1, seed=0)
    x = normal(batch, *shape)
    expected = Twin(randomise(net, np.random.default_rng(0))).predict(x)
    assert_close(net.predict(x), expected[0], what=f"{shape}, ending {ending}", floor=1)


@pytest.fixture
def force_tiles(monkeypatch):
    def force(size):
        monkeypatch.setattr(winograd, "candidates", lambda p, _: [size * (p.window.taps > 1), 0])
        monkeypatch.setattr(winograd, "gradient_pays", lambda p: p.window.taps > 1)

    return force


@pytest.mark.parametrize("core", ["cortex-a15", "cortex-a7", "cortex-a53", "cortex-a55"])
def test_register_tiles_of_every_height_and_depth(core, isa, monkeypatch):
    monkeypatch.setenv("TIMLCY_CORE", core)
    for index, rows in enumerate([*range(4, 20), 23, 29]):
        check_prediction(
            (7 + index + index // 3 * 4, 1, rows),
            L.Conv(19, 1, bias=index % 5 > 0),
            residual=19 * (index % 8 > 3),
            ending=index % 4,
        )


@pytest.mark.parametrize("ending", range(len(ENDINGS)))
def test_a_nan_passes_through_every_clamp(ending, isa):
    x = normal(1, 16, 4, 8)
    x[0, :, 1, 3] = -np.nan
    for layer in (L.Conv(16, 1), L.Conv(16, 3, pad=1, groups=16), L.Conv(16, 3, pad=1)):
        layers = [L.Input(x.shape[1:]), layer, *(make() for make in ENDINGS[ending])]
        y = timlcy.Network(layers, level=3, batch_size=1, threads=1).predict(x)
        assert np.isnan(y[0, :, 1, 3]).all()


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_rows_of_every_length(stride, isa):
    for index, outputs in enumerate([1, 3, 4, 5, 6, 7, 7, 8, 9, 12, 14, 15, 21, 23]):
        channels, pad = (16, 16, 18)[index % 3], (1, (0, 0, 1, 1))[index % 5 == 1]
        layer = L.Conv(channels, 3, stride, pad, channels, bias=index % 2 == 0)
        check_prediction(
            (channels, 5, outputs * stride + 1 - index % 2 + (pad != 1)), layer, ending=index % 4
        )


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_gradients_at_every_kind_of_edge(stride, isa):
    for columns, left, right in [
        (3, 0, 0),
        (6, 0, 0),
        (1, 1, 1),
        (6, 1, 1),
        (7, 1, 1),
        (6, 0, 1),
        (5, 2, 2),
    ]:
        Case(
            (5, 4, columns), [L.Conv(5, 3, stride, (1, left, 0, right), 5)], "scale", batch=2
        ).check()


@pytest.mark.parametrize("ending", range(len(ENDINGS)))
def test_batch_normalisation_in_blocks_of_every_height(ending, isa):
    """With 21 rows it takes a block of sixteen, one of four and a single row."""
    Case((18, 1, 7), [L.BatchNorm(), *(make() for make in ENDINGS[ending])], "conv").check()


def test_depthwise_maps_are_spaced_out_at_widths_that_would_thrash_the_cache(isa):
    layers = [L.Conv(256, 1), L.ReLU(), L.Conv(256, 3, pad=1, groups=256), L.Conv(4, 1)]
    check_prediction((3, 5, 8), *layers, batch=2)
    net = timlcy.Network([L.Input((3, 5, 8)), *layers], level=3, batch_size=1)
    (call,) = (c for c in net._session.plan.prediction.arena.entries if "depthwise" in c.kernel)
    assert call.operands["x"].spacing[2] == call.operands["y"].spacing[2] == 256 + 16


# Window, stride and the side of a tile.
TILES = [(3, 1, 4), (3, 1, 6), (3, 1, 8), (4, 1, 6), (5, 1, 6), (5, 1, 8)]
TILES += [(5, 2, 4), (6, 2, 8), (7, 2, 6), (7, 2, 8), (9, 2, 8), (11, 4, 6)]


@pytest.mark.parametrize(("window", "stride", "size"), TILES)
def test_winograd_tiles_that_overhang_the_map(window, stride, size, isa, force_tiles):
    force_tiles(size)
    side = size + 1 - -(-window // stride)
    for spare in range(min(side, 3)):
        pad = (window // 2, window // 2, (window - 1) // 2, (window - 1) // 2)
        shape = (9 if stride == 1 else 3, (2 * side - spare) * stride, (side + spare + 1) * stride)
        check_prediction(
            shape,
            L.Conv(17, window, stride, pad),
            residual=17 * (stride == 1 and spare != 1),
            ending=(spare + size // 2) % 4,
            batch=1 + spare % 2,
        )


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((9, 6, 7), lambda: L.Conv(10, 3, pad=1)),
        ((2, 11, 8), lambda: L.Conv(9, 7, 2, 3)),
        pytest.param((35, 8, 13), lambda: L.Conv(67, 3, pad=1), marks=pytest.mark.slow),
        pytest.param((16, 38, 41), lambda: L.Conv(18, 3, groups=2), marks=pytest.mark.slow),
        pytest.param((8, 7, 8), lambda: L.Conv(9, 5, pad=(1, 0, 2, 3)), marks=pytest.mark.slow),
        pytest.param((8, 9, 7), lambda: L.Conv(9, 4, pad=1), marks=pytest.mark.slow),
        pytest.param((3, 27, 31), lambda: L.Conv(17, 11, 4), marks=pytest.mark.slow),
        pytest.param((9, 5, 6), lambda: L.ConvTranspose(8, 6, 2, 2), marks=pytest.mark.slow),
    ],
)
def test_winograd_weight_gradients(shape, layer, isa, monkeypatch):
    monkeypatch.setattr(winograd, "candidates", lambda p, _: [6, 0] if winograd._sizes(p) else [0])
    monkeypatch.setattr(winograd, "gradient_pays", lambda p: bool(winograd._sizes(p)))
    Case(shape, [layer()], "scale", batch=2).check()


@pytest.mark.slow
@pytest.mark.parametrize("threads", [2, 5])
def test_training_gives_the_same_bits_on_any_number_of_threads(threads):
    def gradients(threads):
        layers = [L.Input((3, 90, 70)), L.Conv(48, 7, 2, 3), L.BatchNorm(), L.ReLU()]
        layers += [L.Conv(48, 3, pad=1), L.MaxPool(3, 2), L.Conv(48, 3, pad=1, groups=48)]
        layers += [L.Conv(160, 3, 2), L.Conv(160, 3), L.Conv(400, 1), L.GlobalAveragePool()]
        net = timlcy.Network(
            [*layers, L.Linear(3), L.SoftmaxCost()], batch_size=3, threads=threads, seed=0
        )
        trainer = timlcy.Trainer(net, timlcy.SGD(0.1, momentum=0.9))
        for _ in range(2):
            trainer.step(normal(3, 3, 90, 70), [0, 1, 2])
        return trainer.gradients

    np.testing.assert_equal(dict(gradients(threads)), dict(gradients(1)))


@pytest.mark.slow
def test_sums_over_large_plain_frames_do_not_drift():
    def run(side):
        layers = [L.Input((3, side, side)), L.Conv(3, 1), L.GlobalAveragePool(), L.SoftmaxCost()]
        net = timlcy.Network(layers, batch_size=1, threads=1, seed=0)
        trainer, x = timlcy.Trainer(net, timlcy.SGD(0)), np.full((1, 3, side, side), 0.7, "f4")
        return trainer.step(x, [0]), trainer.gradients["conv1.weight"]

    for large, exact in zip(run(1200), run(1)):
        assert_close(large, exact, 3e-5)
