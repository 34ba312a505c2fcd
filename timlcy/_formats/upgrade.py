"""Converts what earlier releases saved to today's format, once, as it is read.

No other module knows of old versions. A change of format adds its step here.
"""

from __future__ import annotations

from typing import Any

MODEL_VERSION = CHECKPOINT_VERSION = 3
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


def upgraded_checkpoint(content: dict[str, Any], version: int) -> dict[str, Any]:
    """A checkpoint's content in today's form. A trait that it did not record is left out."""
    if version >= 3:
        return content
    run = None
    if "place" in content:
        run = {key: content[key] for key in ("length", "steps", "fixed_rate")}
        run |= {"position": content["place"], "first_rates": content["rates"]}
        run["last_rates"] = content.get("last_rates", content["rates"])
    return {
        "job": _flat_job(content),
        "conventions": {"split_by_content": False, "whole_frame": False},
        "run": run,
        "features": content.get("features", {}),
    }


def _flat_job(content: dict[str, Any]) -> dict[str, Any]:
    job = content["job"]
    (first, *layers), learning = job["network"]["layers"], job["optimiser"]
    settings = dict(first["settings"])
    scaling = {key: settings.pop(key, None) for key in ("mean_shape", "scale")}
    traits = {key: job[key] for key in ("ignored label", "batch size", "shuffling", "augmentation")}
    traits |= {
        "seed": content["seed"],
        "averaging over a fleet": content.get("federated", False),
        "data": {"samples": job["data"][0], "checksum": job["data"][1]},
        "network": [first["name"], settings, layers, job["network"]["outputs"]],
        "preprocessing": job["preprocessing"]["all"],
        "mean and scale": scaling,
        "starting weights": content["origin"],
        "frozen layers": learning["frozen"],
        "clipping": learning["clip_norm"],
        "class weights": learning["class_weights"],
        "optimiser": learning["optimizer"],
    }
    if "tasks" in content:
        return traits | {
            "task": content["tasks"],
            "mean and scale": scaling | {"values": content["mean"]},
        }
    # The rest is for version 0.1.0's `finetune`. Its start included the head that it had just
    # trained on features, whose last bits cannot be had again.
    heads = [layer["name"].rstrip("0123456789") == "head" for layer in layers]
    if any(heads):
        del traits["starting weights"]
    # Where it trained only the head, it described that head and its features, and not the model.
    if heads[:1] == [True] and len(settings["shape"]) == 1:
        for name in ("network", "preprocessing", "mean and scale", "frozen layers"):
            del traits[name]
        del traits["data"]["checksum"]
    return traits
