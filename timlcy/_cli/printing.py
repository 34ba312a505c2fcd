"""Prints a command's result as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any


def print_json(document: Mapping[str, Any]) -> None:
    """Print one line. A value that is an iterator is printed as a list, an item at a time."""
    print("{", end="")
    for position, (key, value) in enumerate(document.items()):
        print(f"{', ' * (position > 0)}{json.dumps(key)}: ", end="")
        if isinstance(value, Iterator):
            print("[", end="")
            for index, item in enumerate(value):
                print(", " * (index > 0) + json.dumps(item), end="")
            print("]", end="")
        else:
            print(json.dumps(value), end="")
    print("}")
