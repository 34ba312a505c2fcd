"""Count the instructions of one prediction on an emulated Cortex-A15, beside ncnn.

It counts the second call, in float32 at batch 1 on one thread, Python's share included. A count is
not a time: stalls, dual issue and prefetching go unseen. Build the wheel first, with
`cross/build.sh armv7`. The plugin is written for qemu 7.2, as in Debian 12.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import jobs
import report

NAMES = ["lenet", "cifar10_quick", "squeezenet", "mobilenet_v2", "resnet18"]
NCNN = f"ncnn=={metadata.version('ncnn')}"
RUN = [jobs.HERE.parent / "cross" / "run.sh", "armv7"]
WORK = jobs.CACHE / "armv7"
CACHES = [
    (1, "Data", "32K"),
    (1, "Instruction", "32K"),
    (2, "Unified", "2048K"),
    (3, "Unified", "0K"),
]

# The warm-up gets another input, so that a stale output shows as a wrong one.
GUEST = """
import ctypes, pathlib, sys
import numpy as np

runtime, folder, *paths = sys.argv[1:]
sys.path += paths
import runners

x = -np.load(f"{folder}/input.npy")
call = getattr(runners, runtime)(pathlib.Path(folder), x, threads=1)
mark = ctypes.CDLL(None).close
for _ in range(2):
    mark(-1001)
    y = call()
    mark(-1002)
    x *= -1
np.save(f"{folder}/answers.npy", y.ravel())
"""


def make_root(command: list) -> Path:
    """The cross build's root, plus the A15's caches: ncnn would size its tiles for the host's."""
    root = WORK / "root"
    usr = subprocess.check_output([*command, "-c", "import sys; print(sys.prefix)"], text=True)
    for index, (level, kind, size) in enumerate(CACHES):
        folder = root / f"sys/devices/system/cpu/cpu0/cache/index{index}"
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in {
            "level": level,
            "type": kind,
            "size": size,
            "shared_cpu_map": 1,
        }.items():
            (folder / name).write_text(f"{value}\n")
    for name in ("usr", "lib", "etc"):
        (root / name).unlink(missing_ok=True)
        (root / name).symlink_to(Path(usr.strip()).with_name(name))
    return root


def install_ncnn() -> Path:
    folder = WORK / NCNN
    if not folder.exists():
        platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37))]
        options = [f"--platform={platform}_armv7l" for platform in platforms]
        options += ["--python-version=3.11", "--only-binary=:all:", "--no-deps", "--quiet"]
        subprocess.check_call(
            [sys.executable, "-m", "pip", "install", *options, "-t", folder, NCNN]
        )
    return folder


class Emulator:
    def __init__(self, wheel: Path | None, misses: bool) -> None:
        command = [*RUN, *(["--wheel", wheel] if wheel else [])]
        self.command = [*command, "--root", make_root(command)]
        self.paths = [jobs.HERE, install_ncnn()]
        plugin = WORK / "icount.so"
        subprocess.check_call(
            ["cc", "-O2", "-shared", "-fPIC", jobs.HERE / "icount.c", "-o", plugin]
        )
        self.environment = os.environ | {
            "QEMU_PLUGIN": str(plugin) + ",misses=on" * misses,
            "PYTHONHASHSEED": "0",
            "OMP_NUM_THREADS": "1",
            "OMP_WAIT_POLICY": "passive",
        }

    def count(self, runtime: str, folder: Path) -> dict:
        command = [*self.command, "-c", GUEST, runtime, folder, *self.paths]
        done = subprocess.run(command, env=self.environment, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"{runtime} failed on {folder.name}:\n{done.stderr}")
        _, counts = re.findall(r"icount (\{.*\})", done.stderr)
        return json.loads(counts) | {"right": jobs.is_right(folder)}


def main() -> int:
    parser = report.parser(__doc__, threads=None)
    parser.add_argument("names", nargs="*", metavar="NAME", default=NAMES)
    parser.add_argument("--wheel", type=Path, help="default: the newest in dist/")
    parser.add_argument("--misses", action="store_true", help="also simulate L1D and L2 misses")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure here")
    args = parser.parse_intermixed_args()

    emulator, table = Emulator(args.wheel, args.misses), {}
    keys = ["instructions", *(["l1_misses", "l2_misses"] if args.misses else [])]
    report.row("", "", "ncnn", "timlcy", "ratio")
    for name in args.names:
        folder = jobs.prepare(name)
        results = {runtime: emulator.count(runtime, folder) for runtime in ("ncnn", "timlcy")}
        ratio = {key: results["timlcy"][key] / max(results["ncnn"][key], 1) for key in keys}
        table[name] = results | {"ratio": ratio}
        for key in keys:
            counts = (f"{result[key]:,}" for result in results.values())
            report.row(name, key, *counts, ratio[key], report.wrong(results))
    if args.json:
        args.json.write_text(json.dumps(table, indent=1) + "\n")
    report.summarise("instructions", (row["ratio"]["instructions"] for row in table.values()))
    for key in keys[1:]:
        ours, theirs = (sum(row[r][key] for row in table.values()) for r in ("timlcy", "ncnn"))
        print(f"{key}: total {ours / max(theirs, 1):.2f}")
    return int(not all(row["timlcy"]["right"] for row in table.values()))


if __name__ == "__main__":
    sys.exit(main())
