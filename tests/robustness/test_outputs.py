import errno
import os
import resource
import stat
import subprocess
import sys

import pytest

import timlcy
from timlcy._support import files


def write(path, content=b"new"):
    with files.replacing(path) as file:
        file.write(b"?" + content[1:])
        file.seek(0)
        file.write(content[:1])


@pytest.mark.parametrize("attempt", [write, files.check_writable])
def test_what_is_no_file_is_refused(tmp_path, attempt):
    os.mknod(tmp_path / "socket", stat.S_IFSOCK | 0o600)
    os.mkfifo(tmp_path / "pipe")
    causes = {"socket": "a socket", "pipe": "a pipe", ".": "a folder", "n" * 300: "too long"}
    for path, cause in causes.items():
        with pytest.raises(timlcy.Error, match=cause):
            attempt(tmp_path / path)
    assert len(os.listdir(tmp_path)) == 2 and (tmp_path / "pipe").is_fifo()


def test_a_log_behind_stdout_keeps_its_lines(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    code = "from timlcy._support.files import *\nwith replacing('/dev/fd/1') as f: f.write(b'new')"
    with log.open("a") as stdout:
        done = subprocess.run([sys.executable, "-c", code], stdout=stdout, stderr=subprocess.PIPE)
    assert b"open stream" in done.stderr and log.read_text() == "earlier\n"


def test_room_is_checked(tmp_path):
    with pytest.raises(timlcy.Error, match=r"needs 1048576\.0 GiB, and the disk has"):
        files.check_writable(tmp_path / "m", 2**50)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, before[1]))
    try:
        files.check_writable(tmp_path / "m", 2**16)
        with pytest.raises(timlcy.Error, match=r"too large, as it needs 128\.0 KiB"):
            files.check_writable(tmp_path / "m", 2**17)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("call", ["fsync", "fchmod"])
def test_a_plain_file_system_will_do(tmp_path, monkeypatch, call):
    def unsupported(*arguments):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    (path := tmp_path / ("🐈" * 63)).write_bytes(b"old")
    monkeypatch.setattr(os, call, unsupported)
    write(path)
    assert path.read_bytes() == b"new"


def test_a_failing_disk_keeps_the_earlier_file(tmp_path, monkeypatch):
    def failing(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(timlcy.Error, match="Input/output error"):
        write(tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_an_abandoned_file_is_removed_and_a_live_one_is_not(tmp_path):
    (tmp_path / ".m.0.partial").write_bytes(b"half")
    with files.replacing(tmp_path / "m") as slow:
        slow.write(b"slow"), slow.flush()
        write(tmp_path / "m", b"quick")
        assert (tmp_path / "m").read_bytes() == b"quick"
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"slow"]
