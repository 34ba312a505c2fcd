"""Data with boxes, in the layouts of real tools and with their faults."""

import json

import numpy as np
import pytest
from box_files import (
    NAMES,
    Scene,
    assert_holds,
    by_part,
    coco,
    coco_content,
    draw,
    rows_of,
    scenes,
    ultralytics,
    voc,
    voc_text,
    write,
    yolo_text,
)
from pictures import class_folders, label_maps, save
from PIL import Image
from support import real

import timlcy
from timlcy._data.data import read_data
from timlcy._data.images.decoding import read_image
from timlcy._data.tree import stem

pytest.importorskip("yaml")
SCENES = scenes()
LOOSE = [scene._replace(part="all") for scene in SCENES]
ROBOFLOW = {"train": "train", "val": "valid", "test": "test"}
ONE = Scene("a", "all", (40, 20), [[2, 4, 2, 14, 10]])


def roboflow_yolo(root, some):
    for s in some:
        draw(root / ROBOFLOW[s.part] / "images" / f"{s.name}.rf.9f.png", s)
        write(root / ROBOFLOW[s.part] / "labels" / f"{s.name}.rf.9f.txt", yolo_text(s).strip())
    parts = "".join(f"{part}: ../{folder}/images\n" for part, folder in ROBOFLOW.items())
    write(root / "data.yaml", f"{parts}\nnc: 3\nnames: {NAMES}\n\nroboflow:\n  version: 1\n")
    write(root / "README.roboflow.txt", "Exported.")


def yolo_from_windows(root, some):
    ultralytics(root, some)
    parts = "".join(f"{part}: C:\\Users\\me\\mine\\images\\{part}\r\n" for part in ROBOFLOW)
    write(root / "mine.yaml", f"\ufeff{parts}names: [blue, green, red]\r\n")
    for s in some:
        text = yolo_text(s).replace("\n", " \r\n\r\n").replace(".", ",")
        write(root / "labels" / s.part / f"{s.name}.txt", "\ufeff" + text)


def yolo_outlines_in_lists(root, some):
    for s in some:
        draw(root / "images" / f"{s.name}.png", s)
        lines = [
            " ".join(map(str, [k, *np.array([a, b, c, b, (a + c) / 2, d]) / (s.size * 3)]))
            for k, a, b, c, d in s.boxes
        ]
        if lines or s.part != "train":  # A few backgrounds need no file.
            write(root / "labels" / f"{s.name}.txt", "\n".join(lines))
    for part, its in by_part(some):
        write(root / f"{part}.txt", "".join(f"./images/{s.name}.png\n" for s in its))
    write(root / "d.yml", "".join(f"{p}: {p}.txt\n" for p in ROBOFLOW) + f"names: {NAMES}")


def yolo_poses(root, some):
    ultralytics(root, some)
    for s in some:
        write(root / "labels" / s.part / f"{s.name}.txt", yolo_text(s).replace("\n", " 0 0 1 1\n"))
    write(root / "mine.yaml", (root / "mine.yaml").read_text() + "kpt_shape: [2, 2]\n")


def darknet(root, some):
    for part, its in by_part(some):
        for s in its:
            draw(root / "obj" / f"{s.name}.png", s)
            write(root / "obj" / f"{s.name}.txt", yolo_text(s))
        write(root / f"{part}.txt", "".join(f"data/obj/{s.name}.png\n" for s in its))
    write(root / "obj.names", "\n".join(NAMES))


def label_img_yolo(root, some):
    for s in some:
        draw(root / "photos" / f"{s.name}.png", s)
        write(root / "labels" / f"{s.name}.txt", yolo_text(s))
    write(root / "labels/classes.txt", "\n".join(NAMES))


def label_img_voc(root, some):
    """Renamed since they were labelled."""
    for s in some:
        draw(root / f"{s.name}.png", s)
        write(root / f"{s.name}.xml", voc_text(s, "IMG_1.JPG").replace("</x", ".0</x"))


def voc_devkit(root, some):
    root = voc(root / "VOCdevkit/VOC2007", some)
    write(root / "ImageSets/Main/trainval.txt", "000\n004\n")
    write(root / "ImageSets/Main/red_train.txt", "000 -1\n")
    write(root / "ImageSets/Segmentation/train.txt", "000\n")
    save(root / "SegmentationClass/000.png", np.zeros((4, 4)))


def roboflow_voc(root, some):
    for s in some:
        draw(root / ROBOFLOW[s.part] / f"{s.name}.png", s)
        hand = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
        write(root / ROBOFLOW[s.part] / f"{s.name}.xml", voc_text(s, extra=hand))


def roboflow_coco(root, some):
    for part, its in by_part(some):
        for s in its:
            draw(root / ROBOFLOW[part] / f"{s.name}.png", s)
        content = coco_content(its)
        content["categories"].insert(0, {"id": 0, "name": "things", "supercategory": "none"})
        write(root / ROBOFLOW[part] / "_annotations.coco.json", json.dumps(content))


def coco_with_other_tasks(root, some):
    coco(root, some)
    content = coco_content(some[:1])
    write(root / "annotations/person_keypoints_val2017.json", json.dumps(content))
    write(root / "annotations/captions_val2017.json", json.dumps({"images": content["images"]}))


def label_studio_coco(root, some):
    for s in some:
        draw(root / "images" / f"{s.name}.png", s)
    content = coco_content(some, "..\\..\\media\\upload/1/", ids=(0, 1, 2))
    for entry in content["annotations"][::2]:
        x, y, w, h = entry.pop("bbox")
        entry["segmentation"] = [[x, y, x + w, y, x, y + h]]
    write(root / "result.json", json.dumps(content, indent=2))


IN_PARTS = [ultralytics, roboflow_yolo, yolo_from_windows, yolo_outlines_in_lists, yolo_poses]
IN_PARTS += [darknet, voc, voc_devkit, roboflow_voc, coco, roboflow_coco, coco_with_other_tasks]


@pytest.mark.parametrize(
    "export, some",
    [(export, SCENES) for export in IN_PARTS]
    + [(export, LOOSE) for export in (label_img_yolo, label_img_voc, label_studio_coco)],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_every_export_gives_the_same_boxes(tmp_path, export, some):
    export(tmp_path / "test_set", some)
    assert_holds(read_data(tmp_path / "test_set"), some)


def test_the_description_itself_may_be_named(tmp_path, monkeypatch):
    monkeypatch.chdir(ultralytics(tmp_path / "a", SCENES))
    assert_holds(read_data("mine.yaml"), SCENES)
    monkeypatch.chdir(coco(tmp_path / "b", SCENES))
    assert_holds(read_data("annotations/instances_val2017.json"), SCENES[4:6])


def test_a_description_may_lie_elsewhere(tmp_path):
    text = (ultralytics(tmp_path / "datasets/mine", SCENES) / "mine.yaml").read_text()
    for path in ("../datasets/mine", tmp_path / "datasets/mine"):
        write(tmp_path / "cfg/a.yaml", text.replace("../datasets/mine", str(path)))
        assert_holds(read_data(tmp_path / "cfg/a.yaml"), SCENES)
        assert_holds(read_data(tmp_path / "cfg"), SCENES)


@pytest.mark.parametrize("copied", [False, True])
def test_lists_may_hold_whole_paths_and_the_folder_may_be_the_current_one(
    tmp_path, monkeypatch, copied
):
    for root in ("old", "new"):
        darknet(tmp_path / root, SCENES)
    for path in tmp_path.glob("new/*.txt"):
        path.write_text(
            path.read_text().replace("data/", f"{tmp_path}/{'old' if copied else 'new'}/")
        )
    monkeypatch.chdir(tmp_path / "new")
    assert_holds(read_data("."), SCENES)


@pytest.mark.parametrize("export", [roboflow_yolo, roboflow_voc, roboflow_coco])
def test_namesakes_in_other_parts_are_told_apart(tmp_path, export):
    twins = [s._replace(name=f"00{k}") for _, its in by_part(SCENES) for k, s in enumerate(its)]
    export(tmp_path, twins)
    assert_holds(read_data(tmp_path), twins)


@pytest.mark.parametrize("ids", [(0, 1, 2), (1, 2, 3)])
def test_coco_needs_only_the_keys_that_boxes_need(tmp_path, ids):
    content = coco_content([ONE], ids=ids)
    content["categories"] = [{"id": k, "name": name} for k, name in zip(ids, NAMES)]
    content["images"] = [{"id": 0, "file_name": "a.png"}]
    draw(tmp_path / "a.png", ONE)
    write(tmp_path / "result.json", json.dumps(content))
    data = read_data(tmp_path)
    assert data.classes == NAMES
    np.testing.assert_allclose(data.train.boxes_of(0), [[2, 0, 0.1, 0.1, 0.35, 0.5]], 1e-6)


@pytest.mark.parametrize("suffix, text", [("xml", voc_text), ("txt", yolo_text)])
def test_the_two_folders_may_have_any_names(tmp_path, suffix, text):
    draw(tmp_path / "fotos/a.png", ONE)
    write(tmp_path / f"cajas/a.{suffix}", text(ONE))
    corners = read_data(tmp_path).train.boxes_of(0)[:, 2:]
    np.testing.assert_allclose(corners, [[0.1, 0.1, 0.35, 0.5]], 1e-6)


def test_data_without_parts_is_split(tmp_path):
    label_img_voc(tmp_path, scenes([("all", 20)]))
    data = read_data(tmp_path)
    assert 1 < len(data.val) < 9 and sorted([*data.train.picks, *data.val.picks]) == [*range(20)]


def test_names_stay_text_and_may_be_given(tmp_path):
    write(ultralytics(tmp_path / "a", SCENES) / "mine.yaml", "names: [no, 010, on]")
    assert read_data(tmp_path / "a").classes == ["no", "010", "on"]
    assert read_data(tmp_path / "a", classes=NAMES).classes == NAMES
    data = read_data(voc(tmp_path / "b", SCENES), classes=["Red", "x", "green", "blue"])
    assert rows_of(data.train, "000")[:, 0].tolist() == [3, 2]
    with pytest.raises(timlcy.Error, match="'green', which its list of classes lacks"):
        read_data(tmp_path / "b", classes=["red", "blue"])


def one_image(folder, scene=ONE, **changes):
    draw(folder / "a.png", ONE)
    write(folder / "a.xml", voc_text(scene._replace(**changes)))
    return rows_of(read_data(folder).train, "a")[:, 2:] * (ONE.size * 2)


def test_faulty_boxes_are_mended_or_left_out_and_reported(tmp_path, caplog):
    faulty = [[2, 5, 5, 5, 9], [2, 41, 0, 50, 9], [2, -6, 2, 14, 30], [2, 14, 10, 4, 2]]
    np.testing.assert_allclose(one_image(tmp_path, boxes=faulty), [[0, 2, 14, 20], [4, 2, 14, 10]])
    for report in ("1 box(es) of no size", "1 box(es) that lie outside", "Clipped 1 box"):
        assert report in caplog.text


@pytest.mark.parametrize(
    "size, box, report",
    [
        ((80, 40), [8, 4, 28, 20], "Scaled the boxes"),
        ((20, 40), [4, 2, 14, 10], ""),
        ((0, 0), [4, 2, 14, 10], ""),
    ],
)
def test_a_declared_size_may_be_another(tmp_path, caplog, size, box, report):
    np.testing.assert_allclose(one_image(tmp_path, size=size, boxes=[[2, *box]]), [[4, 2, 14, 10]])
    assert report in caplog.text


def red_box(image):
    rows, columns = np.nonzero(np.asarray(image)[..., 0] > 170)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("as_stored", [False, True])
def test_boxes_land_on_the_upright_picture_under_each_rotation(tmp_path, caplog, as_stored):
    with Image.open(draw(tmp_path / "plain.png", ONE)) as picture:
        (tmp_path / "data").mkdir()
        for orientation in range(1, 9):
            exif, path = Image.Exif(), tmp_path / f"data/{orientation}.jpg"
            exif[0x0112] = orientation
            picture.save(path, exif=exif, quality=100, subsampling=0)
            seen = picture if as_stored else read_image(path)
            scene = ONE._replace(size=seen.size, boxes=[[2, *red_box(seen)]])
            write(path.with_suffix(".xml"), voc_text(scene))
    part = read_data(tmp_path / "data").main
    for path in part.images:
        upright = read_image(path)
        found = rows_of(part, stem(path))[0, 2:] * (upright.size * 2)
        np.testing.assert_allclose(found, red_box(upright), 1e-6)
    assert ("Turned the boxes of 7 image(s)" in caplog.text) == as_stored


@pytest.mark.parametrize(
    "export, file, text, message",
    [
        (ultralytics, "labels/train/000.txt", "0 .5 .5 .2 .2\nred .5 .5 .2 .2", "000.txt, line 2"),
        (ultralytics, "labels/train/000.txt", "0 .5 .5 .2", "expected a box"),
        (ultralytics, "labels/train/000.txt", "3 .5 .5 .2 .2", "names are for 0 to 2"),
        (ultralytics, "labels/train/000.txt", "0 30 30 10 10", "in pixels"),
        (ultralytics, "mine.yaml", "names: [a, b", "no valid YAML"),
        (ultralytics, "mine.yaml", "names: {1: a, 2: b, 3: c}", "expected names"),
        (ultralytics, "mine.yaml", "train: gone\nnames: [a, b, c]", "'gone', which is not there"),
        (voc, "Annotations/003.xml", "<annotation><object>", "003.xml is no valid XML"),
        (voc, "Annotations/003.xml", "<annotation><object/></annotation>", "needs a name"),
        (coco, "annotations/instances_val2017.json", '{"images": [', "no valid JSON"),
        (
            coco,
            "annotations/val.json",
            json.dumps(coco_content([ONE._replace(name="004")])),
            "two different labels",
        ),
        (coco, "annotations/test.json", '{"images": [{"file_name": "a"}]}', "no valid COCO"),
    ],
    ids=range(12),
)
def test_a_broken_file_is_named(tmp_path, export, file, text, message):
    write(export(tmp_path, SCENES) / file, text)
    with pytest.raises(timlcy.Error, match=message):
        read_data(tmp_path)


def test_missing_files_are_reported(tmp_path, caplog):
    root = ultralytics(tmp_path / "a", SCENES)
    for path in [*(root / "labels/test").iterdir(), root / "labels/train/002.txt"]:
        path.unlink()
    data = read_data(root)
    assert list(data.splits) == ["train", "val"] and not len(rows_of(data.train, "002"))
    assert "with no labels, in 'test'" in caplog.text
    (coco(tmp_path / "b", SCENES) / "val2017/005.png").unlink()
    assert len(read_data(tmp_path / "b").val) == 1 and "'005.png'" in caplog.text


def test_classes_and_label_maps_beside_boxes_stay_what_they_are(tmp_path):
    folders = class_folders(tmp_path / "a")
    write(folders / "red/0.xml", voc_text(ONE))
    write(folders / "data.yaml", f"names: {NAMES}")
    with pytest.raises(timlcy.Error, match=r"boxes for a few of them.*--task classes"):
        read_data(folders)
    assert read_data(folders, task="classes").train.task == "classes"
    write(label_maps(tmp_path / "b") / "coco.json", json.dumps(coco_content([ONE])))
    assert read_data(tmp_path / "b").train.task == "label_map"


@pytest.mark.slow
def test_bccd(caplog):
    data = read_data(real("detection/data/bccd"))
    assert data.classes == ["Platelets", "RBC", "WBC"]
    assert [len(part) for part in (data.train, data.val, data.test)] == [205, 87, 72]
    assert np.bincount(data.test.rows[:, 0].astype(int)).tolist() == [69, 805, 71]
    assert caplog.text.count("1 box(es) of no size") == 2  # One in train, and one in val.
