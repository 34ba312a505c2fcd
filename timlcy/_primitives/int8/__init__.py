"""Ops on int8 maps. They only predict: a layer that learns is lowered in float.

Each module is imported when a layer first names it, so a float model starts without them.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from timlcy._primitives.int8 import convolution, elementwise, pooling

__all__ = ["convolution", "elementwise", "pooling"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
