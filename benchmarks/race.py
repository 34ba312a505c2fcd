"""Time and peak memory beside other runtimes, on this machine.

    infer     batch 1, against ONNX Runtime, OpenVINO and ncnn
    others    batch 1 on networks of other families, against ONNX Runtime
    tflite    the .tflite files that you name, against LiteRT
    train     one SGD step, against PyTorch in its two layouts

A time is the best of several rounds' medians. Memory is the growth of peak resident size, less
one copy of the weights. It includes the runtime's import, except in training. Each ratio is timlcy
over the best peer. A wrong result from timlcy fails the run.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import jobs
import networks
import other_networks
import report

PEERS = {
    "infer": {name: name for name in ("onnxruntime", "openvino", "ncnn")},
    "others": {"onnxruntime": "onnxruntime"},
    "tflite": {"litert": "litert"},
    "train": {"torch": "torch_training", "torch_nhwc": "torch_nhwc_training"},
}
REAL_MODELS = jobs.REAL_MODELS if jobs.REAL.is_dir() else []
NAMES = {
    "infer": [*networks.NETWORKS],
    "others": [*other_networks.NETWORKS, "light_resnet50", *REAL_MODELS],
    "train": [*jobs.TRAINING_BATCH],
}


def race(job: str, name: str, threads: int, rounds: int) -> dict[str, dict]:
    if job == "tflite":
        folder = jobs.prepare_file(Path(name))
    else:
        folder = jobs.prepare(name, training=job == "train")
    runtimes = PEERS[job] | {"timlcy": "timlcy_training" if job == "train" else "timlcy"}
    entrants = {label: (runtime, {"threads": threads}) for label, runtime in runtimes.items()}
    results = jobs.compete(folder, entrants, rounds)
    weights = (folder / "model.timlcy").stat().st_size / 2**20
    for result in results.values():
        result["mib"] = max(result["growth_mib"] - weights, 0.1)
    return results


def main() -> int:
    parser = report.parser(__doc__)
    parser.add_argument("job", choices=PEERS)
    parser.add_argument("names", nargs="*", metavar="NAME|FILE")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure here")
    args = parser.parse_intermixed_args()
    if args.job == "tflite" and not args.names:
        parser.error("name at least one .tflite file")
    if args.job != "tflite" and not set(args.names) <= set(NAMES[args.job]):
        parser.error(f"choose from {', '.join(NAMES[args.job])}")

    peers, table = PEERS[args.job], {}
    report.row("ms | MiB", *peers, "timlcy", "ratio")
    for name in args.names or NAMES[args.job]:
        results = race(args.job, name, args.threads, args.rounds)
        ratio = {k: results["timlcy"][k] / min(results[p][k] for p in peers) for k in ("ms", "mib")}
        name = Path(name).stem
        table[name] = results | {"ratio": ratio}
        cells = [f"{result['ms']:.4g} | {result['mib']:.1f}" for result in results.values()]
        report.row(name, *cells, "{ms:.2f} | {mib:.2f}".format(**ratio), report.wrong(results))
    if args.json:
        args.json.write_text(json.dumps(table, indent=1) + "\n")
    for what, key in [("time", "ms"), ("memory", "mib")]:
        report.summarise(what, (results["ratio"][key] for results in table.values()))
    return int(not all(results["timlcy"]["right"] for results in table.values()))


if __name__ == "__main__":
    sys.exit(main())
