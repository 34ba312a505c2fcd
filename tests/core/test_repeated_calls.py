"""A prediction of one sample like the last takes a shorter path, which must notice every change."""

import numpy as np
import pytest
from int8_graphs import Int8Graph, grid, random_bytes
from support import assert_close, normal

import timlcy
from timlcy import layers as L


@pytest.fixture
def net():
    layers = [L.Input((5,)), L.Linear(3, name="fc"), L.SoftmaxCost()]
    net = timlcy.Network(layers, batch_size=2, seed=0, threads=1)
    net.predict(normal(1, 5))
    return net


def expected(net, x):
    scores = np.exp(x @ net.parameters["fc.weight"].T + net.parameters["fc.bias"])
    return scores / scores.sum(1, keepdims=True)


def test_each_call_gives_a_new_array_for_its_own_input(net):
    inputs = [normal(count, 5, seed=seed) for seed, count in enumerate([1, 1, 3, 1])]
    for x, y in zip(inputs, [net.predict(x) for x in inputs]):
        assert_close(y, expected(net, x))


def test_new_weights_are_used(net):
    x = normal(1, 5)
    net.clone(share=True).parameters["fc.weight"] = normal(3, 5)
    assert_close(net.predict(x), expected(net, x))
    trainer = timlcy.Trainer(net, timlcy.SGD(0.5))
    for _ in range(2):
        trainer.step(normal(2, 5), [0, 1])
        assert_close(net.predict(x), expected(net, x))


def test_a_wrong_input_is_still_refused(net):
    for x in (normal(1, 1), normal(5), np.ones((1, 5), complex)):
        with pytest.raises(timlcy.Error):
            net.predict(x)


def test_real_numbers_for_an_input_of_bytes_are_checked_every_time():
    graph = Int8Graph((4,), grid(0.5, 0))
    graph.add(L.ReLU(), grid(0.5, 0))
    net, x = graph.network(), random_bytes(1, 4).astype(np.float32)
    net.predict(x)
    with pytest.raises(timlcy.Error, match="whole numbers"):
        net.predict(x + 0.5)
