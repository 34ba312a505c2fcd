"""Describes this machine: its CPU, the kernels that run on it, and the packages installed."""

from __future__ import annotations

import platform
from contextlib import suppress
from importlib import metadata
from typing import Any

from timlcy import __version__, _kernels
from timlcy._kernels.cores import cores_present
from timlcy._support.system import available_memory


def info() -> dict[str, Any]:
    """What `timlcy info --json` prints."""
    return machine() | _packages()


def machine() -> dict[str, Any]:
    planned = _kernels.machine()
    core = planned.core
    return {
        "timlcy": __version__,
        "cpu": _cpu() or platform.machine(),
        "architecture": platform.machine(),
        "kernels": _kernels.isa(),
        "int8_kernels": planned.int8_isa,
        "available_kernels": list(_kernels.available()),
        "core": core.name,
        "in_order": core.in_order,
        "caches": [core.first_level, core.second_level, core.last_level],
        "tile": [planned.tile_rows, planned.panel],
        "threads": _kernels.default_threads(),
        "available_memory": available_memory(),
        "python": platform.python_version(),
    }


def _cpu() -> str | None:
    if cores := cores_present():
        return " + ".join(core.name.title() for core in cores)
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        names = (line.partition(":")[2].strip() for line in file if line.startswith("model name"))
        return next(names, None)
    return None


def _packages() -> dict[str, str | None]:
    versions: dict[str, str | None] = dict.fromkeys(("numpy", "pillow", "protobuf", "matplotlib"))
    for name in versions:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
