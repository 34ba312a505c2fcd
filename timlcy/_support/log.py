"""The library's logger."""

from __future__ import annotations

import logging
import os
from functools import lru_cache

from timlcy._support.text import printable

log = logging.getLogger("timlcy")


def _escape(record: logging.LogRecord) -> bool:
    """Escapes control characters in a warning, which may go straight to the terminal."""
    if not (message := record.getMessage()).isprintable():
        record.msg, record.args = printable(message), ()
    return True


log.addFilter(_escape)


@lru_cache(maxsize=256)
def _warnings_given(folder: str) -> set[str]:
    return set()


def warn_once_a_folder(message: str, path: str, *arguments: object) -> None:
    """Warns about a file, once for each folder and message. The path fills the first `%s`."""
    given = _warnings_given(os.path.dirname(path))
    if message not in given:
        given.add(message)
        log.warning(message, path, *arguments)
