"""Converts what earlier releases saved to today's format, once, as it is read.

No other module knows of old versions. A change of format adds its step here.
"""

from __future__ import annotations

from typing import Any

MODEL_VERSION = 3
_RENAMED = {
    "reading": "format",
    "listing": "file_outputs",
    "in_shares": "normalised",
    "guesses_order": "order_is_open",
}


def upgraded_model(content: dict[str, Any], version: int) -> dict[str, Any]:
    """A model's description in today's form. It comes from a .timlcy file, a pickle or an export.

    An export's note has the same keys as the other two, but for those of the layers.
    """
    if version < 3:
        # The first files do not say what their outputs mean, so that is inferred from the graph.
        # They took their pixels as they recorded, and go on doing so.
        content = {"tasks": [], "scaling_basis": "default"} | content
        if (detector := content.get("detector")) and "reading" in detector:
            content["detector"] = _upgraded_nms(detector)
    return content


def _upgraded_nms(detector: dict[str, Any]) -> dict[str, Any]:
    """The record of a graph that ended in its own suppression, under version 3's names."""
    detector = {_RENAMED.get(key, key): value for key, value in detector.items()}
    form = {_RENAMED.get(key, key): value for key, value in detector["format"].items()}
    # False meant that each frame showed whether the scores are logits. Now it is settled once.
    return detector | {"format": form | {"logits": form["logits"] or None}}
