"""The table of operators.

A function takes the draft, then the node's inputs by position and its attributes by name. So its
signature lists the attributes that it understands, and a parameter that may be given either way
serves for the attributes that later opsets made inputs. It returns a value, a list for a sequence,
or a tuple for several outputs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

Translation = TypeVar("Translation", bound=Callable[..., Any])
Allowed = Collection[Any] | Callable[[Any], bool]

# Hints for the in-place execution of opset 1.
_WITHOUT_EFFECT = {"consumed_inputs"}


class Operator(NamedTuple):
    translate: Callable[..., Any]
    attributes: frozenset[str]
    allowed: Mapping[str, Allowed]
    takes_integers: bool

    def objections(self, attributes: Mapping[str, Any]) -> Iterator[str]:
        """Yields each attribute that is unsupported, whatever the inputs are."""
        for name, value in attributes.items():
            if name not in self.attributes:
                yield f"attribute {name} is not supported"
            elif name in self.allowed:
                allowed = self.allowed[name]
                if not (allowed(value) if callable(allowed) else value in allowed):
                    yield f"{name}={value!r} is not supported"

    def __call__(self, draft: Any, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
        meant = {name: value for name, value in attributes.items() if name not in _WITHOUT_EFFECT}
        return self.translate(draft, *inputs, **meant)


OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str, integers: bool = False, **allowed: Allowed
) -> Callable[[Translation], Translation]:
    """Enter a function in the table. Keywords restrict the values of attributes.

    A name begins with its domain, unless that is the standard's.

    Computed tensors are float32. `integers` says that the result is right even so for those that
    the file declares to be whole numbers or booleans.
    """

    def enter(translate: Translation) -> Translation:
        attributes = _WITHOUT_EFFECT | {
            name
            for name, parameter in inspect.signature(translate).parameters.items()
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        }
        for name in names:
            OPERATORS[name] = Operator(translate, frozenset(attributes), allowed, integers)
        return translate

    return enter
