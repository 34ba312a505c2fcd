"""The planner by itself: offsets, the choice of a plan, fusion, bands and recomputation."""

import itertools
import random
from types import SimpleNamespace

import pytest

import timlcy
from timlcy import layers as L
from timlcy._planning.arena import Arena, Block, Forget, place_few, place_many
from timlcy._planning.bands import Bands
from timlcy._planning.plan import LimitTooLowError, choose, halvings
from timlcy._primitives.op import Call
from timlcy._primitives.views import LINE, Buffer


def lines(*counts):
    return [Buffer(count * LINE // 4) for count in counts]


def call(y, *xs, in_place=False):
    reads = {f"x{index}": x.view() for index, x in enumerate(xs)}
    return Call("toy", {"y": y.view()}, reads, {}, in_place=tuple(reads) * in_place)


def placed(timeline, buffers, outputs, samples=1):
    """The pool, and where each buffer first lies, in cache lines. The first buffer is the input."""
    arena = Arena(timeline, samples, buffers[:1], outputs)
    pool = arena.place()
    blocks = [next(binding[b] for binding in arena.bindings if b in binding) for b in buffers]
    return pool / LINE, [block.host.offset / LINE for block in blocks]


class TestArena:
    def test_a_chain_takes_turns_at_two_places(self):
        a, b, c, d = buffers = lines(1, 4, 2, 3)
        assert placed([call(b, a), call(c, b), call(d, c)], buffers, [d]) == (6, [4, 0, 4, 0])

    def test_a_skip_connection_stays_until_its_last_reader(self):
        a, b, c, d = buffers = lines(3, 2, 1, 4)
        assert placed([call(b, a), call(c, b), call(d, c, a)], buffers, [d]) == (8, [4, 0, 7, 0])

    def test_an_output_outlives_the_calls_after_it(self):
        a, b, c, d = buffers = lines(1, 4, 2, 3)
        timeline = [call(b, a), call(c, b), call(d, c)]
        assert placed(timeline, buffers, [b, d]) == (9, [4, 0, 7, 4])

    def test_only_the_last_reader_works_in_place(self):
        a, b, c = buffers = lines(2, 2, 2)
        timeline = [call(b, a, in_place=True), call(c, b, a, in_place=True)]
        pool, (first, second, third) = placed(timeline, buffers, [c])
        assert pool == 4 and first != second == third

    def test_bytes_never_take_the_place_of_floats(self):
        a, b = buffers = [Buffer(LINE), Buffer(LINE, "int8")]
        assert placed([call(b, a, in_place=True)], buffers, [b]) == (5, [0, 4])

    def test_sizes_count_samples_and_whole_lines(self):
        a, b = buffers = [Buffer(6), Buffer(17, per_sample=False)]
        assert placed([call(b, a)], buffers, [b], samples=8) == (5, [0, 3])

    def test_a_forgotten_buffer_is_free_until_it_is_made_again(self):
        a, b, c, d, e = lines(1, 4, 1, 4, 1)
        start, end = [call(b, a), call(c, b), call(d, c), call(e, d)], [call(c, b, e)]
        kept = Arena([*start, *end], 1, [a], [])
        remade = Arena([*start, Forget([b, c]), call(b, a), *end], 1, [a], [])
        assert [size // LINE for size in kept.live()[:-1]] == [5, 5, 9, 10, 6]
        assert [size // LINE for size in remade.live()[:-1]] == [5, 6, 6, 6, 6, 6]

    @pytest.mark.parametrize("seed", range(5))
    def test_every_read_finds_what_was_written(self, seed):
        dice = random.Random(seed)
        buffers = lines(*dice.choices([1, 2, 2, 2, 5], k=60))
        timeline = [
            call(y, *dice.choices(buffers[:index][-6:], k=2), in_place=dice.random() < 0.5)
            for index, y in enumerate(buffers[1:], 1)
        ]
        pool, offsets = placed(timeline, buffers, buffers[-1:])
        spans = {b: range(int(o), int(o) + b.nbytes() // LINE) for b, o in zip(buffers, offsets)}
        memory = dict.fromkeys(spans[buffers[0]], buffers[0])
        for step in timeline:
            assert all(memory[line] is x for x in step.reads for line in spans[x])
            memory |= dict.fromkeys(spans[step.writes[0]], step.writes[0])
        assert max(memory) + 1 == pool < sum(map(len, spans.values())) / 3


class TestChoice:
    """Each plan has these fixed bytes, and 10 for each worker."""

    def chosen(self, sizes, limit, reserved=0, threads=4):
        plans = [
            SimpleNamespace(size=n, total=lambda workers=2, n=n: n + 10 * workers, bookkeeping=0)
            for n in sizes
        ]
        plan = choose(lambda room: plans, limit, reserved, threads)
        return plan.size, plan.workers

    def test_the_first_that_fits_gets_as_many_workers_as_fit(self):
        assert self.chosen([500, 300, 100], None) == (500, 4)
        assert self.chosen([500, 300, 100], 335) == (300, 3)
        assert self.chosen([500, 300, 100], 335, reserved=100) == (100, 4)

    def test_the_count_of_threads_never_chooses_the_plan(self):
        assert {self.chosen([300, 100], 315, threads=n)[0] for n in (1, 2, 64)} == {100}

    def test_one_worker_is_the_last_resort(self):
        assert self.chosen([500, 100, 300], 115) == (100, 1)

    def test_a_refusal_names_the_least_of_all(self):
        with pytest.raises(LimitTooLowError) as caught:
            self.chosen([500, 100, 300], 116, reserved=7)
        assert caught.value.least == 117

    def test_a_batch_is_halved_down_to_one(self):
        assert halvings(13) == [13, 7, 4, 2, 1]


def kernels(arena):
    return [step.kernel.split(".")[0] for entry in arena.entries for step in entry.calls()]


def block(x):
    y = L.BatchNorm()(L.Conv(8, 1)(L.ReLU()(L.BatchNorm()(L.Conv(8, 1)(x)))))
    return L.ReLU()(y + x)


class TestFusion:
    def plan(self, outputs, level=3):
        return timlcy.Network(outputs, level=level, batch_size=2)._session.plan

    def stem(self):
        return L.Conv(8, 1)(L.Input((8, 6, 6)))

    def added_by(self, build, level=3):
        """The kernels that these layers add between a convolution and a pooling."""
        bare, whole = (
            kernels(self.plan(L.GlobalMaxPool()(layers(self.stem())), level).prediction.arena)
            for layers in (lambda x: x, build)
        )
        for kernel in bare:
            whole.remove(kernel)
        return whole

    def test_a_residual_block_is_its_two_convolutions(self):
        assert self.added_by(block) == ["conv", "conv"]

    def test_level_2_fuses_nothing(self):
        assert len(self.added_by(block, level=2)) >= 7

    def test_branches_write_into_their_concatenation(self):
        def branches(x):
            return L.Concat()(L.ReLU()(L.Conv(16, 1)(x)), L.Conv(16, 1)(x))

        assert self.added_by(branches) == ["conv", "conv"]

    def test_a_map_with_another_reader_is_not_clamped_for_one_of_them(self):
        assert self.added_by(lambda x: L.ReLU()(x) * x) == ["elementwise", "elementwise"]

    def test_frozen_layers_train_as_they_predict(self):
        def step(blocks):
            x = self.stem()
            for _ in range(blocks):
                x = block(x)
            net = timlcy.Network(L.Linear(3, name="head")(L.GlobalMaxPool()(x)), batch_size=2)
            timlcy.Trainer(net, timlcy.SGD(0.1), freeze=set(net.layers) - {"head"})
            return sorted(kernels(net._session.plan.training.arena))

        assert step(2) == sorted([*step(0), *["conv"] * 4])


def tower(depth, shape):
    pairs = ((L.Conv(8, 3, pad=1), L.Tanh()) for _ in range(depth))
    return [L.Input(shape), *itertools.chain(*pairs), L.GlobalAveragePool(), L.Linear(2)]


def test_a_plan_in_bands_does_not_grow_with_their_number():
    def sizes(rows):
        layers = [L.Input((1, rows, 16)), L.Conv(32, 3), L.Conv(32, 3), L.Conv(1, 1)]
        net = timlcy.Network(layers, level=3, batch_size=1)
        entries = net.clone(memory_limit=net._session.least_memory())._session.plan.prediction[0]
        assert any(isinstance(entry, Bands) for entry in entries.entries)
        return sum(len(entry.distinct_calls) for entry in entries.entries), len(kernels(entries))

    (kept, made), (kept_when_tall, made_when_tall) = sizes(64), sizes(256)
    assert kept_when_tall <= kept + 3 and made_when_tall > 3 * made


@pytest.mark.slow
def test_a_deep_trainer_keeps_about_the_root_of_its_maps():
    net = timlcy.Network(tower(400, (8, 32, 32)), batch_size=1, seed=0)
    timlcy.Trainer(net, timlcy.SGD(0.1))
    lean = net.clone(memory_limit=net._session.least_memory())
    timlcy.Trainer(lean, timlcy.SGD(0.1))
    one_map = 4 * 8 * 32 * 32
    assert net.memory.pool > 400 * one_map and lean.memory.pool < 2.5 * 400**0.5 * one_map


@pytest.mark.parametrize("seed", range(5))
def test_few_and_many_blocks_are_placed_alike(seed):
    pick = random.Random(seed).randint
    rows = [(pick(1, 8), pick(0, 40), pick(1, 12)) for _ in range(60)]
    offsets = []
    for place in (place_few, place_many):
        blocks = [Block(LINE * size, first, "") for size, first, _ in rows]
        for block, (*_, length) in zip(blocks, rows):
            block.last += length - 1
        place(blocks)
        offsets.append([block.offset for block in blocks])
    assert offsets[0] == offsets[1] and len(set(offsets[0])) > 5
