"""Trainer.step and the optimisers, beside PyTorch where it is installed."""

import numpy as np
import pytest
from layer_check import assert_all_close, randomise
from reference_network import TorchTwin, Twin
from small_networks import LABELS, X, assert_identical, classifier, labeller, snapshot
from support import assert_close, normal

import timlcy
from timlcy import SGD, Adam, Trainer
from timlcy import layers as L
from timlcy.layers._layout import Transpose
from timlcy.schedules import Step

PIXEL_LABELS = np.random.default_rng(0).integers(0, 4, (7, 8, 10))


def follow_pytorch(net, optimizer, make_theirs, labels=LABELS, **options):
    """Four steps, of which one has a short batch."""
    twin = TorchTwin(randomise(net, np.random.default_rng(0)), options.get("freeze", ()))
    trainer, theirs = Trainer(net, optimizer, **options), make_theirs(twin.torch.optim, twin.learnt)
    cost = {} if net.ignore_label is None else {"ignore_index": net.ignore_label}
    if "class_weights" in options:
        cost["weight"] = twin.convert(np.array(options["class_weights"]))
    for step, count in enumerate([7, 7, 3, 7]):
        x = normal(count, *net.input_shape, seed=step)
        loss, _ = twin.backward(x, labels[:count], **cost)
        if "clip_norm" in options:
            twin.torch.nn.utils.clip_grad_norm_(twin.learnt, options["clip_norm"])
        theirs.step()
        assert_close(trainer.step(x, labels[:count]), loss, what=f"loss {step}")
        assert_all_close(net.parameters, twin.values(), f"after step {step},", 1e-5)


class TestBesidePyTorch:
    @pytest.mark.parametrize(("momentum", "decay"), [(0, 0), (0.9, 0), (0, 0.1), (0.9, 0.1)])
    def test_sgd(self, isa, momentum, decay):
        follow_pytorch(
            classifier(),
            SGD(0.05, momentum, decay),
            lambda optim, learnt: optim.SGD(learnt, 0.05, momentum, weight_decay=decay),
        )

    @pytest.mark.parametrize("settings", [(), (0.01, (0.5, 0.8), 1e-3, 0.1)])
    def test_adam(self, isa, settings):
        follow_pytorch(
            labeller(), Adam(*settings), lambda optim, p: optim.Adam(p, *settings), PIXEL_LABELS
        )

    @pytest.mark.parametrize(
        "options",
        [
            {"clip_norm": 0.1},
            {"clip_norm": 1e3},
            {"class_weights": [0.2, 1, 0, 3]},
            {"freeze": ["conv1"]},
            {"freeze": ["conv1", "batchnorm1"]},
            {"freeze": ["batchnorm1"]},
            {"freeze": ["linear1", "linear2"], "clip_norm": 0.1},
        ],
        ids=str,
    )
    def test_options(self, isa, options):
        follow_pytorch(classifier(), SGD(0.05, 0.9, 0.1), self.sgd, **options)

    @pytest.mark.parametrize("ignored", [2, 255, -1])
    @pytest.mark.parametrize("options", [{}, {"class_weights": [0.2, 1, 2, 3]}], ids=str)
    def test_an_ignored_label(self, isa, ignored, options):
        net, labels = labeller(), np.where(PIXEL_LABELS == 2, ignored, PIXEL_LABELS)
        net.ignore_label = ignored
        follow_pytorch(net, SGD(0.05, 0.9, 0.1), self.sgd, labels, **options)

    @staticmethod
    def sgd(optim, learnt):
        return optim.SGD(learnt, 0.05, 0.9, weight_decay=0.1)


@pytest.mark.arm
class TestUpdates:
    """The rules once more, from the trainer's own gradients, for machines without PyTorch."""

    def run(self, optimizer, **options):
        net = labeller()
        trainer = Trainer(net, optimizer, **options)
        for _ in range(3):
            before = net.parameters["conv1.weight"]
            trainer.step(X[:2], PIXEL_LABELS[:2])
            yield before, trainer.gradients["conv1.weight"], net.parameters["conv1.weight"]

    def test_sgd_with_a_schedule(self, isa):
        velocity = 0
        for step, (before, gradient, after) in enumerate(self.run(SGD(Step(1, 1, 0.5), 0.9, 0.1))):
            velocity = 0.9 * velocity + gradient + 0.1 * before
            assert_close(before - after, 0.5**step * velocity)

    def test_adam(self, isa):
        mean = square = 0
        for step, (before, gradient, after) in enumerate(self.run(Adam(0.1)), 1):
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            spread = np.sqrt(square / (1 - 0.999**step)) + 1e-8
            assert_close(before - after, 0.1 * mean / (1 - 0.9**step) / spread)

    def test_clipping_bounds_the_whole_update(self, isa):
        net = labeller()
        before = snapshot(net)
        Trainer(net, SGD(1), clip_norm=0.01).step(X, PIXEL_LABELS)
        squares = sum(((net.parameters[name] - before[name]) ** 2).sum() for name in before)
        assert_close(np.sqrt(squares), 0.01, 1e-3)

    def test_running_statistics(self, isa):
        net = timlcy.Network([L.Input((3, 8, 10)), L.BatchNorm(momentum=0.25), L.Linear(4)])
        x = 3 * X + 100  # A mean this far out breaks a variance taken from sums of squares.
        Trainer(net, SGD(0.1)).step(x, LABELS)
        channels = x.astype(np.float64).swapaxes(0, 1).reshape(3, -1)
        assert_close(net.parameters["batchnorm1.mean"], channels.mean(1) / 4)
        assert_close(net.parameters["batchnorm1.variance"], 0.75 + channels.var(1, ddof=1) / 4)

    def test_the_rate_and_count_of_steps(self):
        net, optimizer = classifier(), SGD(Step(0.1, 2))
        trainer = Trainer(net, optimizer)
        for _ in range(2):
            assert trainer.rate == 0.1
            trainer.step(X, LABELS)
        assert (trainer.steps, trainer.rate) == (2, pytest.approx(0.01))
        optimizer.rate, weights = 0, net.parameters["conv1.weight"]
        trainer.step(X, LABELS)
        np.testing.assert_array_equal(net.parameters["conv1.weight"], weights)

    def test_an_assignment_between_steps_is_trained_on(self):
        net = classifier()
        trainer = Trainer(net, SGD(0.1))
        trainer.step(X, LABELS)
        randomise(net, np.random.default_rng(0)).parameters["conv1.weight"] = normal(6, 3, 3, 3)
        expected = Twin(net).loss(X, LABELS)
        assert_close(trainer.step(X, LABELS), expected)
        assert_close(net.parameters["conv1.weight"], normal(6, 3, 3, 3), 0.05)

    def test_predicting_between_steps_changes_nothing(self):
        nets = [classifier(), classifier()]
        trainers = [Trainer(net, SGD(0.1, 0.9)) for net in nets]
        for _ in range(3):
            nets[0].predict(-X)
            assert trainers[0].step(X, LABELS) == trainers[1].step(X, LABELS)
        assert_identical(nets[0].parameters, nets[1].parameters)

    def test_a_second_trainer_goes_on_from_the_first(self):
        net = classifier()
        Trainer(net, SGD(0.1), freeze=["conv1"]).step(X, LABELS)
        expected = Twin(net).loss(X, LABELS)
        assert_close(Trainer(net, Adam()).step(X, LABELS), expected)


@pytest.mark.arm
class TestLoss:
    def test_it_is_a_float_from_before_the_update(self):
        net = classifier()
        expected, trainer = Twin(net).loss(X, LABELS), Trainer(net, SGD(0.1))
        losses = [trainer.step(X, LABELS) for _ in range(20)]
        assert type(losses[0]) is float
        assert_close(losses[0], expected)
        assert losses[-1] < losses[0] / 4

    @pytest.mark.parametrize(
        "end", [[], [L.Softmax()], [L.Softmax(log=True)], [L.Flatten()]], ids=str
    )
    def test_logits_and_probabilities_train_as_softmax_cost_does(self, end):
        results = []
        for last in (end, [L.SoftmaxCost()]):
            net = timlcy.Network([L.Input((3, 8, 10)), L.Linear(4), *last], seed=0)
            trainer = Trainer(net, SGD(0.1))
            results.append({"loss": np.array(trainer.step(X, LABELS)), **trainer.gradients})
        assert_all_close(*results, "the")

    def test_a_map_of_one_pixel_takes_plain_labels(self):
        net = timlcy.Network([L.Input((3, 8, 10)), L.Conv(4, (8, 10))])
        expected = Twin(net).loss(X, LABELS)
        assert_close(Trainer(net, SGD(0.1)).step(X, LABELS), expected)

    def test_a_confident_mistake_costs_its_whole_margin(self, isa):
        net = timlcy.Network([L.Input((3,)), L.Scale(), L.SoftmaxCost()])
        assert_close(Trainer(net, SGD(0.1)).step([[500, 0, -500]], [2]), 1000)

    def test_a_batch_with_only_ignored_labels_teaches_nothing(self):
        net = labeller()
        net.ignore_label, before = 255, snapshot(net)
        assert Trainer(net, SGD(0.1)).step(X, np.full((7, 8, 10), 255, np.uint8)) == 0
        assert_identical(net.parameters, before)

    def test_the_ignored_label_may_be_set_after_the_trainer_is_made(self):
        net = classifier()
        trainer = Trainer(net, SGD(0.1))
        expected = -np.log(Twin(net).maps(X, training=True)["softmaxcost1"][0, 0])
        net.ignore_label = 9
        assert_close(trainer.step(X, [0] + [9] * 6), expected)

    @pytest.mark.parametrize("dtype", ["u1", "i2", ">i4", "u8"])
    def test_labels_of_any_integer_type(self, dtype):
        losses = [
            Trainer(classifier(), SGD(0.1)).step(X, y) for y in (LABELS, LABELS.astype(dtype))
        ]
        assert losses[0] == losses[1]


class TestFreezing:
    def test_frozen_layers_keep_their_values_and_have_no_gradient(self):
        net = classifier(mean=[1, 2, 3])
        before, frozen = snapshot(net), ("input", "conv1", "batchnorm1", "linear2")
        trainer = Trainer(net, SGD(0.1, 0.9, 0.1), freeze=frozen)
        expected = Twin(net, frozen).loss(X, LABELS)
        assert_close(trainer.step(X, LABELS), expected)
        changed = {name for name in before if (net.parameters[name] != before[name]).any()}
        assert changed == set(trainer.gradients) == {"linear1.weight", "linear1.bias"}

    @pytest.mark.parametrize(
        ("freeze", "message"),
        [
            (["conv9"], "conv9"),
            (["conv1", "conv2"], "froz|freez|train"),
            ([["conv1"]], "no layer"),
            (None, "freeze"),
        ],
    )
    def test_a_wrong_choice_is_refused(self, freeze, message):
        with pytest.raises(timlcy.Error, match=message):
            Trainer(labeller(), SGD(0.1), freeze=freeze)


@pytest.mark.arm
class TestRandomness:
    def run(self, seed):
        layers = [L.Input((3, 8, 10), crop=6, mirror=True), L.Linear(9), L.Dropout(), L.Linear(4)]
        net = timlcy.Network(layers, seed=seed)
        net.copy_parameters_from(timlcy.Network(layers, seed=0))
        trainer = Trainer(net, SGD(0))
        return [trainer.step(X, LABELS) for _ in range(4)]

    def test_one_seed_fixes_a_run_and_each_step_draws_anew(self):
        assert self.run(1) == self.run(1)
        assert len({*self.run(1), *self.run(2)}) == 8

    def test_samples_and_layers_have_masks_of_their_own(self, isa):
        x = L.Scale()(L.Input((400,)))
        net = timlcy.Network(L.SquaredErrorCost()(L.Dropout()(x) + L.Dropout()(x)), seed=0)
        trainer = Trainer(net, SGD(0))
        trainer.step(np.ones((2, 400)), np.zeros((2, 400)))
        # Each sample gives 0, 2 or 4, and the gradient adds the squares of both.
        sums = np.round(trainer.gradients["scale1.bias"] * 400)
        assert set(sums) == {0, 4, 8, 16, 20, 32}

    @pytest.mark.parametrize("mirror", [False, True])
    def test_crops_reach_every_place(self, isa, mirror):
        image = normal(1, 2, 4, 6)
        layers = [L.Input((2, 4, 6), 1, 2, crop=(3, 4), mirror=mirror), L.Linear(1)]
        net = timlcy.Network([*layers, L.SquaredErrorCost()], batch_size=1, seed=0)
        crops = [(image[..., i : i + 3, j : j + 4] - 1) * 2 for i, j in np.ndindex(2, 3)]
        crops += [crop[..., ::-1] for crop in crops] * mirror
        trainer, seen = Trainer(net, SGD(0)), set()
        for _ in range(120):
            trainer.step(image, [[100]])
            taken = trainer.gradients["linear1.weight"][0] / trainer.gradients["linear1.bias"]
            (index,) = [i for i, crop in enumerate(crops) if abs(crop.ravel() - taken).max() < 1e-4]
            seen.add(index)
        assert len(seen) == len(crops)


class TestRefusals:
    @pytest.mark.parametrize("level", [2, 3])
    def test_training_needs_level_1(self, level):
        with pytest.raises(timlcy.Error, match=r"level.1"):
            Trainer(classifier(level=level), SGD(0.1))

    @pytest.mark.parametrize(
        ("x", "labels", "message"),
        [
            (X, LABELS + 1, "4"),
            (X, LABELS - 1, "-1"),
            (X, LABELS.astype(np.int64) + 2**32, "429496729"),
            (X, LABELS + 0.5, "integer|whole"),
            (X, LABELS[:6], "7"),
            (X, np.eye(4, dtype=int)[LABELS], r"\(7,\)"),
            (np.tile(X, (2, 1, 1, 1)), np.tile(LABELS, 2), "batch"),
            (X[:0], LABELS[:0], "sample|empty"),
            (X.transpose(0, 2, 3, 1), LABELS, "NHWC"),
        ],
        ids=["high", "low", "wide", "real", "few", "one-hot", "many", "none", "nhwc"],
    )
    def test_a_wrong_batch_changes_nothing(self, x, labels, message):
        net = classifier()
        trainer, before = Trainer(net, SGD(0.1)), snapshot(net)
        with pytest.raises(timlcy.Error, match=message):
            trainer.step(x, labels)
        assert trainer.steps == 0
        assert_identical(net.parameters, before)

    @pytest.mark.parametrize(
        "call",
        [
            lambda: SGD(-1),
            lambda: SGD("fast"),
            lambda: SGD(0.1, momentum=-1),
            lambda: SGD(0.1, weight_decay=-1),
            lambda: Adam(betas=(1, 0.9)),
            lambda: Trainer(classifier(), "sgd"),
            lambda: Trainer(classifier(), SGD(0.1)).step(X[:2], ([0, [1]],)),
            lambda: Trainer(classifier(), SGD(0.1), clip_norm=-1),
            lambda: Trainer(classifier(), SGD(0.1), class_weights=[1, 2]),
            lambda: Trainer(classifier(), SGD(lambda step: np.nan)).step(X, LABELS),
        ],
    )
    def test_a_bad_setting(self, call):
        with pytest.raises(timlcy.Error):
            call()

    @pytest.mark.parametrize("poison", [np.nan, np.inf])
    def test_a_loss_that_is_not_finite_stops_before_the_update(self, isa, poison):
        nets = [classifier(), classifier()]
        spoilt, clean = (Trainer(net, SGD(0.1, 0.9)) for net in nets)
        assert spoilt.step(X, LABELS) == clean.step(X, LABELS)
        x = X.copy()
        x[3, 1, 4, 4] = poison
        with pytest.raises(timlcy.Error, match="rate"):
            spoilt.step(x, LABELS)
        assert_identical(nets[0].parameters, nets[1].parameters)
        assert spoilt.step(X, LABELS) == clean.step(X, LABELS)
        assert_identical(nets[0].parameters, nets[1].parameters)

    def test_a_rate_far_too_high_leaves_finite_weights(self):
        net = timlcy.Network([L.Input((3, 8, 10)), L.Linear(4), L.SquaredErrorCost()], seed=0)
        trainer = Trainer(net, SGD(100))
        with pytest.raises(timlcy.Error, match="rate"):
            for _ in range(50):
                trainer.step(X, normal(7, 4))
        assert np.isfinite(net.parameters["linear1.weight"]).all()


def test_a_convolution_gives_channels_first_whatever_the_input():
    layers = [L.Input((8, 6, 3), channels_last=True), Transpose((0, 3, 1, 2)), L.Conv(4, 1)]
    net = timlcy.Network(layers, batch_size=2)
    net.parameters["conv1.weight"] = np.zeros((4, 3, 1, 1))
    loss = timlcy.Trainer(net, timlcy.SGD(0.1)).step(normal(2, 8, 6, 3), np.full((2, 8, 6), 3))
    assert loss == pytest.approx(np.log(4))
