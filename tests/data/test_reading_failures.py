"""Only an image's own faults make it damaged."""

import errno
import io
import os
import resource
import warnings

import pytest
from pictures import class_folders, noisy, save, small_network
from PIL import Image
from support import run_python

import timlcy
from timlcy._data.images import opening
from timlcy._data.images.decoding import DamagedImageError, read_image
from timlcy._support.errors import FileError, MemoryLimitError


@pytest.mark.parametrize("gone", [".", "red", "red/1.png"])
def test_data_that_vanishes_is_an_error(tmp_path, gone):
    data = timlcy.open_data(class_folders(tmp_path / "stick", 2))
    os.rename((tmp_path / "stick" / gone).resolve(), tmp_path / "away")
    with pytest.raises(FileError, match="was there when the data was opened"):
        small_network().evaluate(data)


def test_a_link_that_dangles_from_the_start_is_skipped(tmp_path):
    class_folders(tmp_path / "set", 2)
    (tmp_path / "set/red/dangling.png").symlink_to(tmp_path / "absent.png")
    (tmp_path / "set/red/loop.png").symlink_to("loop.png")
    (tmp_path / "set/red/live.png").symlink_to(save(tmp_path / "far.png", noisy("red")))
    os.mkfifo(tmp_path / "set/red/pipe.png")
    data = timlcy.open_data(tmp_path / "set")
    result = small_network().evaluate(data)
    assert (result.count, result.skipped) == (7, 2)
    (tmp_path / "far.png").unlink()
    with pytest.raises(FileError, match=r"live\.png"):
        small_network().evaluate(data)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tiff", "webp"])
@pytest.mark.parametrize("sound_reads", [0, 1, 2])
def test_a_failing_disk_is_no_damage(tmp_path, monkeypatch, suffix, sound_reads):
    class Failing(io.BytesIO):
        left = sound_reads

        def read(self, size=-1):
            self.left -= 1
            if self.left < 0:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    content = save(tmp_path / f"a.{suffix}", noisy("red")).read_bytes()
    monkeypatch.setattr(opening, "open", lambda *_: Failing(content), raising=False)
    with pytest.raises(FileError, match=r"Input/output error\. Check the disk"):
        read_image("a")


def test_too_many_open_files_are_no_damage(tmp_path):
    read_image(path := save(tmp_path / "a.png", noisy("red")))
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1, before[1]))
    try:
        with pytest.raises(FileError, match="ulimit -n"):
            read_image(path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_an_image_larger_than_the_free_memory_is_not_decoded(monkeypatch):
    monkeypatch.setattr(opening, "available_memory", lambda: 2**24)
    with pytest.raises(MemoryLimitError, match="while decoding"):
        read_image(b"P6 3000 3000 255\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "suffix, options",
    [
        ("png", {"compress_level": 1}),
        ("jpg", {"progressive": True}),
        ("tiff", {"compression": "tiff_lzw", "strip_size": 2**30}),
        ("webp", {"method": 0}),
        ("webp", {"method": 0, "lossless": True}),
    ],
)
def test_at_no_limit_on_memory_is_an_image_damaged(tmp_path, suffix, options):
    Image.new("RGB", (2400, 2000), "red").save(tmp_path / f"a.{suffix}", **options)
    code = """
        import resource, sys, timlcy
        from timlcy._data.images.decoding import pillow, read_image

        pillow().init()
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        for room in range(2, 200, 4):
            resource.setrlimit(resource.RLIMIT_AS, (size + room * 2**20, -1))
            try:
                print(read_image(sys.argv[1]).mode)
                break
            except timlcy.Error as error:
                print(type(error).__name__)
    """
    assert set(run_python(code, tmp_path / f"a.{suffix}").split()) == {"MemoryLimitError", "RGB"}


def test_the_callers_warning_filters_hold(tmp_path, monkeypatch):
    path = save(tmp_path / "a.jpg", noisy("red"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 40)
    with warnings.catch_warnings(), pytest.raises(DamagedImageError, match="decompression bomb"):
        warnings.simplefilter("error")
        read_image(path)


def test_a_large_webp_is_refused_before_pillow_allocates_for_it(tmp_path, monkeypatch):
    Image.new("RGB", (1100, 1000)).save(tmp_path / "a.webp", method=0)
    monkeypatch.setattr(opening, "available_memory", lambda: 2**24)
    monkeypatch.delattr(Image, "open")
    with pytest.raises(MemoryLimitError, match="while decoding"):
        read_image(tmp_path / "a.webp")


@pytest.mark.parametrize(
    "start", [b"\0\0\0\x1cftypisom", b"RIFF\n\0\0\0AVI ", b"\x1aE\xdf\xa3", b"\0\0\0\1\x27d"]
)
def test_a_video_is_called_one(start):
    with pytest.raises(DamagedImageError, match=r"it is a video.*timlcy watch"):
        read_image(start + bytes(99))
