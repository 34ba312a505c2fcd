"""Networks and data for the tests of contracts."""

import numpy as np
from support import normal

import timlcy
from timlcy import layers as L

X = normal(7, 3, 8, 10)
LABELS = np.arange(7) % 4


def classifier(*, mean=None, **options):
    layers = [
        L.Input((3, 8, 10), mean, 0.5),
        *(L.Conv(6, 3), L.BatchNorm(), L.ReLU(), L.MaxPool(2)),
        *(L.Linear(9), L.Tanh(), L.Linear(4), L.SoftmaxCost()),
    ]
    return timlcy.Network(layers, **{"batch_size": 7, "seed": 0, "threads": 1} | options)


def labeller(**options):
    layers = [L.Input((3, 8, 10)), L.Conv(6, 3, pad=1), L.Tanh(), L.Conv(4, 1), L.SoftmaxCost()]
    return timlcy.Network(layers, **{"batch_size": 7, "seed": 0, "threads": 1} | options)


def snapshot(net):
    return {name: values.copy() for name, values in net.parameters.items()}


def assert_identical(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], name)
