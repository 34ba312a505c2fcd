"""Quantised networks built by hand, and what they must give, in whole numbers."""

import math

import numpy as np
import numpy_reference

from timlcy import layers as L
from timlcy._model.graph import Graph
from timlcy._model.model import Model
from timlcy._network import network_of
from timlcy._primitives.quantization import Quantization
from timlcy._storage.narrow import Quantized
from timlcy._storage.sources import InMemory
from timlcy._storage.store import Store


def grid(scale, zero_point):
    return Quantization.checked(scale, zero_point)


def random_bytes(*shape, seed=0, low=-128, high=127):
    return np.random.default_rng([seed, *shape]).integers(low, high + 1, shape).astype(np.int8)


def bytes_of(real, quantization):
    steps = np.asarray(real, np.float64) / quantization.scale
    assert np.abs(steps - np.rint(steps)).max() < 1e-3, "the values are not on the grid"
    return np.rint(steps).astype(np.int64) + quantization.zero_point


class Int8Graph:
    """Its input is bytes. Each layer reads the one before, unless it names its inputs."""

    def __init__(self, shape, quantization):
        self.graph, self.store, layer = Graph(), Store(), L.Input(shape)
        layer._integers = "int8"
        self.graph.add(layer)
        self.graph.annotate("input", quantization)
        self.last = "input"

    def add(self, layer, quantization=None, *inputs):
        self.last = self.graph.add(layer, inputs or [self.last]).name
        self.graph.annotate(self.last, quantization)
        return self.last

    def add_filter(self, layer, quantization, integers, scales, zero_points=0, bias=None):
        name = self.add(layer)
        self.graph.annotate(
            name, quantization, "asymmetric" if np.any(zero_points) else "symmetric"
        )
        self.store[f"{name}.weight"] = Quantized(InMemory(integers, "int8"), scales, zero_points)
        if bias is not None:
            self.store[f"{name}.bias"] = np.float32(bias)
        return name

    def network(self, *outputs, **settings):
        self.graph.outputs = list(outputs or [self.last])
        model = Model(self.graph, self.store)
        model.fill_missing()
        return network_of(model, **{"level": 3, "batch_size": 2, "threads": 1} | settings)


def kernels_of(net):
    calls = [call for entry in net._session.plan.prediction.arena.entries for call in entry.calls()]
    return [f"{call.kernel} {call.detail}".strip() for call in calls]


def integer_sums(layer, x, zero_point, weights, weight_zero_points):
    """float64 holds them exactly."""
    centred = weights - np.float64(weight_zero_points).reshape(-1, *[1] * (weights.ndim - 1))
    compute = numpy_reference.LAYERS[type(layer).__name__]
    return compute(layer, {"weight": centred}, x - np.float64(zero_point)).astype(np.int64)


def requantized(sums, factors, zero_point, low=-128, high=127):
    """The rule in include/timlcy/int8_simd.h, with a real factor for each channel."""
    result = np.empty_like(sums)
    for channel, factor in enumerate(np.broadcast_to(factors, sums.shape[1]).tolist()):
        shift = 0 if factor < 0.5 else math.floor(math.log2(factor)) + 2
        multiplier = round(factor * 2 ** (31 - shift))
        shifted = (sums[:, channel] << shift).clip(-(2**31), 2**31 - 1)
        result[:, channel] = (shifted * multiplier + 2**30) >> 31
    return (result + zero_point).clip(low, high)
