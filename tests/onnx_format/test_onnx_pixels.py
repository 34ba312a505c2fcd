"""How an ONNX file takes its pixels: by what it shows, or else by what the user must say."""

import numpy as np
import pytest
from onnx_support import File, noise

import timlcy

Image = pytest.importorskip("PIL.Image")
COLOUR = np.array([200, 100, 20])
FRAME = np.full((8, 8, 3), COLOUR, np.uint8)
MEAN, STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
BGR_MEAN = np.array([103.939, 116.779, 123.68])


def classifier(folder, stem=lambda f, x: x, dtype=np.float32, nhwc=False, **metadata):
    f = File((1, 8, 8, 3) if nhwc else (1, 3, 8, 8), dtype=dtype)
    x = stem(f, f.x)
    x = f.Transpose(x, perm=[0, 3, 1, 2]) if nhwc else x
    scores = f.Flatten(f.GlobalAveragePool(f.Relu(f.Conv(x, noise(2, 3, 3, 3)))))
    for key, value in metadata.items():
        f.model.metadata_props.add(key=key.encode(), value=str(value).encode())
    return f.save(folder, f.Softmax(rounded(f, scores, 0, 6)))


def rounded(f, x, low, high, symmetric=False):
    scale = np.float32(max(-low, high) / 127 if symmetric else (high - low) / 255)
    zero = np.int8(0 if symmetric else round(-low / scale) - 128)
    return f.DequantizeLinear(f.QuantizeLinear(x, scale, zero), scale, zero)


def taken(net):
    """The colour as the network's input has it."""
    (x,) = net.preprocess(FRAME)
    return x[0, 0] if x.shape[-1] == 3 else x[:, 0, 0]


def by_channel(values):
    return np.float32(values).reshape(1, 3, 1, 1)


def batch_norm(mean, deviation):
    statistics = (np.full(3, value, np.float32) for value in (2, 5, mean, deviation**2))
    return lambda f, x: f.BatchNormalization(x, *statistics)


def keras_resnet(f, x):
    """It turns RGB to BGR itself."""
    channels = f.Split(x, axis=3, outputs=3)
    return f.Add(f.Concat(*channels[::-1], axis=3), np.float32(-BGR_MEAN))


def keras_efficientnet(f, x):
    return f.Div(f.Sub(f.Mul(x, 1 / 255), np.float32(MEAN / 255)), np.float32(STD / 255))


@pytest.mark.parametrize(
    "stem, nhwc, expected",
    [
        (lambda f, x: f.Mul(x, 1 / 255), True, COLOUR),
        (lambda f, x: f.Sub(f.Div(x, 127.5), 1.0), False, COLOUR),
        (keras_efficientnet, True, COLOUR),
        (keras_resnet, True, COLOUR),
        (lambda f, x: f.Sub(x, by_channel(BGR_MEAN)), False, COLOUR[::-1]),
        (batch_norm(120, 60), False, COLOUR),
        (batch_norm(0.45, 0.25), False, COLOUR / 255),
        (lambda f, x: f.Sub(f.Mul(x, 2.0), 1.0), True, COLOUR / 255),
        (
            lambda f, x: f.Div(f.Sub(x, by_channel(MEAN / 255)), by_channel(STD / 255)),
            False,
            COLOUR / 255,
        ),
        (lambda f, x: f.Mul(x, 255.0), False, COLOUR / 255),
        (lambda f, x: rounded(f, x, 0, 1), False, COLOUR / 255),
        (lambda f, x: rounded(f, x, 0, 0.93), True, COLOUR / 255),
        (lambda f, x: rounded(f, x, 0, 255), False, COLOUR),
        (lambda f, x: rounded(f, x, -1, 1), False, COLOUR / 127.5 - 1),
        (lambda f, x: rounded(f, x, -2.118, 2.64), False, (COLOUR - MEAN) / STD),
        (lambda f, x: rounded(f, x, -123, 151), False, COLOUR[::-1] - [104, 117, 123]),
    ],
)
def test_the_start_of_the_graph_shows_the_scaling(tmp_path, stem, nhwc, expected):
    net = timlcy.load(classifier(tmp_path, stem, nhwc=nhwc))
    np.testing.assert_allclose(taken(net), expected, 1e-5)
    for name in ("saved.timlcy", "saved.onnx"):
        net.save(tmp_path / name)
        np.testing.assert_allclose(taken(timlcy.load(tmp_path / name)), expected, 1e-5)


@pytest.mark.parametrize("dtype, shift", [(np.uint8, 0), (np.int32, 0), (np.int8, 128)])
def test_an_input_of_integers_takes_the_pixels(tmp_path, dtype, shift):
    net = timlcy.load(classifier(tmp_path, lambda f, x: f.Cast(x, to=1), dtype))
    np.testing.assert_array_equal(taken(net), COLOUR - shift)


@pytest.mark.parametrize(
    "stem",
    [
        lambda f, x: x,
        batch_norm(0, 1),  # Many scalings give these statistics.
        lambda f, x: f.Mul(x, 0.017),  # The mean was subtracted outside.
        lambda f, x: rounded(f, x, -20, 7),
    ],
)
def test_pictures_are_refused_where_the_file_does_not_show_the_scaling(tmp_path, stem):
    net = timlcy.load(classifier(tmp_path, stem))
    assert net.predict(np.zeros((1, 3, 8, 8))).shape == (1, 2)
    net.save(tmp_path / "saved.timlcy")
    for unknown in (net, timlcy.load(tmp_path / "saved.timlcy", bgr=True, resize=8)):
        with pytest.raises(timlcy.Error, match=r"--preprocess tf.*--std 255.*--preprocess raw"):
            unknown.classify(FRAME)


@pytest.mark.parametrize("high, is_known", [(1, False), (2.64, True)])
def test_a_symmetric_range_does_not_tell_0_to_1_from_minus_1_to_1(tmp_path, high, is_known):
    f = File((1, 3, 8, 8))
    y = f.Conv(rounded(f, f.x, 0, high, symmetric=True), noise(2, 3, 8, 8))
    net = timlcy.load(f.save(tmp_path, rounded(f, y, 0, 9, symmetric=True)))
    assert net._model.scaling_basis == ("range" if is_known else "unknown")


def test_any_range_of_a_grey_image_runs_from_black_to_white(tmp_path):
    f = File((1, 1, 2, 2))
    net = timlcy.load(f.save(tmp_path, f.Conv(rounded(f, f.x, -0.424, 2.82), noise(2, 1, 2, 2))))
    grey = np.uint8([[0, 50], [200, 255]])
    np.testing.assert_allclose(net.preprocess(grey)[0, 0], (grey / 255 - 0.1307) / 0.3081, 0, 0.013)


def test_every_command_that_takes_pictures_refuses_and_raw_is_the_way_out(cli, tmp_path):
    model = classifier(tmp_path)
    for k in range(12):
        (tmp_path / "data" / "ab"[k % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(k).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "data" / "ab"[k % 2] / f"{k}.png")
    for line in (
        f"predict {model} data",
        f"evaluate {model} --data data",
        f"finetune {model} --data data --out new.timlcy",
        f"teach {model} --data data --out new.timlcy",
        f"train {model} --data data --out new.timlcy",
        f"quantize {model} new.timlcy --data data",
    ):
        cli(line, status=1)
        assert "--preprocess raw" in cli.err.splitlines()[-1] and not cli.out
    assert not (tmp_path / "new.timlcy").exists()
    assert len(cli(f"predict {model} data --preprocess raw --json")) == 12
    np.testing.assert_array_equal(taken(timlcy.load(model, preprocess="raw")), COLOUR)


def test_an_option_replaces_an_inferred_scaling_whole(tmp_path):
    path = classifier(tmp_path, lambda f, x: rounded(f, x, -123, 151))
    net = timlcy.load(path, std=255)
    np.testing.assert_array_equal(taken(net), COLOUR)
    assert net.layers["x"].scale == pytest.approx((1 / 255,)) and "x.mean" not in net.parameters


def test_arrays_of_floats_are_taken_as_they_are(tmp_path):
    x = noise(9, 3, 8, 8).clip(-1, 1)
    for stem in (lambda f, x: x, lambda f, x: rounded(f, x, -1, 1)):
        net = timlcy.load(classifier(tmp_path, stem))
        np.savez(tmp_path / "x.npz", images=x, labels=np.arange(9) % 2)
        result = net.evaluate(timlcy.open_data(tmp_path / "x.npz", hold_out=0).train)
        assert result.loss == pytest.approx(net.evaluate(x, np.arange(9) % 2).loss)


def test_the_standard_keys_for_images_are_heeded(tmp_path):
    keys = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    np.testing.assert_array_equal(taken(timlcy.load(classifier(tmp_path, **keys))), COLOUR[::-1])


def test_a_classifier_of_ultralytics_brings_its_names_and_scaling(tmp_path):
    notes = {"stride": 1, "names": {0: "dark", 1: "light"}}
    net = timlcy.load(classifier(tmp_path, task="classify", **notes))
    assert net.classes == ["dark", "light"]
    np.testing.assert_allclose(taken(net), COLOUR / 255, 1e-6)
    older = timlcy.load(classifier(tmp_path, **notes))  # From YOLOv5's own exporter.
    np.testing.assert_allclose(taken(older), (COLOUR - MEAN) / STD, 1e-5)


def test_load_names_the_classes_from_a_list_or_a_file(tmp_path):
    (tmp_path / "names.txt").write_text("cat\ndog\n")
    path = classifier(tmp_path)
    for classes in (("cat", "dog"), tmp_path / "names.txt", ["background", "cat", "dog"]):
        assert timlcy.load(path, classes=classes).classes == ["cat", "dog"]
    with pytest.raises(timlcy.Error, match="lists 3 classes, from 'a' to 'c', but the model has 2"):
        timlcy.load(path, classes=list("abc"))


def test_a_graph_that_is_tied_to_its_size_says_so(tmp_path):
    f = File((1, 3, 16, 16))
    path = f.save(tmp_path, f.Reshape(f.Conv(f.x, noise(4, 3, 8, 8), strides=[8, 8]), [1, 4, 4]))
    with pytest.raises(timlcy.Error, match=r"tied to the input size \(3, 16, 16\).*--input-shape"):
        timlcy.load(path, input_shape=(3, 32, 32))
