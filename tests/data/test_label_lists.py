import tracemalloc

import pytest
from pictures import contents

import timlcy
from timlcy._data import finder
from timlcy._data.data import read_data
from timlcy._data.readers.class_list import read_classes

NUMBERS = {"a.jpg": "0", "b 2.JPG": "2", "café.png": "1"}
NAMES = {"a.jpg": "cat", "b 2.JPG": "fox, red", "café.png": "cat"}


def opened(folder, text, name="labels.csv", under=""):
    (folder / under).mkdir(exist_ok=True)
    for picture in NUMBERS:
        (folder / under / picture).touch()
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_data(folder)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.jpg,0\nb 2.JPG,2\ncafé.png,1\n",
        "a.jpg,0\nb 2.JPG,2\ncafé.png,1",
        "\ufeffFile;Label\r\na.jpg;0\r\n\r\nb 2.JPG;2\r\n;\r\ncafé.png;1\r\n",
        "sep=;\nMy photos\n\nfile;label\na.jpg;0,0\nb 2.JPG;2,0\ncafé.png;1,0\nTotal;3\n",
        "label\tfile\r0\ta.jpg\r2\tb 2.JPG\r1\tcafe\u0301.png\r",
        '"file", "label"\n"a.jpg", "0" \n"b 2.JPG", "2"\n "café.png", "1"\n',
        ",image,class\n0,a.jpg,0.0\n1,b 2.JPG,2.0\n2,café.png,1.0\n",
        "id,width,label\na,640,0\nb 2,480,2\ncafé,320,1e+00\n",
        "C:\\photos\\a.jpg,0\nC:\\photos\\B 2.jpg,2\n/home/me/café.png,1\n",
        "a.jpg 0\n# b.jpg 7\nb 2.JPG   2\n./café.png\t1\n",
        "file width label\na.jpg 640 0\nb 2.JPG 480 2\ncafé.png 32 1\n",
        "id|label\nold/a|0\nold/b 2|2\nold/café|1\n",
        'file,note,label\na.jpg,"two\nlines",0\nb 2.JPG,5" wide,2\ncafé.png,,1\n',
        "file,label\na.jpg,0\nfile,label\nb 2.JPG,2\ncafé.png,1\na.jpg,0\n",
    ],
)
@pytest.mark.parametrize("under", ["", "images"])
def test_forms_of_one_list(tmp_path, text, under):
    assert contents(opened(tmp_path, text, under=under).train) == NUMBERS


def test_slips_in_a_typed_name_are_reported(tmp_path, caplog):
    data = opened(tmp_path, 'a.jpg,Cat.\nb 2.JPG,"fox, red"\ncafé.png,cat\n')
    assert (contents(data.train), data.classes) == (NAMES, ["cat", "fox, red"])
    assert "Took the label 'Cat.'" in caplog.text


def test_caffe_lists_for_each_part(tmp_path):
    (tmp_path / "val.txt").write_text("café.png 1\n", "utf-8")
    (tmp_path / "test.txt").write_text("a.jpg\n")
    (tmp_path / "labels.txt").write_text("ant\nbee\nfly\n")
    data = opened(tmp_path, "a.jpg 0\nb 2.JPG 2\n", "train.txt")
    assert contents(data.train) == {"a.jpg": "ant", "b 2.JPG": "fly"}
    assert contents(data.test) == {"café.png": "bee"}


def test_a_column_of_parts(tmp_path):
    data = opened(tmp_path, "file,split,y\na.jpg,train,0\nb 2.JPG,train,2\ncafé.png,test,1\n")
    assert contents(data.test) == {"café.png": "1"}


def test_a_missing_image_is_named(tmp_path, caplog):
    data = opened(tmp_path, "a.jpg,0\ngone.jpg,1\ncafé.png,1\n")
    assert len(data.train) == 2
    assert "'gone.jpg'" in caplog.text


def test_namesakes_are_told_apart_by_their_folders(tmp_path):
    for name in ("day/a.jpg", "night/a.jpg"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "labels.csv").write_text("/old/night/a.jpg,1\n/old/day/a.jpg,0\n")
    assert read_data(tmp_path).train.images[0].endswith("night/a.jpg")
    (tmp_path / "labels.csv").write_text("a.jpg,1\n")
    with pytest.raises(timlcy.Error, match=r"'a\.jpg' could be"):
        read_data(tmp_path)


@pytest.mark.parametrize(
    "text, message",
    [
        ("a.jpg,0\ncafé.png,\n", r"line 2 has '': expected a label"),
        ("a.jpg,0\na.jpg,1\n", "a.jpg has two different labels"),
        ("a.jpg,0\nb 2.JPG,#REF!\ncafé.png,1\n", "whole numbers, except for '#REF!'"),
        ("a.jpg,0,4\ncafé.png,1,3\n", "2 columns that could hold the labels"),
        ("file,label\na.jpg,fox, red\n", "line 2 has more cells"),
        ("a.jpg\ncafé.png\n", "no labels"),
        ("x.jpg,0\n", "none of the images"),
        ("file,label\n", "names no image"),
        ("a.jpg,0\n".encode("utf-16"), "not UTF-8"),
        ('a.jpg,cat\nb 2.JPG,"dog\ncafé.png,cat\n', "line 2 has a stray quote"),
        ('a.jpg,cat\nb 2.JPG,"dog\ncafé.png,"cat"\n', "line 2 has a stray quote"),
        ("file,mask\na.jpg,café.png\n", "line 2 has 'café.png': expected a label"),
        ("file,label,label2\na.jpg,cat,dog\n", "Expected one class for each image"),
        ("file,label,label\na.jpg,cat,dog\n", "Expected one class for each image"),
        ("a.jpg 4 0\ncafé.png 2\n", "'4 0', which could be one class's name or several"),
        ("a.jpg 4,0\ncafé.png 2\n", "'4,0', which could be one class's name or several"),
        ("a.jpg 5 6 20 30 cat\n", "name or several"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(timlcy.Error, match=message):
        opened(tmp_path, text)


def test_labels_counted_from_one_do_not_fit_their_names(tmp_path):
    (tmp_path / "classes.txt").write_text("ant\nbee\n")
    with pytest.raises(timlcy.Error, match=r"label 2.*Count from 0"):
        opened(tmp_path, "a.jpg,1\ncafé.png,2\n")


def test_codes_are_names(tmp_path):
    assert opened(tmp_path, "a.jpg,40017\ncafé.png,513\n").classes == ["513", "40017"]


@pytest.mark.parametrize(
    "name, text",
    [
        ("c.txt", "tench, Tinca\n7 up\ncrème"),
        ("c.txt", "\ufefftench, Tinca \r\n\r\n7 up\r\ncrème\r\n\r\n"),
        ("c.txt", "0 tench, Tinca\n2: crème\n1\t7 up\n"),
        ("c.txt", "Class names\n-----\ntench, Tinca\n7 up\ncrème\n"),
        ("c.txt", 'What we sort:\n\n"tench, Tinca"\n7 up\ncrème\n'),
        ("c.txt", "{0: 'tench, Tinca',\n 1: '7 up',\n 2: \"crème\"}"),
        ("c.csv", 'Our stock,\n,\nid,name\n0,"tench, Tinca"\n1,7 up\n2,crème\n'),
        ("c.csv", "name;id\ntench, Tinca;0\ncrème;2\n7 up;1\n"),
        ("c.csv", "id;name\n0.0;tench, Tinca\n1.0;7 up\n2.0;crème\n"),
        ("c.csv", 'id,name,colour\n0,"tench, Tinca",red\n2,crème\n1,7 up,blue\n'),
        ("c.csv", "Stock\nName;R;G;B\ntench, Tinca;2;0;0\n7 up;1;9;0\ncrème;0;0;7\n"),
        ("c.csv", ',class,photos\n2,crème,40\n0,"tench, Tinca",12\n1,7 up,7\n'),
        ("c.tsv", "label\tcode\tdisplay_name\n0\tn1\ttench, Tinca\n1\tn2\t7 up\n2\tn3\tcrème\n"),
        ("c.csv", 'Kind,,Count\nid,name,photos\n0,"tench,\nTinca",9\n1,7 up,4\n2,crème,6\n'),
        ("c.csv", 'id,name\n-------\n0,"tench, Tinca"\n  # drinks\n1,7 up\n;;\n2,crème\n'),
        ("c.csv", "id;name\n0;'tench, Tinca'\n1;'7 up'\n2;'crème'\n"),
        ("c.json", '{"7 up": 1, "tench, Tinca": 0, "crème": 2}'),
        ("c.json", '["tench, Tinca", "7 up", "crème"]'),
        ("c.json", '{"1": "7 up", "0": ["n01", "tench, Tinca"], "2": "crème"}'),
    ],
)
def test_forms_of_one_class_list(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(tmp_path / name) == ["tench, Tinca", "7 up", "crème"]


@pytest.mark.parametrize(
    "names", [["stage 0", "stage 1"], ["1 euro", "2 francs"], ["0", "1", "2"], ["#", ",", ":"]]
)
def test_names_that_look_like_markup_stay(tmp_path, names):
    (tmp_path / "c.txt").write_text("\n".join(names))
    assert read_classes(tmp_path / "c.txt") == names


@pytest.mark.parametrize("names", [["label", "box"], ["box, crate", "label, tag", "lid, cap"]])
@pytest.mark.parametrize("form", ["{name}", "{number},{name}"])
def test_a_class_called_label_is_no_heading(tmp_path, names, form):
    rows = (form.format(number=number, name=name) for number, name in enumerate(names))
    (tmp_path / "c.txt").write_text("\n".join(rows))
    assert read_classes(tmp_path / "c.txt") == names


def test_the_heading_tells_numbered_pictures_from_row_numbers(tmp_path):
    for number in range(2):
        (tmp_path / f"{number}.png").touch()
    (tmp_path / "trainLabels.csv").write_text("row,id,label\n0,1,cat\n1,0,dog\n")
    assert contents(read_data(tmp_path).train) == {"1.png": "cat", "0.png": "dog"}


@pytest.mark.parametrize("rows", ["1,cat\n1,dog\n", "0,cat\n1,dog\n2,fox\nTotal,3\n"])
def test_the_heading_of_a_misnumbered_table_is_no_class(tmp_path, rows):
    (tmp_path / "c.csv").write_text(f"id,name\n{rows}")
    with pytest.raises(timlcy.Error, match="a number of their own"):
        read_classes(tmp_path / "c.csv")


@pytest.mark.parametrize(
    "text, cause",
    [
        ("id,class,category\n0,cat,pet\n1,fox,wild\n", "'class' and 'category'"),
        ("id,name,photos\n0,cat,4\n1,,5\n", "line 3 has no name"),
        ("0,cat\n1,dog\nfox\n3,owl\n", "a number of their own"),
    ],
)
def test_an_unclear_table_of_classes_is_refused(tmp_path, text, cause):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(timlcy.Error, match=cause):
        read_classes(tmp_path / "c.csv")


def with_metadata(folder, heading, values):
    for name in ("cat/1.jpg", "dog/2.jpg"):
        (folder / name).parent.mkdir()
        (folder / name).touch()
    rows = "file_name,{}\ncat/1.jpg,{}\ndog/2.jpg,{}\n".format(heading, *values)
    (folder / "metadata.csv").write_text(rows)
    return folder


@pytest.mark.parametrize("heading, values", [("label", ["a", "b"]), ("species", ["cat", "dog"])])
def test_metadata_gives_labels_that_say_so_or_agree_with_the_folders(tmp_path, heading, values):
    assert read_data(with_metadata(tmp_path, heading, values)).classes == values


def test_other_metadata_does_not_replace_class_folders(tmp_path):
    with pytest.raises(timlcy.Error, match=r"'camera'.*folders"):
        read_data(with_metadata(tmp_path, "camera", ["front", "rear"]))
    assert read_data(tmp_path / "metadata.csv").classes == ["front", "rear"]


@pytest.mark.parametrize(
    "text, names",
    [
        ("1,cat\n2,dog\n", "??? cat dog"),
        ("id,name,photos\n1,cat,0\n2,dog,1\n", "??? cat dog"),
        ("0  person\n1  bicycle\n3  car\n", "person bicycle ??? car"),
        ("".join(f"{k} {c}\n" for k, c in enumerate("abcdefghij", 1)), "??? a b c d e f g h i j"),
        ("???\ncat\n???\ndog\n", "??? cat ??? dog"),
    ],
)
def test_numbers_may_have_gaps(tmp_path, text, names):
    (tmp_path / "classes.txt").write_text(text)
    names = names.split()
    assert read_classes(tmp_path / "classes.txt") == names
    data = opened(tmp_path, f"a.jpg,1\ncafé.png,{len(names) - 1}\n")
    assert contents(data.train) == {"a.jpg": names[1], "café.png": names[-1]}
    assert "???" not in data.classes
    with pytest.raises(timlcy.Error, match=r"none of its .* names"):
        opened(tmp_path, f"a.jpg,1\ncafé.png,{names.index('???')}\n")


@pytest.mark.parametrize(
    "heading, cells, expected",
    [
        ("class", "2.5 3.5 4", ["2.5", "3.5", "4"]),
        ("label", "001 002 002", ["001", "002"]),
        ("weight", "2.5 3.5 4", ["weight"]),
        ("size", "2.5 2.5 2.5", None),
    ],
)
def test_numbers_are_names_or_measurements_or_need_the_task(tmp_path, heading, cells, expected):
    text = f"file,{heading}\n" + "".join(f"{k},{v}\n" for k, v in zip(NUMBERS, cells.split()))
    if expected:
        assert opened(tmp_path, text).classes == expected
    else:
        with pytest.raises(timlcy.Error, match="--task classes or --task values"):
            opened(tmp_path, text)


@pytest.mark.parametrize("top", ["label", "name", "class"])
def test_the_data_tells_a_class_from_a_heading(tmp_path, top):
    (tmp_path / "classes.txt").write_text(f"{top}\nlid\nbox\n")
    assert opened(tmp_path, f"a.jpg,{top}\ncafé.png,box\n").classes == [top, "lid", "box"]
    assert opened(tmp_path, "a.jpg,lid\ncafé.png,box\n").classes == ["lid", "box"]


def test_label_heads_a_spreadsheet(tmp_path):
    (tmp_path / "c.csv").write_text("label\nlid\nbox\n")
    assert read_classes(tmp_path / "c.csv") == ["lid", "box"]


@pytest.mark.parametrize("names", [["0.5", "1.5"], ["4 0", "4"]])
def test_a_class_list_makes_names_of_odd_labels(tmp_path, names):
    (tmp_path / "classes.txt").write_text("\n".join(names))
    assert opened(tmp_path, "a.jpg,{}\ncafé.png,{}\n".format(*names)).classes == names


def test_a_name_made_of_other_names_needs_the_task(tmp_path):
    with pytest.raises(timlcy.Error, match=r"'orange juice'.*--task classes or --task labels"):
        opened(tmp_path, "a.jpg,orange\nb 2.JPG,juice\ncafé.png,orange juice\n")
    assert len(read_data(tmp_path, task="classes").classes) == 3
    assert read_data(tmp_path, task="labels").classes == ["juice", "orange"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def with_no_val_folder(folder, there, train, val):
    touch(folder, there)
    (folder / "train.txt").write_text(f"{train} 0\n")
    (folder / "val.txt").write_text(f"{val} 1\n")
    return read_data(folder)


@pytest.mark.parametrize(
    "there, train, val",
    [
        ("train/1.png", "train/1.png", "val/1.png"),
        ("train/1.png", "D:/set/train/1.png", "D:/set/val/1.png"),
        ("train/cat/1.png", "train/cat/1.png", "val/cat/1.png"),
        ("monday/1.png", "/old/monday/1.png", "/old/friday/1.png"),
    ],
)
def test_a_missing_folder_takes_no_namesakes(tmp_path, caplog, there, train, val):
    data = with_no_val_folder(tmp_path, there, train, val)
    assert contents(data.to_evaluate) == {"1.png": "0"} and list(data.splits) == ["train"]
    assert f"1 image(s) that are not in {tmp_path}: {val!r}" in caplog.text


@pytest.mark.parametrize(
    "there, train, val",
    [("train/1.png", "1.png", "1.png"), ("1.png", "monday/1.png", "friday/1.png")],
)
def test_a_namesake_that_both_lists_could_mean_is_refused(tmp_path, there, train, val):
    with pytest.raises(timlcy.Error, match=r"val\.txt.*copy any folder that is missing"):
        with_no_val_folder(tmp_path, there, train, val)


def test_rows_of_a_missing_folder_are_left_out(tmp_path, caplog):
    touch(tmp_path, "ant/1.png", "bee/1.png", "bee/2.png")
    (tmp_path / "labels.csv").write_text("fly/1.png,c\nfly/2.png,c\nant/1.png,a\nbee/1.png,b\n")
    assert read_data(tmp_path).classes == ["a", "b"]
    assert "Left out the labels of 2 image(s)" in caplog.text


def clips(folder, count, start):
    names = [f"clip{clip}/{frame}.png" for clip in range(count) for frame in range(2)]
    touch(folder, *names)
    (folder / "labels.csv").write_text("".join(f"{start}{name},cat\n" for name in names))
    return folder / "labels.csv", names


def test_looking_up_a_row_does_not_go_through_its_namesakes(tmp_path, monkeypatch):
    path, names = clips(tmp_path, 100, "D:/videos/")
    calls, steps = [], finder.steps
    monkeypatch.setattr(finder, "steps", lambda name: calls.append(name) or steps(name))
    assert read_data(path).train.images == [str(tmp_path / name) for name in names]
    assert len(calls) < 10 * len(names)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["", "D:/videos/"])
def test_a_row_takes_under_a_kilobyte(tmp_path, start):
    path, names = clips(tmp_path, 1000, start)
    read_data(path)
    tracemalloc.start()
    read_data(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(names)
