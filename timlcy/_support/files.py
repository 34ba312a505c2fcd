"""Opening files with errors that name them, and replacing files whole or not at all."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import BinaryIO

from timlcy._support import limits
from timlcy._support.errors import ArgumentError, DataError, FileError, FormatError
from timlcy._support.text import format_bytes, printable

PathLike = str | os.PathLike[str]

_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
# These are about one file, and not its disk. EINVAL and EOVERFLOW come of seeking a wild offset.
_OF_ONE_FILE = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EACCES, errno.EPERM, errno.EINVAL, errno.EOVERFLOW),
)
_KINDS = {stat.S_IFDIR: "folder", stat.S_IFIFO: "pipe", stat.S_IFSOCK: "socket"}
_OUTPUT_STREAMS = ("/dev/fd/1", "/dev/fd/2")


def as_path(path: PathLike) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path as str or PathLike, got {type(path).__name__}")
    if "\0" in (text := os.fsdecode(path)):
        raise ArgumentError(f"a path cannot hold a NUL character, as {text!r} does")
    return text


def is_disk_failure(error: BaseException) -> bool:
    """Whether the disk or the system failed, so that the file itself may be sound."""
    return isinstance(error, OSError) and error.errno not in (None, *_OF_ONE_FILE)


def unreadable(path: object, error: OSError) -> FileError:
    """The error for a failure to read, with the advice that fits it."""
    if error.errno in (errno.EMFILE, errno.ENFILE):
        advice = "Close some files, or allow more with `ulimit -n`."
    else:
        advice = (
            "Check the disk and its connection." if is_disk_failure(error) else "Check the path."
        )
    return FileError(f"cannot read {printable(path)}: {error.strerror}. {advice}")


def open_for_reading(path: PathLike) -> BinaryIO:
    try:
        return open(as_path(path), "rb")
    except OSError as error:
        raise unreadable(path, error) from error


def changed_while_read(name: object) -> FormatError:
    return FormatError(
        f"{name} changed while it was being read. Load it again once it is whole, and replace "
        "model files by renaming, as Network.save does."
    )


def content_stamp(file: PathLike | int) -> tuple[int, ...]:
    """A value that changes when a path or descriptor gets other content; () if it is no file."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(file)).st_mode):
            return status.st_ino, status.st_size, status.st_mtime_ns
    return ()


@contextmanager
def unchanged(file: PathLike | int, name: object) -> Iterator[None]:
    """Raises FormatError if a path or descriptor has other content after the block than before."""
    before = content_stamp(file)
    yield
    if content_stamp(file) != before:
        raise changed_while_read(name)


def read_text(path: PathLike) -> str:
    """Reads a list of labels or classes, in pieces, since `read(limit)` allocates the limit."""
    content = bytearray()
    with open_for_reading(path) as file:
        try:
            while len(content) <= limits.LIST_BYTES and (piece := file.read(2**16)):
                content += piece
        except OSError as error:
            raise unreadable(path, error) from error
    if len(content) > limits.LIST_BYTES:
        raise DataError(f"{path} is larger than the {limits.LIST_BYTES} bytes allowed for a list")
    with suppress(UnicodeDecodeError):
        if b"\0" not in content:
            return content.decode("utf-8-sig").rstrip("\x1a")
    raise DataError(f"{path} is not UTF-8 text. Save it again as UTF-8, or as CSV UTF-8.")


def identity(path: PathLike) -> tuple[int, int] | str:
    """A key that is equal for all names of one file, whether or not it exists yet."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_room(folder: str, size: int) -> None:
    """Raises OSError unless the folder's disk says that it has `size` bytes free."""
    disk = os.statvfs(folder)
    free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    if disk.f_blocks and free < size:  # Some network and FUSE file systems give no figures.
        needs = f"it needs {format_bytes(size)}, and the disk has {format_bytes(free)} free"
        raise OSError(errno.ENOSPC, needs)


def make_folder(path: str) -> None:
    """Make a folder and those above it, unless it is there."""
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {printable(path)}: {error.strerror}") from error


def check_writable(path: PathLike, size: int = 0) -> None:
    """Finds out before long work that its result, of `size` bytes, could not be saved.

    An earlier file there frees no room, as it stays until the new one is whole.
    """
    import tempfile

    try:
        folder = os.path.dirname(_replaceable(path))
        check_room(folder, size)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"room")
            try:  # Quotas, `ulimit -f` and FAT's largest file show only when they are met.
                os.posix_fallocate(file.fileno(), 0, max(size, 1))
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    needs = f"{error.strerror}, as it needs {format_bytes(size)}"
                    raise OSError(error.errno, needs) from None
    except OSError as error:
        raise FileError(
            f"cannot write {printable(path)}: {error.strerror}. "
            "Name a file in a folder that exists, is writable and has room."
        ) from error


def _replaceable(path: PathLike) -> str:
    """The real path of a file to write. Raises OSError if something else is there."""
    name = as_path(path)
    target = os.path.realpath(name)
    try:
        status = os.stat(name)
    except FileNotFoundError:
        return target
    if not stat.S_ISREG(status.st_mode):
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "device")
        raise OSError(errno.EINVAL, f"It is a {kind}")
    # /dev/stdout may lead to a log that holds other lines, or to a file that has no name.
    if identity(name) != identity(target) or identity(name) in map(identity, _OUTPUT_STREAMS):
        raise OSError(errno.EINVAL, "It is an open stream")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yields a new file that takes the place of `path` only once it is whole and on the disk."""
    try:
        target = _replaceable(path)
        with _partial_file(target) as file:
            try:
                with suppress(OSError):  # There may be no earlier file, and FAT has no modes.
                    os.fchmod(file.fileno(), os.stat(target).st_mode & 0o777)
                yield file
                file.flush()
                _sync_file(file)
                os.replace(file.name, target)
            except BaseException:
                _remove_if_same(file)
                raise
        _sync_folder(os.path.dirname(target), target)
    except (FileError, BrokenPipeError):
        raise
    except OSError as error:
        raise FileError(
            f"cannot write {printable(path)}: {error.strerror}. Any earlier file there is "
            "unchanged; name a file in a folder that exists, is writable and has room."
        ) from error


def _partial_file(target: str) -> BinaryIO:
    """Creates and locks a hidden file beside `target`, under the first number that is free.

    A file that a power cut left there has no lock, and is removed, so the disk does not fill.
    """
    folder, name = os.path.split(target)
    prefix = name[:64] if name.isascii() else name[:48]  # A name has at most 255 bytes.
    numbers = count()
    while True:
        path = os.path.join(folder, f".{prefix}.{next(numbers)}.partial")
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as earlier:
                if earlier.read(1) and _lock(earlier):  # An empty one may be about to be locked.
                    _remove_if_same(earlier)
        with suppress(FileExistsError):
            file = open(path, "xb")  # noqa: SIM115
            _lock(file)
            return file


def _lock(file: BinaryIO) -> bool:
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove_if_same(file: BinaryIO) -> None:
    """Removes an open file, unless its name has passed to another writer's file."""
    with suppress(OSError):
        if os.path.samestat(os.fstat(file.fileno()), os.stat(file.name)):
            os.unlink(file.name)


def _sync_file(file: BinaryIO) -> None:
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def _sync_folder(folder: str, target: str) -> None:
    """Makes the new name last, where the file system can and the folder may be read."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno == errno.EIO:
            raise FileError(
                f"{printable(target)} was written, but its disk then failed: {error.strerror}. "
                "Save it on another one as well."
            ) from error
