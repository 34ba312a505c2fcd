"""Every case of layer_cases.py, on every instruction set."""

import numpy_reference
import pytest
from layer_cases import CASES
from twins import kind

from timlcy._primitives import elementwise
from timlcy.layers._base import KINDS

each_case = pytest.mark.parametrize("case", CASES)


@each_case
def test_values(case, isa):
    case.check_values()


@each_case
def test_gradients(case, isa):
    case.check_training()


@each_case
def test_against_pytorch(case, isa):
    case.check_against_torch()


@pytest.mark.slow
def test_no_layer_lacks_a_case():
    nodes = [node for case in CASES for node in case.values[0].twin.graph.nodes.values()]
    assert {kind(node) for node in nodes} == set(KINDS) == set(numpy_reference.LAYERS)
    functions = {node.layer.function for node in nodes if kind(node) == "Function"}
    operations = {node.layer.operation for node in nodes if kind(node) == "Arithmetic"}
    assert functions == set(elementwise.FUNCTIONS)
    assert operations == set(elementwise.OPERATIONS)
