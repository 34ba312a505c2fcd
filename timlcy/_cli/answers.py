"""What `predict` says of one image, for each task: an entry of its JSON, and lines to print."""

from __future__ import annotations

from argparse import Namespace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from timlcy._cli.printing import shape_text, table
from timlcy._data.images.preprocessing import Framing
from timlcy._model.lessons import Lessons
from timlcy._model.model import Model
from timlcy._support import checks
from timlcy._support.files import replacing
from timlcy._support.progress import say
from timlcy._support.types import Array, Floats
from timlcy._tasks import task_of
from timlcy._tasks.boxes import Boxes
from timlcy._tasks.classes import Classes, Ranking

if TYPE_CHECKING:
    from timlcy._cli.label_images import OutputNames

_MOST_PRINTED = 16  # Values of one output.
_MOST_LISTED = 4096  # Values of all outputs in the JSON. More go into a file.


class Answer(NamedTuple):
    entry: dict[str, Any]
    files: dict[str, str]  # Those that were written, by their key in the JSON.
    text: str


class Answerer:
    """`paths` are all the images that will be answered. Frames have none, and get no files."""

    nothing: ClassVar[dict[str, Any]] = {"top": []}  # The entry of an image that cannot be read.

    def __init__(self, model: Model, options: Namespace, paths: list[str]) -> None:
        self.model, self.options, self._framing = model, options, Framing()

    def framed(self, framing: Framing) -> None:
        """How the next image was brought to the network."""
        self._framing = framing

    def answer(self, path: str, outputs: list[Floats]) -> Answer:
        raise NotImplementedError


class _ClassAnswerer(Answerer):
    def __init__(self, model: Model, options: Namespace, paths: list[str]) -> None:
        super().__init__(model, options, paths)
        task = task_of(model, model.scored_output())
        assert isinstance(task, Classes)
        self.task = task

    def answer(self, path: str, outputs: list[Floats]) -> Answer:
        best = self.task.ranking(self.task.decode(outputs)[0], self.options.top)
        return self._with_oddness(best, outputs) if Lessons.of(self.model) else _ranked(best, {})

    def _with_oddness(self, best: Ranking, outputs: list[Floats]) -> Answer:
        from timlcy._tasks.taught import rankings

        if self.options.unknown:
            [best] = rankings(self.task, outputs, self.options.top)
        oddness, (entry, files, text) = outputs[-1].item(), _ranked(best, {})
        remark = f"\n  oddness {oddness:.2f}" + ": unlike all that was taught" * (oddness > 1)
        return Answer(entry | {"oddness": oddness, "unknown": oddness > 1}, files, text + remark)


class _LabelsAnswerer(_ClassAnswerer):
    def answer(self, path: str, outputs: list[Floats]) -> Answer:
        ranking = self.task.ranking(self.task.decode(outputs)[0], self.task.classes)
        present = [label for label, score in ranking if score > 0.5]
        entry, files, text = _ranked(ranking[: self.options.top], {})
        return Answer(entry | {"labels": present}, files, text)


class _LabelMapAnswerer(_ClassAnswerer):
    def __init__(self, model: Model, options: Namespace, paths: list[str]) -> None:
        from timlcy._cli.label_images import MapWriter

        super().__init__(model, options, paths)
        self._writer = MapWriter(model, options.out or ".", paths) if paths else None

    def answer(self, path: str, outputs: list[Floats]) -> Answer:
        labels, classes = self.task.decode(outputs)[0], self.task.classes
        files = self._writer.write(path, labels, classes) if self._writer else {}
        shares = np.bincount(labels.ravel(), minlength=classes) / labels.size
        best = self.task.ranking(shares, self.options.top)
        return _ranked([(label, share) for label, share in best if share], files)


def _ranked(best: list[tuple[str | int, float]], files: dict[str, str]) -> Answer:
    rows = [("", f"{s:6.1%}", _named(k)) for k, s in best]
    top = [{"label": label, "score": score} for label, score in best]
    return Answer({"top": top}, files, table(rows, "<><"))


class _BoxAnswerer(Answerer):
    nothing: ClassVar[dict[str, Any]] = {"top": [], "boxes": []}

    def __init__(self, model: Model, options: Namespace, paths: list[str]) -> None:
        from timlcy._cli.box_images import BoxWriter, remark_on_plain_pixels

        super().__init__(model, options, paths)
        remark_on_plain_pixels(model)
        self._task = Boxes(model, model.scored_output())
        self._score = checks.number("--score", options.score, 0, 1)
        self._overlap = checks.number("--overlap", options.overlap, 0, 1)
        self._writer = BoxWriter(model, options.out, paths) if options.out else None

    def answer(self, path: str, outputs: list[Floats]) -> Answer:
        found = self._task.detections(outputs, 0, self._framing, self._score, self._overlap)
        rows = [
            ("", f"{score:6.1%}", _named(label), *(f"{edge:.0f}" for edge in box))
            for label, score, box in found
        ]
        return Answer(
            {"top": [], "boxes": [detection._asdict() for detection in found]},
            self._writer.write(path, found) if self._writer else {},
            table(rows, "<><>>>>") if rows else f"  nothing scores {self._score:g} or more",
        )


def _named(label: str | int) -> str:
    return label if isinstance(label, str) else f"class {label}"


class _ValueAnswerer(Answerer):
    def __init__(self, model: Model, options: Namespace, paths: list[str]) -> None:
        from timlcy._model import detectors

        super().__init__(model, options, paths)
        self._paths = paths
        if families := detectors.fitting(model.graph):
            say(
                "The model's graph does not show what its outputs mean, so here are their values. "
                f"If it is a detector, pass --detector {' or '.join(families)}."
            )
        elif guess := model.main_output(guessing=True):
            say(
                "The model's graph does not show what its output means, so here are its values. "
                f"If they are scores of classes, pass --task {guess.task}."
            )

    def answer(self, path: str, outputs: list[Floats]) -> Answer:
        values = {
            name: y[0] if y.shape[:1] == (1,) else y
            for name, y in zip(self.model.graph.outputs, outputs)
        }
        names = self.model.classes or []
        if [y.shape for y in values.values()] == [(len(names),)]:  # The columns that it learnt.
            numbers = outputs[0].ravel()
            text = table([("", name, f"{y:.5g}") for name, y in zip(names, numbers)], "<<<")
            return Answer({"top": [], "values": dict(zip(names, _as_json(numbers)))}, {}, text)
        text = table(
            [("", name, shape_text(y.shape), _brief(y)) for name, y in values.items()], "<<<<"
        )
        most = _MOST_LISTED if self.options.json else _MOST_PRINTED
        if not self._paths or sum(y.size for y in outputs) <= most:
            listed = {name: _as_json(y) for name, y in values.items()}
            return Answer({"top": [], "values": listed}, {}, text)
        return Answer({"top": []}, {"saved": self._save(path, values)}, text)

    @cached_property
    def _names(self) -> OutputNames:
        from timlcy._cli.label_images import OutputNames

        return OutputNames(self.options.out or ".", self._paths, ["values"], "npz")

    def _save(self, image: str, values: dict[str, Array]) -> str:
        import zipfile

        path = self._names.take(image)["values"]
        # numpy.savez would take an output called "file" for its own argument.
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for output, y in values.items():
                with archive.open(f"{output}.npy", "w") as member:
                    np.save(member, y)
        return path


def _as_json(y: Array) -> Any:
    """JSON has no infinity and no NaN, so they become null."""
    return np.ma.masked_invalid(y).tolist()


def _brief(y: Array) -> str:
    if y.size <= _MOST_PRINTED:
        return " ".join(f"{value:.5g}" for value in y.ravel())
    return f"from {y.min():.5g} to {y.max():.5g}"


ANSWERERS: dict[str, type[Answerer]] = {
    "classes": _ClassAnswerer,
    "labels": _LabelsAnswerer,
    "label_map": _LabelMapAnswerer,
    "boxes": _BoxAnswerer,
    "values": _ValueAnswerer,
}
