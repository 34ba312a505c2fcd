"""Model cycles, instructions and cache misses of one call on an emulated ARM core.

    count.py resnet18                      a network of networks.py, beside ncnn
    count.py resnet18 --precision float16  the same with timlcy in float16
    count.py resnet18 --int8               the same after timlcy.quantize, beside ncnn in int8
    count.py resnet18 --train 4            a step of SGD on 4 samples, beside a prediction
    count.py model.tflite                  a file, beside LiteRT or, on ARMv7, the better of
                                           tflite-runtime and XNNPACK

It counts the second call on one thread, Python's share included. cycles.py and cycles_aarch64.py
turn the instructions into a core's cycles, which are not a board's time. Build the wheel first,
with cross/build.sh. The plugin is written for qemu 7.2, as in Debian 12.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import jobs
import report
from emulator import BOARDS, Emulator

NAMES = ["squeezenet", "mobilenet_v2", "resnet18"]


def on_file(emulator: Emulator, path: Path) -> dict[str, dict]:
    folder = jobs.prepare_file(path)
    peers = ["tflite_runtime", "xnnpack"] if emulator.is_armv7 else ["litert"]
    # The peers give the file's integers, and one of them is the source of the expected answer.
    results = {peer: emulator.count(folder, peer) | {"right": True} for peer in peers}
    return results | {"timlcy": emulator.count(folder, "timlcy") | {"right": jobs.is_right(folder)}}


def on_network(emulator: Emulator, folder: Path, precision: str) -> dict[str, dict]:
    """On AArch64 ncnn keeps its defaults, which compute in float16 where the core can."""
    is_half = not emulator.is_armv7
    peer = emulator.count(folder, "ncnn", float16=is_half)
    peer["right"] = jobs.is_right(folder, float16=is_half)
    ours = emulator.count(folder, "timlcy", precision=precision)
    ours["right"] = jobs.is_right(folder, float16=precision == "float16")
    return {"ncnn": peer, "timlcy": ours}


def on_training(emulator: Emulator, name: str, batch: int) -> dict[str, dict]:
    """Each figure is for one sample, beside one prediction."""
    folder = jobs.prepare(name)
    predicting = emulator.count(folder, "timlcy") | {"right": jobs.is_right(folder)}
    folder = jobs.prepare(name, training=True, batch=batch)
    step = {key: n // batch for key, n in emulator.count(folder, "timlcy_training").items()}
    return {"predicting": predicting, "timlcy": step | {"right": jobs.is_right(folder)}}


def main() -> int:
    parser = report.parser(__doc__, threads=None)
    parser.add_argument("names", nargs="*", metavar="NAME|FILE", default=NAMES)
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--int8", action="store_true", help="quantise the networks")
    job.add_argument("--train", type=int, metavar="BATCH", help="count a step, for each sample")
    job.add_argument("--precision", choices=["float32", "float16"], default="float32")
    parser.add_argument("--core", choices=BOARDS, default="cortex-a15")
    parser.add_argument("--wheel", type=Path, help="default: the newest in dist/")
    parser.add_argument("--misses", action="store_true", help="also simulate an A15's caches")
    parser.add_argument("--loops", type=int, default=0, metavar="N", help="show the N costliest")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure here")
    args = parser.parse_intermixed_args()

    emulator, table = Emulator(args.core, args.wheel, args.misses, args.loops), {}
    keys = [*emulator.cores, "instructions", *(["l1_misses", "l2_misses"] if args.misses else [])]
    report.row("", "", "beside", "", "timlcy", "ratio")
    for name in args.names:
        if name.endswith(".tflite"):
            name, results = Path(name).stem, on_file(emulator, Path(name))
        elif args.train:
            results = on_training(emulator, name, args.train)
        else:
            folder = jobs.prepare_int8(name) if args.int8 else jobs.prepare(name)
            results = on_network(emulator, folder, args.precision)
        table[name] = results | {"ratio": {}}
        for key in keys:
            peer = min(results.keys() - {"timlcy"}, key=lambda peer: results[peer][key])
            theirs, ours = results[peer][key], results["timlcy"][key]
            table[name]["ratio"][key] = ratio = ours / max(theirs, 1)
            report.row(name, key, peer, f"{theirs:,}", f"{ours:,}", ratio, report.wrong(results))
    if args.json:
        args.json.write_text(json.dumps(table, indent=1) + "\n")
    for key in keys:
        report.summarise(key, (row["ratio"][key] for row in table.values()))
    return int(not all(row["timlcy"]["right"] for row in table.values()))


if __name__ == "__main__":
    sys.exit(main())
