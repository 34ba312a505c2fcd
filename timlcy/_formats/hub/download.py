"""Fetches files of the Hugging Face Hub, through its own client and into its cache."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from typing import TypeVar

from timlcy._support.errors import FileError, FormatError, InstallError
from timlcy._support.files import open_for_reading
from timlcy._support.log import log

CONFIG, WEIGHTS = "config.json", "model.safetensors"
T = TypeVar("T")


def fetch(name: str, file: str, parse: Callable[[str], T]) -> T:
    """Parses a file of hf-hub:OWNER/MODEL[@REVISION]. A damaged copy is fetched once more."""
    try:
        return parse(_verified(_path(name, file, again=False)))
    except FormatError:
        log.warning("The cached %s of %s is damaged, and is fetched again.", file, name)
    return parse(_verified(_path(name, file, again=True)))


def _verified(path: str) -> str:
    """Checks a cached file against the hash that names its blob, as a power cut can zero a part.

    The hub names a large file by its SHA-256, and a small one as Git does. On a disk without
    links, the cache keeps no hash.
    """
    expected = os.path.basename(os.path.realpath(path))
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", expected):
        return path
    with open_for_reading(path) as file:
        size = os.fstat(file.fileno()).st_size
        digest = hashlib.sha256() if len(expected) == 64 else hashlib.sha1(b"blob %d\0" % size)
        while piece := file.read(2**16):
            digest.update(piece)
    if digest.hexdigest() != expected:
        raise FormatError(f"{path} fails its checksum. Check the disk, and the network's proxy.")
    return path


def _path(name: str, file: str, again: bool) -> str:
    repository, _, revision = name.partition(":")[2].partition("@")
    by_hand = (
        f"copy {CONFIG} and {WEIGHTS} from the files of {repository} on the Hugging Face Hub "
        f"into a folder here, and give that folder in place of {name}."
    )
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError as error:
        raise InstallError(
            f"cannot fetch {name}: {error}. Run `pip install 'huggingface_hub<0.31'` (later "
            f"versions do not install on some 32-bit boards); or {by_hand}"
        ) from error
    try:
        # A board may have no network to ask, and a job that resumes needs the same weights.
        cached = try_to_load_from_cache(repository, file, revision=revision or None)
        if isinstance(cached, str):
            if not again:
                return cached
            revision = os.path.basename(os.path.dirname(cached))  # The commit that was cached.
        log.info("Fetching %s of %s", file, repository)
        return str(
            hf_hub_download(repository, file, revision=revision or None, force_download=again)
        )
    except MemoryError:
        raise
    except Exception as error:  # Each version of the client has errors of its HTTP library's.
        cause = " ".join(str(error).split()).rstrip(".")
        raise FileError(
            f"cannot fetch {file} of {repository}: {cause}. "
            f"Check the name and the network; or, from another machine, {by_hand}"
        ) from error
