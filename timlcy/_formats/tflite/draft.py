"""A draft, with what the operators need to know of the one that is being translated."""

from __future__ import annotations

from typing import TYPE_CHECKING

from timlcy._formats.importing.draft import Draft
from timlcy._formats.tflite.contents import Contents, TensorInfo

if TYPE_CHECKING:
    from timlcy._formats.tflite.operators.detection import EmbeddedNms


class LiteDraft(Draft):
    def __init__(self, contents: Contents) -> None:
        super().__init__()
        self.contents = contents
        # SAME padding and the sizes that converters write out hold for one input size.
        self.fix_input_size()
        self.inputs: list[TensorInfo | None] = []
        self.outputs: list[TensorInfo] = []
        self.nms: EmbeddedNms | None = None
