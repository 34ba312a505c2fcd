"""Other people's Caffe models, against OpenCV's results."""

import gzip

import numpy as np
import pytest
from support import assert_close, real

import timlcy
from timlcy._formats import caffe
from timlcy._network import network_of
from timlcy._training.caffe_solver import read_solver

NAMES = ["lenet", "cifar10_quick_v1", "mtcnn_det1", "mtcnn_det2", "ultraface_slim"]


def load(name, **options):
    paths = real(f"caffe/{name}.prototxt"), real(f"caffe/{name}.caffemodel")
    return timlcy.load(*paths, input_shape=(3, 45, 67) if name == "mtcnn_det1" else None, **options)


def check(net, name):
    with np.load(real(f"expected/{name}.npz")) as expected:
        outputs = net.predict(expected["input"])
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        assert len(outputs) == len(expected) - 1
        for index, output in enumerate(outputs):
            assert_close(output, expected[f"output_{index}"], what=f"output {index}")


@pytest.mark.parametrize("level", [2, 3])
@pytest.mark.parametrize("name", NAMES)
def test_case(name, level):
    check(load(name, level=level), name)


@pytest.mark.parametrize("suffix", [".timlcy", ".onnx"])
@pytest.mark.parametrize("name", [*NAMES[:-1], pytest.param(NAMES[-1], marks=pytest.mark.slow)])
def test_round_trip(tmp_path, name, suffix):
    load(name).save(tmp_path / f"saved{suffix}")
    check(timlcy.load(tmp_path / f"saved{suffix}"), name)


def mnist(part):
    def values(name, header):
        content = gzip.decompress((real(f"data/mnist/{part}-{name}-ubyte.gz")).read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return values("images-idx3", 16).reshape(-1, 1, 28, 28), values("labels-idx1", 8)


def count_correct(net, x, labels):
    return int((net.predict(x).argmax(1) == labels).sum())


@pytest.mark.slow
def test_score_of_lenet():
    images, labels = mnist("t10k")
    assert abs(count_correct(load("lenet", batch_size=50), images / 256, labels) - 9914) <= 2


@pytest.mark.slow
def test_score_of_cifar10_quick():
    records = np.fromfile(real("data/cifar10/test_batch.bin"), np.uint8).reshape(1300, -1)
    mean = caffe.read_mean(real("caffe/cifar10_mean.binaryproto"))
    x = records[:, 1:].reshape(-1, 3, 32, 32) - mean
    assert abs(count_correct(load("cifar10_quick_v1", batch_size=20), x, records[:, 0]) - 944) <= 2


def test_a_train_test_net_takes_the_weights_that_it_made():
    paths = real("caffe/definitions/lenet_train_test.prototxt"), real("caffe/lenet.caffemodel")
    with np.load(real("expected/lenet.npz")) as expected:
        found = timlcy.load(*paths, input_shape=(1, 28, 28)).predict(expected["input"] * 256)
        assert_close(found, expected["output_0"])


@pytest.mark.parametrize(("name", "weights"), [("alexnet", 60_965_224), ("googlenet", 6_998_552)])
def test_a_definition_can_be_inspected(name, weights):
    graph = caffe.read(real(f"caffe/definitions/{name}_deploy.prototxt")).graph
    assert graph[graph.outputs[0]].shape == (1, 1000)
    assert sum(np.prod(need.shape) for need in graph.parameters.values()) == weights


@pytest.mark.slow
def test_lenets_solver_learns():
    real("caffe/definitions/lenet_train_test.prototxt")
    solver = read_solver(real("caffe/definitions/lenet_solver.prototxt"), input_shape=(1, 28, 28))
    assert (solver.batch_size, solver.steps) == (64, 10_000)
    net = network_of(solver.model, level=1, batch_size=64, seed=0)
    trainer, (images, labels) = timlcy.Trainer(net, solver.optimizer), mnist("train")
    for start in range(0, 6400, 64):
        trainer.step(images[start : start + 64], labels[start : start + 64])
    assert count_correct(net, images[-1000:], labels[-1000:]) > 880
