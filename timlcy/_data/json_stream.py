"""Reading a large JSON file of labels one entry at a time, so that memory does not follow it."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterator
from typing import IO, Any

from timlcy._support import limits
from timlcy._support.documents import json_values
from timlcy._support.errors import DataError
from timlcy._support.files import open_for_reading, unreadable
from timlcy._support.text import format_bytes

_SPACE = re.compile(r"\s*")
_PIECE = 2**16


def json_entries(path: str) -> Iterator[tuple[str, Any]]:
    """Yield each key of the file's object with its value, or with each item if that is a list.

    The items of a file that is itself a list have the key "".
    """
    with open_for_reading(path) as file, io.TextIOWrapper(file, "utf-8-sig") as text:
        check_export_size(path, file)
        try:
            yield from _Reader(text, path).entries()
        except OSError as error:
            raise unreadable(path, error) from error
        except (UnicodeDecodeError, RecursionError) as error:
            raise DataError(f"{path} is no valid JSON in UTF-8: {error}.") from None


def check_export_size(path: str, file: IO[bytes]) -> None:
    if os.fstat(file.fileno()).st_size > limits.EXPORT_BYTES:
        raise DataError(
            f"{path} is past the limit of {format_bytes(limits.EXPORT_BYTES)} for a file of "
            "labels. Export fewer images at a time."
        )


class _Reader:
    def __init__(self, file: IO[str], path: str) -> None:
        self._file, self._path, self._text, self._at = file, path, "", 0
        self._decoder = json.JSONDecoder()

    def entries(self) -> Iterator[tuple[str, Any]]:
        if self._takes("{"):
            for _ in self._members("}"):
                key = self._value()
                self._expect(":")
                yield from self._items(key)
        else:
            yield from self._items("")

    def _items(self, key: str) -> Iterator[tuple[str, Any]]:
        for _ in self._members("]") if self._takes("[") else [None]:
            yield key, self._value()

    def _members(self, closing: str) -> Iterator[None]:
        """Yield before each member of a list or an object, and take its closing bracket."""
        if not self._takes(closing):
            yield None
            while self._takes(","):
                yield None
            self._expect(closing)

    def _takes(self, mark: str) -> bool:
        """Skip any space, and then this mark if it comes next."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                break
        is_next = self._text.startswith(mark, self._at)
        self._at += len(mark) * is_next
        return is_next

    def _expect(self, mark: str) -> None:
        if not self._takes(mark):
            raise self._invalid(f"Expecting {mark!r}")

    def _value(self) -> Any:
        self._takes("")
        if len(self._text) - self._at < 64:  # A number must not be cut at the end of a piece.
            self._read_more()
        while True:
            try:
                value, self._at = self._decoder.raw_decode(self._text, self._at)
                return value
            except ValueError as error:
                if not self._read_more():
                    raise self._invalid(getattr(error, "msg", str(error))) from None

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        # Base64 pictures are long but cheap, whereas each value becomes an object.
        if len(rest) > limits.ENTRY_BYTES or json_values(rest) > limits.ENTRY_VALUES:
            raise self._invalid(
                f"an entry is damaged, or is past the limit of {format_bytes(limits.ENTRY_BYTES)} "
                f"or {limits.ENTRY_VALUES} values"
            )
        piece = self._file.read(max(_PIECE, len(rest) // 2))
        self._text, self._at = rest + piece, 0
        return bool(piece)

    def _invalid(self, cause: str) -> DataError:
        near = self._text[self._at : self._at + 40]
        return DataError(f"{self._path} is no valid JSON near {near!r}: {cause}. Export it again.")
