"""Solvers, with the fillers, multipliers and losses of their nets."""

import math

import numpy as np
import pytest
from caffe_files import caffemodel, declare, layer, load, noise
from support import assert_close

import timlcy
from timlcy._formats import caffe
from timlcy._network import network_of
from timlcy._training.caffe_solver import read_solver

X, LABELS = noise(4, 3, 1, 1), np.array([0, 1, 1, 0])
DATA = layer("Data", "data_param { batch_size: 4 } include { phase: TRAIN }", "", "x label")
DATA += layer("Data", "data_param { batch_size: 9 } include { phase: TEST }", "", "x label")
LINEAR = layer(
    "InnerProduct",
    """param { lr_mult: 1 decay_mult: 3 } param { lr_mult: 2 decay_mult: 0 }
    inner_product_param { num_output: 2 weight_filler { type: "xavier" }
    bias_filler { value: 1 } }""",
    name="fc",
)
LOSS = layer("SoftmaxWithLoss", "", "y label", "loss")
NET = DATA + LINEAR + layer("Accuracy", "include { phase: TEST }", "y label", "accuracy") + LOSS
UNHEARD = layer("SoftmaxWithLoss", "propagate_down: [false, false]", "y label", "side")
AGE = layer("SoftmaxWithLoss", "", "y age", "side")
CENTRE = "phase: TEST transform_param { crop_size: 1 } data_param"
V1 = """
layers { type: DATA top: "x" top: "label" data_param { batch_size: 4 } }
layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "y"
         blobs_lr: 1 blobs_lr: 2 weight_decay: 3 weight_decay: 0
         inner_product_param { num_output: 2 } }
layers { type: SOFTMAX_LOSS bottom: "y" bottom: "label" }"""


def solver_of(folder, settings="", net=NET, input_shape=(3, 1, 1), **options):
    (folder / "train.prototxt").write_text(net)
    text = f"net: 'examples/toy/train.prototxt' base_lr: 0.5 max_iter: 10 display: 1 {settings}"
    (folder / "solver.prototxt").write_text(text)
    return read_solver(folder / "solver.prototxt", input_shape=input_shape, **options)


def trainer_of(solver):
    net = network_of(solver.model, level=1, batch_size=solver.batch_size, seed=0)
    return timlcy.Trainer(net, solver.optimizer)


def test_settings(tmp_path):
    solver = solver_of(tmp_path, "iter_size: 2 clip_gradients: 35 random_seed: 7")
    assert (solver.batch_size, solver.steps, solver.clip_norm, solver.seed) == (8, 10, 17.5, 7)
    assert caffe.is_solver(tmp_path / "solver.prototxt")
    assert not caffe.is_solver(tmp_path / "train.prototxt")
    assert not caffe.is_solver("lenet")


@pytest.mark.parametrize(
    ("policy", "factor"),
    [
        ("'fixed'", 1),
        ("'step' gamma: 0.1 stepsize: 3", 0.01),
        ("'multistep' gamma: 0.1 stepvalue: [2, 6, 7]", 0.01),
        ("'multistep' gamma: 0.1 stepvalue: [5, 5, 5]", 0.01),
        ("'multistep' gamma: 0.1 stepvalue: [8, 2]", 1),
        ("'exp' gamma: 0.5", 0.5**6),
        ("'inv' gamma: 0.5 power: 0.75", 4**-0.75),
        ("'poly' power: 2", 0.16),
        ("'sigmoid' gamma: -2 stepsize: 5", 1 / (1 + math.exp(2))),
    ],
)
def test_rate_at_step_six(tmp_path, policy, factor):
    assert solver_of(tmp_path, f"lr_policy: {policy}").optimizer.rate(6) == pytest.approx(
        factor / 2
    )


@pytest.mark.parametrize("net", [NET, V1], ids=["current", "V1"])
def test_steps_follow_caffes_rule(tmp_path, net):
    settings = "lr_policy: 'exp' gamma: 0.5 momentum: 0.9 weight_decay: 0.1"
    trainer = trainer_of(solver_of(tmp_path, settings, net))
    x, parameters = X.reshape(4, 3), trainer.net.parameters
    weight, bias = parameters["fc.weight"].astype(float), parameters["fc.bias"].astype(float)
    weight_history = bias_history = 0
    for rate in (0.5, 0.25, 0.125):
        scores = np.exp(x @ weight.T + bias)
        delta = (scores / scores.sum(1, keepdims=True) - np.eye(2)[LABELS]) / 4
        weight_history = 0.9 * weight_history + rate * (delta.T @ x + 3 * 0.1 * weight)
        bias_history = 0.9 * bias_history + 2 * rate * delta.sum(0)
        weight, bias = weight - weight_history, bias - bias_history
        trainer.step(X, LABELS)
    assert_close(parameters["fc.weight"], weight)
    assert_close(parameters["fc.bias"], bias)


def test_losses_are_weighted_and_other_tops_left_out(tmp_path):
    plain = trainer_of(solver_of(tmp_path)).step(X, LABELS)
    extra = layer("SoftmaxWithLoss", "loss_weight: 0.3", "y label", "side") + layer(
        "TanH", tops="t"
    )
    weighted = trainer_of(solver_of(tmp_path, net=NET + extra)).step(X, LABELS)
    assert weighted == pytest.approx(1.3 * plain)


def test_euclidean_loss_is_half_of_each_samples_squares(tmp_path):
    net = DATA + LINEAR + layer("EuclideanLoss", "", "y label", "loss")
    trainer, targets = trainer_of(solver_of(tmp_path, net=net)), noise(4, 2)
    y = X.reshape(4, 3) @ trainer.net.parameters["fc.weight"].T + 1
    assert trainer.step(X, targets) == pytest.approx(((y - targets) ** 2).sum() / 8, rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "labels", "factor"),
    [
        ("ignore_label: 255", [0, 255], 1),
        ("normalize: false", [0, 1], 2),
        ("normalization: NONE", [0, 1], 8),
    ],
)
def test_normalisations_of_the_loss(tmp_path, settings, labels, factor):
    zeros = layer(
        "Convolution", "convolution_param { num_output: 2 kernel_size: 1 weight_filler {} }"
    )
    net = DATA + zeros + layer("SoftmaxWithLoss", f"loss_param {{ {settings} }}", "y label", "loss")
    trainer = trainer_of(solver_of(tmp_path, net=net, input_shape=(3, 1, 2)))
    loss = trainer.step(noise(4, 3, 1, 2), np.tile(labels, (4, 1, 1)))
    assert loss == pytest.approx(factor * math.log(2), rel=1e-5)


def filled(folder, filler, kind="Convolution", size=3):
    settings = f"convolution_param {{ num_output: 32 kernel_size: {size} {filler} }}"
    net = load(folder, declare(1, 16, 4, 4) + layer(kind, settings))
    return network_of(net._model, level=3, batch_size=1, seed=0).parameters["y.weight"]


@pytest.mark.parametrize(
    ("filler", "mean", "deviation", "is_uniform"),
    [
        ("type: 'gaussian' mean: 1 std: 0.5", 1, 0.5, False),
        ("type: 'uniform' min: 1 max: 4", 2.5, 3 / 12**0.5, True),
        ("type: 'xavier'", 0, 1 / 12, True),
        ("type: 'xavier' variance_norm: AVERAGE", 0, 216**-0.5, True),
        ("type: 'msra' variance_norm: FAN_OUT", 0, 1 / 12, False),
    ],
)
def test_random_fillers(tmp_path, filler, mean, deviation, is_uniform):
    standard = (filled(tmp_path, f"weight_filler {{ {filler} }}") - mean) / deviation
    assert abs(standard.mean()) < 0.06
    assert standard.std() == pytest.approx(1, abs=0.04)
    assert (np.abs(standard).max() < 1.74) == is_uniform


@pytest.mark.parametrize("tent", [[0.25, 0.75, 0.75, 0.25], [0.5, 1, 0.5]])
def test_bilinear_filler(tmp_path, tent):
    weights = filled(tmp_path, "weight_filler { type: 'bilinear' }", "Deconvolution", len(tent))
    assert_close(weights, np.broadcast_to(np.outer(tent, tent), weights.shape))


def test_a_layer_without_a_filler_can_still_learn(tmp_path):
    assert filled(tmp_path, "").std() > 0.01


def test_fine_tuning_starts_renamed_layers_afresh(tmp_path, caplog):
    net = DATA + layer("Scale", tops="x", name="kept") + LINEAR + LOSS
    (path := tmp_path / "old.caffemodel").write_bytes(
        caffemodel({"kept": [[1, 2, 3]], "fc8": [[1]]})
    )
    parameters = trainer_of(solver_of(tmp_path, net=net, weights=path)).net.parameters
    assert "no weights for 'fc'" in caplog.text
    assert parameters["kept.weight"].tolist() == [1, 2, 3]
    assert parameters["fc.bias"].tolist() == [1, 1]
    with pytest.raises(timlcy.Error, match="no weights for 'fc'"):
        solver_of(tmp_path, weights=path)


def test_a_missing_mean_file_is_an_error_unless_the_caller_has_a_mean(tmp_path):
    net, missing = NET.replace("data_param", "transform_param { mean_file: 'gone' } data_param"), []
    with pytest.raises(timlcy.Error, match="gone"):
        solver_of(tmp_path, net=net)
    solver_of(tmp_path, net=net, on_missing_mean=missing.append)
    assert missing == ["gone"]


@pytest.mark.parametrize(
    ("settings", "net", "message"),
    [
        ("type: 'RMSProp' regularization_type: 'L1' warm: 1", NET, "warm, type RMSProp, reg.* L1"),
        ("lr_policy: 'plateau'", NET, "lr_policy plateau"),
        ("lr_policy: 'step' gamma: 0.1", NET, r"solver\.prototxt: stepsize is missing"),
        ("train_net: 'other'", NET, "exactly one of"),
        ("", DATA + LINEAR, "no loss"),
        ("", NET.replace("xavier", "orthogonal"), "filler 'orthogonal', in 'fc'"),
        ("", NET + layer("TanH", "loss_weight: 1", tops="t"), "loss_weight, in 't'"),
        ("", NET + layer("TanH", "propagate_down: false", tops="t"), "propagate_down, in 't'"),
        ("", NET + layer("EuclideanLoss", "", "y x", "back"), "a target, 'x'"),
        ("", NET + UNHEARD, "propagate_down, in 'side'"),
        ("", NET.replace('top: "label"', 'top: "label" top: "age"') + AGE, "other labels"),
        ("", NET.replace("data_param", CENTRE), "crop_size in phase TEST"),
    ],
    ids=range(12),
)
def test_refusals(tmp_path, settings, net, message):
    with pytest.raises(timlcy.Error, match=message):
        solver_of(tmp_path, settings, net, (3, 2, 2))
