"""How weights are stored, what they become, and what is refused."""

import os
import random
import re

import numpy as np
import pytest
from onnx_support import File, messages, noise, save
from support import ROOT, assert_close, real, run_python

import timlcy
from timlcy._formats import protobuf
from timlcy._formats.onnx import schema, tensors
from timlcy._formats.onnx.operators import OPERATORS

pytestmark = pytest.mark.arm

MAP = (1, 3, 4, 4)
X, WEIGHTS = noise(2, 5), noise(5, 3)


def dense(store):
    """A product with WEIGHTS, once `store` has filled in their tensor."""
    f = File((1, 5))
    store(f.graph.initializer.add(name=b"w", dims=WEIGHTS.shape, data_type=schema.FLOAT))
    return f, f.MatMul(f.x, "w")


def as_packed(tensor):
    tensor.float_data.extend([WEIGHTS[:2].tobytes(), WEIGHTS[2:].tobytes()])


def as_unpacked(tensor):
    listed = messages.TensorProto_Unpacked(float_data=WEIGHTS.ravel().tolist())
    tensor.MergeFromString(listed.SerializeToString())


def as_doubles(tensor):
    tensor.data_type = 11
    tensor.double_data.extend(WEIGHTS.ravel().tolist())


@pytest.mark.parametrize("store", [as_packed, as_unpacked, as_doubles])
def test_listed_weights(store, tmp_path):
    f, y = dense(store)
    assert_close(timlcy.load(f.save(tmp_path, y)).predict(X), X @ WEIGHTS)


@pytest.mark.parametrize("raw", [True, False])
def test_float16_weights(raw, tmp_path):
    halves = WEIGHTS.astype(np.float16)

    def store(tensor):
        tensor.data_type = 10
        if raw:
            tensor.raw_data = halves.tobytes()
        else:
            tensor.int32_data.extend(halves.view(np.uint16).ravel().tolist())

    f, y = dense(store)
    assert_close(timlcy.load(f.save(tmp_path, y)).predict(X), X @ np.float32(halves))


@pytest.mark.parametrize("shift", range(4))
def test_tensors_at_odd_offsets(shift, tmp_path):
    f = File((1, 5))
    f.model.producer_name = b"x" * shift
    y = f.Slice(f.MatMul(f.x, WEIGHTS), [1], [2**63 - 1], [1])
    assert_close(timlcy.load(f.save(tmp_path, y)).predict(X), X @ WEIGHTS[:, 1:])


def with_external_data(folder, location, offset=3):
    def store(tensor):
        tensor.data_location = schema.EXTERNAL
        tensor.external_data.add(key=b"location", value=os.fsencode(location))
        tensor.external_data.add(key=b"offset", value=b"%d" % offset)

    f, y = dense(store)
    return f.save(folder, y)


def test_external_data_at_an_odd_offset(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w.bin").write_bytes(b"abc" + WEIGHTS.tobytes() + b"more")
    net = timlcy.load(with_external_data(tmp_path, "data/w.bin"))
    assert_close(net.predict(X), X @ WEIGHTS)


def test_external_data_that_is_replaced_meanwhile_is_refused(tmp_path, monkeypatch):
    def replaced(*arguments):
        (tmp_path / "new.bin").write_bytes((2 * WEIGHTS).tobytes())
        (tmp_path / "new.bin").rename(tmp_path / "w.bin")
        return read(*arguments)

    (tmp_path / "w.bin").write_bytes(WEIGHTS.tobytes())
    read = tensors._external_bytes
    monkeypatch.setattr(tensors, "_external_bytes", replaced)
    with pytest.raises(timlcy.Error, match=r"w\.bin changed while it was being read"):
        timlcy.load(with_external_data(tmp_path, "w.bin", 0))


def test_external_data_is_refused_by_name(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "w.bin").write_bytes(b"abc" + WEIGHTS.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "short.bin").write_bytes(WEIGHTS.tobytes())
    (folder / "lfs.bin").write_text("version https://git-lfs.github.com/spec/v1\n" * 3)
    for location, cause in {
        "../w.bin": "outside the model's folder",
        str(tmp_path / "w.bin"): "outside the model's folder",
        "link.bin": "outside the model's folder",
        "absent.bin": "missing",
        "short.bin": "cut off",
        "lfs.bin": "Git LFS",
    }.items():
        with pytest.raises(timlcy.Error, match=f"model.onnx.*{re.escape(location)}.*{cause}"):
            timlcy.load(with_external_data(folder, location))


def small_classifier(f, x):
    y = f.BatchNormalization(
        f.Conv(x, f.weight(noise(2, 3, 3, 3), "conv.weight"), pads=[1, 1, 1, 1], strides=[2, 2]),
        *(f.weight(np.abs(noise(2, seed=i)), f"bn.{name}") for i, name in enumerate("sbmv")),
        momentum=0.75,
    )
    y = f.Resize(f.Relu(y), "", [1.0, 1.0, 2.0, 2.0])
    y = f.Reshape(
        f.Dropout(f.MaxPool(y, kernel_shape=[2, 2]), 0.25),
        f.Concat(f.Shape(y, end=1), [-1], axis=0),
    )
    return f.Softmax(f.Gemm(y, f.weight(noise(3, 18), "fc.weight"), transB=1))


def test_layers_and_parameters_keep_the_files_names_and_values(tmp_path):
    net = timlcy.load(save(tmp_path, MAP, small_classifier), level=1)
    assert list(net.parameters) == ["conv.weight", "bn.s", "bn.b", "bn.m", "bn.v", "fc.weight"]
    np.testing.assert_array_equal(net.parameters["fc.weight"], noise(3, 18))
    assert net.layers["t1"].momentum == 0.25
    assert net.layers["t5"].prob == 0.25


def test_weights_behind_identity_are_shared_unless_merely_equal(tmp_path):
    def build(f, x):
        weight, zeros = f.weight(noise(3, 3, 1, 1), "w"), f.weight(np.zeros(3, np.float32), "b")
        return f.Conv(f.Conv(x, weight, zeros), f.Identity(weight), f.Identity(zeros))

    assert list(timlcy.load(save(tmp_path, MAP, build)).parameters) == ["w", "b", "b_2"]


def test_a_scale_is_trained_but_the_inputs_normalisation_is_not(tmp_path):
    def build(f, x):
        y = f.Conv(f.Mul(x, f.weight(noise(3, 1, 1), "std")), f.weight(noise(2, 3, 4, 4), "w"))
        return f.Flatten(f.Mul(y, f.weight(noise(2, 1, 1), "gamma")))

    net = timlcy.load(save(tmp_path, MAP, build), level=1, batch_size=2)
    before = {name: np.array(values) for name, values in net.parameters.items()}
    timlcy.Trainer(net, timlcy.SGD(0.1)).step(noise(2, 3, 4, 4) / 10, [0, 1])
    assert [name for name in before if (net.parameters[name] != before[name]).any()] == [
        "w",
        "gamma",
    ]


def test_one_error_lists_everything_unsupported(tmp_path):
    def build(f, x):
        y = f.Relu(f.GridSample(x, x), surprise=1)
        y = f.Resize(y, coordinate_transformation_mode="tf_crop_and_resize")
        y = f.Mystery(f.MaxPool(y, kernel_shape=[2, 2, 2, 2]), domain="com.example")
        return [y, f.Conv(x, x), f.MaxPool(x, kernel_shape=[2, 2], outputs=2)[1]]

    with pytest.raises(timlcy.Error, match=r"model\.onnx") as caught:
        timlcy.load(save(tmp_path, MAP, build))
    assert [line.strip() for line in str(caught.value).splitlines()[1:-1]] == [
        "GridSample 'node_t0': this operator is not supported",
        "Relu 'node_t1': attribute surprise is not supported",
        "Resize 'node_t2': coordinate_transformation_mode='tf_crop_and_resize' is not supported",
        "MaxPool 'node_t3': kernel_shape=[2, 2, 2, 2] is not supported",
        "com.example.Mystery 'node_t4': this operator is not supported",
        "Conv 'node_t5': its weight must be known at load, not computed from the input",
        "MaxPool 'node_t6': output 2 is not supported",
    ]


REFUSED = {
    "Cast to float": lambda f, x: f.Div(f.Cast(x, to=6), np.int32(2)),
    "eval mode": lambda f, x: f.Dropout(x, 0.5, True),
    "known at load": lambda f, x: f.Reshape(x, f.Cast(x, to=7)),
    r"weight must have shape \(2, 3, 1, 1\)": lambda f, x: f.Conv(x, noise(2, 5, 1, 1)),
    "nothing provides the tensor 'ghost'": lambda f, x: f.Add(x, "ghost"),
    "nothing provides the tensor 't0'": lambda f, x: f.Add(x, "t0"),
    "limit of 2147483647 bytes": lambda f, x: f.Add(x, f.ConstantOfShape([2**20, 2**20])),
    "over the limit": lambda f, x: f.Add(x, f.Range(0.0, 1e15, 1.0)),
    "limit.*for one tensor": lambda f, x: f.Add(x, f.Tile(noise(4), [2**40])),
    "export it with sizes": lambda f, x: f.Resize(
        x, "", [1.0, 1.0, 0.6, 0.6], coordinate_transformation_mode="align_corners"
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_node_and_cause(cause, tmp_path):
    with pytest.raises(timlcy.Error, match=rf"(?s)model\.onnx.*'node_t\d'.*{cause}"):
        timlcy.load(save(tmp_path, MAP, REFUSED[cause]))


def test_several_inputs_are_refused(tmp_path):
    f = File(MAP)
    f.input("mask", MAP)
    with pytest.raises(timlcy.Error, match=r"several inputs, 'x' .*, 'mask'"):
        timlcy.load(f.save(tmp_path, f.Add(f.x, "mask")))


def test_input_shape_sets_or_changes_the_size(tmp_path):
    path = save(tmp_path, ("n", 3, "rows", 4), lambda f, x: f.Relu(x))
    with pytest.raises(timlcy.Error, match=r"\(n, 3, rows, 4\).*input_shape"):
        timlcy.load(path)
    with pytest.raises(timlcy.Error, match="needs 3 sizes, without the batch"):
        timlcy.load(path, input_shape=(1, 3, 5, 6))
    assert timlcy.load(path, input_shape=(3, 5, 6)).output_shapes == [(3, 5, 6)]


def test_a_git_lfs_pointer_is_named():
    with pytest.raises(timlcy.Error, match=r"lfs_pointer\.onnx is a Git LFS pointer"):
        timlcy.load(real("onnx/not_a_model/lfs_pointer.onnx"))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = save(tmp_path, MAP, lambda f, x: f.Softmax(x))
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(timlcy.Error, match=r"model\.onnx is cut off"):
            timlcy.load(path)


@pytest.mark.slow
def test_damage_gives_a_result_or_an_error(tmp_path):
    path, chance = save(tmp_path, MAP, small_classifier), random.Random(0)
    content, loaded = path.read_bytes(), 0
    for _ in range(400):
        damaged = bytearray(content)
        damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 2, 7, 127, 255])
        path.write_bytes(damaged)
        try:
            net = timlcy.load(path, memory_limit="16MiB")
            net.predict(np.zeros((1, *net.input_shape)))
            loaded += 1
        except timlcy.Error:
            pass
    assert 0 < loaded < 400


def test_a_file_too_large_to_parse_says_to_convert(tmp_path, monkeypatch):
    monkeypatch.setattr(protobuf, "available_memory", lambda: 100)
    with pytest.raises(MemoryError, match="larger machine"):
        timlcy.load(save(tmp_path, MAP, small_classifier))


@pytest.mark.slow
def test_loading_peaks_near_twice_the_file_and_keeps_none_of_it(tmp_path):
    # One large matrix that must be transposed is the worst case.
    path = save(tmp_path, (1, 4096), lambda f, x: f.MatMul(x, np.ones((4096, 2048), np.float32)))
    code = """
        import gc, re, sys
        import timlcy._formats.onnx as onnx
        def held(key):
            return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
        gc.disable()
        before = held("VmRSS")
        model = onnx.read(sys.argv[1])
        print(held("VmHWM") - before, held("VmRSS") - before)
    """
    peak, kept = map(int, run_python(code, path, TMPDIR=str(tmp_path)).split())
    assert peak < 2.15 * path.stat().st_size
    assert kept < 0.15 * path.stat().st_size


@pytest.mark.slow
def test_the_pure_python_protobuf_reads_and_writes_the_same(tmp_path):
    source = real("onnx/mnist_8.onnx")
    code = "import sys, timlcy; timlcy.load(sys.argv[1]).save(sys.argv[2])"
    run_python(
        code, source, tmp_path / "pure.onnx", PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION="python"
    )
    timlcy.load(source).save(tmp_path / "usual.onnx")
    assert (tmp_path / "pure.onnx").read_bytes() == (tmp_path / "usual.onnx").read_bytes()


def test_field_tables_match_the_onnx_package():
    onnx = pytest.importorskip("onnx")
    pool = onnx.ModelProto.DESCRIPTOR.file.pool
    for name in schema.FIELDS:
        official = name.removesuffix("_Unpacked").replace("_", ".")
        theirs = pool.FindMessageTypeByName(f"onnx.{official}")
        ours = getattr(messages, name)
        for field in ours.DESCRIPTOR.fields:
            other = theirs.fields_by_name[field.name]
            read_as = {other.TYPE_STRING: other.TYPE_BYTES, other.TYPE_ENUM: other.TYPE_INT32}
            packed = (name, field.name) == ("TensorProto", "float_data")
            assert field.number == other.number
            assert field.type == (
                other.TYPE_BYTES if packed else read_as.get(other.type, other.type)
            )
            assert field.has_presence == other.has_presence  # Only repeated fields lack it.
            if field.message_type:
                assert (
                    f"onnx.{field.message_type.name}".replace("_", ".")
                    == other.message_type.full_name
                )
    for code, (name, layout) in schema.DATA_TYPES.items():
        assert onnx.TensorProto.DataType.Name(code) == name
        assert onnx.helper.tensor_dtype_to_np_dtype(code) == np.dtype(layout)
    samples = [1.0, 1, "a", onnx.TensorProto(), onnx.GraphProto(), [1.0], [1], ["a"]]
    for value, (code, field) in zip(samples, schema.ATTRIBUTE_FIELDS.items(), strict=True):
        attribute = onnx.helper.make_attribute("a", value)
        assert attribute.type == code
        assert field in {present.name for present, _ in attribute.ListFields()}


def test_operators_understand_every_attribute_of_every_opset():
    onnx = pytest.importorskip("onnx")
    refused = {
        (entry.name, name)
        for entry in onnx.defs.get_all_schemas_with_history()
        if entry.name in OPERATORS and not entry.domain and entry.since_version <= 29
        for name in entry.attributes.keys() - OPERATORS[entry.name].attributes
    }
    assert refused == {
        ("Constant", name) for name in ("sparse_value", "value_string", "value_strings")
    }


def test_the_manual_lists_exactly_the_operators():
    page = (ROOT / "docs" / "onnx.md").read_text()
    table = page.split("## Operators")[1].split("\n## ")[0]
    cells = [row.split("|")[1] for row in table.splitlines() if row.startswith("| `")]
    assert sorted(re.findall(r"`([\w.]+)`", " ".join(cells))) == sorted([*OPERATORS, "If"])
