"""Text files that people write: reading one, and lists of class names."""

from __future__ import annotations

import json
import re

from timlcy import _limits
from timlcy._data.parts import tidy
from timlcy._errors import DataError
from timlcy._files import PathLike, open_for_reading

_NUMBERED = re.compile(r"(\d{1,9})\s*[\s:,;=]\s*(.+)")


def read_text(path: PathLike) -> str:
    with open_for_reading(path) as file:
        content = file.read(_limits.LIST_BYTES + 1)
    if len(content) > _limits.LIST_BYTES:
        raise DataError(f"{path} is larger than the {_limits.LIST_BYTES} bytes allowed for a list")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text. Save it again as UTF-8, or as CSV UTF-8.")
    return text.rstrip("\x1a")


def read_classes(path: PathLike) -> list[str]:
    """One name a line, perhaps after its number; or JSON, a list or a mapping of numbers."""
    text = read_text(path)
    if str(path).lower().endswith(".json"):
        return _from_json(text, path)
    lines = [tidy(line) for line in text.splitlines()]
    names = [line for line in lines if line and not line.startswith("# ")]
    if not names:
        raise DataError(f"{path} is empty; expected the name of one class on each line")
    numbered = {int(found[1]): found[2] for found in map(_NUMBERED.fullmatch, names) if found}
    if sorted(numbered) == list(range(len(names))):
        return [numbered[index] for index in range(len(names))]
    return names


def _from_json(text: str, path: PathLike) -> list[str]:
    try:
        found = json.loads(text)
        if isinstance(found, dict):
            found = [found[str(index)] for index in range(len(found))]
        # Keras lists ImageNet's classes as pairs of a code and a name.
        names = [entry[-1] if isinstance(entry, list) else entry for entry in found]
        if isinstance(found, list) and names and all(isinstance(name, str) for name in names):
            return [tidy(name) for name in names]
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise DataError(f'{path}: expected JSON such as ["cat", "dog"] or {{"0": "cat", "1": "dog"}}')
