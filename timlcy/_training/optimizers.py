"""Update rules. An optimiser holds only settings; its state belongs to the trainer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from timlcy._primitives.moments import LARGEST_RATIO, PACKED_MOMENTS
from timlcy._primitives.op import Call
from timlcy._primitives.views import View
from timlcy._support import checks
from timlcy._support.errors import ArgumentError

Rate = float | Callable[[int], float]


class Optimizer:
    """`rate` is a number, or a function of the step counted from 0. It can be set at any time."""

    def __init__(self, rate: Rate, weight_decay: float) -> None:
        self.rate = rate if callable(rate) else checks.number("rate", rate, 0)
        self._weight_decay = checks.number("weight_decay", weight_decay, 0)

    @property
    def rate(self) -> Rate:
        return self._rate

    @rate.setter
    def rate(self, rate: Rate) -> None:
        # A NumPy float32 would round what is computed from it, unlike the float in a checkpoint.
        self._rate = float(rate) if isinstance(rate, np.number) else rate

    def _rate_at(self, step: int) -> float:
        return checks.number("rate", self.rate(step) if callable(self.rate) else self.rate, 0)

    def _settings(self) -> dict[str, Any]:
        settings = {key[1:]: value for key, value in vars(self).items() if key.startswith("_")}
        del settings["rate"]
        return {"kind": type(self).__name__} | settings

    def _slots(self) -> tuple[str, ...]:
        """The arrays, each as large as the weights, that it keeps from step to step."""
        raise NotImplementedError

    def _can_pack_slots(self) -> bool:
        """Whether `_update` also takes a state in which PACKED_MOMENTS stands for the slots."""
        return False

    def _update(self, name: str, weights: View, state: dict[str, View], size: int) -> Call:
        raise NotImplementedError


class SGD(Optimizer):
    """Stochastic gradient descent, by PyTorch's rule."""

    def __init__(self, rate: Rate, momentum: float = 0, weight_decay: float = 0) -> None:
        super().__init__(rate, weight_decay)
        self._momentum = checks.fraction("momentum", momentum)

    def _slots(self) -> tuple[str, ...]:
        return ("velocity",) if self._momentum else ()

    def _rule(self, name: str) -> dict[str, Any]:
        return {"decay": self._weight_decay, "rate_factor": 1, "rate_first": False}

    def _update(self, name: str, weights: View, state: dict[str, View], size: int) -> Call:
        return Call(
            "optimizer.SGD",
            {"weights": weights, "velocity": state.get("velocity")},
            {"gradient": state["gradient"]},
            {"size": size, "momentum": self._momentum} | self._rule(name),
        )


class CaffeSGD(SGD):
    """Caffe's rule, with a (rate, decay) multiplier for each parameter."""

    def __init__(
        self,
        rate: Rate,
        momentum: float = 0,
        weight_decay: float = 0,
        multipliers: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        super().__init__(rate, momentum, weight_decay)
        self._multipliers = {name: list(pair) for name, pair in (multipliers or {}).items()}

    def _rule(self, name: str) -> dict[str, Any]:
        rate, decay = self._multipliers.get(name, (1, 1))
        return {"decay": decay * self._weight_decay, "rate_factor": rate, "rate_first": True}


class Adam(Optimizer):
    """Adam, by PyTorch's rule."""

    def __init__(
        self,
        rate: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(rate, weight_decay)
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ArgumentError(f"betas must be two numbers, got {betas!r}")
        self._betas = [checks.fraction("each of betas", beta) for beta in betas]
        self._epsilon = checks.number("epsilon", epsilon, 1e-30)

    def _slots(self) -> tuple[str, ...]:
        return "square", "mean"  # Packed moments must be restored in this order.

    def _can_pack_slots(self) -> bool:
        """Only if these betas keep the mean within the packed range, whatever the gradients."""
        first, second = self._betas
        return (1 - first) ** 2 * second < LARGEST_RATIO**2 * (1 - second) * (second - first**2)

    def _update(self, name: str, weights: View, state: dict[str, View], size: int) -> Call:
        moments = {slot: view for slot, view in state.items() if slot != "gradient"}
        return Call(
            "optimizer.PackedAdam" if PACKED_MOMENTS in state else "optimizer.Adam",
            {"weights": weights, **moments},
            {"gradient": state["gradient"]},
            {
                "size": size,
                "betas": self._betas,
                "epsilon": self._epsilon,
                "decay": self._weight_decay,
            },
        )
