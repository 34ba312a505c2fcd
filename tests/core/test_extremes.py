"""Huge, infinite and tiny values, in every lane of a vector."""

import numpy as np
import numpy_reference
import pytest
from support import assert_close

import timlcy
from timlcy import layers as L
from timlcy.layers._activation import Function

pytestmark = pytest.mark.arm

LARGE = [9.1, 17.4, 43.957226, 44.5, 87.4, 88.8, 104, 710, 1e10, 3e38, np.inf]
LANES = 35  # Two of the widest vectors, and a tail.


def predict(layer, x):
    x = np.asarray(x, np.float32)
    return timlcy.Network([L.Input(x.shape[1:]), layer], level=3).predict(x)


def in_each_lane(values, elsewhere):
    return np.concatenate([np.where(np.eye(LANES), value, elsewhere) for value in values])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("layer", "exact"), [(L.Tanh, np.tanh), (L.Sigmoid, numpy_reference.sigmoid)]
)
def test_saturating_functions(isa, sign, layer, exact):
    x = sign * in_each_lane(LARGE, 0.5)
    y = predict(layer(), x)
    assert_close(y, exact(x), 3e-7, floor=1)
    assert np.abs(y).max() <= 1


def test_tanh_is_exactly_one_where_a_well_known_kernel_gave_zero(isa):
    assert (predict(L.Tanh(), np.full((1, LANES), 43.957226)) == 1).all()


@pytest.mark.parametrize("shape", [(LANES,), (LANES, 1, 3)])
def test_softmax(isa, shape):
    def softmax(x):
        x = np.broadcast_to(x.reshape(len(x), LANES, *[1] * (len(shape) - 1)), (len(x), *shape))
        return predict(L.Softmax(), x).reshape(len(x), LANES, -1)[..., -1]

    winners = in_each_lane([1] * 5, 0)
    assert_close(softmax(in_each_lane(LARGE[-5:], 0)), winners, 1e-6)
    assert_close(softmax(-in_each_lane(LARGE[-5:], 0)), (1 - winners) / (LANES - 1), 1e-6)
    assert_close(softmax(in_each_lane([-3e38, 0, 3e38], -np.inf)), winners[: 3 * LANES], 1e-6)
    assert_close(softmax(in_each_lane([3e38], -3e38)), winners[:LANES], 1e-6)
    assert_close(softmax(np.full((1, LANES), -1e30)), np.full((1, LANES), 1 / LANES), 1e-6)


@pytest.mark.parametrize("name", ["silu", "gelu", "softplus", "hard_swish", "elu", "erf"])
def test_other_functions_of_large_numbers(isa, name):
    x = np.repeat([[sign * value] for value in LARGE[:-1] for sign in (1, -1)], LANES, 1)
    expected = numpy_reference.FUNCTIONS[name](x, 1, 1, 0)
    np.testing.assert_allclose(predict(Function(name, 1, 1), x), expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("tanh", np.geomspace(1e-20, 10, 500)),
        ("sigmoid", np.linspace(-80, 20, 500)),
        ("exp", np.linspace(-87, 88.5, 500)),
        ("log", np.geomspace(2e-38, 3e38, 500)),
        ("log", np.linspace(0.9, 1.1, 500)),
    ],
)
def test_small_results_are_as_exact_as_large_ones(isa, name, x):
    x = x.astype(np.float32)[None]
    expected = numpy_reference.FUNCTIONS[name](x.astype(np.float64), 0, 0, 0)
    np.testing.assert_allclose(predict(Function(name), x), expected, 1e-5)


@pytest.mark.parametrize("name", ["floor", "ceil", "round", "sign", "abs"])
def test_exact_functions(isa, name):
    x = np.array([0, 0.49999997, 0.5, 1, 1.5, 2.5, 8388607.5, 8388609, 3e9, 1e30, np.inf], "f")
    x = np.concatenate([x, -x])[None]
    np.testing.assert_array_equal(predict(Function(name), x), getattr(np, name)(x))


def test_the_ends_of_exp_and_log(isa):
    assert_close(
        predict(Function("exp"), [[-np.inf, -200, 0, 89, np.inf]]), [[0, 0, 1, np.inf, np.inf]]
    )
    assert_close(predict(Function("log"), [[0, 1, np.inf, -1]]), [[-np.inf, 0, np.inf, np.nan]])


@pytest.mark.parametrize(
    "layer", [L.ReLU, L.Tanh, L.Sigmoid, L.SiLU, L.LeakyReLU, L.HardSwish, L.Softmax]
)
def test_nan_is_not_hidden(isa, layer):
    assert np.isnan(predict(layer(), in_each_lane([np.nan], 1)).diagonal()).all()


def test_subnormal_weights_count_as_nothing(isa):
    net = timlcy.Network([L.Input((LANES,)), L.Linear(LANES)], level=3)
    net.parameters["linear1.weight"] = np.full((LANES, LANES), 1e-40)
    assert not net.predict(np.ones((2, LANES))).any()
