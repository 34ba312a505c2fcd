"""Inputs, metadata, refusals and damage."""

import json
import os

import numpy as np
import pytest
from support import assert_close
from tflite_cases import MAP, conv, window
from tflite_files import INPUT_GRID, File, noise, serialised

import timlcy
from timlcy._data.images import recipes
from timlcy._network import network_of

pytestmark = pytest.mark.arm

IMAGE = (1, 4, 5, 3)
FRAME = np.random.default_rng(0).integers(0, 256, IMAGE[1:], np.uint8)


def classifier(dtype="float32", shape=IMAGE, **settings):
    f = File(shape, dtype, **settings)
    y = f.MEAN(conv(f, f.x, 4, 3), [1, 2])
    return f, f.SOFTMAX(y, beta=1)


def load(folder, f, outputs, **settings):
    return timlcy.load(f.save(folder, outputs), **settings)


def test_bytes_are_taken_in_any_type_and_nothing_else_is(tmp_path):
    f, y = classifier("int8")
    net, x = load(tmp_path, f, y), f.sample()
    np.testing.assert_equal(net.predict(x.astype(float)), net.predict(x))
    assert net.predict(x).dtype == np.float32
    with pytest.raises(timlcy.Error, match=r"got 0\.5.*scale is 0\.025.* zero point -7"):
        net.predict(np.full(IMAGE, 0.5))


@pytest.mark.parametrize("dtype, less", [("uint8", 0), ("int8", 128)])
def test_without_metadata_an_input_of_bytes_takes_the_pixels(dtype, less, tmp_path):
    net = load(tmp_path, *classifier(dtype))
    np.testing.assert_equal(net.preprocess(FRAME)[0], FRAME.astype(int) - less)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_the_metadata_normalises_pictures_and_not_arrays(dtype, tmp_path):
    f, y = classifier(dtype)
    plain = load(tmp_path, f, y)
    f.describe([120, 110, 100], [60], b"a\nb\nc\nd\n")
    expected = (FRAME - np.array([120, 110, 100])) / 60
    if dtype != "float32":  # uint8 takes the pixels, as in Google's runtimes.
        expected = FRAME if dtype == "uint8" else np.rint(expected / INPUT_GRID[0]) + INPUT_GRID[1]
    (tmp_path / "model.tflite").unlink()
    for name in "copy.timlcy", "copy.onnx":
        load(tmp_path, f, y).save(tmp_path / name)
    for name in "model.tflite", "copy.timlcy", "copy.onnx":
        net = timlcy.load(tmp_path / name)
        x = net.preprocess(FRAME)
        assert_close(x[0], expected, 1e-6 if dtype == "float32" else 0.01)
        np.testing.assert_equal(net.predict(x), plain.predict(x))
        assert net.classify(FRAME)[0][0][0] == "abcd"[net.predict(x).argmax()]


def test_a_normalisation_that_comes_back_to_the_pixels_gives_them_exactly(tmp_path):
    f, y = classifier("uint8", grid=(1 / 127.5, -1))
    f.describe([127.5], [127.5])
    np.testing.assert_equal(load(tmp_path, f, y).preprocess(FRAME)[0], FRAME)


def test_other_preprocessing_keeps_the_input_of_bytes(tmp_path):
    f, y = classifier("int8")
    net = load(tmp_path, f, y)
    model = recipes.with_preprocessing(net._model, mean=(100, 110, 120), std=50, bgr=True)
    other = network_of(model, level=3, batch_size=1)
    np.testing.assert_equal(other.predict(f.sample()), net.predict(f.sample()))
    steps = (FRAME - np.array([100, 110, 120]))[..., ::-1] / 50 / INPUT_GRID[0] + INPUT_GRID[1]
    assert np.abs(other.preprocess(FRAME)[0] - steps).max() <= 0.501
    np.testing.assert_equal(net.preprocess(FRAME)[0], FRAME.astype(int) - 128)


@pytest.mark.parametrize(
    "labels, names",
    [
        (b"a b\nb\nc\nd", ["a b", "b", "c", "d"]),
        ("\ufeffa\r\n\u00e9 \r\nc\r\nd\r\n\r\n".encode(), ["a", "\u00e9", "c", "d"]),
        (b"\n???\n???\nd\n", ["0", "???", "???", "d"]),
        (b"a\nb\n", None),
    ],
)
def test_labels_go_by_their_lines(labels, names, tmp_path, caplog):
    f, y = classifier()
    f.describe(labels=labels, output=1)
    assert load(tmp_path, f, [f.RELU(f.x), y]).classes == names
    assert ("has 4 classes, and its labels.txt lists 2" in caplog.text) == (names is None)


def test_the_one_label_of_a_mask_is_that_of_its_second_class(tmp_path):
    f = File(IMAGE)
    f.describe(labels=b"person")
    assert load(tmp_path, f, f.LOGISTIC(conv(f, f.x, 1, 3))).classes == ["background", "person"]


def test_whole_numbers_that_float32_may_not_hold_are_refused(tmp_path):
    f = File(IMAGE)
    with pytest.raises(timlcy.Error, match=r"SUM.*computes in int32"):
        load(tmp_path, f, f.SUM(f.CAST(f.x, to="int32"), [3], to="int32"))


def test_a_model_whose_labels_were_stripped_still_runs(tmp_path, caplog):
    f, y = classifier()
    f.describe(labels=b"a\nb\nc\nd")
    f.files.clear()
    assert load(tmp_path, f, y).classes is None
    assert "labels.txt, are missing" in caplog.text


@pytest.mark.parametrize("name, write", [("metadata.json", json.dumps), ("temp_meta.txt", repr)])
def test_ultralytics_metadata_makes_a_detector(name, write, tmp_path):
    f = File((1, 32, 32, 3))
    levels = [f.RESHAPE(conv(f, f.x, 6, 3, (1, 1), stride=(s, s)), [1, -1, 6]) for s in (8, 16, 32)]
    y = f.LOGISTIC(f.TRANSPOSE(f.CONCATENATION(*levels, axis=1), [0, 2, 1]))
    f.files[name] = write({"task": "detect", "stride": 32, "names": {0: "cat", 1: "dog"}})
    net = load(tmp_path, f, y)
    assert (net.task, net.classes) == ("boxes", ["cat", "dog"])
    frame = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    scores = net.predict(frame[None] / 255)[0, 4:]
    assert net.detect(frame)[0][0].score == pytest.approx(scores.max(), 1e-5)


def test_an_input_with_its_channels_first(tmp_path):
    f = File((1, 3, 6, 5))
    net = load(tmp_path, f, conv(f, f.TRANSPOSE(f.x, [0, 2, 3, 1]), 4, 3), std=255)
    assert net.preprocess(FRAME).shape == (1, 3, 6, 5)
    assert [type(layer).__name__ for layer in net.layers.values()] == ["Input", "Conv", "Transpose"]


def test_a_free_size_is_asked_for_and_a_fixed_one_can_be_replaced(tmp_path):
    f, y = classifier(shape=(1, 1, 1, 3), signature=(-1, -1, -1, 3))
    with pytest.raises(timlcy.Error, match=r"\(\?, \?, \?, 3\) leaves its size open.*input_shape"):
        load(tmp_path, f, y)
    x = noise(2, 8, 6, 3)
    expected = load(tmp_path, f, y, input_shape=(8, 6, 3)).predict(x)
    assert_close(load(tmp_path, *classifier(), input_shape=(8, 6, 3)).predict(x), expected)
    assert_close(load(tmp_path, *classifier(shape=(3, 8, 6, 3))).predict(x), expected)


def test_further_inputs_are_constants(tmp_path):
    f = File(IMAGE)
    f.inputs.insert(0, f.tensor((1, 3), "float32", name="gain"))
    y = f.MUL(f.x, f.inputs[0])
    with pytest.raises(timlcy.Error, match=r"several inputs.*--constant gain=1,1,1"):
        load(tmp_path, f, y)
    net = load(tmp_path, f, y, constants={"gain": [1, 2, 3]})
    assert_close(net.predict(f.sample()), f.sample() * [1, 2, 3])


def test_weights_may_follow_the_flatbuffer(tmp_path):
    f, y = classifier()
    expected = load(tmp_path, f, y).predict(f.sample())
    weights = f.buffers[1][0].tobytes()
    f.buffers[1] = {1: np.uint64(4097), 2: np.uint64(len(weights))}
    (path := tmp_path / "large.tflite").write_bytes(f.content(y).ljust(4097) + weights)
    assert_close(timlcy.load(path).predict(f.sample()), expected)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_weights_stay_in_the_file_which_may_be_replaced_but_not_overwritten(dtype, tmp_path):
    f = File((1, 3, 3, 130), dtype)
    path = f.save(tmp_path, f.CONV_2D(f.x, *f.weights(70, 3, 3, 130), **window()))
    content, expected = path.read_bytes(), timlcy.load(path).predict(f.sample())
    kept = timlcy.load(path)
    assert kept._model.store.resident <= 70 * 4
    path.unlink()
    path.write_bytes(content)
    spoilt = timlcy.load(path)
    path.write_bytes(content[:-2000] + bytes(4000))
    np.testing.assert_equal(kept.predict(f.sample()), expected)
    with pytest.raises(timlcy.Error, match="overwritten while"):
        spoilt.predict(f.sample())


def stateful(f):
    state = f.tensor((1, 6), "float32")
    f.tensors[state][5] = np.uint8(1)
    return f.ADD(f.x, state)


REFUSED = {
    "edgetpu-custom-op.*Edge TPU\n.*without _edgetpu": lambda f: getattr(f, "edgetpu-custom-op")(
        f.x
    ),
    "FlexErf.*Flex operator.*\n.*TFLITE_BUILTINS": lambda f: f.FlexErf(f.x),
    "UNIDIRECTIONAL_SEQUENCE_LSTM.*recurrent layer\n.*convolutional part": lambda f: (
        f.UNIDIRECTIONAL_SEQUENCE_LSTM(f.x)
    ),
    "WHILE.*loop": lambda f: f.WHILE(f.x),
    "ADD.*keeps a state": stateful,
    "Mine.*custom operator is not supported": lambda f: f.Mine(f.x),
    "CONV_2D.*fused activation, number 4": lambda f: conv(f, f.x, activation=4),
    "CONV_2D.*weight must be known": lambda f: f.CONV_2D(f.x, f.x, [0.0], **window()),
    "ADD.*bfloat16": lambda f: f.ADD(f.x, f.tensor((), "bfloat16", data=np.uint16([0]))),
    "(?s)CONV_3D.*UNIQUE": lambda f: f.UNIQUE(f.RELU(f.CONV_3D(f.x))),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_operator_and_the_way_out(message, tmp_path):
    f = File(MAP)
    with pytest.raises(timlcy.Error, match=message) as refusal:
        load(tmp_path, f, REFUSED[message](f))
    assert str(refusal.value).startswith(str(tmp_path / "model.tflite"))


@pytest.mark.parametrize("at_the_input", [True, False])
def test_int16_activations_are_refused(at_the_input, tmp_path):
    f = File(MAP, "int16" if at_the_input else "float32")
    y = f.QUANTIZE(f.x, to="int16")
    f.tensors[f.x if at_the_input else y][4] = {2: np.float32([0.1]), 3: np.int64([0])}
    with pytest.raises(timlcy.Error, match=r"(?s)int16 activations.*TFLITE_BUILTINS_INT8"):
        load(tmp_path, f, y)


def test_what_no_output_needs_is_ignored(tmp_path):
    f = File(MAP)
    f.Mine(f.x)
    assert_close(load(tmp_path, f, f.NEG(f.x)).predict(f.sample()), -f.sample())


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "lacks the mark TFL3"),
        (b"<!DOCTYPE html>", "lacks the mark TFL3"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\xff\xff\xff\x7fTFL3", "cut off or damaged"),
        (serialised({0: np.uint32(4)}, b"TFL3"), "schema version 4"),
        (serialised({0: np.uint32(3)}, b"TFL3"), "no subgraph 0"),
    ],
    ids=range(6),
)
def test_what_is_no_model_is_named(content, message, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(timlcy.Error, match=f"m.tflite.*{message}"):
        timlcy.load(path)


def test_a_file_that_is_cut_off_anywhere_is_refused(tmp_path):
    f, y = classifier("int8")
    size = (path := f.save(tmp_path, y)).stat().st_size
    for length in range(size - 8, 0, -23):
        os.truncate(path, length)
        with pytest.raises(timlcy.Error, match="download it again"):
            timlcy.load(path)
