"""Charts, drawn with matplotlib, which is an extra."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlcy._support.errors import ArgumentError, InstallError
from timlcy._support.files import PathLike, as_path, check_writable, replacing
from timlcy._support.text import printable

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_MOST_NUMBERED = 20  # Classes; beyond this a cell has no room for its count.
_MOST_NAMED = 60
_MOST_COLOURED = 10  # Curves.
_LONGEST_NAME, _LONGEST_TITLE = 24, 140


def check(path: PathLike) -> str:
    """The format that this name asks for, once it is sure that the plot can be saved."""
    kind = os.path.splitext(as_path(path))[1][1:].lower()
    if kind not in _FORMATS:
        raise ArgumentError(f"{path}: a plot is saved under a name ending in .png, .svg or .pdf")
    if not find_spec("matplotlib"):
        raise InstallError(
            "plots need matplotlib. Install it with `pip install matplotlib` or, on a board, "
            "`sudo apt install python3-matplotlib`."
        )
    check_writable(path)
    return kind


@contextmanager
def _figure(path: PathLike, width: float, height: float) -> Iterator[Any]:
    kind = check(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.usetex": False, "axes.axisbelow": True}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((width, height), dpi=120, layout="constrained")
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format=kind)


def _as_text(name: str, longest: int = _LONGEST_NAME) -> str:
    """Makes a name safe for a chart: short, never read as mathematics, and valid in an SVG file."""
    name = printable(name)
    short = name if len(name) <= longest else name[: longest - 1] + "…"
    return short.replace("$", r"\$")


def history(
    numbers: Sequence[int],
    loss: Sequence[float],
    val_loss: Sequence[float | None],
    val_accuracy: Sequence[float | None],
    path: PathLike,
) -> None:
    """Plots losses and scores against the epochs with these `numbers`."""
    validated = any(value is not None for value in val_accuracy)
    with _figure(path, 9 if validated else 5, 3.6) as figure:
        charts = figure.subplots(1, 1 + validated, squeeze=False)[0]
        charts[0].plot(numbers, loss, ".-", label="training")
        if any(value is not None for value in val_loss):
            charts[0].plot(numbers, val_loss, ".-", label="validation")
        charts[0].set(title="Loss", ylim=(0, None))
        charts[0].legend()
        if validated:
            charts[1].plot(numbers, val_accuracy, ".-", color="C1")
            charts[1].set(title="Validation accuracy")
        for chart in charts:
            chart.set(xlabel="epoch")
            chart.locator_params("x", integer=True, min_n_ticks=1)
            chart.grid(alpha=0.3)


def confusion(counts: NDArray[np.int64], names: Sequence[str], title: str, path: PathLike) -> None:
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side = min(4 + 0.3 * len(names), 12)
    with _figure(path, side + 1, side) as figure:
        chart = figure.subplots()
        cells = chart.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        figure.colorbar(cells, shrink=0.7, label="share of the true class")
        chart.set(
            title=_as_text(title, _LONGEST_TITLE),
            xlabel="predicted",
            ylabel="true",
            xticks=[],
            yticks=[],
        )
        if len(names) <= _MOST_NAMED:
            texts, places = [_as_text(name) for name in names], range(len(names))
            slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            chart.set_xticks(places, texts, **slanted if max(map(len, texts)) > 3 else {})
            chart.set_yticks(places, texts)
        for (row, column), share in np.ndenumerate(shares if len(names) <= _MOST_NUMBERED else []):
            if count := counts[row, column]:
                text = str(count) if counts.max() < 10**4 else f"{share:.0%}"
                colour = "white" if share > 0.55 else "black"
                chart.text(column, row, text, ha="center", va="center", color=colour, size=8)


def precision_and_recall(
    recalls: NDArray[Any], curves: Mapping[str, NDArray[Any]], title: str, path: PathLike
) -> None:
    """`curves` has each class's precision at these recalls."""
    with _figure(path, 7, 4.5) as figure:
        chart, few = figure.subplots(), len(curves) <= _MOST_COLOURED
        lines = [chart.plot(recalls, y, color=None if few else "0.8")[0] for y in curves.values()]
        named = dict(zip(lines if few else (), curves.items()))
        if len(curves) > 1:
            mean = np.mean(list(curves.values()), 0)
            named[chart.plot(recalls, mean, color="black", linewidth=2.5)[0]] = "mean", mean
        texts = [f"{y.mean():.3f} {_as_text(name)}" for name, y in named.values()]
        chart.legend(list(named), texts, loc="lower left")
        chart.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        chart.grid(alpha=0.3)


def two_groups(good: NDArray[Any], defective: NDArray[Any], title: str, path: PathLike) -> None:
    """Histograms of the oddness of good and of defective parts, with the threshold at 1."""
    both = np.concatenate([good, defective, [0.5, 2]]).clip(0.1, 100)
    # The bins are even on a logarithmic axis, and the threshold is the edge between two.
    step = np.ptp(np.log2(both)) / 40
    first, last = np.log2([both.min(), both.max()]) // step
    edges = 2 ** (np.arange(first, last + 2) * step)
    with _figure(path, 7, 4) as figure:
        chart = figure.subplots()
        for name, scores, colour in (("good", good, "C0"), ("defective", defective, "C3")):
            label = f"{name} ({len(scores)})"
            chart.hist(scores.clip(0.1, 100), edges, color=colour, alpha=0.6, label=label)
        chart.axvline(1, color="black", linestyle="--", label="threshold")
        chart.set_xscale("log", base=2)
        chart.xaxis.set_major_formatter("{x:g}")
        chart.locator_params("y", integer=True)
        chart.set(title=title, xlabel="oddness", ylabel="images")
        chart.legend()


def pool(placements: Sequence[tuple[str, int, int, int, int]], title: str, path: PathLike) -> None:
    """Draws each buffer as a block, as wide as its lifetime and as high as its bytes."""
    top = max((offset + size for _, offset, size, _, _ in placements), default=1)
    steps = max((last + 1 for *_, last in placements), default=1)
    unit, name = (2**20, "MiB") if top >= 2**21 else (2**10, "KiB")
    with _figure(path, 11, 5) as figure:
        chart = figure.subplots()
        for index, (layer, offset, size, first, last) in enumerate(placements):
            life = last + 1 - first
            chart.broken_barh(
                [(first, life)],
                (offset / unit, size / unit),
                facecolor=f"C{index % 10}",
                alpha=0.55,
                edgecolor="white",
                linewidth=0.4,
            )
            text = _as_text(layer)
            across, upwards = life / steps * 150, size / top * 60  # In letters.
            if min(across, upwards) >= 2 and max(across, upwards) >= len(text):
                middle = first + life / 2, (offset + size / 2) / unit
                turn = 0 if across >= len(text) else 90
                chart.text(*middle, text, ha="center", va="center", size=7, rotation=turn)
        chart.set(
            title=_as_text(title, _LONGEST_TITLE),
            xlabel="step",
            ylabel=f"offset in the pool ({name})",
        )
        chart.set(xlim=(0, steps), ylim=(0, top / unit))
        chart.locator_params("x", integer=True)
