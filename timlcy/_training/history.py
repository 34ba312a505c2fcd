"""The record of a training run: its finished epochs, and its place in the next."""

from __future__ import annotations

from dataclasses import asdict, astuple, dataclass, field, fields, replace
from typing import Any

from timlcy._support import plots
from timlcy._support.files import PathLike, replacing


@dataclass(frozen=True)
class Epoch:
    """One pass over the training data. The val figures are None where there was no validation."""

    epoch: int  # From 1.
    loss: float  # The mean over its steps.
    val_loss: float | None
    val_accuracy: float | None
    rate: float  # Of its last step.
    seconds: float

    def __str__(self) -> str:
        figures = {k: v for k, v in asdict(self).items() if k.endswith(("loss", "accuracy"))}
        shown = [f"{k.replace('_', ' ')} {v:.4f}" for k, v in figures.items() if v is not None]
        return f"epoch {self.epoch}: {', '.join(shown)} ({self.seconds:.1f} s)"


class History(list[Epoch]):
    """What `Trainer.fit` returns: a list of its epochs."""

    def save(self, path: PathLike) -> None:
        """Write it as CSV."""
        rows = [[column.name for column in fields(Epoch)]]
        rows += [["" if value is None else f"{value:.7g}" for value in astuple(e)] for e in self]
        with replacing(path) as file:
            file.write("".join(",".join(row) + "\n" for row in rows).encode())

    def plot(self, path: PathLike) -> None:
        """Draw loss and accuracy, as PNG, SVG or PDF. This needs matplotlib."""
        plots.history(
            [epoch.epoch for epoch in self],
            [epoch.loss for epoch in self],
            [epoch.val_loss for epoch in self],
            [epoch.val_accuracy for epoch in self],
            path,
        )


@dataclass
class Position:
    """How far a run has come. Every random choice follows from this and the seed."""

    first_step: int
    history: History = field(default_factory=History)
    stopped: bool = False  # By a callback.
    # Within the epoch after those in the history:
    reached: int = 0
    samples: int = 0
    loss_sum: float = 0
    rate: float = 0
    seconds: float = 0

    def record(self) -> dict[str, Any]:
        return vars(self) | {"history": [asdict(epoch) for epoch in self.history]}

    @classmethod
    def of(cls, record: dict[str, Any]) -> Position:
        history = History(Epoch(**epoch) for epoch in record["history"])
        return replace(cls(**record), history=history)
