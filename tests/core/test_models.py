"""The built-in models and the schedules."""

import numpy as np
import pytest
from support import assert_close

import timlcy
from timlcy import models
from timlcy.schedules import Cosine, Inverse, Step


def network(name, shape, classes, **options):
    return timlcy.Network(models.build(name, shape, classes), seed=0, **options)


@pytest.mark.parametrize(
    ("name", "shape", "classes", "count"),
    [
        ("lenet", (1, 28, 28), 10, 431_080),
        ("cifar10_quick", (3, 32, 32), 10, 145_578),
        ("alexnet", (3, 227, 227), 1000, 60_965_224),
        ("alexnet", (3, 224, 224), 1000, 60_965_224),
        ("vgg16", (3, 224, 224), 1000, 138_357_544),
        ("squeezenet", (3, 227, 227), 1000, 1_235_496),
        ("mobilenet_v2", (3, 224, 224), 1000, 3_504_872),
        ("resnet18", (3, 224, 224), 1000, 11_689_512),
    ],
)
@pytest.mark.slow
def test_at_its_usual_size_each_has_the_published_count_of_weights(name, shape, classes, count):
    needs = network(name, shape, classes, level=3, batch_size=1)._model.graph.parameters
    assert sum(np.prod(need.shape) for need in needs.values() if need.trainable) == count


@pytest.mark.slow
@pytest.mark.parametrize("name", models.NAMES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 7, 15), (1, 28, 28), (3, 57, 131), (3, 480, 640)])
def test_each_adapts_to_the_size_and_classes(name, shape):
    net = network(name, shape, 7, level=3, batch_size=1)
    assert net.output_shapes == [(7, *shape[1:]) if name == "scene" else (7,)]


@pytest.mark.slow
@pytest.mark.parametrize("name", models.NAMES)
def test_each_learns_from_raw_pixels(name):
    net = network(name, (1, 8, 9), 2, batch_size=4)
    x = np.random.default_rng(0).integers(0, 100, (4, 1, 8, 9), np.uint8)
    x[1::2, :, :4] += 155
    labels = np.broadcast_to(np.arange(4) % 2, (*net.output_shapes[0][:0:-1], 4)).T
    trainer = timlcy.Trainer(net, timlcy.SGD(0.005), clip_norm=5)
    losses = [trainer.step(x, labels) for _ in range(16)]
    # Dropout makes single losses noisy.
    assert np.mean(losses[-4:]) < np.mean(losses[:4])


def test_scene_takes_other_sizes_once_built():
    net = network("scene", (3, 16, 24), 5, level=3).clone(input_shape=(3, 36, 20))
    assert net.output_shapes == [(5, 36, 20)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("resnet19", (3, 8, 8), 2), "resnet18"),
        (("lenet", (8, 8), 2), "channels"),
        (("lenet", (1, 8, 8), 0), "classes"),
    ],
)
def test_a_bad_request_is_refused(arguments, message):
    with pytest.raises(timlcy.Error, match=message):
        models.build(*arguments)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (Step(2, 2, 0.5), [2, 2, 1, 1, 0.5, 0.5]),
        (Inverse(6, 1, 1), [6, 3, 2, 1.5, 1.2, 1]),
        (Cosine(5, 3, 1), [5, 4, 2, 1, 1, 1]),
        (Step(3, 4, warmup=3), [1, 2, 3, 3, 0.3, 0.3]),
        (Cosine(4, 3, warmup=2), [2, 3, 1, 0, 0, 0]),
    ],
    ids=repr,
)
def test_a_schedules_rates(schedule, rates):
    assert_close([schedule(step) for step in range(6)], rates, 1e-12)


def test_equal_schedules_read_the_same():
    assert repr(Cosine(1, np.int32(5))) == "Cosine(rate=1.0, warmup=0, steps=5, final=0.0)"


@pytest.mark.parametrize(
    "make",
    [
        lambda: Step(-1, 1),
        lambda: Step(1, 0),
        lambda: Cosine(1, 0),
        lambda: Inverse(1, -1, 1),
        lambda: Step(1, 1, warmup=-1),
    ],
)
def test_a_bad_schedule_is_refused(make):
    with pytest.raises(timlcy.Error):
        make()
