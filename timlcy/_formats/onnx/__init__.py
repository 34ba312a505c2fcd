"""ONNX files.

Reading: `translate` walks the file's nodes and hands each to its function in `operators`, which
works out what is known at load and drafts layers for the rest. `batch` finds out whether samples
are independent, and `assemble` turns the draft into a Model.

Writing: `export` has one function for each kind of layer, and `writer` streams the file.
"""

from timlcy._formats.onnx.reader import read
from timlcy._formats.onnx.writer import write

__all__ = ["read", "write"]
