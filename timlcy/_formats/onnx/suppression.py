"""A detector's last NonMaxSuppression. The graph stops before it, and `detect` suppresses.

Exporters follow it with nodes that pick out the boxes that are left. Those are cut off too, once
it is clear that they only report. A threshold on the scores may come before it, and is cut off too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._formats.importing.values import Value, number
from timlcy._formats.onnx.schema import text
from timlcy._formats.onnx.wiring import Wiring
from timlcy._support import checks
from timlcy._support.errors import ArgumentError, ShapeError, UnsupportedError
from timlcy.layers._arithmetic import ArgMax

if TYPE_CHECKING:
    from timlcy._model.graph import Graph
    from timlcy._model.model import Model

# These pick, sort and count, and work out indices or the picture's own coordinates.
_REPORTING = b"""
    Gather GatherND GatherElements Slice Split Concat Reshape Flatten Squeeze Unsqueeze Transpose
    Identity Cast Shape Size TopK Neg Add Sub Mul Div Mod Min Max Clip ReduceMin ReduceMax Pad
    Expand Tile Range ConstantOfShape ScatterND
""".split()
_TENSORFLOW = ("tf2onnx", "keras2onnx")
_MOST_RESCALINGS = 4
_ADVICE = "Export the detector without its suppression of overlaps."


def embedded_nms(graph: Any, folder: str) -> EmbeddedNms | None:
    found = [node for node in graph.node if node.op_type == b"NonMaxSuppression"]
    if len(found) != 1 or len(found[0].input) < 2 or not found[0].output:
        return None
    after, tail = set(found[0].output), []
    for node in graph.node:
        if after.intersection(node.input):
            after.update(node.output)
            tail.append(node)
    is_used = any(entry.name in after for entry in graph.output)
    return EmbeddedNms(graph, found[0], tail, folder) if is_used else None


def check_scale_factor(constants: Mapping[str, Any]) -> None:
    """Refuse a `scale_factor` other than 1, by which PaddlePaddle's graphs divide their boxes."""
    if np.any(np.not_equal(constants.get("scale_factor", 1), 1)):
        raise ArgumentError(
            "a scale_factor other than 1,1 would misplace the boxes, since timlcy scales them to "
            "each picture itself. Give it as 1,1 (--constant scale_factor=1,1)."
        )


class EmbeddedNms:
    def __init__(self, graph: Any, node: Any, tail: Sequence[Any], folder: str) -> None:
        self._graph, self._node, self._tail = graph, node, tail
        self._wiring = wiring = Wiring(graph, folder)
        self._maker, self._number = wiring.maker, wiring.number
        self._drops_first_class = 0 in self._backgrounds()
        classes = self._picked_classes()
        self._unshifted = self._before_shift(node.input[0]) if classes else None
        boxes, scores, self._least = self._before_threshold(self._unshifted or node.input[0])
        # What the graph gives instead.
        self._extras = self._further_columns(scores) if classes else []
        self.outputs: list[bytes] = [boxes, scores, *classes, *self._extras]
        self.limits: list[bytes] = [name for name in node.input[2:5] if name]

    def _picked_classes(self) -> list[bytes]:
        """The ArgMax that gives each box's class, in a graph where a box has only one score."""
        wanted = {name for node in self._tail for name in node.input}
        wanted -= {name for node in (self._node, *self._tail) for name in node.output}
        found = []
        for node in reversed(self._graph.node):
            if wanted.intersection(node.output):
                if node.op_type == b"ArgMax":
                    found.append(node.output[0])
                elif node.op_type == b"TopK":
                    raise UnsupportedError(
                        f"it picks its best cells before its NonMaxSuppression. {_ADVICE}"
                    )
                elif node.op_type in _REPORTING:
                    wanted.update(node.input)
        return found[:1]

    def _further_columns(self, scores: bytes) -> list[bytes]:
        """Ultralytics' keypoints or masks' weights, which follow the scores; and any prototypes."""
        best = self._maker(scores, b"ReduceMax")
        split = best and self._maker(best.input[0], b"Split", b"Slice")
        parts = [
            name
            for node in self._graph.node
            if split and (node.op_type, node.input[:1]) == (split.op_type, split.input[:1])
            for name in node.output
        ]
        if len(parts) != 3 or not any(parts[2] in node.input for node in self._graph.node):
            return []
        picked = {name for node in self._tail for name in node.output}
        return [parts[2], *(y.name for y in self._graph.output if y.name not in picked)]

    def _before_shift(self, boxes: bytes) -> bytes | None:
        """The boxes before YOLO's exporters move each class's apart, to suppress all as one."""
        joined = self._maker(boxes, b"Concat")  # Ultralytics' has room for an angle.
        total = self._maker(joined.input[0] if joined else boxes, b"Add")
        for plain, shift in (total.input, total.input[::-1]) if total else ():
            product = self._maker(shift, b"Mul")
            moves = not product or 0 not in map(self._number, product.input)
            if moves and self._is_of_classes(shift) and not self._is_of_classes(plain):
                return bytes(plain)
        return None

    def _is_of_classes(self, name: bytes) -> bool:
        return self._wiring.depends_on(name, b"ArgMax")

    def _before_threshold(self, boxes: bytes) -> tuple[bytes, bytes, float]:
        """The boxes and scores of all cells, and `least` of PyTorch's `boxes[scores > least]`."""
        scores = self._node.input[1]
        if not self._wiring.depends_on(scores, b"NonZero"):
            return boxes, scores, 0
        scores, test = self._picked(scores)
        for _ in range(_MOST_RESCALINGS):  # They change no overlap.
            if node := self._maker(boxes, b"Mul", b"Div", b"Slice"):
                boxes = node.input[self._number(node.input[0]) is not None]
        boxes, same_test = self._picked(boxes)
        least = self._number(test.input[1]) if test and test == same_test else None
        if least is None or self._wiring.source(test.input[0]) != self._wiring.source(scores):
            raise UnsupportedError(
                f"it picks cells before its NonMaxSuppression, and not by their score. {_ADVICE}"
            )
        return self._with_batch(boxes), self._with_batch(scores), least

    def _picked(self, name: bytes) -> tuple[bytes, Any]:
        """The tensor x and the comparing node, if this tensor is `x[a > b]`."""
        pick = self._maker(name, b"GatherND", b"Gather")
        turned = pick and self._maker(pick.input[1], b"Transpose")
        places = pick and self._maker(turned.input[0] if turned else pick.input[1], b"NonZero")
        test = places and self._maker(places.input[0], b"Greater", b"GreaterOrEqual")
        return pick.input[0] if test else name, test

    def _with_batch(self, name: bytes) -> bytes:
        """The tensor x if this one is `x[0]`, and else this one."""
        node = self._maker(name, b"Gather")
        is_first = node and not any(axis.i for axis in node.attribute)
        return bytes(node.input[0]) if is_first and self._number(node.input[1]) == 0 else name

    def _backgrounds(self) -> list[float]:
        """The classes that are dropped. PaddlePaddle's NonZero(class - background) is one."""
        found = []
        for node in self._tail:
            if node.op_type in _REPORTING:
                continue
            is_filter = node.op_type == b"NonZero"
            difference = is_filter and self._maker(node.input[0], b"Sub")
            column = self._maker(difference.input[0] if difference else node.input[0], b"Gather")
            background = self._number(difference.input[1]) if difference else 0
            is_class = column and (column.input[0], self._number(column.input[1])) == (
                self._node.output[0],
                1,
            )
            if not (is_filter and is_class and background in (-1, 0)):
                raise UnsupportedError(
                    f"its NonMaxSuppression is followed by {text(node.op_type)} "
                    f"{text(node.name or node.output[0])!r}, which may change the boxes. {_ADVICE}"
                )
            found.append(background)
        return found

    def _most(self) -> float:
        """The most boxes that a TopK after the suppression keeps."""
        names: list[bytes] = []
        for node in (node for node in self._tail if node.op_type == b"TopK" and node.input[1:]):
            least = self._maker(node.input[1], b"ReduceMin", b"Min")
            joined = least and self._maker(least.input[0], b"Concat")
            names += (joined or least).input if least else [node.input[1]]
        return min(filter(None, map(self._number, names)), default=math.inf)

    def _first_kept(self) -> float:
        """The limit of a slice `kept[:most]`, which takes the best where a box has one score."""
        for node in (node for node in self._tail if node.op_type == b"Slice" and node.input[2:]):
            cells = self._maker(node.input[0], b"Gather")
            start, stop, *axis_and_step = map(self._number, node.input[1:])
            is_first = start == 0 and axis_and_step in ([], [0], [0, 1])
            if cells and cells.input[0] == self._node.output[0] and is_first and stop and stop > 0:
                return stop
        return math.inf

    def attach(self, model: Model, limits: Sequence[Value], producer: str) -> None:
        """Make the model, which gives `outputs`, a detector. `limits` has those names' values."""
        from timlcy._model.detectors import attach
        from timlcy._model.detectors.box_format import BoxFormat, Columns, Level, Suppression
        from timlcy._model.detectors.layouts.embedded import described, with_extras
        from timlcy._model.detectors.outputs import input_size

        graph, given = model.graph, dict(zip(self.limits, limits))
        if len(graph.input.shape) != 4:
            raise UnsupportedError(
                "timlcy runs NonMaxSuppression only at the end of a detector, and this graph's "
                f"input, of shape {graph.input.shape}, is no batch of images. {_ADVICE}"
            )
        names = [*self._node.input[2:5], b"", b"", b""][:3]
        each, overlap, score = (number(given[n], "threshold") if n else 0 for n in names)
        boxes, scores, *numbers = (graph[name].shape for name in graph.outputs)
        cells = boxes[-2] if len(boxes) > 1 else 0
        classes = math.prod(scores) // max(math.prod(boxes[:-1]), 1)
        if boxes[-1:] != (4,) or scores[-1:] != (cells,) or not classes:
            raise ShapeError(f"NonMaxSuppression cannot take boxes {boxes} and scores {scores}")
        if each < 1:
            raise UnsupportedError(f"its NonMaxSuppression keeps no box of any class. {_ADVICE}")
        first = int(self._drops_first_class)
        level = Level(Columns(1, cells, classes, cells_last=True).part(first), Columns(0, cells, 4))
        rules = Suppression(
            checks.number("score_threshold", max(score, self._least, 0)),
            checks.number("iou_threshold", overlap, 0, 1),
            every_class=True,
        )
        most, count = min(self._most(), rules.most), None
        if classes == 1:
            most = min(most, self._first_kept())
        if numbers:
            if classes > 1 or math.prod(numbers[0]) != math.prod(scores):
                raise UnsupportedError(f"its NonMaxSuppression has classes twice over. {_ADVICE}")
            # All classes are one to the operator, so its limit is that of the whole.
            level, most = level._replace(classes=Columns(2, cells, 1)), min(most, each)
            count = _class_count(graph, graph.outputs[2])
            rules = rules._replace(across_classes=not self._unshifted)
        else:
            rules = rules._replace(most_of_a_class=min(each, rules.most))
        by_centres = any(a.name == b"center_point_box" and a.i for a in self._node.attribute)
        form = BoxFormat(
            [level],
            "centres" if by_centres else "corners",
            input_size(graph),
            normalised=None,
            # The operator does not care which comes first, and TensorFlow puts y there.
            y_first=not by_centres and (producer in _TENSORFLOW or model.input.channels_last),
            order_is_open=not by_centres,
            first_class=first,
            suppression=rules._replace(most=checks.integer("the most boxes", int(most))),
            class_count=count,
        )
        if self._extras:
            width = graph[graph.outputs[3]].shape[-1]
            form = with_extras(form, Columns(3, cells, width), model)
        attach(model, described(form))


def _class_count(graph: Graph, name: str) -> int:
    node = graph[name]
    while not isinstance(node.layer, ArgMax):
        node = graph[node.inputs[0]]
    return graph[node.inputs[0]].shape[node.layer.axis]
