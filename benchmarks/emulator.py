"""Runs one of runners.py's calls on an emulated ARM board, and counts its cycles."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import cycles
import cycles_aarch64
import jobs
import traces


class Board(NamedTuple):
    arch: str
    emulated: str  # qemu 7.2 has no Cortex-A55, but its A76 has the same instructions.
    part: int
    features: str
    caches: tuple[int, int, int]  # KiB for each core of a common board, by level.


_V7 = "half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32 lpae"
_V8 = "fp asimd crc32 cpuid"
_V8_2 = f"{_V8} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"
BOARDS = {
    "cortex-a15": Board("armv7", "cortex-a15", 0xC0F, _V7, (32, 2048, 0)),
    # Only timlcy is told that this is an A7. The peers run as they do on the A15.
    "cortex-a7": Board("armv7", "cortex-a15", 0xC0F, _V7, (32, 2048, 0)),
    "cortex-a53": Board("aarch64", "cortex-a53", 0xD03, _V8, (32, 128, 0)),
    "cortex-a55": Board("aarch64", "cortex-a76", 0xD05, _V8_2, (32, 128, 0)),
    "cortex-a72": Board("aarch64", "cortex-a72", 0xD08, _V8, (32, 256, 0)),
    "cortex-a76": Board("aarch64", "cortex-a76", 0xD0B, _V8_2, (64, 512, 512)),
}
_MACHINES = {"armv7": "armv7l", "aarch64": "aarch64"}
# What each peer needs from PyPI. LiteRT has no 32-bit wheel.
_PACKAGES = {
    "ncnn": ["ncnn==1.0.20261020"],
    "litert": ["ai-edge-litert==2.4.1"],
    "tflite_runtime": ["tflite-runtime==2.14.0"],
    "xnnpack": ["tflite==2.18.0", "flatbuffers==26.12.11"],
}

# The warm-up gets another input, so that a stale output shows as a wrong one.
_GUEST = """
import ctypes, json, pathlib, sys
import numpy as np

runtime, folder, options, *paths = sys.argv[1:]
sys.path += paths
import runners

wanted = np.load(f"{folder}/input.npy")
x = wanted.copy() if "training" in runtime else np.flip(wanted).copy()
call = getattr(runners, runtime)(pathlib.Path(folder), x, threads=1, **json.loads(options))
mark = ctypes.CDLL(None).close
call()
x[...] = wanted
mark(-1001)
y = call()
mark(-1002)
np.save(f"{folder}/answers.npy", np.ravel(y))
"""


def _system_files(board: Board) -> dict[str, object]:
    """The parts of /proc and /sys by which runtimes choose their kernels and size their tiles."""
    facts = {"processor": 0, "Features": board.features, "CPU implementer": "0x41"}
    facts |= {"CPU architecture": 7 if board.arch == "armv7" else 8, "CPU variant": "0x1"}
    facts |= {"CPU part": hex(board.part), "CPU revision": 0}
    cpus = "sys/devices/system/cpu"
    files: dict[str, object] = {f"{cpus}/{name}": 0 for name in ("possible", "present", "online")}
    files["proc/cpuinfo"] = "".join(f"{key}\t: {value}\n" for key, value in facts.items())
    files[f"{cpus}/cpu0/regs/identification/midr_el1"] = hex(0x411F0000 | board.part << 4)
    kinds = [(1, "Data"), (1, "Instruction"), (2, "Unified"), (3, "Unified")]
    for index, (level, kind) in enumerate(kinds):
        cache = {"level": level, "type": kind, "size": f"{board.caches[level - 1]}K"}
        for name, value in (cache | {"shared_cpu_map": 1}).items():
            files[f"{cpus}/cpu0/cache/index{index}/{name}"] = value
    return files


class Emulator:
    def __init__(self, core: str, wheel: Path | None, misses: bool, loops: int) -> None:
        self.board, self._loops = BOARDS[core], loops
        self.is_armv7 = self.board.arch == "armv7"
        self._work = jobs.CACHE / self.board.arch
        # One trace of ARMv7 code is priced for both of its cores.
        self.cores = list(cycles.CORES) if self.is_armv7 else [core]
        command = [jobs.HERE.parent / "cross" / "run.sh", self.board.arch]
        command += ["--cpu", self.board.emulated, *(["--wheel", wheel] if wheel else [])]
        self._command = [*command, "--root", self._make_root(command, self._work / core)]
        plugin, self._trace = self._work / "icount.so", self._work / "trace"
        subprocess.check_call(
            ["cc", "-O2", "-shared", "-fPIC", jobs.HERE / "icount.c", "-o", plugin]
        )
        options = f",trace={self._trace}" + ",misses=on" * misses
        self._environment = os.environ | {
            "QEMU_PLUGIN": f"{plugin}{options}" + ",bytes=on" * (not self.is_armv7),
            "PYTHONHASHSEED": "0",
            "OMP_NUM_THREADS": "1",
            "OMP_WAIT_POLICY": "passive",
            "TIMLCY_CORE": core,
        }

    def _make_root(self, command: list, root: Path) -> Path:
        """Links to the cross build's root, beside files that describe this board."""
        for name, text in _system_files(self.board).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")
        if not (root / "usr").exists():
            prefix = [*command, "-c", "import sys; print(sys.prefix)"]
            usr = Path(subprocess.check_output(prefix, text=True).strip())
            for name in ("lib", "etc", "usr"):
                (root / name).unlink(missing_ok=True)
                (root / name).symlink_to(usr.with_name(name))
        return root

    def _install(self, packages: list[str]) -> Path:
        folder = self._work / packages[0]
        if not folder.exists():
            platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37))]
            options = [f"--platform={name}_{_MACHINES[self.board.arch]}" for name in platforms]
            options += ["--python-version=3.11", "--only-binary=:all:", "--no-deps", "--quiet"]
            subprocess.check_call(
                [sys.executable, "-m", "pip", "install", *options, "-t", folder, *packages]
            )
        return folder

    def _xnnpack_libraries(self) -> Path:
        """Unpacks Debian 12's XNNPACK for ARMv7, which is not on PyPI."""
        folder = self._work / "libxnnpack"
        if not folder.exists():
            options = ["--quiet", "--mode=chrootless", "--skip=check/chrootless"]
            options += ["--variant=extract", "--architectures=armhf", "--include=libxnnpack0"]
            mirror = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")
            subprocess.check_call(["mmdebstrap", *options, "bookworm", folder, mirror])
        return folder / "usr/lib/arm-linux-gnueabihf"

    def count(self, folder: Path, runtime: str, **options: object) -> dict:
        """The second call's cycles on each of `cores`, its instructions, and perhaps its misses."""
        paths = [jobs.HERE, *([self._install(_PACKAGES[runtime])] if runtime in _PACKAGES else [])]
        environment = dict(self._environment)
        if runtime == "xnnpack":
            environment["QEMU_SET_ENV"] = f"LD_LIBRARY_PATH={self._xnnpack_libraries()}"
        command = [*self._command, "-c", _GUEST, runtime, folder, json.dumps(options), *paths]
        done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"{runtime} failed on {folder.name}:\n{done.stderr}")
        (counts,) = re.findall(r"icount (\{.*\})", done.stderr)
        model, trace = cycles if self.is_armv7 else cycles_aarch64, traces.read(self._trace)
        costs = {core: model.costs(trace, core) for core in self.cores}
        if runtime.startswith("timlcy"):
            for cost in sorted(costs[self.cores[0]], key=lambda cost: -cost.cycles)[: self._loops]:
                print(f"{cost.cycles:,.0f} cycles in {cost.times:,} turns:")
                print(*(f"    {instruction}" for instruction in cost.code), sep="\n")
        totals = {core: round(sum(cost.cycles for cost in found)) for core, found in costs.items()}
        return totals | json.loads(counts)
