"""An end-to-end YOLO in a .tflite, in float and in integers throughout."""

import numpy as np
import pytest
from support import real
from tflite_files import File

import timlcy
from timlcy.tflite import Interpreter

CELLS, CLASSES, MOST = 16, 3, 5
FINE, COARSE = (1 / 256, -128), (0.5, -128)  # The rows' grid has no room for a score.


def end_to_end(dtype):
    """Its cells are the pixels of its input, whose channels are a box and then the scores."""
    f = File((1, CELLS, 1, 4 + CLASSES), dtype, grid=FINE)
    table = f.RESHAPE(f.RELU(f.x, grid=FINE), [1, CELLS, -1], grid=FINE)
    boxes = f.SLICE(table, [0, 0, 0], [1, CELLS, 4], grid=FINE)
    scores = f.SLICE(table, [0, 0, 4], [1, CELLS, CLASSES], grid=FINE)
    ranked = f.REDUCE_MAX(scores, [2], grid=FINE)
    cells = f.RESHAPE(f.TOPK_V2(ranked, MOST, to=[dtype, "int32"], grid=FINE)[1], [-1], to="int32")
    flat = f.RESHAPE(f.GATHER(scores, cells, axis=1, grid=FINE), [1, -1], grid=FINE)
    best, places = f.TOPK_V2(flat, MOST, to=[dtype, "int32"], grid=FINE)
    cells = f.GATHER(cells, f.FLOOR_DIV(places, CLASSES, to="int32"), to="int32")
    picked = f.GATHER(boxes, f.RESHAPE(cells, [-1], to="int32"), axis=1, grid=FINE)
    labels = f.CAST(f.FLOOR_MOD(places, CLASSES, to="int32"), to="float32")
    columns = [f.QUANTIZE(y, grid=COARSE) if dtype == "int8" else y for y in (picked, best, labels)]
    columns = [f.RESHAPE(y, [1, MOST, -1], grid=COARSE) for y in columns]
    return f, f.CONCATENATION(*columns, axis=2, grid=COARSE)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_rows_are_picked_after_the_plan(tmp_path, dtype):
    f, rows = end_to_end(dtype)
    net = timlcy.load(f.save(tmp_path, rows))
    steps = np.random.default_rng(0).permutation(256)[: CELLS * 7].reshape(1, CELLS, 1, 7)
    table = steps[0, :, 0] / 256
    ranked = sorted((-s, k, c) for c, row in enumerate(table) for k, s in enumerate(row[4:]))
    expected = [[*table[cell, :4], -score, k] for score, k, cell in ranked[:MOST]]
    assert net.task == "boxes"
    np.testing.assert_allclose(
        net.predict(steps - 128 if dtype == "int8" else steps / 256)[0], expected
    )


@pytest.mark.slow
def test_the_interpreter_gives_the_rows_that_litert_does():
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    path = real("families/yolo26n_end2end.tflite")
    x, found = timlcy.load(path).preprocess(real("detection/photos/dog.jpg")), []
    for kind in (Interpreter, litert.Interpreter):
        interpreter = kind(str(path), num_threads=1)
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        found.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    assert found[0].shape == found[1].shape == (1, 300, 6)
    # LiteRT rounds the activations of this file's int8 layers, and timlcy does not.
    np.testing.assert_allclose(found[0][0, :3], found[1][0, :3], 0, 0.08)
