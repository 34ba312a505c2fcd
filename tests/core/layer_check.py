"""The one check of every layer: values at each level, gradients, and the update."""

from functools import cached_property

import numpy as np
import pytest
from support import assert_close
from twins import TorchTwin, Twin, as_tuple, kind

import timlcy
from timlcy import layers as L

# What stands before the layers under test. Its gradients show whether theirs reach their input.
# After a convolution a map has its channels last, and what follows may be fused into it.
FRONTS = {
    "input": lambda x: x,
    "scale": lambda x: L.Scale()(x),
    "conv": lambda x: (L.Conv(x.shape[0], 1) if len(x.shape) == 3 else L.Scale())(x),
}
RATE = 0.05


def chain(x, *layers):
    for layer in layers:
        x = layer(x)
    return x


def randomise(net, random):
    """Biases of 0 and scales of 1 would hide mistakes."""
    for name, values in list(net.parameters.items()):
        if values.min() == values.max():
            net.parameters[name] = values + random.uniform(-0.5, 0.5, values.shape)
    return net


def draw_inputs(net, count, random):
    return random.standard_normal((count, *net.input_shape), np.float32)


def draw_batch(net, count, random, freeze=()):
    """Inputs at which the network's gradient is well defined, and labels for each output."""
    twin = Twin(net, freeze)
    attempts = (draw_inputs(net, count, random) for _ in range(200))
    x = next(filter(twin.is_clear_of_kinks, attempts))
    labels = tuple(
        random.standard_normal(y.shape, np.float32)
        if kind(twin.graph[name]) == "SquaredErrorCost"
        else random.integers(0, y.shape[1], (len(y), *y.shape[2:]))
        for name, y in zip(twin.graph.outputs, twin.predict(x))
    )
    return x, labels if len(labels) > 1 else labels[0]


def assert_outputs_close(actual, expected, what="output"):
    assert len(as_tuple(actual)) == len(as_tuple(expected))
    for index, (got, wanted) in enumerate(zip(as_tuple(actual), as_tuple(expected))):
        assert_close(got, wanted, what=f"{what} [{index}]")


def assert_all_close(actual, expected, what, tolerance=1e-4):
    """Arrays by name. One that is zero but for rounding is judged on the scale of the others."""
    assert set(actual) == set(expected)
    floor = max(np.abs(values).max() for values in expected.values()) / 20
    for name in reversed(expected):
        assert_close(actual[name], expected[name], tolerance, what=f"{what} {name}", floor=floor)


class Case:
    """`layers` are layers, or functions of a tensor. Random targets give them a random delta."""

    def __init__(self, shape, layers, front="input", batch=3, seed=0):
        self.batch, self.seed = batch, seed
        start = shape if isinstance(shape, L.Input) else L.Input(shape)
        outputs = as_tuple(chain(FRONTS[front](start), *layers))
        costs = L.SoftmaxCost | L.SquaredErrorCost
        self.outputs = [
            y if isinstance(y._layer, costs) else L.SquaredErrorCost()(y) for y in outputs
        ]

    def network(self, level=1, **options):
        options = {"batch_size": self.batch, "threads": 1} | options
        net = timlcy.Network(self.outputs, level=level, seed=self.seed, **options)
        return randomise(net, np.random.default_rng(self.seed))

    @cached_property
    def twin(self):
        return Twin(self.network())

    @cached_property
    def data(self):
        return draw_batch(self.network(), self.batch, np.random.default_rng(self.seed + 1))

    @cached_property
    def slopes(self):
        """A random direction for each parameter, and the loss's slope that way.

        One wrong value among n moves the slope by about 1 / sqrt(n) of the gradient's norm.
        """
        random, slopes = np.random.default_rng(self.seed), {}
        for name in self.twin.trainable:
            direction = random.standard_normal(self.twin.parameters[name].shape)
            slopes[name] = direction, self.twin.slope(*self.data, name, direction)
        return slopes

    @cached_property
    def predictions(self):
        # One sample more than a batch leaves a short one.
        x = np.concatenate([self.data[0], -self.data[0][:1]])
        return x, self.twin.predict(x)

    def check_values(self):
        x, expected = self.predictions
        for level, batch_size in [(1, self.batch), (2, self.batch), (3, self.batch), (3, 1)]:
            net = self.network(level, batch_size=batch_size)
            assert_outputs_close(net.predict(x), expected, f"level {level}, batch {batch_size}")

    def check_training(self):
        net = self.network()
        trainer = timlcy.Trainer(net, timlcy.SGD(RATE))
        assert_close(trainer.step(*self.data), self.twin.loss(*self.data), what="loss")
        gradients = dict(trainer.gradients)
        assert set(gradients) == set(self.slopes)
        norms = {name: np.linalg.norm(values) for name, values in gradients.items()}
        for name, (direction, slope) in reversed(self.slopes.items()):
            assert np.isfinite(gradients[name]).all(), name
            floor = max(norms[name], max(norms.values()) / 20, 1e-3)
            assert_close(np.vdot(gradients[name], direction), slope, what=name, floor=floor)
            updated = self.twin.parameters[name] - RATE * gradients[name]
            assert_close(net.parameters[name], updated, 1e-6, what=f"updated {name}")
        x = self.data[0]
        assert_outputs_close(net.predict(x), Twin(net).predict(x), "after the update")

    def check_against_torch(self):
        net = self.network()
        twin = TorchTwin(net)
        x, labels = self.data
        try:
            expected = twin.predict(x)
        except NotImplementedError as lack:
            pytest.skip(str(lack))
        assert_outputs_close(net.predict(x), expected)
        loss, gradients = twin.backward(x, labels)
        trainer = timlcy.Trainer(net, timlcy.SGD(RATE))
        assert_close(trainer.step(x, labels), loss, what="loss")
        assert_all_close(trainer.gradients, gradients, "gradient of")
        for name, values in twin.values().items():
            if name not in twin.trainable:
                assert_close(net.parameters[name], values, what=name)
