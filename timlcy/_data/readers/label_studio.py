"""Label Studio's own exports: JSON, JSON-MIN and CSV, with boxes, outlines or choices."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from timlcy._data.export import Boxes, Entry, Export, boxes_or_tags, expecting, rectangle
from timlcy._data.json_stream import json_entries
from timlcy._data.tables import rows
from timlcy._data.tree import IMAGE_SUFFIX, Tree, tidy
from timlcy._support.errors import DataError
from timlcy._support.files import read_text

SIGN = re.compile(
    rb'\A\[.*"(annotation_id|completed_by|from_name|file_upload|original_width)"\s*:'
    rb"|\A(?=[^\n]*\bannotation_id\b)(?=[^\n]*\bannotator\b)",
    re.DOTALL,
)
_IMAGE = re.compile(rf"{IMAGE_SUFFIX}($|\?)", re.IGNORECASE)
_BOOKKEEPING = {
    "id",
    "agreement",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
}


def read(tree: Tree, paths: list[str]) -> Export:
    entries = []
    for path in paths:
        with expecting(path, "Label Studio"):
            for task in _tasks(path):
                data = task.get("data", task)
                names = [v for v in data.values() if _IMAGE.search(str(v))]
                for regions in _annotations(task, names[0], path):
                    entries.append(Entry(names[0], path, _boxes_and_tags(regions, path)))
    return boxes_or_tags(tree, entries)


def _tasks(path: str) -> Iterator[dict[str, Any]]:
    """A row of the CSV is a task of JSON-MIN, whose lists are written as JSON."""
    if path.lower().endswith(".json"):
        yield from (task for _, task in json_entries(path))
        return
    text = read_text(path)
    table = rows(text, max(",;\t", key=text.partition("\n")[0].count), path)
    headings = next(table).cells
    for row in table:
        cells = (json.loads(c) if c.startswith(("[", "{")) else c for c in row.cells)
        yield dict(zip(headings, cells))


def _annotations(task: dict[str, Any], image: str, path: str) -> Iterator[list[dict[str, Any]]]:
    """The regions of each annotation that was submitted. Skipped and unseen tasks have none."""
    if "data" in task:
        for annotation in task.get("annotations") or task.get("completions") or ():
            if not annotation.get("was_cancelled"):
                yield [region | region.get("value", {}) for region in annotation["result"]]
    elif task.get("annotation_id"):
        fields = {k: v for k, v in task.items() if v and v != image and k not in _BOOKKEEPING}
        regions = [v if isinstance(v, list) else [v] for v in fields.values()]
        drawn = [region for some in regions for region in some if isinstance(region, dict)]
        # One choice is plain text, under its tag's name, like any further data of the task.
        texts = {k: v for k, v in fields.items() if isinstance(v, str)}
        chosen = [texts[k] for k in ("choice", "label") if k in texts] or list(texts.values())
        if len(chosen) > 1 and not drawn:
            raise DataError(f"{path}: any of {list(texts)} could be the class. Export it as JSON.")
        yield drawn or [{"choices": chosen}]


def _boxes_and_tags(regions: list[dict[str, Any]], path: str) -> tuple[Boxes, list[str]]:
    """Regions are in percent of the upright picture, and turn about their top left corner."""
    boxes, tags = Boxes(), []
    for region in regions:
        if "brushlabels" in region or "ellipselabels" in region or region.get("image_rotation"):
            raise DataError(
                f"{path} has brush strokes, ellipses or a turned view, which are not read. "
                "Draw rectangles or polygons, or save masks as PNG in a folder masks/."
            )
        tags += region.get("choices", ())
        labels = [
            k for key in ("rectanglelabels", "polygonlabels", "labels") for k in region.get(key, ())
        ]
        if labels and "points" in region:
            points = [(x / 100, y / 100) for x, y in region["points"]]
        elif labels and "height" in region:
            width, height = region.get("original_width", 1), region.get("original_height", 1)
            x, y, w, h = (region[key] / 100 for key in ("x", "y", "width", "height"))
            turned = rectangle(
                x * width, y * height, w * width, h * height, region.get("rotation"), 0
            )
            points = [(x / width, y / height) for x, y in turned]
        else:
            continue
        boxes.add(tidy(labels[0]), points, shares=True)
    return boxes, tags
