"""The table of operators.

A function takes the draft, then the operator's inputs by position and its options under the names
in `schema.OPTIONS`, but for the fused activation, which is applied here. It returns a value, or a
list for several outputs. A custom operator's `options` are bytes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from timlcy._formats.importing.algebra import function
from timlcy._formats.importing.values import Computed, Value
from timlcy._formats.tflite.draft import LiteDraft
from timlcy._support.errors import UnsupportedError

Translation = TypeVar("Translation", bound=Callable[..., Any])

_CLAMPS = {1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}


class Complex(NamedTuple):
    real: Value
    imaginary: Value


class PostProcessOutput(NamedTuple):
    """One of the outputs of the post-processing, which runs after the graph."""

    role: str


class Operator(NamedTuple):
    translate: Callable[..., Any]
    moves: int | None
    takes_integers: bool

    def __call__(
        self, draft: LiteDraft, inputs: list[Any], options: Mapping[str, Any]
    ) -> list[Any]:
        if self.moves == 0 and isinstance(inputs[0], Complex):
            parts = (self(draft, [part, *inputs[1:]], options) for part in inputs[0])
            return [Complex(*pair) for pair in zip(*parts)]
        for x in () if self.takes_integers else inputs:
            if isinstance(x, Computed) and x.dtype.kind != "f":
                raise UnsupportedError(f"it computes in {x.dtype}; cast to float before it")
        options = dict(options)
        activation = options.pop("activation", 0)
        y = self.translate(draft, *inputs, **options)
        if activation and activation not in _CLAMPS:
            raise UnsupportedError(f"its fused activation, number {activation}, is no kind of ReLU")
        if activation:
            y = function(draft, "clip", y, *_CLAMPS[activation])
        return y if isinstance(y, list) else [y]


OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str, moves: int | None = None, integers: bool = False
) -> Callable[[Translation], Translation]:
    """Enter a function in the table.

    `moves` is the input whose bytes a runtime passes on as they are, whatever the output's scale.
    Computed tensors are float32. `integers` says that the result is right even so for whole numbers
    and truth values, as it is where they are only moved.
    """

    def enter(translate: Translation) -> Translation:
        for name in names:
            OPERATORS[name] = Operator(translate, moves, integers or moves is not None)
        return translate

    return enter
