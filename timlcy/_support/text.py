"""Numbers and names as messages show them."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterable
from contextlib import suppress

# Control characters, separators of lines, changes of direction, and what is no character at all.
_STEERING = r"[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def listed(names: Iterable[str], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def format_bytes(count: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def printable(text: object) -> str:
    """Escapes control characters, so that a name from a file cannot steer the terminal."""
    return printable_lines(str(text)).replace("\n", "\\n")


def printable_lines(text: str) -> str:
    """As `printable`, but the ends of lines stay."""
    if text.isascii() and text.replace("\n", "").isprintable():
        return text
    with suppress(UnicodeEncodeError):  # Some locales take a UTF-8 name for undecodable bytes.
        text = text.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return re.sub(_STEERING, lambda found: ascii(found[0])[1:-1], text)


def as_typed(path: str) -> str:
    """A file's name as UTF-8, whatever the locale took its bytes for."""
    return os.fsencode(path).decode(errors="surrogateescape")


def without_secrets(text: str) -> str:
    """Cut each address in a text down to its host, since any other part may hold a password."""

    def host_only(address: re.Match[str]) -> str:
        user, _, rest = address[2].rpartition("@")
        host = re.split("[/?#]", rest)[0]
        # With one of these marks before the last @, the supposed host could be a password's end.
        is_sure = not re.search("[/?#]", user) and re.fullmatch(r"(\[.*\]|[^:]*)(:\d+)?", host)
        return address[1] + (host if is_sure else "...")

    return re.sub(r"(\w+://)((?:.*@)?\S*)", host_only, text)


def unused_name(name: str, taken: Container[str]) -> str:
    candidate, count = name, 1
    while not candidate or candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate
