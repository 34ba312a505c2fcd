import numpy as np
import pytest
from pictures import class_folders, contents, label_maps, noisy, save, small_network

import timlcy
from timlcy._data.data import read_data


def test_a_folder_for_each_class_among_clutter(tmp_path):
    save(tmp_path / "cre\u0300me brûlée" / "a b.JPG", noisy("red"), format="JPEG")
    save(tmp_path / "tea" / "2024" / "é.Png", noisy("blue"), format="PNG")
    (tmp_path / "tea" / "2024" / "up").symlink_to(tmp_path / "tea")
    for name in [".DS_Store", "tea/._é.png", "tea/Thumbs.db", "tea/notes.txt", "notes.csv"]:
        (tmp_path / name).write_bytes(b"\xff\xfe see a.jpg")
    (tmp_path / "labels.csv").write_text("id,name\n0,tea\n")
    for folder in ["__MACOSX/tea", ".ipynb_checkpoints"]:
        save(tmp_path / folder / "copy.png", noisy("red"))
    data = read_data(tmp_path)
    assert contents(data.train) == {"a b.JPG": "crème brûlée", "é.Png": "tea"}
    assert data.val is None


@pytest.mark.parametrize(
    "counts, expected",
    [
        ({"train": 3, "val": 2, "test": 1}, (9, 6, 3, 3)),
        ({"Training": 3, "valid": 2}, (9, 6, 6, 6)),
        ({"train": 3, "test": 1}, (9, 3, 3, 3)),
    ],
)
def test_parts(tmp_path, counts, expected):
    for part, count in counts.items():
        class_folders(tmp_path / "unpacked" / part, count)
    data = read_data(tmp_path)
    assert tuple(map(len, (data.train, data.val, data.test, data.to_evaluate))) == expected


def test_train_may_be_a_class(tmp_path):
    for name in ("bus", "train"):
        save(tmp_path / name / "1.png", noisy("red"))
    assert read_data(tmp_path).classes == ["bus", "train"]


def test_an_unlabelled_test_folder_is_left_out(tmp_path, caplog):
    class_folders(tmp_path / "train")
    save(tmp_path / "test" / "1.png", noisy("red"))
    assert len(read_data(tmp_path, hold_out=0).train) == 15
    assert "no labelled images" in caplog.text


def test_folders_of_digits_are_in_numeric_order(tmp_path):
    for name in ("10", "2", "1"):
        save(tmp_path / name / "1.png", noisy("red"))
    assert read_data(tmp_path).classes == ["1", "2", "10"]


def test_a_class_list_sets_the_order(tmp_path):
    (class_folders(tmp_path, 1) / "classes.txt").write_text("Red\ngreen\nblue\nblack\n")
    data = read_data(tmp_path)
    assert data.classes == ["Red", "green", "blue", "black"]
    assert data.train.labels.tolist() == [2, 1, 0]


def test_what_is_no_data_set_is_told_the_layouts(tmp_path):
    with pytest.raises(timlcy.Error, match="No such file"):
        read_data(tmp_path / "absent")
    (tmp_path / "cats").mkdir()
    with pytest.raises(timlcy.Error, match=r"holds no images.*folder of images for each class"):
        read_data(tmp_path)
    save(tmp_path / "loose.png", noisy("red"))
    with pytest.raises(timlcy.Error, match="nothing gives their classes"):
        read_data(tmp_path)


@pytest.mark.parametrize("classes", [["red", "green"], ["red", "green", "blue"]])
def test_classes_that_differ_between_train_and_val(tmp_path, classes):
    class_folders(tmp_path / "train", 1, ["red", "blue"])
    class_folders(tmp_path / "val", 1, classes)
    with pytest.raises(timlcy.Error, match=r"classes differ.*'green' to score on"):
        timlcy.Trainer(small_network(), timlcy.Adam()).fit(read_data(tmp_path))


def test_a_class_may_have_nothing_to_test(tmp_path):
    class_folders(tmp_path / "train", 1, ["red", "blue"])
    (class_folders(tmp_path / "val", 1, ["red"]) / "red").rename(tmp_path / "val/Red")
    assert contents(read_data(tmp_path).val) == {"0.png": "red"}


@pytest.mark.parametrize(
    "void, ignored, classes",
    [(2, 2, "0 1"), (2, None, "0 1 2"), (255, 255, "0 1"), (255, None, "0 1")],
)
def test_classes_of_label_maps(tmp_path, void, ignored, classes):
    for part in ("train", "test"):
        label_maps(tmp_path / part, void=void)
    data = read_data(tmp_path, ignore_label=ignored)
    assert (data.classes, data.shape, len(data.test)) == (classes.split(), (3, 8, 12), 4)


def test_label_maps_that_cannot_be_used(tmp_path, caplog):
    (label_maps(tmp_path) / "labels" / "0.png").unlink()
    assert len(read_data(tmp_path).to_evaluate) == 3
    assert "1 image(s) that are not labelled yet" in caplog.text
    save(tmp_path / "labels" / "0.png", noisy("red"))
    with pytest.raises(timlcy.Error, match=r"0\.png is in colour"):
        read_data(tmp_path)


def test_parts_with_longer_names(tmp_path, caplog):
    for part, count in [("seg_train", 3), ("test_set", 1), ("extra", 1)]:
        class_folders(tmp_path / part, count)
    data = read_data(tmp_path)
    assert (data.classes, len(data.train), len(data.test)) == (["blue", "green", "red"], 9, 3)
    assert "Left out" in caplog.text and "extra" in caplog.text


def test_classes_may_speak_of_trains_and_tests(tmp_path):
    class_folders(tmp_path, classes=["red", "blue"])
    (tmp_path / "red").rename(tmp_path / "train_station")
    (tmp_path / "blue").rename(tmp_path / "test_tube")
    assert read_data(tmp_path).classes == ["test_tube", "train_station"]


def test_notes_about_pictures_are_no_labels(tmp_path):
    class_folders(tmp_path / "photos")
    (tmp_path / "notes.txt").write_text("red/0.png is blurry\nblue/1.png is dark\n")
    assert read_data(tmp_path).classes == ["blue", "green", "red"]


@pytest.mark.parametrize("inner", ["images", "unknown", "test/test"])
def test_unlabelled_images_in_one_subfolder_are_left_out(tmp_path, caplog, inner):
    class_folders(tmp_path / "train", 2)
    class_folders(tmp_path / "val", 1)
    save(tmp_path / "test" / inner / "1.png", noisy("red"))
    data = read_data(tmp_path)
    assert (data.classes, len(data.test)) == (["blue", "green", "red"], 3)
    assert "no labelled images" in caplog.text


@pytest.mark.parametrize(
    "name, text", [("sample_submission.csv", "id,label\n1.png,red\n"), ("test.csv", "1.png\n")]
)
def test_a_competition_keeps_its_test_labels(tmp_path, caplog, name, text):
    class_folders(tmp_path / "train")
    save(tmp_path / "test" / "1.png", noisy("red"))
    (tmp_path / "test" / name).write_text(text)
    assert len(read_data(tmp_path, hold_out=0).train) == 15
    assert "no labelled images" in caplog.text


@pytest.mark.parametrize("inner", [".", "images"])
def test_parts_without_labels_are_told_so(tmp_path, inner):
    for part in ("train", "test"):
        save(tmp_path / part / inner / "1.png", noisy("red"))
    with pytest.raises(timlcy.Error, match="holds images, but nothing gives their classes"):
        read_data(tmp_path)


def test_parts_must_number_their_classes_alike(tmp_path):
    for part, names in [("train", "ant\nbee\n"), ("val", "bee\nant\n")]:
        save(tmp_path / part / "1.png", noisy("red"))
        (tmp_path / part / "labels.csv").write_text("1.png,0\n")
        (tmp_path / part / "classes.txt").write_text(names)
    with pytest.raises(timlcy.Error, match="different lists of classes"):
        read_data(tmp_path)


def test_a_part_without_label_maps_is_named(tmp_path, caplog):
    for folder in ("images/train", "labels/train", "images/test"):
        save(tmp_path / folder / "1.png", np.eye(4))
    assert len(read_data(tmp_path).to_evaluate) == 1
    assert "no labels, in 'test'" in caplog.text


def test_each_image_has_one_label_map(tmp_path):
    for name in ("images/A.png", "images/a.png", "labels/A.png", "labels/a.png"):
        save(tmp_path / name, np.eye(4))
    assert [path[-5:] for path in read_data(tmp_path).train.labels] == ["A.png", "a.png"]
    save(tmp_path / "labels" / "a.bmp", np.eye(4))
    with pytest.raises(timlcy.Error, match="two different labels"):
        read_data(tmp_path)
