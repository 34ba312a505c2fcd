"""A clone without Git LFS has a short text in place of each large file."""

from __future__ import annotations

from typing import BinaryIO

from timlcy._support.errors import FormatError
from timlcy._support.files import PathLike

_START = b"version https://git-lfs"


def refuse_pointer(file: BinaryIO, path: PathLike, what: str) -> None:
    """Raises FormatError if a newly opened file is a Git LFS pointer.

    The file's position does not move. `what` names its content, as in "an ONNX model".
    """
    if file.peek(len(_START)).startswith(_START):  # type: ignore[attr-defined]
        raise FormatError(f"{path} is a Git LFS pointer, not {what}. Run `git lfs pull`.")
