"""The stand-in for tflite-runtime, used as people's scripts use that."""

import numpy as np
import pytest
from tflite_cases import MAP, conv, keras_flatten
from tflite_files import File, detector, noise, serialised
from tflite_support import assert_same, litert, run

import timlcy
from timlcy.tflite import Interpreter, OpResolverType, load_delegate


def classifier(dtype="uint8"):
    f = File(MAP, dtype, signature=(-1, *MAP[1:]))
    y = f.FULLY_CONNECTED(keras_flatten(f, f.x), *f.weights(5, 420))
    return f, f.content([y, f.ARG_MAX(f.x, 3, to="int64", extra={0: np.uint8(4)})])


@pytest.mark.parametrize("make", [classifier, lambda: classifier("float32"), detector])
def test_the_details_are_those_of_litert(make):
    f, content = make()
    content = content if isinstance(content, bytes) else f.content(content)
    ours, theirs = Interpreter(model_content=content), litert(content)
    for interpreter in ours, theirs:
        run(interpreter, f.sample())
    for method in "get_input_details", "get_output_details":
        for mine, its in zip(getattr(ours, method)(), getattr(theirs, method)(), strict=True):
            its["quantization_parameters"].pop("block_size", None)
            np.testing.assert_equal(mine, its)
            assert [type(mine[key]) for key in its] == [type(value) for value in its.values()]


def test_all_tensors_are_described_and_constants_can_be_read():
    f = File(MAP, "int8", signature=(-1, -1, -1, 6))
    content = f.content(f.RELU(conv(f, f.x, stride=(2, 2))))
    kernels = OpResolverType.BUILTIN_REF
    ours = Interpreter(None, content, experimental_op_resolver_type=kernels)
    theirs = litert(content)
    for interpreter in ours, theirs:
        interpreter.resize_tensor_input(0, (2, 12, 9, 6))
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
    found = ours.get_tensor_details()
    assert len(found) == len(f.tensors)
    for mine, its in zip(found, theirs.get_tensor_details()):
        its["quantization_parameters"].pop("block_size", None)
        np.testing.assert_equal(mine, its)
    for index in f.operators[0][1][1:].tolist():
        assert_same([ours.get_tensor(index)], [theirs.get_tensor(index)], 0)


def test_a_script_that_writes_its_input_in_place(tmp_path):
    f, content = classifier()
    (path := tmp_path / "m.tflite").write_bytes(content)
    interpreter = timlcy.tflite.Interpreter(str(path), num_threads=2)
    interpreter.allocate_tensors()
    _, height, width, _ = interpreter.get_input_details()[0]["shape"]
    output = interpreter.get_output_details()[0]
    view, kept = interpreter.tensor(output["index"]), []
    for seed in range(2):
        image = f.sample(seed)[0, :height, :width]
        interpreter.tensor(interpreter.get_input_details()[0]["index"])()[0][:, :] = image
        interpreter.invoke()
        kept.append(interpreter.get_tensor(output["index"]))
        np.testing.assert_equal(view(), kept[-1])
    scale, zero_point = output["quantization"]
    expected = timlcy.load(path).predict(np.concatenate([f.sample(0), f.sample(1)]))[0]
    np.testing.assert_allclose(
        scale * (np.concatenate(kept).astype(int) - zero_point), expected, 1e-6
    )


@pytest.mark.parametrize("shape", [(3, 7, 10, 6), (1, 12, 9, 6)])
@pytest.mark.parametrize("mixes", [False, True])
def test_resizing(shape, mixes):
    f = File(MAP, signature=(-1, -1, -1, 6))
    y = conv(f, f.x, stride=(2, 2))
    content, found = f.content(f.MEAN(y, [0]) if mixes else y), []
    for interpreter in Interpreter(model_content=content), litert(content):
        run(interpreter, f.sample())
        interpreter.resize_tensor_input(0, shape, strict=True)
        found.append(run(interpreter, noise(*shape)))
    assert_same(*found)


def test_a_waveform_has_no_batch_axis():
    f = File((1,), signature=(-1,))
    interpreter = Interpreter(model_content=f.content(f.MEAN(f.RESHAPE(f.x, [-1, 4]), [0])))
    interpreter.resize_tensor_input(0, [12])
    assert_same(run(interpreter, noise(12)), [noise(12).reshape(3, 4).mean(0)])


def test_further_inputs_may_change_between_runs():
    f = File(MAP, "int8")
    f.inputs.insert(0, f.tensor((1, 1, 1, 6), "int8", (0.01, 3), name="style"))
    content = f.content(f.MUL(f.x, f.inputs[0]))
    ours, theirs = Interpreter(model_content=content), litert(content)
    for seed in 0, 0, 1:
        inputs = f.sample(seed)[:, :1, :1], f.sample()
        assert_same(run(ours, *inputs), run(theirs, *inputs))


def test_a_signature_runs_by_names_on_any_batch():
    f = File(MAP, signature=(-1, *MAP[1:]))
    outputs = {"map": conv(f, f.x), "negative": f.NEG(f.x)}
    ends = [[{0: k, 1: np.uint32(v)} for k, v in e.items()] for e in ({"images": f.x}, outputs)]
    root = f.root(list(outputs.values())) | {7: [{0: ends[0], 1: ends[1], 2: "serving_default"}]}
    ours, theirs = Interpreter(None, content := serialised(root, b"TFL3")), litert(content)
    assert ours.get_signature_list() == theirs.get_signature_list()
    x = noise(2, *MAP[1:])
    found, expected = (each.get_signature_runner()(images=x) for each in (ours, theirs))
    assert_same([found[name] for name in outputs], [expected[name] for name in outputs])
    assert ours.get_signature_runner().get_output_details()["map"]["shape"][0] == 2
    with pytest.raises(ValueError, match="serving_default"):
        ours.get_signature_runner("train")


def test_mistakes_raise_what_scripts_expect():
    f, content = classifier()
    interpreter = Interpreter(model_content=content)
    with pytest.raises(RuntimeError, match="allocate_tensors"):
        interpreter.invoke()
    interpreter.allocate_tensors()
    mistakes = {
        "takes uint8 of shape .* got float32": lambda: interpreter.set_tensor(0, noise(*MAP)),
        r"got uint8 of shape \(7, 10, 6\)": lambda: interpreter.set_tensor(0, f.sample()[0]),
        "none of the model's inputs and outputs": lambda: interpreter.get_tensor(
            f.operators[0][2][0]
        ),
        "experimental_preserve_all_tensors": lambda: Interpreter(
            None, content, experimental_preserve_all_tensors=True
        ),
        "cannot be": lambda: interpreter.resize_tensor_input(0, (1, 8, 10, 6), strict=True),
        "model_path": Interpreter,
        "delegate libedgetpu.so.1": lambda: load_delegate("libedgetpu.so.1"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ValueError, match=message) as caught:
            mistake()
        assert isinstance(caught.value, timlcy.Error)
