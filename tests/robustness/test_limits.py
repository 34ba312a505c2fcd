"""Small files that ask for too much are refused before the memory is taken."""

import gzip
import json
import struct
import zlib

import numpy as np
import pytest
from support import assert_close, run_python

import timlcy
from timlcy import layers as L
from timlcy._formats import container, native
from timlcy._formats.onnx import schema
from timlcy._support import limits

pytestmark = pytest.mark.slow

INPUT = "input: 'x' input_shape { dim: [1, 3, 8, 8] }"


def caffe_layer(kind, settings):
    return f"{INPUT} layer {{ type: '{kind}' bottom: 'x' top: 'y' {settings} }}".encode()


def write_native(path, shape, kind="ReLU", count=1, **settings):
    description = native.describe(timlcy.Network([L.Input((1,)), L.ReLU()])._model)
    first, last = description["layers"]
    first["settings"]["shape"] = shape
    last |= {"kind": kind, "settings": settings}
    description["layers"] += [last | {"name": str(index)} for index in range(1, count)]
    container.write(path, "model", native.MODEL_VERSION, description, {})


def onnx_constant_of_shape(*sizes):
    model = schema.messages.ModelProto(ir_version=8)
    model.opset_import.add(version=13)
    tensor = model.graph.input.add(name=b"x").type.tensor_type
    tensor.elem_type = schema.FLOAT
    tensor.shape.dim.add(dim_value=1)
    model.graph.initializer.add(name=b"s", dims=[2], data_type=schema.INT64, int64_data=sizes)
    model.graph.node.add(op_type=b"ConstantOfShape", input=[b"s"], output=[b"c"])
    model.graph.node.add(op_type=b"Add", input=[b"x", b"c"], output=[b"y"])
    model.graph.output.add(name=b"y")
    return model.SerializeToString()


def png(width, height):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(99))) + chunk(b"IEND")
    )


def write_oversized(folder):

    wide = limits.TABLE_ENTRIES
    write_native(folder / "layers.timlcy", [1], count=limits.LAYERS)
    write_native(folder / "rank.timlcy", [1] * limits.RANK)
    write_native(folder / "tensor.timlcy", [3, 2**16, 2**16])
    write_native(folder / "window.timlcy", [1, 8, 8], "MaxPool", window=2**30, pad=2**30)
    write_native(folder / "table.timlcy", [1, 1, 8], "Resize", size=[1, wide], mode="bicubic")
    write_native(folder / "pool.timlcy", [1, 2**14, 2**14], "Softmax")
    deep = b"[" * 100_000
    many = INPUT + " layer { type: 'ReLU' bottom: 'x' top: 'x' }" * (limits.LAYERS + 1)
    (folder / "idx").mkdir()
    contents = {
        "header.timlcy": struct.pack("<Q", 2**40),
        "nesting.timlcy": struct.pack("<Q", len(deep)) + deep,
        "nesting.prototxt": b"a {" * 100_000,
        "layers.prototxt": many.encode(),
        "weights.prototxt": caffe_layer(
            "InnerProduct", "inner_product_param { num_output: 9000000 }"
        ),
        "tiles.prototxt": caffe_layer("Tile", "tile_param { tiles: 100000000 }"),
        "constant.onnx": onnx_constant_of_shape(2**20, 2**20),
        "pixels.png": png(12_000, 12_000),
        "idx/train-images-idx3-ubyte.gz": gzip.compress(struct.pack(">4I", 0x803, 9, 2**20, 2**20)),
        "idx/train-labels-idx1-ubyte": struct.pack(">2I", 0x801, 9) + bytes(9),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)


MENTIONS = {
    "layers.timlcy": limits.LAYERS,
    "rank.timlcy": f"limit is {limits.RANK}",
    "tensor.timlcy": limits.TENSOR_BYTES,
    "window.timlcy": limits.EXTENT,
    "table.timlcy": limits.TABLE_ENTRIES,
    "pool.timlcy": "GiB",
    "header.timlcy": limits.HEADER_BYTES,
    "nesting.timlcy": "header",
    "nesting.prototxt": f"limit of {limits.NESTING}",
    "layers.prototxt": limits.LAYERS,
    "weights.prototxt": limits.TENSOR_BYTES,
    "tiles.prototxt": limits.TENSOR_BYTES,
    "constant.onnx": "ConstantOfShape",
    "pixels.png": limits.IMAGE_PIXELS,
    "idx": limits.IMAGE_PIXELS,
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    write_oversized(folder := tmp_path_factory.mktemp("oversized"))
    code = """
        import json, os, resource, sys
        import numpy as np, PIL.Image, timlcy, timlcy._formats.caffe, timlcy._formats.onnx
        from timlcy._data.data import read_data

        net = timlcy.Network([timlcy.layers.Input((3, 4, 4)), timlcy.layers.Linear(2)], threads=1)
        pages = int(open("/proc/self/statm").read().split()[0])
        cap = pages * resource.getpagesize() + 128 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        messages = {}
        for path in sys.argv[1:]:
            try:
                if os.path.isdir(path):
                    read_data(path)
                elif path.endswith(".png"):
                    net.classify([path])
                else:
                    model = timlcy.load(path, threads=1)
                    model.predict(np.broadcast_to(np.float32(0), (1, *model.input_shape)))
            except timlcy.Error as error:
                messages[os.path.basename(path)] = str(error)
        print(json.dumps(messages))
    """
    return json.loads(run_python(code, *(folder / name for name in MENTIONS)))


@pytest.mark.parametrize("name", MENTIONS)
def test_refused_within_128_mebibytes(refusals, name):
    assert str(MENTIONS[name]) in refusals[name]


def test_five_thousand_layers_plan_and_run():
    y = L.Input((4, 3, 3))
    for _ in range(1250):
        y = L.LeakyReLU(0.999)(y + L.Clip(0, 0)(L.Conv(4, 1)(y)))
    net = timlcy.Network(y, level=3, batch_size=1, seed=0)
    x = np.random.default_rng(0).standard_normal((1, 4, 3, 3))
    assert len(net.layers) > 5000
    assert_close(net.predict(x), np.where(x > 0, x, x * 0.999**1250))
