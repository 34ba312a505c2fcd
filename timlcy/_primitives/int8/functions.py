"""`elementwise.FUNCTIONS` in NumPy, for int8's tables and for passes that run no kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from timlcy._support.types import Array

_erf = np.vectorize(math.erf)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _plain(function: Callable[[Array], Array]) -> Callable[..., Array]:
    return lambda x, a, b, c: function(x)


# Each takes x and the constants a, b and c.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "clip": lambda x, a, b, c: np.minimum(np.maximum(x, a), b),
    "affine": lambda x, a, b, c: x * a + b,
    "power": lambda x, a, b, c: (x * a + b) ** c,
    "leaky_relu": lambda x, a, b, c: np.where(x > 0, x, a * x),
    "elu": lambda x, a, b, c: b * np.where(x > 0, x, a * np.expm1(x)),
    "threshold": lambda x, a, b, c: np.where(x > a, x, 0),
    "hard_sigmoid": lambda x, a, b, c: np.clip(x * a + b, 0, 1),
    "sigmoid": _plain(_sigmoid),
    "hard_swish": _plain(lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "silu": _plain(lambda x: x * _sigmoid(x)),
    "gelu": _plain(lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2),
    "softplus": _plain(lambda x: np.logaddexp(0, x)),
    "erf": _plain(_erf),
    **{
        name: _plain(getattr(np, name))
        for name in ("tanh", "exp", "log", "abs", "sign", "floor", "ceil", "round", "sin", "cos")
    },
}


def evaluated(function: str, x: Array, constants: Sequence[float]) -> Array:
    """A function's values. Constants that are left out are 0."""
    return FUNCTIONS[function](x, *(*constants, 0, 0, 0)[:3])
