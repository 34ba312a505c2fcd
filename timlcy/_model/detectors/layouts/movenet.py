"""MoveNet, which finds the joints of one person and gives no box."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from timlcy._model.detectors.box_format import BoxFormat, Columns, Level, PointFormat
from timlcy._model.detectors.outputs import Outputs
from timlcy.layers._arithmetic import ArgMax


def movenet(outputs: Outputs, record: Mapping[str, Any]) -> BoxFormat | None:
    """(1, points, 3): y, x and a score, as shares of the input."""
    shape = outputs.shapes[0]
    if len(outputs.shapes) > 1 or shape[:-2] not in ((), (1,)) or shape[1:][-1:] != (3,):
        return None
    # Without the axis of the one person, only the search for the best cells tells it from a mesh.
    if len(shape) == 2 and not any(
        isinstance(n.layer, ArgMax) for n in outputs.graph.nodes.values()
    ):
        return None
    joints = Columns(0, shape[-2], 3)
    level = Level(joints.part(2), joints.part(0, 2), points=Columns(0, 1, 3 * joints.cells))
    form = BoxFormat([level], "pose", outputs.size, normalised=True, y_first=True, logits=False)
    return form._replace(points=PointFormat(3), normalised_points=True, point_logits=False)
