"""The stand-in for ONNX Runtime, beside the real one."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_support import File, noise
from support import assert_close, real
from test_onnx_suppression import X, head, listed, thresholded

import timlcy
from timlcy import onnxruntime as ort
from timlcy._formats.onnx import reader, schema


def sessions(model):
    """Ours and ONNX Runtime's, made by the same lines."""
    made = []
    for module in (ort, pytest.importorskip("onnxruntime")):
        options = module.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        made.append(module.InferenceSession(model, options, module.get_available_providers()[-1:]))
    return made


def assert_same(pair, feed, names=None, tolerance=1e-4):
    __tracebackhide__ = True
    found, expected = (session.run(names, feed) for session in pair)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, tolerance)
    return expected


def assert_described_alike(pair):
    for method in ("get_inputs", "get_outputs"):
        ours, theirs = ([(a.name, a.type, a.shape) for a in getattr(s, method)()] for s in pair)
        assert ours == theirs
    ours, theirs = (session.get_modelmeta() for session in pair)
    for name, value in dataclasses.asdict(ours).items():
        assert value == getattr(theirs, name)


def content(f, *outputs):
    f.finish(*outputs)
    return f.model.SerializeToString()


def convolved(shape, dtype=np.float32):
    f = File(shape, dtype=dtype)
    return f, f.Conv(f.Cast(f.x, to=1), noise(5, 3, 3, 3), strides=[2, 2])


@pytest.fixture
def imports(monkeypatch):
    calls, model = [], reader.OnnxFile.model
    monkeypatch.setattr(reader.OnnxFile, "model", lambda *a: calls.append(a[1:]) or model(*a))
    return calls


@pytest.mark.parametrize("batch", [1, 2, "n"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
def test_names_shapes_types_and_metadata(batch, dtype):
    f, y = convolved((batch, 3, 9, 8), dtype)
    f.model.doc_string, f.model.domain, f.graph.doc_string = b"doc", b"org.example", b"graph"
    f.model.metadata_props.add(key=b"names", value="{0: 'é'}".encode())
    if batch == 2:
        f.model.model_version = 7
    outputs = [y, f.ArgMax(y, axis=1), f.Greater(y, 0.0)]
    pair = sessions(content(f, *outputs))
    assert_described_alike(pair)
    x = np.abs(30 * noise(3 if batch == "n" else batch, 3, 9, 8)).astype(dtype)
    assert_same(pair, {"x": x})
    assert_same(pair, {"x": x}, outputs[:0:-1])


def test_a_free_size_is_planned_from_the_array(imports):
    pair = sessions(content(*convolved(("n", 3, "rows", "columns"))))
    assert not imports and pair[0].get_inputs()[0].shape == ["n", 3, "rows", "columns"]
    for shape in [(1, 3, 9, 8), (4, 3, 9, 8), (0, 3, 9, 8), (2, 3, 5, 12)]:
        assert_same(pair, {"x": noise(*shape)})
    assert len(imports) == 2


def test_a_graph_that_mixes_a_free_batch():
    f, y = convolved(("n", 3, 9, 8))
    pair = sessions(content(f, f.ReduceMean(y, axes=[0]), f.ReduceMax(y, keepdims=0), f.Shape(y)))
    for count in (3, 1, 2):
        assert_same(pair, {"x": noise(count, 3, 9, 8)})


def test_further_inputs_may_change(imports):
    f, y = convolved(("n", 3, 9, 8))
    f.input("style", ("n", 5, 1, 1)), f.input("gain", (1,))
    pair = sessions(content(f, f.Mul(f.Sigmoid(f.Add(y, "style")), "gain")))
    for seed, gain in [(0, 1), (0, 2), (1, 2)]:
        assert_same(
            pair, {"style": noise(2, 5, 1, 1, seed=seed), "gain": [gain], "x": noise(2, 3, 9, 8)}
        )
    assert len(imports) == 2  # The gain is applied after the network.


@pytest.mark.parametrize("centres", [False, True])
@pytest.mark.parametrize("most, least", [(4, 0.6), (2**62, 0.6), (9, 1.5)])
def test_a_graphs_own_suppression_is_run(centres, most, least):
    f, boxes, scores = head(centres)
    kept = f.NonMaxSuppression(boxes, scores, [most], [0.2], [least], center_point_box=int(centres))
    rows, _ = assert_same(sessions(content(f, listed(f, kept, boxes, scores), kept)), {"x": X})
    assert (len(rows) > 3) == (least < 1)


@pytest.mark.parametrize("x", [X, 0 * X], ids=["things", "nothing"])
def test_a_threshold_before_the_suppression_and_padding_after_it(x):
    f, rows = thresholded()
    spare = f.Sub([50], f.Shape(rows, end=1))
    padded = f.Pad(rows, f.Concat([0, 0], spare, [0], axis=0))
    assert_same(sessions(content(f, rows, padded)), {"x": x})


def test_threads_share_a_session():
    session = sessions(content(*convolved((1, 3, "rows", 8))))[0]
    feeds = [{"x": noise(1, 3, 5 + k % 3, 8, seed=k)} for k in range(12)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda feed: session.run(None, feed), feeds))
    np.testing.assert_equal(found, [session.run(None, feed) for feed in feeds])


def test_a_session_keeps_its_model_though_the_file_is_replaced(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(content(*convolved((1, 3, "rows", 8))))
    pair = sessions(path)
    path.write_bytes(b"")
    assert_same(pair, {"x": noise(1, 3, 9, 8)})


def test_what_cannot_be_honoured_is_refused_by_name():
    model, x = content(*convolved((1, 3, 9, 8))), noise(1, 3, 9, 8)
    session = ort.InferenceSession(model, None, ["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]
    f, boxes, scores = head()
    kept = f.NonMaxSuppression(boxes, scores, [5])
    unknown = ort.InferenceSession(content(f, f.Tanh(f.Cast(kept, to=schema.FLOAT))))
    mistakes = {
        "no 'CUDAExec": lambda: ort.InferenceSession(model, providers=["CUDAExecutionProvider"]),
        "enable_profiling": lambda: ort.InferenceSession(
            model, ort.SessionOptions(enable_profiling=True)
        ),
        "register_custom_ops": lambda: ort.SessionOptions().register_custom_ops_library("a.so"),
        "takes float32, got float64": lambda: session.run(None, {"x": x.astype(float)}),
        r"has the shape \[1, 3, 9, 8\]": lambda: session.run(None, {"x": x[0]}),
        "inputs are 'x', got 'images'": lambda: session.run(None, {"images": x}),
        "no output 'y'": lambda: session.run(["y"], {"x": x}),
        "Tanh.* after a NonMaxSuppression": lambda: unknown.run(None, {"x": X}),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(timlcy.Error, match=message):
            mistake()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["onnx/mnist_8.onnx", "onnx/squeezenet_fp16.onnx"])
def test_real_models(name):
    pair = sessions(real(name))
    assert_described_alike(pair)
    (image,) = pair[1].get_inputs()
    x = noise(*(size if isinstance(size, int) else 1 for size in image.shape))
    is_half = "float16" in image.type
    assert_same(
        pair, {image.name: x.astype("f2") if is_half else x}, None, 1e-2 if is_half else 1e-4
    )


@pytest.mark.slow
def test_a_real_detector_with_its_suppression_and_a_scale_factor(imports):
    from PIL import Image

    pair = sessions(real("detection/models/picodet_xs_nms.onnx"))
    photo = Image.open(real("detection/photos/astronaut.png")).convert("RGB").resize((320, 320))
    x = np.float32((np.asarray(photo) / 255 - 0.45) / 0.23).transpose(2, 0, 1)[None]
    for factors in ([1, 1], [0.5, 0.625]):
        rows, _ = assert_same(pair, {"image": x, "scale_factor": np.float32([factors])})
    assert len(rows) > 3 and len(imports) == 1
