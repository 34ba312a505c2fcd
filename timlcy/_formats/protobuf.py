"""Protocol buffer classes, built from tables of fields, so that no generated code is shipped."""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from timlcy._formats.git_lfs import refuse_pointer
from timlcy._support.errors import FormatError, InstallError
from timlcy._support.files import PathLike, open_for_reading, unchanged
from timlcy._support.system import available_memory

try:
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
except ImportError as error:
    raise InstallError(
        "ONNX and Caffe files need protobuf: pip install protobuf, or apt install python3-protobuf"
    ) from error

MAX_BYTES = 2**31 - 1  # Of one message, in every implementation of the format.

_Field = descriptor_pb2.FieldDescriptorProto


def build(package: str, messages: Mapping[str, str]) -> SimpleNamespace:
    """A proto2 class for each message, as an attribute of the result.

    A message is its fields, with commas between: "1 name bytes, 2 pad uint32*". A type is a scalar
    of protobuf's or a message, and * repeats it.
    """
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for name, fields in messages.items():
        declared = file.message_type.add(name=name)
        for number, field_name, text in map(str.split, fields.split(",")):
            kind = text.rstrip("*")
            field = declared.field.add(name=field_name, number=int(number))
            field.label = _Field.LABEL_REPEATED if text.endswith("*") else _Field.LABEL_OPTIONAL
            if kind in messages:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")

    pool = descriptor_pool.DescriptorPool()  # Our own, which cannot clash with onnx's or Caffe's.
    pool.AddSerializedFile(file.SerializeToString())
    factory: Any = message_factory
    # GetMessageClass came with protobuf 4.22.
    make = getattr(factory, "GetMessageClass", None) or factory.MessageFactory(pool).GetPrototype
    return SimpleNamespace(
        **{name: make(pool.FindMessageTypeByName(f"{package}.{name}")) for name in messages}
    )


def read(kind: Any, path: PathLike, what: str) -> Any:
    """The binary file as a message of class `kind`. `what` names it, as in "an ONNX model"."""
    with open_for_reading(path) as file, unchanged(file.fileno(), path):
        refuse_pointer(file, path, what)
        size = os.fstat(file.fileno()).st_size
        if size > MAX_BYTES:
            raise FormatError(f"{path} has {size} bytes, more than {what} can hold")
        # The file's bytes and the parsed message exist together.
        if 2 * size > (free := available_memory()):
            raise MemoryError(f"it needs {2 * size} bytes to open, and {free} are free")
        content = file.read()
    return parse(kind, content, path, what)


def parse(kind: Any, content: bytes, name: object, what: str) -> Any:
    """As `read`, for a file's bytes."""
    try:
        return kind.FromString(content)
    except (message.DecodeError, UnicodeDecodeError, RecursionError):
        # Older parsers report a lack of memory as damage. This raises MemoryError if it was that.
        bytes(len(content))
        raise FormatError(
            f"{name} is cut off, damaged or not {what}: its {len(content)} bytes do not parse. "
            "Copy or download it again."
        ) from None
