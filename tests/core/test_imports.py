"""A bare prediction imports only what it needs. Each module costs start-up time and memory."""

from support import run_python

import timlcy
from timlcy import layers as L

# What a float classifier in a .timlcy file has no use for, as the starts of modules' names.
UNNEEDED = """
    _built_in _camera _cli _data _page _quantization _reports _stand_in _training
    models onnxruntime ops schedules tflite
    _formats.caffe _formats.hub _formats.importing _formats.onnx _formats.protobuf _formats.tflite
    _kernels.frame _kernels.q
    _model.detectors _model.from_layers _model.lessons
    _model.passes.batch _model.passes.bounds _model.passes.scores _model.passes.stem
    _model.passes.weight_noise
    _planning.float16 _planning.int8 _planning.report _planning.setup _planning.training
    _primitives.int8. _primitives.losses _primitives.tape
    _runtime.parameters _runtime.training_engine _storage.narrow _storage.spill
    _support.log _support.plots _support.progress
    _tasks.boxes _tasks.classes _tasks.evaluation _tasks.objective _tasks.result _tasks.stream
"""
# All that it may load from outside timlcy, beyond what NumPy and json have loaded.
STANDARD = """
    __future__ _weakrefset atexit copy cython_runtime errno fcntl mmap threading weakref zlib
"""


def test_a_bare_prediction_imports_nothing_that_it_does_not_need(tmp_path):
    layers = [L.Input((3, 8, 8)), L.Conv(4, 3), L.ReLU(), L.MaxPool(2), L.Linear(3), L.Softmax()]
    timlcy.Network(layers, level=3).save(tmp_path / "m.timlcy")
    code = """
        import json, sys, numpy
        before = set(sys.modules)
        import timlcy
        timlcy.load(sys.argv[1]).predict(numpy.zeros((1, 3, 8, 8), "float32"))
        print(*set(sys.modules) - before)
    """
    modules = run_python(code, tmp_path / "m.timlcy").split()
    unneeded = tuple(f"timlcy.{name}" for name in UNNEEDED.split())
    assert [name for name in modules if name.startswith(unneeded)] == []
    assert {name for name in modules if not name.startswith("timlcy")} <= set(STANDARD.split())
