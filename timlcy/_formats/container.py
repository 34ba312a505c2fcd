"""Tensors and one JSON document in the safetensors layout, streamed and checksummed."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

from timlcy._formats import git_lfs
from timlcy._storage.sources import InFile, OpenFile, Source
from timlcy._support import checks, documents, limits
from timlcy._support.errors import FormatError, UnsupportedError
from timlcy._support.files import PathLike, open_for_reading, replacing
from timlcy._support.types import DType

_ALIGNMENT = 64
_CODES: dict[DType, str] = {"float32": "F32", "float16": "F16", "int8": "I8"}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def write(
    path: PathLike, kind: str, version: int, document: Any, tensors: Mapping[str, Source]
) -> None:
    """Writes a document and its tensors.

    `kind` is "model" or "checkpoint", each with versions of its own.
    """
    metadata, checksums = _metadata(kind, version, document), dict.fromkeys(tensors, 0)
    blank = _readable_header(path, metadata, tensors)
    with replacing(path) as file:
        # Checksums have a fixed width, so the header can be written again in the same room.
        file.write(blank)
        for name, source in tensors.items():
            for piece in source.stored_pieces():
                checksums[name] = zlib.crc32(piece.data, checksums[name])
                file.write(piece.data)
        file.seek(0)
        file.write(_header(metadata, tensors, checksums))


def file_size(
    path: PathLike, kind: str, version: int, document: Any, tensors: Mapping[str, Source]
) -> int:
    """The bytes that `write` would write. It refuses what `write` would."""
    header = _readable_header(path, _metadata(kind, version, document), tensors)
    return len(header) + sum(source.nbytes for source in tensors.values())


def _metadata(kind: str, version: int, document: Any) -> dict[str, str]:
    content = _as_json(document).decode()
    return {"format": f"timlcy {kind}", "version": str(version), "content": content}


def _as_json(value: Any, **options: Any) -> bytes:
    """Encodes a value as JSON in UTF-8. Only the undecodable bytes of a file's name are escaped."""
    return json.dumps(value, ensure_ascii=False, **options).encode(errors="backslashreplace")


def _readable_header(
    path: PathLike, metadata: dict[str, str], tensors: Mapping[str, Source]
) -> bytes:
    """The header with blank checksums. Raises if `read` would refuse it."""
    if "__metadata__" in tensors:
        raise UnsupportedError(f"cannot write {path}: a tensor is named __metadata__; rename it")
    header = _header(metadata, tensors, dict.fromkeys(tensors, 0))
    if (
        len(header) - 8 > limits.HEADER_BYTES
        or documents.json_values(header[8:]) > limits.HEADER_VALUES
    ):
        raise UnsupportedError(
            f"cannot write {path}: its class names and layers take {len(header)} bytes, and a "
            f"file may have {limits.HEADER_BYTES} bytes and {limits.HEADER_VALUES} values. Use "
            "shorter names, or keep them in a list."
        )
    return header


def _header(
    metadata: dict[str, str], tensors: Mapping[str, Source], checksums: dict[str, int]
) -> bytes:
    sums = json.dumps({name: f"{checksum:08x}" for name, checksum in checksums.items()})
    header: dict[str, Any] = {"__metadata__": metadata | {"crc32": sums}}
    offset = 0
    for name, source in tensors.items():
        span = [offset, offset := offset + source.nbytes]
        header[name] = {
            "dtype": _CODES[source.dtype],
            "shape": list(source.shape),
            "data_offsets": span,
        }
    header["__metadata__"]["header_crc32"] = _checksum(header)
    text = _as_json(header, separators=(",", ":"))
    text += b" " * (-(len(text) + 8) % _ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def _checksum(header: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(header, sort_keys=True).encode()):08x}"


def read(path: PathLike, kind: str, newest: int) -> tuple[int, Any, dict[str, Source]]:
    """The version, document and tensors. These are checked, and then left in the file."""
    with open_for_reading(path) as file:
        try:
            return _parse(file, str(path), kind, newest)
        except FormatError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise _damaged(path, f"its header is not that of a timlcy {kind} ({error})") from None


def _parse(file: BinaryIO, path: str, kind: str, newest: int) -> tuple[int, Any, dict[str, Source]]:
    kept = OpenFile(file, path)
    size = kept.size
    header = read_header(file, path, size)
    metadata = header["__metadata__"]
    if metadata["format"] != f"timlcy {kind}":
        raise FormatError(f"{path} is a {metadata['format']}; expected a timlcy {kind}.")
    version = int(metadata["version"])
    if version > newest:
        raise FormatError(
            f"{path} has format version {version}, and this timlcy reads up to {newest}. "
            "Upgrade timlcy."
        )
    if metadata.pop("header_crc32") != _checksum(header):
        raise _damaged(path, "its header fails its checksum")
    del header["__metadata__"]

    start, checksums = file.tell(), _from_json(metadata["crc32"], path)
    expected = start + max((entry["data_offsets"][1] for entry in header.values()), default=0)
    if size != expected:
        state = "is cut off" if size < expected else "runs on"
        raise _damaged(path, f"it {state}: expected {expected} bytes, found {size}")
    tensors: dict[str, Source] = {}
    reached = 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        shape = checks.integers("a shape", entry["shape"])
        dtype = _DTYPES[entry["dtype"]]
        tensors[name] = tensor = InFile(
            kept, start + reached, shape, dtype, int(checksums[name], 16)
        )
        if entry["data_offsets"] != [reached, reached := reached + tensor.nbytes]:
            raise _damaged(path, f"tensor {name!r} is not {dtype} of shape {shape}")
        if not tensor.is_intact():
            raise _damaged(path, f"tensor {name!r} fails its checksum")
    return version, _from_json(metadata["content"], path), tensors


def read_header(file: BinaryIO, path: str, size: int) -> Any:
    git_lfs.refuse_pointer(file, path, "a model")
    length = int.from_bytes(file.read(8), "little")
    if length > limits.HEADER_BYTES:
        raise _damaged(path, f"it claims a header of {length} bytes, over {limits.HEADER_BYTES}")
    if size < 8 + length:
        raise _damaged(path, f"it is cut off: expected at least {8 + length} bytes, found {size}")
    return _from_json(file.read(length), path)


def _from_json(text: str | bytes, path: PathLike) -> Any:
    try:
        return documents.parse_json(text, "its header", most=limits.HEADER_VALUES)
    except FormatError as error:
        raise _damaged(path, str(error).partition(". ")[0]) from None


def _damaged(path: PathLike, cause: str) -> FormatError:
    return FormatError(f"{path} cannot be read: {cause}. Copy or save the file again.")
