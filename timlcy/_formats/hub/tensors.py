"""The tensors of a safetensors file, by name. They stay in the file until they are packed."""

from __future__ import annotations

import math

import numpy as np

from timlcy._formats import container
from timlcy._storage.sources import InFile, OpenFile, Source
from timlcy._support import checks
from timlcy._support.errors import FormatError, UnsupportedError
from timlcy._support.files import open_for_reading
from timlcy._support.types import DType, Floats

_DTYPES: dict[str, DType] = {"F32": "float32", "F16": "float16", "BF16": "float16"}


class _Bfloat16(Source):
    """Widens bfloat16, which NumPy lacks. Each value is the upper half of a float32."""

    def __init__(self, halves: Source) -> None:
        self.shape, self._halves = halves.shape, halves

    def span(self, start: int, stop: int) -> Floats:
        bits = self._halves.stored_span(start, stop).view(np.uint16).astype(np.uint32)
        return (bits << np.uint32(16)).view(np.float32)


class Tensors:
    def __init__(self, path: str) -> None:
        self.path = path
        with open_for_reading(path) as file:
            self._file = OpenFile(file, path)
            size = self._file.size
            try:
                header = container.read_header(file, path, size)
                # Batch normalisation counts its steps, which changes no result.
                entries = {
                    name: entry
                    for name, entry in header.items()
                    if name != "__metadata__" and not name.endswith(".num_batches_tracked")
                }
                self.shapes = {
                    name: checks.integers("a shape", entry["shape"])
                    for name, entry in entries.items()
                }
                self._codes = {name: str(entry["dtype"]) for name, entry in entries.items()}
                self._spans = {
                    name: [file.tell() + checks.integer("an offset", n, 0, 2**62) for n in (a, b)]
                    for name, entry in entries.items()
                    for a, b in [entry["data_offsets"]]
                }
            except FormatError:
                raise
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                raise self.damaged(f"its header is not that of safetensors ({error})") from None
            if (end := max((stop for _, stop in self._spans.values()), default=0)) > size:
                raise self.damaged(f"it is cut off: expected {end} bytes, found {size}")

    def damaged(self, cause: str) -> FormatError:
        return FormatError(f"{self.path} cannot be read: {cause}. Copy it again.")

    def source(self, name: str) -> Source:
        code, shape, (start, stop) = self._codes[name], self.shapes[name], self._spans[name]
        if code not in _DTYPES:
            raise UnsupportedError(
                f"{self.path} holds {name!r} as {code}; save the model as float32 or float16"
            )
        if stop - start != math.prod(shape) * np.dtype(_DTYPES[code]).itemsize:
            raise self.damaged(f"tensor {name!r} is not {code} of shape {shape}")
        source = InFile.as_opened(self._file, start, shape, _DTYPES[code])
        return _Bfloat16(source) if code == "BF16" else source
