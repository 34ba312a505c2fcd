import numpy as np
import pytest
from image_files import write_pgm, write_png, write_tiff
from pictures import save
from PIL import Image, ImageDraw, ImageFilter

import timlcy
from timlcy._data.images.decoding import BILINEAR, read_label_map_and_palette

LABELS = (np.arange(35).reshape(5, 7) % 4).astype(np.uint8)


@pytest.mark.parametrize(
    "write",
    [
        *[lambda p, top=top: write_pgm(p, LABELS, top) for top in (3, 20, 254, 255, 300, 65535)],
        *[lambda p, bits=bits: write_png(p, LABELS, bits) for bits in (2, 4, 8, 16)],
        *[lambda p, bits=bits: write_tiff(p, LABELS, bits=bits) for bits in (2, 4, 8, 12)],
        lambda p: write_tiff(p, LABELS, {262: 0}),
        lambda p: write_tiff(p, LABELS, {262: 0}, bits=4, zipped=True),
        lambda p: write_tiff(p, LABELS.astype(">i4"), zipped=True),
        lambda p: write_png(p, np.dstack([LABELS] * 3), 8),
    ],
)
def test_pixels_are_the_numbers_that_the_file_stores(tmp_path, write):
    np.testing.assert_array_equal(read_label_map_and_palette(write(tmp_path / "map"))[0], LABELS)


@pytest.mark.parametrize(
    "write, cause",
    [
        (lambda p: write_png(p, np.dstack([LABELS] * 3), 16), "several channels of 16 bits"),
        (lambda p: save(p, np.dstack([0 * LABELS] * 3 + [LABELS]), format="PNG"), "transparency"),
        (lambda p: save(p, LABELS, format="JPEG"), "blurs labels"),
        (lambda p: save(p, LABELS, format="WEBP"), "blurs labels"),
    ],
)
def test_a_map_that_has_lost_its_numbers_is_refused(tmp_path, write, cause):
    with pytest.raises(timlcy.Error, match=cause):
        read_label_map_and_palette(write(tmp_path / "map"))


def opened(folder, maps, **options):
    for index, labels in enumerate(maps):
        save(folder / "images" / f"{index}.png", np.zeros((4, 4)))
        (folder / "masks").mkdir(exist_ok=True)
        labels.save(folder / "masks" / f"{index}.png")
    return timlcy.open_data(folder, **options)


def disc(value=255):
    image = Image.new("L", (96, 96))
    ImageDraw.Draw(image).ellipse((13, 17, 80, 70), value)
    return image


@pytest.mark.parametrize(
    "soft",
    [
        disc().resize((24, 24), BILINEAR),
        disc().reduce(2),
        disc(120).resize((48, 48), BILINEAR),
        disc().filter(ImageFilter.GaussianBlur(6)),
        disc().filter(ImageFilter.GaussianBlur(4)).resize((384, 384), 0),
    ],
)
def test_smoothed_edges_are_no_classes(tmp_path, soft):
    with pytest.raises(timlcy.Error, match=r"masks/1\.png has .* smoothed edges"):
        opened(tmp_path, [disc(), soft])
    np.savez(tmp_path / "d.npz", x=[np.asarray(soft)], y=[np.asarray(soft)])
    with pytest.raises(timlcy.Error, match="smoothed edges"):
        timlcy.open_data(tmp_path / "d.npz")


def test_thin_or_many_classes_are_classes(tmp_path):
    lanes, trimap = np.zeros((12, 12), np.uint8), np.array(disc())
    lanes[:, 6:] = [1, 2, 3, 4, 5, 255]
    trimap[0] = 128
    many = np.arange(150, dtype=np.uint8).reshape(10, 15)
    for maps, count in [([lanes], 6), ([trimap], 3), ([many, 0 * many], 150)]:
        assert len(opened(tmp_path, map(Image.fromarray, maps)).classes) == count


def test_maps_with_palettes_of_their_own_are_refused(tmp_path):
    maps = [Image.fromarray(LABELS % 2) for _ in range(3)]
    for labels, palette in zip(maps, [[0, 0, 9, 200, 0, 0]] * 2 + [[200, 0, 0, 0, 0, 9]]):
        labels.putpalette(palette)
    assert opened(tmp_path, maps[:2]).classes == ["0", "1"]
    with pytest.raises(timlcy.Error, match=r"\(200, 0, 0\) is class 1 in .* but 0 in"):
        opened(tmp_path, maps)


def test_masks_of_1_among_masks_of_255_are_refused(tmp_path):
    with pytest.raises(timlcy.Error, match=r"1\.png marks its shapes with 1"):
        opened(tmp_path, [disc(), disc().convert("1")])
