"""What the walks over an ONNX file's nodes and a .tflite file's operators share.

A walk goes on past what is unsupported, so that one error reports all of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from timlcy._formats.importing.refusals import MALFORMED, Refusal, Refusals
from timlcy._support import limits
from timlcy._support.errors import Error, FormatError, UnsupportedError


class Missing:
    """Stands for a tensor that could not be made. `reason` is reported once something reads it."""

    def __init__(self, reason: Refusal | None = None) -> None:
        self.reason = reason


def any_missing(values: Sequence[Any]) -> bool:
    return any(isinstance(value, Missing) for value in values)


class Walk:
    """Bounds a walk's length and depth, and gathers its refusals.

    `advice_for` gives the way out, from an operator's kind and the cause.
    """

    def __init__(self, advice_for: Callable[[str, str], str]) -> None:
        self.depth, self.refusals = 0, Refusals()
        self._visited, self._advice_for = 0, advice_for

    def refusal(self, kind: str, name: str, cause: object) -> Refusal:
        return Refusal(kind, name, str(cause), self._advice_for(kind, str(cause)))

    @contextmanager
    def graph(self, nodes: int) -> Iterator[None]:
        """Enters a graph, function or branch. Leaving the outermost one raises the refusals."""
        self._visited += nodes + 1
        if self._visited > limits.NODES or self.depth > limits.NESTING:
            raise FormatError(
                f"it has more than {limits.NODES} nodes, or nests them more than "
                f"{limits.NESTING} deep"
            )
        self.depth += 1
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            self.depth -= 1
        if not self.depth:
            self.refusals.raise_any()

    def node(
        self, kind: str, name: str, count: int, translate: Callable[[], Sequence[Any] | None]
    ) -> Sequence[Any]:
        """The `count` outputs of a node, which are Missing if `translate` refuses or gives None."""
        try:
            if (results := translate()) is not None:
                return results
        except UnsupportedError as error:
            self.refusals.add(self.refusal(kind, name, error))
        except Error as error:
            raise type(error)(f"{kind} {name!r}: {error}") from None
        except MALFORMED as error:
            raise FormatError(f"{kind} {name!r} is not valid: {error}") from None
        return [Missing()] * count
