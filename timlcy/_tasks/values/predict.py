"""Gives a model's outputs as they are, by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from timlcy._support.text_table import shape_text, table
from timlcy._tasks import drawing
from timlcy._tasks.decoder import Agreement, Decoder, Pairs
from timlcy._tasks.result import OutputFile, Result

if TYPE_CHECKING:
    from PIL.Image import Image

    from timlcy._data.images.inputs import Picture
    from timlcy._model.model import Model
    from timlcy._support.types import Array, Floats
    from timlcy._tasks.decoder import Options

_MOST_PRINTED = 16  # Values in the text. More go into a file.
_MOST_LISTED = 4096  # The same for the JSON.
_LEAST_FOR_A_SPREAD = 8  # Samples.
_LEAST_SPREAD = 1e-3  # As a share of a number's size, for one that hardly varies.


class ValuesResult(Result):
    """`values` has each output's array by name, or each number that a regression has a name for."""

    values: dict[str, Any]

    def __init__(self, picture: Picture, outputs: list[Array], model: Model) -> None:
        super().__init__(picture, [])
        self._model, names = model, model.classes or []
        self._are_named = [y.shape for y in outputs] == [(len(names),)]
        self._count = sum(y.size for y in outputs)
        if self._are_named:
            self.values = dict(zip(names, outputs[0].tolist()))
        else:
            self.values = dict(zip(model.graph.outputs, outputs))

    @property
    def advice(self) -> str | None:
        from timlcy._model import detectors  # Only a command asks for advice.

        if families := detectors.fitting(self._model):
            return (
                "The model's graph does not show what its outputs mean, so here are their values. "
                f"If it is a detector, pass --detector {' or '.join(families)}."
            )
        if guess := self._model.main_output(guessing=True):
            return (
                "The model's graph does not show what its output means, so here are its values. "
                f"If they are scores of classes, pass --task {guess.task}."
            )
        return None

    def _fit(self, most: int) -> bool:
        return self._are_named or self._count <= most

    def to_dict(self, *, whole: bool = False) -> dict[str, Any]:
        if not (whole or self._fit(_MOST_LISTED)):
            return super().to_dict()
        # JSON has no infinity and no NaN, so they become null.
        listed = {name: np.ma.masked_invalid(y).tolist() for name, y in self.values.items()}
        return super().to_dict() | {"values": listed}

    def __str__(self) -> str:
        if self._are_named:
            return table([("", name, _brief(y)) for name, y in self.values.items()], "<<<")
        rows = [("", name, shape_text(y.shape), _brief(y)) for name, y in self.values.items()]
        return table(rows, "<<<<")

    def draw_on(self, image: Image) -> None:
        drawing.caption(image, [f"{name} {_brief(y)}" for name, y in self.values.items()])

    def files(self, *, asked: bool, as_json: bool) -> dict[str, OutputFile]:
        if self._fit(_MOST_LISTED if as_json else _MOST_PRINTED):
            return {}
        return {"saved": OutputFile("values.npz", self._write_arrays)}

    def _write_arrays(self, file: BinaryIO) -> None:
        import zipfile  # It takes a MiB to import, and few results need it.

        # numpy.savez would take an output called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, y in self.values.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, y)


def _brief(y: Array | float) -> str:
    if np.size(y) <= _MOST_PRINTED:
        return " ".join(f"{value:.5g}" for value in np.ravel(y))
    return f"from {np.min(y):.5g} to {np.max(y):.5g}"


class ValuesDecoder(Decoder):
    name = "values"

    def results(
        self, outputs: list[Floats], pictures: Sequence[Picture], options: Options
    ) -> list[Result]:
        count = len(pictures)
        return [
            ValuesResult(picture, [_part(y, index, count) for y in outputs], self.model)
            for index, picture in enumerate(pictures)
        ]

    def answers(self, outputs: list[Floats]) -> Array:
        """The numbers of a regression. Of other outputs, nothing is known to compare."""
        return outputs[0].copy() if self.model.classes else super().answers(outputs)

    def agreement(self, pairs: Pairs) -> Agreement | None:
        """The drift is the worst number's error as a share of its spread over the samples.

        As a share of its size, a ruined weight of 1000 +- 5 grams would look exact.
        """
        expected, found = map(np.concatenate, zip(*pairs))
        if len(expected) < _LEAST_FOR_A_SPREAD:
            return None
        errors = np.sqrt(np.square(found - expected, dtype=float).mean(0))
        spreads = np.maximum(expected.std(0), _LEAST_SPREAD * np.abs(expected).mean(0)) + 1e-30
        return Agreement(None, float((errors / spreads).max()))


def _part(y: Floats, index: int, count: int) -> Array:
    """A copy of one image's rows of a batch's output, without an axis that only counts images."""
    if not y.ndim or len(y) % count:  # The output belongs to the batch as a whole.
        return y.copy()
    rows = np.split(y, count)[index]
    return np.array(rows[0] if len(rows) == 1 else rows)


DECODER = ValuesDecoder
