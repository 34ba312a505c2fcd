"""Draw docs/performance.svg from the tables of docs/performance.md, and print each row's range."""

from __future__ import annotations

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
# For each group, its bars: a label, the heading above a table, and a column of that table.
GROUPS = {
    "Float, in model cycles, beside ncnn": [
        ("Cortex-A15", "Float on ARMv7", "A15 ratio"),
        ("Cortex-A7", "Float on ARMv7", "A7 ratio"),
        ("Cortex-A53", "Float32 on AArch64", "A53"),
        ("Cortex-A72", "Float32 on AArch64", "A72"),
        ("Cortex-A55, float16", "Float16 on AArch64", "A55"),
        ("Cortex-A76, float16", "Float16 on AArch64", "A76"),
    ],
    "Int8, in model cycles, beside LiteRT or XNNPACK": [
        ("Cortex-A15", "Int8 files on ARMv7", "A15 ratio"),
        ("Cortex-A7", "Int8 files on ARMv7", "A7 ratio"),
        ("Cortex-A53", "Int8 files on AArch64", "A53"),
        ("Cortex-A72", "Int8 files on AArch64", "A72"),
        ("Cortex-A55", "Int8 files on AArch64", "A55"),
        ("Cortex-A76", "Int8 files on AArch64", "A76"),
    ],
    "On two x86 cores, beside the best peer": [
        ("Time to predict", "Float on two threads", "Ratio"),
        ("Memory to predict", "Memory to predict", "Ratio"),
        ("Time to train", "Training on x86", "Time ratio"),
        ("Memory to train", "Training on x86", "Memory ratio"),
    ],
}


def ratios(page: list[str], heading: str, column: str) -> list[float]:
    """The number that begins each cell of a column, down to the geometric mean, which is last."""
    below = dropwhile(lambda line: not line.startswith("|"), page[page.index(f"### {heading}") :])
    table = takewhile(lambda line: line.startswith("|"), below)
    header, _, *rows = ([cell.strip(" *") for cell in line.split("|")] for line in table)
    count = [row[1] for row in rows].index("Geometric mean") + 1
    return [float(row[header.index(column)].split()[0]) for row in rows[:count]]


def main() -> None:
    page = (DOCS / "performance.md").read_text().splitlines()
    style = {"font.size": 9, "axes.titlesize": 9, "svg.fonttype": "none", "svg.hashsalt": "timlcy"}
    matplotlib.rcParams.update(style)
    figure = Figure((7, 5.4), layout="constrained")
    heights = [len(bars) for bars in GROUPS.values()]
    all_axes = figure.subplots(len(GROUPS), sharex=True, height_ratios=heights)
    for axes, (title, bars) in zip(all_axes, GROUPS.items()):
        for place, (label, heading, column) in enumerate(bars):
            *values, mean = ratios(page, heading, column)
            print(f"{heading}, {label}: {mean:.2f}, from {min(values):.2f} to {max(values):.2f}")
            axes.barh(place, mean, 0.66, color="#2b7bba")
            axes.plot(values, [place] * len(values), "o", color="#222222", markersize=3)
            axes.text(0.01, place, f"{mean:.2f}", color="white", va="center_baseline")
        axes.axvline(1, color="#888888", linestyle="--", linewidth=1)
        axes.set_yticks(range(len(bars)), [label for label, *_ in bars])
        axes.set_title(title, loc="left")
        axes.invert_yaxis()
        axes.tick_params(left=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        "timlcy over its peer; less is better. A bar is a geometric mean, and a dot one network.",
        size=9,
    )
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
