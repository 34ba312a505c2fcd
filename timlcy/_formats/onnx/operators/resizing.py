"""Resizing and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from timlcy._formats.importing import movement
from timlcy._formats.importing.values import (
    Known,
    Numbers,
    Value,
    ints,
    known,
    number,
    numbers,
    reserve,
)
from timlcy._formats.onnx.draft import OnnxDraft
from timlcy._formats.onnx.operators.table import operator
from timlcy._support.errors import ShapeError, UnsupportedError
from timlcy.layers._base import axis_of
from timlcy.layers._layout import Pad, PadAxes
from timlcy.layers._resize import _COORDINATES, _ROUNDINGS, Resize

_MODES = {"nearest": "nearest", "linear": "bilinear", "bilinear": "bilinear", "cubic": "bicubic"}


def _for_every_axis(
    x: Value, axes: Sequence[int], given: list[Any], others: Sequence[Any]
) -> list[Any]:
    chosen = [axis_of(axis, x.shape) for axis in axes or range(len(x.shape))]
    if len(given) != len(chosen):
        raise ShapeError(f"{given} is not one value for each of {len(chosen)} axes")
    values = dict(zip(chosen, given))
    return [values.get(axis, other) for axis, other in enumerate(others)]


def _resized(
    draft: OnnxDraft, x: Value, sizes: list[int] | None, scales: list[float] | None, **settings: Any
) -> Value:
    """Drafts a Resize layer.

    `sizes` and `scales` cover every axis; the layer gets the map's and any that change.
    """
    first = max(len(x.shape) - 2, min(len(x.shape) - 1, 2))
    for axis in range(first):
        if (sizes and sizes[axis] != x.shape[axis]) or (scales and scales[axis] != 1):
            first = axis
            break
    layer = Resize(sizes and sizes[first:], scales and scales[first:], **settings)
    layer._in_float64 = False
    return draft.add(layer, x)


@operator("Upsample", mode=["nearest", "linear", "bilinear"])
def upsample(
    draft: OnnxDraft,
    x: Value,
    /,
    scales: Numbers | None = None,
    *,
    mode: str = "nearest",
    height_scale: float = 1,
    width_scale: float = 1,
) -> Value:
    given = [1, 1, height_scale, width_scale] if scales is None else numbers(scales, "scales")
    factors = _for_every_axis(x, (), given, x.shape)
    # Before opset 11, the nearest sample lay below when enlarging and above when shrinking.
    for rounding, part in (("ceil", np.minimum(factors, 1)), ("floor", np.maximum(factors, 1))):
        if (part != 1).any():
            x = _resized(
                draft, x, None, part.tolist(),
                mode=_MODES[mode], coordinates="asymmetric", rounding=rounding,
            )  # fmt: skip
    return x


@operator(
    "Resize",
    mode=_MODES,
    coordinate_transformation_mode=_COORDINATES,
    nearest_mode=_ROUNDINGS,
    keep_aspect_ratio_policy=["stretch", "not_larger", "not_smaller"],
)
def resize(
    draft: OnnxDraft,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    /,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if draft.opset < 11 and scales is None and sizes is None:
        return upsample(draft, x, roi, mode=mode)  # The scales were the second input then.
    ones, shape, factors = [1] * len(x.shape), None, None
    if sizes is not None and (wanted := ints(sizes, "sizes")):
        shape = _for_every_axis(x, axes, wanted, x.shape)
        if keep_aspect_ratio_policy != "stretch":
            ratios = [shape[axis] / x.shape[axis] for axis in axes or range(len(shape))]
            ratio = min(ratios) if keep_aspect_ratio_policy == "not_larger" else max(ratios)
            factors = _for_every_axis(x, axes, [ratio] * len(ratios), ones)
            shape = [int(factor * size + 0.5) for factor, size in zip(factors, x.shape)]
            draft.fix_input_size()
    else:
        factors = _for_every_axis(
            x, axes, [] if scales is None else numbers(scales, "scales"), ones
        )
        exact = np.multiply(factors, x.shape)
        # The standard spaces the samples for the exact size; PyTorch for the size rounded down.
        disputed = coordinate_transformation_mode == "align_corners" and draft.producer != "pytorch"
        if disputed and not np.allclose(exact, exact.round(), rtol=1e-6):
            raise UnsupportedError(
                f"with align_corners, runtimes disagree on scales that give the fractional shape "
                f"{exact.round(3).tolist()}; export it with sizes"
            )
    return _resized(
        draft,
        x,
        shape,
        factors,
        mode=_MODES[mode],
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
    )


@operator("Pad", integers=True, mode=["constant", "reflect", "edge", "wrap"])
def pad(
    draft: OnnxDraft,
    x: Value,
    /,
    pads: Numbers = (),
    value: Numbers | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    paddings: Sequence[int] = (),
) -> Value:
    amounts, chosen = ints(paddings or pads, "pads"), [] if axes is None else ints(axes, "axes")
    half, zeros = len(amounts) // 2, [0] * len(x.shape)
    before = _for_every_axis(x, chosen, amounts[:half], zeros)
    after = _for_every_axis(x, chosen, amounts[half:], zeros)
    for axis, (start, end) in enumerate(zip(before, after)):
        if min(start, end) < 0:
            x = movement.cut(draft, x, axis, max(-start, 0), end if end < 0 else None)
            before[axis], after[axis] = max(start, 0), max(end, 0)
    if not any(before + after):
        return x
    filling = number(value, "value") if value is not None and numbers(value, "value") else 0
    if isinstance(x, Known):
        reserve([sum(sizes) for sizes in zip(before, x.shape, after)])
        settings: Any = {"mode": mode} | (
            {"constant_values": filling} if mode == "constant" else {}
        )
        return known(np.pad(x.array, list(zip(before, after)), **settings))
    if len(x.shape) == 4 and not any(before[:2] + after[:2]):
        return draft.add(Pad((before[2], before[3], after[2], after[3]), mode, filling), x)
    return draft.add(PadAxes(before, after, mode, filling), x)
