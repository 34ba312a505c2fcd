"""How much memory and how many cores the process can have, within its control groups."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

ADDRESS_SPACE = min(sys.maxsize, 2**47)
_GROUPS = "/sys/fs/cgroup"
_MEMBERSHIP = "/proc/self/cgroup"
# By cgroup version: the files of the limit and the usage, and what is given up on demand.
# Version 1 counts a group's children in its usage, and so in the fields that start with "total".
_MEMORY = {
    1: (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
    2: ("memory.max", "memory.current", ("inactive_file", "active_file", "slab_reclaimable")),
}
_QUOTA = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}


def available_memory() -> int:
    """The bytes that can still be used. Linux grants more, but kills on their first use."""
    bounds = [ADDRESS_SPACE]
    with suppress(OSError, KeyError):
        info = _fields("/proc/meminfo")
        bounds.append(1024 * (info["MemAvailable"] + info["SwapFree"]))
    for version, folder in _control_groups("memory"):
        limit, usage, caches = _MEMORY[version]
        with suppress(OSError, ValueError):  # No limit is spelt "max".
            bounds.append(most := int(_text(folder, limit)))
            stat = _fields(os.path.join(folder, "memory.stat"))
            bounds.append(most - int(_text(folder, usage)) + sum(stat.get(c, 0) for c in caches))
    return max(min(bounds), 0)


def available_cores() -> int:
    """The cores that the process may run on, or its CPU quota, rounded up, if that is less."""
    bounds = [len(os.sched_getaffinity(0))]
    for version, folder in _control_groups("cpu"):
        with suppress(OSError, ValueError):  # No quota is spelt "max", or -1.
            quota, period = map(int, " ".join(_text(folder, f) for f in _QUOTA[version]).split())
            if quota > 0 and period > 0:
                bounds.append(math.ceil(quota / period))
    return min(bounds)


def _control_groups(controller: str) -> Iterator[tuple[int, str]]:
    """The version and folder of the process's group, and of each above it, whose limits hold too.

    A container may see its own group as the top one, so some of the folders need not exist.
    """
    with suppress(OSError, ValueError):
        for line in _text(_MEMBERSHIP).splitlines():
            _, names, path = line.split(":", 2)
            if names and controller not in names.split(","):
                continue
            steps = [step for step in path.split("/") if step]
            for mount in {controller, names} if names else {""}:
                for depth in range(len(steps) + 1):
                    yield 1 if names else 2, os.path.join(_GROUPS, mount, *steps[:depth])


def _text(*path: str) -> str:
    with open(os.path.join(*path)) as file:
        return file.read()


def _fields(path: str) -> dict[str, int]:
    rows = map(str.split, _text(path).splitlines())
    return {words[0].rstrip(":"): int(words[1]) for words in rows if words}
