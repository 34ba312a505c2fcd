"""Prototxt files, read without a schema: forks of Caffe add fields, and each must be named."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import text_format

from timlcy._formats.git_lfs import refuse_pointer
from timlcy._support import documents, limits
from timlcy._support.errors import FileError, FormatError
from timlcy._support.files import PathLike, open_for_reading, unchanged

T = TypeVar("T")

_CLOSERS = {"{": "}", "<": ">"}


class Message:
    """Fields by name. Values are text until a caller says what kind it expects."""

    def __init__(self) -> None:
        self.fields: dict[str, list[Message | str]] = {}

    def __contains__(self, field: str) -> bool:
        return field in self.fields

    def add(self, field: str, value: Message | str) -> None:
        self.fields.setdefault(field, []).append(value)

    def unknown(self, known: Collection[str]) -> list[str]:
        return [field for field in self.fields if field not in known]

    def blocks(self, field: str) -> list[Message]:
        values = self.fields.get(field, [])
        blocks = [value for value in values if isinstance(value, Message)]
        if len(blocks) != len(values):
            raise FormatError(f"{field} must be a block in braces")
        return blocks

    def block(self, field: str) -> Message:
        return _single(field, self.blocks(field), Message())

    def _converted(self, field: str, convert: Callable[[str], T], kind: str) -> list[T]:
        converted = []
        for value in self.fields.get(field, []):
            if not isinstance(value, str):
                raise FormatError(f"{field} must be {kind}, not a block")
            try:
                converted.append(convert(value))
            except ValueError:
                raise FormatError(f"{field} must be {kind}, got {value[:40]!r}") from None
        return converted

    def texts(self, field: str) -> list[str]:
        return self._converted(field, str, "text")

    def text(self, field: str, default: str = "") -> str:
        return _single(field, self.texts(field), default)

    def integers(self, field: str) -> list[int]:
        return self._converted(field, _integer, "a whole number")

    def integer(self, field: str, default: int | None = None) -> int:
        return _single(field, self.integers(field), default)

    def numbers(self, field: str) -> list[float]:
        return self._converted(field, _number, "a finite number")

    def number(self, field: str, default: float | None = None) -> float:
        return _single(field, self.numbers(field), default)

    def flags(self, field: str) -> list[bool]:
        return self._converted(field, text_format.ParseBool, "true or false")

    def flag(self, field: str, default: bool = False) -> bool:
        return _single(field, self.flags(field), default)

    def choice(self, field: str, names: Sequence[str], default: str | None = None) -> str:
        """A value of an enumeration, which is given by name or by its place in `names`."""
        value = self.text(field, default or names[0])
        value = {str(index): name for index, name in enumerate(names)}.get(value, value)
        if value not in names:
            raise FormatError(f"{field} must be one of {', '.join(names)}; got {value[:40]!r}")
        return value


def _integer(text: str) -> int:
    return int(text_format.ParseInteger(text, is_signed=True, is_long=True))


def _number(text: str) -> float:
    value = float(text_format.ParseFloat(text))
    if not abs(value) < 3.5e38:
        raise ValueError(text)
    return value


def _single(field: str, values: list[T], default: T | None) -> T:
    if any(value != values[0] for value in values[1:]):
        raise FormatError(f"{field} is given {len(values)} times; keep one")
    value = values[0] if values else default
    if value is None:
        raise FormatError(f"{field} is missing")
    return value


def parse(path: PathLike) -> Message:
    with open_for_reading(path) as file, unchanged(file.fileno(), path):
        refuse_pointer(file, path, "a model")
        is_binary = b"\0" in file.peek(1)  # type: ignore[attr-defined]
        content = (
            b"\0" if is_binary else documents.read_stream(file, path, most=limits.HEADER_BYTES)
        )
    if b"\0" in content:
        raise FormatError(
            f"{path} is not a prototxt, which is UTF-8 text. Give the .prototxt as the model and "
            "the .caffemodel as its weights."
        )
    text = content.decode("utf-8-sig", "replace")
    documents.check_tokens(text, path, most=limits.PROTOTXT_TOKENS)
    try:
        return _message(text_format.Tokenizer(io.StringIO(text, newline=None)), "", 0)
    except text_format.ParseError as error:
        cause = str(error).rpartition("': ")[2][:100]  # Without the line, which may be endless.
        raise FormatError(
            f"{path} is cut off or is not valid prototxt, at line {error.GetLine()}, "
            f"column {error.GetColumn()}: {cause}"
        ) from None


def _message(tokens: Any, closer: str, depth: int) -> Message:
    if depth > limits.NESTING:
        raise tokens.ParseError(f"blocks nest deeper than the limit of {limits.NESTING}")
    message = Message()
    while not tokens.AtEnd() and tokens.token != closer:
        field = tokens.ConsumeIdentifier()
        if not tokens.TryConsume(":") and tokens.token not in ("{", "<", "["):
            raise tokens.ParseError(f"expected ':' or '{{' after {field}")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                message.add(field, _value(tokens, depth))
                tokens.TryConsume(",")
        else:
            message.add(field, _value(tokens, depth))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    if closer:
        tokens.Consume(closer)
    return message


def _value(tokens: Any, depth: int) -> Message | str:
    token: str = tokens.token
    if token[:1] in ("'", '"'):
        return str(tokens.ConsumeByteString().decode(errors="replace"))
    if token not in _CLOSERS and not token.lstrip("+-.")[:1].isalnum():
        raise tokens.ParseError("expected a value")
    tokens.NextToken()
    return _message(tokens, _CLOSERS[token], depth + 1) if token in _CLOSERS else token


def locate(name: str, holder: PathLike) -> str:
    """The file that `holder` names, relative to the top of a Caffe tree that may be long gone."""
    name = os.fsdecode(name.encode())  # The locale may not be UTF-8.
    parts = [part for part in name.replace("\\", "/").split("/") if part]
    folders = Path(holder).absolute().parents
    # The holder's own tree comes first: every project has a train_val.prototxt.
    places = [folder / name for folder in folders]
    places += [folders[0].joinpath(*parts[start:]) for start in range(len(parts))]
    for place in [*places, Path(name)]:
        if os.path.isfile(place):
            return os.fspath(place)
    raise FileError(
        f"{holder} refers to {name!r}, which does not exist. "
        f"Correct the path, or put that file in {folders[0]}."
    )
