"""What the scripts share on the command line: their arguments and their tables."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Iterable


def parser(description: str, *, threads: int | None = 2) -> argparse.ArgumentParser:
    """A script that takes no thread count is not timed, or sets its own, and takes no rounds."""
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if threads:
        made.add_argument("--threads", type=int, default=threads)
        made.add_argument("--rounds", type=int, default=3)
    return made


def row(label: str, *cells: object) -> None:
    texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"{label:<22}" + "".join(f" {text:>14}" for text in texts), flush=True)


def wrong(results: dict[str, dict]) -> str:
    labels = [label for label, result in results.items() if not result["right"]]
    return f"WRONG: {', '.join(labels)}" if labels else ""


def summarise(what: str, ratios: Iterable[float]) -> None:
    ratios = list(ratios)
    print(
        f"{what}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
    )
