"""A network from layers takes pictures on the scale of the arrays that it was trained on."""

import numpy as np
import pytest

import timlcy
from timlcy import layers as L
from timlcy._model.class_names import fitted

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 1, 6, 6), np.uint8)


def trained(x, **scaling):
    net = timlcy.Network([L.Input((1, 6, 6), **scaling), L.Linear(2), L.SoftmaxCost()], seed=0)
    timlcy.Trainer(net, timlcy.SGD(1e-6)).fit(x, [0, 1, 0, 1])
    return net


@pytest.mark.parametrize("x", [PIXELS, np.float32(PIXELS), np.float32(PIXELS / 255)])
def test_pictures_get_the_scale_of_the_training_arrays(tmp_path, x):
    trained(x).save(tmp_path / "net.timlcy")
    net = timlcy.load(tmp_path / "net.timlcy")
    np.testing.assert_allclose(net.preprocess(list(PIXELS[:, 0])), x, 1e-6)


def test_a_network_that_scales_pixels_itself_gets_them():
    net = trained(PIXELS / 255, scale=1 / 255)
    np.testing.assert_array_equal(net.preprocess(list(PIXELS[:, 0])), PIXELS)


def test_pictures_are_refused_after_training_on_normalised_arrays(tmp_path):
    net = trained((PIXELS - 120.0) / 60)
    with pytest.raises(timlcy.Error, match=r"trained on arrays.*--mean and --std"):
        net.classify(PIXELS[0, 0])
    net.save(tmp_path / "net.timlcy")
    told = timlcy.load(tmp_path / "net.timlcy", mean=120, std=60)
    [[(label, score), _]] = told.classify(PIXELS[0, 0])
    assert score == pytest.approx(net.predict((PIXELS[:1] - 120.0) / 60)[0, label], 1e-5)


@pytest.mark.parametrize(
    "names, count, first_class, expected",
    [
        ("??? a ??? b", 3, 0, "a ??? b"),
        ("??? a ??? b", 2, 0, "a b"),
        ("??? a ??? b", 4, 1, "??? a ??? b"),
        ("a b", 3, 1, "background a b"),
        ("__background__ a b", 2, 0, "a b"),
        ("a b", 3, 0, None),
        ("a b c", 2, 0, None),
    ],
)
def test_names_are_fitted_to_the_classes(names, count, first_class, expected):
    assert fitted(names.split(), count, first_class) == (expected and expected.split())
