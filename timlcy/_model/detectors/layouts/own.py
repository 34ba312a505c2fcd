"""The head that `finetune` puts on a trunk."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from timlcy._model.detectors.box_format import BoxFormat, Columns, Level, Suppression
from timlcy._model.detectors.outputs import Outputs


def own(outputs: Outputs, record: Mapping[str, Any]) -> BoxFormat | None:
    """One map of (classes + 4, rows, columns). Its cells share the input evenly."""
    if len(outputs.shapes) != 1 or len(shape := outputs.shapes[0]) != 3 or shape[0] < 5:
        return None
    whole = Columns(0, shape[1] * shape[2], shape[0], cells_last=True)
    y, x = np.indices(shape[1:]).reshape(2, -1) + 0.5
    anchors = np.stack(np.broadcast_arrays(x, y, 1, 1), 1)
    level = Level(whole.part(0, -4), whole.part(-4), None, anchors.astype(np.float32))
    rules = Suppression(votes=True)
    return BoxFormat([level], "distances", (shape[1], shape[2]), logits=True, suppression=rules)
