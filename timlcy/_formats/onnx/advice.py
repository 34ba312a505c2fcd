"""What a user can do about an operator that timlcy refuses."""

from __future__ import annotations

import re

from timlcy._formats.onnx.operators import OPERATORS

_USUAL = "Export the model without these, or cut it before them. docs/onnx.md lists what loads."
# By the operator's name, with its domain. The first that fits is given.
_ADVICE = {
    r"com\.microsoft\.(nchwc\..*|Nhwc.*)|com\.ms\.internal\..*": (
        "ONNX Runtime laid this file out for the CPU that optimised it. Load the original, or "
        "optimise it at ORT_ENABLE_EXTENDED."
    ),
    r"(.*\.)?(QLinear.*|QGemm|.*[qQ]uantize.*|.*Integer.*|MatMulNBits)": (
        "The model is quantised. Load the float model that it was made from."
    ),
    r".*(NonMaxSuppression|NMS).*": "Export the detector without its suppression of overlaps.",
    r"RoiAlign|MaxRoiPool": "A two-stage detector cannot run here; use one with a single stage.",
    r"LSTM|GRU|RNN|Loop|Scan": "timlcy runs no loops. Export the part before them, or unroll them.",
    r"com\.microsoft\..*": "Load the model as it was before ONNX Runtime optimised it.",
    r".*\..*": "Operators of other domains need their makers' runtime. Export with standard ones.",
}


def advice_for(kind: str, cause: str) -> str:
    """The way out of a refusal, or "" if its cause already ends in advice."""
    if "; " in cause and "not supported" not in cause:
        return ""
    if kind in OPERATORS and "indices must be known" in cause:
        return (
            "timlcy cannot pick values at positions that the model computes. Export it without "
            "that step, which in a detector is the selection of the best boxes."
        )
    fitting = (advice for pattern, advice in _ADVICE.items() if re.fullmatch(pattern, kind))
    return next(fitting, _USUAL)
