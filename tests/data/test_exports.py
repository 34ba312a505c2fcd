"""Boxes, classes and masks, written as each labelling tool writes them."""

import csv
import io
import json
import tracemalloc
from urllib.parse import quote

import numpy as np
import pytest
from box_files import (
    NAMES,
    Scene,
    assert_holds,
    by_part,
    coco_content,
    draw,
    scenes,
    ultralytics,
    voc,
    voc_text,
    write,
    yolo_text,
)
from pictures import COLOURS, contents, noisy, save
from PIL import Image
from support import real

import timlcy
from timlcy._data.data import read_data
from timlcy._support import limits

SCENES = scenes()
LOOSE = [scene._replace(part="all") for scene in SCENES]
ONE = Scene("a", "all", (40, 20), [[2, 4, 2, 14, 10]])
ROBOFLOW = {"train": "train", "val": "valid", "test": "test"}


def dump(path, content, **options):
    return write(path, json.dumps(content, **options))


def table(rows):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


def sized(scene):
    return [(NAMES[k], a, b, c - a, d - b) for k, a, b, c, d in scene.boxes]


def labelme(root, some):
    for s in some:
        draw(root / f"{s.name}.png", s)
        shapes = [
            {"label": NAMES[k], "points": [[c, d], [a, b]], "shape_type": "rectangle"}
            if k
            else {"label": NAMES[k], "points": [[a, b], [c, b], [a, d]], "shape_type": "polygon"}
            for k, a, b, c, d in s.boxes
        ]
        shapes.append({"label": "tip", "points": [[1, 1]], "shape_type": "point"})
        content = {"version": "5.4.1", "flags": {}, "shapes": shapes, "imagePath": "..\\old.png"}
        sides = {"imageData": "AAAA" * 30_000, "imageHeight": s.size[1], "imageWidth": s.size[0]}
        dump(root / f"{s.name}.json", content | sides, indent=2)


def labelme_voc(root, some):
    for s in some:
        draw(root / "JPEGImages" / f"{s.name}.jpg", s)
        draw(root / "AnnotationsVisualization" / f"{s.name}.jpg", s)
        write(root / "Annotations" / f"{s.name}.xml", voc_text(s))
    write(root / "class_names.txt", "\n".join(["_background_", *NAMES]))


def create_ml_entry(s):
    things = [
        {"label": name, "coordinates": {"x": x + w / 2, "y": y + h / 2, "width": w, "height": h}}
        for name, x, y, w, h in sized(s)
    ]
    return {"image": f"{s.name}.png", "verified": False, "annotations": things}


def label_img_create_ml(root, some):
    for s in some:
        draw(root / f"{s.name}.png", s)
        dump(root / f"{s.name}.json", [create_ml_entry(s)])


def label_img_mixed(root, some):
    """The format was switched by a slip, in one of two days' folders."""
    for k, s in enumerate(some):
        draw(root / f"day{k % 2}/{s.name}.png", s)
        text, suffix = (voc_text, "xml") if k else (yolo_text, "TXT")
        write(root / f"day{k % 2}/{s.name}.{suffix}", text(s))
    write(root / "day0/classes.txt", "\n".join([*NAMES, "dog"]))


def roboflow(root, some, name, text):
    for part, its in by_part(some):
        for s in its:
            draw(root / ROBOFLOW[part] / f"{s.name}.png", s)
        write(root / ROBOFLOW[part] / name, text(its))
    write(root / "README.roboflow.txt", "This dataset was exported.\n")


def roboflow_create_ml(root, some):
    name = "_annotations.createml.json"
    roboflow(root, some, name, lambda its: json.dumps(list(map(create_ml_entry, its))))


def roboflow_csv(root, some):
    def text(its):
        rows = [
            [f"{s.name}.png", *s.size, *box]
            for s in its
            for box in [[NAMES[k], *corners] for k, *corners in s.boxes] or [[""] * 5]
        ]
        return "filename,width,height,class,xmin,ymin,xmax,ymax\n\n" + table(rows)

    roboflow(root, some, "_annotations.csv", text)


def roboflow_retinanet(root, some):
    def text(its):
        boxes = ((s, [[*c, NAMES[k]] for k, *c in s.boxes] or [[""] * 5]) for s in its)
        return "".join(f"{s.name}.png,{','.join(map(str, b))}\n" for s, bs in boxes for b in bs)

    roboflow(root, some, "_annotations.csv", text)


def roboflow_keras(root, some):
    def text(its):
        boxes = (" ".join(f"{a},{b},{c},{d},{k}" for k, a, b, c, d in s.boxes) for s in its)
        return "\n".join(f"{s.name}.png {line}" for s, line in zip(its, boxes))

    roboflow(root, some, "_annotations.txt", text)
    write(root / "train/_classes.txt", "\n".join(NAMES))


def edge_impulse(root, some):
    def things(s):
        return [dict(zip(("label", "x", "y", "width", "height"), box)) for box in sized(s)]

    files = []
    for part, its in by_part(some):
        folder = {"train": "training", "val": "validation", "test": "testing"}[part]
        for s in its:
            draw(root / folder / f"{s.name}.png", s)
            label = {"label": {"type": "label", "label": s.name}, "boundingBoxes": things(s)}
            files.append({"path": f"{folder}/{s.name}.png", "category": folder} | label)
        content = {"version": 1, "type": "bounding-box-labels"}
        boxes = {"boundingBoxes": {f"{s.name}.png": things(s) for s in its}}
        dump(root / folder / "bounding_boxes.labels", content | boxes)
    dump(root / "info.labels", {"version": 1, "files": files})


def cvat_text(body):
    labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in NAMES)
    meta = f"<version>1.1</version><meta><task><labels>{labels}</labels></task></meta>"
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{meta}{body}</annotations>'


def cvat_project(root, some):
    body = ""
    for s in some:
        subset = {"train": "Train", "val": "Validation", "test": "Test"}[s.part]
        draw(root / "images" / subset / f"{s.name}.png", s)
        forms = [
            '<box label="{0}" xtl="{1}" ytl="{2}" xbr="{5}" ybr="{6}"/>',
            '<polygon label="{0}" points="{1},{2};{5},{2};{1},{6}"/>',
            '<mask label="{0}" rle="0, 9" left="{1}" top="{2}" width="{3}" height="{4}"/>',
        ]
        shapes = [forms[b[0]].format(*box, *b[3:]) for b, box in zip(s.boxes, sized(s))]
        start = f'name="{s.name}.png" subset="{subset}" width="{s.size[0]}" height="{s.size[1]}"'
        body += f"<image {start}>{''.join(shapes)}</image>"
    write(root / "annotations.xml", cvat_text(body))


def cvat_yolo(root, some):
    for part, its in by_part(some):
        for s in its:
            draw(root / f"obj_{ROBOFLOW[part]}_data/{s.name}.png", s)
            write(root / f"obj_{ROBOFLOW[part]}_data/{s.name}.txt", yolo_text(s))
        names = (f"data/obj_{ROBOFLOW[part]}_data/{s.name}.png\n" for s in its)
        write(root / f"{ROBOFLOW[part]}.txt", "".join(names))
    write(root / "obj.names", "\n".join(NAMES))
    write(root / "obj.data", "classes = 3\ntrain = data/train.txt\nnames = data/obj.names\n")


def cvat_coco(root, some):
    for s in some:
        draw(root / "images/default" / f"{s.name}.png", s)
    content = coco_content(some)
    for entry in content["annotations"]:
        mask = {"segmentation": {"counts": [1, 2], "size": [9, 9]}, "iscrowd": 1}
        entry |= mask | {"attributes": {"occluded": False}}
    dump(root / "annotations/instances_default.json", {"licenses": [{"id": 0}]} | content)


def regions(s):
    scale = 100 / np.array(s.size * 2)
    return [
        dict(zip(("x", "y", "width", "height"), box * scale))
        | {"rotation": 0, "rectanglelabels": [name], "original_width": s.size[0]}
        | {"original_height": s.size[1]}
        for name, *box in sized(s)
    ]


def uploaded(root, s):
    """The export has no images, and names them as the server does."""
    draw(root / "photos" / f"{s.name}.my photo.png", s)
    return f"/data/upload/3/9f8e7d6c-{s.name}.my_photo.png"


def label_studio_json(root, some):
    tasks = [
        {"id": 1, "annotations": [{"completed_by": 1, "was_cancelled": False, "result": found}]}
        | {"data": {"image": uploaded(root, s)}}
        for s in some
        for found in [[{"type": "rectanglelabels", "value": region} for region in regions(s)]]
    ]
    unseen = {"id": 2, "annotations": [], "data": {"image": uploaded(root, ONE)}}
    dump(root / "project-3-at-2025-01-02.json", [*tasks, unseen])


def label_studio_json_min(root, some):
    tasks = []
    for s in some:
        draw(root / "my photos" / f"{s.name}.png", s)
        image = f"/data/local-files/?d={quote(f'home/my photos/{s.name}.png')}"
        tasks.append({"image": image, "id": 1, "label": regions(s), "annotation_id": 4})
    dump(root / "result.json", tasks, indent=2)


def label_studio_csv(root, some):
    rows = [[7, 1, uploaded(root, s), json.dumps(regions(s)), 3.5] for s in some]
    headings = ["annotation_id", "annotator", "image", "label", "lead_time"]
    write(root / "project-3.csv", table([headings, *rows]))


def label_studio_yolo(root, some):
    for s in some:
        draw(root / "images" / f"{s.name}.png", s)
        write(root / "labels" / f"0a1b2c3d__{s.name}.txt", yolo_text(s))
    write(root / "classes.txt", "\n".join(NAMES) + "\n")
    dump(root / "notes.json", {"categories": [{"id": 0, "name": "blue"}], "info": {}})


def cvat_kitti(root, some):
    for s in some:
        draw(root / s.part / f"image_2/{s.name}.png", s)
        lines = (
            f"{NAMES[k]} 0.0 0 -1 {a} {b} {c} {d}{' -1' * 7} 1.0\n" for k, a, b, c, d in s.boxes
        )
        write(root / s.part / f"label_2/{s.name}.txt", "".join(lines))


def converted_from_voc(root, some):
    voc(ultralytics(root, some), some)


IN_SPLITS = [roboflow_create_ml, roboflow_csv, roboflow_retinanet, roboflow_keras, edge_impulse]
IN_SPLITS += [cvat_project, cvat_yolo, cvat_kitti, converted_from_voc]
UNSPLIT = [labelme, labelme_voc, label_img_create_ml, label_img_mixed, cvat_coco]
UNSPLIT += [label_studio_json, label_studio_json_min, label_studio_csv, label_studio_yolo]


@pytest.mark.parametrize("export", IN_SPLITS + UNSPLIT, ids=lambda export: export.__name__)
@pytest.mark.parametrize("on_windows", [False, True])
def test_every_export_gives_the_same_boxes(tmp_path, export, on_windows):
    if export is converted_from_voc:
        pytest.importorskip("yaml")
    some = SCENES if export in IN_SPLITS else LOOSE
    export(tmp_path, some)
    for path in tmp_path.rglob("*.*") if on_windows else ():
        if path.suffix not in (".png", ".jpg"):
            text = path.read_text().replace("\n", "\r\n")
            path.write_bytes(text.encode("utf-8-sig"))
    assert_holds(read_data(tmp_path), some)
    assert read_data(tmp_path, task="classes").main.task == "boxes"


def pixels(folder, size=ONE.size):
    return read_data(folder, hold_out=0).train.rows[:, 2:] * (size * 2)


def one_coco(folder, changes=(), **keys):
    draw(folder / "a.png", ONE)
    content = coco_content([ONE]) | keys
    content["annotations"][0] |= dict(changes)
    return dump(folder / "result.json", content).parent


def test_a_rotation_is_applied(tmp_path):
    upright = [[5, 1, 13, 11]]
    folder = one_coco(tmp_path / "coco", {"attributes": {"rotation": 90.0}})
    np.testing.assert_allclose(pixels(folder), upright, atol=1e-4)
    turn = "<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>"
    box = '<box label="red" xtl="4" ytl="2" xbr="14" ybr="10" rotation="90"/>'
    ellipse = '<ellipse label="red" cx="9" cy="6" rx="5" ry="4" rotation="90"/>'
    [region] = regions(ONE._replace(boxes=[[2, 13, 1, 23, 9]]))
    task = {"image": "a.png", "annotation_id": 1, "label": [region | {"rotation": 90}]}
    for k, (name, text) in enumerate(
        [
            ("a.xml", voc_text(ONE, extra=turn)),
            ("annotations.xml", cvat_text(f'<image name="a.png">{box}</image>')),
            ("annotations.xml", cvat_text(f'<image name="a.png">{ellipse}</image>')),
            ("result.json", json.dumps([task])),
        ]
    ):
        draw(tmp_path / f"{k}/a.png", ONE)
        write(tmp_path / f"{k}/{name}", text)
        np.testing.assert_allclose(pixels(tmp_path / str(k)), upright, atol=1e-4)


def test_the_frames_of_a_video(tmp_path):
    boxes = ""
    for frame in range(3):
        draw(tmp_path / f"images/frame_{frame:06}.PNG", ONE)
        boxes += f'<box frame="{frame}" outside="{frame // 2}" xtl="4" ytl="2" xbr="14" ybr="10"/>'
    write(tmp_path / "annotations.xml", cvat_text(f'<track label="red">{boxes}</track>'))
    np.testing.assert_allclose(pixels(tmp_path), [[4, 2, 14, 10]] * 2, atol=1e-4)


@pytest.mark.parametrize("changes", [{"bbox": [0.1, 0.1, 0.25, 0.4]}, {"image_id": 0.0}])
def test_coco_as_scripts_write_it(tmp_path, changes):
    np.testing.assert_allclose(pixels(one_coco(tmp_path, changes)), [[4, 2, 14, 10]], atol=1e-4)


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"iscrowd": 1}, "crowd"),
        ({"bbox": [4, 2, 10, 8, 0.5]}, "no valid COCO"),
        ({"bbox": [400, 200, 10, 8]}, "outside the picture"),
        ({"category_id": 9}, "no valid COCO"),
    ],
)
def test_coco_that_cannot_be_learnt_is_refused(tmp_path, changes, cause):
    with pytest.raises(timlcy.Error, match=cause):
        read_data(one_coco(tmp_path, changes))


def test_a_declared_size_that_the_boxes_do_not_settle_is_refused(tmp_path):
    draw(tmp_path / "a.png", ONE)
    write(tmp_path / "a.xml", voc_text(ONE._replace(size=(30, 30))))
    with pytest.raises(timlcy.Error, match="is 40 x 20, but its labels say 30 x 30"):
        read_data(tmp_path)


@pytest.mark.parametrize(
    "changes, keys, expected",
    [
        ({}, {"info": {"contributor": "Label Studio"}}, [4, 2, 14, 10]),
        ({"bbox": [4, 22, 10, 8]}, {}, [4, 22, 14, 30]),  # Only the upright picture holds it.
        (
            {"segmentation": [[4, 2, 14, 2, 4, 10]], "ignore": 0},
            {"info": {"contributor": "Label Studio"}},
            [2, 4, 7, 20],
        ),
    ],
)
def test_a_portrait_photo_whose_stored_size_is_declared(tmp_path, changes, keys, expected):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", ONE.size).save(
        one_coco(tmp_path, changes, **keys) / "a.png", "JPEG", exif=exif
    )
    np.testing.assert_allclose(pixels(tmp_path, (20, 40)), [expected], atol=1e-4)


@pytest.mark.parametrize("export", ["voc", "yolo", "yaml", "coco"])
def test_photos_that_are_not_labelled_yet_are_no_background(tmp_path, caplog, export):
    some = [ONE._replace(name=str(k), boxes=ONE.boxes * (k < 3)) for k in range(10)]
    for s in some:
        draw(tmp_path / f"images/{s.name}.png", s)
        if s.boxes and export != "coco":
            suffix, text = ("xml", voc_text) if export == "voc" else ("txt", yolo_text)
            write(tmp_path / f"labels/{s.name}.{suffix}", text(s))
    if export == "yaml":
        pytest.importorskip("yaml")
        write(tmp_path / "data.yaml", f"train: images\nval: images\nnames: {NAMES}")
    elif export == "coco":
        dump(tmp_path / "result.json", coco_content(some))
    data = read_data(tmp_path, hold_out=0)
    assert (len(data.train), data.val) == (3, None)
    assert "7 image(s) that are not labelled yet" in caplog.text


def test_an_absent_folder_gives_its_boxes_to_no_namesake(tmp_path):
    names = ["gate/1", "yard/1", "01/02/1", "02/01/1", "03/01/1"]
    some = [ONE._replace(name=name, boxes=[[2, k, 2, 14, 10]]) for k, name in enumerate(names)]
    for s in some:
        write(tmp_path / f"voc/Annotations/{s.name}.xml", voc_text(s))
        for root in ("voc", "coco") if s.name not in ("yard/1", "03/01/1") else ():
            draw(tmp_path / f"{root}/images/{s.name}.png", s)
    dump(tmp_path / "coco/instances.json", coco_content(some))
    for root in ("voc", "coco"):
        assert pixels(tmp_path / root)[:, 0].round().tolist() == [2, 3, 0]


def test_names_may_differ_in_case_or_unicode_form(tmp_path, caplog):
    for image, labels in [("IMG_1.PNG", "img_1.TXT"), ("pie\u0300ce.png", "pi\u00e8ce.txt")]:
        draw(tmp_path / image, ONE)
        write(tmp_path / labels, yolo_text(ONE))
    write(tmp_path / "classes.txt", "name\nlabel\nclass\n")
    data = read_data(tmp_path, hold_out=0)
    assert (len(data.train), data.classes, caplog.text) == (2, ["name", "label", "class"], "")


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("via.json", '{"a": {"regions": [{"shape_attributes": {}}]}}', "format that is not read"),
        ("boxes.csv", "file,xmin,ymin,xmax,ymax\na.png,1,1,9,9\n", "seems to hold boxes"),
        ("boxes.csv", "file,label,x,y,width,height\na.png,cat,1,1,9,9\n", "seems to hold boxes"),
        ("boxes.csv", "label,bbox_x,bbox_y,image\ncat,1,1,a.png\n", "seems to hold boxes"),
        ("a.txt", "4 2 14 2 14 10 4 10 car 0\n", "expected a box"),
        ("gt/gt.txt", "1,-1,4,2,10,8,1,2,1.0\n", "format that is not read"),
        (
            "annotations.xml",
            '<!DOCTYPE a [<!ENTITY b "c">]><annotations ></annotations>',
            "DOCTYPE",
        ),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation></annotation>', "entities"),
        ("big.json", '{"images": [[' + "0," * 2**21 + "0]]}", "past the limit"),
        ("deep.json", '{"images": [' + "[" * 10**5, "no valid JSON"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_refused(tmp_path, name, text, cause):
    draw(tmp_path / "a.png", ONE)
    write(tmp_path / name, text)
    with pytest.raises(timlcy.Error, match=cause):
        read_data(tmp_path)


def test_an_export_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPORT_BYTES", 100)
    with pytest.raises(timlcy.Error, match=r"result\.json is past the limit"):
        read_data(one_coco(tmp_path))


def test_memory_follows_the_boxes_and_not_the_text(tmp_path):
    read_data(one_coco(tmp_path))
    content = coco_content([ONE._replace(boxes=ONE.boxes * 4000)])
    for entry in content["annotations"]:
        entry["segmentation"] = [[1.25] * 20]
    dump(tmp_path / "result.json", content, indent=8)
    tracemalloc.start()
    assert len(read_data(tmp_path).main.rows) == 4000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "result.json").stat().st_size / 3


TAGGED = {f"{k}.png": name for k, name in enumerate([*NAMES, "red"])}


@pytest.mark.parametrize(
    "files",
    [
        {
            "annotations.xml": cvat_text(
                "".join(f'<image name="{k}"><tag label="{v}"/></image>' for k, v in TAGGED.items())
            )
        },
        {
            f"{k[:-4]}.json": json.dumps({"flags": {n: n == v for n in NAMES}, "shapes": []})
            for k, v in TAGGED.items()
        },
        {
            "info.labels": json.dumps(
                {
                    "files": [
                        {"path": k, "label": {"type": "label", "label": v}}
                        for k, v in TAGGED.items()
                    ]
                }
            )
        },
        {
            "p.json": json.dumps(
                [
                    {
                        "annotations": [
                            {"completed_by": 1, "result": [{"value": {"choices": [v]}}]}
                        ],
                        "data": {"image": k},
                    }
                    for k, v in TAGGED.items()
                ]
            )
        },
        {
            "p.csv": table(
                [
                    ["annotation_id", "annotator", "colour", "image"],
                    *([1, 1, v, f"/data/upload/1/0a1b2c3d-{k}"] for k, v in TAGGED.items()),
                ]
            )
        },
    ],
    ids=["cvat", "labelme", "edge_impulse", "label_studio", "label_studio_csv"],
)
def test_every_export_gives_the_same_classes(tmp_path, files):
    for name in [*TAGGED, "unseen.png"]:
        save(tmp_path / name, noisy("red"))
    for name, text in files.items():
        write(tmp_path / name, text)
    assert contents(read_data(tmp_path, hold_out=0).train) == TAGGED


def test_a_column_for_each_class_as_roboflow_writes_it(tmp_path):
    for split in ("train", "valid"):
        save(tmp_path / split / "a.png", noisy("red"))
        write(tmp_path / split / "_classes.csv", "filename, blue, red\na.png, 0, 1\n")
    data = read_data(tmp_path)
    assert (data.classes, data.val.targets.tolist()) == (["blue", "red"], [[0, 1]])
    assert contents(read_data(tmp_path, task="classes").val) == {"a.png": "red"}


MAP = np.arange(48).reshape(6, 8) // 16
PAINTED = np.array(list(COLOURS.values()))[MAP]
RGB = {name: ",".join(map(str, colour)) for name, colour in COLOURS.items()}


@pytest.mark.parametrize(
    "image, maps, name, text",
    [
        (
            "train/a.jpg",
            {"train/a_mask.png": MAP},
            "train/_classes.csv",
            "Pixel Value, Class\n0, blue\n1, green\n2, red",
        ),
        ("images/a.jpg", {"masks/a_mask.png": MAP}, "classes.txt", "\n".join(NAMES)),
        (
            "JPEGImages/a.jpg",
            {"SegmentationClass/a.png": MAP, "SegmentationClassVisualization/a.jpg": PAINTED},
            "class_names.txt",
            "\n".join(NAMES),
        ),
        (
            "JPEGImages/a.jpg",
            {"SegmentationClass/a.png": PAINTED, "SegmentationObject/a.png": 255 - PAINTED},
            "labelmap.txt",
            "# label:color_rgb:parts:actions\n" + "".join(f"{k}:{v}::\n" for k, v in RGB.items()),
        ),
        (
            "default/a.jpg",
            {"defaultannot/a.png": PAINTED},
            "label_colors.txt",
            "".join(f"{v.replace(',', ' ')} {k}\n" for k, v in RGB.items()),
        ),
        (
            "leftImg8bit/train/a_leftImg8bit.png",
            {"gtFine/train/a_gtFine_labelIds.png": MAP, "gtFine/train/a_gtFine_color.png": PAINTED},
            "classes.txt",
            "\n".join(NAMES),
        ),
    ],
    ids=["roboflow", "suffixed", "labelme", "cvat", "cvat_camvid", "cityscapes"],
)
def test_every_export_gives_the_same_masks(tmp_path, image, maps, name, text):
    for path, values in {image: PAINTED, **maps}.items():
        save(tmp_path / path, values)
    write(tmp_path / name, text)
    data = read_data(tmp_path)
    assert (data.classes, data.main.images) == (NAMES, [str(tmp_path / image)])
    np.testing.assert_array_equal(data.main.labels.read(0)[0], MAP)


def test_the_task_chooses_between_boxes_and_masks(tmp_path):
    save(voc(tmp_path, SCENES) / "SegmentationClass/000.png", np.where(MAP == 2, 255, MAP))
    write(tmp_path / "ImageSets/Segmentation/train.txt", "000\n")
    assert read_data(tmp_path).main.task == "boxes"
    data = read_data(tmp_path, task="label_map")
    assert (data.classes, data.main.ignore_label, len(data.main)) == (["0", "1"], 255, 1)


def test_mvtec_has_masks_of_its_defects(caplog):
    data = read_data(real("inspection/bottle"))
    assert (len(data.train), len(data.test), len(data.test.defect_masks)) == (209, 83, 63)
    for image, mask in data.test.defect_masks.items():
        assert mask == image.replace("/test/", "/ground_truth/").rpartition(".")[0] + "_mask.png"
    assert not caplog.text
