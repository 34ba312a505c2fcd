"""Random and well-known networks, and results that do not depend on the thread count."""

from functools import cache

import numpy as np
import pytest
from layer_check import Case, assert_all_close, assert_outputs_close, draw_batch, randomise
from random_networks import random_case
from reference_network import TorchTwin
from small_networks import assert_identical
from support import assert_close, normal

import timlcy
from timlcy import layers as L
from timlcy import models

pytestmark = pytest.mark.arm

SEEDS = [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 2)) for seed in range(16)]
cached_case = cache(random_case)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network(isa, seed):
    cached_case(seed).check()


@pytest.mark.parametrize("seed", range(100, 110))
def test_a_random_network_follows_pytorch_for_three_steps(seed):
    net, random = random_case(seed).network(), np.random.default_rng(seed)
    twin = TorchTwin(net)
    theirs = twin.torch.optim.SGD(twin.learnt, 0.01, 0.9, weight_decay=0.01)
    trainer = timlcy.Trainer(net, timlcy.SGD(0.01, 0.9, 0.01))
    for step in range(3):
        x, labels = draw_batch(net, net.batch_size, random)
        loss, gradients = twin.backward(x, labels)
        theirs.step()
        assert_close(trainer.step(x, labels), loss, what=f"loss {step}")
        assert_all_close(trainer.gradients, gradients, f"step {step}, gradient of")
        assert_all_close(net.parameters, twin.values(), f"step {step},")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_a_deep_network_follows_pytorch_for_three_steps(name):
    """Among a million rectifiers, rounding switches a few.

    On MobileNetV2 that puts PyTorch's own float32 gradients 1% from its float64 ones, and 30% after
    three free steps. So each step starts from the same weights, and moves are judged as a whole.
    """
    net = timlcy.Network(models.build(name, (3, 96, 96), 10, scale=1), batch_size=2, seed=0)
    twin = TorchTwin(randomise(net, np.random.default_rng(0)))
    theirs = twin.torch.optim.SGD(twin.learnt, 1e-3, 0.9)
    trainer, start = timlcy.Trainer(net, timlcy.SGD(1e-3, 0.9)), twin.values()
    for step in range(3):
        x, labels = normal(2, 3, 96, 96, seed=step), np.array([step, 9])
        loss, _ = twin.backward(x, labels)
        theirs.step()
        assert_close(trainer.step(x, labels), loss, what=f"loss {step}")
        end = twin.values()
        moves = {key: np.linalg.norm(end[key] - start[key]) for key in end}
        floor = np.median(list(moves.values())) / 20
        for key in end:
            error = np.linalg.norm(net.parameters[key] - end[key])
            assert error < 0.03 * max(moves[key], floor), f"step {step}, {key}"
            net.parameters[key] = start[key] = end[key]
    assert_outputs_close(net.clone(level=3).predict(x), twin.predict(x))


def busy_layers(x):
    """Every family of kernels, each with enough work to be shared among threads."""
    x = L.ReLU()(L.BatchNorm()(L.Conv(32, 3, pad=1)(x)))
    x = L.MaxPool(3, 2, 1)(x + L.Conv(32, 3, pad=1)(x))
    x = L.Concat()(L.LRN()(x), L.PReLU()(L.Conv(32, 3, pad=1, groups=32)(x)))
    x = L.Dropout()(x * L.Sigmoid()(L.GlobalAveragePool()(x)))
    x = L.AveragePool(2)(L.Conv(24, 5, 2, 2)(L.Resize(scale=2, mode="bilinear")(L.Conv(16, 1)(x))))
    return L.SoftmaxCost()(L.Linear(300)(x)), L.SoftmaxCost()(L.ConvTranspose(5, 4, 4)(x))


@pytest.mark.slow
def test_the_thread_count_never_changes_a_bit(isa):
    case, x = Case((3, 48, 44), [busy_layers], batch=5), normal(5, 3, 48, 44)
    labels = np.arange(5), np.arange(5 * 48 * 44).reshape(5, 48, 44) % 5

    def results(threads):
        net = case.network(threads=threads)
        trainer = timlcy.Trainer(net, timlcy.Adam(), clip_norm=1)
        found = {f"loss {step}": trainer.step(x, labels) for step in range(2)}
        for level, batch_size in [(2, 5), (3, 5), (3, 1)]:
            outputs = net.clone(level=level, batch_size=batch_size).predict(x)
            found |= {f"{level} {batch_size} {index}": y for index, y in enumerate(outputs)}
        return found | dict(net.parameters)

    alone = results(1)
    for threads in (2, 5):
        assert_identical(results(threads), alone)
