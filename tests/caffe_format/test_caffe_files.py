"""The forms in which Caffe's files come, and those that must be refused."""

import numpy as np
import pytest
from caffe_files import (
    blob,
    caffemodel,
    declare,
    field,
    layer,
    legacy_blob,
    load,
    noise,
    save,
    shape_field,
)
from support import assert_close, run_python

import timlcy
from timlcy._formats import caffe

pytestmark = pytest.mark.arm

X, W, B = noise(3, 2, 4, 4), noise(5, 32), noise(5)
LINEAR = layer("InnerProduct", "inner_product_param { num_output: 5 }", name="fc")
NET, WEIGHTS, Y = declare(1, 2, 4, 4) + LINEAR, {"fc": [W, B]}, X.reshape(3, -1) @ W.T + B
V1 = """input: "x" input_dim: 10 input_dim: 2 input_dim: 4 input_dim: 4
layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 1 blobs_lr: 2
         weight_decay: 1 inner_product_param { num_output: 5 } }"""


def data_layer(transform="", kind="Data", block="data_param { batch_size: 8 }"):
    return layer(kind, f"transform_param {{ {transform} }} {block}", "", "x label")


DEFINITIONS = {
    "input_dim": 'input: "x" input_dim: 64 input_dim: 2 input_dim: 4 input_dim: 4 ' + LINEAR,
    "input_shape": 'input: "x" input_shape { dim: 1 dim: 2 dim: 4 dim: 4 }' + LINEAR,
    "MemoryData": data_layer(
        "", "MemoryData", "memory_data_param { batch_size: 2 channels: 2 height: 4 width: 4 }"
    )
    + LINEAR,
    "DummyData": layer("DummyData", "dummy_data_param { shape { dim: [1, 2, 4, 4] } }", "", "x")
    + LINEAR,
    "V1": V1,
    "BOM and CRLF": b"\xef\xbb\xbf" + NET.replace("\n", "\r\n").encode(),
    "bare CR": ("# note\n" + NET).replace("\n", "\r"),
    "comments in GBK": "# 网络 {\n".encode("gbk") + NET.encode() + b"# end",
    "punctuation": """layer: < type: 'In' "put", top: 'x';
        input_param: {shape: {dim: [1,2,4,0x4,]}} >
        layer{name:"f\\143" type:"InnerProduct" bottom:"x" top:"x"
        inner_product_param{num_output:5}};
    """,
    "hints of forks": "default_forward_type: FLOAT16 engine: 'MKL2017'"
    + NET.replace("num_output: 5", "num_output: 5 engine: CUDNN weight_filler { type: 'odd' }"),
    "phases and stages": "state { stage: 'deploy' }"
    + NET
    + layer("TanH", "include { phase: TRAIN }", "y")
    + layer("Custom", "exclude { phase: TEST }", "y")
    + layer("TanH", "include { not_stage: 'deploy' } include { min_level: 1 }", "y")
    + layer("Dropout", "include { stage: 'deploy' }", "y"),
    "one name for two layers": declare(1, 2, 4, 4) + layer("Dropout", tops="x", name="fc") + LINEAR,
    "a silenced branch": NET + layer("TanH", tops="t") + layer("Silence", "", "t", "", "hush"),
}


@pytest.mark.parametrize("text", DEFINITIONS.values(), ids=DEFINITIONS)
def test_forms_of_one_definition(tmp_path, text):
    assert_close(load(tmp_path, text, WEIGHTS).predict(X), Y)


def with_values(values, number, content):
    return shape_field(values.shape) + field(number, content)


ENCODINGS = {
    "legacy shapes": caffemodel(WEIGHTS, legacy_blob),
    "V1": caffemodel(WEIGHTS, legacy_blob, (2, 4, 6)),
    "V0": field(2, caffemodel(WEIGHTS, legacy_blob, (1, 1, 50))),
    "doubles": caffemodel(WEIGHTS, lambda v: with_values(v, 8, v.astype("<f8").tobytes())),
    "raw data": caffemodel(WEIGHTS, lambda v: with_values(v, 12, v.tobytes()) + field(10, 1)),
    "two pieces": caffemodel(
        WEIGHTS, lambda v: with_values(v, 5, v.tobytes()[:8]) + field(5, v.tobytes()[8:])
    ),
    "unpacked": caffemodel(
        WEIGHTS, lambda v: shape_field(v.shape) + b"".join(b"\x2d" + x.tobytes() for x in v.flat)
    ),
    "gradients too": caffemodel(WEIGHTS, lambda v: blob(v) + field(6, bytes(v.nbytes))),
    "a bias on the first axis": caffemodel({"fc": [W, B.reshape(5, 1, 1, 1)]}),
    "other layers too": caffemodel({"data": [], "old": [B, []], **WEIGHTS}),
}


@pytest.mark.parametrize("content", ENCODINGS.values(), ids=ENCODINGS)
def test_forms_of_one_caffemodel(tmp_path, content):
    assert_close(load(tmp_path, NET, content).predict(X), Y)


def test_outputs_come_in_the_order_in_which_they_are_produced(tmp_path):
    text = declare(1, 2, 4, 4) + layer("ReLU", tops="z") + layer("TanH", tops="a")
    rectified, squashed = load(tmp_path, text).predict(X)
    assert_close(rectified, X.clip(0))
    assert_close(squashed, np.tanh(X))


def test_a_layer_that_works_in_place_keeps_its_own_feature_map(tmp_path):
    net = load(tmp_path, NET + layer("ReLU", "", "y", name="relu"), WEIGHTS, level=2, batch_size=3)
    net.predict(X)
    assert_close(net.feature_map("fc"), Y)
    assert_close(net.feature_map("relu"), Y.clip(0))


@pytest.mark.parametrize("owners", [["a"], ["a", "b"]])
def test_parameters_of_one_name_are_shared(tmp_path, owners):
    shared = "param { name: 's' } scale_param {}"
    text = declare(1, 2, 4, 4) + layer("Scale", shared, tops="a") + layer("Scale", shared, "a", "b")
    net = load(tmp_path, text, {name: [[2, 3]] for name in owners})
    assert list(net.parameters) == ["a.weight"]
    assert_close(net.predict(X), X * np.reshape([4, 9], (2, 1, 1)))


def test_layers_of_one_name_take_their_blobs_in_order(tmp_path):
    text = declare(1, 2, 4, 4) + layer("Scale", name="s") + layer("Bias", "", "y", name="s")
    net = load(tmp_path, text, [("s", [[2, 2]]), ("s", [[1, 1]])])
    assert_close(net.predict(X), 2 * X + 1)


def test_a_reshape_that_spells_out_the_batch_takes_any_number_of_samples(tmp_path):
    text = declare(10, 2, 4, 4) + layer("Reshape", "reshape_param { shape { dim: [10, -1, 2] } }")
    assert_close(load(tmp_path, text).predict(X), X.reshape(3, 16, 2))


@pytest.mark.parametrize(
    ("mixer", "expected"),
    [
        (layer("Softmax", "softmax_param { axis: 0 }"), np.exp(X) / np.exp(X).sum(0)),
        (layer("Permute", "permute_param { order: 1 }"), X.swapaxes(0, 1)),
        (layer("Reshape", "reshape_param { shape { dim: [1, -1] } }"), X.reshape(1, -1)),
        (layer("Concat", "concat_param { axis: 0 }", "x x"), np.concatenate([X, X])),
    ],
    ids=["Softmax", "Permute", "Reshape", "Concat"],
)
def test_a_net_that_mixes_samples_runs_only_as_declared(tmp_path, mixer, expected):
    net = load(tmp_path, declare(3, 2, 4, 4) + mixer)
    assert_close(net.predict(X), expected)
    with pytest.raises(timlcy.Error):
        net.predict(X[:2])


def test_a_data_layer_becomes_the_input(tmp_path):
    text = data_layer("mean_value: [1, 2] scale: 0.5 crop_size: 2 mirror: true") + layer("ReLU")
    expected = ((X - np.reshape([1, 2], (2, 1, 1))) / 2).clip(0)[:, :, 1:3, 1:3]
    assert_close(load(tmp_path, text, input_shape=(2, 4, 4)).predict(X), expected)
    assert_close(load(tmp_path, text).predict(X[:, :, 1:3, 1:3]), expected)


@pytest.mark.parametrize("place", ["mean.binaryproto", "../examples/toy/mean.binaryproto"])
def test_a_mean_file_is_found_beside_the_net_or_in_its_tree(tmp_path, place):
    (tmp_path / "examples/toy").mkdir(parents=True)
    (folder := tmp_path / "models").mkdir()
    (folder / place).write_bytes(legacy_blob(X[0]))
    text = data_layer("mean_file: 'examples/toy/mean.binaryproto' crop_size: 2") + layer("Dropout")
    expected = (X - X[0])[:, :, 1:3, 1:3]
    assert_close(load(folder, text).predict(X), expected)
    assert_close(load(folder, text, input_shape=(2, 2, 2)).predict(X[:, :, 1:3, 1:3]), expected)


def test_a_missing_mean_file_stops_a_trained_net_only(tmp_path, caplog):
    text = data_layer("mean_file: 'gone.binaryproto'") + LINEAR
    with pytest.raises(timlcy.Error, match=r"gone\.binaryproto.*put that file in"):
        load(tmp_path, text, WEIGHTS, input_shape=(2, 4, 4))
    assert load(tmp_path, text, input_shape=(2, 4, 4)).output_shapes == [(5,)]
    assert "gone.binaryproto was not found" in caplog.text


def test_read_mean(tmp_path):
    path = tmp_path / "mean.binaryproto"
    for content in (legacy_blob(X[0]), blob(X[0]), blob(X[:1])):
        path.write_bytes(content)
        np.testing.assert_array_equal(caffe.read_mean(path), X[0])
    for content in (blob(X), blob(X[0])[:-9], b""):
        path.write_bytes(content)
        with pytest.raises(timlcy.Error, match=r"mean\.binaryproto"):
            caffe.read_mean(path)


def test_a_definition_without_weights_does_not_predict(tmp_path):
    with pytest.raises(timlcy.Error, match="weights"):
        load(tmp_path, NET).predict(X)


def test_training_a_definition_reaches_only_the_clones_that_share_it(tmp_path):
    pooled = layer("Pooling", "pooling_param { global_pooling: true }", tops="pool")
    linear = layer("InnerProduct", "inner_product_param { num_output: 5 }", "pool", "fc")
    cost = layer("Softmax", "", "fc", "prob")
    net = load(tmp_path, declare(1, 2, 4, 4) + pooled + linear + cost).clone(level=1)
    shared, apart = (net.clone(input_shape=(2, 8, 8), share=share) for share in (True, False))
    timlcy.Trainer(net, timlcy.SGD(0.1)).step(X[:1], [1])
    larger = X.repeat(2, 2).repeat(2, 3)
    assert_close(shared.predict(larger), net.predict(X))
    with pytest.raises(timlcy.Error, match="weights"):
        apart.predict(larger)


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    text = (
        declare(1, 2, 4, 4)
        + layer("ROIPooling", "roi_pooling_param { pooled_w: 6 }", tops="roi")
        + layer("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }", "roi", "pool")
        + layer("ReLU", "relu_param { ceiling: 6 } quantization_param { bits: 8 }", "pool", "relu")
        + layer("Convolution", "convolution_param { kernel_size: [1, 1, 1] }", "relu", "cube")
        + layer("ROIPooling", "", "cube", "again")
        + layer("Proposal", "proposal_param { nms_param { top_k: 4 } }", "x again")
    )
    with pytest.raises(timlcy.Error) as refusal:
        load(tmp_path, text, {})
    assert str(refusal.value).splitlines()[1:-1] == [
        "  the layer type ROIPooling, in 'roi', 'again'",
        "  Pooling with pool STOCHASTIC, in 'pool'",
        "  ReLU with quantization_param, in 'relu'",
        "  ReLU with ceiling, in 'relu'",
        "  Convolution with kernel_size for 3 axes, in 'cube'",
        "  the layer type Proposal, in 'y'",
    ]


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
BATCH_STATISTICS = layer("BatchNorm", "batch_norm_param { use_global_stats: false }")
FAULTS = {
    r"net\.caffemodel is a Git LFS pointer": (NET, POINTER),
    r"net\.prototxt is a Git LFS pointer": (POINTER, WEIGHTS),
    r"net\.caffemodel is cut off": (NET, caffemodel(WEIGHTS)[:-7]),
    r"net\.prototxt is cut off": (NET[:-5], WEIGHTS),
    r"net\.prototxt is not a prototxt": (caffemodel(WEIGHTS) + b"\0", WEIGHTS),
    r"UTF-8": (NET.encode("utf-16"), WEIGHTS),
    r"HDF5": (NET, b"\x89HDF\r\n\x1a\n"),
    r"net\.caffemodel has no weights for 'fc'.*'other'": (NET, {"other": [W, B]}),
    r"has no weights for 'fc'": (NET, b""),
    r"'fc'.*shape \(5, 32\).*has \(32, 5\)": (NET, {"fc": [W.T, B]}),
    r"'fc'.*more than the 1 blob": (NET, {"fc": [W]}),
    r"'fc'.*uses 2 blob.*has 3": (NET, {"fc": [W, B, B]}),
    r"'fc'.* has 0 values": (NET, caffemodel(WEIGHTS, lambda values: shape_field(values.shape))),
    r"'fc'.*num_output is missing": (NET.replace("num_output: 5", ""), None),
    r"'fc'.*num_output must be a whole number": (NET.replace(": 5", ": five"), None),
    r"'fc'.*num_output is given 2 times": (NET.replace(": 5", ": 5 num_output: 6"), None),
    r"no earlier layer has the top 'z'": (NET + layer("ReLU", "", "z"), None),
    r"several inputs, 'x' .*, 'b'": (
        NET + layer("Input", "", "", "b") + layer("ReLU", "", "b", "c"),
        None,
    ),
    r"Pass input_shape": (data_layer() + LINEAR, None),
    r"no input": (layer("ReLU"), None),
    r"no layers": ("", None),
    r"V0": ("layers { layer { name: 'a' type: 'conv' } }", None),
    r"must have one shape": (NET + layer("Eltwise", "", "x y", "z"), None),
    r"use_global_stats false": (declare(8, 5) + BATCH_STATISTICS, {"y": [B, B, [1]]}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(tmp_path, message):
    with pytest.raises(timlcy.Error, match=message):
        load(tmp_path, *FAULTS[message])


@pytest.mark.slow
def test_loading_peaks_at_about_twice_the_file(tmp_path):
    text = declare(1, 4096) + layer("InnerProduct", "inner_product_param { num_output: 4096 }")
    paths = save(tmp_path, text, {"y": [np.ones((4096, 4096)), np.ones(4096)]})
    code = """
        import sys, timlcy._formats.caffe, timlcy._network

        def kibibytes(field):
            return int(open("/proc/self/status").read().split(field)[1].split()[0])

        before = kibibytes("VmRSS:")
        timlcy.load(*sys.argv[1:]).predict([[1] * 4096])
        print(1024 * (kibibytes("VmHWM:") - before))
    """
    assert int(run_python(code, *paths)) < 2.1 * paths[1].stat().st_size


@pytest.mark.slow
def test_running_out_of_memory_is_an_error_that_says_so(tmp_path):
    text = declare(1, 2048) + layer("InnerProduct", "inner_product_param { num_output: 2048 }")
    paths = save(tmp_path, text, {"y": [np.ones((2048, 2048)), np.ones(2048)]})
    code = """
        import resource, sys, timlcy._formats.caffe as caffe, timlcy

        caffe.read(sys.argv[1])
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + int(sys.argv[3]) * 2**20, -1))
        try:
            caffe.read(*sys.argv[1:3])
        except timlcy.Error as error:
            print(error)
    """
    for spare in (8, 24):  # Too little for the file's 16 MiB, and for their parsed copy.
        assert "net.caffemodel does not fit in memory" in run_python(code, *paths, spare)
