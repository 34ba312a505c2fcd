"""Parsers for JSON, YAML, XML and Python literals from other people's files.

Each refuses a document past the bounds in `limits` before it parses it. `name` is what a refusal
calls the document, usually its path, and `error` is the refusal's class. Invalid text is refused
in the same way.
"""

from __future__ import annotations

import json
import re
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

from timlcy._support import limits
from timlcy._support.errors import Error, FormatError, InstallError
from timlcy._support.files import PathLike, open_for_reading, unreadable
from timlcy._support.text import format_bytes

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


def read_bytes(
    path: PathLike, error: type[Error] = FormatError, most: int = limits.DOCUMENT_BYTES
) -> bytes:
    """The whole of a file that may have `most` bytes."""
    with open_for_reading(path) as file:
        try:
            return read_stream(file, path, error, most)
        except OSError as cause:
            raise unreadable(path, cause) from cause


def read_stream(
    file: IO[bytes],
    name: object,
    error: type[Error] = FormatError,
    most: int = limits.DOCUMENT_BYTES,
) -> bytes:
    """The rest of an open file. It is read in pieces, since `read(most)` allocates `most`."""
    pieces, size = [], 0
    while piece := file.read(2**16):
        if (size := size + len(piece)) > most:
            raise _too_large(name, error, format_bytes(most))
        pieces.append(piece)
    return b"".join(pieces)


def parse_json(
    text: str | bytes,
    name: object,
    error: type[Error] = FormatError,
    most: int = limits.JSON_VALUES,
) -> Any:
    """The value of a JSON document that may hold `most` values."""
    if json_values(text) > most:
        raise _too_large(name, error, f"{most} values")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise error(f"{name} is no valid JSON: {cause}") from None


def json_values(text: str | bytes) -> int:
    """An upper bound on the values within a JSON document: its commas and opening brackets."""
    marks: Any = ",[{" if isinstance(text, str) else b",[{"
    return sum(map(text.count, marks))


def parse_literal(text: str, name: object) -> Any:
    """The value of a Python literal, or None if the text is not one."""
    import ast

    check_tokens(text, name)
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None  # Python's parser reports deep nesting as MemoryError.


def parse_yaml(text: str, name: object, error: type[Error] = FormatError) -> Any:
    """The value of a YAML document. All scalars stay text, so a class may be called no or 010."""
    try:
        import yaml
    except ModuleNotFoundError:
        raise InstallError(
            f"reading {name} needs PyYAML. Install it with `pip install pyyaml` or, on a board, "
            "`sudo apt install python3-yaml`."
        ) from None
    check_tokens(text, name, error)
    try:
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as cause:
        raise error(f"{name} is no valid YAML: {' '.join(str(cause).split())}") from None
    _check_aliases(content, name, error)
    return content


def parse_xml(
    content: bytes, name: object, error: type[Error] = FormatError, most: int = limits.XML_MARKS
) -> Element:
    """The root of an XML document that may hold `most` tags and attributes."""
    from xml.etree import ElementTree

    if content.count(b"<") + content.count(b"=") > most:
        raise _too_large(name, error, f"{most} tags and attributes")
    if b"<!ENTITY" in content.replace(b"\0", b""):  # UTF-16 has zeros between the letters.
        raise error(f"{name} declares XML entities, which can expand without end. Remove them.")
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as cause:
        raise error(
            f"{name} is no valid XML: {cause}. Save it again as UTF-8, or remove it."
        ) from None


def check_tokens(
    text: str, name: object, error: type[Error] = FormatError, most: int = limits.TOKENS
) -> None:
    """Refuses a text of more than `most` words and punctuation marks."""
    if len(text) > most and next(islice(re.finditer(r"\w+|\S", text), most, None), None):
        raise _too_large(name, error, f"{most} words and punctuation marks")


def _check_aliases(content: Any, name: object, error: type[Error]) -> None:
    """Bound a document with its aliases written out. A few lines can stand for billions."""
    pending, values, characters = [content], 0, 0
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            characters += len(value)
        elif value:
            values += len(value)
            pending += [*value, *value.values()] if isinstance(value, dict) else value
        if values > limits.TOKENS or characters > limits.DOCUMENT_BYTES:
            bounds = f"{limits.TOKENS} values or {format_bytes(limits.DOCUMENT_BYTES)}"
            raise _too_large(name, error, f"{bounds}, with its aliases written out")


def _too_large(name: object, error: type[Error], bound: str) -> Error:
    return error(
        f"{name} is past the limit of {bound}. Check that it is the right file, and remove "
        "from it what is not needed."
    )
