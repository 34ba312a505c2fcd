import fuzz
import pytest
from support import needs_real

import timlcy
from timlcy import layers as L
from timlcy.layers._arithmetic import Reduce
from timlcy.layers._layout import PadAxes

SEEDS = {"ops": 300, "onnx_real": 20, "int8_real": 6, "caffe_real": 20, "caffe_solver": 20}
SEEDS |= {"tflite_real": 20}


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", [pytest.param(t, marks=[needs_real] * (t in fuzz.REAL_TARGETS)) for t in fuzz.TARGETS]
)
def test_the_only_outcomes_are_a_result_or_an_error(target):
    outcomes = set()
    for seed in range(SEEDS.get(target, 60)):
        print(target, seed)  # Shown if it fails.
        outcomes.add(fuzz.run(target, seed))
    assert outcomes == {True, False}


@pytest.mark.parametrize("target", ["timlcy_layers", "int8_layers", "ops"])
def test_a_few_cases_on_every_cpu(target):
    assert {fuzz.run(target, seed) for seed in range(1000, 1020)} == {True, False}


def test_a_number_too_large_for_a_float_is_refused():
    with pytest.raises(timlcy.Error, match="prob"):
        timlcy.ops.mask([1.0], 10**400)


def test_pooling_a_scalar_is_refused():
    scalar = Reduce("sum", [0, 1], keep=False)(L.Input((2,)))
    with pytest.raises(timlcy.Error, match="channels"):
        timlcy.Network(L.GlobalAveragePool()(scalar))


def test_padding_of_a_scalar_is_exported(tmp_path):
    scalar = Reduce("sum", [0, 1], keep=False)(L.Input((2,)))
    timlcy.Network(PadAxes((), ())(scalar), level=3).save(tmp_path / "m.onnx")
    assert timlcy.load(tmp_path / "m.onnx").predict([[1, 2]]) == 3
