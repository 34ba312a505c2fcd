"""What an output means: training, `evaluate` and `classify` agree on it, and files keep it."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from layer_check import chain, randomise
from reference_network import Twin
from support import assert_close

import timlcy
from timlcy import layers as L
from timlcy.layers._activation import Function
from timlcy.layers._arithmetic import ArgMax, Arithmetic, Constant, Reduce
from timlcy.layers._layout import Reshape, Slice, Transpose

SIZE = (6, 4)
FRAMES = np.random.default_rng(0).integers(0, 256, (3, *SIZE, 3), np.uint8)


def network(ending, nhwc=False, **options):
    """`ending` takes a map of 4 channels, and gives the outputs."""
    x = L.Input((*SIZE, 3) if nhwc else (3, *SIZE), 128, 1 / 64, channels_last=nhwc)
    features = chain(Transpose((0, 3, 1, 2))(x) if nhwc else x, L.Conv(4, 3, pad=1), L.Tanh())
    net = timlcy.Network(ending(features), batch_size=3, seed=0, threads=1, **options)
    return randomise(net, np.random.default_rng(0))


def then(*layers):
    """Each is a layer, or a function of a tensor."""
    return lambda x: chain(x, *layers)


def to_nhwc():
    return Transpose((0, 2, 3, 1))


def total(x):
    return Reduce("sum", [1])(x)


def affine(scale, shift=0):
    return Function("affine", scale, shift)


def over_its_total(x):
    return Arithmetic("divide")(x, affine(1, 1e-9)(total(x)))


def times_inverse_total(x):
    return x * Function("power", 1, 0, -1)(total(x))


def less_the_largest(x):
    return Arithmetic("subtract")(x, Reduce("max", [1])(x))


def less_log_total(x):
    return Arithmetic("subtract")(x, chain(x, Function("exp"), total, Function("log")))


def softmax(x):
    return chain(x, L.Linear(5), L.Softmax())


def unit_length(x):
    return Arithmetic("divide")(x, chain(x * x, total, Function("power", 1, 0, 0.5)))


class Reading(NamedTuple):
    ending: object
    task: str
    scores: str
    axis: int | None = 1


EXP, HALF = Function("exp"), L.AveragePool(2)
SCORES = {
    "logits": Reading(L.Linear(5), "classes", "logits"),
    "normalised logits": Reading(
        then(L.Linear(5), L.BatchNorm(batch_statistics=False)), "classes", "logits"
    ),
    "clipped logits": Reading(then(L.Linear(5), L.Clip(-20, 20)), "classes", "logits"),
    "logits less the largest": Reading(then(L.Linear(5), less_the_largest), "classes", "logits"),
    "log softmax": Reading(then(L.Linear(5), L.Softmax(log=True)), "classes", "logits"),
    "log of softmax": Reading(then(softmax, Function("log")), "classes", "logits"),
    "exp of log softmax": Reading(
        then(L.Linear(5), L.Softmax(log=True), EXP), "classes", "softmax"
    ),
    "exp over its total": Reading(then(L.Linear(5), EXP, over_its_total), "classes", "softmax"),
    "exp times inverse": Reading(then(L.Linear(5), EXP, times_inverse_total), "classes", "softmax"),
    "exp less log total": Reading(then(L.Linear(5), less_log_total, EXP), "classes", "softmax"),
    "softmax normalised again": Reading(then(softmax, over_its_total), "classes", "softmax"),
    "clipped softmax": Reading(then(softmax, L.Clip(1e-7, 1)), "classes", "softmax"),
    "ensemble": Reading(lambda x: affine(0.5)(softmax(x) + softmax(x)), "classes", "softmax"),
    "averaged softmax": Reading(
        then(L.Conv(5, 1), L.Softmax(), L.GlobalAveragePool()), "classes", "softmax"
    ),
    "squeezenet": Reading(
        then(L.Conv(5, 1), affine(1, 9), L.ReLU(), L.GlobalAveragePool()), "classes", "logits"
    ),
    "one logit": Reading(L.Linear(1), "classes", "logits"),
    "one sigmoid, squeezed": Reading(
        then(L.Linear(1), L.Sigmoid(), Reshape((1,))), "classes", "sigmoid", None
    ),
    "a sigmoid and the rest": Reading(
        then(L.Linear(1), L.Sigmoid(), lambda p: L.Concat()(affine(-1, 1)(p), p)),
        *("classes", "softmax"),
    ),
    "sigmoids": Reading(then(L.Linear(5), L.Sigmoid()), "labels", "sigmoid"),
    "sigmoids spelt out": Reading(
        then(L.Linear(5), affine(-1), EXP, affine(1, 1), Function("power", 1, 0, -1)),
        *("labels", "sigmoid"),
    ),
    "averaged sigmoids": Reading(
        then(L.Conv(5, 1), L.Sigmoid(), L.GlobalAveragePool()), "labels", "sigmoid"
    ),
    "map": Reading(L.Conv(21, 1), "label_map", "logits"),
    "map after BatchNorm": Reading(
        then(L.Conv(5, 1), L.BatchNorm(batch_statistics=False)), "label_map", "logits"
    ),
    "map after ReLU": Reading(then(L.Conv(5, 1), affine(1, 9), L.ReLU()), "label_map", "logits"),
    "NHWC map of many classes": Reading(then(L.Conv(150, 1), to_nhwc()), "label_map", "logits", 3),
    "softmax over a table of pixels": Reading(
        then(L.Conv(5, 1), to_nhwc(), Reshape((-1, 5)), L.Softmax(), Reshape((1, *SIZE, 5))),
        *("label_map", "softmax", 3),
    ),
    "resized softmax": Reading(
        then(HALF, L.Conv(5, 1), L.Softmax(), L.Resize(SIZE, mode="bilinear")),
        *("label_map", "softmax"),
    ),
    "map of sigmoids": Reading(then(L.Conv(5, 1), L.Sigmoid()), "label_map", "sigmoid"),
    "resized mask": Reading(
        then(HALF, L.Conv(1, 1), L.Sigmoid(), L.Resize(SIZE, mode="bilinear")),
        *("label_map", "sigmoid"),
    ),
    "mask reshaped to NHWC": Reading(
        then(L.Conv(1, 1), L.Sigmoid(), Reshape((1, *SIZE, 1))), "label_map", "sigmoid", 3
    ),
    "squeezed mask": Reading(
        then(L.Conv(1, 1), L.Sigmoid(), Reshape((1, *SIZE))), "label_map", "sigmoid", None
    ),
}
VALUES = {
    "embedding": then(L.Linear(8), unit_length),
    "rectified features": then(L.Linear(8), L.ReLU()),
    "pooled map of features": then(L.Conv(8, 1), L.ReLU(), L.MaxPool(2)),
    "regression": then(L.Linear(5), L.SquaredErrorCost()),
    "percentages": then(softmax, affine(100)),
    "expected class": then(softmax, L.Linear(1)),
    "two softmaxes in a row": lambda x: L.Concat()(softmax(x), softmax(x)),
    "denoiser": L.Conv(3, 3, pad=1),
    "bounded denoiser": then(L.Conv(3, 1), L.Sigmoid()),
    "depth": L.Conv(1, 1),
    "softmax over places": then(L.Conv(1, 1), L.Flatten(), L.Softmax(), Reshape((1, 1, *SIZE))),
    "grids": lambda x: [L.Conv(6, 1)(x), L.Conv(6, 1)(HALF(x))],
    "scores and boxes of anchors": lambda x: [
        chain(x, L.Conv(2, 1), to_nhwc(), Reshape((1, -1, 2)), L.Softmax(2)),
        chain(x, L.Conv(4, 1), to_nhwc(), Reshape((1, -1, 4))),
    ],
}


def probabilities(y, reading):
    """Of each class, on the last axis."""
    y = y[..., None] if reading.axis is None else np.moveaxis(y, reading.axis, -1)
    if reading.scores == "logits":
        y = 1 / (1 + np.exp(-y)) if y.shape[-1] == 1 else np.exp(y) / np.exp(y).sum(-1)[..., None]
    return np.concatenate([1 - y, y], -1) if y.shape[-1] == 1 else y


def loss_of(y, reading, labels, weights=None):
    p = probabilities(y, reading)
    truth = labels[..., None] == np.arange(p.shape[-1])
    terms = -np.log(p[truth]).reshape(labels.shape)
    if reading.scores == "sigmoid" and p.shape[-1] > 2:
        terms = -np.log(np.where(truth, p, 1 - p)).mean(-1)
    return np.average(terms, weights=None if weights is None else weights[labels])


def assert_gradients(net, x, loss, gradients):
    """`loss` is a function of the output, which a twin works out in float64."""
    twin, random = Twin(net), np.random.default_rng(0)
    twin.loss = lambda x, _: loss(twin.predict(x)[0])
    assert set(gradients) == set(twin.trainable)
    floor = max(map(np.linalg.norm, gradients.values())) / 20
    for name, gradient in gradients.items():
        direction = random.standard_normal(gradient.shape)
        found, slope = np.vdot(gradient, direction), twin.slope(x, None, name, direction)
        assert_close(found, slope, what=name, floor=max(floor, np.linalg.norm(gradient)))


@pytest.mark.slow
@pytest.mark.parametrize("nhwc", [False, True])
@pytest.mark.parametrize("name", SCORES)
def test_all_agree_on_the_axis_and_on_what_are_probabilities(name, nhwc):
    reading = SCORES[name]
    net = network(reading.ending, nhwc)
    x = net.preprocess(FRAMES)
    (y,) = Twin(net).predict(x)
    p, random = probabilities(y, reading), np.random.default_rng(0)
    labels = random.integers(p.shape[-1], size=p.shape[:-1]).reshape(3, -1)
    p = p.reshape(*labels.shape, -1)
    given = labels.reshape(3, *(SIZE if reading.task == "label_map" else ()))
    whole = labels.reshape(probabilities(y, reading).shape[:-1])

    assert net.task == reading.task
    result = net.evaluate(x, given)
    assert result.accuracy == (p.argmax(-1) == labels).mean()
    assert_close(result.loss, loss_of(y, reading, whole), what="evaluate's loss")
    if reading.task != "label_map":
        found = [[dict(best)[k] for k in range(p.shape[-1])] for best in net.classify(FRAMES)]
        assert_close(found, p[:, 0], what="classify")
    for weights in (None, random.uniform(0.5, 2, p.shape[-1])):
        trainer = timlcy.Trainer(net, timlcy.SGD(0), class_weights=weights)
        assert_close(trainer.step(x, given), loss_of(y, reading, whole, weights), what="the loss")
        assert_gradients(net, x, lambda y: loss_of(y, reading, whole, weights), trainer.gradients)  # noqa: B023


@pytest.mark.parametrize(
    "name", ["sigmoids", "averaged sigmoids", "resized mask", "map of sigmoids"]
)
def test_sigmoids_take_a_mark_for_each_class(name, isa):
    net = network(SCORES[name].ending)
    x = net.preprocess(FRAMES)
    marks = np.random.default_rng(0).random((3, *net.output_shapes[0]))

    def loss(p):
        return -np.mean(marks * np.log(p) + (1 - marks) * np.log(1 - p))

    (p,), trainer = Twin(net).predict(x), timlcy.Trainer(net, timlcy.SGD(0))
    result = net.evaluate(x, marks)
    assert_close([trainer.step(x, marks), result.loss], [loss(p)] * 2)
    assert result.accuracy == ((p > 0.5) == (marks > 0.5)).mean()
    assert_gradients(net, x, loss, trainer.gradients)
    with pytest.raises(timlcy.Error, match="from 0 to 1"):
        trainer.step(x, marks + 1)


def test_a_sure_sigmoid_that_is_wrong_costs_its_whole_margin(isa):
    net = timlcy.Network([L.Input((2,)), L.Scale(), L.Sigmoid()])
    trainer = timlcy.Trainer(net, timlcy.SGD(0))
    assert_close(trainer.step([[500, -300]], [[0, 1]]), 400)
    assert_close(trainer.gradients["scale1.bias"], [0.5, -0.5])


def test_probabilities_of_0_and_1_give_a_finite_gradient(isa):
    for squash in (L.Sigmoid(), L.Softmax()):
        net = timlcy.Network([L.Input((2, 1, 1)), L.Scale(), squash, L.Resize(scale=2)])
        trainer = timlcy.Trainer(net, timlcy.SGD(0))
        assert np.isfinite(trainer.step([[[[500]], [[-500]]]], np.ones((1, 2, 2), int)))
        assert np.isfinite(trainer.gradients["scale1.weight"]).all()


@pytest.mark.parametrize("nhwc", [False, True])
@pytest.mark.parametrize("name", VALUES)
def test_no_classes_are_invented(name, nhwc):
    net = network(VALUES[name], nhwc, level=3)
    assert net.task == "values"
    with pytest.raises(timlcy.Error, match=r"not scores of classes.*task="):
        net.classify(FRAMES)


@pytest.mark.parametrize(
    "ending",
    [
        then(L.Conv(5, 1), ArgMax(1, False)),
        then(L.Conv(5, 1), to_nhwc(), ArgMax(3, False), Reshape((1, *SIZE, 1))),
        then(HALF, L.Conv(5, 1), L.Softmax(), ArgMax(1, True), L.Resize(SIZE)),
        then(L.Conv(1, 1), lambda x: Arithmetic("greater")(x, Constant((1,))())),
    ],
)
def test_a_map_of_best_classes_is_scored_but_not_trained(ending):
    net = network(ending)
    x = net.preprocess(FRAMES)
    labels = net.predict(x).reshape(3, *SIZE)
    labels[0, 0] = labels[0, 0] == 0
    assert (net.task, net.evaluate(x, labels).accuracy) == ("label_map", 1 - 4 / labels.size)
    with pytest.raises(timlcy.Error, match="no gradient"):
        timlcy.Trainer(net, timlcy.SGD(0))


def test_a_softmax_beside_a_box_is_read_only_when_the_task_is_named(tmp_path):
    net = network(lambda x: [chain(x, L.Linear(9), L.Linear(4), L.Sigmoid()), softmax(x)])
    assert net.task == "values"
    net.save(tmp_path / "model.timlcy")
    named = timlcy.load(tmp_path / "model.timlcy", task="classes")
    assert len(named.classify(FRAMES, top=9)[0]) == 5


def with_its_features(x):
    features = L.Linear(9)(x)
    return [softmax(features), features]


def with_its_logits(x):
    logits = L.Linear(5)(x)
    return [logits, L.Softmax()(logits)]


def parts_of_one_layer(x):
    both = L.Linear(6)(x)
    return [L.Softmax()(Slice(1, 0, 2)(both)), Slice(1, 2, 6)(both)]


@pytest.mark.parametrize(
    "ending, task",
    [
        (with_its_features, "classes"),
        (with_its_logits, "classes"),
        (lambda x: [softmax(x), softmax(L.Conv(2, 1)(x))], "classes"),  # An auxiliary head.
        (lambda x: [softmax(x), softmax(x)], "values"),  # Two attributes.
        (lambda x: [softmax(x), chain(x, L.Conv(2, 1), L.Softmax())], "values"),
        (parts_of_one_layer, "values"),
        (then(L.Linear(136)), "values"),  # The landmarks of a face.
        (then(L.Linear(136), L.Softmax()), "classes"),
        (then(L.Linear(512)), "values"),  # An embedding.
        (then(HALF, L.Conv(17, 1)), "values"),  # Heat maps of joints.
        (then(HALF, L.Conv(17, 1), L.Sigmoid()), "values"),
    ],
)
def test_a_task_is_settled_only_where_it_says_all_that_the_outputs_do(ending, task):
    assert network(ending, level=3).task == task


def copies(net, folder):
    for suffix in ("timlcy", "onnx"):
        net.save(folder / f"model.{suffix}")
        yield timlcy.load(folder / f"model.{suffix}")
    yield pickle.loads(pickle.dumps(net))
    yield net.clone(level=3)


def readings(net):
    return net.task, [(o.task, o.scores, o.axis, o.basis) for o in net._model.outputs]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SCORES, *VALUES])
def test_files_keep_the_reading(name, tmp_path):
    net = network(SCORES[name].ending if name in SCORES else VALUES[name])
    assert [readings(copy) for copy in copies(net, tmp_path)] == [readings(net)] * 4


@pytest.mark.parametrize(
    "ending, task",
    [
        (L.Linear(5), "values"),
        (L.Linear(5), "labels"),
        (VALUES["embedding"], "classes"),
        (VALUES["denoiser"], "label_map"),
    ],
)
def test_the_users_word_is_taken_and_saved(ending, task, tmp_path):
    network(ending).save(tmp_path / "plain.timlcy")
    net = timlcy.load(tmp_path / "plain.timlcy", task=task, level=1, batch_size=3)
    assert [copy.task for copy in copies(net, tmp_path)] == [task] * 4
    x = net.preprocess(FRAMES)
    y, trainer = net.predict(x), timlcy.Trainer(net, timlcy.SGD(0))
    if task == "values":
        assert_close([trainer.step(x, 0 * y), net.evaluate(x, 0 * y).loss], [np.mean(y**2)] * 2)
    if task == "labels":
        assert_close(dict(net.classify(FRAMES)[0])[2], 1 / (1 + np.exp(-y[0, 2])))
        assert_close(trainer.step(x, 0 * y), np.logaddexp(0, y).mean())


@pytest.mark.parametrize(
    "task, message", [("label_map", "each pixel"), ("maps", "one of classes, labels")]
)
def test_a_task_that_cannot_be_is_refused(task, message, tmp_path):
    network(L.Linear(5)).save(tmp_path / "model.timlcy")
    with pytest.raises(timlcy.Error, match=message):
        timlcy.load(tmp_path / "model.timlcy", task=task)


def test_names_or_training_settle_a_guess(tmp_path):
    named, trained = (network(then(L.Linear(3), L.Tanh())) for _ in range(2))
    assert named.task == "values"
    named.classes = ["a", "b", "c"]
    timlcy.Trainer(trained, timlcy.SGD(0)).step(trained.preprocess(FRAMES), [0, 1, 2])
    for net in (named, trained):
        assert [copy.task for copy in copies(net, tmp_path)] == ["classes"] * 4


def test_the_users_word_outlasts_another_input_size(tmp_path):
    network(VALUES["depth"]).save(tmp_path / "model.timlcy")
    net = timlcy.load(tmp_path / "model.timlcy", task="label_map")
    assert net.clone(input_shape=(3, 9, 9)).task == "label_map"


@pytest.mark.parametrize("pieces", [7, 5 * 4, 5 * 24 * 2])
def test_scores_are_the_same_in_pieces_of_any_size(pieces, monkeypatch):
    net = network(then(L.Conv(6, 1), Slice(1, 1, None)))
    x, labels = net.preprocess(FRAMES), np.arange(3 * 24).reshape(3, *SIZE) % 5
    whole = net.evaluate(x, labels, top=2)
    monkeypatch.setattr("timlcy._tasks.scores._SCORES_AT_ONCE", pieces)
    result = net.evaluate(x, labels, top=2)
    assert (result.accuracy, result.loss) == (whole.accuracy, pytest.approx(whole.loss))
    assert result.confusion.tolist() == whole.confusion.tolist()
