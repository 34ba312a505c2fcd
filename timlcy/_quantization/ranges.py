"""Chooses the range of real values that each map's 256 steps cover."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from timlcy._primitives.int8.functions import evaluated
from timlcy._primitives.quantization import Quantization
from timlcy._quantization.probes import MapStatistics
from timlcy.layers._activation import _Activation
from timlcy.layers._base import Node

# A sample is an outlier if it reaches this many times as far as three quarters of the samples do.
_OUTLYING = 3
_POINTS_A_STEP = 16  # At which an activation is evaluated.


def range_of(
    statistics: MapStatistics, readers: Sequence[Node], drop_outliers: bool
) -> Quantization | None:
    """The range of a map. It has none if it was zero on every sample, since nothing is known."""
    low = -_reach([-value for value in statistics.lows], drop_outliers)
    high = _reach(statistics.highs, drop_outliers)
    if low == high:
        return None
    if len(readers) == 1 and isinstance(activation := readers[0].layer, _Activation):
        low, high = _without_flat_ends(activation, low, high)
    return Quantization.spanning(low, high)


def has_outliers(statistics: MapStatistics) -> bool:
    return range_of(statistics, (), True) != range_of(statistics, (), False)


def _reach(extremes: Sequence[float], drop_outliers: bool) -> float:
    """How far the samples go above 0."""
    ordered = np.sort(np.maximum(extremes, 0))
    usual = ordered[3 * (len(ordered) - 1) // 4]
    # Where most samples leave a map at zero, the others are all that is known of it.
    if drop_outliers and usual > 0:
        ordered = ordered[ordered <= _OUTLYING * usual]
    return float(ordered[-1])


def _without_flat_ends(activation: _Activation, low: float, high: float) -> tuple[float, float]:
    """Cuts off the ends where the activation is constant, as a hard swish is below -3."""
    x = np.linspace(low, high, 255 * _POINTS_A_STEP)
    with np.errstate(all="ignore"):
        y = evaluated(activation._function, x, activation._constants())
    if not np.isfinite(y).all():
        return low, high
    # Most of a map may lie beyond a cut, so even a small change there would add up to a bias.
    # One step is spared, because rounding the zero point shifts the range by up to half of one.
    first, last = (
        max(int(np.argmax(np.abs(ys - ys[0]) > 1e-5 * np.ptp(y))) - _POINTS_A_STEP - 1, 0)
        for ys in (y, y[::-1])
    )
    return float(x[first]), float(x[-1 - last])
