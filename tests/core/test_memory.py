"""The memory report, the pool, and limits."""

import itertools
import random
import tracemalloc

import numpy as np
import pytest
from layer_check import assert_all_close, assert_outputs_close, draw_batch
from random_networks import random_case
from small_networks import classifier
from support import assert_close, normal

import timlcy
from timlcy import SGD, Adam, Trainer, models
from timlcy import layers as L

pytestmark = pytest.mark.arm

MIB = 2**20


def tower(depth=6, side=32, **options):
    """Each map takes 16 * side * side * 4 bytes a sample."""
    layers = [layer for _ in range(depth) for layer in (L.Conv(16, 1), L.ReLU())]
    head = [L.GlobalAveragePool(), L.Linear(4), L.SoftmaxCost()]
    return timlcy.Network([L.Input((16, side, side)), *layers, *head], seed=0, threads=1, **options)


def assert_no_overlap(net):
    plan = net._session.plan
    blocks = (plan.training or plan.prediction).arena.blocks
    assert all(0 <= block.offset <= net.memory.pool - block.size for block in blocks)
    for a, b in itertools.combinations(blocks, 2):
        share_bytes = max(a.offset, b.offset) < min(a.offset + a.size, b.offset + b.size)
        assert not (share_bytes and max(a.first, b.first) <= min(a.last, b.last))


class TestReport:
    @pytest.mark.parametrize("level", [1, 2, 3])
    def test_it_adds_up_and_lists_every_layer(self, level):
        net = classifier(level=level)
        memory = net.memory
        assert memory.total == memory.params + memory.pool + memory.scratch
        assert [layer.name for layer in memory.layers] == list(net.layers)
        assert all(name in str(memory) for name in net.layers)
        conv, size = memory.layers[1], 4 * 7 * 6 * 6 * 8
        assert (conv.forward, conv.backward) == (size, size if level == 1 else 0)
        assert conv.params >= 4 * (6 * 27 + 6)

    def test_level_2_holds_every_map_and_level_3_two(self):
        one_map = 4 * 16 * 32 * 32
        assert tower(level=2, batch_size=1).memory.pool >= 13 * one_map
        assert tower(level=3, batch_size=1).memory.pool <= 2 * one_map

    def test_mobilenet_reaches_the_bound_of_bytes_live_at_once(self):
        net = timlcy.Network(
            models.build("mobilenet_v2", (3, 224, 224), 1000), level=3, batch_size=1
        )
        # Its largest depthwise layer reads 96x112x112 and writes 96x56x56.
        assert net.memory.pool <= 1.03 * 4 * 96 * (112**2 + 56**2)

    def test_a_trainer_adds_gradients_and_its_optimisers_state(self):
        def params(optimizer):
            net = timlcy.Network([L.Input((256,)), L.Linear(256), L.SoftmaxCost()], batch_size=1)
            trainer = optimizer and Trainer(net, optimizer)
            return (trainer.net if trainer else net).memory.params / (4 * 256 * 257)

        copies = [params(optimizer) for optimizer in (None, SGD(0.1), SGD(0.1, 0.9), Adam())]
        assert copies[0] == pytest.approx(1, abs=0.1) and copies[1] >= 1.99
        assert np.diff(copies[1:]) == pytest.approx([1, 1], abs=0.05)

    def test_nothing_is_kept_below_the_first_trainable_layer(self):
        def pool(depth):
            net = tower(depth, batch_size=4)
            freeze = [name for name in net.layers if name.startswith("conv")]
            return Trainer(net, SGD(0.1), freeze=freeze).net.memory.pool

        assert pool(12) == pool(3)

    def test_a_warmed_up_step_allocates_no_buffers(self):
        net, x = tower(2, batch_size=4), normal(4, 16, 32, 32)
        trainer = Trainer(net, SGD(0.1, 0.9))

        def work():
            trainer.step(x, [0, 1, 2, 3])
            net.predict(x)

        work()
        work()
        tracemalloc.start()
        try:
            work()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < x[0].nbytes / 2


class TestLimits:
    @pytest.mark.parametrize(
        ("limit", "count"),
        [("64MiB", 64 * MIB), ("1.5 GB", 15 * 10**8), ("900kib", 921600), (10**7, 10**7)],
    )
    def test_bytes_or_text(self, limit, count):
        assert classifier(memory_limit=limit).memory_limit == count

    @pytest.mark.parametrize("level", [1, 2, 3])
    def test_one_that_cannot_be_met_gives_both_numbers(self, level):
        least = tower(level=level)._session.least_memory()
        assert tower(level=level, memory_limit=least).memory.total <= least
        with pytest.raises(timlcy.Error) as caught:
            tower(level=level, memory_limit=1234)
        assert isinstance(caught.value, MemoryError)
        message = str(caught.value).replace(",", "")
        assert "1234" in message and str(least) in message

    def test_a_trainer_that_does_not_fit_leaves_the_network_usable(self):
        layers, x = [L.Input((512,)), L.Linear(512)], normal(2, 512)
        net = timlcy.Network(layers, batch_size=2, memory_limit="2.5MiB")
        before = net.predict(x)
        with pytest.raises(MemoryError, match=r"2\.5"):
            Trainer(net, Adam())
        assert net.memory.total <= 2.5 * MIB
        np.testing.assert_array_equal(net.predict(x), before)

    def test_bands_go_below_whole_maps(self, isa):
        layers = [layer for _ in range(6) for layer in (L.Conv(16, 1), L.ReLU())]
        layers = [L.Input((16, 64, 64)), *layers, L.MaxPool(4), L.MaxPool(4), L.Linear(4)]
        free, x = timlcy.Network(layers, level=3, batch_size=1, seed=0), normal(2, 16, 64, 64)
        limit = x[0].nbytes * 7 // 4
        net = free.clone(memory_limit=limit)
        assert net.memory.total <= limit
        assert_close(net.predict(x), free.predict(x))

    def test_bands_do_not_paint_a_border_over_what_it_surrounds(self):
        layers = [L.Input((1, 40, 12)), L.Conv(32, 1), L.Pad(2, value=1.5), L.MaxPool(4)]
        free, x = timlcy.Network(layers, level=3, batch_size=1, seed=0), normal(1, 1, 40, 12)
        for limit in np.linspace(free._session.least_memory(), free.memory.total, 5):
            assert_close(free.clone(memory_limit=limit).predict(x), free.predict(x))

    @pytest.mark.slow
    def test_large_maps_and_batches_are_cut_to_fit_the_cache(self):
        layers = [L.Input((3, 320, 320)), L.Conv(64, 3, pad=1), L.ReLU(), L.Conv(64, 3, groups=64)]
        whole = timlcy.Network([*layers, L.MaxPool(4)], level=2, batch_size=1, seed=0)
        x = normal(3, 3, 320, 320)
        alone, together = whole.clone(level=3), whole.clone(level=3, batch_size=3)
        assert alone.memory.pool < 4 * 64 * 320 * 320 / 2
        assert together._session.plan.at_once == 1
        for net in (alone, together):
            assert_close(net.predict(x), whole.predict(x))

    @pytest.mark.skipif(np.intp(0).itemsize > 4, reason="needs 32 bits")
    def test_a_plan_beyond_the_address_space(self):
        with pytest.raises(MemoryError, match=r"GiB.*GiB") as caught:
            tower(side=1024, level=2, batch_size=16).predict(np.zeros((1, 16, 1024, 1024), "u1"))
        assert isinstance(caught.value, timlcy.Error)


def limits(least, most, seed):
    assert least <= most
    return [least, random.Random(seed).randint(least, most), most - (least < most)]


SEEDS = [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 200)) for seed in range(200, 212)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("level", [1, 2, 3])
def test_any_limit_is_kept_and_predicts_the_same(seed, level):
    free = random_case(seed, sides=(12, 40), dropout=True).network(level)
    x = normal(free.batch_size + 1, *free.input_shape)
    expected = free.predict(x)
    assert_no_overlap(free)
    for limit in limits(free._session.least_memory(), free.memory.total, seed):
        net = free.clone(memory_limit=limit)
        assert_outputs_close(net.predict(x), expected, f"within {limit}, output")
        assert net.memory.total <= limit
        assert_no_overlap(net)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_limit_is_kept_and_trains_the_same(seed):
    start = random_case(seed, dropout=True).network(batch_size=4)
    x, labels = draw_batch(start, 4, np.random.default_rng(seed))

    def train(limit):
        net = start.clone(memory_limit=limit)
        trainer = Trainer(net, SGD(0.01, 0.9))
        losses = [trainer.step(x, labels)]
        values = {"gradient": dict(trainer.gradients), "parameter": dict(net.parameters)}
        losses.append(trainer.step(x, labels))
        net.predict(x)
        assert_no_overlap(net)
        return net.memory.total, losses, values

    most, expected_losses, expected = train(None)
    least = Trainer(start.clone(), SGD(0.01, 0.9)).net._session.least_memory()
    for limit in limits(least, most, seed):
        total, losses, values = train(limit)
        assert total <= limit
        assert_close(losses, expected_losses, what=f"within {limit}, losses")
        for kind in values:
            assert_all_close(values[kind], expected[kind], f"within {limit}, {kind}")
