"""Every case of layer_cases.py, on every instruction set."""

import numpy_reference
import pytest
from layer_cases import CASES
from reference_network import kind

import timlcy
from timlcy import layers as L
from timlcy._model.from_layers import model_of
from timlcy._primitives import elementwise
from timlcy.layers._base import KINDS

pytestmark = pytest.mark.arm


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, isa):
    case.check()


@pytest.mark.slow
def test_pytorch_checks_each_gradient_of_most_cases():
    pytest.importorskip("torch", reason="without PyTorch, gradients are checked in one direction")
    lacking = [case.id for case in CASES if not case.values[0].expected.pytorch]
    assert len(lacking) < len(CASES) / 20, lacking


@pytest.mark.parametrize(
    ("size", "scale", "scaled"), [(100, 1.05, 105), (180, 1.05, 189), (7, 1.5, 10)]
)
def test_a_scaled_size_is_pytorchs(size, scale, scaled):
    layers = [L.Input((1, size, 2)), L.Resize(scale=scale)]
    assert timlcy.Network(layers, level=3).output_shapes[0][1] == scaled


def test_no_layer_lacks_a_case():
    graphs = [model_of(case.values[0].outputs).graph for case in CASES]
    nodes = [node for graph in graphs for node in graph.nodes.values()]
    assert {kind(node) for node in nodes} == set(KINDS) == set(numpy_reference.LAYERS)
    functions = {node.layer.function for node in nodes if kind(node) == "Function"}
    operations = {node.layer.operation for node in nodes if kind(node) == "Arithmetic"}
    assert functions == set(elementwise.FUNCTIONS)
    assert operations == set(elementwise.OPERATIONS)
