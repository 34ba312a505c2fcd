"""The split of data that has no val split, and what training refuses."""

import shutil

import numpy as np
import pytest
from pictures import class_folders, noisy, save, small_network
from PIL import Image

import timlcy
from timlcy._data import near_copies
from timlcy._data.data import read_data
from timlcy._data.fingerprints import fingerprints


def held(folder, **options):
    val = read_data(folder, **options).val
    return {val.images[index].removeprefix(f"{folder}/") for index in val.picks}


def scene(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((66, 66), 3))


def test_what_was_trained_on_stays_so_as_the_folder_grows(tmp_path):
    trained = set()
    for count in (3, 10, 11, 30, 60):
        class_folders(tmp_path, count)
        now = held(tmp_path)
        assert not now & trained and len({name.split("/")[0] for name in now}) == 3
        trained |= {f"{p.parent.name}/{p.name}" for p in tmp_path.glob("*/*")} - now
    assert 20 < len(now) < 52 and now != held(tmp_path, seed=1)


def test_names_do_not_decide(tmp_path):
    before = held(class_folders(tmp_path, 20))
    for path in list(tmp_path.glob("*/*")):
        path.rename(path.with_name(f"{99 - int(path.stem)}_{path.name}"))
    assert {name.replace(name.split("/")[1][:3], "", 1) for name in held(tmp_path)} == before


def test_bursts_and_copies_stay_on_one_side(tmp_path):
    random = np.random.default_rng(0)
    for seed in range(24):
        for _ in range(4):
            x, y = random.integers(0, 2, 2)
            frame = scene(seed)[y : y + 64, x : x + 64] + random.normal(0, 2, (64, 64, 3))
            name = f"{'ab'[seed % 2]}/{random.integers(10**6)}_{seed}.jpg"
            save(tmp_path / name, frame.clip(0, 255))
        shutil.copy(tmp_path / name, tmp_path / f"a/copy_{seed}.jpg")
    seeds = [name.split("_")[1] for name in held(tmp_path)]
    assert seeds and all(seeds.count(seed) == 5 for seed in seeds)


def test_the_pictures_of_a_fixed_camera_are_no_burst(tmp_path):
    for index in range(50):
        frame = scene(0).copy()
        frame[index : index + 9, 7 * index % 50 :][:, :9] = 255
        save(tmp_path / f"part/{index}.png", frame)
    assert 4 < len(held(tmp_path)) < 20


def test_a_class_of_copies_is_not_validated_on(tmp_path, caplog):
    for index in range(9):
        save(tmp_path / f"red/{index}.png", noisy("red"))
    assert read_data(tmp_path).val is None and "near-copies" in caplog.text


def test_what_the_model_has_learnt_is_not_validated_on(tmp_path):
    data = read_data(class_folders(tmp_path / "train", 20))
    learnt = set(fingerprints(data.val))
    assert learnt.isdisjoint(fingerprints(data.split(learnt).val))
    class_folders(tmp_path / "val", 4, seed=18)
    assert len(read_data(tmp_path).split().val) == 6


def test_arrays_give_exactly_their_share(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (50, 4, 4), np.uint8)
    np.savez(tmp_path / "a.npz", x=images, y=np.arange(50) % 2)
    data = timlcy.open_data(tmp_path)
    assert (len(data.train), len(data.val), len(data.test)) == (40, 10, 10)


def test_a_near_copy_differs_by_noise_alone():
    noise = np.random.default_rng(0).normal(0, 3, (66, 66, 3))
    marked = scene(0).copy()
    marked[30:34, 30:34] ^= 128
    frames = scene(0), (scene(0) + noise).clip(0, 255).astype(np.uint8), marked, scene(1)
    first, *others = (near_copies.thumbnail(Image.fromarray(frame)) for frame in frames)
    assert [near_copies.is_near_copy(first, other) for other in others] == [True, False, False]
    assert near_copies.is_near_copy(first, np.stack(others))


@pytest.mark.parametrize("learn", [timlcy.finetune, timlcy.teach])
def test_a_class_with_no_readable_image_is_refused(tmp_path, learn):
    (class_folders(tmp_path) / "pear").mkdir()
    (tmp_path / "pear/1.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(64))
    with pytest.raises(timlcy.Error, match="no image of the class 'pear' can be read"):
        learn(small_network(), tmp_path)


@pytest.mark.parametrize("learn", [timlcy.finetune, timlcy.teach])
@pytest.mark.parametrize("labels", ["0 1", "blue red"])
def test_a_title_above_the_classes_is_refused(tmp_path, learn, labels):
    rows = "blue/0.png,{}\nred/0.png,{}\n".format(*labels.split())
    (class_folders(tmp_path, 1) / "labels.csv").write_text(rows)
    (tmp_path / "classes.txt").write_text("Market fruit\nblue\nred\n")
    with pytest.raises(timlcy.Error, match="'Market fruit', is a title"):
        learn(small_network(), tmp_path)


@pytest.mark.parametrize(
    "names, known, expected",
    [
        ("b a cc", "a b c", None),
        ("a b cc", "a b c", [0, 1, 2]),
        ("x y z", "a b c", [0, 1, 2]),
        ("a b cc", "background a b c", [1, 2, 3]),
        ("x y z", "a b c d", None),
    ],
)
def test_numbers_are_positions_only_where_the_names_allow_it(tmp_path, names, known, expected):
    np.savez(tmp_path / "a.npz", x=np.zeros((3, 2, 2), np.uint8), y=[0, 1, 2])
    classes = read_data(tmp_path, classes=names.split()).main.classes
    arguments = [0, 1, 2], known.split(), len(known.split()), "a.npz"
    if expected:
        assert list(classes.positions(*arguments).values()) == expected
    else:
        with pytest.raises(timlcy.Error, match="but the model has the classes"):
            classes.positions(*arguments)
