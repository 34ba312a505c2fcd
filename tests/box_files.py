"""Small pictures of coloured boxes, written as each labelling tool exports them."""

import json
from typing import NamedTuple

import numpy as np
from pictures import COLOURS, save

from timlcy._data.tree import stem

NAMES = list(COLOURS)


class Scene(NamedTuple):
    name: str
    part: str
    size: tuple[int, int]  # Width and height.
    boxes: list  # Class, left, top, right, bottom.


def scenes(parts=(("train", 4), ("val", 2), ("test", 2)), seed=0):
    """Of several sizes, with a box in each half. The second of each part is empty."""
    random, found = np.random.default_rng(seed), []
    for part, count in parts:
        for index in range(count):
            width, height = random.integers(56, 80, 2).tolist()
            boxes = []
            for start in () if index == 1 else (0, width // 2):
                across, down = random.integers(14, 26, 2).tolist()
                left = start + int(random.integers(width // 2 - across))
                top = int(random.integers(height - down))
                boxes.append([(index + bool(start)) % 3, left, top, left + across, top + down])
            found.append(Scene(f"{len(found):03}", part, (width, height), boxes))
    return found


def draw(path, scene):
    pixels = np.full((*scene.size[::-1], 3), 120)
    for label, left, top, right, bottom in scene.boxes:
        pixels[top:bottom, left:right] = COLOURS[NAMES[label]]
    return save(path, pixels)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def yolo_text(scene):
    w, h = scene.size
    return "".join(
        f"{k} {(a + c) / 2 / w:.6f} {(b + d) / 2 / h:.6f} {(c - a) / w:.6f} {(d - b) / h:.6f}\n"
        for k, a, b, c, d in scene.boxes
    )


def voc_text(scene, file=None, extra=""):
    things = "".join(
        f"<object><name>{NAMES[k]}</name>{extra}<bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>\n"
        for k, a, b, c, d in scene.boxes
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*scene.size)
    return (
        f"<annotation><filename>{file or scene.name + '.png'}</filename>{size}{things}</annotation>"
    )


def coco_content(some, prefix="", ids=(1, 2, 3)):
    images = [
        {"id": k, "file_name": f"{prefix}{s.name}.png", "width": s.size[0], "height": s.size[1]}
        for k, s in enumerate(some)
    ]
    boxes = [(k, *box) for k, scene in enumerate(some) for box in scene.boxes]
    annotations = [
        {"id": number, "image_id": k, "category_id": ids[label], "bbox": [a, b, c - a, d - b]}
        for number, (k, label, a, b, c, d) in enumerate(boxes, 1)
    ]
    categories = [{"id": i, "name": n, "supercategory": "things"} for i, n in zip(ids, NAMES)]
    return {"images": images[::-1], "annotations": annotations, "categories": categories}


def by_part(some):
    return {s.part: [other for other in some if other.part == s.part] for s in some}.items()


def ultralytics(root, some):
    for s in some:
        draw(root / "images" / s.part / f"{s.name}.png", s)
        write(root / "labels" / s.part / f"{s.name}.txt", yolo_text(s))
    parts = "".join(f"{part}: images/{part}  # Under the path.\n" for part, _ in by_part(some))
    names = "".join(f"  {number}: {name}\n" for number, name in enumerate(NAMES))
    write(root / "mine.yaml", f"path: ../datasets/mine\n{parts}names:\n{names}")
    return root


def voc(root, some):
    for s in some:
        draw(root / "JPEGImages" / f"{s.name}.png", s)
        write(root / "Annotations" / f"{s.name}.xml", voc_text(s))
    for part, its in by_part(some):
        write(root / "ImageSets/Main" / f"{part}.txt", "".join(f"{s.name}\n" for s in its))
    return root


def coco(root, some):
    for part, its in by_part(some):
        for s in its:
            draw(root / f"{part}2017" / f"{s.name}.png", s)
        content = coco_content(its, ids=(1, 5, 90))
        write(root / "annotations" / f"instances_{part}2017.json", json.dumps(content))
    return root


def rows_of(part, name):
    """Class, kind, and corners as shares."""
    (index,) = (k for k in part.picks if stem(part.images[k]).partition(".")[0] == name)
    return part.boxes_of(index)


def assert_holds(data, some):
    assert data.classes == NAMES
    assert {k: len(p) for k, p in data.splits.items()} == {k: len(p) for k, p in by_part(some)}
    for s in some:
        expected = [[k, 0, *np.divide(box, s.size * 2)] for k, *box in s.boxes]
        actual = rows_of(data.splits[s.part], s.name)
        np.testing.assert_allclose(actual, np.reshape(expected, (-1, 6)), atol=1e-6)
