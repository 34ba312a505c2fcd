"""What each layer declares about itself is there, and is true of its reference in NumPy."""

import numpy as np
import numpy_reference
import pytest
from layer_cases import CASES
from reference_network import kind

from timlcy._model.from_layers import model_of
from timlcy.layers._base import KINDS, Effect, Layer


@pytest.mark.parametrize("name", KINDS)
def test_every_layer_declares_its_effect_and_axes(name):
    layer = KINDS[name]
    assert layer._effect in (Effect.SOURCE, Effect.RESHAPE) or layer._axes is not Layer._axes


@pytest.fixture(scope="module")
def uses():
    """Each small use of a layer in the cases, as a function of its inputs, with random ones."""
    random, found = np.random.default_rng(0), {}
    for case in CASES:
        graph = model_of(case.values[0].outputs).graph
        for node in graph.nodes.values():
            shapes = [graph[name].shape for name in node.inputs]
            if not shapes or np.prod(shapes[0]) > 3000 or np.prod(node.shape) > 3000:
                continue
            roles = {role: graph.parameters[name].shape for role, name in node.parameters.items()}
            p = {role: random.uniform(0.5, 1, shape) for role, shape in roles.items()}
            inputs = [random.uniform(-3, 3, shape) for shape in shapes]
            found[(repr(node.layer), *shapes)] = node, p | {"learning": False}, inputs
    return list(found.values())


def computed(node, p, inputs, layer=None):
    with np.errstate(all="ignore"):
        return numpy_reference.LAYERS[kind(node)](layer or node.layer, p, *inputs)


def test_reversing_an_undeclared_axis_only_reverses_the_output(uses):
    for node, p, inputs in uses:
        x = inputs[0].shape
        for axis in set(range(len(x))) - node.layer._axes(x):
            flipped = [np.flip(v, axis - len(x)) if v.ndim >= len(x) - axis else v for v in inputs]
            after = node.layer._axis_after(axis, x, node.shape)
            expected = np.flip(computed(node, p, inputs), after)
            np.testing.assert_allclose(
                computed(node, p, flipped), expected, 1e-9, 1e-9, True, str(node)
            )


def test_outputs_keep_to_their_bounds_and_selections(uses):
    for node, p, inputs in uses:
        y, shapes = computed(node, p, inputs), [x.shape for x in inputs]
        with np.errstate(all="ignore"):
            low, high = node.layer._bounds(shapes, ((x.min(), x.max()) for x in inputs))
        assert not ((y < low - 1e-9) | (y > high + 1e-9)).any(), node
        if node.layer._only_selects:
            known = np.concatenate([[0, -np.inf], *map(np.ravel, inputs)])
            assert np.isin(y, known).all(), node


def test_the_layer_for_channels_first_does_the_same(uses):
    for node, p, inputs in uses:
        if all(x.ndim == 4 for x in inputs) and (moved := node.layer._on_nchw()):
            y = computed(node, p, [x.transpose(0, 3, 1, 2) for x in inputs], moved)
            expected = computed(node, p, inputs).transpose(0, 3, 1, 2)
            np.testing.assert_allclose(y, expected, 1e-9, 1e-9, True, str(node))
