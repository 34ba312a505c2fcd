"""Converts what earlier releases saved to today's format, once, as it is read.

No other module knows of old versions. A change of format adds its step here.
"""

from __future__ import annotations

from typing import Any

MODEL_VERSION = 3


def upgraded_model(content: dict[str, Any], version: int) -> dict[str, Any]:
    """A model's description in today's form. It comes from a .timlcy file, a pickle or an export.

    An export's note has the same keys as the other two, but for those of the layers.
    """
    if version < 3:
        # The first files do not say what their outputs mean, so that is inferred from the graph.
        # They took their pixels as they recorded, and go on doing so.
        content = {"tasks": [], "scaling_basis": "default"} | content
    return content
